//! The ledger: a small table in the source that says what has been committed, and fences off old attempts.
//!
//! | owner      | segment | chunk | counter                     | detail        |
//! |------------|---------|-------|-----------------------------|---------------|
//! | job        | empty   | 0     | the newest segment's number |               |
//! | job        | its id  | -1    | the attempt that may write  | `SegmentHead` |
//! | job        | its id  | first |                             | `ChunkEntry`  |
//! | `table:…`  | empty   | 0     | when the lease lapses       | its holder    |

mod aside;
mod backfill;
mod lease;
mod pending;
mod recorded;
mod reports;

pub use lease::Lease;
pub use pending::Pending;
pub use recorded::Claimed;

use anyhow::{Context, Result};
use drumlin_proto::{ChunkEntry, SegmentHead, TableName};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::failpoint;
use crate::fault::Setback;
use crate::format::segment_id;
use crate::job::Job;
use crate::sql::{Db, Dialect, Lock, Transaction};

const DEFAULT_NAME: &str = "drumlin_ledger";
const HEAD: i64 = -1;
/// Higher than any attempt, so that none can take a closed segment.
const CLOSED: u64 = i64::MAX as u64;

#[derive(Clone)]
pub struct Ledger {
    pub name: TableName,
    dialect: &'static dyn Dialect,
    table: String,
    owner: String,
    /// Tells its rows from those of other shards. Empty if the ledger is its own.
    shard: String,
}

pub struct Head {
    pub segment: String,
    pub closed: bool,
    pub detail: SegmentHead,
}

impl Ledger {
    pub fn new(dialect: &'static dyn Dialect, job: &Job, default_schema: &str) -> Self {
        let written = job.source.ledger.as_deref().unwrap_or(DEFAULT_NAME);
        let (schema, name) = written.split_once('.').unwrap_or((default_schema, written));
        let name = TableName::new(schema, name);
        // The shards of a fleet may share one.
        let shard = Some(job.shard()).filter(|shard| !shard.is_empty() && schema != default_schema);
        let shard = shard.map(|shard| format!("@{:016x}", xxh3_64(shard.as_bytes()))).unwrap_or_default();
        let owner = dialect.text(&format!("{}{shard}", job.name));
        Self { dialect, table: dialect.qualified(&name), owner, shard, name }
    }

    /// The rows of one workflow, where a job can have many open at once.
    pub fn of_workflow(&self, job: &Job, workflow_id: &str) -> Self {
        let owner = format!("{}/{:032x}", job.name, xxh3_128(workflow_id.as_bytes()));
        Self { owner: self.dialect.text(&owner), ..self.clone() }
    }

    pub fn ddl(&self) -> String {
        let (long_text, options) = self.dialect.ledger_types();
        format!(
            "CREATE TABLE IF NOT EXISTS {} (owner varchar(100) NOT NULL, segment varchar(40) NOT NULL, \
             chunk bigint NOT NULL, counter bigint NOT NULL, detail {long_text} NOT NULL, \
             PRIMARY KEY (owner, segment, chunk)){options}",
            self.table
        )
    }

    pub async fn exists(&self, db: &mut Db) -> Result<bool> {
        db.begin(Transaction::Snapshot).await?;
        let tables = db.dialect.tables(db, &self.name.schema).await?;
        db.commit().await?;
        Ok(tables.contains(&self.name.name))
    }

    /// Asks for no CREATE grant where a DBA has made the table.
    pub async fn create_if_missing(&self, db: &mut Db) -> Result<()> {
        if self.exists(db).await? {
            return Ok(());
        }
        match self.alone(db, Transaction::Ledger, &self.ddl()).await {
            // Another job may have been making it too.
            Err(_) if self.exists(db).await? => Ok(()),
            result => result.map(drop).context("cannot create the ledger"),
        }
    }

    async fn alone(&self, db: &mut Db, kind: Transaction, sql: &str) -> Result<Vec<Vec<String>>> {
        db.begin(kind).await?;
        let records = db.records(sql).await?;
        db.commit().await?;
        Ok(records)
    }

    fn rows_of(&self, segment: &str) -> String {
        format!("owner = {} AND segment = {}", self.owner, self.dialect.text(segment))
    }

    fn insert(&self, owner: &str, segment: &str, chunk: i64, detail: &str) -> String {
        let (segment, detail) = (self.dialect.text(segment), self.dialect.text(detail));
        format!(
            "INSERT INTO {} (owner, segment, chunk, counter, detail) VALUES ({owner}, {segment}, {chunk}, 0, {detail})",
            self.table
        )
    }

    /// The number of the job's newest segment.
    pub async fn sequence(&self, db: &mut Db) -> Result<u64> {
        db.begin(Transaction::Snapshot).await?;
        let sequence = self.sequence_in_snapshot(db).await?;
        db.commit().await.map(|()| sequence)
    }

    pub async fn sequence_in_snapshot(&self, db: &mut Db) -> Result<u64> {
        db.number(&format!("SELECT counter FROM {} WHERE {}", self.table, self.rows_of(""))).await
    }

