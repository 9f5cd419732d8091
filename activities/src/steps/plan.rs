//! What a run would do, and what stands in its way. Changes nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drumlin_proto::{Scope, Stretch, Tree, Whole};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::Site;
use super::choice::Choice;
use super::identity::check_owner;
use crate::format::ManifestName;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::sql::{Db, Purpose, Transaction};
use crate::tree::{Findings, Names, check_grants};
use crate::whole::{Candidate, Outlook};

#[derive(Default, Serialize)]
pub struct Plan {
    pub source: String,
    pub store: String,
    pub estimated_rows: u64,
    pub estimated_bytes: u64,
    /// One for the job's table, and one for each table that inherits from it.
    pub roots: Vec<RootPlan>,
    pub ledger: String,
    /// How to create the ledger, if it does not exist yet.
    pub ledger_ddl: Option<String>,
    #[serde(flatten)]
    pub findings: Findings,
    /// The tables that a run would leave alone, and why.
    pub skipped: Vec<String>,
    /// What gives tables their age column first.
    pub alterations: Vec<String>,
    /// The partitions and tables that a run takes out of service, before it goes by rows.
    pub taken_whole: Vec<String>,
    /// Those that apply, if there is a choice. Only the `plan` command fills it.
    pub strategies: Vec<Outlook>,
    /// What a person who confirms this plan accepts.
    #[serde(skip)]
    pub changes: Vec<String>,
    /// Each table whose rows expire at once if it lacks its age column, and whether it does lack it.
    #[serde(skip)]
    pub(crate) dated: Vec<(String, bool)>,
    #[serde(skip)]
    pub(crate) stretches: Vec<Stretch>,
    #[serde(skip)]
    pub(crate) candidates: Vec<Candidate>,
    #[serde(skip)]
    pub(crate) wholes: Vec<Whole>,
    #[serde(skip)]
    pub(crate) has_leftovers: bool,
    #[serde(skip)]
    pub(crate) trees: Vec<Tree>,
    /// The last of the archive's live manifests.
    #[serde(skip)]
    pub(crate) last_sealed: Option<ManifestName>,
}

#[derive(Default, Serialize)]
pub struct RootPlan {
    pub cutoff: Option<String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// The index that the walk follows.
    pub index: String,
    pub sql: Vec<String>,
    /// In the order of a drawn tree. A table with several parents comes once for each.
    pub tables: Vec<TablePlan>,
}

#[derive(Default, Serialize)]
pub struct TablePlan {
    pub table: String,
    pub depth: usize,
    /// How it refers to its parent.
    pub via: String,
    pub holds: bool,
    /// It stays, and its references are set to NULL.
    pub unlinks: bool,
    /// Rows and bytes that move. Absent for a holder, and for a table that was listed before.
    pub estimated: Option<(u64, u64)>,
}

impl Plan {
    pub(crate) fn moving_tables(&self) -> Vec<String> {
        let tables = self.roots.iter().flat_map(|root| &root.tables);
        tables.filter(|table| table.estimated.is_some()).map(|table| table.table.clone()).unique().collect()
    }

    /// `sizes` are the rows and bytes of each table.
    pub(super) fn add_restored(&mut self, sizes: BTreeMap<String, (u64, u64)>) {
        self.findings.warnings.extend(sizes.is_empty().then(|| "the archive has no such rows".to_owned()));
        let tables = sizes.into_iter().map(|(table, size)| TablePlan {
            table,
            estimated: Some(size),
            ..TablePlan::default()
        });
        self.add(RootPlan { tables: tables.collect(), ..RootPlan::default() });
    }

    /// A plan that has looked at the source's server and ledger. Also returns whether the ledger exists.
    pub(crate) async fn of_source(db: &mut Db, ledger: &Ledger) -> Result<(Self, bool)> {
        let (source, name) = (db.source.address.clone(), db.dialect.qualified(&ledger.name));
        let mut plan = Self { source, ledger: name, ..Self::default() };
        let has_ledger = check_source(db, ledger, &mut plan.findings).await?;
        plan.ledger_ddl = (!has_ledger).then(|| ledger.ddl());
        Ok((plan, has_ledger))
    }

