//! A worker with one workflow of its own, and the jobs of `drumlin.toml` beside it.

use std::fs;
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use drumlin::{CallError, Drumlin, Expired, Run, RunWorkflow, workflow_id};
use temporalio_client::{Client, ClientOptions, Connection};
use temporalio_common::error::ApplicationFailure;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use temporalio_workflow::{ChildWorkflowOptions, WorkflowContext, WorkflowResult};

#[workflow]
#[derive(Default)]
struct FinishImport;

#[workflow_methods]
impl FinishImport {
    /// Returns how many progress rows the import had left behind.
    #[run(name = "finish_import")]
    async fn run(ctx: &mut WorkflowContext<Self>, import_id: u64) -> WorkflowResult<u64> {
        let run = Run::new("import-progress").param("import_id", import_id);
        let options = ChildWorkflowOptions::builder().workflow_id(workflow_id(&run.job, &run.params)).build();
        let started = ctx.start_child_workflow(RunWorkflow::run, run, options).await;
        let ended = started.map_err(ApplicationFailure::non_retryable)?.result().await;
        Ok(ended.map_err(ApplicationFailure::non_retryable)?.rows())
    }
}

fn delete_old_uploads(expired: &Expired) -> Result<u64> {
    let before = SystemTime::try_from(expired.before)?;
    let mut deleted = 0;
    for upload in fs::read_dir("uploads")? {
        let upload = upload?;
        if deleted < expired.limit && upload.metadata()?.modified()? < before {
            fs::remove_file(upload.path())?;
            deleted += 1;
        }
    }
    Ok(deleted)
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut options = WorkerOptions::new("imports").register_workflow::<FinishImport>()?.build();
    let drumlin = Drumlin::default()
        .deleter("old-uploads", async |expired| {
            delete_old_uploads(&expired).map_err(|error| CallError::Failed(error.to_string(), None))
        })
        .register("drumlin.toml", &mut options)?;

    let (connection, client) =
        ClientOptions::load_from_config(Default::default()).map_err(|error| anyhow!("{error}"))?;
    let client = Client::new(Connection::connect(connection).await?, client)?;
    let runtime = Runtime::from_current_tokio(Default::default())?;
    let mut worker = Worker::new(&runtime, client, options).map_err(|error| anyhow!("{error}"))?;
    let shut_down = worker.shutdown_handle();
    let on_ctrl_c = async {
        tokio::signal::ctrl_c().await.ok();
        drumlin.drain();
        shut_down();
        std::future::pending().await
    };
    tokio::select! {
        ended = worker.run() => ended.map_err(|error| anyhow!("{error}")),
        never = on_ctrl_c => never,
    }
}
