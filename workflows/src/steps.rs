//! The activities, and the one way in which the workflow calls them.

use std::time::Duration;

use drumlin_proto::{
    Claim, ClaimInput, ClearInput, Cleared, Copied, CopyInput, Discovery, Fault, FaultKind, FetchInput,
    Fetched, Filled, Listing, Outcome, PurgeInput, Purged, Run, SegmentInput, Server, ServerInput, Sweep,
    SweepInput, TakeInput, Taken, Tally, Terms, WriteInput,
};
use temporalio_common::ActivityDefinition;
use temporalio_common::error::IncomingError;
use temporalio_workflow::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, RetryPolicy, WorkflowCancellationToken,
};

use crate::context::Context;

/// Declares activities without their code, which is in `drumlin-activities`.
macro_rules! steps {
    ($($step:ident, $name:literal, $input:ty => $output:ty;)*) => {$(
        pub struct $step;

        impl ActivityDefinition for $step {
            type Input = $input;
            type Output = $output;

            fn name(&self) -> &str {
                $name
            }
        }
    )*};
}

steps! {
    TermsStep, "drumlin.terms", Run => Terms;
    DiscoverStep, "drumlin.discover", Run => Discovery;
    CopyStep, "drumlin.copy", CopyInput => Copied;
    VerifyStep, "drumlin.verify", SegmentInput => ();
    DeleteStep, "drumlin.delete", SegmentInput => ();
    ClaimStep, "drumlin.claim", ClaimInput => Claim;
    InsertStep, "drumlin.insert", SegmentInput => ();
    SettleStep, "drumlin.settle", SegmentInput => Outcome;
    FetchStep, "drumlin.fetch", FetchInput => Fetched;
    WriteStep, "drumlin.write", WriteInput => Filled;
    VerifyFillStep, "drumlin.backfill.verify", Run => Filled;
    AlterStep, "drumlin.alter", PurgeInput => ();
    PurgeStep, "drumlin.purge", PurgeInput => Purged;
    TakeStep, "drumlin.take", TakeInput => Taken;
    ClearStep, "drumlin.clear", ClearInput => Cleared;
    SweepStep, "drumlin.sweep", SweepInput => Sweep;
    ListStep, "drumlin.fleet.list", ServerInput => Listing;
    WatchStep, "drumlin.fleet.watch", ServerInput => Server;
    ReleaseStep, "drumlin.release", Run => Tally;
    ReportStep, "drumlin.report", Run => ();
}

/// A dead worker's step moves to another after this long.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(8);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(24 * 3600);

/// Why a step gave no result.
pub(crate) enum Stop {
    Interrupted,
    Fault(Fault),
}

/// Runs a step that a pause or a cancel cuts short. It is not waited for: the ledger's fence stops it.
pub(crate) async fn work<A: ActivityDefinition>(
    ctx: &Context,
    step: A,
    input: A::Input,
    summary: &str,
) -> Result<A::Output, Stop> {
    execute(ctx, step, input, options(summary, interrupt(ctx)?)).await
}

/// The same, but its result is waited for.
pub(crate) async fn work_to_the_end<A: ActivityDefinition>(
    ctx: &Context,
    step: A,
    input: A::Input,
    summary: &str,
) -> Result<A::Output, Stop> {
    execute(ctx, step, input, lingering(summary, interrupt(ctx)?)).await
}

/// Runs a step that must happen even after a pause or a cancel.
pub(crate) async fn clean_up<A: ActivityDefinition>(
    ctx: &Context,
    step: A,
    input: A::Input,
    summary: &str,
) -> Result<A::Output, Stop> {
    execute(ctx, step, input, options(summary, WorkflowCancellationToken::new())).await
}

fn interrupt(ctx: &Context) -> Result<WorkflowCancellationToken, Stop> {
    Some(ctx.state(|run| run.interrupt.clone()))
        .filter(|token| !token.is_cancelled())
        .ok_or(Stop::Interrupted)
}

pub(crate) async fn execute<A: ActivityDefinition>(
    ctx: &Context,
    step: A,
    input: A::Input,
    options: ActivityOptions,
) -> Result<A::Output, Stop> {
    let name = step.name().rsplit('.').next().unwrap_or_default();
    let name = format!("{name} {}", options.summary.as_deref().unwrap_or_default());
    Ok(shown(ctx, name, ctx.execute_activity(step, input, options)).await?)
}

/// Names the step in the run's summary while it lasts.
pub(crate) async fn shown<T>(ctx: &Context, name: String, step: impl Future<Output = T>) -> T {
    let summarize = || ctx.set_current_details(ctx.state(|run| run.summary(ctx.workflow_time())));
    ctx.state_mut(|run| run.steps.push(name.clone()));
    summarize();
    let result = step.await;
    ctx.state_mut(|run| run.steps.retain(|step| *step != name));
    summarize();
    result
}

pub(crate) fn options(summary: &str, interrupt: WorkflowCancellationToken) -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(LONGEST_ATTEMPT)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(RetryPolicy::builder().maximum_interval(LONGEST_BACKOFF).build())
        .cancellation_token(interrupt)
        .summary(summary.to_owned())
        .build()
}

/// For a step that ends in good order when it is cancelled, and is waited for.
pub(crate) fn lingering(summary: &str, finish: WorkflowCancellationToken) -> ActivityOptions {
    let mut options = options(summary, finish);
    options.cancellation_type = ActivityCancellationType::WaitCancellationCompleted;
    options
}

impl From<ActivityExecutionError> for Stop {
    fn from(error: ActivityExecutionError) -> Self {
        // A step whose worker dies while it is being cancelled times out instead.
        if matches!(error, ActivityExecutionError::Cancelled(_)) || error.as_timeout().is_some() {
            return Self::Interrupted;
        }
        match fault(&error) {
            fault if fault.kind() == FaultKind::Transient => Self::Interrupted,
            fault => Self::Fault(fault),
        }
    }
}

fn fault(error: &ActivityExecutionError) -> Fault {
    let Some(IncomingError::Application(failure)) = error.cause() else {
        return FaultKind::Blocked.because(error.to_string());
    };
    let kind = failure.type_name().and_then(FaultKind::from_str_name);
    kind.unwrap_or(FaultKind::Blocked).because(failure.source_error().to_string())
}
