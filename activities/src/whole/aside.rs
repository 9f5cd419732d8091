//! A table that is out of service, as a source of rows. Nothing writes to it, so a range of its keys leaves by
//! being marked in the ledger.

use anyhow::Result;
use drumlin_proto::{Aside, Copied, FaultKind, KeyRange, Table, TableName, Tree};
use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_128;

use crate::cursor::Cursor;
use crate::cutoff::Selection;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::sql::{Db, Facts, Purpose, Transaction};
use crate::tree::{Findings, Forest, Target, check_grants};

/// Past this many rows, counting would take longer than all the rest of a purge.
pub(super) const MOST_COUNTED: u64 = 2_000_000;

pub struct Reading {
    pub aside: Aside,
    /// Selects the rows that leave.
    pub target: Target,
    /// The same columns, under the name and key of the table that they come from.
    pub filed: Tree,
    facts: Facts,
}

impl Reading {
    pub async fn of(db: &mut Db, ledger: &Ledger, job: &Job, id: u64, as_of: Timestamp) -> Result<Self> {
        db.begin(Transaction::Snapshot).await?;
        let aside = ledger.asides(db).await?.into_iter().find(|aside| aside.id == id);
        let gone = || FaultKind::Blocked.because("another run has dropped the table that was being archived");
        let reading = Self::new(db, job, aside.ok_or_else(gone)?, as_of).await?;
        db.commit().await.map(|()| reading)
    }

    /// The rows were chosen when they left service, so the job's condition has no say.
    pub(super) async fn new(db: &mut Db, job: &Job, aside: Aside, as_of: Timestamp) -> Result<Self> {
        let (dialect, name) = (db.dialect, aside.table());
        let job = &Job { filter: None, ..job.clone() };
        let mut forest = Forest::resolve(db, job).await?;
        let origin = forest.root_facts().table.clone();
        ensure_job_fits(job, origin.name(), &aside)?;
        let surveyed = forest.tree(db, &name).await?;
        let (facts, tree) = (surveyed.facts(&name).clone(), surveyed.tree);
        let root = tree.root();

        let mut selection = Selection::new(dialect, job, root, as_of)?;
        selection.matches = "1 = 1".to_owned();
        if aside.twin.is_some() {
            let (kept, same) =
                (dialect.qualified(&aside.kept_table()), dialect.same_key(root, "kept", &selection.alias));
            selection.matches = format!("NOT EXISTS (SELECT 1 FROM {kept} AS kept WHERE {same})");
        }
        let has_key = origin.record_key().iter().all(|column| root.column(column).is_some());
        let keyed = if has_key { &origin } else { root };
        let filed = Table {
            name: origin.name.clone(),
            label: origin.label.clone(),
            partitioned: origin.partitioned,
            columns: root.columns.clone(),
            ..keyed.clone()
        };
        let filed = Tree { tables: vec![filed], ..tree.clone() };
        Ok(Self { aside, target: Target::new(dialect, tree, selection), filed, facts })
    }

    /// Reads as `target` does, and writes files as if of the table that the rows come from.
    pub fn filing(&self) -> Target {
        Target { tree: self.filed.clone(), ..self.target.clone() }
    }

    /// `FROM … WHERE …` for the rows that leave, and are not in the archive yet.
    pub fn unarchived(&self) -> Result<String> {
        let after = self.aside.archived_through.clone();
        let (dialect, Selection { alias, matches, .. }) = (self.target.dialect, &self.target.selection);
        let keys = crate::sql::key_range(dialect, alias, self.target.walk_key(), after.as_ref(), None)?;
        Ok(format!("FROM {} WHERE {keys} AND {matches}", dialect.aliased(self.target.tree.root(), alias)))
    }

    pub(super) async fn rest(&self, db: &mut Db) -> Result<Option<KeyRange>> {
        let by_key = Target {
            selection: Selection { age: None, ..self.target.selection.clone() },
            ..self.target.clone()
        };
        let (after, through) =
            (self.aside.archived_through.clone(), by_key.upper_key(db, &self.facts).await?);
        Ok((through.is_some() && after != through).then_some(KeyRange { after, through }))
    }

    /// The last check before a drop: a write to the table, or a VACUUM FULL of one without a key, would show here.
    pub(super) async fn ensure_all_archived(&self, db: &mut Db) -> Result<()> {
        let mut cursor = Cursor::new(KeyRange { after: None, through: self.aside.archived_through.clone() });
        let mut rows = 0;
        while !cursor.is_done() {
            db.begin(Transaction::Snapshot).await?;
            let window = cursor.window(db, &self.target).await?;
            rows += db.number(&format!("SELECT count(*) {}", self.target.roots_in(&window.range)?)).await?;
            cursor.advance(&window, 0);
        }
        db.rollback().await;
        if rows == self.aside.archived_rows {
            return Ok(());
        }
        Err(self.kept_because(&format!(
            "it has changed since it left service, and holds {rows} rows to archive where {} were archived; \
             save what is missing, drop it, and run `drumlin approve {} source`",
            self.aside.archived_rows, self.aside.job
        )))
    }

