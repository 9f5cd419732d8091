//! The SQL text that differs between databases. The defaults are standard SQL.

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::{Column, Engine, Table, TableName};
use itertools::Itertools;

use super::{Catalog, Db, Filter, Partitions, Vitals};

/// The server ends a transaction that has been idle this long, in case its worker is frozen.
pub(super) const IDLE_LIMIT_SECONDS: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Transaction {
    /// Reads one snapshot, and locks no row.
    Snapshot,
    /// The same, for a question that is worth asking only if an index answers it.
    Glance,
    /// Changes the user's rows at READ COMMITTED, and gives way to any lock.
    Rows,
    /// Changes only the ledger, and may wait for it.
    Ledger,
}

impl Transaction {
    pub(super) fn statement_limit_seconds(self) -> u32 {
        if self == Self::Glance { 1 } else { 60 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    None,
    NoWait,
    SkipLocked,
    /// A shared lock, which waits.
    Share,
}

#[async_trait]
pub trait Dialect: Catalog + Vitals {
    fn engine(&self) -> Engine;
    fn begin(&self, kind: Transaction) -> String;
    /// A string literal that is safe under any setting of the server.
    fn text(&self, text: &str) -> String;
    /// A literal equal to the cell. Any bytes must give a literal and nothing more.
    fn literal(&self, column: &Column, cell: &[u8]) -> String;
    /// The expression that gives `reference` in the column's encoding.
    fn encoded(&self, column: &Column, reference: &str) -> String;
    /// What follows a SELECT to lock the rows of `alias`.
    fn lock(&self, lock: Lock, alias: &str) -> String;
    /// Seconds since 1970 by the server's clock.
    fn now(&self) -> &'static str;
    /// The columns that tell rows apart where the table has no key. Empty if there are none.
    fn place_columns(&self, table: &Table) -> Vec<Column>;

    /// Makes the transaction look for bare names in this schema first.
    fn search_first(&self, schema: &str) -> String {
        let first = self.text(&format!("{}, ", self.quote(schema)));
        format!("SELECT set_config('search_path', {first} || current_setting('search_path'), true)")
    }

    fn end(&self, verb: &str) -> String {
        verb.to_owned()
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn qualified(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.name))
    }

    /// The table's own rows, as a statement names them.
    fn rows_of(&self, table: &Table) -> String {
        self.qualified(table.name())
    }

    /// What follows a table's alias to make the server use its key.
    fn key_hint(&self, _table: &Table) -> String {
        String::new()
    }

    /// A join that starts from its left side.
    fn join(&self) -> &'static str {
        "JOIN"
    }

