//! Stays with a run, and works on it where no worker does.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_activities::{Activities, Job};
use drumlin_proto::{FaultKind, State};

use crate::cli::Exit;
use crate::interrupt;
use crate::show::{Meter, Report};
use crate::temporal::{Hosted, Part, Role, Runs, Signal, Status, Temporal};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LOOK_FOR_ANSWER_EVERY: Duration = Duration::from_millis(50);
const LOOK_FOR_WORKERS_EVERY: Duration = Duration::from_secs(5);
/// A live worker handles a signal well within this.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

const GONE: &str = "Temporal no longer knows the run";

pub struct Follower<'a> {
    job: &'a Job,
    temporal: &'a Temporal,
    pub runs: Runs,
    workflows: Vec<Hosted>,
    activities: Option<Hosted>,
}

impl<'a> Follower<'a> {
    pub async fn new(job: &'a Job, temporal: &'a Temporal) -> Result<Self> {
        Ok(Self {
            job,
            temporal,
            runs: temporal.find_runs_of(job).await?,
            workflows: Vec::new(),
            activities: None,
        })
    }

    pub async fn open_run(&self) -> Result<Status> {
        let none = || format!("job `{0}` has no open run; start one with `drumlin run {0}`", self.job.name);
        Ok(self.runs.open().await?.ok_or_else(|| FaultKind::Usage.because(none()))?)
    }

    /// Fails unless a worker that stays is polling for the job.
    pub async fn ensure_worker(&self, otherwise: &str) -> Result<()> {
        if self.runs.is_polled_by(Some(Role::Dedicated)).await? {
            return Ok(());
        }
        let advice = match self.runs.is_hosted {
            true if let Some(region) = self.job.region() => {
                format!("start one with `drumlin worker --task-queue {region}`")
            }
            true => format!("start the program that hosts it on task queue `{}`", self.runs.task_queue),
            false => format!("start one with `drumlin worker`{otherwise}"),
        };
        Err(FaultKind::Blocked
            .because(format!("no worker is polling for `{}`; {advice}", self.job.name))
            .into())
    }

    /// On another program's queue, this command would take that program's own work.
    fn may_host(&self) -> bool {
        !self.runs.is_hosted
    }

    /// No worker answered, so this command stepped in.
    pub fn is_hosting(&self) -> bool {
        !self.workflows.is_empty()
    }

    fn host_workflow(&mut self) {
        if self.workflows.is_empty() && self.may_host() {
            // An API that cannot be named is the steps' to report.
            let parts =
                Part::turns_of(self.job).ok().flatten().map(Part::Turns).into_iter().chain([Part::Workflow]);
            self.workflows =
                parts.map(|part| self.temporal.host(&self.runs.task_queue, part, Role::Command)).collect();
        }
    }

    pub fn host(&mut self) {
        if !self.may_host() {
            return;
        }
        self.host_workflow();
        let activities =
            || Part::Activities(Activities::new([self.job.whole_fleet().unwrap_or(self.job.clone())]));
        self.activities
            .get_or_insert_with(|| self.temporal.host(&self.runs.task_queue, activities(), Role::Command));
    }

    fn check_workers(&mut self) -> Result<()> {
        self.workflows
            .iter_mut()
            .chain(&mut self.activities)
            .try_for_each(|hosted| hosted.ended.try_recv().unwrap_or(Ok(())))
    }

    async fn status(&mut self) -> Result<Status> {
        self.check_workers()?;
        self.runs.latest().await?.context(GONE)
    }

    /// Sends a signal and waits until the workflow has handled it. No step runs here before that.
    pub async fn signal(&mut self, signal: Signal) -> Result<Status> {
        let handled = self.status().await?.progress.signals;
        self.runs.signal(signal).await?;
        if !self.may_host() {
            self.ensure_worker("").await.context("the signal is sent, and will be acted on later")?;
        }
        let patience = if self.runs.is_polled_by(None).await? { ANSWER_WITHIN } else { Duration::ZERO };
        let sent = Instant::now();
        loop {
            let status = self.status().await?;
            if status.progress.signals > handled || !status.is_open {
                return Ok(status);
            }
            if sent.elapsed() >= patience {
                self.host_workflow();
            }
            tokio::time::sleep(LOOK_FOR_ANSWER_EVERY).await;
        }
    }

    /// Signals, and stays until the run has settled its segments and stopped.
    pub async fn stop(&mut self, signal: Signal) -> Result<Status> {
        self.signal(signal).await?;
        if self.is_hosting() {
            self.host();
        }
        self.watch(
            &mut Meter::hidden(),
            LOOK_FOR_ANSWER_EVERY,
            |state| !matches!(state, State::Pausing | State::Cancelling),
            false,
        )
        .await
    }

    /// Shows the run until it ends or needs a person. Ctrl-C pauses it.
    pub async fn follow(&mut self) -> Result<(Report, Exit)> {
        if let Some(ui) = self.temporal.ui() {
            eprintln!("Temporal UI: {ui}");
        }
        let mut meter = Meter::new();
        let watched = tokio::select! {
            status = self.watch(&mut meter, LOOK_EVERY, |state| state == State::Waiting, true) => Some(status?),
            _ = interrupt::handle_next() => None,
        };
        drop(meter);
        let status = match watched {
            Some(status) => status,
            None => {
                eprintln!(
                    "Pausing, once what has moved is settled. Ctrl-C again leaves at once, which is safe too."
                );
                self.stop(Signal::Pause).await?
            }
        };
        let report = Report::new(self.job, Some(&status));
        let exit = match status.progress.state() {
            State::Done => Exit::Done,
            State::Paused => Exit::Interrupted,
            _ => status.progress.fault.as_ref().map_or(Exit::Failed, |fault| fault.kind().into()),
        };
        if status.is_open {
            let (go_on, cancel) = (report.command(), report.command_to("cancel"));
            eprintln!("The run is {}. Go on with `{go_on}`, or end it with `{cancel}`.", report.state);
        }
        Ok((report, exit))
    }

    /// With `step_in`, only `drumlin worker` is relied on: another command may leave at any time.
    async fn watch(
        &mut self,
        meter: &mut Meter,
        every: Duration,
        until: impl Fn(State) -> bool,
        step_in: bool,
    ) -> Result<Status> {
        let mut looked_for_workers = None::<Instant>;
        loop {
            if self.activities.is_none()
                && looked_for_workers.is_none_or(|at| at.elapsed() > LOOK_FOR_WORKERS_EVERY)
            {
                looked_for_workers = Some(Instant::now());
                if self
                    .runs
                    .is_polled_by(step_in.then_some(Role::Dedicated))
                    .await
                    .is_ok_and(|polled| !polled)
                {
                    self.host();
                }
            }
            match self.runs.latest().await {
                Ok(Some(status)) if status.is_open && !until(status.progress.state()) => meter.show(&status),
                Ok(status) => return status.context(GONE),
                // An outage of Temporal never ends a run.
                Err(error) => meter.note(&format!("{error:#}; trying again")),
            }
            self.check_workers()?;
            let started = Instant::now();
            if tokio::time::timeout(every, self.runs.ended()).await.is_ok_and(|ended| !ended) {
                tokio::time::sleep(every.saturating_sub(started.elapsed())).await;
            }
        }
    }
}
