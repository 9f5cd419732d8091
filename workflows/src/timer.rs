//! A wait that can be cut short.

use std::time::Duration;

use temporalio_workflow::{TimerOptions, WorkflowCancellationToken, WorkflowContext, select};

/// The timer is left to run out, since the SDK panics if a signal cancels one that has just fired.
pub(crate) async fn sleep<W>(ctx: &WorkflowContext<W>, duration: Duration, wake: &WorkflowCancellationToken) {
    if duration.is_zero() || wake.is_cancelled() {
        return;
    }
    let options = TimerOptions::builder(duration).cancellation_token(WorkflowCancellationToken::new());
    select! {
        _ = wake.cancelled() => {}
        _ = ctx.timer(options.build()) => {}
    }
}
