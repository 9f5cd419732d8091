//! Terms: what the workflow must know of the worker's job file. It needs no database.

use anyhow::Result;
use drumlin_proto::Terms;
use jiff::Timestamp;

use super::Attempt;

pub fn terms(attempt: &Attempt<'_>) -> Result<Terms> {
    let (job, policy) = (attempt.job, &attempt.job.policy);
    Ok(Terms {
        action: job.action().into(),
        max_rows: policy.max_rows.unwrap_or(0),
        needs_approval: policy.needs_approval,
        window: attempt.window().map(|window| window.opening(Timestamp::now())).transpose()?,
        has_rate_cap: policy.rows_per_second.or(job.source.limits.rows_per_second).is_some(),
        is_searchable: false,
    })
}
