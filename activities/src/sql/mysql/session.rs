//! Rows to and from MySQL.

use async_trait::async_trait;
use drumlin_proto::{Column, Encoding};
use futures::TryStreamExt;
use itertools::Itertools;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Decode, MySqlConnection, Row as _};
use url::Url;

use super::{MySql, TOO_LONG, admitting_its_dates, text_bytes};
use crate::rows::Rows;
use crate::sql::db::{Session, record};
use crate::sql::source::Connector;
use crate::sql::{Budget, Dialect, Insert, Record};

/// Well under the smallest `max_allowed_packet` in use. A cell over this is sent as a parameter, not as hex.
const STATEMENT_BYTES: usize = 1 << 20;

pub fn options(url: &Url) -> sqlx::Result<MySqlConnectOptions> {
    // A job's `where` must mean what it means to the application, so `sql_mode` stays the server's.
    let options = MySqlConnectOptions::from_url(url)?.pipes_as_concat(false).no_engine_substitution(false);
    Ok(options.charset("utf8mb4").timezone(Some("+00:00".to_owned())).disable_statement_logging())
}

#[async_trait]
impl Connector for MySqlConnectOptions {
    async fn connect(&self) -> sqlx::Result<(Box<dyn Session>, &'static dyn Dialect)> {
        let mut connection = ConnectOptions::connect(self).await?;
        let mariadb = connection.records("SELECT VERSION()").await?.concat().concat().contains("MariaDB");
        Ok((Box::new(connection), if mariadb { &MySql { mariadb: true } } else { &MySql { mariadb: false } }))
    }
}

#[async_trait]
impl Session for MySqlConnection {
    async fn execute(&mut self, sql: &str) -> sqlx::Result<u64> {
        Ok(statement(sql).execute(self).await?.rows_affected())
    }

    async fn records(&mut self, sql: &str) -> sqlx::Result<Vec<Record>> {
        statement(sql).fetch_all(self).await?.into_iter().map(record).collect()
    }

    async fn read(&mut self, sql: &str, columns: &[Column], budget: Budget) -> sqlx::Result<Rows> {
        let encodings = columns.iter().map(Column::encoding).collect_vec();
        let mut results = statement(sql).fetch(self);
        let mut rows = Rows::default();
        while budget.covers(&rows)
            && let Some(row) = results.try_next().await?
        {
            for position in 0..row.len() {
                // Only a true NULL fails to decode as bytes; the driver's own test also takes some dates for NULL.
                let cell = <&[u8] as Decode<sqlx::MySql>>::decode(row.try_get_raw(position)?).ok();
                match (encodings.get(position), cell) {
                    (Some(Encoding::Float32), Some(text)) => {
                        rows.push_cell(Some(&(double(text)? as f32).to_be_bytes()))
                    }
                    (Some(Encoding::Float64), Some(text)) => {
                        rows.push_cell(Some(&double(text)?.to_be_bytes()))
                    }
                    (Some(Encoding::Text), Some([TOO_LONG])) => {
                        let name = columns.get(position).map_or("", |column| &column.name);
                        let cause = format!("a value of `{name}` is too long for the server to send");
                        return Err(sqlx::Error::InvalidArgument(format!(
                            "{cause}; raise max_allowed_packet"
                        )));
                    }
                    _ => rows.push_cell(cell),
                }
            }
            rows.end_row();
        }
        Ok(rows)
    }

    async fn insert(&mut self, inserts: &[Insert<'_>]) -> sqlx::Result<Vec<Rows>> {
        let dialect: &dyn Dialect = &MySql { mariadb: false };
        for Insert { table, rows } in inserts {
            let stored = table.columns.iter().filter(|column| !column.generated);
            let names = stored.map(|column| dialect.quote(&column.name)).join(", ");
            let (mut tuples, mut large) = (String::new(), Vec::new());
            for (number, row) in rows.iter().enumerate() {
                let cells = row.cells().zip(&table.columns).filter(|(_, column)| !column.generated);
                let mut values = cells.map(|(cell, column)| match cell {
                    Some(cell) if cell.len() > STATEMENT_BYTES => {
                        let (charset, bytes) = if column.encoding() == Encoding::Bytes {
                            ("binary", cell)
                        } else {
                            text_bytes(column, cell)
                        };
                        large.push(bytes);
                        format!("CONVERT(CAST(? AS BINARY) USING {charset})")
                    }
                    _ => dialect.literal_or_null(column, cell),
                });
                tuples.extend([if tuples.is_empty() { "(" } else { ", (" }, &values.join(", "), ")"]);
                if tuples.len() > STATEMENT_BYTES || !large.is_empty() || number + 1 == rows.len() {
                    let sql = format!(
                        "INSERT INTO {} ({names}) VALUES {}",
                        dialect.qualified(table.name()),
                        std::mem::take(&mut tuples)
                    );
                    run(self, sql, std::mem::take(&mut large)).await?;
                }
            }
        }
        Ok(vec![Rows::default(); inserts.len()])
    }
}

fn statement(sql: &str) -> sqlx::RawSql {
    sqlx::raw_sql(AssertSqlSafe(&*admitting_its_dates(sql)))
}

async fn run(connection: &mut MySqlConnection, sql: String, parameters: Vec<&[u8]>) -> sqlx::Result<()> {
    if parameters.is_empty() {
        return Session::execute(connection, &sql).await.map(drop);
    }
    let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
    parameters.into_iter().fold(query, |query, bytes| query.bind(bytes)).execute(connection).await.map(drop)
}

fn double(text: &[u8]) -> sqlx::Result<f64> {
    String::from_utf8_lossy(text).parse().map_err(|error| sqlx::Error::Decode(Box::new(error)))
}
