//! How a run stands, from its memo and its steps' heartbeats. Reading it needs no worker.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use drumlin_proto::{FaultKind, Progress, Pulse, State};
use drumlin_workflows::PROGRESS_MEMO;
use jiff::Timestamp;
use temporalio_client::{Client, UntypedWorkflow, WorkflowExecutionDescription};
use temporalio_common::protos::temporal::api::enums::v1::{PendingActivityState, WorkflowExecutionStatus};
use temporalio_common::protos::temporal::api::workflow::v1::PendingActivityInfo;

#[derive(Clone, Default)]
pub struct Status {
    pub progress: Progress,
    pub is_open: bool,
    /// Rows moved in segments that are not settled yet.
    pub in_flight: u64,
    pub steps: Vec<String>,
    /// Rows that the steps of a backfill or a purge have dealt with.
    taken: u64,
    /// Why a running run makes no progress.
    pub delay: Option<String>,
    pub elapsed: Duration,
}

impl Status {
    pub fn rows(&self) -> u64 {
        self.taken.max(self.in_flight + self.progress.rows())
    }

    /// From the report that a finished run has left.
    pub fn of_report(progress: Progress) -> Self {
        let times = progress.as_of.parse::<Timestamp>().ok().zip(progress.ended_at.parse::<Timestamp>().ok());
        let elapsed =
            times.map(|(began, ended)| ended.duration_since(began).unsigned_abs()).unwrap_or_default();
        Self { progress, elapsed, ..Self::default() }
    }

    pub async fn read(client: &Client, description: WorkflowExecutionDescription) -> Result<Self> {
        let mut progress: Progress = description.memo().get(PROGRESS_MEMO)?.unwrap_or_default();
        let raw = description.raw();
        let status = raw.workflow_execution_info.as_ref().map(|info| info.status()).unwrap_or_default();
        let is_open =
            matches!(status, WorkflowExecutionStatus::Running | WorkflowExecutionStatus::ContinuedAsNew);
        if !is_open && !progress.state().is_final() {
            progress.set_state(State::Failed);
            progress.fault = Some(
                FaultKind::Blocked.because("the run was terminated; the next run settles what it left open"),
            );
        }
        let mut pending = if is_open { raw.pending_activities.clone() } else { Vec::new() };
        // A backfill's calls are made in a child workflow, its turn at the API.
        let takes_turns = is_open && !progress.is_fleet;
        for child in raw.pending_children.iter().filter(|child| takes_turns && !child.run_id.is_empty()) {
            let turn = client
                .get_workflow_handle::<UntypedWorkflow>(&child.workflow_id)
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
        let started = progress
            .as_of
            .parse::<Timestamp>()
            .and_then(SystemTime::try_from)
            .ok()
            .or(description.start_time());
        let ended = description.close_time().filter(|_| !is_open).unwrap_or_else(SystemTime::now);
        Ok(Status {
            in_flight: pulses.iter().map(|pulse| pulse.moved).sum(),
            taken: pulses.iter().map(|pulse| pulse.total).max().unwrap_or(0),
            steps: pending.iter().map(step_name).collect(),
            delay,
            elapsed: started.and_then(|started| ended.duration_since(started).ok()).unwrap_or_default(),
            progress,
            is_open,
        })
    }
}

fn step_name(step: &PendingActivityInfo) -> String {
    step.activity_type.as_ref().and_then(|kind| kind.name.rsplit('.').next()).unwrap_or_default().to_owned()
}

fn pulse(step: &PendingActivityInfo) -> Option<Pulse> {
    serde_json::from_slice(&step.heartbeat_details.as_ref()?.payloads.first()?.data).ok()
}
