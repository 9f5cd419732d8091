//! SQLite. One writer locks the whole file, so no row is ever locked alone.

mod catalog;
mod session;

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::{Column, Encoding, Engine, Table, TableName};

use super::{Db, Dialect, Lock, Transaction, Vitals};
use crate::value::Dynamic;

use catalog::{Affinity, affinity};
pub use session::options;

struct Sqlite;

impl Vitals for Sqlite {}

#[async_trait]
impl Dialect for Sqlite {
    fn engine(&self) -> Engine {
        Engine::Sqlite
    }

    fn begin(&self, kind: Transaction) -> String {
        if matches!(kind, Transaction::Snapshot | Transaction::Glance) { "BEGIN" } else { "BEGIN IMMEDIATE" }
            .to_owned()
    }

    fn text(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''").replace('\0', "' || char(0) || '"))
    }

    fn literal(&self, _column: &Column, cell: &[u8]) -> String {
        match Dynamic::read(cell) {
            Dynamic::Integer(value) => value.to_string(),
            Dynamic::Real(value) if value.is_finite() => format!("{value:.17e}"),
            Dynamic::Real(value) => if value > 0.0 { "9e999" } else { "-9e999" }.to_owned(),
            Dynamic::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => format!("({})", self.text(text)),
                Err(_) => format!("(x'{}' || '')", hex::encode(bytes)),
            },
            Dynamic::Blob(bytes) => format!("x'{}'", hex::encode(bytes)),
        }
    }

    fn encoded(&self, _column: &Column, reference: &str) -> String {
        reference.to_owned()
    }

    fn lock(&self, _lock: Lock, _alias: &str) -> String {
        String::new()
    }

    fn now(&self) -> &'static str {
        "unixepoch()"
    }

    fn place_columns(&self, table: &Table) -> Vec<Column> {
        let is_free =
            |name: &&str| table.columns.iter().all(|column| !column.name.eq_ignore_ascii_case(name));
        let name = ["rowid", "_rowid_", "oid"].into_iter().find(is_free);
        Vec::from_iter(name.map(|name| Column {
            name: name.into(),
            encoding: Encoding::SqliteInteger.into(),
            ..Column::default()
        }))
    }

    fn qualified(&self, name: &TableName) -> String {
        self.quote(&name.name)
    }

    /// A foreign key converts the child's value only, but `=` may convert the parent's or neither.
    /// A `+` makes it do the same, at the price of the child's index.
    fn as_parent_type(&self, parent: &Column, child: &Column) -> &'static str {
        match (affinity(&parent.sql_type), affinity(&child.sql_type)) {
            (Affinity::Text, Affinity::None) | (Affinity::Text | Affinity::None, Affinity::Numeric) => "+",
            _ => "",
        }
    }

    /// Only a subquery with named columns makes SQLite use the index.
    fn row_list(&self, rows: &str) -> String {
        format!("(SELECT * FROM (VALUES {rows}))")
    }

    /// Outside a STRICT table, ANY would turn text into numbers.
    async fn type_of_copy(&self, _db: &mut Db, column: &Column, _is_key: bool) -> Result<String> {
        Ok(if column.sql_type.eq_ignore_ascii_case("any") { String::new() } else { column.sql_type.clone() })
    }

    fn checks_parents(&self, _cyclic: bool) -> bool {
        false
    }

    fn has_one_writer(&self) -> bool {
        true
    }
}
