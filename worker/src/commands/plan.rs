use anyhow::Result;
use drumlin_activities::{BackfillPlan, Findings, Job, Plan, plan_archive, plan_backfill, plan_restore};
use drumlin_proto::Action;
use jiff::Timestamp;

use super::run::action_of;
use crate::cli::Exit;
use crate::show::{BackfillPlanView, Output, PlanView};

pub async fn plan(job: &Job, sample: u64, output: Output) -> Result<Exit> {
    let action = if sample > 0 { Action::Backfill } else { action_of(job) };
    let plan = AnyPlan::make(job, action, Timestamp::now(), sample, false).await?;
    match &plan {
        AnyPlan::Rows(plan) => output.result(&PlanView::archive(job, plan)),
        AnyPlan::Backfill(plan) => output.result(&BackfillPlanView { job: &job.name, plan, in_full: true }),
    }
    Ok(if plan.findings().refusals.is_empty() { Exit::Done } else { Exit::Unsafe })
}

pub(super) enum AnyPlan {
    Rows(Plan),
    Backfill(BackfillPlan),
}

impl AnyPlan {
    pub async fn make(
        job: &Job,
        action: Action,
        as_of: Timestamp,
        sample: u64,
        afresh: bool,
    ) -> Result<Self> {
        Ok(match action {
            Action::Archive => Self::Rows(plan_archive(job, as_of).await?),
            Action::Restore => Self::Rows(plan_restore(job).await?),
            Action::Backfill => Self::Backfill(plan_backfill(job, as_of, sample, afresh).await?),
        })
    }

    pub fn findings(&self) -> &Findings {
        match self {
            Self::Rows(plan) => &plan.findings,
            Self::Backfill(plan) => &plan.findings,
        }
    }

    pub fn brief(&self, job: &Job, action: Action) -> String {
        match self {
            Self::Rows(plan) => PlanView::brief(job, action, plan).to_string(),
            Self::Backfill(plan) => BackfillPlanView { job: &job.name, plan, in_full: false }.to_string(),
        }
    }
}
