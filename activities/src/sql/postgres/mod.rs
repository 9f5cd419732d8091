//! PostgreSQL. Every setting is local to its transaction and no statement is named, for PgBouncer.

mod catalog;
mod partitions;
mod session;
mod vitals;

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::{Column, Encoding, Engine, Table, TableName};
use itertools::Itertools;

use super::dialect::IDLE_LIMIT_SECONDS;
use super::{Db, Dialect, Lock, Partitions, Transaction};
use crate::value::{MICROS_A_DAY, float, infinity, integer};

pub use session::options;

struct Postgres;

/// Pins how values print and parse. With row security off, a policy is an error, not a filter.
const SETTINGS: &str = "SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = postgres; \
    SET LOCAL TimeZone = 'UTC'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; \
    SET LOCAL xmloption = content; SET LOCAL array_nulls = on; SET LOCAL row_security = off; SET LOCAL jit = off";

/// Types whose values name something that another database need not have.
const NAMES_OF_OBJECTS: [&str; 11] = [
    "regclass",
    "regcollation",
    "regconfig",
    "regdictionary",
    "regnamespace",
    "regoper",
    "regoperator",
    "regproc",
    "regprocedure",
    "regrole",
    "regtype",
];

/// The built-in type in which a column travels, with its own and its array's OID.
fn wire_type(column: &Column) -> (&'static str, u32, u32) {
    match column.encoding() {
        Encoding::Bool => ("bool", 16, 1000),
        Encoding::Bytes => ("bytea", 17, 1001),
        Encoding::Int16 => ("int2", 21, 1005),
        Encoding::Int32 => ("int4", 23, 1007),
        Encoding::Int64 => ("int8", 20, 1016),
        Encoding::Float32 => ("float4", 700, 1021),
        Encoding::Float64 => ("float8", 701, 1022),
        Encoding::Uuid => ("uuid", 2950, 2951),
        Encoding::Days => ("date", 1082, 1182),
        Encoding::Micros if column.zoned => ("timestamptz", 1184, 1185),
        Encoding::Micros => ("timestamp", 1114, 1115),
        _ => ("text", 25, 1009),
    }
}

#[async_trait]
impl Dialect for Postgres {
    fn engine(&self) -> Engine {
        Engine::Postgres
    }

    fn begin(&self, kind: Transaction) -> String {
        let (level, lock_wait) = match kind {
            Transaction::Snapshot | Transaction::Glance => ("REPEATABLE READ, READ ONLY", "5s"),
            // Far below deadlock_timeout, so that the job gives way before anyone is chosen as victim.
            Transaction::Rows => ("READ COMMITTED", "50ms"),
            Transaction::Ledger => ("READ COMMITTED", "10s"),
        };
        let statement_limit = kind.statement_limit_seconds();
        // tcp_user_timeout ends a session whose frozen client has stopped reading a result.
        format!(
            "BEGIN ISOLATION LEVEL {level}; {SETTINGS}; SET LOCAL lock_timeout = '{lock_wait}'; \
             SET LOCAL statement_timeout = '{statement_limit}s'; \
             SET LOCAL idle_in_transaction_session_timeout = '{IDLE_LIMIT_SECONDS}s'; \
             SET LOCAL tcp_user_timeout = '{IDLE_LIMIT_SECONDS}s'; \
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
        )
    }

    fn text(&self, text: &str) -> String {
        format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', ""))
    }

    fn literal(&self, column: &Column, cell: &[u8]) -> String {
        let wire_type = wire_type(column).0;
        match (column.encoding(), infinity(cell)) {
            (Encoding::Bool, _) => (integer(cell) != 0).to_string(),
            (Encoding::Int16 | Encoding::Int32 | Encoding::Int64, _) => integer(cell).to_string(),
            (Encoding::Float32 | Encoding::Float64, _) => format!("'{:e}'::{wire_type}", float(cell)),
            (Encoding::Bytes, _) => format!("E'\\\\x{}'::bytea", hex::encode(cell)),
            (Encoding::Uuid, _) => format!("'{}'::uuid", hex::encode(cell)),
            (Encoding::Days | Encoding::Micros, Some(infinity)) => format!("'{infinity}'::{wire_type}"),
            (Encoding::Days, _) => format!("(DATE '2000-01-01' + {})", integer(cell)),
            (Encoding::Micros, _) => {
                let (days, micros) =
                    (integer(cell).div_euclid(MICROS_A_DAY), integer(cell).rem_euclid(MICROS_A_DAY));
                let interval =
                    format!("{days} days +{}.{:06} seconds", micros / 1_000_000, micros % 1_000_000);
                format!("({wire_type} '2000-01-01' + INTERVAL '{interval}')")
            }
            _ => format!("{}::{}", self.text(&String::from_utf8_lossy(cell)), column.sql_type),
        }
    }

