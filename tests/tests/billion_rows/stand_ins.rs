//! Steps that take no time, and keep a clock of the time that real ones would take.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use drumlin_proto::{
    Action, Courtesy, Discovery, FetchInput, Fetched, Filled, Run, Stage, Tally, Terms, WriteInput,
};
use drumlin_workflows::steps;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

const CALLS_A_MINUTE: u64 = 10_000;
const OUTAGE_SECONDS: u64 = 24 * 3600;

#[derive(Clone)]
pub struct StandIns {
    api: String,
    rows: u64,
    seconds: Arc<Mutex<u64>>,
}

impl StandIns {
    pub fn new(rows: u64, api: &str) -> Self {
        Self { api: api.to_owned(), rows, seconds: Arc::default() }
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_secs(*self.clock())
    }

    fn clock(&self) -> MutexGuard<'_, u64> {
        self.seconds.lock().expect("no panic under this lock")
    }

    fn seconds_of_calls(&self) -> u64 {
        (self.rows * 60).div_ceil(CALLS_A_MINUTE)
    }

    /// The outage begins halfway.
    fn seconds_down(&self) -> u64 {
        self.clock().saturating_sub(self.seconds_of_calls() / 2).min(OUTAGE_SECONDS)
    }

    fn filled(&self, at_the_end: Stage) -> Filled {
        let rows = self.rows.min((self.elapsed().as_secs() - self.seconds_down()) * CALLS_A_MINUTE / 60);
        let tally = Tally { rows: [("transactions".to_owned(), rows)].into(), ..Tally::default() };
        Filled { tally: Some(tally), next: if rows < self.rows { Stage::Fetch } else { at_the_end }.into() }
    }
}

#[activities]
impl StandIns {
    #[activity(definition = steps::TermsStep)]
    pub async fn terms(self: Arc<Self>, _ctx: ActivityContext, _run: Run) -> Result<Terms, ActivityError> {
        Ok(Terms { action: Action::Backfill.into(), ..Terms::default() })
    }

    #[activity(definition = steps::ReportStep)]
    pub async fn report(self: Arc<Self>, _ctx: ActivityContext, _run: Run) -> Result<(), ActivityError> {
        Ok(())
    }

    #[activity(definition = steps::DiscoverStep)]
    pub async fn discover(
        self: Arc<Self>,
        _ctx: ActivityContext,
        _run: Run,
    ) -> Result<Discovery, ActivityError> {
        Ok(Discovery { api: self.api.clone(), estimated_rows: self.rows, ..Discovery::default() })
    }

    #[activity(definition = steps::FetchStep)]
    pub async fn fetch(
        self: Arc<Self>,
        _ctx: ActivityContext,
        input: FetchInput,
    ) -> Result<Fetched, ActivityError> {
        let until = self.elapsed().as_secs() + u64::from(input.seconds);
        *self.clock() = until.min(self.seconds_of_calls() + OUTAGE_SECONDS);
        let is_down = (1..OUTAGE_SECONDS).contains(&self.seconds_down());
        let courtesy = Courtesy { failed_probes: is_down.into(), ..Courtesy::default() };
        Ok(Fetched { courtesy: Some(courtesy), next: self.filled(Stage::Write).next })
    }

    #[activity(definition = steps::WriteStep)]
    pub async fn write(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: WriteInput,
    ) -> Result<Filled, ActivityError> {
        while input.linger && tokio::time::timeout(Duration::from_millis(20), ctx.cancelled()).await.is_err()
        {
            ctx.record_heartbeat(()).await.ok();
        }
        Ok(self.filled(Stage::Verify))
    }

    #[activity(definition = steps::VerifyFillStep)]
    pub async fn verify(self: Arc<Self>, _ctx: ActivityContext, _run: Run) -> Result<Filled, ActivityError> {
        Ok(self.filled(Stage::Done))
    }

    #[activity(definition = steps::ReleaseStep)]
    pub async fn release(self: Arc<Self>, _ctx: ActivityContext, _run: Run) -> Result<Tally, ActivityError> {
        Ok(Tally::default())
    }
}
