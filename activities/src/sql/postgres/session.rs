//! Rows to and from PostgreSQL, in its binary format.

use async_trait::async_trait;
use drumlin_proto::Column;
use futures::TryStreamExt;
use itertools::Itertools;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgConnectOptions, PgTypeInfo};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, Row as _};
use url::Url;

use super::{Postgres, wire_type};
use crate::rows::{Row, Rows, write_cell};
use crate::sql::db::{Session, record};
use crate::sql::source::Connector;
use crate::sql::{Budget, Dialect, Insert, Record};

/// The signature, flags and extension length that open a binary COPY.
const COPY_HEADER_BYTES: usize = 19;
const COPY_TRAILER: [u8; 2] = [0xff, 0xff];

pub fn options(url: &Url) -> sqlx::Result<PgConnectOptions> {
    let options = PgConnectOptions::from_url(url)?.extra_float_digits(None).disable_statement_logging();
    Ok(if options.get_application_name().is_some() { options } else { options.application_name("drumlin") })
}

#[async_trait]
impl Connector for PgConnectOptions {
    async fn connect(&self) -> sqlx::Result<(Box<dyn Session>, &'static dyn Dialect)> {
        Ok((Box::new(ConnectOptions::connect(self).await?), &Postgres))
    }
}

#[async_trait]
impl Session for PgConnection {
    async fn execute(&mut self, sql: &str) -> sqlx::Result<u64> {
        Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(self).await?.rows_affected())
    }

    async fn records(&mut self, sql: &str) -> sqlx::Result<Vec<Record>> {
        sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(self).await?.into_iter().map(record).collect()
    }

    async fn read(&mut self, sql: &str, _columns: &[Column], budget: Budget) -> sqlx::Result<Rows> {
        let mut messages = self.copy_out_raw(&format!("COPY ({sql}) TO STDOUT (FORMAT binary)")).await?;
        let (mut rows, mut header) = (Rows::default(), COPY_HEADER_BYTES);
        // The server sends one row a message: its number of cells, then the cells.
        while budget.covers(&rows)
            && let Some(message) = messages.try_next().await?
        {
            match message.get(std::mem::take(&mut header)..).and_then(<[u8]>::split_first_chunk) {
                Some((&COPY_TRAILER, _)) | None => {}
                Some((_, cells)) => rows.push(Row(cells)),
            }
        }
        Ok(rows)
    }

    /// One statement for all the tables, since foreign keys are checked when it ends.
    async fn insert(&mut self, inserts: &[Insert<'_>]) -> sqlx::Result<Vec<Rows>> {
        let dialect: &dyn Dialect = &Postgres;
        let (mut parts, mut arrays) = (Vec::new(), Vec::new());
        let mut places = vec!["SELECT 0, '', '' WHERE false".to_owned()];
        for (n, Insert { table, rows }) in inserts.iter().enumerate() {
            let (mut names, mut values) = (Vec::new(), Vec::new());
            for (column, array) in table.columns.iter().zip(Array::of_columns(&table.columns, rows)) {
                if !column.generated {
                    arrays.push(array);
                    names.push(dialect.quote(&column.name));
                    // A cast to the bare type: one with a length would cut a value short in silence.
                    values.push(format!("unnest(${})::{}", arrays.len(), without_length(&column.sql_type)));
                }
            }
            let (name, names, values) =
                (dialect.qualified(table.name()), names.join(", "), values.join(", "));
            let mut insert = format!("INSERT INTO {name} ({names}) OVERRIDING SYSTEM VALUE SELECT {values}");
            if table.key.is_empty() {
                insert += &format!(" RETURNING {n}, ctid::text, tableoid::text");
                places.push(format!("SELECT * FROM i{n}"));
            }
            parts.push(insert);
        }
        let sql = match &parts[..] {
            // A table with a rule cannot be changed inside WITH.
            [only] => only.clone(),
            _ => {
                let mut parts = parts.iter().enumerate().map(|(n, insert)| format!("i{n} AS ({insert})"));
                format!("WITH {} {}", parts.join(", "), places.join(" UNION ALL "))
            }
        };
        let query = arrays
            .into_iter()
            .fold(sqlx::query(AssertSqlSafe(sql)).persistent(false), |query, array| query.bind(array));
        let mut places = vec![Rows::default(); inserts.len()];
        for row in query.fetch_all(self).await? {
            let n = row.try_get::<i32, _>(0)? as usize;
            for column in 1..=1 + usize::from(inserts[n].table.partitioned) {
                places[n].push_cell(Some(row.try_get_unchecked(column)?));
            }
            places[n].end_row();
        }
        Ok(places)
    }

    fn survives_failed_read(&self) -> bool {
        false
    }
}

fn without_length(sql_type: &str) -> String {
    let array = if sql_type.ends_with(']') { "[]" } else { "" };
    match sql_type.split_once('(') {
        Some(("character" | "character varying", _)) => format!("varchar{array}"),
        Some(("bit" | "bit varying", _)) => format!("varbit{array}"),
        _ => sql_type.to_owned(),
    }
}

/// One column's cells as a binary array.
struct Array {
    oid: u32,
    bytes: Vec<u8>,
}

impl Array {
    fn of_columns(columns: &[Column], rows: &Rows) -> Vec<Self> {
        let empty = |column: &Column| {
            let (_, element, oid) = wire_type(column);
            // One dimension, which may hold NULLs and is numbered from 1.
            Self { oid, bytes: [1, 1, element, rows.len() as u32, 1].map(u32::to_be_bytes).concat() }
        };
        let mut arrays = columns.iter().map(empty).collect_vec();
        for row in rows.iter() {
            row.cells().zip(&mut arrays).for_each(|(cell, array)| write_cell(&mut array.bytes, cell));
        }
        arrays
    }
}

impl sqlx::Type<sqlx::Postgres> for Array {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_name("_text")
    }
}

impl sqlx::Encode<'_, sqlx::Postgres> for Array {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.oid)))
    }
}