    fn encoded(&self, column: &Column, reference: &str) -> String {
        let declared = column.sql_type.split('(').next().unwrap_or_default();
        let is_text = matches!(declared, "text" | "character varying" | "character" | "json")
            && !column.sql_type.ends_with(']');
        match column.encoding() {
            Encoding::Text if is_text => reference.to_owned(),
            // The type's own output function: a cast to text may be another, lossy one.
            Encoding::Text => format!("CASE WHEN num_nulls({reference}) = 0 THEN concat({reference}) END"),
            // The casts cost nothing until a column is widened; then old rows still read back the same.
            Encoding::DecimalText => {
                format!("{reference}::numeric({}, {})::text", column.precision, column.scale)
            }
            _ => format!("{reference}::{}", wire_type(column).0),
        }
    }

    fn lock(&self, lock: Lock, alias: &str) -> String {
        match lock {
            Lock::None => String::new(),
            Lock::NoWait => format!(" FOR UPDATE OF {} NOWAIT", self.quote(alias)),
            Lock::SkipLocked => format!(" FOR UPDATE OF {} SKIP LOCKED", self.quote(alias)),
            Lock::Share => " FOR SHARE".to_owned(),
        }
    }

    fn now(&self) -> &'static str {
        "extract(epoch FROM clock_timestamp())::bigint"
    }

    fn place_columns(&self, table: &Table) -> Vec<Column> {
        let columns =
            [("ctid", "tid"), ("tableoid", "oid")].into_iter().take(1 + usize::from(table.partitioned));
        columns
            .map(|(name, sql_type)| Column {
                name: name.into(),
                sql_type: sql_type.into(),
                ..Column::default()
            })
            .collect()
    }

    fn rows_of(&self, table: &Table) -> String {
        // A table that inherits is archived as itself, with its own columns.
        format!("{}{}", if table.partitioned { "" } else { "ONLY " }, self.qualified(table.name()))
    }

    fn horizon(&self, after: Option<&str>, through: &str, rows: u64) -> Option<String> {
        const FEW_ROWS_A_PAGE: u64 = 50;
        let page = |place: &str| place.trim_start_matches('(').split(',').next()?.parse::<u64>().ok();
        let horizon = after.and_then(page).unwrap_or(0) + 1 + rows / FEW_ROWS_A_PAGE;
        (horizon < page(through)?).then(|| format!("({horizon},0)"))
    }

    fn row_list(&self, rows: &str) -> String {
        format!("(VALUES {rows})")
    }

    fn in_integers(&self, column: &Column, reference: &str, list: &str) -> String {
        let element =
            if column.encoding() == Encoding::DecimalText { "numeric" } else { wire_type(column).0 };
        format!("{reference} = ANY('{{{list}}}'::{element}[])")
    }

    fn null_of(&self, sql_type: &str) -> String {
        format!("NULL::{sql_type}")
    }

    fn add_age_column_statement(&self, table: &TableName, column: &str, expired: bool) -> Option<String> {
        let first = if expired { "'1970-01-02'" } else { "now()" };
        let add = self.add_column_statement(table, column, &format!("timestamptz NOT NULL DEFAULT {first}"));
        Some(format!("{add}, ALTER COLUMN {} SET DEFAULT now()", self.quote(column)))
    }

    /// A type that this database lacks, such as an enum, gives way to the one that its values travel in.
    async fn type_of_copy(&self, db: &mut Db, column: &Column, _is_key: bool) -> Result<String> {
        let is_known =
            !db.text(&format!("SELECT to_regtype({})", self.text(&column.sql_type))).await?.is_empty();
        Ok(match column.encoding() {
            _ if is_known && !NAMES_OF_OBJECTS.contains(&column.sql_type.trim_end_matches("[]")) => {
                column.sql_type.clone()
            }
            Encoding::DecimalText => format!("numeric({},{})", column.precision, column.scale),
            _ => db.text(&format!("SELECT format_type({}, NULL)", wire_type(column).1)).await?,
        })
    }

    fn blob_type(&self) -> &'static str {
        "bytea"
    }

    fn partitions(&self) -> Option<&dyn Partitions> {
        Some(self)
    }

    fn deletes_first(&self) -> bool {
        true
    }

    async fn delete(&self, db: &mut Db, statements: &[String], cyclic: bool) -> Result<u64> {
        if !cyclic || statements.len() == 1 {
            return db.execute(&statements.join(";\n")).await;
        }
        // Foreign keys are checked when a statement ends, so one statement can take a whole cycle.
        let parts = statements
            .iter()
            .enumerate()
            .map(|(n, delete)| format!("d{n} AS ({delete} RETURNING 1)"))
            .join(", ");
        let counts = (0..statements.len()).map(|n| format!("(SELECT count(*) FROM d{n})")).join(" + ");
        db.number(&format!("WITH {parts} SELECT {counts}")).await
    }

    async fn check_deferred(&self, db: &mut Db) -> Result<()> {
        db.execute("SET CONSTRAINTS ALL IMMEDIATE").await.map(drop)
    }

    /// A replica's session checks no foreign key either, so it may not change a column that has one.
    async fn silence_triggers(&self, db: &mut Db, table: &Table, columns: &[&str]) -> Result<()> {
        let role = if self.has_foreign_key(db, table.name(), columns).await? { "origin" } else { "replica" };
        let set = format!("SET LOCAL session_replication_role = {role}");
        db.execute(&format!("DO 'BEGIN {set}; EXCEPTION WHEN insufficient_privilege THEN END'"))
            .await
            .map(drop)
    }
}
