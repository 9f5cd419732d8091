//! Terms: what the workflow must know of the worker's job file. It needs no database.

use anyhow::Result;
use drumlin_proto::{Action, FaultKind, Server, Terms};
use drumlin_workflows::region_queue;
use jiff::Timestamp;

use super::Attempt;
use crate::definition::differences;

pub fn terms(attempt: &Attempt<'_>) -> Result<Terms> {
    let (job, policy) = (attempt.job, &attempt.job.policy);
    let changes = differences(&attempt.run.safeguards, &policy.safeguards());
    if !attempt.run.safeguards.is_empty() && !changes.is_empty() && attempt.run.action() != Action::Restore {
        let advice = format!(
            "restart the worker with the right file, or confirm the change with `drumlin run {}`, and with \
             `drumlin schedule apply` if the job has a schedule",
            job.name
        );
        let cause = format!("the worker's job file differs from the run: {}; {advice}", changes.join("; "));
        return Err(FaultKind::Unsafe.because(cause).into());
    }
    job.on_shard(&attempt.run.shard)?;
    let fleet = job.fleet().filter(|_| job.is_fleet());
    let servers = fleet.iter().flat_map(|fleet| {
        fleet.servers.iter().map(|(name, server)| Server {
            name: name.clone(),
            task_queue: server.task_queue.iter().map(|queue| region_queue(&job.name, queue)).collect(),
            shards_at_once: fleet.shards_at_once,
            ..Server::default()
        })
    });
    Ok(Terms {
        servers: servers.collect(),
        is_by_function: job.function().is_some(),
        action: job.action().into(),
        max_rows: policy.max_rows.unwrap_or(0),
        needs_approval: policy.needs_approval,
        window: attempt.window().map(|window| window.opening(Timestamp::now())).transpose()?,
        has_rate_cap: policy.rows_per_second.or(job.source.limits.rows_per_second).is_some(),
        is_searchable: false,
        is_on_dynamodb: job.is_on_dynamodb(),
    })
}
