//! Runs a Temporal worker for one job inside this process.

use std::time::Duration;

use anyhow::{Result, anyhow};
use drumlin_activities::{Activities, Backfill, Fetch, Job};
use drumlin_workflows::{LaunchWorkflow, RunWorkflow, TurnWorkflow, api_queue};
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::PollerBehavior;
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Temporal;

/// A step that has not handed its work back by then is cut short, which is safe too.
const TIME_TO_DRAIN: Duration = Duration::from_secs(10);

/// A worker's identity starts with its role, so that a command can tell who is polling.
#[derive(Clone, Copy)]
pub enum Role {
    /// `drumlin worker`, which stays.
    Dedicated,
    /// A command that works only while it runs.
    Command,
}

impl Role {
    pub(super) fn prefix(self) -> &'static str {
        match self {
            Self::Dedicated => "drumlin-worker",
            Self::Command => "drumlin-command",
        }
    }
}

/// Apart, so that a command can have a signal handled before any row is touched.
pub enum Part {
    Workflow,
    Activities(Activities),
    /// The turns at the API of this name.
    Turns(String),
}

impl Part {
    /// The turns at the API that the job calls, if it calls one.
    pub fn turns_of(job: &Job) -> Result<Option<String>> {
        job.backfill().ok().and_then(Backfill::fetch).map(Fetch::api_name).transpose()
    }
}

/// Works until it is told to stop, or the process ends.
pub struct Hosted {
    stop: oneshot::Sender<()>,
    pub ended: oneshot::Receiver<Result<()>>,
}

impl Hosted {
    /// Takes no more steps, and waits for those in progress.
    pub async fn stop(self) -> Result<()> {
        self.stop.send(()).ok();
        self.ended.await?
    }
}

/// With the turns, since a run on any queue but its job's takes them there.
pub fn register_workflows(options: &mut WorkerOptions) -> Result<()> {
    options
        .register_workflow::<RunWorkflow>()?
        .register_workflow::<LaunchWorkflow>()?
        .register_workflow::<TurnWorkflow>()?;
    Ok(())
}

impl Temporal {
    /// An API's turns have a `queue` of their own.
    pub fn host(&self, queue: &str, part: Part, role: Role) -> Hosted {
        let ((stop, stopped), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let (client, queue, tokio) = (
            self.client.clone(),
            if let Part::Turns(api) = &part { api_queue(api) } else { queue.to_owned() },
            Handle::current(),
        );
        let work = async move || {
            let host = nix::unistd::gethostname()?;
            let mut options = WorkerOptions::new(queue)
                .client_identity_override(format!(
                    "{}:{}@{}",
                    role.prefix(),
                    std::process::id(),
                    host.display()
                ))
                .deployment_options(WorkerDeploymentOptions::from_build_id(
                    env!("CARGO_PKG_VERSION").to_owned(),
                ))
                // Short, so that a dead worker's run moves on soon, and progress and pauses travel promptly.
                .sticky_queue_schedule_to_start_timeout(Duration::from_secs(1))
                .max_heartbeat_throttle_interval(Duration::from_secs(1))
                // Each poll that a frozen worker has open swallows one retry, for a whole timeout.
                .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
                .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(2))
                .graceful_shutdown_period(TIME_TO_DRAIN)
                .build();
            match part {
                Part::Workflow => register_workflows(&mut options)?,
                Part::Turns(_) => _ = options.register_workflow::<TurnWorkflow>()?,
                Part::Activities(activities) => _ = options.register_activities(activities),
            }
            let runtime = Runtime::from_current_tokio(Default::default())?;
            let mut worker = Worker::new(&runtime, client, options).map_err(|error| anyhow!("{error}"))?;
            let shut_down = worker.shutdown_handle();
            let stop_when_told = async {
                if stopped.await.is_ok() {
                    shut_down();
                }
                std::future::pending().await
            };
            tokio::select! {
                result = worker.run() => result.map_err(|error| anyhow!("the worker stopped: {error}")),
                never = stop_when_told => never,
            }
        };
        // The worker's future cannot move between threads, so it has one of its own.
        std::thread::spawn(move || end.send(tokio.block_on(work())));
        Hosted { stop, ended }
    }
}
