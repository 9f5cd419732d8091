//! What both a swap and an exchange of partitions do to MySQL's tables.

use std::time::Duration;

use anyhow::Result;
use drumlin_proto::TableName;
use itertools::Itertools;

use crate::fault::Setback;
use crate::sql::Db;

/// Whatever a table holds must fit its copy: a zero date, or a 0 in an auto-increment column.
pub const ANY_VALUE: &str = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES";
const LOOKS_FOR_READERS: usize = 50;

pub fn under_mode(mode: &str, statements: &str) -> String {
    format!("SET @mode = @@sql_mode, SESSION sql_mode = '{mode}'; {statements}; SET SESSION sql_mode = @mode")
}

/// The other sessions' transactions that have read one of the tables, and not written it.
fn readers(tables: &str) -> String {
    format!(
        "SELECT 1 FROM performance_schema.metadata_locks
         JOIN performance_schema.events_transactions_current ON thread_id = owner_thread_id
         WHERE object_type = 'TABLE' AND (object_schema, object_name) IN ({tables}) AND state = 'ACTIVE' AND autocommit = 'NO'
           AND thread_id <> PS_CURRENT_THREAD_ID()
         GROUP BY thread_id, object_name HAVING SUM(lock_type <> 'SHARED_READ') = 0 LIMIT 1"
    )
}

impl Db {
    pub async fn sees_table_locks(&mut self) -> bool {
        self.number(&readers("('', '')")).await.is_ok()
    }

    /// If such a reader wrote while the lock was being waited for, the server would end its transaction, not ours.
    async fn wait_out_readers(&mut self, tables: &[&TableName]) -> Result<()> {
        let pair = |name: &&TableName| {
            format!("({}, {})", self.dialect.text(&name.schema), self.dialect.text(&name.name))
        };
        let any = readers(&tables.iter().map(pair).join(", "));
        for _ in 0..LOOKS_FOR_READERS {
            // The plan has warned if it cannot see them.
            if self.number(&any).await.unwrap_or(0) == 0 {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Err(Setback::Locked.into())
    }

    /// Gives way at once if they are in use. The server ends the session of a worker that freezes with the lock.
    pub async fn lock_tables(&mut self, tables: &[&TableName]) -> Result<()> {
        // This also opens the watcher's connection, which would take too long after the look.
        self.dialect.without_waiting(self, "SET SESSION lock_wait_timeout = 1").await?;
        self.wait_out_readers(tables).await?;
        let tables = tables.iter().map(|name| self.dialect.qualified(name) + " WRITE").join(", ");
        self.dialect
            .without_waiting(self, &format!("LOCK TABLES {tables}; SET SESSION wait_timeout = 1"))
            .await
    }

    /// A pattern for InnoDB's name of the table and then `rest`. It spells all but plain letters as `@` and a code.
    pub fn innodb_name(&self, TableName { schema, name }: &TableName, rest: &str) -> String {
        let spelled =
            |name: &str| name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_', "@%");
        let pattern = format!("{}/{}{rest}", spelled(schema), spelled(name)).replace('_', "|_");
        format!("{} ESCAPE '|'", self.dialect.text(&pattern))
    }

    /// Under the table's lock.
    pub async fn raise_auto_increment(&mut self, table: &TableName, counter: u64) -> Result<()> {
        if self.auto_increment(table).await? >= counter {
            return Ok(());
        }
        let alter = format!(
            "ALTER TABLE {} AUTO_INCREMENT = {counter}, ALGORITHM = INPLACE",
            self.dialect.qualified(table)
        );
        self.dialect.without_waiting(self, &under_mode(ANY_VALUE, &alter)).await
    }

    /// The next number that the table would hand out. 1 if it has no such column.
    pub async fn auto_increment(&mut self, TableName { schema, name }: &TableName) -> Result<u64> {
        let (schema, name) = (self.dialect.text(schema), self.dialect.text(name));
        let sql = format!(
            "SELECT auto_increment FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}"
        );
        Ok(self.number(&sql).await?.max(1))
    }
}
