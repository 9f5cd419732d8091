//! Every row of a database, in a form that tells any two values apart.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Result, ensure};

use crate::{Connection, Database, Engine, Row};

const LEDGER: &str = "drumlin_ledger";

/// The rows of each table but the ledger. A partition's rows count as its parent's.
#[derive(Clone)]
pub struct Snapshot {
    pub tables: BTreeMap<String, Vec<Row>>,
}

impl Snapshot {
    pub(crate) fn take(database: &Database) -> Result<Self> {
        let mut connection = database.connect()?;
        let mut rows = BTreeMap::new();
        for (label, Table { from, exact_values }) in tables(database.engine, &mut connection)? {
            rows.insert(
                label,
                connection.rows(&format!("SELECT {} FROM {from} AS t", exact_values.join(", ")))?,
            );
        }
        Ok(Self { tables: rows })
    }

    pub fn ensure_equals(&self, expected: &Self) -> Result<()> {
        ensure_same("the list of tables", self.tables.keys(), expected.tables.keys())?;
        self.tables.iter().try_for_each(|(table, rows)| ensure_same(table, rows, &expected.tables[table]))
    }

    /// Rows may have been added since `earlier`, but none changed or removed.
    pub fn ensure_contains(&self, earlier: &Self) -> Result<()> {
        let mut tables = earlier.tables.iter();
        tables
            .try_for_each(|(table, rows)| ensure_same(table, Vec::new(), surplus(rows, &self.tables[table])))
    }
}

/// Compares two multisets, and shows a few of the differences.
pub(crate) fn ensure_same<T: Ord + Debug>(
    what: &str,
    found: impl IntoIterator<Item = T> + Clone,
    expected: impl IntoIterator<Item = T> + Clone,
) -> Result<()> {
    let (extra, missing) = (surplus(found.clone(), expected.clone()), surplus(expected, found));
    let some =
        |items: &[T]| format!("{} {:.600}", items.len(), format!("{:?}", &items[..items.len().min(3)]));
    ensure!(
        extra.is_empty() && missing.is_empty(),
        "{what}: extra {}, missing {}",
        some(&extra),
        some(&missing)
    );
    Ok(())
}

/// What is left of `items` when each of `others` has cancelled one equal item.
pub(crate) fn surplus<T: Ord>(
    items: impl IntoIterator<Item = T>,
    others: impl IntoIterator<Item = T>,
) -> Vec<T> {
    let mut unmatched = BTreeMap::<T, usize>::new();
    others.into_iter().for_each(|other| *unmatched.entry(other).or_default() += 1);
    let mut cancel = |item: &T| unmatched.get_mut(item).filter(|left| **left > 0).map(|left| *left -= 1);
    items.into_iter().filter(|item| cancel(item).is_none()).collect()
}

/// Each table but the ledger, by the name that reports give it.
pub(crate) fn tables(engine: Engine, connection: &mut Connection) -> Result<BTreeMap<String, Table>> {
    let columns = match engine {
        Engine::Postgres => {
            "SELECT concat(nullif(nspname, 'public') || '.', relname),
               concat(CASE relkind WHEN 'r' THEN 'ONLY ' END, c.oid::regclass), '', ''
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'"
        }
        Engine::MySql => {
            "SELECT IF(table_schema = database(), table_name, concat(table_schema, '.', table_name)),
               concat(table_schema, '.`', replace(table_name, '`', '``'), '`'), column_name, data_type
             FROM information_schema.columns WHERE table_schema IN (database(), concat(database(), '_other'))
               AND (table_schema, table_name) NOT IN (
                 SELECT table_schema, table_name FROM information_schema.views WHERE table_schema = database())
             ORDER BY ordinal_position"
        }
        Engine::Sqlite => {
            "SELECT t.name, format('\"%w\"', t.name), c.name, c.type
             FROM sqlite_schema AS t, pragma_table_xinfo(t.name) AS c
             WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*' ORDER BY c.cid"
        }
    };
    let mut tables = BTreeMap::new();
    for [label, from, column, data_type] in connection.texts(columns)? {
        let table = tables.entry(label).or_insert(Table { from, exact_values: Vec::new() });
        table.exact_values.push(exact_value(engine, &engine.quote(&column), &data_type));
    }
    tables.retain(|label, _| !label.ends_with(LEDGER));
    Ok(tables)
}

pub(crate) struct Table {
    /// Its own rows, as a query names them.
    pub from: String,
    exact_values: Vec<String>,
}

fn exact_value(engine: Engine, column: &str, data_type: &str) -> String {
    match (engine, data_type) {
        (Engine::Postgres, _) => "ROW(t.*)::text".to_owned(),
        // `quote` alone would end a text at its first NUL.
        (Engine::Sqlite, _) => {
            format!("iif(typeof({column}) = 'text', 'text ' || hex({column}), quote({column}))")
        }
        // Too long, perhaps, for the server to convert.
        (_, "longtext" | "longblob") => format!("md5({column})"),
        // As text, a FLOAT is rounded to six digits.
        (_, "float") => format!("CAST({column} AS DOUBLE)"),
        // An invalid member and an empty one print alike.
        (_, "enum" | "set") => format!("{column} + 0"),
        (_, "tinyint" | "smallint" | "int" | "bigint" | "decimal") => column.to_owned(),
        _ => format!("HEX(CAST({column} AS BINARY))"),
    }
}
