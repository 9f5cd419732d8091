//! Inserts archived rows, and makes sure that the tables then hold exactly those values.

use std::collections::HashMap;

use anyhow::Result;
use drumlin_proto::{Column, FaultKind, Relation, Table, Tree};
use itertools::Itertools;

use crate::fault::Setback;
use crate::rows::{Digest, Row, Rows};
use crate::sql::{Budget, Db, Dialect, Insert, Lock, Transaction, one_of};
use crate::tree::{Group, Names, groups};

const ALIAS: &str = "drumlin_row";
/// Correcting one column can set off a trigger that changes another.
const CORRECTIONS: usize = 3;
const UPDATES_A_STATEMENT: usize = 200;

/// The archived tables, as the database has them now.
pub(super) struct Destination {
    tables: Vec<Table>,
    /// Parents first.
    groups: Vec<Group>,
    /// Each table's foreign keys that the server will not check.
    unchecked: Vec<(usize, Relation)>,
}

impl Destination {
    pub async fn survey(db: &mut Db, tree: Tree) -> Result<Self> {
        let groups = groups(&tree).into_iter().rev().collect_vec();
        let (mut tables, mut unchecked) = (tree.tables, Vec::new());
        db.begin(Transaction::Snapshot).await?;
        let mut names = Names::load(db).await?;
        for (number, cyclic) in groups
            .iter()
            .flat_map(|group| group.tables.iter().map(|&table| (table, group.cyclic)))
            .collect_vec()
        {
            let table = &mut tables[number];
            let name = names.table(db, &table.label, None).await?;
            let live = db.dialect.describe(db, &name).await?.table;
            for column in &mut table.columns {
                let missing = format!(
                    "table `{}` no longer has the archived column `{}`; add it back",
                    table.label, column.name
                );
                let Column { sql_type, charset, generated, .. } =
                    live.column(&column.name).ok_or(FaultKind::Blocked.because(missing))?.clone();
                *column = Column { sql_type, charset, generated, ..column.clone() };
            }
            if !db.dialect.checks_parents(cyclic) {
                let keys = db.dialect.foreign_keys(db, &name).await?.into_iter();
                unchecked.extend(keys.filter(|key| *key.child() == name).map(|key| (number, key)));
            }
            (table.name, table.partitioned) = (live.name, live.partitioned);
        }
        db.commit().await?;
        Ok(Self { tables, groups, unchecked })
    }

    pub fn tables(&self) -> usize {
        self.tables.len()
    }

    /// Never overwrites a row. Fails with [`Setback::Conflict`] if any row cannot be put back as it was.
    pub async fn insert_exactly(&self, db: &mut Db, rows: &[Rows]) -> Result<()> {
        let mut keys = vec![Rows::default(); rows.len()];
        for group in &self.groups {
            let numbers = group.tables.iter().copied().filter(|&table| !rows[table].is_empty()).collect_vec();
            if numbers.is_empty() {
                continue;
            }
            let inserts = numbers
                .iter()
                .map(|&table| Insert { table: &self.tables[table], rows: &rows[table] })
                .collect_vec();
            db.dialect.before_insert(db, group.cyclic).await?;
            for (table, places) in numbers.into_iter().zip(db.insert(&inserts).await?) {
                keys[table] = if self.tables[table].key.is_empty() {
                    places
                } else {
                    keys_of(&self.tables[table], &rows[table])
                };
            }
        }
        for (table, foreign_key) in &self.unchecked {
            check_parents(db, &self.tables[*table], foreign_key, &keys[*table]).await?;
        }
        // Only now, because a child's trigger may have changed its parent.
        for _ in 0..=CORRECTIONS {
            let mut all_exact = true;
            for ((table, wanted), keys) in self.tables.iter().zip(rows).zip(&keys) {
                all_exact &= read_back_and_correct(db, table, wanted, keys).await?;
            }
            if all_exact {
                return Ok(());
            }
        }
        Err(inexact())
    }
}

