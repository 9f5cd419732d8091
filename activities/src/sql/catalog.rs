//! What a dialect must be able to say about a database. Every call runs inside a transaction.

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::{Column, Relation, Table, TableName};

use super::Db;
use crate::fleet::Level;

#[derive(Clone, PartialEq)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    /// Unique over all rows, and in the order in which the columns compare.
    pub unique: bool,
}

#[derive(Clone, Default)]
pub struct Facts {
    /// Without its label and its key, which the tree chooses.
    pub table: Table,
    /// The primary key comes first.
    pub indexes: Vec<Index>,
    /// From the server's statistics.
    pub rows: u64,
    pub bytes: u64,
    /// Why rows of this table cannot be moved safely, each with the fix.
    pub refusals: Vec<String>,
    /// The refusal, among those, that says the account does not see all of its children.
    pub hidden_children: Option<String>,
    /// Constraints that new rows must meet and old ones need not.
    pub unvalidated: Vec<String>,
    /// Tables that inherit from this one, at any depth.
    pub heirs: Vec<TableName>,
    /// Tables that this one is a partition of, at any depth.
    pub wholes: Vec<TableName>,
    pub insert_triggers: Vec<String>,
    pub update_triggers: Vec<String>,
    /// The server empties it after a crash.
    pub is_unlogged: bool,
}

impl Facts {
    pub fn has_index_on(&self, column: &str) -> bool {
        self.indexes.iter().any(|index| index.columns.first().is_some_and(|first| first == column))
    }
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Read,
    Archive,
    Restore,
    Backfill,
    /// A backfill that adds its column first.
    AddColumn,
    /// To undo what insert triggers do to restored rows.
    Correct,
    /// On MySQL, for every table of a schema, named `*`: to make tables, and put them in the place of others.
    Replace,
    /// The same, to repeat one table's writes in another.
    Mirror,
    /// To make a foreign key to it.
    Refer,
    /// For the whole server: to see other accounts' transactions.
    Watch,
    /// The same, to make a trigger while the binary log is on.
    LogTriggers,
    Ledger,
    CreateLedger,
}

#[async_trait]
pub trait Catalog: Send + Sync {
    /// What the server calls itself and this database.
    async fn server(&self, db: &mut Db) -> Result<String>;
    async fn default_schema(&self, db: &mut Db) -> Result<String>;
    /// The databases or schemas that are not the server's own.
    async fn parts_of_server(&self, _db: &mut Db, _level: Level) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// The tables of a schema that the account can see.
    async fn tables(&self, db: &mut Db, schema: &str) -> Result<Vec<String>>;
    async fn columns(&self, db: &mut Db, name: &TableName) -> Result<Vec<Column>>;
    async fn describe(&self, db: &mut Db, name: &TableName) -> Result<Facts>;
    /// The same, but sure to have only what it takes to select a row: columns, indexes and heirs.
    async fn outline(&self, db: &mut Db, name: &TableName) -> Result<Facts> {
        self.describe(db, name).await
    }
    /// Every foreign key to the table and, where the server may not check them, from it.
    async fn foreign_keys(&self, db: &mut Db, name: &TableName) -> Result<Vec<Relation>>;
    /// A cheap query whose result changes with any column, trigger or incoming foreign key of the tables.
    fn stamp_query(&self, tables: &[&TableName]) -> String;
    /// The GRANT statements that the account still needs.
    async fn missing_grants(&self, db: &mut Db, name: &TableName, purpose: Purpose) -> Result<Vec<String>>;

    /// Why no job can run safely on this server, each with the fix.
    async fn server_refusals(&self, db: &mut Db) -> Result<Vec<String>>;

    /// Columns that the server sets whenever another is updated, unless they are assigned.
    async fn self_updating_columns(&self, _db: &mut Db, _name: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether adding a column of this type could rewrite a table, and the server would not refuse to.
    async fn rewrites_table(&self, _db: &mut Db, _sql_type: &str) -> Result<bool> {
        Ok(false)
    }

    /// The last place of a table that has no key, where that cannot be had by sorting.
    async fn last_place(&self, _db: &mut Db, _name: &TableName) -> Result<Option<String>> {
        Ok(None)
    }
}

/// Builds indexes from rows of name, uniqueness and column, in order. A part that is no plain
/// column comes as an empty name, and ends what the index is good for.
pub(super) fn indexes(parts: Vec<[String; 3]>) -> Vec<Index> {
    let indexes = parts.chunk_by(|a, b| a[0] == b[0]).map(|parts| {
        let columns: Vec<_> =
            parts.iter().map(|[_, _, column]| column.clone()).take_while(|name| !name.is_empty()).collect();
        Index {
            name: parts[0][0].clone(),
            unique: parts[0][1] == "1" && columns.len() == parts.len(),
            columns,
        }
    });
    indexes.collect()
}

/// Builds relations from rows of id, child schema, table and column, parent schema, table and column,
/// delete rule, and whether it covers every row; in order.
pub(super) fn relations(parts: Vec<[String; 9]>) -> Vec<Relation> {
    let relations = parts.chunk_by(|a, b| a[..3] == b[..3]).map(|parts| {
        let [_, child_schema, child, _, parent_schema, parent, _, on_delete, enforced] = parts[0].clone();
        Relation {
            child: Some(TableName::new(child_schema, child)),
            child_columns: parts.iter().map(|part| part[3].clone()).collect(),
            parent: Some(TableName::new(parent_schema, parent)),
            parent_columns: parts.iter().map(|part| part[6].clone()).collect(),
            on_delete,
            enforced: enforced == "1",
            ..Relation::default()
        }
    });
    relations.collect()
}