    /// Every row must reach the archive. A range that has none needs no segment.
    pub async fn note_copy(
        &self,
        db: &mut Db,
        ledger: &Ledger,
        range: &KeyRange,
        copied: &Copied,
    ) -> Result<()> {
        if let Some(reason) = copied.stayed.keys().next() {
            return Err(self.kept_because(&format!(
                "a row cannot be archived, since its {reason}; raise max_family_bytes, or move that row back to its table"
            )));
        }
        if copied.rows == 0 {
            db.begin(Transaction::Ledger).await?;
            mark_archived(db, ledger, self.aside.id, range, 0).await?;
            db.commit().await?;
        }
        Ok(())
    }

    fn kept_because(&self, cause: &str) -> anyhow::Error {
        let (name, what) = (&self.target.tree.root().label, &self.aside.description);
        FaultKind::Unsafe.because(format!("{name}, made for {what}, cannot be dropped: {cause}")).into()
    }
}

/// Only a job that archives the same table can finish what another definition of it began.
pub(super) fn ensure_job_fits(job: &Job, table: &TableName, aside: &Aside) -> Result<()> {
    if job.to().is_ok() && !job.archiving.copies_only && aside.origin.as_ref() == Some(table) {
        return Ok(());
    }
    let cause = format!(
        "{}, made for {}, is still to be archived; first run the job as an archive of that table",
        aside.table().name,
        aside.description
    );
    Err(FaultKind::Unsafe.because(cause).into())
}

/// Any strategy may finish what another began.
pub(super) fn definition_hash(job: &Job) -> Result<String> {
    let mut definition = job.definition()?;
    definition.remove("strategy");
    Ok(format!("{:032x}", xxh3_128(&serde_json::to_vec(&definition)?)))
}

/// A purge's rows count as the source's until they are dropped, and a job that has been corrected deletes no more
/// by its old condition. Runs inside a transaction.
pub(super) async fn ensure_still_meant(db: &mut Db, job: &Job, aside: &Aside) -> Result<()> {
    let any = format!("SELECT 1 FROM {} LIMIT 1", db.dialect.qualified(&aside.table()));
    if aside.is_for_archive
        || aside.definition == definition_hash(job)?
        || !exists(db, &aside.table()).await?
        || db.number(&any).await? == 0
    {
        return Ok(());
    }
    let (name, Aside { description, condition, .. }) = (aside.table().name, aside);
    let cause = format!(
        "{name}, made for {description}, holds rows that were to be purged by `{condition}`, and the job has changed since; \
         run the job as it was, or put back the rows that you want and drop that table"
    );
    Err(FaultKind::Unsafe.because(cause).into())
}

/// A person vouches that no table which is missing had rows left to archive.
pub async fn give_up_missing(db: &mut Db, ledger: &Ledger) -> Result<()> {
    db.begin(Transaction::Ledger).await?;
    for Aside { id, .. } in ledger.asides(db).await? {
        if let Some(aside) = ledger.aside(db, id).await?
            && !exists(db, &aside.table()).await?
        {
            ledger.save_aside(db, &Aside { holds_rows: false, ..aside }).await?;
        }
    }
    db.commit().await
}

/// The tables whose rows are in neither the job's table nor its archive. Runs inside a transaction.
pub async fn readings(db: &mut Db, ledger: &Ledger, job: &Job) -> Result<Vec<Reading>> {
    let mut readings = Vec::new();
    for aside in ledger.asides(db).await?.into_iter().filter(|aside| aside.is_for_archive) {
        if exists(db, &aside.table()).await? {
            readings.push(Reading::new(db, job, aside, Timestamp::now()).await?);
        }
    }
    Ok(readings)
}

/// Says, in the caller's transaction, that the next range of the table is in the archive.
/// Returns false if it is not the next, as when another attempt has been quicker.
pub async fn mark_archived(
    db: &mut Db,
    ledger: &Ledger,
    id: u64,
    range: &KeyRange,
    rows: u64,
) -> Result<bool> {
    let aside = ledger.aside(db, id).await?.filter(|aside| aside.archived_through == range.after);
    let Some(mut aside) = aside else { return Ok(false) };
    aside.archived_through.clone_from(&range.through);
    aside.archived_rows += rows;
    ledger.save_aside(db, &aside).await.map(|()| true)
}

/// A table that the account may not see is not taken for gone.
pub(super) async fn exists(db: &mut Db, table: &TableName) -> Result<bool> {
    if db.dialect.tables(db, &table.schema).await?.contains(&table.name) {
        return Ok(true);
    }
    let mut findings = Findings::default();
    check_grants(db, &[(table, Purpose::Read)], &mut findings).await?;
    findings.ensure_safe().map(|()| false)
}

/// The rows of a `FROM …`, and whether that is only the estimate, as it is if that is over `most`.
pub(super) async fn count(db: &mut Db, rows: &str, estimate: u64, most: u64) -> Result<(u64, bool)> {
    if estimate <= most {
        return Ok((db.number(&format!("SELECT count(*) {rows}")).await?, false));
    }
    let has_any = db.number(&format!("SELECT 1 {rows} LIMIT 1")).await? == 1;
    Ok((if has_any { estimate } else { 0 }, has_any))
}
