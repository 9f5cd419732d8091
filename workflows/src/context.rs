//! What every kind of run does between its steps.

use std::time::{Duration, UNIX_EPOCH};

use drumlin_proto::{Action, Outcome, Segment, SegmentInput, Tally};
use temporalio_workflow::{WaitConditionOptions, WorkflowCancellationToken, WorkflowContext};

use crate::RunWorkflow;
use crate::steps::{self, Stop, clean_up};

pub(crate) const MOST_HISTORY_EVENTS: u32 = 2_000;
const SETTLED_SHOWN: usize = 8;

pub(crate) type Context = WorkflowContext<RunWorkflow>;

pub(crate) trait RunContext {
    /// Shows the run as it stands, to commands and in Temporal's UI.
    fn publish(&self);
    /// Adds to the run's totals.
    fn record(&self, settled: Option<&Segment>, tally: Tally);
    /// Ends the spell of work for all lanes. Returns false, for "not done".
    fn stop(&self, stop: Stop) -> bool;
    fn history_is_long(&self) -> bool;
    /// No new segment should start.
    fn should_yield(&self) -> bool;
    fn input_for(&self, segment: &Segment) -> SegmentInput;
    /// The time since 1970.
    fn now(&self) -> Duration;
    async fn settle(&self, segment: &Segment) -> Result<Outcome, Stop>;
    /// Waits for the time to pass, or for an interruption.
    async fn sleep(&self, duration: Duration);
    async fn until(&self, condition: impl FnMut(&RunWorkflow) -> bool);
    async fn until_cancelled_or(
        &self,
        token: &WorkflowCancellationToken,
        condition: impl FnMut(&RunWorkflow) -> bool,
    );
}

impl RunContext for Context {
    fn publish(&self) {
        let (memo, attributes) = self.state_mut(|run| (run.memo(), run.changed_attributes()));
        self.upsert_memo(memo).expect("progress serializes");
        if let Some(attributes) = attributes {
            self.upsert_search_attributes(attributes);
        }
        self.set_current_details(self.state(|run| run.summary(self.workflow_time())));
    }

    fn record(&self, settled: Option<&Segment>, tally: Tally) {
        self.state_mut(|run| {
            let progress = &mut run.progress;
            let total = progress.tally.get_or_insert_default();
            // These steps give the whole run's rows, from the ledger.
            if matches!(run.input.action(), Action::Backfill | Action::Purge) && !tally.rows.is_empty() {
                total.rows.clear();
                total.unlinked.clear();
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

    fn history_is_long(&self) -> bool {
        // A request to cancel does not carry over to the next history.
        !self.cancellation_token().is_cancelled()
            && (self.history_length() > MOST_HISTORY_EVENTS || self.continue_as_new_suggested())
    }

    fn should_yield(&self) -> bool {
        self.state(|run| run.interrupt.is_cancelled()) || self.history_is_long()
    }

    fn input_for(&self, segment: &Segment) -> SegmentInput {
        SegmentInput { run: Some(self.state(|run| run.input.clone())), segment: Some(segment.clone()) }
    }

    fn now(&self) -> Duration {
        self.workflow_time().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default()
    }

    async fn settle(&self, segment: &Segment) -> Result<Outcome, Stop> {
        clean_up(self, steps::SettleStep, self.input_for(segment), &segment.id).await
    }

    async fn sleep(&self, duration: Duration) {
        crate::timer::sleep(self, duration, &self.state(|run| run.interrupt.clone())).await;
    }

    async fn until(&self, condition: impl FnMut(&RunWorkflow) -> bool) {
        self.until_cancelled_or(&WorkflowCancellationToken::new(), condition).await;
    }

    async fn until_cancelled_or(
        &self,
        token: &WorkflowCancellationToken,
        condition: impl FnMut(&RunWorkflow) -> bool,
    ) {
        let options = WaitConditionOptions::builder().cancellation_token(token.clone()).build();
        self.wait_condition_with_options(condition, options).await.ok();
    }
}
