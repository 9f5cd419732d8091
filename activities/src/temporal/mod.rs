//! The steps as Temporal activities.

mod attributes;
mod pulse;
mod status;
mod step;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use drumlin_proto::{
    Claim, ClaimInput, ClearInput, Cleared, Copied, CopyInput, Discovery, FetchInput, Fetched, Filled,
    Listing, Outcome, PurgeInput, Purged, Run, SegmentInput, Server, ServerInput, Sweep, SweepInput,
    TakeInput, Taken, Tally, Terms, WriteInput,
};
use drumlin_workflows::steps;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

pub use status::Status;

use crate::job::{Job, Work};
use crate::steps::{copy, delete, discover, report, restore, settle, terms, verify};
use crate::{backfill, dynamo, fleet, purge, whole};

/// The activities for a set of jobs.
#[derive(Clone)]
pub struct Activities {
    jobs: Arc<HashMap<String, step::Hosted>>,
    attributes: Arc<attributes::Attributes>,
    draining: Arc<AtomicBool>,
}

impl Activities {
    pub fn new(jobs: impl IntoIterator<Item = Job>) -> Self {
        let jobs = jobs.into_iter().map(|job| (job.name.clone(), step::Hosted::new(job)));
        Self { jobs: Arc::new(jobs.collect()), attributes: Arc::default(), draining: Arc::default() }
    }

    /// Makes each step end its transaction and hand its work back, for a worker that is shutting down.
    pub fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }
}

#[activities]
impl Activities {
    #[activity(definition = steps::TermsStep)]
    pub async fn terms(self: Arc<Self>, ctx: ActivityContext, input: Run) -> Result<Terms, ActivityError> {
        let step = self.step(&ctx, Some(input))?;
        let attempt = &step.attempt();
        let terms = step.supervise(attempt, async { terms::terms(attempt) }).await?;
        Ok(Terms { is_searchable: self.attributes.are_registered(ctx.client()).await, ..terms })
    }

    #[activity(definition = steps::DiscoverStep)]
    pub async fn discover(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Run,
    ) -> Result<Discovery, ActivityError> {
        let step = self.step(&ctx, Some(input))?;
        let attempt = &step.attempt();
        match attempt.job.work {
            _ if attempt.job.is_on_dynamodb() => step.supervise(attempt, dynamo::discover(attempt)).await,
            Work::Archive { .. } => step.supervise(attempt, discover::discover(attempt)).await,
            Work::Backfill(_) => step.supervise(attempt, backfill::begin::discover(attempt)).await,
            Work::Purge(_) => step.supervise(attempt, purge::begin::discover(attempt)).await,
        }
    }

