//! SQLite's catalog, where names match in any case.

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Column, Encoding, Relation, Table, TableName};
use itertools::Itertools;

use super::Sqlite;
use crate::sql::catalog::{indexes, relations};
use crate::sql::{Catalog, Db, Dialect, Facts, Purpose};

const SCHEMA: &str = "main";

#[derive(PartialEq)]
pub(super) enum Affinity {
    None,
    Text,
    Numeric,
}

fn declares(declared: &str, words: &[&str]) -> bool {
    words.iter().any(|word| declared.to_uppercase().contains(word))
}

pub(super) fn affinity(declared: &str) -> Affinity {
    match () {
        () if declares(declared, &["INT"]) => Affinity::Numeric,
        () if declares(declared, &["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
        () if declared.is_empty() || declares(declared, &["BLOB"]) => Affinity::None,
        () => Affinity::Numeric,
    }
}

/// By affinity, except that dates and undeclared types mostly hold text.
fn encoding(declared: &str) -> Encoding {
    let has = |words| declares(declared, words);
    match affinity(declared) {
        Affinity::None if has(&["BLOB"]) => Encoding::SqliteBlob,
        Affinity::Numeric if has(&["INT", "BOOL"]) => Encoding::SqliteInteger,
        Affinity::Numeric if has(&["REAL", "FLOA", "DOUB"]) => Encoding::SqliteReal,
        Affinity::Numeric if has(&["NUM", "DEC", "MONEY"]) => Encoding::SqliteNumeric,
        _ => Encoding::SqliteText,
    }
}

/// An index of the primary key means that the key is not the rowid.
fn is_rowid(table: &str) -> String {
    format!("(pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list({table}) WHERE origin = 'pk'))")
}

/// A trigger's text is all that the catalog has. In its body the event is followed by other words than in its
/// head, so a comment or a name can cause a false alarm but cannot hide it.
fn fires_on(sql: &str, event: &str) -> bool {
    let sql = sql.to_uppercase();
    let words =
        sql.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty());
    words.array_windows().any(|[word, next]| word == event && !["FROM", "INTO", "OR"].contains(&next))
}

#[async_trait]
impl Catalog for Sqlite {
    async fn server(&self, _db: &mut Db) -> Result<String> {
        Ok(String::new())
    }

    async fn default_schema(&self, _db: &mut Db) -> Result<String> {
        Ok(SCHEMA.to_owned())
    }

    async fn tables(&self, db: &mut Db, schema: &str) -> Result<Vec<String>> {
        Ok(db
            .records(&format!("SELECT name FROM pragma_table_list WHERE schema = {}", self.text(schema)))
            .await?
            .concat())
    }

    async fn columns(&self, db: &mut Db, name: &TableName) -> Result<Vec<Column>> {
        let table = self.text(&name.name);
        let sql = format!(
            "SELECT name, type, \"notnull\" OR {}, hidden > 1 FROM pragma_table_xinfo({table})",
            is_rowid(&table)
        );
        let column = |[name, sql_type, not_null, generated]: [String; 4]| Column {
            name,
            encoding: encoding(&sql_type).into(),
            sql_type,
            nullable: not_null != "1",
            generated: generated == "1",
            ..Column::default()
        };
        Ok(db.list(&sql).await?.into_iter().map(column).collect())
    }

    async fn describe(&self, db: &mut Db, name: &TableName) -> Result<Facts> {
        let table = self.text(&name.name);
        let [kind, without_rowid] = db
            .list(&format!("SELECT type, wr FROM pragma_table_list({table})"))
            .await?
            .pop()
            .context("a table is gone")?;
        let rowid = db
            .list(&format!(
                "SELECT 'rowid', 1, name FROM pragma_table_xinfo({table}) WHERE {}",
                is_rowid(&table)
            ))
            .await?;
        let mut all_indexes = indexes(rowid);
        // The rowid is the safer key wherever an index may order or compare otherwise than its columns do.
        let sql = format!(
            "SELECT l.name, l.\"unique\" AND ({without_rowid} OR NOT EXISTS (
                 SELECT 1 FROM sqlite_schema WHERE tbl_name = {table} AND sql LIKE '%collate%')), i.name
             FROM pragma_index_list({table}) l, pragma_index_info(l.name) i WHERE NOT l.partial
             ORDER BY l.origin <> 'pk', l.name, i.seqno"
        );
        all_indexes.extend(indexes(db.list(&sql).await?));
        let sql = format!(
            "SELECT name, sql FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE ORDER BY 1"
        );
        let triggers = db.list::<2>(&sql).await?;
        let on = |wanted| {
            triggers.iter().filter(|[_, sql]| fires_on(sql, wanted)).map(|[name, _]| name.clone()).collect()
        };
        Ok(Facts {
            table: Table {
                name: Some(name.clone()),
                columns: self.columns(db, name).await?,
                delete_triggers: on("DELETE"),
                ..Table::default()
            },
            indexes: all_indexes,
            refusals: Vec::from_iter(
                (kind != "table")
                    .then(|| format!("it is a {kind} and no plain table; name a table that holds the rows")),
            ),
            insert_triggers: on("INSERT"),
            update_triggers: on("UPDATE"),
            // SQLite keeps no statistics unless asked to.
            ..Facts::default()
        })
    }

    async fn foreign_keys(&self, db: &mut Db, name: &TableName) -> Result<Vec<Relation>> {
        let sql = format!(
            "SELECT k.id, '{SCHEMA}', child.name, k.\"from\", '{SCHEMA}', parent.name,
               (SELECT name FROM pragma_table_xinfo(parent.name)
                WHERE name = k.\"to\" COLLATE NOCASE OR k.\"to\" IS NULL AND pk = k.seq + 1), k.on_delete, 1
             FROM sqlite_schema child, pragma_foreign_key_list(child.name) k
             JOIN sqlite_schema parent ON parent.type = 'table' AND parent.name = k.\"table\" COLLATE NOCASE
             WHERE child.type = 'table' AND {} IN (child.name, parent.name) ORDER BY child.name, k.id, k.seq",
            self.text(&name.name)
        );
        Ok(relations(db.list(&sql).await?))
    }

    fn stamp_query(&self, _tables: &[&TableName]) -> String {
        "PRAGMA schema_version".to_owned()
    }

    async fn missing_grants(
        &self,
        _db: &mut Db,
        _name: &TableName,
        _purpose: Purpose,
    ) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn server_refusals(&self, db: &mut Db) -> Result<Vec<String>> {
        let sql = "SELECT 'the database is in ' || encoding || '; dump it and load it into one in UTF-8'
                   FROM pragma_encoding WHERE encoding <> 'UTF-8'";
        Ok(db.records(sql).await?.concat())
    }
}
