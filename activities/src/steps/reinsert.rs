//! Inserts archived rows, and makes sure that the tables then hold exactly those values.

use std::collections::HashMap;

use anyhow::Result;
use drumlin_proto::{Column, FaultKind, Table, Tree};
use itertools::Itertools;

use super::kinship::Kinship;
use crate::fault::{DUPLICATE, MISSING_PARENT, Setback};
use crate::rows::{Cell, Digest, Rows};
use crate::sql::{Budget, Db, Dialect, Facts, Insert, Lock, Transaction, one_of};
use crate::tree::{Group, Names, UncheckedKey, groups};

const ALIAS: &str = "drumlin_row";
const INEXACT: &str = "a trigger or a changed column type will not keep its values";
/// Correcting one column can set off a trigger that changes another.
const CORRECTIONS: usize = 3;
const UPDATES_A_STATEMENT: usize = 200;

/// The archived tables, as the database has them now.
pub(super) struct Destination {
    tree: Tree,
    /// Parents first.
    groups: Vec<Group>,
    unchecked: Vec<UncheckedKey>,
    /// Tables with an insert trigger.
    triggered: Vec<usize>,
    /// None, unless there is an insert trigger that the job does not allow.
    kinships: Vec<Kinship>,
}

impl Destination {
    pub async fn survey(db: &mut Db, mut tree: Tree, allowed_triggers: &[String]) -> Result<Self> {
        let (mut kinships, mut all_allowed) = (Kinship::all(&tree), true);
        let groups = groups(&tree).into_iter().rev().collect_vec();
        db.begin(Transaction::Snapshot).await?;
        let (mut names, mut triggered) = (Names::load(db).await?, Vec::new());
        for (number, table) in tree.tables.iter_mut().enumerate() {
            let name = names.table(db, &table.label, None).await?;
            let Facts { table: live, insert_triggers, .. } = db.dialect.describe(db, &name).await?;
            triggered.extend(insert_triggers.first().map(|_| number));
            all_allowed &= insert_triggers.iter().all(|trigger| allowed_triggers.contains(trigger));
            for column in &mut table.columns {
                let missing = format!(
                    "table `{}` no longer has the archived column `{}`; add it back",
                    table.label, column.name
                );
                let Column { sql_type, charset, generated, .. } =
                    live.column(&column.name).ok_or(FaultKind::Blocked.because(missing))?.clone();
                *column = Column { sql_type, charset, generated, ..column.clone() };
            }
            (table.name, table.partitioned) = (live.name, live.partitioned);
        }
        let unchecked = UncheckedKey::all(db, &tree.tables, &groups).await?;
        db.commit().await?;
        tree.dangling.sort_unstable();
        kinships.retain(|_| !all_allowed);
        Ok(Self { tree, groups, unchecked, triggered, kinships })
    }

    /// Never overwrites a row. Fails with [`Setback::Conflict`] if any row cannot be put back as it was.
    pub async fn insert_exactly(&self, db: &mut Db, rows: &[Rows]) -> Result<()> {
        let tables = &self.tree.tables;
        let mut keys = tables.iter().zip(rows).map(|(table, rows)| keys_of(table, rows)).collect_vec();
        // A trigger may drop a duplicate in silence, and the live row would then be taken for ours.
        for &table in &self.triggered {
            ensure_absent(db, &tables[table], &keys[table]).await?;
        }
        for group in &self.groups {
            self.insert(db, group, rows, &mut keys).await?;
        }
        db.dialect.check_deferred(db).await?;
        // Only now, because a child's trigger may have changed its parent.
        for round in 0..=CORRECTIONS {
            let mut all_exact = true;
            for ((table, wanted), keys) in tables.iter().zip(rows).zip(&mut keys) {
                if let Some(corrections) = read_back(db, table, wanted, keys).await? {
                    // Triggers see the first correction, in case they keep totals elsewhere.
                    correct(db, table, corrections, keys, round > 0).await?;
                    all_exact = false;
                }
            }
            if all_exact {
                self.check_children(db, &keys).await?;
                return self.check_parents(db, &keys).await;
            }
        }
        Err(conflict(INEXACT))
    }

    /// Notes in `keys` where the rows of a table without a key went.
    async fn insert(&self, db: &mut Db, group: &Group, rows: &[Rows], keys: &mut [Rows]) -> Result<()> {
        let numbers = group.tables.iter().copied().filter(|&table| !rows[table].is_empty()).collect_vec();
        if numbers.is_empty() {
            return Ok(());
        }
        let tables = &self.tree.tables;
        let inserts =
            numbers.iter().map(|&table| Insert { table: &tables[table], rows: &rows[table] }).collect_vec();
        db.dialect.before_insert(db, group.cyclic).await?;
        for (table, places) in numbers.into_iter().zip(db.insert(&inserts).await?) {
            if tables[table].key.is_empty() {
                keys[table] = places;
            }
        }
        Ok(())
    }

    async fn check_children(&self, db: &mut Db, keys: &[Rows]) -> Result<()> {
        for kinship in &self.kinships {
            if kinship.has_grown(db, &self.tree.tables, keys).await? {
                let label = &self.tree.tables[kinship.child].label;
                return Err(conflict(&format!(
                    "an insert trigger that is not in allow_triggers adds rows to {label}"
                )));
            }
        }
        Ok(())
    }

