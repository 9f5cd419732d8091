//! A backfill: fetch, write and verify. Where it stands is kept in the ledger, so each step says what comes next.

use std::time::Duration;

use drumlin_proto::{Baton, Filled, Stage, Turn, TurnInput, WriteInput};
use temporalio_workflow::{ChildWorkflowOptions, ChildWorkflowStartError, join};

use crate::context::{Context, RunContext};
use crate::steps::{Stop, VerifyFillStep, WriteStep, lingering, shown, work};
use crate::timer::sleep;
use crate::{RunWorkflow, TurnWorkflow, api_queue, job_queue};

/// How long a run that was handed the turn has to take it.
const HEAD_START: Duration = Duration::from_secs(2);

/// The queue is lost with a run that is terminated, so a run in it asks again this often.
const ASK_EVERY: Duration = Duration::from_secs(10);

pub(crate) async fn backfill(ctx: &Context, api: &str) -> Result<bool, Stop> {
    let run = ctx.state(|run| Some(run.input.clone()));
    let mut next = Stage::Write;
    while !ctx.should_yield() {
        next = match next {
            Stage::Fetch => fetch_and_write(ctx, api).await?,
            Stage::Write => record(
                ctx,
                work(ctx, WriteStep, WriteInput { run: run.clone(), linger: false }, "rows").await?,
            ),
            Stage::Verify => {
                record(ctx, work(ctx, VerifyFillStep, run.clone().unwrap_or_default(), "what is left").await?)
            }
            Stage::Done => break,
        };
    }
    Ok(next == Stage::Done)
}

fn record(ctx: &Context, filled: Filled) -> Stage {
    let next = filled.next();
    ctx.state_mut(|run| run.progress.tally = filled.tally);
    ctx.publish();
    next
}

/// Takes one turn at the API and writes its answers as they come, or else waits for the turn.
async fn fetch_and_write(ctx: &Context, api: &str) -> Result<Stage, Stop> {
    let (run, baton, interrupt) =
        ctx.state_mut(|run| (Some(run.input.clone()), run.checkpoint.baton.take(), run.interrupt.clone()));
    let input = TurnInput { run: run.clone(), task_queue: ctx.task_queue().to_owned(), baton };
    // Someone else's worker polls only its own queue.
    let is_hosted = ctx.task_queue() != ctx.state(|run| job_queue(&run.input.job));
    let options = ChildWorkflowOptions::builder()
        .workflow_id(api_queue(api))
        .task_queue(if is_hosted { ctx.task_queue().to_owned() } else { api_queue(api) })
        .cancellation_token(interrupt.clone())
        .build();
    let turn = match ctx.start_child_workflow(TurnWorkflow::run, input, options).await {
        Ok(turn) => turn,
        Err(ChildWorkflowStartError::StartFailed { .. }) => return Ok(wait_for_turn(ctx, api).await),
        Err(_) => return Err(Stop::Interrupted),
    };

    let finish_writing = interrupt.child_token();
    let fetch = async {
        // A turn that was terminated has nothing to hand on.
        let mut turn = turn.result().await.unwrap_or(Turn { next: Stage::Fetch.into(), ..Turn::default() });
        finish_writing.cancel();
        hand_over(ctx, turn.baton.take().unwrap_or_default()).await;
        turn
    };
    let write = async {
        let input = WriteInput { run, linger: true };
        match ctx
            .execute_activity(WriteStep, input, lingering("answers", finish_writing.clone()))
            .await
            .map_err(Stop::from)
        {
            Ok(filled) => drop(record(ctx, filled)),
            Err(Stop::Interrupted) => {}
            Err(fault) => drop(ctx.stop(fault)),
        }
    };
    let (turn, ()) = shown(ctx, "fetch and write".to_owned(), async { join!(fetch, write) }).await;
    let next = turn.next();
    turn.fault.map_or(Ok(next), |fault| Err(Stop::Fault(fault)))
}

async fn wait_for_turn(ctx: &Context, api: &str) -> Stage {
    let nudge = ctx.state_mut(|run| {
        run.progress.note = format!("waiting for its turn at {api}, which another job is calling");
        run.nudge = run.interrupt.child_token();
        run.nudge.clone()
    });
    ctx.publish();
    let holder = ctx.external_workflow(api_queue(api), None);
    let mut is_queued = true;
    while is_queued && !nudge.is_cancelled() && !ctx.should_yield() {
        is_queued =
            holder.signal(TurnWorkflow::wait, ctx.workflow_id().to_owned(), Default::default()).await.is_ok();
        // A terminated run's calls go on until its next heartbeat.
        let patience = if is_queued { ASK_EVERY } else { HEAD_START };
        sleep(ctx, patience, &nudge).await;
    }
    ctx.state_mut(|run| run.progress.note.clear());
    ctx.publish();
    Stage::Fetch
}

/// Gives the turn to the first run in the queue that is still there.
async fn hand_over(ctx: &Context, mut baton: Baton) {
    baton.waiting.retain(|run| run != ctx.workflow_id());

    while !baton.waiting.is_empty() {
        let next = ctx.external_workflow(baton.waiting.remove(0), None);
        if next.signal(RunWorkflow::your_turn, baton.clone(), Default::default()).await.is_ok() {
            return ctx.sleep(HEAD_START).await;
        }
    }
    // Over a pause, another run may call; only a request to stay away outlasts that.
    let must_wait =
        baton.courtesy.is_some_and(|courtesy| u128::from(courtesy.wait_ms) > HEAD_START.as_millis());
    ctx.state_mut(|run| run.checkpoint.baton = (must_wait || !run.interrupt.is_cancelled()).then_some(baton));
}
