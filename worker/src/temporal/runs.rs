//! A job's run, as Temporal's client sees it. Reading it needs no worker.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use drumlin_proto::{FaultKind, Progress, Pulse, Run, State};
use drumlin_workflows::{PROGRESS_MEMO, RunWorkflow, TurnWorkflow};
use temporalio_client::errors::{WorkflowInteractionError, WorkflowStartError};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{Client, NamespacedClient, WorkflowHandle, WorkflowStartOptions};
use temporalio_common::MemoValues;
use temporalio_common::protos::temporal::api::enums::v1::{
    PendingActivityState, TaskQueueType, WorkflowExecutionStatus,
};
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflow::v1::PendingActivityInfo;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeTaskQueueRequest;

use super::{Role, Temporal};

/// A live worker asks for work again at least once a minute.
const POLL_INTERVAL: Duration = Duration::from_secs(70);

/// A job's workflow id, and its task queue. One queue for each job keeps a worker from taking
/// the steps of a job that is in another file.
pub(super) fn name_of(job: &str) -> String {
    format!("drumlin/{job}")
}

#[derive(Clone, Copy)]
pub enum Signal {
    Pause,
    Resume,
    /// Resume, after a person has seen the plan.
    Confirm,
    Cancel,
}

#[derive(Clone)]
pub struct Status {
    pub progress: Progress,
    pub is_open: bool,
    /// Rows moved in segments that are not settled yet.
    pub in_flight: u64,
    pub steps: Vec<String>,
    /// Rows that a backfill's steps have dealt with, written or not.
    taken: u64,
    /// Why a running run makes no progress.
    pub delay: Option<String>,
    pub elapsed: Duration,
}

impl Status {
    pub fn rows(&self) -> u64 {
        self.taken.max(self.in_flight + self.progress.tally.as_ref().map_or(0, |tally| tally.total_rows()))
    }
}

pub struct Runs {
    client: Client,
    job: String,
}

impl Temporal {
    pub fn runs_of(&self, job: &str) -> Runs {
        Runs { client: self.client.clone(), job: job.to_owned() }
    }
}

impl Runs {
    fn handle(&self) -> WorkflowHandle<Client, RunWorkflow> {
        self.client.get_workflow_handle(name_of(&self.job))
    }

    /// The open run, or else the last that Temporal remembers.
    pub async fn latest(&self) -> Result<Option<Status>> {
        let description = match self.handle().describe(Default::default()).await {
            Err(WorkflowInteractionError::NotFound(_)) => return Ok(None),
            description => description.context("cannot ask Temporal about the run")?,
        };
        let mut progress: Progress = description.memo().get(PROGRESS_MEMO)?.unwrap_or_default();
        let raw = description.raw();
        let status = raw.workflow_execution_info.as_ref().map(|info| info.status()).unwrap_or_default();
        let is_open =
            matches!(status, WorkflowExecutionStatus::Running | WorkflowExecutionStatus::ContinuedAsNew);
        if !is_open && !matches!(progress.state(), State::Done | State::Cancelled | State::Failed) {
            progress.set_state(State::Failed);
            progress.fault = Some(
                FaultKind::Blocked.because("the run was terminated; the next run settles what it left open"),
            );
        }
        let mut pending = if is_open { raw.pending_activities.clone() } else { Vec::new() };
        // A backfill's calls are made in a child workflow, its turn at the API.
        for child in raw.pending_children.iter().filter(|child| is_open && !child.run_id.is_empty()) {
            let turn = self
                .client
                .get_workflow_handle::<TurnWorkflow>(&child.workflow_id)
                .describe(Default::default())
                .await;
            pending.extend(turn.map(|turn| turn.into_raw().pending_activities).unwrap_or_default());
        }
        let pulses: Vec<_> = pending
            .iter()
            .filter_map(pulse)
            .filter(|pulse| !progress.settled.contains(&pulse.segment))
            .collect();
        let waiting = pending.iter().filter(|step| step.state() == PendingActivityState::Scheduled);
        let retries = waiting.filter_map(|step| {
            Some(format!("{} is tried again: {}", step_name(step), step.last_failure.as_ref()?.message))
        });
        let notes = pulses
            .iter()
            .map(|pulse| &pulse.note)
            .chain([&progress.note])
            .filter(|note| is_open && !note.is_empty());
        let delay = retries.chain(notes.cloned()).next();
        let started =
            progress.as_of.parse::<jiff::Timestamp>().ok().map(SystemTime::from).or(description.start_time());
        let ended = description.close_time().filter(|_| !is_open).unwrap_or_else(SystemTime::now);
        Ok(Some(Status {
            in_flight: pulses.iter().map(|pulse| pulse.moved).sum(),
            taken: pulses.iter().map(|pulse| pulse.total).max().unwrap_or(0),
            steps: pending.iter().map(step_name).collect(),
            delay,
            elapsed: started.and_then(|started| ended.duration_since(started).ok()).unwrap_or_default(),
            progress,
            is_open,
        }))
    }

