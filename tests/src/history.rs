//! What Temporal has recorded of a job's run.

use std::path::Path;

use anyhow::Result;
use prost::Message;
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, WorkflowExecutionInfo};
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use url::Url;

use crate::Project;

const NAMESPACE: &str = "default";

/// The latest run's histories, oldest first: one, and another for each time that it continued as new.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn histories(address: &str, job: &str) -> Result<Vec<History>> {
    let options = ConnectionOptions::new(Url::parse(&format!("http://{address}"))?).build();
    let client = Client::new(Connection::connect(options).await?, ClientOptions::new(NAMESPACE).build())?;
    let (mut histories, mut run_id) = (Vec::new(), None);
    loop {
        let run = WorkflowExecutionInfo::builder()
            .namespace(NAMESPACE)
            .workflow_id(format!("drumlin/{job}"))
            .maybe_run_id(run_id)
            .build();
        let events = run.bind_untyped(client.clone()).fetch_history(Default::default()).into_events().await?;
        run_id = match &events[0].attributes {
            Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) => {
                Some(started.continued_execution_run_id.clone()).filter(|id| !id.is_empty())
            }
            _ => None,
        };
        histories.insert(0, History { events });
        if run_id.is_none() {
            return Ok(histories);
        }
    }
}

/// Keeps the latest run's histories among the fixtures, without this machine's name.
pub(crate) fn save(name: &str, project: &Project) -> Result<()> {
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/histories");
    for (history, number) in project.histories()?.into_iter().zip(1..) {
        let nameless = serde_json::to_string(&history)?.replace(&format!("@{host}"), "@host");
        let history: History = serde_json::from_str(&nameless)?;
        std::fs::write(folder.join(format!("{name}.{number}.pb")), history.encode_to_vec())?;
    }
    Ok(())
}
