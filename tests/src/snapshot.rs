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
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for (table, query) in exact_queries(database.engine, &mut connection)? {
            if table != LEDGER {
                tables.entry(table).or_default().extend(connection.rows(&query)?);
            }
        }
        Ok(Self { tables })
    }

    pub fn ensure_equals(&self, expected: &Self) -> Result<()> {
        ensure_same("the list of tables", self.tables.keys(), expected.tables.keys())?;
        self.tables.iter().try_for_each(|(table, rows)| ensure_same(table, rows, &expected.tables[table]))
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

/// Pairs of a table's name and a query for its rows.
fn exact_queries(engine: Engine, connection: &mut Connection) -> Result<Vec<(String, String)>> {
    let columns = match engine {
        Engine::Postgres => {
            let tables = connection.texts(
                "SELECT coalesce(pg_partition_root(oid), oid::regclass), oid::regclass FROM pg_class
                 WHERE relkind = 'r' AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'",
            )?;
            let query = |table| format!("SELECT ROW(t.*)::text FROM ONLY {table} AS t");
            return Ok(tables
                .into_iter()
                .map(|[root, table]| (root.replace('"', ""), query(table)))
                .collect());
        }
        Engine::MySql => {
            "SELECT table_name, column_name, data_type
             FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
             WHERE table_schema = database() AND table_type = 'BASE TABLE' ORDER BY ordinal_position"
        }
        Engine::Sqlite => {
            "SELECT t.name, c.name, c.type FROM sqlite_schema AS t, pragma_table_xinfo(t.name) AS c
             WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*' ORDER BY c.cid"
        }
    };
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for [table, column, data_type] in connection.texts(columns)? {
        values.entry(table).or_default().push(exact_value(engine, &engine.quote(&column), &data_type));
    }
    let query =
        |table: &str, values: Vec<_>| format!("SELECT {} FROM {}", values.join(", "), engine.quote(table));
    Ok(values.into_iter().map(|(table, values)| (table.clone(), query(&table, values))).collect())
}

fn exact_value(engine: Engine, column: &str, data_type: &str) -> String {
    match (engine, data_type) {
        // `quote` alone would end a text at its first NUL.
        (Engine::Sqlite, _) => {
            format!("iif(typeof({column}) = 'text', 'text ' || hex({column}), quote({column}))")
        }
        // As text, a FLOAT is rounded to six digits.
        (_, "float") => format!("CAST({column} AS DOUBLE)"),
        // An invalid member and an empty one print alike.
        (_, "enum" | "set") => format!("{column} + 0"),
        (_, "tinyint" | "smallint" | "int" | "bigint" | "decimal" | "date" | "datetime") => column.to_owned(),
        _ => format!("HEX(CAST({column} AS BINARY))"),
    }
}
