//! MySQL and MariaDB, over the text protocol, which tells a zero date from NULL.

mod catalog;
mod grants;
mod json;
mod partitions;
mod session;
mod tables;
mod vitals;

use std::borrow::Cow;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::{Column, Encoding, Engine, Table, TableName};
use itertools::Itertools;

use super::dialect::IDLE_LIMIT_SECONDS;
use super::{Db, Dialect, Filter, Lock, Partitions, Transaction};
use crate::fault::Setback;
use crate::value::{float, to_typed};

pub use session::options;
pub use tables::{ANY_VALUE, under_mode};

struct MySql {
    mariadb: bool,
}

/// Starts a text cell that holds the column's own bytes, because Unicode cannot stand for them.
const NOT_UNICODE: u8 = 0xff;

/// A longer text that grows as Unicode might not fit in a packet on its way back.
const MOST_GROWING_BYTES: usize = 16 << 20;
/// The whole of a text cell that the server could not convert, being over `max_allowed_packet`.
const TOO_LONG: u8 = 0xfe;

/// Marks a date such as 2020-05-00, which a strict session refuses or, in a list, passes over.
const NO_SUCH_DAY: &str = "/* no such day */";

/// The session turns lax only once it must, since that also changes what a job's `where` makes of bad dates.
fn admitting_its_dates(sql: &str) -> Cow<'_, str> {
    if !sql.contains(NO_SUCH_DAY) {
        return sql.into();
    }
    let strict = "TRADITIONAL|NO_ZERO_DATE|NO_ZERO_IN_DATE";
    let lax = format!("CONCAT(REGEXP_REPLACE(@@sql_mode, '{strict}', ''), ',ALLOW_INVALID_DATES')");
    format!("SET SESSION sql_mode = {lax}; {sql}").into()
}

fn has_members(column: &Column) -> bool {
    matches!(column.sql_type.split('(').next(), Some("enum" | "set"))
}

/// Such an ENUM prints its empty member and its invalid value alike, so the latter travels as [`NOT_UNICODE`].
fn has_empty_member(column: &Column) -> bool {
    let members = column.sql_type.strip_circumfix("enum(", ')');
    members.is_some_and(|members| members.split(',').contains(&"''"))
}

const LONGEST_WAIT_FOR_A_TABLE: Duration = Duration::from_millis(50);

fn is_unicode(column: &Column) -> bool {
    column.charset.is_empty() || column.charset.starts_with("utf8")
}

/// The character set that a text cell's bytes are in, and those bytes.
fn text_bytes<'a>(column: &'a Column, cell: &'a [u8]) -> (&'a str, &'a [u8]) {
    match cell {
        [NOT_UNICODE, own @ ..] if !is_unicode(column) => (&column.charset, own),
        _ => ("utf8mb4", cell),
    }
}

/// Plain text reads better in a log; hex means the same under every `sql_mode`.
fn string(charset: &str, bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text)
            if charset == "utf8mb4"
                && bytes.iter().all(|byte| matches!(byte, b' '..=b'~') && !b"'\\".contains(byte)) =>
        {
            format!("'{text}'")
        }
        _ => format!("_{charset} x'{}'", hex::encode(bytes)),
    }
}

impl MySql {
    /// Makes a DELETE or an UPDATE use the table's key.
    fn index_hint(&self, alias: &str, table: &Table) -> String {
        let names = [alias, &table.key_index];
        match names.iter().any(|name| name.contains("*/")) {
            true => String::new(),
            false => format!("/*+ INDEX({}) */ ", names.map(|name| self.quote(name)).join(" ")),
        }
    }
}

#[async_trait]
impl Dialect for MySql {
    fn engine(&self) -> Engine {
        Engine::Mysql
    }

