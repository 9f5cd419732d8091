//! The steps as Temporal activities: heartbeats, cancellation, and whether to retry.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drumlin_proto::{
    Claim, ClaimInput, Copied, CopyInput, Discovery, Fault, FaultKind, Outcome, Run, SegmentInput, Tally,
};
use drumlin_workflows::steps;
use temporalio_common::error::ApplicationFailure;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::Semaphore;

use crate::job::Job;
use crate::steps::chunks::WRITERS;
use crate::steps::{Attempt, copy, delete, discover, restore, settle, verify};
use crate::{classify, failpoint};

/// Heartbeats only show that the worker lives. A hung call is ended by its own deadline.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);

/// The activities for a set of jobs.
#[derive(Clone)]
pub struct Activities {
    jobs: Arc<HashMap<String, (Job, Arc<Semaphore>)>>,
}

#[activities]
impl Activities {
    #[activity(definition = steps::DiscoverStep)]
    pub async fn discover(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Run,
    ) -> Result<Discovery, ActivityError> {
        let attempt = self.attempt(&ctx, Some(input))?;
        supervise(&ctx, &attempt, discover::discover(&attempt)).await
    }

    #[activity(definition = steps::CopyStep)]
    pub async fn copy(
        self: Arc<Self>,
        ctx: ActivityContext,
        mut input: CopyInput,
    ) -> Result<Copied, ActivityError> {
        let attempt = self.attempt(&ctx, input.run.take())?;
        supervise(&ctx, &attempt, copy::copy(&attempt, input)).await
    }

    #[activity(definition = steps::VerifyStep)]
    pub async fn verify(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        let attempt = self.attempt(&ctx, input.run)?;
        supervise(&ctx, &attempt, verify::verify(&attempt, &input.segment.unwrap_or_default())).await
    }

    #[activity(definition = steps::DeleteStep)]
    pub async fn delete(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        let attempt = self.attempt(&ctx, input.run)?;
        supervise(&ctx, &attempt, delete::delete(&attempt, &input.segment.unwrap_or_default())).await
    }

    #[activity(definition = steps::ClaimStep)]
    pub async fn claim(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ClaimInput,
    ) -> Result<Claim, ActivityError> {
        let attempt = self.attempt(&ctx, input.run)?;
        supervise(&ctx, &attempt, restore::claim(&attempt, &input.before)).await
    }

    #[activity(definition = steps::InsertStep)]
    pub async fn insert(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        let attempt = self.attempt(&ctx, input.run)?;
        supervise(&ctx, &attempt, restore::insert(&attempt, &input.segment.unwrap_or_default())).await
    }

    #[activity(definition = steps::SettleStep)]
    pub async fn settle(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<Outcome, ActivityError> {
        let attempt = self.attempt(&ctx, input.run)?;
        supervise(&ctx, &attempt, settle::settle(&attempt, &input.segment.unwrap_or_default())).await
    }

    #[activity(definition = steps::ReleaseStep)]
    pub async fn release(self: Arc<Self>, ctx: ActivityContext, input: Run) -> Result<Tally, ActivityError> {
        let attempt = self.attempt(&ctx, Some(input))?;
        supervise(&ctx, &attempt, discover::release(&attempt)).await
    }
}

impl Activities {
    /// Jobs on one connection share its allowance of writers.
    pub fn new(jobs: impl IntoIterator<Item = Job>) -> Self {
        let mut writers = HashMap::new();
        let with_writers = |job: Job| {
            let writers = writers
                .entry(job.source.name.clone())
                .or_insert_with(|| Arc::new(Semaphore::new(WRITERS as usize)));
            (job.name.clone(), (job, writers.clone()))
        };
        Self { jobs: Arc::new(jobs.into_iter().map(with_writers).collect()) }
    }

    fn attempt(&self, ctx: &ActivityContext, run: Option<Run>) -> Result<Attempt<'_>, ActivityError> {
        let run = run.unwrap_or_default();
        let unknown =
            || failure(FaultKind::Usage.because(format!("the worker's job file has no job `{}`", run.job)));
        let (job, writers) = self.jobs.get(&run.job).ok_or_else(unknown)?;
        Ok(Attempt {
            job,
            run,
            number: ctx.info().attempt,
            pulse: Arc::new(Mutex::default()),
            writers: writers.clone(),
        })
    }
}

/// Dropping a step closes its connections, which rolls back whatever it had begun.
async fn supervise<T>(
    ctx: &ActivityContext,
    attempt: &Attempt<'_>,
    step: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, ActivityError> {
    let heartbeats = async {
        loop {
            tokio::time::sleep(HEARTBEAT_EVERY).await;
            let pulse = attempt.pulse.lock().expect("no panic under this lock").clone();
            ctx.record_heartbeat(pulse).await.ok();
        }
    };
    let step = Box::pin(step);
    let step = async {
        failpoint::hit("step.begun").await?;
        let result = step.await?;
        failpoint::hit("step.done").await.map(|()| result)
    };
    let result = tokio::select! {
        result = step => result,
        () = ctx.cancelled() => return Err(ActivityError::cancelled()),
        never = heartbeats => never,
    };
    result.map_err(|error| {
        let fault = classify(&error);
        tracing::warn!(
            job = attempt.job.name,
            step = ctx.info().activity_type,
            attempt = attempt.number,
            "{fault}"
        );
        failure(fault)
    })
}

fn failure(fault: Fault) -> ActivityError {
    let kind = fault.kind();
    let failure = ApplicationFailure::builder(fault).type_name(kind.as_str_name().to_owned());
    ActivityError::Application(Box::new(failure.non_retryable(kind != FaultKind::Transient).build()))
}
