//! The steps as Temporal activities: heartbeats, cancellation, and whether to retry.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use drumlin_proto::{
    Claim, ClaimInput, Copied, CopyInput, Discovery, Fault, FaultKind, FetchInput, Fetched, Filled, Outcome,
    Run, SegmentInput, Tally, WriteInput,
};
use drumlin_workflows::steps;
use temporalio_common::error::ApplicationFailure;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::Semaphore;

use crate::backfill::{self, begin, fetch, write};
use crate::job::{Job, Work};
use crate::steps::writers::WRITERS;
use crate::steps::{Attempt, copy, delete, discover, restore, settle, verify};
use crate::{classify, failpoint};

/// Heartbeats only show that the worker lives. A hung call is ended by its own deadline.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
/// These run for months, and Temporal Cloud bills each heartbeat.
const LINGERING_HEARTBEAT_EVERY: Duration = Duration::from_secs(3);
const TIME_TO_FINISH: Duration = Duration::from_secs(5);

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
        match attempt.job.work {
            Work::Archive { .. } => supervise(&ctx, &attempt, discover::discover(&attempt)).await,
            Work::Backfill(_) => supervise(&ctx, &attempt, begin::discover(&attempt)).await,
        }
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
        match attempt.job.work {
            Work::Archive { .. } => supervise(&ctx, &attempt, discover::release(&attempt)).await,
            Work::Backfill(_) => supervise(&ctx, &attempt, begin::release(&attempt)).await,
        }
    }

    #[activity(definition = steps::FetchStep)]
    pub async fn fetch(
        self: Arc<Self>,
        ctx: ActivityContext,
        mut input: FetchInput,
    ) -> Result<Fetched, ActivityError> {
        let attempt = self.attempt(&ctx, input.run.take())?;
        linger(&ctx, &attempt, fetch::fetch(&attempt, input)).await
    }

    #[activity(definition = steps::WriteStep)]
    pub async fn write(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: WriteInput,
    ) -> Result<Filled, ActivityError> {
        let attempt = self.attempt(&ctx, input.run)?;
        let step = write::write(&attempt, input.linger);
        if input.linger { linger(&ctx, &attempt, step).await } else { supervise(&ctx, &attempt, step).await }
    }

    #[activity(definition = steps::VerifyFillStep)]
    pub async fn verify_fill(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Run,
    ) -> Result<Filled, ActivityError> {
        let attempt = self.attempt(&ctx, Some(input))?;
        supervise(&ctx, &attempt, backfill::verify::verify(&attempt)).await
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
            finishing: AtomicBool::new(false),
        })
    }
}

/// Dropping a step closes its connections, which rolls back whatever it had begun.
async fn supervise<T>(
    ctx: &ActivityContext,
    attempt: &Attempt<'_>,
    step: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, ActivityError> {
    run(ctx, attempt, step, HEARTBEAT_EVERY, ctx.cancelled()).await
}

/// For a step that lasts until it is cancelled, and then has a moment to save its work.
async fn linger<T>(
    ctx: &ActivityContext,
    attempt: &Attempt<'_>,
    step: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, ActivityError> {
    let overdue = async {
        ctx.cancelled().await;
        attempt.finishing.store(true, Ordering::Relaxed);
        tokio::time::sleep(TIME_TO_FINISH).await;
    };
    run(ctx, attempt, step, LINGERING_HEARTBEAT_EVERY, overdue).await
}

async fn run<T>(
    ctx: &ActivityContext,
    attempt: &Attempt<'_>,
    step: impl Future<Output = anyhow::Result<T>>,
    heartbeat_every: Duration,
    cancelled: impl Future<Output = ()>,
) -> Result<T, ActivityError> {
    let heartbeats = async {
        let began = Instant::now();
        loop {
            // A step learns of its cancellation from a heartbeat, so a short one has them often.
            tokio::time::sleep((began.elapsed() / 10).clamp(HEARTBEAT_EVERY, heartbeat_every)).await;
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
        () = cancelled => return Err(ActivityError::cancelled()),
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