    /// What goes before a child's column to compare it with its parent's as a foreign key would.
    fn as_parent_type(&self, _parent: &Column, _child: &Column) -> &'static str {
        ""
    }

    /// The key's column in a form that compares in the order of the index.
    fn key_column(&self, column: &Column) -> Column {
        column.clone()
    }

    /// Where places have no index, how far a look for the next `rows` rows should go.
    fn horizon(&self, _after: Option<&str>, _through: &str, _rows: u64) -> Option<String> {
        None
    }

    /// Compares a key of one or more columns with a value, by `>` or `<=`.
    fn compare(&self, parts: &[(&Column, String, String)], operator: &str) -> String {
        let (references, literals) = (parts.iter().map(|part| &part.1), parts.iter().map(|part| &part.2));
        format!("({}) {operator} ({})", references.format(", "), literals.format(", "))
    }

    /// Whether the column compares in `(a, b) IN (…)` as it does with `=`.
    fn compares_in_lists(&self, _column: &Column) -> bool {
        true
    }

    /// The right side of `(a, b) IN`, for rows written as `(1, 2), (3, 4)`.
    fn row_list(&self, rows: &str) -> String {
        format!("({rows})")
    }

    fn in_integers(&self, _column: &Column, reference: &str, list: &str) -> String {
        format!("{reference} IN ({list})")
    }

    /// Whether a locking read of a range also meets the lock of the row after it.
    fn locks_past_range(&self) -> bool {
        false
    }

    /// Whether an UPDATE would wait too long for a locked row, so that rows must be locked first.
    fn waits_for_rows(&self) -> bool {
        false
    }

    /// Whether a DELETE can give back its rows, and give way to a lock without harm.
    fn deletes_first(&self) -> bool {
        false
    }

    /// Whether the server checks the foreign keys of inserted rows.
    fn checks_parents(&self, _cyclic: bool) -> bool {
        true
    }

    /// Whether a transaction that changes rows locks out all others.
    fn has_one_writer(&self) -> bool {
        false
    }

    fn delete_statement(&self, table: &Table, filter: &Filter) -> String {
        format!("DELETE FROM {} WHERE {}", self.rows_of(table), filter.sql)
    }

    /// Runs DELETEs whose rows, if `cyclic`, may refer to each other. Returns how many rows went.
    async fn delete(&self, db: &mut Db, statements: &[String], _cyclic: bool) -> Result<u64> {
        db.execute(&statements.join(";\n")).await
    }

    /// Readies the session for inserts of exact values that, if `cyclic`, may refer to each other.
    async fn before_insert(&self, _db: &mut Db, _cyclic: bool) -> Result<()> {
        Ok(())
    }

    /// Sets off now whatever the changes have put off until the commit.
    async fn check_deferred(&self, _db: &mut Db) -> Result<()> {
        Ok(())
    }

    /// Keeps the next updates of these columns from setting off triggers, where that is allowed and safe.
    async fn silence_triggers(&self, _db: &mut Db, _table: &Table, _columns: &[&str]) -> Result<()> {
        Ok(())
    }

    /// `most` is the number of rows that `condition` picks, if they are locked already.
    fn update_statement(
        &self,
        table: &Table,
        alias: &str,
        sets: &str,
        condition: &str,
        _most: Option<usize>,
    ) -> String {
        format!("UPDATE {} AS {} SET {sets} WHERE {condition}", self.rows_of(table), self.quote(alias))
    }

    /// Makes the session refuse a value that does not fit its column.
    async fn before_update(&self, _db: &mut Db) -> Result<()> {
        Ok(())
    }

    /// The column in a form that can stand beside any string literal in a CASE.
    fn beside_literals(&self, _column: &Column, reference: String) -> String {
        reference
    }

    fn null_of(&self, _sql_type: &str) -> String {
        "NULL".to_owned()
    }

    fn add_column_statement(&self, table: &TableName, column: &str, sql_type: &str) -> String {
        format!("ALTER TABLE {} ADD COLUMN {} {sql_type}", self.qualified(table), self.quote(column))
    }

    /// Adds a column that holds when each row was inserted, without a rewrite. Rows that are there already
    /// get the present time or, if `expired`, one in 1970. `None` if the database cannot.
    fn add_age_column_statement(&self, _table: &TableName, _column: &str, _expired: bool) -> Option<String> {
        None
    }

    /// Gives way at once if a table is in use, since all else queues behind an ALTER or a lock that waits.
    async fn without_waiting(&self, db: &mut Db, statements: &str) -> Result<()> {
        db.execute(statements).await.map(drop)
    }

    /// Where DDL commits, and so ends a row's lock, takes a lock that lasts until `end`. Returns whether it could.
    async fn exclude_others(&self, _db: &mut Db, _name: &str) -> Result<bool> {
        Ok(true)
    }

    fn partitions(&self) -> Option<&dyn Partitions> {
        None
    }

    /// The type for a column that is to hold copies of another's values, in this database.
    async fn type_of_copy(&self, db: &mut Db, column: &Column, is_key: bool) -> Result<String>;

    fn blob_type(&self) -> &'static str {
        "blob"
    }

    /// What follows the column list of a table of copies.
    fn table_options(&self) -> &'static str {
        ""
    }

    /// The type of the ledger's long text, and what follows its column list.
    fn ledger_types(&self) -> (&'static str, &'static str) {
        ("text", "")
    }

    /// What follows an INSERT into the ledger to keep a row that is already there.
    fn unless_present(&self) -> &'static str {
        "ON CONFLICT DO NOTHING"
    }
}

impl dyn Dialect {
    /// `alias.column`, or the bare column if the alias is empty.
    pub fn reference(&self, alias: &str, column: &str) -> String {
        if alias.is_empty() {
            self.quote(column)
        } else {
            format!("{}.{}", self.quote(alias), self.quote(column))
        }
    }

    /// Each side is an alias and its column. The parent's goes on the left, where it decides the collation.
    pub fn refers(&self, parent: (&str, &Column), child: (&str, &Column)) -> String {
        let (left, right) =
            (self.reference(parent.0, &parent.1.name), self.reference(child.0, &child.1.name));
        format!("{left} = {}{right}", self.as_parent_type(parent.1, child.1))
    }

    /// True where the rows with these two aliases have one key.
    pub fn same_key(&self, table: &Table, one: &str, other: &str) -> String {
        let same =
            |column: &String| format!("{} = {}", self.reference(one, column), self.reference(other, column));
        table.key.iter().map(same).join(" AND ")
    }

    pub fn select_list(&self, alias: &str, columns: &[Column]) -> String {
        columns.iter().map(|column| self.encoded(column, &self.reference(alias, &column.name))).join(", ")
    }

    pub fn aliased(&self, table: &Table, alias: &str) -> String {
        format!("{} AS {}", self.rows_of(table), self.quote(alias))
    }

    pub fn by_key(&self, table: &Table, alias: &str) -> String {
        self.aliased(table, alias) + &self.key_hint(table)
    }

    pub fn literal_or_null(&self, column: &Column, cell: Option<&[u8]>) -> String {
        cell.map_or("NULL".to_owned(), |cell| self.literal(column, cell))
    }
}
