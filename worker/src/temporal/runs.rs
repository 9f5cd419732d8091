//! A job's run, as Temporal's client sees it.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use drumlin_activities::Job;
use drumlin_proto::{Progress, Run, Tuning};
use drumlin_workflows::{HOW_TO_STEER, PROGRESS_MEMO, RunWorkflow, job_queue, region_queue, run_id, title};
use futures::{StreamExt, TryStreamExt};
use temporalio_client::errors::{WorkflowInteractionError, WorkflowStartError};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{Client, NamespacedClient, WorkflowHandle, WorkflowStartOptions};
use temporalio_common::MemoValues;
use temporalio_common::data_converters::{PayloadConverter, RawValue};
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeTaskQueueRequest;

use super::{Role, Status, Temporal};

/// A live worker asks for work again at least once a minute.
const POLL_INTERVAL: Duration = Duration::from_secs(70);
const MOST_LISTED: usize = 10_000;

#[derive(Clone)]
pub enum Signal {
    Pause,
    Resume,
    /// Resume, after a person has seen the plan.
    Confirm(Box<Run>),
    Cancel,
    Approve(String),
    Tune(Tuning),
}

pub struct Runs {
    client: Client,
    id: String,
    pub task_queue: String,
    /// The queue is that of someone else's worker.
    pub is_hosted: bool,
}

impl Temporal {
    /// Those with the job's parameters, under the id that commands and schedules give them.
    pub fn runs_of(&self, job: &Job) -> Runs {
        self.runs_with_id(job, run_id(&job.name, &job.params, &job.shard()))
    }

    pub(super) fn runs_with_id(&self, job: &Job, id: String) -> Runs {
        let tied = job.region().map(|region| region_queue(&job.name, region));
        let task_queue = tied.or(job.policy.task_queue.clone()).unwrap_or_else(|| job_queue(&job.name));
        self.runs_on(&job.name, id, task_queue)
    }

    fn runs_on(&self, job: &str, id: String, task_queue: String) -> Runs {
        Runs { client: self.client.clone(), id, is_hosted: task_queue != job_queue(job), task_queue }
    }

    /// Also finds an open run that was started under an id of someone's own.
    pub async fn find_runs_of(&self, job: &Job) -> Result<Runs> {
        let usual = self.runs_of(job);
        if usual.open().await?.is_some() {
            return Ok(usual);
        }
        let mut open = self.open_runs().await?.into_iter();
        let found = open.find(|(_, progress)| {
            (&progress.job, &progress.params, &progress.shard) == (&job.name, &job.params, &job.shard())
        });
        Ok(found.map_or(usual, |(runs, _)| runs))
    }

    /// Of every job in the namespace. The list can be a moment old.
    pub async fn open_runs(&self) -> Result<Vec<(Runs, Progress)>> {
        let query = "WorkflowType = 'drumlin.run' AND ExecutionStatus = 'Running'";
        let listed = self.client.list_workflows(query, Default::default()).take(MOST_LISTED);
        let listed: Vec<_> = listed.try_collect().await.context("cannot list the runs in Temporal")?;
        let with_progress = listed.into_iter().filter_map(|run| {
            let progress: Progress = run.memo().get(PROGRESS_MEMO).ok()??;
            Some((self.runs_on(&progress.job, run.id().to_owned(), run.task_queue().to_owned()), progress))
        });
        Ok(with_progress.collect())
    }
}

impl Runs {
    pub fn id(&self) -> &str {
        &self.id
    }

    fn handle(&self) -> WorkflowHandle<Client, RunWorkflow> {
        self.client.get_workflow_handle(&self.id)
    }

    /// The open run, or else the last that Temporal remembers.
    pub async fn latest(&self) -> Result<Option<Status>> {
        match self.handle().describe(Default::default()).await {
            Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
            found => Status::read(&self.client, found.context("cannot ask Temporal about the run")?)
                .await
                .map(Some),
        }
    }

    pub async fn open(&self) -> Result<Option<Status>> {
        Ok(self.latest().await?.filter(|status| status.is_open))
    }

    /// False if a run is open already.
    pub async fn start(&self, run: Run) -> Result<bool> {
        let mut memo = MemoValues::new();
        memo.insert(PROGRESS_MEMO, Progress::default().of(&run));
        let options = WorkflowStartOptions::new(&self.task_queue, &self.id)
            .memo(memo)
            .static_summary(title(&run))
            .static_details(HOW_TO_STEER)
            .task_timeout(Duration::from_secs(8))
            .build();
        match self.client.start_workflow(RunWorkflow::run, run, options).await {
            Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(false),
            started => started.map(|_| true).context("cannot start the run in Temporal"),
        }
    }

    /// Does nothing if the run has just ended.
    pub async fn signal(&self, signal: Signal) -> Result<()> {
        let (handle, json, nothing) = (self.handle(), PayloadConverter::default(), RawValue::new(Vec::new()));
        let options = Default::default();
        let sent = match signal {
            Signal::Pause => handle.signal(RunWorkflow::pause, nothing, options).await,
            Signal::Resume => handle.signal(RunWorkflow::resume, nothing, options).await,
            Signal::Confirm(seen) => handle.signal(RunWorkflow::confirm, *seen, options).await,
            Signal::Cancel => handle.signal(RunWorkflow::cancel, nothing, options).await,
            Signal::Approve(gate) => {
                handle.signal(RunWorkflow::approve, RawValue::from_value(&gate, &json), options).await
            }
            Signal::Tune(tuning) => {
                handle.signal(RunWorkflow::tune, RawValue::from_value(&tuning, &json), options).await
            }
        };
        match sent {
            Err(WorkflowInteractionError::NotFound(_)) => Ok(()),
            sent => sent.context("cannot signal the run in Temporal"),
        }
    }

    /// Waits for the run to end. False if it ended badly, or Temporal cannot be reached.
    pub async fn ended(&self) -> bool {
        self.handle().get_result(Default::default()).await.is_ok()
    }

    /// Whether a worker has asked for the job's work lately. A dead one counts for a minute more.
    pub async fn is_polled_by(&self, role: Option<Role>) -> Result<bool> {
        let request = DescribeTaskQueueRequest {
            namespace: self.client.namespace(),
            task_queue: Some(TaskQueue { name: self.task_queue.clone(), ..TaskQueue::default() }),
            task_queue_type: TaskQueueType::Activity.into(),
            ..DescribeTaskQueueRequest::default()
        };
        let pollers =
            self.client.clone().describe_task_queue(request.into_request()).await?.into_inner().pollers;
        Ok(pollers.into_iter().any(|poller| {
            let idle =
                poller.last_access_time.and_then(|time| SystemTime::try_from(time).ok()?.elapsed().ok());
            role.is_none_or(|role| self.is_hosted || poller.identity.starts_with(role.prefix()))
                && idle.unwrap_or_default() < POLL_INTERVAL
        }))
    }
}
