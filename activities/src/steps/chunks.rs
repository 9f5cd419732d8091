//! The loop that changes rows: paced, fenced transactions, each entered in the ledger.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::{ChunkEntry, Counts, Slice};
use futures::future::try_join_all;
use tokio::sync::Mutex;

use super::Attempt;
use crate::fault::{Setback, setback};
use crate::ledger::{Lease, Ledger, Pending};
use crate::pacer::{MOST_WEIGHT, Pacer};
use crate::pacing::connections;
use crate::sql::{Db, Transaction};

/// Moves a segment's rows, in or out. Its units are numbered from 0.
#[async_trait]
pub(super) trait Mover: Sync {
    type Chunk: Send;

    /// The first units of `gap`, about `weight` of them. Returns them, where they end, and their weight.
    async fn cut(&self, gap: Range<u64>, weight: u64) -> Result<(Self::Chunk, u64, u64)>;
    /// Commits entries that cover the whole chunk.
    async fn apply(&self, db: &mut Db, chunk: Self::Chunk, entries: &Entries<'_>) -> Result<()>;
}

/// One attempt's right to commit chunks of one segment.
pub(super) struct Entries<'a> {
    attempt: &'a Attempt<'a>,
    ledger: &'a Ledger,
    segment: &'a str,
    total: u64,
    /// Rows committed that no turn has paid for yet.
    uncharged: AtomicU64,
}

impl<'a> Entries<'a> {
    /// Shuts out earlier attempts. `None` if the segment is closed, or a later attempt has it.
    pub async fn take_over(
        attempt: &'a Attempt<'a>,
        ledger: &'a Ledger,
        db: &mut Db,
        segment: &'a str,
        total: u64,
    ) -> Result<Option<(Self, Pending)>> {
        let committed = match ledger.take_over(db, segment, attempt.number).await {
            Err(error) if setback(&error) == Some(&Setback::Fenced) => return Ok(None),
            committed => committed?,
        };
        let entries = Self { attempt, ledger, segment, total, uncharged: AtomicU64::new(0) };
        committed.iter().for_each(|entry| entries.show(&entry.moved));
        Ok(Some((entries, Pending::new(&committed, total))))
    }

    pub async fn begin(&self, db: &mut Db) -> Result<Instant> {
        db.begin(Transaction::Rows).await?;
        let started = Instant::now();
        self.ledger.pass_fence(db, self.segment, self.attempt.number).await?;
        Ok(started)
    }

    pub async fn commit(
        &self,
        db: &mut Db,
        started: Instant,
        units: Range<u64>,
        moved: Vec<Slice>,
        stayed: Counts,
    ) -> Result<()> {
        let milliseconds = started.elapsed().as_millis() as u32;
        let entry =
            ChunkEntry { first: units.start, end: units.end, total: self.total, moved, stayed, milliseconds };
        self.ledger.record(db, self.segment, &entry).await?;
        crate::failpoint::hit("chunk.uncommitted").await?;
        db.commit().await?;
        self.show(&entry.moved);
        self.uncharged.fetch_add(entry.moved.iter().map(|slice| slice.rows).sum(), Ordering::Relaxed);
        Ok(())
    }

    fn show(&self, moved: &[Slice]) {
        self.attempt.show(|pulse| {
            self.segment.clone_into(&mut pulse.segment);
            pulse.moved += moved.iter().map(|slice| slice.rows).sum::<u64>();
        });
    }

    /// Works through what is pending, on as many connections as the database allows.
    /// A closed segment or a changed catalog ends it early: settle sees what is missing.
    pub async fn run(&self, db: Db, mover: &impl Mover, pending: Pending, lease: Lease) -> Result<()> {
        // Two connections can stand in each other's way, and would again at each retry.
        let connections = connections(db, self.total > 1 && self.attempt.number <= 2).await?;
        let shared = Mutex::new((pending, self.attempt.pacer(MOST_WEIGHT), lease));
        match try_join_all(connections.into_iter().map(|db| self.work(db, mover, &shared))).await {
            Err(error) if !matches!(setback(&error), Some(Setback::Fenced | Setback::CatalogChanged)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    async fn work(
        &self,
        mut db: Db,
        mover: &impl Mover,
        shared: &Mutex<(Pending, Pacer, Lease)>,
    ) -> Result<()> {
        loop {
            if shared.lock().await.0.next_gap().is_none() {
                return Ok(());
            }
            let turn = self.attempt.turn_to_write(Some(&mut db)).await?;
            let (chunk, weight) = {
                let (pending, pacer, lease) = &mut *shared.lock().await;
                let Some(gap) = pending.next_gap() else { return Ok(()) };
                lease.keep(&mut db).await?;
                let (chunk, end, weight) = mover.cut(gap, pacer.size().min(self.attempt.most_rows())).await?;
                pending.take_until(end);
                (chunk, weight)
            };
            let started = Instant::now();
            mover.apply(&mut db, chunk, self).await?;
            let took = started.elapsed();
            shared.lock().await.1.record(weight, took, weight);
            turn.end(self.uncharged.swap(0, Ordering::Relaxed)).await;
        }
    }
}
