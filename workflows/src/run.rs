//! A run's life: start, pause, wait for a person, cancel, continue as new, end.

use std::time::Duration;

use drumlin_proto::{Baton, Checkpoint, Progress, Pulse, Run, State, Terms, Tuning, agree};
use serde::de::DeserializeOwned;
use temporalio_common::MemoValues;
use temporalio_common::data_converters::RawValue;
use temporalio_common::error::ApplicationFailure;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ContinueAsNewOptions, RetryPolicy, SyncWorkflowContext, WorkflowCancellationToken, WorkflowContext,
    WorkflowContextView, WorkflowResult,
};

use crate::PROGRESS_MEMO;
use crate::context::{Context, MOST_HISTORY_EVENTS, RunContext};
use crate::gate;
use crate::spell::spell;
use crate::steps::{ReportStep, options};

/// How often a waiting run looks whether the cause has been mended.
const RECHECK: Duration = Duration::from_secs(60);
/// A run ends even if its report cannot be kept.
const TRIES_TO_REPORT: u32 = 4;

#[workflow]
#[derive(Default)]
pub struct RunWorkflow {
    pub(crate) input: Run,
    pub(crate) checkpoint: Checkpoint,
    pub(crate) progress: Progress,
    pub(crate) terms: Terms,
    /// Cancelled to end the current spell of work.
    pub(crate) interrupt: WorkflowCancellationToken,
    /// Cancelled to end a wait for the API.
    pub(crate) nudge: WorkflowCancellationToken,
    pub(crate) copying: bool,
    pub(crate) busy_lanes: usize,
    /// Rows that are archived, or in segments on their way to being so.
    pub(crate) rows_cleared: u64,
    /// These are only for showing the run.
    pub(crate) steps: Vec<String>,
    pub(crate) pulse: Option<Pulse>,
    pub(crate) indexed_state: Option<State>,
    pub(crate) misunderstood: &'static str,
}

/// People type the input of signals, and one that failed to parse would fail the workflow. So each takes any.
#[workflow_methods]
impl RunWorkflow {
    #[init]
    fn new(_ctx: &WorkflowContextView, mut input: Run) -> Self {
        let mut checkpoint = input.checkpoint.take().unwrap_or_default();
        let progress = checkpoint.progress.take().unwrap_or_default();
        let terms = checkpoint.terms.take().unwrap_or_default();
        Self { input, checkpoint, progress, terms, ..Self::default() }
    }

