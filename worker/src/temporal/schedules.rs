//! Jobs' schedules in Temporal. Each has the id `drumlin/JOB`.

use std::fmt;

use anyhow::{Context, Result};
use drumlin_proto::{FaultKind, Launch};
use drumlin_workflows::{LaunchWorkflow, job_queue};
use futures::TryStreamExt;
use jiff::Timestamp;
use temporalio_client::Client;
use temporalio_client::schedules::{
    CreateScheduleOptions, ScheduleAction, ScheduleDescriptionAction, ScheduleError, ScheduleHandle,
    ScheduleOverlapPolicy, ScheduleSpec,
};
use temporalio_client::tonic::Code;

use super::Temporal;

pub struct Scheduled {
    pub launch: Launch,
    pub task_queue: String,
    /// With the reason.
    pub paused: Option<String>,
    pub next: Option<Timestamp>,
}

impl fmt::Display for Scheduled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.paused, self.next) {
            (Some(reason), _) => write!(f, "paused ({reason})"),
            (None, Some(next)) => write!(f, "next at {next:.0}"),
            (None, None) => f.write_str("it never fires"),
        }
    }
}

impl Temporal {
    fn schedule_handle(&self, job: &str) -> ScheduleHandle<Client> {
        self.client.get_schedule_handle(job_queue(job))
    }

    /// The jobs that have a schedule, in any file. The list can be a moment old.
    pub async fn scheduled_jobs(&self) -> Result<Vec<String>> {
        let listed: Vec<_> = self.client.list_schedules(Default::default()).try_collect().await?;
        let ours = listed.iter().filter_map(|schedule| schedule.schedule_id().strip_prefix(&job_queue("")));
        Ok(ours.map(str::to_owned).collect())
    }

    pub async fn schedule_of(&self, job: &str) -> Result<Option<Scheduled>> {
        let found = match self.schedule_handle(job).describe(Default::default()).await {
            Err(ScheduleError::Rpc(status)) if status.code() == Code::NotFound => return Ok(None),
            found => found.context("cannot ask Temporal about the schedule")?,
        };
        let ScheduleDescriptionAction::StartWorkflow(action) = found.action() else { return Ok(None) };
        Ok(Some(Scheduled {
            launch: action.args().await.ok().flatten().unwrap_or_default(),
            task_queue: action.task_queue().to_owned(),
            paused: found.paused().then(|| found.note().unwrap_or_default().to_owned()),
            next: found.future_action_times().first().and_then(|next| (*next).try_into().ok()),
        }))
    }

    /// A schedule that is paused stays so.
    pub async fn put_schedule(
        &self,
        job: &str,
        task_queue: &str,
        launch: Launch,
        exists: bool,
    ) -> Result<()> {
        let wrong = format!("Temporal refuses the schedule `{}` of job `{job}`", launch.cron);
        let spec = ScheduleSpec::builder()
            .cron_strings(vec![launch.cron.clone()])
            .timezone_name(&launch.time_zone)
            .build();
        let id = format!("drumlin-schedule/{job}");
        let (action, no_overlap) = (
            ScheduleAction::start_workflow(LaunchWorkflow::run, launch, task_queue, id),
            ScheduleOverlapPolicy::Skip,
        );
        let put = if exists {
            let handle = self.schedule_handle(job);
            let change = handle.update(
                move |schedule| {
                    schedule.set_spec(spec).set_action(action).set_overlap_policy(no_overlap);
                },
                Default::default(),
            );
            change.await
        } else {
            let options =
                CreateScheduleOptions::builder().action(action).spec(spec).overlap_policy(no_overlap);
            self.client.create_schedule(job_queue(job), options.build()).await.map(drop)
        };
        match put {
            Err(ScheduleError::Rpc(status)) if status.code() == Code::InvalidArgument => {
                Err(FaultKind::Usage.because(format!("{wrong}: {}", status.message())).into())
            }
            put => put.context(wrong),
        }
    }

    pub async fn remove_schedule(&self, job: &str) -> Result<()> {
        Ok(self.schedule_handle(job).delete(Default::default()).await?)
    }

    /// Pauses it for a reason, or resumes it. False if the job has none.
    pub async fn pause_schedule(&self, job: &str, reason: Option<&str>) -> Result<bool> {
        let handle = self.schedule_handle(job);
        let changed = match reason {
            Some(reason) => handle.pause(Some(reason), Default::default()).await,
            None => handle.unpause(Some("resumed by a person"), Default::default()).await,
        };
        match changed {
            Err(ScheduleError::Rpc(status)) if status.code() == Code::NotFound => Ok(false),
            changed => changed.map(|()| true).context("cannot change the schedule in Temporal"),
        }
    }
}
