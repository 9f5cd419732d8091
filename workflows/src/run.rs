//! A run's life: start, pause, wait for a person, cancel, continue as new, end.

use std::time::Duration;

use drumlin_proto::{
    Action, Baton, Checkpoint, FaultKind, Outcome, Progress, Run, Segment, SegmentInput, State, Tally,
};
use temporalio_common::MemoValues;
use temporalio_common::error::ApplicationFailure;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ContinueAsNewOptions, MemoValue, SyncWorkflowContext, WaitConditionOptions, WorkflowCancellationToken,
    WorkflowContext, WorkflowContextView, WorkflowResult,
};

use crate::archive::archive;
use crate::backfill::backfill;
use crate::restore::restore;
use crate::steps::{self, Stop, clean_up, work};

/// The memo that holds the run's [`Progress`], so that reading it needs no worker.
pub const PROGRESS_MEMO: &str = "progress";

const MOST_HISTORY_EVENTS: u32 = 2_000;
/// How often a waiting run looks whether the cause has been mended.
const RECHECK: Duration = Duration::from_secs(60);
const SETTLED_SHOWN: usize = 8;

#[workflow]
pub struct RunWorkflow {
    pub(crate) input: Run,
    pub(crate) checkpoint: Checkpoint,
    pub(crate) progress: Progress,
    /// Cancelled to end the current spell of work.
    pub(crate) interrupt: WorkflowCancellationToken,
    /// Cancelled to end a wait for the API.
    pub(crate) nudge: WorkflowCancellationToken,
    pub(crate) copying: bool,
    pub(crate) busy_lanes: usize,
}

pub(crate) type Context = WorkflowContext<RunWorkflow>;

#[workflow_methods]
impl RunWorkflow {
    #[init]
    fn new(_ctx: &WorkflowContextView, mut input: Run) -> Self {
        let mut checkpoint = input.checkpoint.take().unwrap_or_default();
        let progress = checkpoint.progress.take().unwrap_or_default();
        let interrupt = WorkflowCancellationToken::new();
        Self {
            input,
            checkpoint,
            progress,
            nudge: interrupt.child_token(),
            interrupt,
            copying: false,
            busy_lanes: 0,
        }
    }

    #[run(name = "drumlin.run")]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<Progress> {
        begin(ctx);
        loop {
            match ctx.state(|run| run.progress.clone()) {
                ended if matches!(ended.state(), State::Done | State::Cancelled) => return Ok(ended),
                failed if failed.state() == State::Failed => {
                    return Err(ApplicationFailure::non_retryable(failed.fault.unwrap_or_default()).into());
                }
                _ if history_is_long(ctx) => {
                    // Otherwise the run would show no progress until a worker takes up its next history.
                    let mut memo = MemoValues::new();
                    memo.insert(PROGRESS_MEMO, ctx.state(Self::shown));
                    let options = ContinueAsNewOptions::builder().memo(memo).build();
                    ctx.continue_as_new(ctx.state(Self::carried_over), options)?;
                }
                idle if matches!(idle.state(), State::Paused | State::Waiting) => rest(ctx).await,
                _ => spell(ctx).await,
            }
            ctx.publish();
        }
    }

    /// Settles the open segments and stops until `resume`.
    #[signal(name = "pause")]
    pub fn pause(&mut self, ctx: &mut SyncWorkflowContext<Self>, _input: ()) {
        match self.progress.state() {
            State::Running => self.change_to(State::Pausing),
            State::Waiting => self.change_to(State::Paused),
            _ => {}
        }
        self.acknowledge(ctx);
    }

    /// Goes on with the tables that a person last confirmed.
    #[signal(name = "resume")]
    pub fn resume(&mut self, ctx: &mut SyncWorkflowContext<Self>, _input: ()) {
        self.go_on(ctx);
    }

    /// Resumes for a person who has seen the plan, and so accepts the table tree as it is now.
    #[signal(name = "confirm")]
    pub fn confirm(&mut self, ctx: &mut SyncWorkflowContext<Self>, _input: ()) {
        // A run at work has steps that go by the old list.
        if self.progress.state() != State::Running {
            self.checkpoint.tables.clear();
        }
        self.go_on(ctx);
    }

    /// Settles the open segments and ends the run, as Temporal's own cancellation does.
    #[signal(name = "cancel")]
    pub fn cancel(&mut self, ctx: &mut SyncWorkflowContext<Self>, _input: ()) {
        self.change_to(State::Cancelling);
        self.acknowledge(ctx);
    }

    /// From another run, which has finished its turn at the API that both call.
    #[signal(name = "your_turn")]
    pub fn your_turn(&mut self, _ctx: &mut SyncWorkflowContext<Self>, baton: Baton) {
        self.checkpoint.baton = Some(baton);
        self.nudge.cancel();
    }
}

