//! Fetch: one turn at the API. Rows are read just ahead of the calls, and answers are saved twice a second.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Result;
use drumlin_proto::{FetchInput, Fetched, KeyRange, Stage, Walk, Written};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use itertools::Itertools;

use super::filling::{Filling, is_filling, room, take};
use super::pool::Pool;
use super::questioner::Questioner;
use crate::api::Throttle;
use crate::cursor::Cursor;
use crate::failpoint;
use crate::fault::{Setback, setback};
use crate::ledger::Claimed;
use crate::pacer::weight;
use crate::sql::{Budget, Db, Transaction};
use crate::steps::Attempt;

const SAVE_EVERY: Duration = Duration::from_millis(500);
/// No call is made when the last save is older than this. That bounds the calls that a crash repeats,
/// and silences an attempt that has been frozen or replaced.
const LONGEST_UNSAVED: Duration = Duration::from_millis(1500);
/// Nor when Temporal has not vouched for the attempt for this long, after which it may give the turn away.
const LONGEST_UNVOUCHED: Duration = Duration::from_secs(5);
/// Until the API has answered once, only more rows can tell a run of bad ones from an outage.
const MOST_READ_AHEADS: usize = 20;
const READ_AHEAD_SECONDS: f64 = 3.0;
const LEAST_READ_AHEAD_CALLS: f64 = 50.0;
const ANSWERS_A_BATCH: usize = 250;
/// Calls stop while this many batches wait to be written, so that the ledger never becomes a queue.
const MOST_UNWRITTEN_BATCHES: u64 = 60;
const LOOK_EVERY: Duration = Duration::from_millis(10);
const MOST_WINDOW_BYTES: u64 = 16 << 20;

struct Shared {
    pool: Pool,
    saved_at: Instant,
    more_to_come: bool,
    /// No further call will be made.
    is_over: bool,
}

struct Turn<'a> {
    attempt: &'a Attempt<'a>,
    filling: &'a Filling<'a>,
    questioner: Questioner<'a>,
    shared: Mutex<Shared>,
}

pub async fn fetch(attempt: &Attempt<'_>, input: FetchInput) -> Result<Fetched> {
    let (filling, mut db) = Filling::confirmed(attempt).await?;
    let questioner = Questioner::new(&filling)?;
    let fetch = questioner.fetch;
    let claimed = filling.ledger.claim::<Walk>(&mut db, &attempt.run.id).await?;
    let courtesy = input.courtesy.filter(|_| attempt.number == 1);
    let mut throttle = Throttle::new(fetch.api.rate, courtesy);
    // The last caller has not said that it stopped.
    if courtesy.is_none() {
        throttle.hold(LONGEST_UNSAVED);
    }
    throttle.hold(Duration::from_millis(claimed.value.quiet_until_ms).saturating_sub(UNIX_EPOCH.elapsed()?));
    let witness = questioner.row_at(&mut db, claimed.value.witness.as_ref()).await?;
    let pool = Pool::new(throttle, fetch.rows_a_call(), witness);
    let shared = Mutex::new(Shared { pool, saved_at: Instant::now(), more_to_come: true, is_over: false });
    let turn = Turn { attempt, filling: &filling, questioner, shared };

    let until = Instant::now() + Duration::from_secs(input.seconds.into());
    let (denial, is_done) = tokio::try_join!(turn.call(until), turn.read_and_save(&mut db, claimed))?;
    if let Some(cause) = denial {
        return Err(turn.questioner.caller.denied(&cause));
    }
    let courtesy = turn.shared().pool.throttle.courtesy();
    Ok(Fetched { courtesy: Some(courtesy), next: if is_done { Stage::Write } else { Stage::Fetch }.into() })
}