    fn begin(&self, kind: Transaction) -> String {
        // One second is MySQL's least. With MariaDB's 0, a row that SKIP LOCKED skips dooms the transaction.
        let (level, lock_wait) = match kind {
            Transaction::Snapshot | Transaction::Glance => ("REPEATABLE READ, READ ONLY", 5),
            Transaction::Rows => ("READ COMMITTED", 1),
            Transaction::Ledger => ("READ COMMITTED", 10),
        };
        let seconds = kind.statement_limit_seconds();
        let statement_limit = match self.mariadb {
            true => format!("max_statement_time = {seconds}"),
            // Past its memory limit, the optimizer would scan the table for a long list of keys.
            // A table's size would otherwise be up to a day old.
            false => format!(
                "max_execution_time = {seconds}000, range_optimizer_max_mem_size = 0, information_schema_stats_expiry = 0"
            ),
        };
        format!(
            "SET SESSION wait_timeout = {IDLE_LIMIT_SECONDS}, net_write_timeout = {IDLE_LIMIT_SECONDS}, \
             net_read_timeout = {IDLE_LIMIT_SECONDS}, innodb_lock_wait_timeout = {lock_wait}, lock_wait_timeout = {lock_wait}, \
             foreign_key_checks = 1, unique_checks = 1, sql_safe_updates = 0, sql_select_limit = 18446744073709551615, {statement_limit}; \
             SET TRANSACTION ISOLATION LEVEL {level}; START TRANSACTION"
        )
    }

    fn end(&self, verb: &str) -> String {
        format!("{verb}; SET SESSION wait_timeout = 3600, timestamp = DEFAULT; DO RELEASE_ALL_LOCKS()")
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn text(&self, text: &str) -> String {
        string("utf8mb4", text.as_bytes())
    }

    fn literal(&self, column: &Column, cell: &[u8]) -> String {
        let is_number = || {
            let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
            !unsigned.is_empty() && unsigned.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
        };
        match column.encoding() {
            Encoding::Float32 | Encoding::Float64 => format!("{:e}", float(cell)),
            Encoding::Bytes => format!("x'{}'", hex::encode(cell)),
            // Against a string, a number would be compared as a float.
            Encoding::IntegerText | Encoding::DecimalText if is_number() => {
                String::from_utf8_lossy(cell).into()
            }
            _ if column.sql_type.starts_with("decimal") && is_number() => {
                String::from_utf8_lossy(cell).into()
            }
            Encoding::DateText | Encoding::DatetimeText if to_typed(column, cell).is_err() => {
                format!("{NO_SUCH_DAY} {}", string("utf8mb4", cell))
            }
            _ if cell == [NOT_UNICODE] && has_empty_member(column) => "0".to_owned(),
            _ if column.sql_type == "json" => json::exact(cell).unwrap_or_else(|| string("utf8mb4", cell)),
            _ => {
                let (charset, bytes) = text_bytes(column, cell);
                string(charset, bytes)
            }
        }
    }

    fn encoded(&self, column: &Column, reference: &str) -> String {
        match column.encoding() {
            // As a double, which the server prints in full.
            Encoding::Float32 | Encoding::Float64 => format!("{reference} * 1e0"),
            Encoding::IntegerText | Encoding::DecimalText
                if ["bit", "year", "enum", "set"].iter().any(|name| column.sql_type.starts_with(name)) =>
            {
                format!("CAST({reference} AS UNSIGNED)")
            }
            _ if column.charset.is_empty() && column.sql_type.contains("zerofill") => {
                format!("{reference} + 0")
            }
            Encoding::Text if has_empty_member(column) => format!(
                "IF({reference} + 0 = 0, x'{NOT_UNICODE:x}', CAST(CONVERT({reference} USING utf8mb4) AS BINARY))"
            ),
            // These functions may give NULL, and no error, for a result that is too long.
            Encoding::Text if !is_unicode(column) => {
                let (own, unicode) =
                    (format!("CAST({reference} AS BINARY)"), format!("CONVERT({reference} USING utf8mb4)"));
                let back = format!("CAST(CONVERT({unicode} USING {}) AS BINARY)", column.charset);
                let fits = format!(
                    "(LENGTH({reference}) <= {MOST_GROWING_BYTES} OR LENGTH({unicode}) = LENGTH({reference}))"
                );
                format!(
                    "IF({reference} IS NULL, NULL, COALESCE(IF({fits} AND {back} = {own}, CAST({unicode} AS BINARY), NULL), \
                     CONCAT(x'{NOT_UNICODE:x}', {own}), x'{TOO_LONG:x}'))"
                )
            }
            _ => reference.to_owned(),
        }
    }

    fn lock(&self, lock: Lock, _alias: &str) -> String {
        let clause = match lock {
            Lock::None => "",
            Lock::NoWait => " FOR UPDATE NOWAIT",
            Lock::SkipLocked => " FOR UPDATE SKIP LOCKED",
            Lock::Share => " LOCK IN SHARE MODE",
        };
        clause.to_owned()
    }

    fn now(&self) -> &'static str {
        "UNIX_TIMESTAMP()"
    }