    /// Moves the job's number past both itself and `floor`. Leaves the transaction open.
    async fn advance(&self, db: &mut Db, floor: u64) -> Result<u64> {
        let (table, counter) = (&self.table, self.rows_of(""));
        db.begin(Transaction::Ledger).await?;
        db.execute(&format!("{} {}", self.insert(&self.owner, "", 0, ""), self.dialect.unless_present()))
            .await?;
        db.execute(&format!("UPDATE {table} SET counter = 1 + CASE WHEN counter < {floor} THEN {floor} ELSE counter END WHERE {counter}")).await?;
        db.number(&format!("SELECT counter FROM {table} WHERE {counter}")).await
    }

    pub async fn skip_past(&self, db: &mut Db, sequence: u64) -> Result<()> {
        self.advance(db, sequence).await?;
        db.commit().await
    }

    /// Opens a segment, before any of its files exist. Returns its id and its number.
    pub async fn open(&self, db: &mut Db, head: &SegmentHead) -> Result<(String, u64)> {
        let sequence = self.advance(db, 0).await?;
        let segment = segment_id(sequence);
        db.execute(&self.insert(&self.owner, &segment, HEAD, &serde_json::to_string(head)?)).await?;
        db.commit().await?;
        failpoint::hit("ledger.opened").await?;
        Ok((segment, sequence))
    }

    /// The segments that have not been pruned.
    pub async fn heads(&self, db: &mut Db) -> Result<Vec<Head>> {
        let sql = format!(
            "SELECT segment, counter, detail FROM {} WHERE owner = {} AND chunk = {HEAD}",
            self.table, self.owner
        );
        let records = self.alone(db, Transaction::Snapshot, &sql).await?.into_iter();
        let head = |record: Vec<String>| {
            Ok(Head {
                closed: record[1] == CLOSED.to_string(),
                detail: serde_json::from_str(&record[2])?,
                segment: record[0].clone(),
            })
        };
        records.map(head).collect()
    }

    /// What has been committed so far, without shutting anybody out. `None` if the segment is not listed.
    pub async fn entries(&self, db: &mut Db, segment: &str) -> Result<Option<Vec<ChunkEntry>>> {
        let sql = format!("SELECT chunk, detail FROM {} WHERE {}", self.table, self.rows_of(segment));
        let rows = self.alone(db, Transaction::Snapshot, &sql).await?;
        let (heads, entries): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row[0] == HEAD.to_string());
        heads
            .first()
            .map(|_| entries.iter().map(|row| Ok(serde_json::from_str(&row[1])?)).collect())
            .transpose()
    }

    /// Shuts out earlier attempts, and returns what they committed.
    pub async fn take_over(&self, db: &mut Db, segment: &str, attempt: u32) -> Result<Vec<ChunkEntry>> {
        self.raise_fence(db, segment, attempt.into(), attempt.into()).await?.context(Setback::Fenced)
    }

    /// Shuts out every attempt, and returns what they committed. `None` means unknown, never "nothing".
    pub async fn close(&self, db: &mut Db, segment: &str) -> Result<Option<Vec<ChunkEntry>>> {
        self.raise_fence(db, segment, CLOSED, CLOSED + 1).await
    }

    /// The update waits for each chunk in flight, so the entries that follow are all there will be.
    async fn raise_fence(
        &self,
        db: &mut Db,
        segment: &str,
        to: u64,
        if_below: u64,
    ) -> Result<Option<Vec<ChunkEntry>>> {
        let (table, rows) = (&self.table, self.rows_of(segment));
        db.begin(Transaction::Ledger).await?;
        let highest = if_below.saturating_sub(1);
        let raised = db
            .execute(&format!(
                "UPDATE {table} SET counter = {to} WHERE {rows} AND chunk = {HEAD} AND counter <= {highest}"
            ))
            .await?;
        let entries = db
            .records(&format!("SELECT detail FROM {table} WHERE {rows} AND chunk <> {HEAD}"))
            .await?
            .concat();
        db.commit().await?;
        failpoint::hit("ledger.raised").await?;
        (raised == 1)
            .then(|| entries.iter().map(|entry| Ok(serde_json::from_str(entry)?)).collect())
            .transpose()
    }

    /// Holds the segment open for this attempt until the transaction ends. A plain read would not.
    pub async fn pass_fence(&self, db: &mut Db, segment: &str, attempt: u32) -> Result<()> {
        if failpoint::skips("safeguard.fence") {
            return Ok(());
        }
        let lock = self.dialect.lock(Lock::Share, "");
        let sql = format!(
            "SELECT counter FROM {} WHERE {} AND chunk = {HEAD}{lock}",
            self.table,
            self.rows_of(segment)
        );
        (db.text(&sql).await? == attempt.to_string()).then_some(()).context(Setback::Fenced)
    }

    /// Goes in the same transaction as the rows that it describes.
    pub async fn record(&self, db: &mut Db, segment: &str, entry: &ChunkEntry) -> Result<()> {
        db.execute(&self.insert(&self.owner, segment, entry.first as i64, &serde_json::to_string(entry)?))
            .await
            .map(drop)
    }

    pub async fn prune(&self, db: &mut Db, segment: &str) -> Result<()> {
        // The head goes first, so that a close sees all of the entries or no head.
        let delete = format!("DELETE FROM {} WHERE {}", self.table, self.rows_of(segment));
        self.alone(db, Transaction::Ledger, &format!("{delete} AND chunk = {HEAD}; {delete}")).await.map(drop)
    }
}
