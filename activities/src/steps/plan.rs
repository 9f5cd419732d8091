//! What a run would do, and what stands in its way. Changes nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drumlin_proto::{FaultKind, KeyRange, Stretch, Table};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::Site;
use super::identity::check_owner;
use crate::classify;
use crate::cutoff::Selection;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::sql::{Budget, Db, Purpose, Transaction};
use crate::tree::{Findings, Forest, Names, Surveyed, Target, check_grants, check_tree, groups};
use crate::walk::count_rows;

/// Numbers that all lie before this year are more likely in another unit than that old.
const EARLIEST_LIKELY_YEAR: i16 = 1974;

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
    #[serde(skip)]
    pub(super) stretches: Vec<Stretch>,
}

#[derive(Default, Serialize)]
pub struct RootPlan {
    pub cutoff: Option<String>,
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
    /// Rows and bytes that move. Absent for a holder, and for a table that was listed before.
    pub estimated: Option<(u64, u64)>,
}

impl Plan {
    pub(super) fn moving_tables(&self) -> Vec<String> {
        let tables = self.roots.iter().flat_map(|root| &root.tables);
        tables.filter(|table| table.estimated.is_some()).map(|table| table.table.clone()).unique().collect()
    }

    fn add(&mut self, root: RootPlan) {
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

pub async fn plan_restore(job: &Job) -> Result<Plan> {
    Site::open(job).await?.plan_restore().await
}

impl Site<'_> {
    pub(super) async fn plan_archive(&mut self, as_of: Timestamp) -> Result<Plan> {
        let mut plan = self.plan_ends().await?;
        let (db, job) = (&mut self.db, self.job);
        db.begin(Transaction::Snapshot).await?;
        for mut surveyed in Forest::resolve(db, job).await?.trees(db).await? {
            let tree = surveyed.tree.clone();
            let target =
                Target::new(db.dialect, tree.clone(), Selection::new(db.dialect, job, tree.root(), as_of)?);
            let leaving = tree.tables.iter().map(|table| (table.name(), Purpose::Archive));
            let needs =
                leaving.chain(tree.holders.iter().map(|table| (table.name(), Purpose::Read))).collect_vec();
            let mut obstacles = Findings::default();
            check_grants(db, &needs, &mut obstacles).await?;
            check_tree(db, job, &surveyed, 0.0, &mut obstacles);
            // The rows can be looked at only if nothing is wrong with their tables.
            let mut share = 0.0;
            if obstacles.refusals.is_empty() {
                share = look_at_rows(db, job, &target, &mut surveyed, &mut plan).await?;
                obstacles = Findings::default();
                check_tree(db, job, &surveyed, share, &mut obstacles);
            }
            plan.findings.refusals.extend(obstacles.refusals);
            plan.findings.warnings.extend(obstacles.warnings);
            plan.add(describe(&target, &surveyed, share)?);
        }
        db.commit().await?;
        Ok(plan)
    }

    pub(super) async fn plan_restore(&mut self) -> Result<Plan> {
        let mut plan = self.plan_ends().await?;
        let mut archived = BTreeMap::<String, (u64, u64)>::new();
        for name in self.archive.live_manifests().await? {
            let manifest = self.archive.existing_manifest(&name).await?;
            let tables = manifest.tree.unwrap_or_default().tables;
            for file in manifest.files {
                let table = tables
                    .get(file.table as usize)
                    .context("a manifest names a table that it does not describe")?;
                let (rows, bytes) = archived.entry(table.label.clone()).or_default();
                (*rows, *bytes) = (*rows + file.rows, *bytes + file.row_bytes);
            }
        }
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
                    "each insert into {label} sets off `{trigger}`; what it changes in restored rows is changed back"
                )
            };
            plan.findings.warnings.extend(triggers.into_iter().map(warning));
        }
        db.commit().await?;
        let tables = archived.into_iter().map(|(table, size)| TablePlan {
            table,
            estimated: Some(size),
            ..TablePlan::default()
        });
        plan.add(RootPlan { tables: tables.collect(), ..RootPlan::default() });
        Ok(plan)
    }

    /// What every kind of run needs of the server, the ledger and the store.
    async fn plan_ends(&mut self) -> Result<Plan> {
        let mut plan = Plan {
            source: self.db.source.address.clone(),
            store: self.archive.store.location(),
            ledger: self.db.dialect.qualified(&self.ledger.name),
            ..Plan::default()
        };
        let has_ledger = check_source(&mut self.db, &self.ledger, &mut plan.findings).await?;
        let can_read_ledger = has_ledger && plan.findings.refusals.is_empty();
        plan.ledger_ddl = (!has_ledger).then(|| self.ledger.ddl());

        let store = format!("connection `{}`", self.job.to()?.name);
        if self.archive.source().await.context(store)?.is_some() {
            let belongs = async {
                check_owner(self.job, &mut self.db, &self.archive).await?;
                match self.newest_sealed().await? {
                    newest if can_read_ledger => self.check_ledger(newest).await.map(drop),
                    1.. if !has_ledger => Err(self.store_is_ahead().into()),
                    _ => Ok(()),
                }
            };
            match belongs.await {
                Err(error) if classify(&error).kind() == FaultKind::Unsafe => {
                    plan.findings.refusals.push(error.to_string())
                }
                result => result?,
            }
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

/// `where` must parse both bare and in brackets, or a stray bracket would cut it loose from the age and the key.
pub async fn check_filter(db: &mut Db, job: &Job, from: &str) -> Result<()> {
    let Some(filter) = &job.filter else { return Ok(()) };
    for condition in [format!("({filter}\n)"), format!("{filter}\n")] {
        db.records(&format!("SELECT 1 FROM {from} WHERE 1 = 0 AND {condition} LIMIT 0"))
            .await
            .context("the job's `where` is wrong")?;
    }
    Ok(())
}

/// Tries the job's condition, freezes the upper key and counts rows. Returns the share that would leave.
async fn look_at_rows(
    db: &mut Db,
    job: &Job,
    target: &Target,
    surveyed: &mut Surveyed,
    plan: &mut Plan,
) -> Result<f64> {
    let root = target.tree.root();
    check_filter(db, job, &db.dialect.aliased(root, &target.selection.alias)).await?;
    check_age_unit(db, target).await?;
    for table in target.tree.all_tables() {
        let rows = count_rows(db, surveyed.facts(table.name())).await?;
        surveyed.set_rows(table.name(), rows);
    }
    let facts = surveyed.facts(root.name());
    if let Some(through) = target.upper_key(db, facts).await? {
        let range = KeyRange { after: None, through: Some(through) };
        plan.stretches.push(Stretch { table: root.name.clone(), range: Some(range), ..Stretch::default() });
    }
    target.share_leaving(db, facts.rows).await
}

/// A wrong unit would make every row look old, so the newest rows must not all seem to date from 1970.
pub async fn check_age_unit(db: &mut Db, target: &Target) -> Result<()> {
    let Some(age) = target.selection.age.as_ref().filter(|age| age.may_hold_numbers()) else { return Ok(()) };
    let (column, alias) = (std::slice::from_ref(&age.column), &target.selection.alias);
    let (value, rows) =
        (db.dialect.reference(alias, &age.column.name), target.rows_in(&KeyRange::default())?);
    let (mut numbers, cell) = (Vec::new(), db.dialect.select_list(alias, column));
    // The newest rows may have no age yet, as with `deleted_at`; then the oldest must do.
    for direction in [" DESC", ""] {
        let order =
            if target.tree.root().key.is_empty() { String::new() } else { target.order_by(direction) };
        let end = format!("(SELECT {value} {rows} {order} LIMIT 100000) AS {}", db.dialect.quote(alias));
        let sql = format!("SELECT {cell} FROM {end} WHERE {value} <> 0 LIMIT 1000");
        let dated = db.read(&sql, column, &mut { Budget::UNLIMITED }).await?;
        let cells = dated.iter().filter_map(|row| row.cell(0));
        numbers.extend(cells.filter(|cell| age.number_in(cell).is_some()).map(<[u8]>::to_vec));
        if !numbers.is_empty() {
            break;
        }
    }
    let is_too_early =
        |cell: &Vec<u8>| age.date_of(cell).is_some_and(|date| date.year() < EARLIEST_LIKELY_YEAR);
    let how = match age.unit {
        _ if numbers.is_empty() => return Ok(()),
        None => "holds numbers; say what they count: age_unit = \"seconds\" or \"milliseconds\"".to_owned(),
        Some(_) if numbers.iter().all(is_too_early) => {
            format!(
                "would date even the newest rows before {EARLIEST_LIKELY_YEAR}; correct age_unit, or select the rows with `where`"
            )
        }
        Some(_) => return Ok(()),
    };
    Err(FaultKind::Usage.because(format!("age_column `{}` {how}", age.column.name)).into())
}

fn describe(target: &Target, surveyed: &Surveyed, share: f64) -> Result<RootPlan> {
    let (tree, dialect) = (&target.tree, target.dialect);
    let mut tables = Vec::<TablePlan>::new();
    let mut stack = vec![(tree.root(), TablePlan::default())];
    while let Some((table, mut line)) = stack.pop() {
        line.table = table.label.clone();
        if !line.holds && !tables.iter().any(|listed| listed.table == line.table && !listed.holds) {
            let facts = surveyed.facts(table.name());
            line.estimated =
                Some(((facts.rows as f64 * share).round() as u64, (facts.bytes as f64 * share) as u64));
            for relation in tree.relations.iter().rev().filter(|relation| relation.parent() == table.name()) {
                let how = if relation.on_delete.is_empty() { "link" } else { &relation.on_delete };
                let via = format!("{}, {how}", relation.child_columns.join(", "));
                let child =
                    TablePlan { depth: line.depth + 1, via, holds: !relation.follow, ..TablePlan::default() };
                stack.extend(tree.table(relation.child()).map(|table| (table, child)));
            }
        }
        tables.push(line);
    }
    let key =
        |table: &Table| if table.key.is_empty() { "row's place".to_owned() } else { table.key.join(", ") };
    let roots = target.roots_in(&KeyRange::default())?.replacen(
        "1 = 1",
        &format!("<a range of {}>", key(tree.root())),
        1,
    );
    let deletes = groups(tree).into_iter().flat_map(|group| group.tables).map(|table| &tree.tables[table]);
    let deletes = deletes.map(|table| {
        format!("DELETE FROM {} WHERE <{} of verified rows>", dialect.rows_of(table), key(table))
    });
    Ok(RootPlan {
        cutoff: target.selection.age.as_ref().map(|age| age.description.clone()),
        index: format!("{} ({})", tree.root().key_index, key(tree.root())).trim().to_owned(),
        sql: [format!("SELECT * {}", roots.replace("\n)", ")"))].into_iter().chain(deletes).collect(),
        tables,
    })
}
