//! What a server and its replicas show of their state, and what that means for a job.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use drumlin_proto::Tuning;

use super::{Budget, Limits};
use crate::classify;
use crate::job::Job;
use crate::sql::{Db, Load, Source, Transaction};

pub(super) const READ_EVERY: Duration = Duration::from_millis(500);
/// Waits for rows that are this long on average are likely to be for a job's transactions.
const LONG_WAIT: Duration = Duration::from_millis(10);
/// Giving way makes such waits rare, so it lasts well past the last that was seen.
const GIVE_WAY_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
struct Reading {
    load: Load,
    /// Each replica's lag, or why it cannot be read.
    lags: Vec<(String, Result<Duration, String>)>,
}

#[derive(Default)]
pub(super) struct Monitor {
    last: Option<(Instant, Reading)>,
    /// When a job was last seen to hold up another session.
    in_the_way_at: Option<Instant>,
    replicas: HashMap<usize, Db>,
}

pub(super) enum Health {
    Well,
    /// Sessions have had to wait for the rows of a chunk: chunks are short, and further apart.
    InTheWay,
    /// Sessions are queueing for locks: work goes on slowly.
    Strained,
    Unwell(String),
}

impl Monitor {
    async fn reading(&mut self, db: &mut Db) -> Result<Reading> {
        if let Some((_, reading)) = self.last.as_ref().filter(|(at, _)| at.elapsed() < READ_EVERY) {
            return Ok(reading.clone());
        }
        let connection = db.source.connection.clone();
        db.begin(Transaction::Snapshot).await?;
        let (load, found) = (db.dialect.load(db).await?, db.dialect.replicas(db).await?);
        db.commit().await?;
        let hidden = "this account cannot see it; GRANT pg_read_all_stats to it";
        let found = found.into_iter().filter(|(name, _)| !connection.limits.ignore_replicas.contains(name));
        let mut lags: Vec<_> = found.map(|(name, lag)| (name, lag.ok_or(hidden.to_owned()))).collect();
        for (number, url) in connection.limits.replicas.iter().enumerate() {
            let replica = Source::resolve(&connection.replica(url))?;
            let lag = self.lag_of(number, &replica).await.map_err(|error| classify(&error).message);
            lags.push((replica.server, lag.and_then(|lag| lag.ok_or("it is not replicating".to_owned()))));
        }
        let before = self.last.take().filter(|(at, _)| at.elapsed() < GIVE_WAY_FOR);
        if before.is_some_and(|(_, before)| waited_long(before.load, load)) {
            self.in_the_way_at = Some(Instant::now());
        }
        Ok(self.last.insert((Instant::now(), Reading { load, lags })).1.clone())
    }

    async fn lag_of(&mut self, number: usize, replica: &Source) -> Result<Option<Duration>> {
        let mut db = match self.replicas.remove(&number) {
            Some(db) => db,
            None => Db::connect(replica).await?,
        };
        db.begin(Transaction::Snapshot).await?;
        let lag = db.dialect.own_lag(&mut db).await?;
        db.commit().await?;
        self.replicas.insert(number, db);
        Ok(lag)
    }
}

/// A wait is counted when it begins, and its time when it ends.
fn waited_long(before: Load, now: Load) -> bool {
    let waits = now.row_waits.saturating_sub(before.row_waits).max(1);
    now.row_wait_time.saturating_sub(before.row_wait_time) >= LONG_WAIT.mul_f64(waits as f64)
}

impl Reading {
    fn judge(&self, limits: &Limits, tuning: Tuning) -> Health {
        let tuned_lag = tuning.max_replica_lag_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let most_lag = tuned_lag.unwrap_or(limits.max_replica_lag);
        for (name, lag) in self.lags.iter().filter(|_| !most_lag.is_zero()) {
            match lag {
                Err(why) => {
                    return Health::Unwell(format!("the lag of replica {name} cannot be read: {why}"));
                }
                Ok(lag) if *lag > most_lag => {
                    let (lag, most) = (lag.as_secs_f64().ceil(), most_lag.as_secs_f64());
                    return Health::Unwell(format!(
                        "replica {name} is {lag} s behind (max_replica_lag is {most} s)"
                    ));
                }
                Ok(_) => {}
            }
        }
        let Load { active_sessions, lock_waits, .. } = self.load;
        match tuning.max_active_sessions.unwrap_or(limits.max_active_sessions) {
            most if active_sessions > most => Health::Unwell(format!(
                "the server has {active_sessions} active sessions (max_active_sessions is {most})"
            )),
            _ if lock_waits > limits.max_lock_waits => Health::Strained,
            _ => Health::Well,
        }
    }
}

pub(super) async fn server_health(db: &mut Db, tuning: Tuning) -> Result<Health> {
    let budget = Budget::of(&db.source);
    let mut monitor = budget.monitor.lock().await;
    if std::mem::take(&mut db.was_waited_for) {
        monitor.in_the_way_at = Some(Instant::now());
    }
    Ok(match monitor.reading(db).await?.judge(&db.source.connection.limits, tuning) {
        Health::Well if monitor.in_the_way_at.is_some_and(|at| at.elapsed() < GIVE_WAY_FOR) => {
            Health::InTheWay
        }
        health => health,
    })
}

/// Anything but a plain yes stops the work. The answer is never shown, since it may be a row's value.
pub(super) async fn job_health(db: &mut Db, job: &Job) -> Result<Option<String>> {
    let Some(query) = &job.policy.health_query else { return Ok(None) };
    db.begin(Transaction::Snapshot).await?;
    let answer = db.text(query).await;
    db.rollback().await;
    Ok(match answer {
        Ok(answer) if matches!(answer.as_str(), "1" | "t") => None,
        Ok(_) => Some("the job's health_query is not true".to_owned()),
        Err(error) => Some(format!("the job's health_query fails: {}", classify(&error))),
    })
}

/// Why a run that began now would wait.
pub async fn ailment(db: &mut Db, job: &Job) -> Result<Option<String>> {
    match server_health(db, Tuning::default()).await? {
        Health::Unwell(reason) => Ok(Some(reason)),
        _ => job_health(db, job).await,
    }
}
