//! A restore into another database, which copies. Its ledger is in that database, and the archive does not change.

use anyhow::{Context, Result};
use drumlin_proto::{Discovery, Engine, FaultKind, Outcome, Scope, Segment, Table, TableName, Tally, Tree};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::choice::Choice;
use super::plan::Plan;
use super::settle::outcome_of;
use super::{Attempt, Site, open_source};
use crate::connection::Connection;
use crate::fault::nearest;
use crate::format::{ManifestName, Stored};
use crate::job::Job;
use crate::ledger::Ledger;
use crate::sql::{Db, Source, Transaction};
use crate::tree::Names;

impl Job {
    fn other_database(&self, name: &str) -> Result<&Connection> {
        let known = &self.archiving.connections;
        let advice = nearest(name, known.iter().map(|connection| &connection.name));
        // An address here may hold a password.
        let shown = if name.contains(':') { "an address" } else { name };
        let unknown =
            FaultKind::Usage.because(format!("--into takes one of the [connections], not `{shown}`{advice}"));
        Ok(known.iter().find(|connection| connection.name == name).ok_or(unknown)?)
    }

    /// The address of a connection that rows can be copied into.
    pub fn address_to_copy_into(&self, name: &str) -> Result<String> {
        let address = Source::resolve(self.other_database(name)?)?.address;
        if address == Source::resolve(&self.source)?.address {
            let cause = format!("`{name}` is the job's own source; leave out --into to move the rows back");
            return Err(FaultKind::Usage.because(cause).into());
        }
        Ok(address)
    }
}

impl<'a> Site<'a> {
    /// With the database that the scope's rows go to.
    pub(super) async fn open_for(job: &'a Job, scope: &Scope) -> Result<Self> {
        if scope.into.is_empty() {
            return Self::open(job).await;
        }
        let address = job.address_to_copy_into(&scope.into)?;
        if !scope.into_address.is_empty() && scope.into_address != address {
            let cause = format!(
                "the run copies into {}, but the worker's `{}` is {address}",
                scope.into_address, scope.into
            );
            return Err(FaultKind::Unsafe.because(cause).into());
        }
        // Under a name of its own, since a clone of the source has a copy of the job's ledger.
        let shard = job.fleet().map(|_| format!("@{:016x}", xxh3_64(job.shard().as_bytes())));
        let copier = Job {
            name: format!("into:{}{}", job.name, shard.unwrap_or_default()),
            source: job.other_database(&scope.into)?.clone(),
            ..job.clone()
        };
        let (db, ledger) = open_source(&copier).await?;
        Ok(Self { job, db, ledger, archive: job.archive().await? })
    }

    pub(super) async fn plan_copy(&mut self, scope: &Scope) -> Result<Plan> {
        let (plan, has_ledger) = Plan::of_source(&mut self.db, &self.ledger).await?;
        let mut plan = Plan { store: self.archive.store.location(), ledger_ddl: None, ..plan };
        let mut notes = vec!["the rows are copied, and stay in the archive too".to_owned()];
        notes.extend((!has_ledger).then(|| format!("the run creates a small ledger there, {}", plan.ledger)));
        if self.archive.staged_segments().await?.values().any(|is_deleting| *is_deleting) {
            notes.push(
                "rows that an earlier run has yet to settle are not copied; `drumlin run` settles them"
                    .into(),
            );
        }
        if let Some(newest) = self.archive.live_manifests().await?.last() {
            let stored = Stored::open(&self.archive, newest).await?;
            let root = stored.tree().root();
            let keyless =
                format!("{} has no key, so rows that an earlier run copied there are doubled", root.label);
            notes.extend(root.key.is_empty().then_some(keyless));
            let missing = missing_tables(&mut self.db, stored.tree()).await?;
            let missing = missing.iter().map(|(_, table)| &table.label).join(", ");
            notes.extend(
                (!missing.is_empty())
                    .then(|| format!("it creates, with their keys and no other constraint: {missing}")),
            );
        }
        plan.findings.warnings.extend(notes);
        plan.add_restored(Choice::new(self.job, scope)?.estimate(&self.archive).await?);
        Ok(plan)
    }
}