    pub async fn open(&self) -> Result<Option<Status>> {
        Ok(self.latest().await?.filter(|status| status.is_open))
    }

    /// False if a run is open already.
    pub async fn start(&self, run: Run) -> Result<bool> {
        let mut memo = MemoValues::new();
        let Run { action, definition, as_of, limit, .. } = run.clone();
        memo.insert(PROGRESS_MEMO, Progress { action, definition, as_of, limit, ..Progress::default() });
        let options = WorkflowStartOptions::new(name_of(&self.job), name_of(&self.job))
            .memo(memo)
            .task_timeout(Duration::from_secs(8))
            .build();
        match self.client.start_workflow(RunWorkflow::run, run, options).await {
            Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(false),
            started => started.map(|_| true).context("cannot start the run in Temporal"),
        }
    }

    /// Does nothing if the run has just ended.
    pub async fn signal(&self, signal: Signal) -> Result<()> {
        let handle = self.handle();
        let sent = match signal {
            Signal::Pause => handle.signal(RunWorkflow::pause, (), Default::default()).await,
            Signal::Resume => handle.signal(RunWorkflow::resume, (), Default::default()).await,
            Signal::Confirm => handle.signal(RunWorkflow::confirm, (), Default::default()).await,
            Signal::Cancel => handle.signal(RunWorkflow::cancel, (), Default::default()).await,
        };
        match sent {
            Err(WorkflowInteractionError::NotFound(_)) => Ok(()),
            sent => sent.context("cannot signal the run in Temporal"),
        }
    }

    /// Waits for the run to end. False if it ended badly, or Temporal cannot be reached.
    pub async fn ended(&self) -> bool {
        self.handle().get_result(Default::default()).await.is_ok()
    }

    /// Whether a worker has asked for the job's work lately. A dead one counts for a minute more.
    pub async fn is_polled_by(&self, role: Option<Role>) -> Result<bool> {
        let request = DescribeTaskQueueRequest {
            namespace: self.client.namespace(),
            task_queue: Some(TaskQueue { name: name_of(&self.job), ..TaskQueue::default() }),
            task_queue_type: TaskQueueType::Activity.into(),
            ..DescribeTaskQueueRequest::default()
        };
        let pollers =
            self.client.clone().describe_task_queue(request.into_request()).await?.into_inner().pollers;
        Ok(pollers.into_iter().any(|poller| {
            let idle =
                poller.last_access_time.and_then(|time| SystemTime::try_from(time).ok()?.elapsed().ok());
            role.is_none_or(|role| poller.identity.starts_with(role.prefix()))
                && idle.unwrap_or_default() < POLL_INTERVAL
        }))
    }
}

fn step_name(step: &PendingActivityInfo) -> String {
    step.activity_type.as_ref().and_then(|kind| kind.name.rsplit('.').next()).unwrap_or_default().to_owned()
}

fn pulse(step: &PendingActivityInfo) -> Option<Pulse> {
    serde_json::from_slice(&step.heartbeat_details.as_ref()?.payloads.first()?.data).ok()
}
