//! Records in the source.

use anyhow::Result;
use drumlin_proto::{ChunkEntry, FaultKind, Table};
use itertools::Itertools;
use jiff::Timestamp;

use super::{FoundIn, MOST_RECORDS, Record, Wanted, aside, too_many};
use crate::cutoff::Selection;
use crate::family::{Gatherer, Locking};
use crate::fault::{Setback, setback};
use crate::index::Index;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::rows::Rows;
use crate::sql::{Budget, Db, Dialect, Source, Transaction, one_of};
use crate::tree::{Forest, Names, Shape, Target, ensure_in_sight, labelled};
use crate::value::cells_named;

pub(super) struct Live {
    job: Job,
    db: Db,
    ledger: Option<Ledger>,
    /// The job's table, and those that inherit from it.
    roots: Vec<Table>,
}

/// What one snapshot of the source held.
pub(super) struct Seen {
    pub records: Vec<Record>,
    /// The number of the job's newest segment.
    pub sequence: u64,
}

impl Live {
    /// Reads no more of the catalog than it takes to ask for a root, and asks.
    pub async fn open(job: Job, wanted: Wanted) -> Result<(Self, Seen)> {
        let mut db = Db::connect(&Source::resolve(&job.source)?).await?;
        job.ensure_own_tables(&db)?;
        db.begin(Transaction::Snapshot).await?;
        let (dialect, mut names) = (db.dialect, Names::load(&mut db).await?);
        let root = names.table(&mut db, &job.table, None).await?;
        let root = labelled(dialect.outline(&mut db, &root).await?, &names);
        wanted.positions(&root.table)?;
        let mut roots = vec![root.table];
        for heir in &root.heirs {
            let known_by = roots[0].record_key().to_vec();
            roots.push(Table { known_by, ..labelled(dialect.outline(&mut db, heir).await?, &names).table });
        }
        let ledger = Ledger::new(dialect, &job, &names.default_schema);
        let ledger = names.exists(&mut db, &ledger.name).await?.then_some(ledger);
        let mut live = Self { job, db, ledger, roots };
        let seen = live.look(&wanted).await?;
        Ok((live, seen))
    }

    pub async fn entries(&mut self, segment: &str) -> Result<Option<Vec<ChunkEntry>>> {
        let Some(ledger) = &self.ledger else { return Ok(None) };
        ledger.entries(&mut self.db, segment).await
    }

    /// The number of the job's newest segment, by now.
    pub async fn sequence(&mut self) -> Result<u64> {
        let Some(ledger) = &self.ledger else { return Ok(0) };
        ledger.sequence(&mut self.db).await
    }

    /// What tells a record from the others in the source.
    pub fn identity(&self, found: &Record) -> (String, String) {
        let root = self.roots.iter().find(|root| root.label == found.table && !root.record_key().is_empty());
        let key = root.map(|root| root.record_key().iter().map(|name| &found.record[name]).join(","));
        (found.table.clone(), key.unwrap_or_else(|| found.record.to_string()))
    }

    pub async fn look_again(&mut self, wanted: &Wanted) -> Result<Seen> {
        self.db.begin(Transaction::Snapshot).await?;
        self.look(wanted).await
    }

    async fn look(&mut self, wanted: &Wanted) -> Result<Seen> {
        let (mut records, mut sequence) = (Vec::new(), 0);
        if let Some(ledger) = &self.ledger {
            sequence = ledger.sequence_in_snapshot(&mut self.db).await?;
        }
        for root in self.roots.clone() {
            match self.keys(&root, wanted).await {
                // The server says that no value of the column is written so.
                Err(error) if matches!(setback(&error), Some(Setback::Conflict(_))) => {
                    self.db.begin(Transaction::Snapshot).await?;
                }
                Ok(keys) if keys.is_empty() => {}
                keys => records.extend(self.with_descendants(&root, &keys?, wanted).await?),
            }
        }
        if let Some(ledger) =
            self.ledger.as_ref().filter(|_| records.is_empty() || wanted.index != Index::Key)
        {
            records.extend(aside::records(&mut self.db, ledger, &self.job, wanted).await?);
        }
        self.db.rollback().await;
        Ok(Seen { records, sequence })
    }

    async fn keys(&mut self, root: &Table, wanted: &Wanted) -> Result<Rows> {
        let dialect = self.db.dialect;
        let Some(equal) = equal_to(dialect, root, wanted)? else { return Ok(Rows::default()) };
        let key = Shape::new(dialect, root).key;
        if key.is_empty() {
            return Err(FaultKind::Unsafe.because(format!("{} has no key", root.label)).into());
        }
        let (cells, from) = (dialect.select_list("", &key), dialect.rows_of(root));
        let sql = format!("SELECT {cells} FROM {from} WHERE {equal} LIMIT {}", MOST_RECORDS + 1);
        let keys = self.db.read(&sql, &key, &mut { Budget::UNLIMITED }).await?;
        if keys.len() > MOST_RECORDS { Err(too_many().into()) } else { Ok(keys) }
    }

    async fn with_descendants(&mut self, root: &Table, keys: &Rows, wanted: &Wanted) -> Result<Vec<Record>> {
        let (dialect, db) = (self.db.dialect, &mut self.db);
        let surveyed = Forest::resolve(db, &self.job).await?.tree(db, root.name()).await?;
        ensure_in_sight(db, &surveyed).await?;
        let mut tree = surveyed.tree;
        tree.relations.retain(|relation| relation.follow);
        let any_age = Job { age: None, filter: None, ..self.job.clone() };
        let selection = Selection::new(dialect, &any_age, tree.root(), Timestamp::now())?;
        let target = Target::new(dialect, tree, selection);
        let (alias, mut records) = (&target.selection.alias, Vec::new());

        for filter in one_of(dialect, alias, &Shape::new(dialect, root).key, keys, false) {
            let roots = format!("FROM {} WHERE {}", dialect.aliased(root, alias), filter.sql);
            // A row is read once for each path that leads to it.
            let cap = Budget { rows: self.job.max_family_rows * 3, bytes: self.job.max_family_bytes * 2 };
            let families =
                match Gatherer::new(&target, Locking::None, cap, &|_| None).descend(db, &roots).await {
                    Err(error) if setback(&error) == Some(&Setback::Overflow) => {
                        let cause =
                            "the records are over the job's size cap (max_family_rows, max_family_bytes)";
                        return Err(FaultKind::Usage.because(cause).into());
                    }
                    families => families?,
                };
            for family in &families.families {
                let members =
                    families.members(family).iter().map(|member| (member.table, families.row(member)));
                records.extend(wanted.records_in(&target.tree, members.collect(), FoundIn::Source));
            }
        }
        Ok(records)
    }
}

/// The condition for the wanted roots. `None` if no value of their columns is written so.
pub(super) fn equal_to(dialect: &dyn Dialect, root: &Table, wanted: &Wanted) -> Result<Option<String>> {
    let columns = root.columns_at(&wanted.positions(root)?);
    let equal = columns.iter().zip(&wanted.values).map(|(column, typed)| {
        let literals = cells_named(column, typed).iter().map(|cell| dialect.literal(column, cell)).join(", ");
        (!literals.is_empty()).then(|| format!("{} IN ({literals})", dialect.quote(&column.name)))
    });
    Ok(equal.collect::<Option<Vec<_>>>().map(|equal| equal.join(" AND ")))
}
