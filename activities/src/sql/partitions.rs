//! What a dialect must be able to say of partitions, and do to them. Every call runs inside a transaction.

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::TableName;

use super::{Db, Facts};
use crate::cutoff::Cutoff;

/// The longest that one statement may take while it keeps the application waiting.
pub(super) const LONGEST_UNDER_LOCK_MS: u32 = 80;

#[derive(Clone, Default)]
pub struct Partition {
    pub name: TableName,
    /// What it is a part of. On MySQL, its partition, which may be itself.
    pub within: TableName,
    pub has_parts: bool,
    /// As the server writes it.
    pub bound: String,
    /// From the server's statistics.
    pub rows: u64,
    pub bytes: u64,
    /// Why it cannot leave the table.
    pub obstacle: Option<String>,
    /// Why no empty partition can stand in for it.
    pub peculiarity: Option<String>,
}

/// One partition on its way out of its table.
pub struct Departure<'a> {
    pub table: &'a TableName,
    pub partition: &'a Partition,
    /// The name that its rows will have.
    pub aside: &'a TableName,
    /// Otherwise an empty partition takes its place.
    pub is_spent: bool,
}

#[async_trait]
pub trait Partitions: Send + Sync {
    /// Each comes before its own parts. Empty if the table has none.
    async fn list(&self, db: &mut Db, table: &TableName) -> Result<Vec<Partition>>;

    /// Why this account, or anyone, should not take partitions out of the table.
    async fn refusals(&self, db: &mut Db, table: &TableName) -> Result<Vec<String>>;

    /// The partition's rows, as a FROM names them.
    fn rows_in(&self, table: &TableName, partition: &Partition, alias: &str) -> String;

    /// Whether the table has no more use for the partition, since its bounds admit only expired rows.
    async fn is_spent(&self, db: &mut Db, table: &Facts, partition: &Partition, age: &Cutoff)
    -> Result<bool>;

    /// Whether `rows`, a `FROM … WHERE …`, has any. Fails for now unless the server can tell at once.
    async fn has_any(&self, db: &mut Db, rows: &str) -> Result<bool>;

    /// Does what needs no lock.
    async fn prepare(&self, _db: &mut Db, _departure: &Departure<'_>) -> Result<()> {
        Ok(())
    }

    /// Shuts the application out of the table, or gives way at once.
    async fn lock(&self, db: &mut Db, departure: &Departure<'_>) -> Result<()>;

    /// Under that lock, which ends by the end of the transaction.
    async fn take_out(&self, db: &mut Db, departure: &Departure<'_>) -> Result<()>;
}