/// Each table that the database lacks, and the name that it is to have.
async fn missing_tables<'t>(db: &mut Db, tree: &'t Tree) -> Result<Vec<(TableName, &'t Table)>> {
    db.ensure_engine_of(tree)?;
    db.begin(Transaction::Snapshot).await?;
    let (mut names, mut missing) = (Names::load(db).await?, Vec::new());
    for table in &tree.tables {
        // On MySQL another schema is another database, which on the source's server would be the source's own.
        let is_in_schema = tree.engine() == Engine::Postgres && table.label != table.name().name;
        let name = TableName::new(&names.default_schema, &table.label);
        if !(names.exists(db, &name).await? || is_in_schema && names.exists(db, table.name()).await?) {
            missing.push((name, table));
        }
    }
    db.commit().await?;
    Ok(missing)
}

pub(super) async fn create_tables(db: &mut Db, tree: &Tree) -> Result<()> {
    for (name, table) in missing_tables(db, tree).await? {
        db.begin(Transaction::Ledger).await?;
        let statement = db.create_statement(&name, &[], &table.columns, &table.key).await?;
        db.execute(&statement).await.with_context(|| format!("cannot create {}", table.label))?;
        db.commit().await?;
    }
    Ok(())
}

pub(super) async fn discover(attempt: &Attempt<'_>, mut site: Site<'_>) -> Result<Discovery> {
    let plan = site.plan_copy(&attempt.scope()).await?;
    plan.findings.ensure_safe()?;
    site.ledger.create_if_missing(&mut site.db).await?;
    let (tables, estimated_rows) = (plan.moving_tables(), plan.estimated_rows);
    Ok(Discovery { definition: attempt.job.definition()?, tables, estimated_rows, ..Discovery::default() })
}

/// Shuts out earlier attempts. What they copied of the segment in hand stays in the ledger, and nothing else.
pub(super) async fn close_earlier(attempt: &Attempt<'_>, site: &mut Site<'_>, done_from: &str) -> Result<()> {
    for head in site.ledger.heads(&mut site.db).await? {
        site.ledger.close(&mut site.db, &head.segment).await?;
        if head.detail.run != attempt.run.id
            || !done_from.is_empty() && head.detail.restores.as_str() >= done_from
        {
            site.ledger.prune(&mut site.db, &head.segment).await?;
        }
    }
    Ok(())
}

pub(super) async fn leave_out_copied(
    db: &mut Db,
    ledger: &Ledger,
    name: &ManifestName,
    chosen: &mut [bool],
) -> Result<()> {
    for head in ledger.heads(db).await? {
        if head.closed && head.detail.restores.starts_with(&name.segment) {
            let entries = ledger.entries(db, &head.segment).await?.unwrap_or_default();
            let copied = entries.iter().filter(|entry| !entry.moved.is_empty());
            copied.for_each(|entry| chosen[entry.first as usize..entry.end as usize].fill(false));
        }
    }
    Ok(())
}

pub(super) async fn settle(mut site: Site<'_>, segment: &Segment) -> Result<Outcome> {
    let entries = site.ledger.close(&mut site.db, &segment.id).await?.unwrap_or_default();
    let name = ManifestName::parse(&segment.restores).context("a restore names a manifest")?;
    outcome_of(&site.archive.existing_manifest(&name).await?, &entries)
}

pub(super) async fn release(attempt: &Attempt<'_>, mut site: Site<'_>) -> Result<Tally> {
    // Every segment's id sorts above "0".
    close_earlier(attempt, &mut site, if attempt.run.is_done { "0" } else { "" }).await?;
    attempt.lease(&site.ledger, []).give_up(&mut site.db).await?;
    Ok(Tally::default())
}
