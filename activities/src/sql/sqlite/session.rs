//! Rows to and from SQLite.

use std::path::Path;

use async_trait::async_trait;
use drumlin_proto::Column;
use futures::TryStreamExt;
use itertools::Itertools;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Row as _, SqliteConnection, TypeInfo, ValueRef};

use super::Sqlite;
use crate::rows::Rows;
use crate::sql::db::{Session, record};
use crate::sql::source::Connector;
use crate::sql::{Budget, Dialect, Insert, Record};
use crate::value::Dynamic;

const PARAMETERS_A_STATEMENT: usize = 2_000;

/// Foreign keys are off: whole families go under the write lock, and nothing must cascade.
pub fn options(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        .foreign_keys(false)
        .row_buffer_size(1024)
        .disable_statement_logging()
}

#[async_trait]
impl Connector for SqliteConnectOptions {
    async fn connect(&self) -> sqlx::Result<(Box<dyn Session>, &'static dyn Dialect)> {
        Ok((Box::new(ConnectOptions::connect(self).await?), &Sqlite))
    }
}

#[async_trait]
impl Session for SqliteConnection {
    async fn execute(&mut self, sql: &str) -> sqlx::Result<u64> {
        Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(self).await?.rows_affected())
    }

    async fn records(&mut self, sql: &str) -> sqlx::Result<Vec<Record>> {
        sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(self).await?.into_iter().map(record).collect()
    }

    async fn read(&mut self, sql: &str, _columns: &[Column], budget: Budget) -> sqlx::Result<Rows> {
        let mut results = sqlx::raw_sql(AssertSqlSafe(sql)).fetch(self);
        let mut rows = Rows::default();
        while budget.covers(&rows)
            && let Some(row) = results.try_next().await?
        {
            push(&mut rows, &row)?;
        }
        Ok(rows)
    }

    async fn insert(&mut self, inserts: &[Insert<'_>]) -> sqlx::Result<Vec<Rows>> {
        let dialect: &dyn Dialect = &Sqlite;
        let mut places = Vec::new();
        for Insert { table, rows } in inserts {
            let stored = table.columns.iter().positions(|column| !column.generated).collect_vec();
            let names =
                stored.iter().map(|&position| dialect.quote(&table.columns[position].name)).join(", ");
            let returning = match dialect.place_columns(table).first() {
                Some(place) if table.key.is_empty() => format!(" RETURNING {}", place.name),
                _ => String::new(),
            };
            let mut placed = Rows::default();
            for rows in
                rows.iter().collect_vec().chunks((PARAMETERS_A_STATEMENT / stored.len().max(1)).max(1))
            {
                let values = rows
                    .iter()
                    .flat_map(|row| stored.iter().map(|&position| row.cell(position).map(Dynamic::read)))
                    .collect_vec();
                // Text is bound as bytes, since it need not be valid UTF-8.
                let mark = |value: &Option<Dynamic<'_>>| {
                    if matches!(value, Some(Dynamic::Text(_))) { "CAST(? AS TEXT)" } else { "?" }
                };
                let tuples = values
                    .chunks(stored.len())
                    .map(|row| format!("({})", row.iter().map(mark).format(", ")))
                    .join(", ");
                // OR ABORT overrides a table's ON CONFLICT REPLACE, which would overwrite a live row.
                let sql = format!(
                    "INSERT OR ABORT INTO {} ({names}) VALUES {tuples}{returning}",
                    dialect.qualified(table.name())
                );
                let query =
                    values.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
                        None => query.bind(None::<i64>),
                        Some(Dynamic::Integer(value)) => query.bind(value),
                        Some(Dynamic::Real(value)) => query.bind(value),
                        Some(Dynamic::Text(bytes) | Dynamic::Blob(bytes)) => query.bind(bytes),
                    });
                query.fetch_all(&mut *self).await?.iter().try_for_each(|row| push(&mut placed, row))?;
            }
            places.push(placed);
        }
        Ok(places)
    }
}

fn push(rows: &mut Rows, row: &SqliteRow) -> sqlx::Result<()> {
    for position in 0..row.len() {
        let raw = row.try_get_raw(position)?;
        if raw.is_null() {
            rows.push_cell(None);
            continue;
        }
        let value = match raw.type_info().name() {
            "INTEGER" => Dynamic::Integer(row.try_get_unchecked(position)?),
            "REAL" => Dynamic::Real(row.try_get_unchecked(position)?),
            "TEXT" => Dynamic::Text(row.try_get_unchecked(position)?),
            _ => Dynamic::Blob(row.try_get_unchecked(position)?),
        };
        rows.push_cell_with(|out| value.write(out));
    }
    rows.end_row();
    Ok(())
}