    #[activity(definition = steps::CopyStep)]
    pub async fn copy(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: CopyInput,
    ) -> Result<Copied, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?;
        let attempt = &step.attempt();
        step.supervise(attempt, copy::copy(attempt, input)).await
    }

    #[activity(definition = steps::VerifyStep)]
    pub async fn verify(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        let step = self.step(&ctx, input.run)?;
        let attempt = &step.attempt();
        step.supervise(attempt, verify::verify(attempt, &input.segment.unwrap_or_default())).await
    }

    #[activity(definition = steps::DeleteStep)]
    pub async fn delete(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        let step = self.step(&ctx, input.run)?;
        let attempt = &step.attempt();
        step.supervise(attempt, delete::delete(attempt, &input.segment.unwrap_or_default())).await
    }

    #[activity(definition = steps::ClaimStep)]
    pub async fn claim(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ClaimInput,
    ) -> Result<Claim, ActivityError> {
        let step = self.step(&ctx, input.run)?;
        let attempt = &step.attempt();
        step.supervise(attempt, restore::claim(attempt, &input.before)).await
    }

    #[activity(definition = steps::InsertStep)]
    pub async fn insert(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        let step = self.step(&ctx, input.run)?;
        let attempt = &step.attempt();
        step.supervise(attempt, restore::insert(attempt, &input.segment.unwrap_or_default())).await
    }

    #[activity(definition = steps::SettleStep)]
    pub async fn settle(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<Outcome, ActivityError> {
        let step = self.step(&ctx, input.run)?;
        let attempt = &step.attempt();
        step.supervise(attempt, settle::settle(attempt, &input.segment.unwrap_or_default())).await
    }

    #[activity(definition = steps::AlterStep)]
    pub async fn alter(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: PurgeInput,
    ) -> Result<(), ActivityError> {
        let step = self.step(&ctx, input.run.clone())?;
        let attempt = &step.attempt();
        step.supervise(attempt, purge::age_column::alter(attempt, input)).await
    }

    #[activity(definition = steps::PurgeStep)]
    pub async fn purge(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: PurgeInput,
    ) -> Result<Purged, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?;
        let attempt = &step.attempt();
        match attempt.job.function() {
            Some(deleter) => step.linger(attempt, purge::function::purge(attempt, deleter, input)).await,
            None => step.supervise(attempt, purge::walk::purge(attempt, input)).await,
        }
    }

    #[activity(definition = steps::TakeStep)]
    pub async fn take(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: TakeInput,
    ) -> Result<Taken, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?;
        let attempt = &step.attempt();
        step.supervise(attempt, whole::take::take(attempt, input)).await
    }

    #[activity(definition = steps::ClearStep)]
    pub async fn clear(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ClearInput,
    ) -> Result<Cleared, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?;
        let attempt = &step.attempt();
        step.supervise(attempt, whole::clear::clear(attempt, input)).await
    }

    #[activity(definition = steps::SweepStep)]
    pub async fn sweep(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SweepInput,
    ) -> Result<Sweep, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?;
        let attempt = &step.attempt();
        step.linger(attempt, dynamo::step(attempt, input)).await
    }

    #[activity(definition = steps::FetchStep)]
    pub async fn fetch(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: FetchInput,
    ) -> Result<Fetched, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?;
        let attempt = &step.attempt();
        step.linger(attempt, step.vouching(attempt, backfill::fetch::fetch(attempt, input))).await
    }

    #[activity(definition = steps::WriteStep)]
    pub async fn write(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: WriteInput,
    ) -> Result<Filled, ActivityError> {
        let step = self.step(&ctx, input.run)?;
        let attempt = &step.attempt();
        let write = backfill::write::write(attempt, input.linger);
        if input.linger { step.linger(attempt, write).await } else { step.supervise(attempt, write).await }
    }

    #[activity(definition = steps::VerifyFillStep)]
    pub async fn verify_fill(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Run,
    ) -> Result<Filled, ActivityError> {
        let step = self.step(&ctx, Some(input))?;
        let attempt = &step.attempt();
        step.supervise(attempt, backfill::verify::verify(attempt)).await
    }

    #[activity(definition = steps::ListStep)]
    pub async fn list(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ServerInput,
    ) -> Result<Listing, ActivityError> {
        let step = self.step(&ctx, input.run)?.on_server(&input.server.unwrap_or_default().name)?;
        let attempt = &step.attempt();
        step.supervise(attempt, fleet::list(attempt)).await
    }

    #[activity(definition = steps::WatchStep)]
    pub async fn watch(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ServerInput,
    ) -> Result<Server, ActivityError> {
        let (step, order) = (self.step(&ctx, input.run.clone())?.unbounded(), input.order());
        let attempt = &step.attempt();
        step.linger(attempt, watch::watch(attempt, &ctx.client(), input.server.unwrap_or_default(), order))
            .await
    }

    #[activity(definition = steps::ReleaseStep)]
    pub async fn release(self: Arc<Self>, ctx: ActivityContext, input: Run) -> Result<Tally, ActivityError> {
        let step = self.step(&ctx, Some(input))?;
        let attempt = &step.attempt();
        match attempt.job.work {
            // It was stopped before it had begun a shard.
            _ if attempt.job.is_fleet() => Ok(Tally::default()),
            _ if attempt.job.is_on_dynamodb() => step.supervise(attempt, dynamo::release(attempt)).await,
            Work::Archive { .. } => step.supervise(attempt, discover::release(attempt)).await,
            Work::Backfill(_) => step.supervise(attempt, backfill::begin::release(attempt)).await,
            Work::Purge(_) => step.supervise(attempt, purge::begin::release(attempt)).await,
        }
    }

    #[activity(definition = steps::ReportStep)]
    pub async fn report(self: Arc<Self>, ctx: ActivityContext, input: Run) -> Result<(), ActivityError> {
        let step = self.step(&ctx, Some(input))?;
        let attempt = &step.attempt();
        step.supervise(attempt, report::report(attempt)).await
    }
}
