//! One attempt at an activity: heartbeats, cancellation, and whether to retry.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use drumlin_proto::{Action, Fault, FaultKind, Pulse, Run};
use futures::future::BoxFuture;
use temporalio_client::UntypedWorkflow;
use temporalio_common::error::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::Activities;
use super::pulse::Teller;
use crate::job::Job;
use crate::pacing::Rate;
use crate::steps::Attempt;
use crate::{classify, failpoint, metrics};

/// Heartbeats only show that the worker lives. A hung call is ended by its own deadline.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
/// These run for months, and Temporal Cloud bills each heartbeat.
const LINGERING_HEARTBEAT_EVERY: Duration = Duration::from_secs(3);
const TIME_TO_FINISH: Duration = Duration::from_secs(5);
const VOUCH_EVERY: Duration = Duration::from_secs(1);
/// Of one kind, for one job and server. A hundred clean-ups would otherwise open a hundred connections.
const MOST_STEPS_AT_ONCE: usize = 8;
/// A step's first failures often pass at once, and are not worth telling.
const FIRST_TOLD_FAILURE: u32 = 4;

/// A job, and what its steps in this process share.
pub(super) struct Hosted {
    job: Job,
    rate: Rate,
    places: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Hosted {
    pub fn new(job: Job) -> Self {
        Self { job, rate: Rate::default(), places: Mutex::default() }
    }
}

pub(super) struct Step<'a> {
    ctx: &'a ActivityContext,
    hosted: &'a Hosted,
    /// With the run's parameters.
    pub job: Job,
    run: Run,
    draining: &'a AtomicBool,
    is_bounded: bool,
    lingers: bool,
    is_vouched_for: bool,
}

impl Activities {
    pub(super) fn step<'a>(
        &'a self,
        ctx: &'a ActivityContext,
        run: Option<Run>,
    ) -> Result<Step<'a>, ActivityError> {
        let run = run.unwrap_or_default();
        let unknown = || FaultKind::Usage.because(format!("the worker's job file has no job `{}`", run.job));
        let hosted = self.jobs.get(&run.job).ok_or_else(|| failure(unknown()))?;
        let job = hosted.job.on_any_shard(&run.shard).and_then(|job| match run.action() {
            Action::Restore => Ok(job),
            _ => job.with_params(run.params.clone()),
        });
        let job = job.map_err(|error| failure(classify(&error)))?;
        Ok(Step {
            ctx,
            hosted,
            job,
            run,
            draining: &self.draining,
            is_bounded: true,
            lingers: false,
            is_vouched_for: false,
        })
    }
}