impl Turn<'_> {
    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().expect("no panic under this lock")
    }

    /// Calls until the turn or the rows are at an end. Returns the cause if the API denied a call.
    async fn call(&self, until: Instant) -> Result<Option<String>> {
        let (mut calls, mut denial, mut give_up_at) = (FuturesUnordered::new(), None, None);
        loop {
            let wake = {
                let (mut shared, now) = (self.shared(), Instant::now());
                let is_out_of_rows = !shared.more_to_come && shared.pool.unfinished() == 0;
                if denial.is_some() || now > until || self.attempt.is_finishing() || is_out_of_rows {
                    // Calls in flight are paid for, but one that hangs must not hold up the next turn.
                    let give_up_at = *give_up_at.get_or_insert(now + shared.pool.throttle.latency() * 3);
                    if calls.is_empty() || now > give_up_at {
                        shared.is_over = true;
                        return Ok(denial);
                    }
                }
                let vouched_at = *self.attempt.vouched_at.lock().expect("no panic under this lock");
                let may_call = give_up_at.is_none()
                    && now < (shared.saved_at + LONGEST_UNSAVED).min(vouched_at + LONGEST_UNVOUCHED);
                let next = shared.pool.throttle.next_call(calls.len()).filter(|_| may_call);
                let more_to_come = shared.more_to_come;
                if let Some(call) =
                    next.filter(|next| *next <= now).and_then(|_| shared.pool.next_call(now, more_to_come))
                {
                    calls.push(async move { (self.questioner.caller.call(&call.questions).await, call) });
                    continue;
                }
                next.filter(|next| *next > now).unwrap_or(now + LOOK_EVERY).min(now + SAVE_EVERY / 5)
            };
            tokio::select! {
                Some((outcome, call)) = calls.next() => denial = self.shared().pool.ended(call, outcome).or(denial),
                () = tokio::time::sleep_until(wake.into()) => {}
            }
        }
    }

    /// Returns whether nothing is left to fetch.
    async fn read_and_save(&self, db: &mut Db, mut claimed: Claimed<Walk>) -> Result<bool> {
        let (filling, fetch) = (self.filling, self.questioner.fetch);
        let read_ahead = (fetch.api.rate.a_second() * READ_AHEAD_SECONDS).max(LEAST_READ_AHEAD_CALLS)
            as usize
            * fetch.rows_a_call();
        let mut cursor = Cursor::new(KeyRange::default()).descending(filling.backfill.newest_first);
        let mut lease = filling.lease(self.attempt);
        db.begin(Transaction::Snapshot).await?;
        let mut rejects = filling.ledger.count_rejects(db).await?;
        let mut refused = filling.ledger.peek::<Written>(db).await?.rejected;
        db.commit().await?;
        filling.check_rejects(rejects, &claimed.value)?;
        self.shared().pool.rejects_in_a_row = claimed.value.rejects_in_a_row.min(rejects);
        loop {
            let (is_over, is_due, held, unsaved) = {
                let Shared { pool, saved_at, is_over, .. } = &*self.shared();
                (
                    *is_over,
                    saved_at.elapsed() > SAVE_EVERY,
                    pool.unfinished(),
                    pool.answers.len() + pool.rejects.len(),
                )
            };
            let room = room(&claimed.value, self.attempt.run.limit).saturating_sub((held + unsaved) as u64);
            let more_to_come = is_filling(&claimed.value) && room > 0;
            self.shared().more_to_come = more_to_come;
            if is_over || is_due {
                lease.keep(db).await?;
                rejects += self.save(db, &mut claimed).await?;
                let refused_before = std::mem::replace(&mut refused, self.heed_the_writer(db).await?);
                rejects += refused.saturating_sub(refused_before);
                filling.check_rejects(rejects, &claimed.value)?;
                if is_over {
                    return Ok(!more_to_come && held == 0);
                }
            } else if more_to_come
                && held < read_ahead * if self.shared().pool.is_in_the_dark() { MOST_READ_AHEADS } else { 1 }
            {
                self.read(db, &mut cursor, &mut claimed.value.todo, room, rejects > 0).await?;
            } else {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Holds the calls while writing lags. Returns how many answers the database has refused.
    async fn heed_the_writer(&self, db: &mut Db) -> Result<u64> {
        let ledger = &self.filling.ledger;
        db.begin(Transaction::Snapshot).await?;
        let (unwritten, written) = (ledger.count_batches(db).await?, ledger.peek::<Written>(db).await?);
        db.commit().await?;
        if unwritten > MOST_UNWRITTEN_BATCHES {
            self.shared().pool.throttle.hold(LONGEST_UNSAVED);
            self.attempt.show(|pulse| pulse.note = "waiting for answers to be written".into());
        }
        Ok(written.rejected)
    }

    /// Moves one window from `todo` to the pool.
    async fn read(
        &self,
        db: &mut Db,
        cursor: &mut Cursor,
        todo: &mut Vec<KeyRange>,
        room: u64,
        has_rejects: bool,
    ) -> Result<()> {
        let target = &self.filling.target;
        db.begin(Transaction::Snapshot).await?;
        cursor.range = todo[0].clone();
        let mut window = cursor.window(db, target).await?;
        cursor.narrow_to_matches(db, target, &mut window, room).await?;
        let mut budget = Budget {
            bytes: if window.rows == 1 { u64::MAX } else { MOST_WINDOW_BYTES },
            ..Budget::UNLIMITED
        };
        let clause = format!("{} {}", target.roots_in(&window.range)?, target.order_by(""));
        let mut rows = match self.questioner.read(db, &clause, window.range.after.clone(), &mut budget).await
        {
            Err(error) if setback(&error) == Some(&Setback::Overflow) => {
                cursor.back_off();
                return Ok(());
            }
            rows => rows?,
        };
        cursor.record(&window, weight(rows.len(), 0));
        if has_rejects {
            let keys = rows.iter().filter_map(|row| row.place.through.clone()).collect_vec();
            let rejected = self.filling.ledger.rejected_among(db, &keys).await?;
            rows.retain(|row| row.place.through.as_ref().is_none_or(|key| !rejected.contains(key)));
        }
        db.commit().await?;
        if self.filling.backfill.newest_first {
            rows.reverse();
        }
        todo.splice(..1, cursor.rest_after(&window));
        let pool = &mut self.shared().pool;
        for row in rows {
            let objection = self.questioner.caller.objection(&row.question);
            pool.add(row, objection);
        }
        Ok(())
    }

    /// Saves what has been answered together with what has not. Returns how many rows were rejected.
    async fn save(&self, db: &mut Db, claimed: &mut Claimed<Walk>) -> Result<u64> {
        let (ledger, began) = (&self.filling.ledger, Instant::now());
        let (answers, rejects, places, note) = {
            let pool = &mut self.shared().pool;
            claimed.value.witness = pool.witness_key();
            claimed.value.quiet_until_ms =
                UNIX_EPOCH.elapsed()?.as_millis() as u64 + pool.throttle.courtesy().wait_ms;
            claimed.value.rejects_in_a_row = pool.rejects_in_a_row;
            let note = pool
                .throttle
                .failed_probes()
                .map(|probes| format!("the API is down ({}); {probes} probes so far", pool.last_failure));
            (std::mem::take(&mut pool.answers), std::mem::take(&mut pool.rejects), pool.places(), note)
        };
        let walk = &mut claimed.value;
        take(walk, (answers.len() + rejects.len()) as u64);
        db.begin(Transaction::Ledger).await?;
        for batch in answers.chunks(ANSWERS_A_BATCH) {
            walk.batches += 1;
            ledger.keep_answers(db, walk.batches as i64, batch.to_vec()).await?;
        }
        ledger.reject(db, &rejects).await?;
        let saved =
            Walk { todo: places.into_iter().chain(walk.todo.iter().cloned()).collect(), ..walk.clone() };
        ledger.save(db, claimed, &saved).await?;
        db.commit().await?;
        failpoint::hit("fetch.saved").await?;
        self.shared().saved_at = began;
        self.attempt.show(|pulse| (pulse.total, pulse.note) = (saved.taken, note.unwrap_or_default()));
        Ok(rejects.len() as u64)
    }
}
