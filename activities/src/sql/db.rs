//! One connection to the source, with deadlines and with errors that quote no row.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Column, FaultKind, Table};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::{Dialect, Source, Transaction};
use crate::fault::{Setback, from_sqlx};
use crate::rows::Rows;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than the server's own limit on a statement, so that it only ends a dead connection.
const STATEMENT_DEADLINE: Duration = Duration::from_secs(90);
const BETWEEN_TRIES_MS: std::ops::Range<u64> = 10..50;

/// How much more a chunk may read.
#[derive(Clone, Copy)]
pub struct Budget {
    pub rows: u64,
    pub bytes: u64,
}

impl Budget {
    pub const UNLIMITED: Self = Self { rows: u32::MAX as u64, bytes: u64::MAX };

    pub(super) fn covers(&self, rows: &Rows) -> bool {
        rows.len() as u64 <= self.rows && rows.bytes() as u64 <= self.bytes
    }
}

/// A row of the catalog or the ledger, as text. NULL is the empty string.
pub type Record = Vec<String>;

pub struct Insert<'a> {
    pub table: &'a Table,
    pub rows: &'a Rows,
}

/// What a driver does.
#[async_trait]
pub(super) trait Session: Send + Sync {
    /// Runs one or more statements, and returns the rows that they matched.
    async fn execute(&mut self, sql: &str) -> sqlx::Result<u64>;
    async fn records(&mut self, sql: &str) -> sqlx::Result<Vec<Record>>;
    /// Stops early once `budget` no longer covers the rows. `columns` describe the first results.
    async fn read(&mut self, sql: &str, columns: &[Column], budget: Budget) -> sqlx::Result<Rows>;
    /// Inserts into tables that may refer to each other. For each that has no key, returns where its rows went.
    async fn insert(&mut self, inserts: &[Insert<'_>]) -> sqlx::Result<Vec<Rows>>;
    /// Whether the driver can go on after a read that the server refused.
    fn survives_failed_read(&self) -> bool {
        true
    }
}

pub struct Db {
    pub source: Source,
    pub dialect: &'static dyn Dialect,
    /// Dropped when its state is in doubt. Only `begin` opens another, so that no statement
    /// meant for a transaction can run outside it.
    session: Option<Box<dyn Session>>,
    transaction: Option<Transaction>,
    /// Set when it commits rows that another session has been waiting for.
    pub was_waited_for: bool,
    /// Answers by their query, while a snapshot is open.
    remembered: Option<HashMap<String, Arc<[Record]>>>,
    /// A second connection that ends this one's waits. It is kept, so that none is opened under a lock.
    pub(super) watcher: Option<Box<Db>>,
}

impl Db {
    pub async fn connect(source: &Source) -> Result<Self> {
        let (session, dialect) = within(CONNECT_DEADLINE, source, source.connector.connect()).await?;
        Ok(Self {
            source: source.clone(),
            dialect,
            session: Some(session),
            transaction: None,
            was_waited_for: false,
            remembered: None,
            watcher: None,
        })
    }

    /// A transaction that changes rows waits for one of the places that all workers share on the server.
    pub async fn begin(&mut self, kind: Transaction) -> Result<()> {
        let (dialect, slots) = (self.dialect, self.source.connection.limits.writers);
        loop {
            self.rollback().await;
            if self.session.is_none() {
                *self = Self::connect(&self.source).await?;
            }
            self.transaction = Some(kind);
            self.remembered = (kind == Transaction::Snapshot).then(HashMap::new);
            let schema = self.source.schema.iter().map(|schema| dialect.search_first(schema));
            self.execute(&[dialect.begin(kind)].into_iter().chain(schema).join("; ")).await?;
            if kind != Transaction::Rows || dialect.take_writers_slot(self, slots).await? {
                return Ok(());
            }
            self.rollback().await;
            tokio::time::sleep(Duration::from_millis(fastrand::u64(BETWEEN_TRIES_MS))).await;
        }
    }

    pub async fn commit(&mut self) -> Result<()> {
        if self.transaction == Some(Transaction::Rows) {
            self.was_waited_for |= self.dialect.is_waited_for(self).await?;
        }
        self.execute(&self.dialect.end("COMMIT")).await?;
        (self.transaction, self.remembered) = (None, None);
        Ok(())
    }

    pub async fn rollback(&mut self) {
        self.remembered = None;
        if self.transaction.take().is_some() && self.execute(&self.dialect.end("ROLLBACK")).await.is_err() {
            self.session = None;
        }
    }

    /// Ends the session, and with it the locks that outlast a transaction.
    pub async fn hang_up(&mut self) {
        self.rollback().await;
        self.session = None;
    }

    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        let session = self.take_session()?;
        self.call(session, |mut session| Box::pin(async move { (session.execute(sql).await, session) })).await
    }

    pub async fn records(&mut self, sql: &str) -> Result<Vec<Record>> {
        let session = self.take_session()?;
        self.call(session, |mut session| Box::pin(async move { (session.records(sql).await, session) })).await
    }

    /// For a query that is costly and asked for each table. A snapshot runs it only once.
    pub async fn records_once(&mut self, sql: &str) -> Result<Arc<[Record]>> {
        if let Some(records) = self.remembered.as_ref().and_then(|known| known.get(sql)) {
            return Ok(records.clone());
        }
        let records = Arc::<[_]>::from(self.records(sql).await?);
        if let Some(known) = &mut self.remembered {
            known.insert(sql.to_owned(), records.clone());
        }
        Ok(records)
    }

    /// The records, each of exactly `N` columns.
    pub async fn list<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let records = self.records(sql).await?.into_iter();
        records
            .map(|record| record.try_into().ok().context("a query gave an unexpected number of columns"))
            .collect()
    }