impl Step<'_> {
    pub fn on_server(self, name: &str) -> Result<Self, ActivityError> {
        Ok(Self { job: self.job.on_server(name).map_err(|error| failure(classify(&error)))?, ..self })
    }

    /// For work that opens no connection.
    pub fn unbounded(self) -> Self {
        Self { is_bounded: false, ..self }
    }

    /// For work that lasts until it is cancelled, and then has a moment to save what it has.
    pub fn lingering(self, lingers: bool) -> Self {
        Self { lingers, ..self }
    }

    /// For work that must know whether its attempt is still the live one.
    pub fn vouched_for(self) -> Self {
        Self { is_vouched_for: true, ..self }
    }

    fn attempt(&self) -> Attempt<'_> {
        // A retry starts from the count that the last attempt reached.
        let last = self.ctx.heartbeat_details().deserialize::<Pulse>().ok().flatten().unwrap_or_default();
        Attempt {
            job: &self.job,
            run: self.run.clone(),
            number: self.ctx.info().attempt,
            pulse: Mutex::new(Pulse { total: last.total, sweep: last.sweep, ..Pulse::default() }),
            rate: &self.hosted.rate,
            healthy_at: Default::default(),
            gives_way: Default::default(),
            vouched_at: Mutex::new(Instant::now()),
            finishing: AtomicBool::new(false),
            draining: self.draining,
        }
    }

    async fn cancelled(&self, attempt: &Attempt<'_>) {
        self.ctx.cancelled().await;
        if self.lingers {
            attempt.finishing.store(true, Ordering::Relaxed);
            sleep(TIME_TO_FINISH).await;
        }
    }

    /// Keeps asking whether this attempt is still the live one. A heartbeat that fails says nothing.
    async fn keep_vouching<T>(&self, attempt: &Attempt<'_>) -> T {
        let turn = self.is_vouched_for.then(|| self.ctx.workflow_handle::<UntypedWorkflow>()).flatten();
        while let Some(turn) = &turn {
            let asked = Instant::now();
            let pending =
                turn.describe(Default::default()).await.map(|turn| turn.into_raw().pending_activities);
            if pending.is_ok_and(|pending| pending.iter().any(|step| step.attempt as u32 == attempt.number)) {
                *attempt.vouched_at.lock().expect("no panic under this lock") = asked;
            }
            sleep(VOUCH_EVERY).await;
        }
        std::future::pending().await
    }

    /// Dropping the work closes its connections, which rolls back whatever it had begun.
    pub async fn run<T>(
        self,
        work: impl for<'w> FnOnce(&'w Attempt<'w>) -> BoxFuture<'w, anyhow::Result<T>>,
    ) -> Result<T, ActivityError> {
        let attempt = &self.attempt();
        let heartbeat_every = if self.lingers { LINGERING_HEARTBEAT_EVERY } else { HEARTBEAT_EVERY };
        let (job, began) = (&self.job.name, Instant::now());
        let name = self.ctx.info().activity_type.trim_start_matches("drumlin.");
        let pulse = || attempt.pulse.lock().expect("no panic under this lock").clone();
        let earlier_note = if attempt.number > FIRST_TOLD_FAILURE { "failed" } else { "" };
        let mut teller = Teller::new(self.ctx.client(), &self.run.workflow_id, earlier_note);
        let heartbeats = async {
            loop {
                // A step learns of its cancellation from a heartbeat, so a short one has them often.
                sleep((began.elapsed() / 10).clamp(HEARTBEAT_EVERY, heartbeat_every)).await;
                self.ctx.record_heartbeat(pulse()).await.ok();
                teller.tell_if_news(pulse()).await;
            }
        };
        let work = async {
            let _place = self.places(name).acquire_many_owned(self.is_bounded.into()).await?;
            let _counted = metrics::InProgress::new(job, name);
            failpoint::hit("step.begun").await?;
            let result = tokio::select! {
                result = work(attempt) => result?,
                never = self.keep_vouching(attempt) => never,
            };
            failpoint::hit("step.done").await.map(|()| result)
        };
        let result = tokio::select! {
            result = work => result,
            () = self.cancelled(attempt) => return Err(ActivityError::cancelled()),
            never = heartbeats => never,
        };
        let (run, seconds) = (&self.run.id, began.elapsed().as_secs_f64());
        let shard = Some(&self.run.shard).filter(|shard| !shard.is_empty());
        let fault = match result {
            Ok(result) => {
                tracing::info!(job, shard, run, step = name, attempt = attempt.number, seconds, "done");
                teller.take_back().await;
                return Ok(result);
            }
            Err(error) => classify(&error),
        };
        tracing::warn!(job, shard, run, step = name, attempt = attempt.number, seconds, "{fault}");
        metrics::failed(job, name, fault.kind());
        self.ctx
            .record_heartbeat(Pulse { total: pulse().total, sweep: pulse().sweep, ..Pulse::default() })
            .await
            .ok();
        if attempt.number >= FIRST_TOLD_FAILURE && attempt.number.is_power_of_two() {
            teller.tell(Pulse { note: format!("{name} is tried again: {fault}"), ..pulse() }).await;
        }
        Err(failure(fault))
    }

    fn places(&self, name: &str) -> Arc<Semaphore> {
        let mut places = self.hosted.places.lock().expect("no panic under this lock");
        places
            .entry(format!("{name} {}", self.job.source.server_name()))
            .or_insert_with(|| Arc::new(Semaphore::new(MOST_STEPS_AT_ONCE)))
            .clone()
    }
}

fn failure(fault: Fault) -> ActivityError {
    let kind = fault.kind();
    let failure = ApplicationFailure::builder(fault).type_name(kind.as_str_name().to_owned());
    ActivityError::Application(Box::new(failure.non_retryable(kind != FaultKind::Transient).build()))
}