    #[run(name = "drumlin.run")]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<Progress> {
        begin(ctx);
        loop {
            match ctx.state(|run| run.progress.state()) {
                state if state.is_final() => return end(ctx).await,
                _ if ctx.history_is_long() => {
                    // Otherwise the run would show no progress until a worker takes up its next history.
                    let mut memo = MemoValues::new();
                    memo.insert(PROGRESS_MEMO, ctx.state(Self::shown));
                    let options = ContinueAsNewOptions::builder().memo(memo).build();
                    ctx.continue_as_new(ctx.state(Self::carried_over), options)?;
                }
                State::Paused | State::Waiting => rest(ctx).await,
                _ => {
                    ctx.publish();
                    spell(ctx).await;
                }
            }
        }
    }

    /// Settles the open segments and stops until `resume`.
    #[signal(name = "pause")]
    pub fn pause(&mut self, ctx: &mut SyncWorkflowContext<Self>, _input: RawValue) {
        match self.progress.state() {
            State::Running => self.change_to(State::Pausing),
            // A shard that waits tries again by itself, and must be paused too.
            State::Waiting if self.progress.is_fleet => self.change_to(State::Pausing),
            State::Waiting => self.change_to(State::Paused),
            _ => {}
        }
        self.acknowledge(ctx);
    }

    #[signal(name = "resume")]
    pub fn resume(&mut self, ctx: &mut SyncWorkflowContext<Self>, _input: RawValue) {
        self.go_on();
        self.acknowledge(ctx);
    }

    /// From `drumlin run`: resumes for a person who has seen the plan, with its tables and safeguards.
    #[signal(name = "drumlin.confirm")]
    pub fn confirm(&mut self, ctx: &mut SyncWorkflowContext<Self>, seen: Run) {
        self.checkpoint.tables.extend(seen.checkpoint.unwrap_or_default().tables);
        self.checkpoint.tables.sort();
        self.checkpoint.tables.dedup();
        self.checkpoint.gate.take_if(|gate| gate.name == gate::TREE);
        if self.input.safeguards != seen.safeguards {
            (self.input.safeguards, self.checkpoint.gate) = (seen.safeguards, None);
            self.interrupt.cancel();
        }
        self.go_on();
        self.acknowledge(ctx);
    }

    /// Opens the gate that the run waits at, if the input is its name.
    #[signal(name = "approve")]
    pub fn approve(&mut self, ctx: &mut SyncWorkflowContext<Self>, input: RawValue) {
        let is_open = typed::<String>(&input).is_some_and(|name| self.open(&name));
        self.misunderstood =
            if is_open { "" } else { "`approve` takes the gate that the run waits at, in quotes" };
        self.acknowledge(ctx);
    }

    /// Takes a [`Tuning`], and starts the steps again with it.
    #[signal(name = "tune")]
    pub fn tune(&mut self, ctx: &mut SyncWorkflowContext<Self>, input: RawValue) {
        self.misunderstood = "`tune` takes an object such as {\"rows_per_second\": 1000}";
        if let Some(tuning) = typed::<Tuning>(&input).filter(|tuning| *tuning != Tuning::default()) {
            self.input.tuning = Some(tuning.over(self.input.tuning.unwrap_or_default()));
            self.misunderstood = "";
            self.for_each_server(|server| server.must_tune = true);
            self.interrupt.cancel();
        }
        self.acknowledge(ctx);
    }

    /// Settles the open segments and ends the run, as Temporal's own cancellation does.
    #[signal(name = "cancel")]
    pub fn cancel(&mut self, ctx: &mut SyncWorkflowContext<Self>, _input: RawValue) {
        if !self.progress.state().is_final() {
            self.change_to(State::Cancelling);
        }
        self.acknowledge(ctx);
    }

    /// From the job's schedule, which has found a fleet's run open: shards that are done need not wait for the rest.
    #[signal(name = "drumlin.again")]
    pub fn again(&mut self, _ctx: &mut SyncWorkflowContext<Self>, due: Run) {
        let (ours, theirs) = (&self.input.definition, &due.definition);
        let is_same = ours.keys().chain(theirs.keys()).all(|key| agree(key, ours, theirs));
        if is_same
            && due.action == self.input.action
            && matches!(self.progress.state(), State::Running | State::Waiting)
        {
            // A new cutoff needs a new approval.
            self.checkpoint.approved.clear();
            self.for_each_server(|server| {
                if server.queued.is_empty() {
                    (server.is_listed, server.as_of) = (false, due.as_of.clone());
                    server.open.values_mut().for_each(|run| run.runs_again = true);
                }
            });
        }
    }

    /// From a step, which says why it waits, or how far it has come.
    #[signal(name = "drumlin.pulse")]
    pub fn pulse(&mut self, ctx: &mut SyncWorkflowContext<Self>, pulse: Pulse) {
        self.pulse = Some(pulse);
        ctx.set_current_details(self.summary(ctx.workflow_time()));
        // A step that is held up for days sends many.
        if ctx.history_length() > 2 * MOST_HISTORY_EVENTS {
            self.interrupt.cancel();
        }
    }

    /// From another run, which has finished its turn at the API that both call.
    #[signal(name = "drumlin.your_turn")]
    pub fn your_turn(&mut self, _ctx: &mut SyncWorkflowContext<Self>, baton: Baton) {
        self.checkpoint.baton = Some(baton);
        self.nudge.cancel();
    }
}