    fn place_columns(&self, _table: &Table) -> Vec<Column> {
        Vec::new()
    }

    fn key_hint(&self, table: &Table) -> String {
        if table.key.is_empty() {
            String::new()
        } else {
            format!(" FORCE INDEX ({})", self.quote(&table.key_index))
        }
    }

    fn join(&self) -> &'static str {
        "STRAIGHT_JOIN"
    }

    /// An ENUM or a SET sorts by its number but compares with a string as text.
    fn key_column(&self, column: &Column) -> Column {
        match has_members(column) {
            true => {
                Column { encoding: Encoding::IntegerText.into(), charset: String::new(), ..column.clone() }
            }
            false => column.clone(),
        }
    }

    /// In a list of rows, a member's number is taken for a member's name.
    fn compares_in_lists(&self, column: &Column) -> bool {
        !has_members(column)
    }

    /// Spelled out, since the optimizer makes no range of a row comparison, nor of `>` on an ENUM.
    fn compare(&self, parts: &[(&Column, String, String)], operator: &str) -> String {
        let [(column, reference, literal), rest @ ..] = parts else { return String::new() };
        let own = if rest.is_empty() { operator } else { &operator[..1] };
        let first = match literal.parse::<u32>() {
            Ok(number) if column.sql_type.starts_with("enum") => {
                let members = if own == ">" {
                    number + 1..column.precision + 1
                } else {
                    0..number + u32::from(own == "<=")
                };
                if members.is_empty() {
                    "1 = 0".to_owned()
                } else {
                    format!("{reference} IN ({})", members.format(", "))
                }
            }
            _ => format!("{reference} {own} {literal}"),
        };
        match rest {
            [] => first,
            _ => format!("({first} OR ({reference} = {literal} AND {}))", self.compare(rest, operator)),
        }
    }

    fn locks_past_range(&self) -> bool {
        true
    }

    fn waits_for_rows(&self) -> bool {
        true
    }

    fn checks_parents(&self, cyclic: bool) -> bool {
        !cyclic
    }

    /// The hint and the limit keep the statement on rows that are already locked, so that it never waits.
    fn delete_statement(&self, table: &Table, filter: &Filter) -> String {
        let hint = self.index_hint(&table.name().name, table);
        format!("DELETE {hint}FROM {} WHERE {} LIMIT {}", self.rows_of(table), filter.sql, filter.values)
    }

    /// InnoDB checks row by row, so no order can delete a cycle. Every row that refers to these is among them.
    async fn delete(&self, db: &mut Db, statements: &[String], cyclic: bool) -> Result<u64> {
        let mut deleted = 0;
        if cyclic {
            db.execute("SET SESSION foreign_key_checks = 0").await?;
        }
        for statement in statements {
            deleted += db.execute(statement).await?;
        }
        if cyclic {
            db.execute("SET SESSION foreign_key_checks = 1").await?;
        }
        Ok(deleted)
    }

    /// Not strict, to admit the zero dates that the table once held; reading back catches any value cut short.
    async fn before_insert(&self, db: &mut Db, cyclic: bool) -> Result<()> {
        let mode = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES";
        db.execute(&format!("SET SESSION sql_mode = '{mode}', foreign_key_checks = {}", u8::from(!cyclic)))
            .await
            .map(drop)
    }

    fn update_statement(
        &self,
        table: &Table,
        alias: &str,
        sets: &str,
        condition: &str,
        most: Option<usize>,
    ) -> String {
        let (hint, limit) =
            (self.index_hint(alias, table), most.map(|most| format!(" LIMIT {most}")).unwrap_or_default());
        format!(
            "UPDATE {hint}{} AS {} SET {sets} WHERE {condition}{limit}",
            self.rows_of(table),
            self.quote(alias)
        )
    }

    fn beside_literals(&self, column: &Column, reference: String) -> String {
        match column.charset.as_str() {
            "" | "utf8mb4" => reference,
            _ => format!("CONVERT({reference} USING utf8mb4)"),
        }
    }

    async fn before_update(&self, db: &mut Db) -> Result<()> {
        db.execute("SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')").await.map(drop)
    }

    fn add_column_statement(&self, table: &TableName, column: &str, sql_type: &str) -> String {
        format!(
            "ALTER TABLE {} ADD COLUMN {} {sql_type}, ALGORITHM = INSTANT",
            self.qualified(table),
            self.quote(column)
        )
    }

    /// With the session's clock set back, one statement dates the old rows and lets no new one share their date.
    /// An invisible column breaks no INSERT that lists its values without their names.
    fn add_age_column_statement(&self, table: &TableName, column: &str, expired: bool) -> Option<String> {
        let add = self.add_column_statement(
            table,
            column,
            "TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP INVISIBLE",
        );
        Some(if expired { format!("SET SESSION timestamp = 86400; {add}") } else { add })
    }

    /// MySQL's shortest wait for a table is a second, so a second connection ends the wait sooner.
    async fn without_waiting(&self, db: &mut Db, statements: &str) -> Result<()> {
        let mut watcher = match db.watcher.take() {
            Some(watcher) => watcher,
            None => Box::new(Db::connect(&db.source).await?),
        };
        let id = db.number("SELECT CONNECTION_ID()").await?;
        let mut working = Box::pin(db.execute(statements));
        let is_waiting = format!(
            "SELECT count(*) FROM information_schema.processlist WHERE id = {id} AND state LIKE 'Waiting for table%'"
        );
        let done = loop {
            if let Ok(done) = tokio::time::timeout(LONGEST_WAIT_FOR_A_TABLE, &mut working).await {
                break done;
            }
            if watcher.number(&is_waiting).await? > 0 {
                watcher.execute(&format!("KILL QUERY {id}")).await?;
                break (&mut working).await.map_err(|_| Setback::Locked.into());
            }
        };
        drop(working);
        db.watcher = Some(watcher);
        done.map(drop)
    }

    async fn exclude_others(&self, db: &mut Db, name: &str) -> Result<bool> {
        Ok(db.number(&format!("SELECT GET_LOCK({}, 10)", self.text(name))).await? == 1)
    }

    fn partitions(&self) -> Option<&dyn Partitions> {
        Some(self)
    }

    /// A key is compared by its bytes, so that keys that differed in the source differ here.
    async fn type_of_copy(
        &self,
        _db: &mut Db,
        Column { sql_type, charset, .. }: &Column,
        is_key: bool,
    ) -> Result<String> {
        Ok(match charset.as_str() {
            "" => sql_type.clone(),
            _ if is_key => format!("{sql_type} CHARACTER SET {charset} COLLATE {charset}_bin"),
            _ => format!("{sql_type} CHARACTER SET {charset}"),
        })
    }

    fn blob_type(&self) -> &'static str {
        "mediumblob"
    }

    fn table_options(&self) -> &'static str {
        " ENGINE = InnoDB"
    }

    fn ledger_types(&self) -> (&'static str, &'static str) {
        ("longtext", " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin")
    }

    fn unless_present(&self) -> &'static str {
        "ON DUPLICATE KEY UPDATE counter = counter"
    }
}