    async fn check_parents(&self, db: &mut Db, keys: &[Rows]) -> Result<()> {
        for foreign_key in &self.unchecked {
            let table = &self.tree.tables[foreign_key.table];
            let key = key_columns(db.dialect, table);
            let dangling =
                foreign_key.dangling(db, table, (&key, &keys[foreign_key.table]), Lock::Share).await?;
            if dangling.iter().any(|hash| self.tree.dangling.binary_search(hash).is_err()) {
                return Err(conflict(MISSING_PARENT));
            }
        }
        Ok(())
    }
}

fn conflict(reason: &str) -> anyhow::Error {
    Setback::Conflict(reason.into()).into()
}

pub(super) fn key_columns(dialect: &dyn Dialect, table: &Table) -> Vec<Column> {
    if table.key.is_empty() {
        dialect.place_columns(table)
    } else {
        table.key.iter().filter_map(|name| table.column(name)).cloned().collect()
    }
}

fn keys_of(table: &Table, rows: &Rows) -> Rows {
    let positions = table.key.iter().filter_map(|name| table.position(name)).collect_vec();
    let mut keys = Rows::default();
    rows.iter().filter(|_| !positions.is_empty()).for_each(|row| keys.push_picked(row, &positions));
    keys
}

/// `FROM … WHERE …` for the rows with these keys.
fn clauses(dialect: &'static dyn Dialect, table: &Table, keys: &Rows) -> Vec<String> {
    let filters = one_of(dialect, ALIAS, &key_columns(dialect, table), keys, true).into_iter();
    filters.map(|filter| format!("FROM {} WHERE {}", dialect.aliased(table, ALIAS), filter.sql)).collect()
}

async fn ensure_absent(db: &mut Db, table: &Table, keys: &Rows) -> Result<()> {
    for clause in clauses(db.dialect, table, keys) {
        if db.number(&format!("SELECT count(*) {clause}")).await? > 0 {
            return Err(conflict(DUPLICATE));
        }
    }
    Ok(())
}

/// The cells of one row that differ from the archive, with their archived values.
struct Correction<'a> {
    row: usize,
    cells: Vec<(&'a Column, Cell<'a>)>,
}

/// `None` if the rows are exact.
async fn read_back<'a>(
    db: &mut Db,
    table: &'a Table,
    wanted: &'a Rows,
    keys: &Rows,
) -> Result<Option<Vec<Correction<'a>>>> {
    let dialect = db.dialect;
    let key = key_columns(dialect, table);
    let columns = [&key[..], &table.columns].concat();
    let mut found = Vec::new();
    for clause in clauses(dialect, table, keys) {
        let sql = format!("SELECT {} {clause}", dialect.select_list(ALIAS, &columns));
        found.push(db.read(&sql, &columns, &mut { Budget::UNLIMITED }).await?);
    }
    let found = found.iter().flat_map(Rows::iter).map(|row| row.split(key.len())).collect_vec();
    if found.iter().map(|(_, row)| row.hash(0)).collect::<Digest>()
        == wanted.iter().map(|row| row.hash(0)).collect()
    {
        return Ok(None);
    }
    let found: HashMap<_, _> = found.into_iter().map(|(key, row)| (key.0, row)).collect();
    let mut corrections = Vec::new();
    for (row, (wanted, key)) in wanted.iter().zip(keys.iter()).enumerate() {
        let found = found.get(key.0).ok_or_else(|| conflict(INEXACT))?;
        let cells = table.columns.iter().zip(wanted.cells()).zip(found.cells());
        let cells = cells.filter(|((column, wanted), found)| wanted != found && !column.generated);
        corrections.push(Correction { row, cells: cells.map(|(cell, _)| cell).collect() });
    }
    corrections.retain(|correction| !correction.cells.is_empty());
    Ok(Some(corrections))
}

/// An update may move a row that has no key, so `keys` follows it.
async fn correct(
    db: &mut Db,
    table: &Table,
    corrections: Vec<Correction<'_>>,
    keys: &mut Rows,
    silently: bool,
) -> Result<()> {
    let dialect = db.dialect;
    let cells = corrections.iter().flat_map(|correction| &correction.cells);
    let columns = cells.map(|(column, _)| column.name.as_str()).unique().collect_vec();
    if silently && !columns.is_empty() {
        dialect.silence_triggers(db, table, &columns).await?;
    }
    let key = key_columns(dialect, table);
    let equals = |(column, cell): (&Column, Cell<'_>)| {
        format!("{} = {}", dialect.quote(&column.name), dialect.literal_or_null(column, cell))
    };
    let update = |Correction { row, cells }: &Correction<'_>| {
        let this_row = key.iter().zip(keys.row(*row).cells()).map(equals).join(" AND ");
        let sets = cells.iter().copied().map(equals).join(", ");
        format!("UPDATE {} SET {sets} WHERE {this_row}", dialect.rows_of(table))
    };
    if !table.key.is_empty() {
        for corrections in corrections.chunks(UPDATES_A_STATEMENT) {
            let sql = corrections.iter().map(update).join(";\n");
            db.execute(&sql).await?;
        }
        return Ok(());
    }
    let mut moved = HashMap::new();
    for correction in &corrections {
        let sql = format!("{} RETURNING {}", update(correction), dialect.select_list("", &key));
        moved.insert(correction.row, db.read(&sql, &key, &mut { Budget::UNLIMITED }).await?);
    }
    let mut places = Rows::default();
    for (row, place) in keys.iter().enumerate() {
        places.push(moved.get(&row).and_then(|moved| moved.iter().next()).unwrap_or(place));
    }
    *keys = places;
    Ok(())
}
