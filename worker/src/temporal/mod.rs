//! The Temporal server that a command uses: the user's own, or else one that Drumlin starts.

mod embedded;
mod host;
mod install;
mod runs;
mod schedules;
mod shards;
mod turn;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::FaultKind;
use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, UntypedWorkflow};
use temporalio_common::envconfig::load_client_config_profile;
use tokio::task::spawn_blocking;

pub use drumlin_activities::Status;
use embedded::Embedded;
pub use host::{Hosted, Part, Role, register_workflows};
pub use runs::{Runs, Signal};

const EMBEDDED_START: Duration = Duration::from_secs(60);
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

pub struct Temporal {
    client: Client,
    embedded: Option<Embedded>,
}

impl Temporal {
    pub async fn connect() -> Result<Self> {
        let wrong = |error| FaultKind::Usage.because(format!("Temporal's settings are wrong: {error}"));
        let profile =
            load_client_config_profile(LoadClientConfigProfileOptions::default(), None).map_err(wrong)?;
        if let Some(address) = profile.address.filter(|address| !address.is_empty()) {
            let (connection, client) =
                ClientOptions::load_from_config(LoadClientConfigProfileOptions::default()).map_err(wrong)?;
            let unreachable =
                format!("cannot reach Temporal at {address}; check that it is up, or unset TEMPORAL_ADDRESS");
            return Ok(Self {
                client: Client::new(Connection::connect(connection).await.context(unreachable)?, client)?,
                embedded: None,
            });
        }
        let embedded = spawn_blocking(Embedded::join).await??;
        let address: url::Url = format!("http://127.0.0.1:{}", embedded.port()).parse()?;
        let deadline = Instant::now() + EMBEDDED_START;
        loop {
            match Connection::connect(ConnectionOptions::new(address.clone()).build()).await {
                Ok(connection) => {
                    let client = Client::new(connection, ClientOptions::new("default").build())?;
                    return Ok(Self { client, embedded: Some(embedded) });
                }
                Err(error) if Instant::now() > deadline => {
                    return Err(error).context(embedded.did_not_start());
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    pub async fn is_reachable(&self) -> bool {
        let ask = self.client.get_workflow_handle::<UntypedWorkflow>("drumlin/");
        let answer = tokio::time::timeout(ANSWER_WITHIN, ask.describe(Default::default())).await;
        matches!(answer, Ok(Ok(_) | Err(WorkflowInteractionError::NotFound(_))))
    }

    /// The address of the embedded server's web interface.
    pub fn ui(&self) -> Option<String> {
        self.embedded.as_ref().map(Embedded::ui)
    }
}