    /// The only column of the first row, or nothing.
    pub async fn text(&mut self, sql: &str) -> Result<String> {
        Ok(self.records(sql).await?.into_iter().flatten().next().unwrap_or_default())
    }

    pub async fn number(&mut self, sql: &str) -> Result<u64> {
        Ok(self.text(sql).await?.parse().unwrap_or_default())
    }

    /// Takes what it reads out of `budget`, or fails with [`Setback::Overflow`].
    pub async fn read(&mut self, sql: &str, columns: &[Column], budget: &mut Budget) -> Result<Rows> {
        let (session, left) = (self.take_session()?, *budget);
        let survives = session.survives_failed_read();
        let read = self.call(session, |mut session| {
            Box::pin(async move { (session.read(sql, columns, left).await, session) })
        });
        let rows = read.await.inspect_err(|_| self.session = self.session.take().filter(|_| survives))?;
        if !budget.covers(&rows) {
            // The rest of the result may be of any size.
            self.session = None;
            return Err(Setback::Overflow.into());
        }
        budget.rows -= rows.len() as u64;
        budget.bytes -= rows.bytes() as u64;
        Ok(rows)
    }

    pub async fn insert(&mut self, inserts: &[Insert<'_>]) -> Result<Vec<Rows>> {
        let session = self.take_session()?;
        self.call(session, |mut session| Box::pin(async move { (session.insert(inserts).await, session) }))
            .await
    }

    fn take_session(&mut self) -> Result<Box<dyn Session>> {
        Ok(self
            .session
            .take()
            .ok_or_else(|| FaultKind::Transient.because("the connection to the database broke"))?)
    }

    /// The session comes back only from a call that the server answered.
    async fn call<'a, T>(
        &mut self,
        session: Box<dyn Session>,
        call: impl FnOnce(Box<dyn Session>) -> BoxFuture<'a, (sqlx::Result<T>, Box<dyn Session>)>,
    ) -> Result<T> {
        let answered = async {
            let (result, session) = call(session).await;
            if matches!(result, Ok(_) | Err(sqlx::Error::Database(_))) {
                self.session = Some(session);
            }
            result
        };
        within(STATEMENT_DEADLINE, &self.source, answered).await
    }
}

async fn within<T>(
    deadline: Duration,
    source: &Source,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    let timed_out = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()));
    let result = tokio::time::timeout(deadline, call).await.unwrap_or_else(timed_out);
    result.map_err(from_sqlx).with_context(|| format!("connection `{}`", source.name))
}

/// Every driver can give any value of the catalog as bytes of text.
pub(super) fn record<R: sqlx::Row>(row: R) -> sqlx::Result<Record>
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> String: sqlx::Decode<'r, R::Database>,
{
    (0..row.len())
        .map(|column| row.try_get_unchecked::<Option<String>, _>(column).map(Option::unwrap_or_default))
        .collect()
}
