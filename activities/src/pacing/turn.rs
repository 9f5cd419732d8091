//! One chunk's turn to change rows. Every kind of job takes one before each transaction.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

use super::Budget;
use super::health::{Health, READ_EVERY, job_health, server_health};
use crate::metrics;
use crate::pacer::Pacer;
use crate::sql::Db;
use crate::steps::Attempt;

/// Where one writer locks out all others, they get this long between its transactions.
const TURN_FOR_OTHERS: Duration = Duration::from_millis(10);
/// On a strained server, a writer rests for this many times as long as it worked.
const REST_WHEN_STRAINED: u32 = 4;
const STRAINED: &str = "slowed, since sessions are waiting for locks (max_lock_waits)";
const IN_THE_WAY: &str = "slowed, since sessions have had to wait for locked rows (chunk_time)";
const DEBT_WORTH_TELLING: Duration = Duration::from_secs(5);
/// Under a cap, a chunk is this part of a second's rows.
const CHUNKS_A_SECOND: u32 = 4;

/// `first` and, if there is work for `several`, as many more as the server's budget has.
pub async fn connections(first: Db, several: bool) -> Result<Vec<Db>> {
    let wanted =
        if several && !first.dialect.has_one_writer() { first.source.connection.limits.writers } else { 1 };
    let mut connections = vec![first];
    while connections.len() < wanted as usize {
        connections.push(Db::connect(&connections[0].source).await?);
    }
    Ok(connections)
}

pub struct Turn<'a> {
    attempt: &'a Attempt<'a>,
    /// With its cap on rows.
    server: Option<(Arc<Budget>, Option<u32>, OwnedSemaphorePermit)>,
    /// How many times as long as it works it rests afterwards.
    rest: u32,
    least_rest: Duration,
    began: Instant,
}

impl Attempt<'_> {
    fn own_cap(&self) -> Option<u32> {
        let tuned = self.run.tuning.and_then(|tuning| tuning.rows_per_second);
        tuned.or(self.job.policy.rows_per_second).filter(|cap| *cap > 0)
    }

    /// The most rows that the caps allow in one chunk.
    pub fn most_rows(&self) -> u64 {
        let cap = self.own_cap().into_iter().chain(self.job.source.limits.rows_per_second).min();
        cap.map_or(u64::MAX, |cap| cap.div_ceil(CHUNKS_A_SECOND).into())
    }

    fn chunk_time(&self) -> Option<Duration> {
        let tuned = self.run.tuning.and_then(|tuning| tuning.chunk_ms);
        tuned.map(|ms| Duration::from_millis(ms.into())).or(self.job.policy.chunk_time)
    }

    pub fn pacer(&self, largest: u64) -> Pacer {
        let pacer = Pacer::up_to(largest);
        match self.chunk_time() {
            Some(time) => pacer.aiming_at(time),
            None => pacer.giving_way_while(self.gives_way.clone()),
        }
    }

    /// Says why it waits. Returns how many times as long as it works a writer is to rest.
    pub async fn wait_until_well(&self, mut db: Option<&mut Db>) -> Result<u32> {
        loop {
            self.ensure_not_draining()?;
            let (note, rest) = match self.health(db.as_deref_mut()).await? {
                Health::InTheWay if self.chunk_time().is_none() => (IN_THE_WAY.to_owned(), Some(1)),
                Health::Well | Health::InTheWay => (String::new(), Some(0)),
                Health::Strained => (STRAINED.to_owned(), Some(REST_WHEN_STRAINED)),
                Health::Unwell(reason) => (reason, None),
            };
            self.show(|pulse| pulse.note = note);
            if let Some(rest) = rest {
                self.gives_way.store(rest > 0, Ordering::Relaxed);
                return Ok(rest);
            }
            metrics::waited(&self.job.name, READ_EVERY);
            sleep(READ_EVERY).await;
        }
    }

    /// The workflow ends the work when the window closes, but Temporal may be out of reach by then.
    async fn health(&self, db: Option<&mut Db>) -> Result<Health> {
        if let Some(window) = self.window()
            && window.opening(Timestamp::now())?.opens_in_seconds > 0
        {
            return Ok(Health::Unwell(format!("outside its window, {window}")));
        }
        let Some(db) = db else { return Ok(Health::Well) };
        let health = server_health(db, self.run.tuning.unwrap_or_default()).await?;
        let mut passed_at = self.healthy_at.lock().await;
        if !matches!(health, Health::Unwell(_)) && passed_at.is_none_or(|at| at.elapsed() > READ_EVERY) {
            if let Some(reason) = job_health(db, self.job).await? {
                return Ok(Health::Unwell(reason));
            }
            *passed_at = Some(Instant::now());
        }
        Ok(health)
    }

    /// Without a database, only the job's own cap and window apply.
    pub async fn turn_to_write(&self, mut db: Option<&mut Db>) -> Result<Turn<'_>> {
        let budget = db.as_ref().map(|db| Budget::of(&db.source));
        let shared_cap = db.as_ref().and_then(|db| db.source.connection.limits.rows_per_second);
        let debt = || {
            let shared = budget.as_ref().map(|budget| budget.rate.debt(shared_cap));
            shared.max(Some(self.rate.debt(self.own_cap()))).filter(|debt| !debt.is_zero())
        };
        while let Some(debt) = debt() {
            self.ensure_not_draining()?;
            if debt > DEBT_WORTH_TELLING {
                self.show(|pulse| {
                    pulse.note = format!("resting for {} s, to keep to rows_per_second", debt.as_secs())
                });
            }
            sleep(debt.min(READ_EVERY)).await;
        }
        let rest = self.wait_until_well(db.as_deref_mut()).await?;
        let mut turn =
            Turn { attempt: self, server: None, rest, least_rest: Duration::ZERO, began: Instant::now() };
        if let Some((db, budget)) = db.zip(budget) {
            let (limits, is_alone) = (&db.source.connection.limits, db.dialect.has_one_writer());
            let permits =
                budget.writers.clone().acquire_many_owned(if is_alone { limits.writers } else { 1 });
            turn.server = Some((budget, limits.rows_per_second, permits.await?));
            turn.least_rest = if is_alone { TURN_FOR_OTHERS } else { Duration::ZERO };
            turn.began = Instant::now();
        }
        Ok(turn)
    }
}

impl Turn<'_> {
    /// It rests while it still has the turn, or another job would take the rest away.
    pub async fn end(self, rows: u64) {
        let (attempt, took) = (self.attempt, self.began.elapsed());
        attempt.rate.charge(self.began, rows, attempt.own_cap());
        if let Some((budget, cap, _)) = &self.server {
            budget.rate.charge(self.began, rows, *cap);
        }
        metrics::chunk(&attempt.job.name, rows, took);
        let rest = self.least_rest.max(took * self.rest);
        if !rest.is_zero() {
            sleep(rest).await;
        }
    }
}
