//! One run's turn at an API. Its workflow id names the API, and Temporal lets only one workflow have an id,
//! so all calls to an API go through one activity at a time, whatever the job or the worker.

use std::time::Duration;

use drumlin_proto::{Baton, FetchInput, Stage, Turn, TurnInput};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    SyncWorkflowContext, WaitConditionOptions, WorkflowContext, WorkflowContextView, WorkflowResult, join,
};

use crate::steps::{FetchStep, Stop, lingering};
use crate::timer::sleep;

const LONGEST_TURN_SECONDS: u32 = 3600;
/// Where another run waits. Long enough that handing over costs a fraction of a percent of the rate.
const SHARED_TURN: Duration = Duration::from_secs(300);

#[workflow]
pub struct TurnWorkflow {
    input: TurnInput,
    baton: Baton,
}

#[workflow_methods]
impl TurnWorkflow {
    #[init]
    fn new(_ctx: &WorkflowContextView, mut input: TurnInput) -> Self {
        Self { baton: input.baton.take().unwrap_or_default(), input }
    }

    #[run(name = "drumlin.api_turn")]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<Turn> {
        let (finish, began) = (ctx.cancellation_token().child_token(), ctx.workflow_time());
        let (TurnInput { run, task_queue, .. }, courtesy) =
            ctx.state_mut(|turn| (turn.input.clone(), turn.baton.courtesy.take()));
        let fetch = async {
            let mut options = lingering("calls", finish.clone());
            options.task_queue = Some(task_queue);
            let fetched = ctx
                .execute_activity(
                    FetchStep,
                    FetchInput { run, courtesy, seconds: LONGEST_TURN_SECONDS },
                    options,
                )
                .await;
            finish.cancel();
            fetched
        };
        let make_way = async {
            let until_finished = WaitConditionOptions::builder().cancellation_token(finish.clone()).build();
            if ctx
                .wait_condition_with_options(|turn| !turn.baton.waiting.is_empty(), until_finished)
                .await
                .is_ok()
            {
                let spent =
                    ctx.workflow_time().zip(began).and_then(|(now, began)| now.duration_since(began).ok());
                let left = SHARED_TURN.saturating_sub(spent.unwrap_or_default());
                sleep(ctx, left, &finish).await;
                finish.cancel();
            }
        };
        let (fetched, ()) = join!(fetch, make_way);

        let mut turn = Turn {
            baton: Some(ctx.state(|turn| turn.baton.clone())),
            next: Stage::Fetch.into(),
            fault: None,
        };
        match fetched.map_err(Stop::from) {
            Ok(fetched) => {
                (turn.baton.get_or_insert_default().courtesy, turn.next) = (fetched.courtesy, fetched.next)
            }
            Err(Stop::Fault(fault)) => turn.fault = Some(fault),
            Err(Stop::Interrupted) => {}
        }
        Ok(turn)
    }

    /// From a run that wants the next turn.
    #[signal(name = "wait")]
    pub fn wait(&mut self, _ctx: &mut SyncWorkflowContext<Self>, run: String) {
        if !self.baton.waiting.contains(&run) {
            self.baton.waiting.push(run);
        }
    }
}
