//! A spell of work: from discover until the job is done or something interrupts it. It leaves nothing open.

use std::time::Duration;

use drumlin_proto::{Action, FaultKind, Phase, Run, State};
use temporalio_workflow::{WorkflowCancellationToken, join};

use crate::archive::archive;
use crate::backfill::backfill;
use crate::context::{Context, RunContext};
use crate::purge::purge;
use crate::restore::restore;
use crate::steps::{self, Stop, clean_up, work};
use crate::{dynamo, fleet, gate, timer, whole};

/// A run that waits for its window looks this often whether the job file has moved it.
const LONGEST_WAIT_FOR_WINDOW: Duration = Duration::from_secs(900);

pub(crate) async fn spell(ctx: &Context) {
    let interrupt = ctx.cancellation_token().child_token();
    let running = ctx.state_mut(|run| {
        run.interrupt = interrupt;
        run.progress.fault = None;
        run.progress.state() == State::Running
    });
    let done = running && work_in_window(ctx).await.unwrap_or_else(|stop| ctx.stop(stop));
    ctx.state_mut(|run| run.pulse = None);
    if !done && !ctx.state(|run| run.interrupt.is_cancelled()) && running {
        return; // Only the history is full, or the window was shut; there is nothing to release.
    }
    let is_cancelled = || {
        ctx.cancellation_token().is_cancelled() || ctx.state(|run| run.progress.state() == State::Cancelling)
    };
    let mut is_stuck = false;
    if is_cancelled() && ctx.state(|run| run.checkpoint.is_shedding) {
        ctx.state_mut(|run| {
            (run.interrupt, run.progress.fault) = (WorkflowCancellationToken::new(), None);
            run.progress.set_state(State::Cancelling);
        });
        if let Err(fault @ Stop::Fault(_)) = whole::finish(ctx).await {
            is_stuck = !ctx.stop(fault);
        }
    }
    let released = release(ctx, done).await.map_err(|stop| ctx.stop(stop)).is_ok();
    let cancelled = is_cancelled();
    ctx.state_mut(|run| {
        let fault = run.progress.fault.as_ref().map(|fault| fault.kind());
        run.progress.set_state(match (run.progress.state(), fault) {
            _ if done && released => State::Done,
            _ if cancelled && released && !is_stuck && run.checkpoint.is_shedding => State::Cancelling,
            _ if cancelled && released && !is_stuck => State::Cancelled,
            // Whatever is still open is in the ledger, where the next run finds it.
            _ if cancelled => State::Failed,
            (State::Failed, _) | (_, Some(FaultKind::Inexact | FaultKind::Input)) => State::Failed,
            (State::Pausing, _) => State::Paused,
            (_, Some(_)) => State::Waiting,
            (state, None) => state,
        });
    });
}

async fn release(ctx: &Context, is_done: bool) -> Result<(), Stop> {
    if ctx.state(|run| run.checkpoint.fleet.is_some()) {
        return fleet::halt(ctx).await;
    }
    let input = ctx.state(|run| Run { is_done, ..run.input.clone() });
    clean_up(ctx, steps::ReleaseStep, input, "the tables").await.map(|recovered| ctx.record(None, recovered))
}

async fn work_in_window(ctx: &Context) -> Result<bool, Stop> {
    let terms = work(ctx, steps::TermsStep, ctx.state(|run| run.input.clone()), "the job file").await?;
    let window = terms.window.clone();
    let finished = ctx.state_mut(|run| {
        if run.input.action() != Action::Restore {
            run.input.action = terms.action;
        }
        if (terms.max_rows, terms.needs_approval) != (run.terms.max_rows, run.terms.needs_approval) {
            // The run comes to it again if it still must.
            run.checkpoint.gate = None;
        }
        run.terms = terms;
        run.interrupt.child_token()
    });
    if ctx.state(|run| !run.terms.servers.is_empty()) {
        return fleet::fleet(ctx).await;
    }
    let Some(window) = window else { return discover_and_work(ctx).await };
    if window.opens_in_seconds > 0 {
        ctx.state_mut(|run| run.progress.note = format!("outside its window, {}", window.description));
        ctx.publish();
        ctx.sleep(Duration::from_secs(window.opens_in_seconds).min(LONGEST_WAIT_FOR_WINDOW)).await;
        ctx.state_mut(|run| run.progress.note.clear());
        return Ok(false);
    }
    let work = async {
        let done = discover_and_work(ctx).await;
        finished.cancel();
        done
    };
    let close = async {
        timer::sleep(ctx, Duration::from_secs(window.closes_in_seconds), &finished).await;
        if !finished.is_cancelled() {
            ctx.stop(Stop::Interrupted);
        }
    };
    join!(work, close).0
}

async fn discover_and_work(ctx: &Context) -> Result<bool, Stop> {
    // The table may be gone already.
    if ctx.state(|run| run.checkpoint.sweep.as_ref().is_some_and(|sweep| sweep.phase() == Phase::Drop)) {
        return dynamo::sweep(ctx).await;
    }
    let found = work(ctx, steps::DiscoverStep, ctx.state(|run| run.input.clone()), "the tree").await?;
    let (action, estimated_rows) = ctx.state_mut(|run| {
        let checkpoint = &mut run.checkpoint;
        if !checkpoint.discovered {
            checkpoint.discovered = true;
            checkpoint.todo = found.stretches;
            checkpoint.wholes = found.wholes;
            run.progress.estimated_rows = found.estimated_rows;
            run.progress.skipped = found.skipped;
            run.input.definition = found.definition;
            run.input.afresh = false;
        }
        checkpoint.sequence = found.sequence;
        checkpoint.is_shedding |= found.has_leftovers || !checkpoint.wholes.is_empty();
        (run.input.action(), run.progress.estimated_rows)
    });
    go_back_to_work(ctx);
    ctx.record(None, found.recovered.unwrap_or_default());
    if action != Action::Restore {
        gate::tree(ctx, found.tables).await?;
        gate::cap(ctx, estimated_rows).await?;
    }
    if !whole::shed(ctx).await? {
        return Ok(false);
    }
    match action {
        _ if ctx.state(|run| run.terms.is_on_dynamodb) => dynamo::sweep(ctx).await,
        Action::Archive => Ok(archive(ctx).await),
        Action::Restore => restore(ctx).await,
        Action::Backfill => backfill(ctx, &found.api).await,
        Action::Purge => purge(ctx, found.alters).await,
    }
}

/// The rate that is shown counts from here.
pub(crate) fn go_back_to_work(ctx: &Context) {
    let now = ctx.now().as_millis() as u64;
    ctx.state_mut(|run| {
        (run.progress.resumed_at_ms, run.progress.rows_when_resumed) = (now, run.progress.rows());
    });
}
