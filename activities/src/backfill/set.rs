//! Fills rows from SQL: one paced UPDATE a window, committed together with what is left to do.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::{KeyRange, Pass, Reject, Walk};
use futures::future::try_join_all;
use itertools::Itertools;
use tokio::sync::Mutex;

use super::filling::{Filling, is_filling, room, take};
use crate::cursor::{Cursor, Window};
use crate::failpoint;
use crate::fault::{Setback, setback};
use crate::ledger::{Claimed, Lease};
use crate::pacing::connections;
use crate::sql::{Budget, Db, Lock, Transaction, key_range, names, one_of};
use crate::steps::Attempt;

/// A step ends after this long, so that the run's progress is recorded.
pub(super) const LONGEST_STEP: Duration = Duration::from_secs(600);
/// Bounds the transaction of a window that passes from rows that do not match to rows that do.
const MOST_SCANNED_ROWS: u64 = 50_000;
/// Locked rows are put off to the end, until there are this many ranges to remember.
const MOST_RANGES: usize = 100;
const WAIT_FOR_LOCK: Duration = Duration::from_millis(100);

struct Shared {
    /// Its `todo` leaves out the windows in flight.
    claimed: Claimed<Walk>,
    in_flight: Vec<KeyRange>,
    rejects: u64,
    /// A commit failed, so that it is unknown whether its window is still to do.
    in_doubt: bool,
}

struct Setter<'a> {
    attempt: &'a Attempt<'a>,
    filling: &'a Filling<'a>,
    assignments: Vec<(&'a str, String)>,
    /// ` AND …`, to pass over rows that match only because the first pass gave them NULL.
    spared: String,
    /// Held while `todo` is cut or added to, so that a commit need not wait for that.
    cutter: Mutex<(Cursor, Lease)>,
    shared: Mutex<Shared>,
}

/// Gives a connection back.
pub(super) async fn set(
    attempt: &Attempt<'_>,
    filling: &Filling<'_>,
    mut db: Db,
    expressions: &BTreeMap<String, String>,
) -> Result<Db> {
    let claimed = filling.ledger.claim::<Walk>(&mut db, &attempt.run.id).await?;
    db.begin(Transaction::Snapshot).await?;
    let rejects = filling.ledger.count_rejects(&mut db).await?;
    db.commit().await?;
    let cursor = Cursor::new(KeyRange::default())
        .paced_by(attempt.pacer(MOST_SCANNED_ROWS))
        .descending(filling.backfill.newest_first);
    let stays_null =
        |(column, value): (&str, String)| format!("{} IS NULL AND {value} IS NULL", db.dialect.quote(column));
    let spared = match claimed.value.pass() {
        Pass::First => String::new(),
        _ => format!(" AND NOT ({})", assignments(expressions).into_iter().map(stays_null).join(" AND ")),
    };
    let setter = Setter {
        spared,
        attempt,
        filling,
        assignments: assignments(expressions),
        cutter: Mutex::new((cursor, filling.lease(attempt))),
        shared: Mutex::new(Shared { claimed, in_flight: Vec::new(), rejects, in_doubt: false }),
    };
    // A trial takes one window at a time, to stop at its limit exactly.
    let mut connections = connections(db, attempt.run.limit == 0).await?;
    try_join_all(connections.iter_mut().map(|db| setter.work(db))).await?;
    Ok(connections.swap_remove(0))
}

/// The line break ends a trailing comment.
pub(super) fn assignments(expressions: &BTreeMap<String, String>) -> Vec<(&str, String)> {
    expressions.iter().map(|(column, sql)| (column.as_str(), format!("({sql}\n)"))).collect()
}