impl RunWorkflow {
    fn go_on(&mut self, ctx: &SyncWorkflowContext<Self>) {
        if matches!(self.progress.state(), State::Pausing | State::Paused | State::Waiting) {
            self.change_to(State::Running);
            self.progress.fault = None;
        }
        self.acknowledge(ctx);
    }

    fn change_to(&mut self, state: State) {
        self.progress.set_state(state);
        self.interrupt.cancel();
    }

    fn acknowledge(&mut self, ctx: &SyncWorkflowContext<Self>) {
        self.progress.signals += 1;
        ctx.upsert_memo(self.memo()).expect("progress serializes");
    }

    fn shown(&self) -> Progress {
        let Run { action, definition, as_of, limit, .. } = self.input.clone();
        Progress { action, definition, as_of, limit, ..self.progress.clone() }
    }

    fn memo(&self) -> [(&'static str, Option<MemoValue>); 1] {
        [(PROGRESS_MEMO, Some(MemoValue::new(self.shown())))]
    }

    fn carried_over(&self) -> Run {
        let checkpoint = Checkpoint { progress: Some(self.progress.clone()), ..self.checkpoint.clone() };
        Run { checkpoint: Some(checkpoint), ..self.input.clone() }
    }
}

fn begin(ctx: &Context) {
    let (id, now) = (ctx.run_id().to_owned(), ctx.workflow_time());
    ctx.state_mut(|run| {
        if run.input.id.is_empty() {
            run.input.id = id;
        }
        if let (true, Some(Ok(now))) = (run.input.as_of.is_empty(), now.map(jiff::Timestamp::try_from)) {
            run.input.as_of = now.to_string();
        }
    });
    ctx.publish();
}

/// Works until the job is done or something interrupts it, and leaves no segment open.
async fn spell(ctx: &Context) {
    let interrupt = ctx.cancellation_token().child_token();
    let running = ctx.state_mut(|run| {
        run.interrupt = interrupt;
        run.progress.fault = None;
        run.progress.state() == State::Running
    });
    let done = running && discover_and_work(ctx).await.unwrap_or_else(|stop| ctx.stop(stop));
    if !done && !ctx.state(|run| run.interrupt.is_cancelled()) && running {
        return; // Only the history is full; the run keeps its tables.
    }
    let input = ctx.state(|run| Run { is_done: done, ..run.input.clone() });
    let released = clean_up(ctx, steps::ReleaseStep, input, "the tables").await;
    let released =
        released.map(|recovered| ctx.record(None, recovered)).map_err(|stop| ctx.stop(stop)).is_ok();
    let cancelled = ctx.cancellation_token().is_cancelled();
    ctx.state_mut(|run| {
        let fault = run.progress.fault.as_ref().map(|fault| fault.kind());
        let cancelled = cancelled || run.progress.state() == State::Cancelling;
        run.progress.set_state(match (run.progress.state(), fault) {
            _ if done && released => State::Done,
            _ if cancelled && released => State::Cancelled,
            // Whatever is still open is in the ledger, where the next run finds it.
            _ if cancelled => State::Failed,
            (_, Some(FaultKind::Inexact)) => State::Failed,
            (State::Pausing, _) => State::Paused,
            (_, Some(_)) => State::Waiting,
            (state, None) => state,
        });
    });
}

async fn discover_and_work(ctx: &Context) -> Result<bool, Stop> {
    let found = work(ctx, steps::DiscoverStep, ctx.state(|run| run.input.clone()), "the tree").await?;
    let action = ctx.state_mut(|run| {
        let checkpoint = &mut run.checkpoint;
        if !checkpoint.discovered {
            checkpoint.discovered = true;
            checkpoint.todo = found.stretches;
            run.progress.estimated_rows = found.estimated_rows;
            run.input.definition = found.definition;
            run.input.afresh = false;
        }
        if checkpoint.tables.is_empty() {
            checkpoint.tables = found.tables;
        }
        checkpoint.sequence = found.sequence;
        if found.is_backfill {
            run.input.set_action(Action::Backfill);
        }
        run.input.action()
    });
    ctx.record(None, found.recovered.unwrap_or_default());
    match action {
        Action::Archive => Ok(archive(ctx).await),
        Action::Restore => restore(ctx).await,
        Action::Backfill => backfill(ctx, &found.api).await,
    }
}

/// Sleeps until a signal; a waiting run also tries again by itself.
async fn rest(ctx: &Context) {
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
        State::Waiting => run.progress.set_state(State::Running),
        _ => {}
    });
}