impl RunWorkflow {
    pub(crate) fn has_approved(&self, gate: &str) -> bool {
        self.checkpoint.approved.iter().any(|approved| approved == gate)
    }

    /// 0 if the job has no cap, or a person has lifted it.
    pub(crate) fn max_rows(&self) -> u64 {
        if self.has_approved(gate::CAP) { 0 } else { self.terms.max_rows }
    }

    fn open(&mut self, name: &str) -> bool {
        let Some(gate) = self.checkpoint.gate.take_if(|gate| gate.name == name) else { return false };
        match name {
            gate::TREE => self.checkpoint.tables.extend(gate.tables),
            _ => self.checkpoint.approved.push(gate.name),
        }
        true
    }

    fn go_on(&mut self) {
        self.for_each_server(|server| server.must_confirm = true);
        if matches!(self.progress.state(), State::Pausing | State::Paused | State::Waiting) {
            self.change_to(State::Running);
            self.progress.fault = None;
        }
    }

    fn change_to(&mut self, state: State) {
        self.progress.set_state(state);
        self.interrupt.cancel();
    }

    fn acknowledge(&mut self, ctx: &SyncWorkflowContext<Self>) {
        self.progress.signals += 1;
        ctx.upsert_memo(self.memo()).expect("progress serializes");
        ctx.set_current_details(self.summary(ctx.workflow_time()));
    }

    fn carried_over(&self) -> Run {
        let (progress, terms) = (Some(self.progress.clone()), Some(self.terms.clone()));
        Run {
            checkpoint: Some(Checkpoint { progress, terms, ..self.checkpoint.clone() }),
            ..self.input.clone()
        }
    }
}

fn typed<T: DeserializeOwned>(input: &RawValue) -> Option<T> {
    serde_json::from_slice(&input.payloads.first()?.data).ok()
}

pub(crate) fn timestamp<W>(ctx: &WorkflowContext<W>) -> String {
    let now = ctx.workflow_time().and_then(|now| jiff::Timestamp::try_from(now).ok());
    now.unwrap_or_default().to_string()
}

fn begin(ctx: &Context) {
    let (id, workflow_id, now) = (ctx.run_id().to_owned(), ctx.workflow_id().to_owned(), timestamp(ctx));
    ctx.state_mut(|run| {
        run.input.workflow_id = workflow_id;
        if run.input.id.is_empty() {
            run.input.id = id;
        }
        if run.input.as_of.is_empty() {
            run.input.as_of = now;
        }
    });
}

/// Sleeps until a signal; a waiting run also tries again by itself.
async fn rest(ctx: &Context) {
    ctx.publish();
    let wake = ctx.cancellation_token().child_token();
    let state = ctx.state_mut(|run| {
        run.interrupt = wake.clone();
        run.progress.state()
    });
    match state {
        State::Waiting => ctx.sleep(RECHECK).await,
        _ => wake.cancelled().await,
    }
    let cancelled = ctx.cancellation_token().is_cancelled();
    ctx.state_mut(|run| match run.progress.state() {
        _ if cancelled => run.progress.set_state(State::Cancelling),
        State::Waiting => {
            run.progress.set_state(State::Running);
            run.progress.fault = None;
        }
        _ => {}
    });
}

/// The end is shown last, since a command that sees it may take its worker away.
async fn end(ctx: &Context) -> WorkflowResult<Progress> {
    let now = timestamp(ctx);
    let report = ctx.state_mut(|run| {
        run.progress.ended_at = now;
        run.carried_over()
    });
    let mut options = options("the report", WorkflowCancellationToken::new());
    options.retry_policy = Some(RetryPolicy::builder().maximum_attempts(TRIES_TO_REPORT).build());
    ctx.execute_activity(ReportStep, report, options).await.ok();
    ctx.publish();
    match ctx.state(RunWorkflow::shown) {
        failed if failed.state() == State::Failed => {
            Err(ApplicationFailure::non_retryable(failed.fault.unwrap_or_default()).into())
        }
        ended => Ok(ended),
    }
}
