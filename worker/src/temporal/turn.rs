//! Takes the turn at an API for a command that calls it outside any run.

use std::time::Duration;

use anyhow::{Context, Result};
use drumlin_proto::{FaultKind, TurnInput};
use drumlin_workflows::{TurnWorkflow, api_queue};
use temporalio_client::WorkflowStartOptions;
use temporalio_client::errors::WorkflowStartError;

use super::Temporal;

/// If the command is killed, runs wait no longer than this.
const LONGEST: Duration = Duration::from_secs(300);
/// The turn only holds the API's workflow id, so no worker polls for it.
const NOBODYS_QUEUE: &str = "drumlin/api";

impl Temporal {
    pub async fn in_turn_at<T>(&self, api: &str, calls: impl Future<Output = Result<T>>) -> Result<T> {
        let options =
            WorkflowStartOptions::new(NOBODYS_QUEUE, api_queue(api)).execution_timeout(LONGEST).build();
        let turn = match self.client.start_workflow(TurnWorkflow::run, TurnInput::default(), options).await {
            Err(WorkflowStartError::AlreadyStarted { .. }) => {
                let cause = format!("a run is using all of the rate of {api}; pause it first");
                return Err(FaultKind::Blocked.because(cause).into());
            }
            turn => turn.context("cannot take the turn at the API")?,
        };
        let result = tokio::time::timeout(LONGEST.mul_f64(0.9), calls).await;
        turn.terminate(Default::default()).await.ok();
        result.map_err(|_| {
            FaultKind::Usage.because("the sample takes too long at this rate; ask for fewer rows")
        })?
    }
}