impl Setter<'_> {
    async fn work(&self, db: &mut Db) -> Result<()> {
        let began = Instant::now();
        db.begin(Transaction::Snapshot).await?;
        db.dialect.before_update(db).await?;
        db.commit().await?;
        while began.elapsed() < LONGEST_STEP && self.room().await? > 0 {
            failpoint::hit("backfill.chunk").await?;
            let turn = self.attempt.turn_to_write(Some(db)).await?;
            let Some(window) = self.next_window(db).await? else { break };
            let started = Instant::now();
            let error = match self.update(db, &window.range).await {
                Ok((rows, still_matches)) => {
                    self.commit(db, &window, started, Ok((rows, still_matches))).await?;
                    self.cutter.lock().await.0.record(&window, rows);
                    turn.end(rows).await;
                    continue;
                }
                Err(error) => error,
            };
            db.rollback().await;
            match setback(&error) {
                Some(Setback::Conflict(reason)) if window.rows == 1 => {
                    db.begin(Transaction::Ledger).await?;
                    self.commit(db, &window, started, Err(reason)).await?;
                    self.cutter.lock().await.0.record(&window, 0);
                }
                Some(Setback::Locked | Setback::Conflict(_)) => {
                    drop(turn);
                    self.put_back(window).await;
                }
                _ => return Err(error),
            }
        }
        Ok(())
    }

    /// The most rows that the next window may fill.
    async fn room(&self) -> Result<u64> {
        let Shared { claimed: Claimed { value: walk, .. }, rejects, .. } = &*self.shared.lock().await;
        self.filling.check_rejects(*rejects, walk)?;
        Ok(if is_filling(walk) {
            room(walk, self.attempt.run.limit).min(self.attempt.most_rows())
        } else {
            0
        })
    }

    /// Leaves the window's transaction open.
    async fn next_window(&self, db: &mut Db) -> Result<Option<Window>> {
        let ((cursor, lease), target) = (&mut *self.cutter.lock().await, &self.filling.target);
        let room @ 1.. = self.room().await? else { return Ok(None) };
        lease.keep(db).await?;
        db.begin(Transaction::Rows).await?;
        cursor.range = self.shared.lock().await.claimed.value.todo[0].clone();
        let mut window = cursor.window(db, target).await?;
        cursor.narrow_to_matches(db, target, &mut window, room).await?;
        let shared = &mut *self.shared.lock().await;
        shared.claimed.value.todo.splice(..1, cursor.rest_after(&window));
        shared.in_flight.push(window.range.clone());
        Ok(Some(window))
    }

    /// Returns the rows updated, and whether any of them still matches the job.
    async fn update(&self, db: &mut Db, range: &KeyRange) -> Result<(u64, bool)> {
        let (filling, target) = (self.filling, &self.filling.target);
        let (dialect, alias, key) = (target.dialect, &target.selection.alias, target.walk_key());
        let keys = key_range(dialect, alias, key, range.after.as_ref(), range.through.as_ref())?;
        let updated = if !dialect.waits_for_rows() || self.lock_at_once(db, range).await? {
            let condition = format!("{keys} AND {}{}", target.selection.matches, self.spared);
            db.execute(&filling.update(&self.assignments, &condition, None)).await?
        } else {
            self.update_by_keys(db, range).await?
        };
        dialect.check_deferred(db).await?;
        let is_known =
            self.shared.lock().await.claimed.value.written.is_some_and(|written| written.still_matches);
        Ok((updated, is_known || updated > 0 && filling.still_matches(db, &keys).await?))
    }

    /// Locks the matching rows without sending them. The UPDATE then passes over others' locks on the rest.
    async fn lock_at_once(&self, db: &mut Db, range: &KeyRange) -> Result<bool> {
        let target = &self.filling.target;
        // In an UPDATE, a subquery may not read the same table, and locks what it reads.
        if names(&target.selection.matches, "select") {
            return Ok(false);
        }
        let lock = target.dialect.lock(Lock::NoWait, &target.selection.alias);
        match db.number(&format!("SELECT count(*) {}{lock}", target.roots_in(range)?)).await {
            Err(error) if setback(&error) == Some(&Setback::Locked) => {
                db.begin(Transaction::Rows).await.map(|()| false)
            }
            counted => counted.map(|_| true),
        }
    }

    /// For when some row in or next to the range is locked, though it may not be one to fill.
    async fn update_by_keys(&self, db: &mut Db, range: &KeyRange) -> Result<u64> {
        let target = &self.filling.target;
        let (dialect, alias, key) = (target.dialect, &target.selection.alias, target.walk_key());
        let (cells, rows) = (dialect.select_list(alias, key), target.roots_in(range)?);
        let sql = format!("SELECT {cells} {rows}{}", dialect.lock(Lock::SkipLocked, alias));
        let locked = db.read(&sql, key, &mut { Budget::UNLIMITED }).await?;
        let has_all = db.number(&format!("SELECT count(*) {rows}")).await? == locked.len() as u64;
        has_all.then_some(()).context(Setback::Locked)?;
        let mut updated = 0;
        for filter in one_of(dialect, alias, key, &locked, true) {
            updated += db
                .execute(&self.filling.update(
                    &self.assignments,
                    &(filter.sql + &self.spared),
                    Some(filter.values),
                ))
                .await?;
        }
        Ok(updated)
    }

    /// Commits one at a time, so that the ledger always lists exactly the windows that have not committed.
    async fn commit(
        &self,
        db: &mut Db,
        window: &Window,
        started: Instant,
        outcome: Result<(u64, bool), &String>,
    ) -> Result<()> {
        let shared = &mut *self.shared.lock().await;
        (!std::mem::replace(&mut shared.in_doubt, true)).then_some(()).context(Setback::Fenced)?;
        shared.in_flight.retain(|range| *range != window.range);
        let walk = &mut shared.claimed.value;
        match outcome {
            Ok((rows, still_matches)) => {
                take(walk, rows);
                let written = walk.written.get_or_insert_default();
                (written.rows, written.still_matches) =
                    (written.rows + rows, written.still_matches || still_matches);
                written.longest_transaction_ms =
                    written.longest_transaction_ms.max(started.elapsed().as_millis() as u32);
                walk.rejects_in_a_row *= u64::from(rows == 0);
            }
            Err(reason) => {
                take(walk, 1);
                let added = self
                    .filling
                    .ledger
                    .reject(db, &[Reject { place: Some(window.range.clone()), reason: reason.clone() }])
                    .await?;
                shared.rejects += added;
                walk.rejects_in_a_row += added;
            }
        }
        let saved =
            Walk { todo: shared.in_flight.iter().chain(&walk.todo).cloned().collect_vec(), ..walk.clone() };
        self.filling.ledger.save(db, &shared.claimed, &saved).await?;
        failpoint::hit("backfill.uncommitted").await?;
        db.commit().await?;
        failpoint::hit("backfill.committed").await?;
        shared.in_doubt = false;
        self.attempt.show(|pulse| pulse.total = saved.taken);
        Ok(())
    }

    /// Narrows down on the row that is locked or bad.
    async fn put_back(&self, window: Window) {
        {
            let (cursor, _) = &mut *self.cutter.lock().await;
            let Shared { claimed, in_flight, .. } = &mut *self.shared.lock().await;
            in_flight.retain(|range| *range != window.range);
            let todo = &mut claimed.value.todo;
            todo.insert(
                if window.rows == 1 && todo.len() < MOST_RANGES { todo.len() } else { 0 },
                window.range,
            );
            cursor.back_off();
        }
        if window.rows == 1 {
            self.attempt.show(|pulse| pulse.note = "waiting for rows that another session has locked".into());
            tokio::time::sleep(WAIT_FOR_LOCK).await;
        }
    }
}