fn inexact() -> anyhow::Error {
    Setback::Conflict("a trigger or a changed column type will not keep its values".into()).into()
}

fn key_columns(dialect: &dyn Dialect, table: &Table) -> Vec<Column> {
    if table.key.is_empty() {
        dialect.place_columns(table)
    } else {
        table.key.iter().filter_map(|name| table.column(name)).cloned().collect()
    }
}

fn keys_of(table: &Table, rows: &Rows) -> Rows {
    let positions = table.key.iter().filter_map(|name| table.position(name)).collect_vec();
    let mut keys = Rows::default();
    rows.iter().for_each(|row| keys.push_picked(row, &positions));
    keys
}

/// `FROM … WHERE …` for the rows with these keys.
fn clauses(dialect: &'static dyn Dialect, table: &Table, keys: &Rows) -> Vec<String> {
    let filters = one_of(dialect, ALIAS, &key_columns(dialect, table), keys, true).into_iter();
    filters.map(|filter| format!("FROM {} WHERE {}", dialect.aliased(table, ALIAS), filter.sql)).collect()
}

async fn check_parents(db: &mut Db, table: &Table, foreign_key: &Relation, keys: &Rows) -> Result<()> {
    let dialect = db.dialect;
    let children = foreign_key.child_columns.iter().map(|name| dialect.reference(ALIAS, name)).collect_vec();
    let refers = children.iter().map(|child| format!("{child} IS NOT NULL")).join(" AND ");
    let equal = foreign_key
        .parent_columns
        .iter()
        .zip(&children)
        .map(|(name, child)| format!("{} = {child}", dialect.reference("parent", name)))
        .join(" AND ");
    let parent = format!(
        "SELECT 1 FROM {} AS parent WHERE {equal}{}",
        dialect.qualified(foreign_key.parent()),
        dialect.lock(Lock::Share, "parent")
    );
    for clause in clauses(dialect, table, keys) {
        if db.number(&format!("SELECT count(*) {clause} AND {refers} AND NOT EXISTS ({parent})")).await? > 0 {
            return Err(Setback::Conflict("a foreign key does not allow it".into()).into());
        }
    }
    Ok(())
}

/// Whether the rows are exact already. If not, sets the cells that differ back to their archived values.
async fn read_back_and_correct(db: &mut Db, table: &Table, wanted: &Rows, keys: &Rows) -> Result<bool> {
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
        return Ok(true);
    }
    let found: HashMap<_, _> = found.into_iter().map(|(key, row)| (key.0, row)).collect();
    let mut updates = Vec::new();
    for (wanted, key_cells) in wanted.iter().zip(keys.iter()) {
        updates.extend(correction(
            dialect,
            table,
            &key,
            key_cells,
            wanted,
            *found.get(key_cells.0).ok_or_else(inexact)?,
        ));
    }
    for updates in updates.chunks(UPDATES_A_STATEMENT) {
        db.execute(&updates.join(";\n")).await?;
    }
    Ok(false)
}

fn correction(
    dialect: &'static dyn Dialect,
    table: &Table,
    key: &[Column],
    key_cells: Row<'_>,
    wanted: Row<'_>,
    found: Row<'_>,
) -> Option<String> {
    let equals = |column: &Column, cell| {
        format!("{} = {}", dialect.quote(&column.name), dialect.literal_or_null(column, cell))
    };
    let cells = table.columns.iter().zip(wanted.cells().zip(found.cells()));
    let sets = cells
        .filter(|(column, (wanted, found))| wanted != found && !column.generated)
        .map(|(column, (wanted, _))| equals(column, wanted))
        .join(", ");
    let this_row = key.iter().zip(key_cells.cells()).map(|(column, cell)| equals(column, cell)).join(" AND ");
    (!sets.is_empty()).then(|| format!("UPDATE {} SET {sets} WHERE {this_row}", dialect.rows_of(table)))
}
