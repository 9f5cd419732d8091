//! Purge: walks a stretch of keys for a while, one paced and fenced transaction a window.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::{Counts, LOCKED, PurgeInput, Purged, Purging, Tally, add_counts};
use futures::future::try_join_all;
use tokio::sync::Mutex;

use super::eraser::{Eraser, Way};
use crate::cursor::{Cursor, Window};
use crate::failpoint;
use crate::family::Locking;
use crate::fault::{Setback, setback};
use crate::ledger::{Claimed, Lease, Ledger};
use crate::pacing::connections;
use crate::sql::{Db, Transaction};
use crate::steps::{Attempt, open_source};
use crate::tree::approved_tree;

/// A crash repeats the walk of one step, and the workflow learns the counts at its end.
pub(super) const LONGEST_STEP: Duration = Duration::from_secs(30);
/// Bounds the transaction of a window that passes from rows that do not match to rows that do.
const MOST_SCANNED_ROWS: u64 = 50_000;

pub async fn purge(attempt: &Attempt<'_>, input: PurgeInput) -> Result<Purged> {
    attempt.ensure_confirmed()?;
    let stretch = input.stretch.context("a purge needs a stretch")?;
    let job =
        attempt.job.parts().into_iter().nth(stretch.part as usize).context("the job has lost a table")?;
    let (mut db, ledger) = open_source(&job).await?;
    let (surveyed, stamp) = approved_tree(&mut db, &job, &stretch, &input.tables).await?;
    let eraser = Eraser::new(&mut db, &job, attempt.as_of()?, &surveyed, stamp).await?;

    let ledger = ledger.of_workflow(&job, &attempt.run.workflow_id);
    db.begin(Transaction::Ledger).await?;
    let claimed = ledger.shut_out::<Purging>(&mut db).await?;
    (claimed.value.is_open && claimed.value.run == attempt.run.id).then_some(()).context(Setback::Fenced)?;
    db.commit().await?;

    let cursor = Cursor::new(stretch.range.unwrap_or_default()).paced_by(attempt.pacer(MOST_SCANNED_ROWS));
    let tables = eraser.target.tree.tables.iter().map(|table| table.label.clone()).collect();
    let walk = Walk {
        attempt,
        cutter: Mutex::new((cursor, attempt.purge_lease(&ledger, tables))),
        counts: Mutex::new((claimed, Counts::new())),
        eraser,
        ledger,
        max_rows: Some(input.max_rows).filter(|most| *most > 0),
        is_at_cap: AtomicBool::new(false),
        began: Instant::now(),
    };
    let connections = connections(db, job.params.is_empty() && attempt.number <= 2).await?;
    try_join_all(connections.into_iter().map(|db| walk.work(db))).await?;

    let ((claimed, stayed), is_at_cap) = (walk.counts.into_inner(), walk.is_at_cap.into_inner());
    let stayed = if is_at_cap { Counts::new() } else { stayed };
    let tally = Tally { stayed, ..claimed.value.tally.unwrap_or_default() };
    Ok(Purged { tally: Some(tally), through: walk.cutter.into_inner().0.range.after, is_at_cap })
}

struct Walk<'a> {
    attempt: &'a Attempt<'a>,
    eraser: Eraser,
    ledger: Ledger,
    cutter: Mutex<(Cursor, Lease)>,
    /// What the run has deleted, and what this step has left.
    counts: Mutex<(Claimed<Purging>, Counts)>,
    max_rows: Option<u64>,
    is_at_cap: AtomicBool,
    began: Instant,
}

impl Walk<'_> {
    async fn work(&self, mut db: Db) -> Result<()> {
        while self.began.elapsed() < LONGEST_STEP && !self.cutter.lock().await.0.is_done() {
            failpoint::hit("purge.chunk").await?;
            let turn = self.attempt.turn_to_write(Some(&mut db)).await?;
            let Some(window) = self.next_window(&mut db).await? else { break };
            let rows = self.clear(&mut db, &window).await?;
            self.cutter.lock().await.0.record(&window, rows);
            turn.end(rows).await;
        }
        Ok(())
    }

    async fn next_window(&self, db: &mut Db) -> Result<Option<Window>> {
        let ((cursor, lease), target) = (&mut *self.cutter.lock().await, &self.eraser.target);
        if cursor.is_done() || self.is_at_cap.load(Ordering::Relaxed) {
            return Ok(None);
        }
        lease.keep(db).await?;
        let most = self.attempt.most_rows();
        let sought = if self.eraser.may_seek { cursor.seek(db, target, most).await? } else { None };
        let window = match sought {
            Some(window) => window,
            None => {
                db.begin(Transaction::Snapshot).await?;
                let mut window = cursor.window(db, target).await?;
                cursor.narrow_to_matches(db, target, &mut window, most).await?;
                db.commit().await?;
                window
            }
        };
        cursor.range.after = window.range.through.clone();
        Ok(Some(window))
    }

    /// A window that is too large or meets a lock is narrowed down to the family at fault. Returns the rows deleted.
    async fn clear(&self, db: &mut Db, window: &Window) -> Result<u64> {
        let mut rows = 0;
        let mut pending = vec![(window.clone(), self.eraser.first_way())];
        while let Some((window, way)) = pending.pop() {
            db.begin(Transaction::Rows).await?;
            let started = Instant::now();
            let error = match self.eraser.erase(db, &window, way).await {
                Ok(tally) => {
                    rows += self.commit(db, tally, started).await?;
                    continue;
                }
                Err(error) => error,
            };
            match (setback(&error), way) {
                (Some(Setback::Locked), Way::Directly | Way::Gather(Locking::AllOrNothing)) => {
                    pending.push((window, Way::Gather(Locking::WhatIsFree)));
                }
                (Some(Setback::Locked | Setback::Overflow), _) if window.rows > 1 => {
                    db.begin(Transaction::Snapshot).await?;
                    let halves = window.halves(db, &self.eraser.target).await?;
                    pending.extend(halves.into_iter().rev().map(|half| (half, way)));
                }
                (Some(cause @ (Setback::Locked | Setback::Overflow)), _) => {
                    let reason =
                        if *cause == Setback::Locked { LOCKED.to_owned() } else { self.eraser.too_large() };
                    add_counts(&mut self.counts.lock().await.1, [(reason, 1)]);
                }
                _ => return Err(self.eraser.blame_catalog(db, error).await),
            }
        }
        db.rollback().await;
        Ok(rows)
    }

    /// Commits one at a time, so that the ledger's counts are exact and the cap holds. Returns the rows deleted.
    async fn commit(&self, db: &mut Db, mut tally: Tally, started: Instant) -> Result<u64> {
        let ((claimed, stayed), rows) = (&mut *self.counts.lock().await, tally.total_rows());
        add_counts(stayed, std::mem::take(&mut tally.stayed));
        if rows == 0 {
            return Ok(0);
        }
        let mut saved = claimed.value.clone();
        let total = saved.tally.get_or_insert_default();
        total.add(Tally { longest_transaction_ms: started.elapsed().as_millis() as u32, ..tally });
        let total = total.total_rows();
        if self.max_rows.is_some_and(|most| total > most) {
            self.is_at_cap.store(true, Ordering::Relaxed);
            return Ok(0);
        }
        self.ledger.save(db, claimed, &saved).await?;
        failpoint::hit("purge.uncommitted").await?;
        db.commit().await?;
        failpoint::hit("purge.committed").await?;
        claimed.value = saved;
        self.attempt.show(|pulse| pulse.total = total);
        Ok(rows)
    }
}
