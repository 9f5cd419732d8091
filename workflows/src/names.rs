//! What things are called in Temporal.

use std::collections::BTreeMap;

use temporalio_common::search_attributes::SearchAttributeKey;

/// The memo that holds a run's progress, so that reading it needs no worker.
pub const PROGRESS_MEMO: &str = "progress";

/// The memo of a fleet's run that names its shards, from the first that had not begun when it was written.
pub const QUEUED_MEMO: &str = "queued";

/// For steps, which cannot name the workflow's type, since that may not cross threads.
pub const PULSE_SIGNAL: &str = "drumlin.pulse";

pub const JOB_ATTRIBUTE: SearchAttributeKey<String> = SearchAttributeKey::keyword("DrumlinJob");
pub const STATE_ATTRIBUTE: SearchAttributeKey<String> = SearchAttributeKey::keyword("DrumlinState");

/// One queue for each job keeps a worker from taking the steps of a job that is in another file.
pub fn job_queue(job: &str) -> String {
    format!("drumlin/{job}")
}

/// For the shards that a job file ties to `task_queue`.
pub fn region_queue(job: &str, task_queue: &str) -> String {
    format!("{}@{task_queue}", job_queue(job))
}

/// Temporal lets only one open workflow have an id, so a job has one run for each set of parameters.
pub fn workflow_id(job: &str, params: &BTreeMap<String, String>) -> String {
    params.iter().fold(job_queue(job), |id, (name, value)| format!("{id}/{name}={}", escaped(value)))
}

/// The same for one shard of a fleet, unless `shard` is empty.
pub fn run_id(job: &str, params: &BTreeMap<String, String>, shard: &str) -> String {
    let mark = if shard.is_empty() { "" } else { "/@" };
    format!("{}{mark}{}", workflow_id(job, params), escaped(shard))
}

fn escaped(text: &str) -> String {
    text.replace('%', "%25").replace('/', "%2F")
}

/// An API's workflow id, and the task queue of its turns. Every `drumlin worker` that calls the API polls it,
/// so that a turn can end even if its own run's workers are gone.
pub fn api_queue(api: &str) -> String {
    format!("drumlin/api/{api}")
}
