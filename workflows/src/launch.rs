//! What a schedule starts. A schedule would give each run an id of its own; this starts it under the job's,
//! where commands find it and a manual run keeps it out.

use drumlin_proto::{FLEET_KEY, Launch, Run};
use temporalio_common::error::ApplicationFailure;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ChildWorkflowOptions, ChildWorkflowStartError, ParentClosePolicy, WorkflowContext, WorkflowResult,
};

use crate::run::timestamp;
use crate::{HOW_TO_STEER, RunWorkflow, title, workflow_id};

#[workflow]
#[derive(Default)]
pub struct LaunchWorkflow;

#[workflow_methods]
impl LaunchWorkflow {
    #[run(name = "drumlin.scheduled")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, launch: Launch) -> WorkflowResult<String> {
        let run = launch.run.unwrap_or_default();
        let options = ChildWorkflowOptions::builder()
            .workflow_id(workflow_id(&run.job, &run.params))
            .static_summary(title(&run))
            .static_details(HOW_TO_STEER.to_owned())
            .parent_close_policy(ParentClosePolicy::Abandon)
            .build();
        let is_fleet = run.definition.contains_key(FLEET_KEY);
        let progress = match ctx.start_child_workflow(RunWorkflow::run, run.clone(), options).await {
            // A schedule skips its turns while this is open.
            Ok(_) if is_fleet => return Ok("started".into()),
            Ok(run) => run.result().await.map_err(ApplicationFailure::non_retryable)?,
            Err(ChildWorkflowStartError::StartFailed { .. }) if is_fleet => {
                let open = ctx.external_workflow(workflow_id(&run.job, &run.params), None);
                open.signal(RunWorkflow::again, Run { as_of: timestamp(ctx), ..run }, Default::default())
                    .await
                    .ok();
                return Ok("left to the open run".into());
            }
            Err(ChildWorkflowStartError::StartFailed { .. }) => return Ok("skipped: a run is open".into()),
            Err(error) => return Err(ApplicationFailure::non_retryable(error).into()),
        };
        Ok(format!("{} rows {}", progress.rows(), progress.verb()))
    }
}
