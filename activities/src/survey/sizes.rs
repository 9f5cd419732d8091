//! Which tables are the largest, without reading any to its end.

use std::cmp::Reverse;

use anyhow::Result;
use drumlin_proto::{Engine, TableName};

use crate::sql::Db;
use crate::walk::COUNTED_ROWS;

/// A partition counts as part of its table.
const POSTGRES: &str = "
    SELECT nspname, c.relname, sum(pg_total_relation_size(part.oid)),
      sum(CASE part.relkind WHEN 'r' THEN greatest(part.reltuples, 0) ELSE 0 END)::bigint
    FROM pg_class part JOIN pg_class c ON c.oid = coalesce(pg_partition_root(part.oid), part.oid)
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE part.relkind IN ('r', 'p') AND nspname !~ '^(pg_|information_schema$)' AND c.relname <> 'drumlin_ledger'
      AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    GROUP BY 1, 2 ORDER BY 3 DESC NULLS LAST, 1, 2";
const MYSQL: &str = "
    SELECT table_schema, table_name, data_length + index_length, table_rows FROM information_schema.tables
    WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE' AND table_name <> 'drumlin_ledger'
    ORDER BY 3 DESC, 4 DESC, 2";
/// SQLite knows a table's size only by reading all of it.
const SQLITE: &str = "
    SELECT schema, name, 0, 0 FROM pragma_table_list
    WHERE schema = 'main' AND type = 'table' AND name NOT GLOB 'sqlite_*' AND name <> 'drumlin_ledger' ORDER BY 2";

/// Each with its rows, the largest first.
pub async fn largest(db: &mut Db, most: usize) -> Result<Vec<(TableName, u64)>> {
    let is_sqlite = db.dialect.engine() == Engine::Sqlite;
    let sql = match db.dialect.engine() {
        Engine::Postgres => format!("{POSTGRES} LIMIT {most}"),
        Engine::Mysql => format!("{MYSQL} LIMIT {most}"),
        _ => SQLITE.to_owned(),
    };
    let mut tables = Vec::new();
    for [schema, name, bytes, estimate] in db.list(&sql).await? {
        let name = TableName::new(schema, name);
        let (table, mut rows) = (db.dialect.qualified(&name), estimate.parse().unwrap_or(0));
        if rows < COUNTED_ROWS {
            // A table that cannot be read is refused by its plan, with the reason.
            let first_rows =
                format!("SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT {COUNTED_ROWS}) AS first_rows");
            rows = db.number(&first_rows).await.unwrap_or(rows);
        }
        // A table without a rowid keeps that count.
        if is_sqlite && rows == COUNTED_ROWS {
            let span =
                format!("SELECT (SELECT max(_rowid_) FROM {table}) - (SELECT min(_rowid_) FROM {table}) + 1");
            rows = rows.max(db.number(&span).await.unwrap_or(0));
        }
        tables.push((bytes.parse::<u64>().unwrap_or(0), rows, name));
    }
    tables.sort_by_key(|(bytes, rows, _)| Reverse((*bytes, *rows)));
    Ok(tables.into_iter().take(most).map(|(_, rows, name)| (name, rows)).collect())
}
