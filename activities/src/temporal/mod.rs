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
    Listing, Outcome, PurgeInput, Purged, Run, Segment, SegmentInput, Server, ServerInput, Sweep, SweepInput,
    TakeInput, Taken, Tally, Terms, WriteInput,
};
use drumlin_workflows::steps;
use futures::FutureExt;
use futures::future::BoxFuture;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

pub use status::Status;

use crate::job::{Job, Work};
use crate::steps::{Attempt, copy, delete, discover, report, restore, settle, terms, verify};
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

    async fn on_segment<T: 'static>(
        &self,
        ctx: &ActivityContext,
        input: SegmentInput,
        work: for<'w> fn(&'w Attempt<'w>, &'w Segment) -> BoxFuture<'w, anyhow::Result<T>>,
    ) -> Result<T, ActivityError> {
        let (step, segment) = (self.step(ctx, input.run)?, input.segment.unwrap_or_default());
        step.run(|attempt| async move { work(attempt, &segment).await }.boxed()).await
    }
}

#[activities]
impl Activities {
    #[activity(definition = steps::TermsStep)]
    pub async fn terms(self: Arc<Self>, ctx: ActivityContext, input: Run) -> Result<Terms, ActivityError> {
        let terms =
            self.step(&ctx, Some(input))?.run(|attempt| async { terms::terms(attempt) }.boxed()).await?;
        Ok(Terms { is_searchable: self.attributes.are_registered(ctx.client()).await, ..terms })
    }

    #[activity(definition = steps::DiscoverStep)]
    pub async fn discover(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Run,
    ) -> Result<Discovery, ActivityError> {
        let step = self.step(&ctx, Some(input))?;
        step.run(|attempt| match attempt.job.work {
            _ if attempt.job.is_on_dynamodb() => dynamo::discover(attempt).boxed(),
            Work::Archive { .. } => discover::discover(attempt).boxed(),
            Work::Backfill(_) => backfill::begin::discover(attempt).boxed(),
            Work::Purge(_) => purge::begin::discover(attempt).boxed(),
        })
        .await
    }

    #[activity(definition = steps::CopyStep)]
    pub async fn copy(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: CopyInput,
    ) -> Result<Copied, ActivityError> {
        self.step(&ctx, input.run.clone())?.run(|attempt| copy::copy(attempt, input).boxed()).await
    }

    #[activity(definition = steps::VerifyStep)]
    pub async fn verify(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        self.on_segment(&ctx, input, |attempt, segment| verify::verify(attempt, segment).boxed()).await
    }

    #[activity(definition = steps::DeleteStep)]
    pub async fn delete(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        self.on_segment(&ctx, input, |attempt, segment| delete::delete(attempt, segment).boxed()).await
    }

    #[activity(definition = steps::ClaimStep)]
    pub async fn claim(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ClaimInput,
    ) -> Result<Claim, ActivityError> {
        let step = self.step(&ctx, input.run)?;
        step.run(|attempt| async move { restore::claim(attempt, &input.before).await }.boxed()).await
    }

    #[activity(definition = steps::InsertStep)]
    pub async fn insert(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<(), ActivityError> {
        self.on_segment(&ctx, input, |attempt, segment| restore::insert(attempt, segment).boxed()).await
    }

    #[activity(definition = steps::SettleStep)]
    pub async fn settle(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SegmentInput,
    ) -> Result<Outcome, ActivityError> {
        self.on_segment(&ctx, input, |attempt, segment| settle::settle(attempt, segment).boxed()).await
    }

    #[activity(definition = steps::AlterStep)]
    pub async fn alter(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: PurgeInput,
    ) -> Result<(), ActivityError> {
        self.step(&ctx, input.run.clone())?
            .run(|attempt| purge::age_column::alter(attempt, input).boxed())
            .await
    }

    #[activity(definition = steps::PurgeStep)]
    pub async fn purge(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: PurgeInput,
    ) -> Result<Purged, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?;
        let is_by_function = step.job.function().is_some();
        step.lingering(is_by_function)
            .run(|attempt| match attempt.job.function() {
                Some(deleter) => purge::function::purge(attempt, deleter, input).boxed(),
                None => purge::walk::purge(attempt, input).boxed(),
            })
            .await
    }

    #[activity(definition = steps::TakeStep)]
    pub async fn take(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: TakeInput,
    ) -> Result<Taken, ActivityError> {
        self.step(&ctx, input.run.clone())?.run(|attempt| whole::take::take(attempt, input).boxed()).await
    }

    #[activity(definition = steps::ClearStep)]
    pub async fn clear(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ClearInput,
    ) -> Result<Cleared, ActivityError> {
        self.step(&ctx, input.run.clone())?.run(|attempt| whole::clear::clear(attempt, input).boxed()).await
    }

    #[activity(definition = steps::SweepStep)]
    pub async fn sweep(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: SweepInput,
    ) -> Result<Sweep, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?.lingering(true);
        step.run(|attempt| dynamo::step(attempt, input).boxed()).await
    }

    #[activity(definition = steps::FetchStep)]
    pub async fn fetch(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: FetchInput,
    ) -> Result<Fetched, ActivityError> {
        let step = self.step(&ctx, input.run.clone())?.lingering(true).vouched_for();
        step.run(|attempt| backfill::fetch::fetch(attempt, input).boxed()).await
    }

    #[activity(definition = steps::WriteStep)]
    pub async fn write(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: WriteInput,
    ) -> Result<Filled, ActivityError> {
        let step = self.step(&ctx, input.run)?.lingering(input.linger);
        step.run(|attempt| backfill::write::write(attempt, input.linger).boxed()).await
    }

    #[activity(definition = steps::VerifyFillStep)]
    pub async fn verify_fill(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Run,
    ) -> Result<Filled, ActivityError> {
        self.step(&ctx, Some(input))?.run(|attempt| backfill::verify::verify(attempt).boxed()).await
    }

    #[activity(definition = steps::ListStep)]
    pub async fn list(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ServerInput,
    ) -> Result<Listing, ActivityError> {
        let step = self.step(&ctx, input.run)?.on_server(&input.server.unwrap_or_default().name)?;
        step.run(|attempt| fleet::list(attempt).boxed()).await
    }

    #[activity(definition = steps::WatchStep)]
    pub async fn watch(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ServerInput,
    ) -> Result<Server, ActivityError> {
        let (order, server, client) = (input.order(), input.server.unwrap_or_default(), ctx.client());
        let step = self.step(&ctx, input.run)?.unbounded().lingering(true);
        step.run(|attempt| watch::watch(attempt, client, server, order).boxed()).await
    }

    #[activity(definition = steps::ReleaseStep)]
    pub async fn release(self: Arc<Self>, ctx: ActivityContext, input: Run) -> Result<Tally, ActivityError> {
        let step = self.step(&ctx, Some(input))?;
        if step.job.is_fleet() {
            // It was stopped before it had begun a shard.
            return Ok(Tally::default());
        }
        step.run(|attempt| match attempt.job.work {
            _ if attempt.job.is_on_dynamodb() => dynamo::release(attempt).boxed(),
            Work::Archive { .. } => discover::release(attempt).boxed(),
            Work::Backfill(_) => backfill::begin::release(attempt).boxed(),
            Work::Purge(_) => purge::begin::release(attempt).boxed(),
        })
        .await
    }

    #[activity(definition = steps::ReportStep)]
    pub async fn report(self: Arc<Self>, ctx: ActivityContext, input: Run) -> Result<(), ActivityError> {
        self.step(&ctx, Some(input))?.run(|attempt| report::report(attempt).boxed()).await
    }
}
