//! The runs of a fleet's shards.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drumlin_activities::Job;
use drumlin_proto::{Progress, State};
use drumlin_workflows::{PROGRESS_MEMO, QUEUED_MEMO, RunWorkflow, run_id};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Runs, Status, Temporal};

/// Enough for the most shards, each with a few histories.
const MOST_LISTED: usize = 50_000;
const ASKED_AT_ONCE: usize = 16;

impl Temporal {
    /// How each shard stands that the fleet's run has listed. `None` for one that it has not begun.
    pub async fn shards_of(
        &self,
        job: &Job,
        runs: &Runs,
        fleet: &Progress,
    ) -> Result<BTreeMap<String, Option<Status>>> {
        let description =
            self.client.get_workflow_handle::<RunWorkflow>(runs.id()).describe(Default::default()).await;
        let queued = description.ok().and_then(|run| run.memo().get::<Vec<String>>(QUEUED_MEMO).ok()?);
        let mut shards: BTreeMap<_, _> = queued.into_iter().flatten().map(|shard| (shard, None)).collect();

        // A job's name has no quote. The values of parameters may have, and are compared here.
        let query = format!(
            "WorkflowId STARTS_WITH 'drumlin/{}/' AND (ExecutionStatus = 'Running' OR CloseTime >= '{}')",
            job.name,
            fleet.as_of.parse::<jiff::Timestamp>().unwrap_or_default()
        );
        let listed = self.client.list_workflows(query, Default::default()).take(MOST_LISTED);
        let mut listed: Vec<_> =
            listed.try_collect().await.context("cannot list the shards' runs in Temporal")?;
        listed.sort_by_key(|run| run.start_time());
        for run in listed {
            let progress: Progress = run.memo().get(PROGRESS_MEMO).ok().flatten().unwrap_or_default();
            if !progress.shard.is_empty() && run.id() == run_id(&job.name, &fleet.params, &progress.shard) {
                shards.insert(progress.shard.clone(), Some(Status::of_report(progress)));
            }
        }
        // The list can be a moment old, and has nothing of a run's steps.
        let is_open = |status: &Status| !State::is_final(status.progress.state());
        let open = shards.iter_mut().filter(|(_, status)| status.as_ref().is_some_and(is_open));
        let refresh = async |(shard, status): (&String, &mut Option<Status>)| {
            *status = self.runs_with_id(job, run_id(&job.name, &fleet.params, shard)).latest().await?;
            anyhow::Ok(())
        };
        stream::iter(open).map(refresh).buffer_unordered(ASKED_AT_ONCE).try_collect::<()>().await?;
        Ok(shards)
    }
}