    pub(super) fn add(&mut self, root: RootPlan) {
        for (rows, bytes) in root.tables.iter().filter_map(|table| table.estimated) {
            self.estimated_rows += rows;
            self.estimated_bytes += bytes;
        }
        self.roots.push(root);
    }
}

pub async fn plan_archive(job: &Job, as_of: Timestamp) -> Result<Plan> {
    Site::open(job).await?.plan_archive(as_of).await
}

pub async fn plan_restore(job: &Job, scope: &Scope) -> Result<Plan> {
    let mut site = Site::open_for(job, scope).await?;
    if scope.into.is_empty() { site.plan_restore(scope).await } else { site.plan_copy(scope).await }
}

impl Site<'_> {
    pub(super) async fn plan_archive(&mut self, as_of: Timestamp) -> Result<Plan> {
        let mut plan = self.plan_ends().await?;
        plan.add_trees(&mut self.db, self.job, as_of).await?;
        self.check_keeping(as_of, &mut plan).await?;
        plan.add_wholes(&mut self.db, &self.ledger, self.job).await?;
        Ok(plan)
    }

    pub(super) async fn plan_restore(&mut self, scope: &Scope) -> Result<Plan> {
        let mut plan = self.plan_ends().await?;
        let archived = Choice::new(self.job, scope)?.estimate(&self.archive).await?;
        self.check_restoring(&mut plan).await?;
        let db = &mut self.db;
        db.begin(Transaction::Snapshot).await?;
        let mut names = Names::load(db).await?;
        for label in archived.keys() {
            let name = names.table(db, label, None).await?;
            let triggers = db.dialect.describe(db, &name).await?.insert_triggers;
            let purposes = [Purpose::Restore].into_iter().chain(triggers.first().map(|_| Purpose::Correct));
            check_grants(db, &purposes.map(|purpose| (&name, purpose)).collect_vec(), &mut plan.findings)
                .await?;
            let warning = |trigger| {
                format!(
                    "each insert into {label} sets off `{trigger}`; what it changes in restored rows is changed back, \
                     and a family that it adds rows to stays in the archive, unless allow_triggers names it"
                )
            };
            plan.findings.warnings.extend(triggers.into_iter().map(warning));
        }
        db.commit().await?;
        plan.add_restored(archived);
        Ok(plan)
    }

    /// What every kind of run needs of the server, the ledger and the store.
    async fn plan_ends(&mut self) -> Result<Plan> {
        let (mut plan, has_ledger) = Plan::of_source(&mut self.db, &self.ledger).await?;
        plan.store = self.archive.store.location();
        let can_read_ledger = has_ledger && plan.findings.refusals.is_empty();

        let store = format!("connection `{}`", self.job.to()?.name);
        let has_owner = self.archive.source().await.context(store)?.is_some();
        let live = self.archive.live_manifests().await?;
        plan.last_sealed = live.last().cloned();
        if has_owner {
            let belongs = async {
                check_owner(self.job, &mut self.db, &self.archive).await?;
                match self.newest_sealed(&live).await? {
                    newest if can_read_ledger => self.check_ledger(newest).await.map(drop),
                    1.. if !has_ledger => Err(self.store_is_ahead().into()),
                    _ => Ok(()),
                }
            };
            plan.findings.refuse_if_unsafe(belongs.await)?;
        } else {
            self.job.ensure_archive_is_of_its_kind().await?;
        }
        Ok(plan)
    }
}

/// Checks the server, and the grants that the ledger needs. Returns whether the ledger exists.
pub async fn check_source(db: &mut Db, ledger: &Ledger, findings: &mut Findings) -> Result<bool> {
    let has_ledger = ledger.exists(db).await?;
    db.begin(Transaction::Snapshot).await?;
    check_grants(
        db,
        &[(&ledger.name, if has_ledger { Purpose::Ledger } else { Purpose::CreateLedger })],
        findings,
    )
    .await?;
    findings.refusals.extend(db.dialect.server_refusals(db).await?);
    db.commit().await?;
    Ok(has_ledger)
}
