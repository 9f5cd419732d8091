//! Drumlin inside someone else's program.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use drumlin_activities::{Activities, CallError, Deleter, Expired, Function, Inputs};
use temporalio_sdk::WorkerOptions;

use crate::job_file::JobFile;
use crate::temporal::register_workflows;

/// Steps time out after 8 s without a heartbeat, and learn of a pause from one.
const LONGEST_HEARTBEAT_DELAY: Duration = Duration::from_secs(2);

/// Drumlin, with the functions that a program gives its jobs.
#[derive(Default)]
pub struct Drumlin {
    pub(crate) functions: HashMap<String, Function>,
    pub(crate) deleters: HashMap<String, Deleter>,
}

/// Drumlin's part of a worker.
pub struct Registered(Activities);

impl Registered {
    /// Call it as the worker shuts down: each step then ends its transaction and hands its work back.
    pub fn drain(&self) {
        self.0.drain();
    }
}

impl Drumlin {
    /// Answers a backfill's calls to `connection`, which has a `rate` and no `url`.
    /// The rate, the timeout, outages and rejects are handled as for HTTP.
    pub fn function<F>(
        mut self,
        connection: &str,
        function: impl Fn(Inputs) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<serde_json::Value, CallError>> + Send + 'static,
    {
        self.functions.insert(connection.to_owned(), Arc::new(move |inputs| Box::pin(function(inputs))));
        self
    }

    /// Deletes for the purge `job`, which says `function = true`. The function returns how many it deleted,
    /// and is called until that is 0. After a crash it may be called again for the same rows.
    pub fn deleter<F>(mut self, job: &str, function: impl Fn(Expired) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<u64, CallError>> + Send + 'static,
    {
        self.deleters.insert(job.to_owned(), Arc::new(move |expired| Box::pin(function(expired))));
        self
    }

    /// Makes a worker run the file's jobs beside its own workflows. It then sends heartbeats within 2 s.
    pub fn register(&self, job_file: impl AsRef<Path>, worker: &mut WorkerOptions) -> Result<Registered> {
        let activities = Activities::new(JobFile::read(job_file.as_ref(), self)?.jobs);
        worker.max_heartbeat_throttle_interval =
            worker.max_heartbeat_throttle_interval.min(LONGEST_HEARTBEAT_DELAY);
        register_workflows(worker.register_activities(activities.clone()))?;
        Ok(Registered(activities))
    }

    /// Runs the `drumlin` command on the process's command line, and exits.
    pub fn main(self) -> ! {
        std::process::exit(crate::cli::main(&self))
    }
}