fn history_is_long(ctx: &Context) -> bool {
    // A request to cancel does not carry over to the next history.
    !ctx.cancellation_token().is_cancelled()
        && (ctx.history_length() > MOST_HISTORY_EVENTS || ctx.continue_as_new_suggested())
}

/// What every kind of run does between its steps.
pub(crate) trait RunContext {
    fn publish(&self);
    /// Adds to the run's totals.
    fn record(&self, settled: Option<&Segment>, tally: Tally);
    /// Ends the spell of work for all lanes. Returns false, for "not done".
    fn stop(&self, stop: Stop) -> bool;
    /// No new segment should start.
    fn should_yield(&self) -> bool;
    fn input_for(&self, segment: &Segment) -> SegmentInput;
    async fn settle(&self, segment: &Segment) -> Result<Outcome, Stop>;
    /// Waits for the time to pass, or for an interruption.
    async fn sleep(&self, duration: Duration);
    async fn until(&self, condition: impl FnMut(&RunWorkflow) -> bool);
}

impl RunContext for Context {
    fn publish(&self) {
        self.upsert_memo(self.state(RunWorkflow::memo)).expect("progress serializes");
    }

    fn record(&self, settled: Option<&Segment>, tally: Tally) {
        self.state_mut(|run| {
            let progress = &mut run.progress;
            let total = progress.tally.get_or_insert_default();
            // A backfill's steps give the whole run's rows, from the ledger.
            if run.input.action() == Action::Backfill && !tally.rows.is_empty() {
                total.rows.clear();
            }
            total.add(tally);
            progress.settled.extend(settled.map(|segment| segment.id.clone()));
            progress.settled.drain(..progress.settled.len().saturating_sub(SETTLED_SHOWN));
        });
        self.publish();
    }

    fn stop(&self, stop: Stop) -> bool {
        let interrupt = self.state_mut(|run| {
            if let Stop::Fault(fault) = stop {
                run.progress.fault.get_or_insert(fault);
            }
            run.interrupt.clone()
        });
        interrupt.cancel();
        false
    }

    fn should_yield(&self) -> bool {
        self.state(|run| run.interrupt.is_cancelled()) || history_is_long(self)
    }

    fn input_for(&self, segment: &Segment) -> SegmentInput {
        SegmentInput { run: Some(self.state(|run| run.input.clone())), segment: Some(segment.clone()) }
    }

    async fn settle(&self, segment: &Segment) -> Result<Outcome, Stop> {
        clean_up(self, steps::SettleStep, self.input_for(segment), &segment.id).await
    }

    async fn sleep(&self, duration: Duration) {
        crate::timer::sleep(self, duration, &self.state(|run| run.interrupt.clone())).await;
    }

    async fn until(&self, condition: impl FnMut(&RunWorkflow) -> bool) {
        let never =
            WaitConditionOptions::builder().cancellation_token(WorkflowCancellationToken::new()).build();
        self.wait_condition_with_options(condition, never).await.ok();
    }
}
