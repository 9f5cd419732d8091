//! A run that began under an earlier Drumlin goes on under this one. `scripts/fixtures` records the histories.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use drumlin_workflows::RunWorkflow;
use prost::Message;
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

const HISTORIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/histories");

fn read(file: impl AsRef<Path>) -> Result<History> {
    Ok(History::decode(&*fs::read(Path::new(HISTORIES).join(file))?)?)
}

async fn replay(history: History) -> Result<()> {
    let options = WorkflowReplayerOptions::new().register_workflow::<RunWorkflow>()?.build();
    Ok(WorkflowReplayer::new(options)?.replay_workflow(history.into()).await?)
}

#[tokio::test]
async fn recorded_histories_replay() -> Result<()> {
    let mut files = Vec::new();
    for version in fs::read_dir(HISTORIES)? {
        for file in fs::read_dir(version?.path())? {
            files.push(file?.path());
        }
    }

    assert!(!files.is_empty());
    for file in files {
        replay(read(&file)?).await.with_context(|| file.display().to_string())?;
    }
    Ok(())
}

#[tokio::test]
async fn a_history_with_other_steps_does_not() -> Result<()> {
    let mut history = read("0.1.0/cancelled.1.pb")?;
    for event in &mut history.events {
        if let Some(Attributes::ActivityTaskScheduledEventAttributes(step)) = &mut event.attributes {
            step.activity_type.get_or_insert_default().name = "drumlin.other".into();
        }
    }

    let error = replay(history).await.expect_err("a mismatch");

    assert!(format!("{error:#}").contains("drumlin.other"), "{error:#}");
    Ok(())
}
