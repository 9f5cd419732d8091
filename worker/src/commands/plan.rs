use anyhow::Result;
use drumlin_activities::dynamo::{self, DynamoPlan};
use drumlin_activities::{
    BackfillPlan, Findings, Job, Plan, plan_archive, plan_backfill, plan_purge, plan_restore,
};
use drumlin_proto::{Action, Checkpoint, Run, Scope};
use jiff::Timestamp;

use crate::cli::Exit;
use crate::show::{BackfillPlanView, DynamoPlanView, Output, PlanView};
use crate::temporal::{Part, Temporal};

pub async fn plan(job: &Job, sample: u64, output: Output) -> Result<Exit> {
    let action = if sample > 0 { Action::Backfill } else { job.action() };
    let planning = AnyPlan::make(job, action, Timestamp::now(), sample, false, None);
    let plan = match Part::turns_of(job)?.filter(|_| sample > 0) {
        Some(api) => Temporal::connect().await?.in_turn_at(&api, planning).await?,
        None => planning.await?,
    };
    match &plan {
        AnyPlan::Rows(plan) => output.result(&PlanView::in_full(job, plan)),
        AnyPlan::Dynamo(plan) => output.result(&DynamoPlanView { job, plan, action, in_full: true }),
        AnyPlan::Backfill(plan) => output.result(&BackfillPlanView { job: &job.name, plan, in_full: true }),
    }
    Ok(if plan.findings().refusals.is_empty() { Exit::Done } else { Exit::Unsafe })
}

pub(super) enum AnyPlan {
    Rows(Plan),
    Backfill(BackfillPlan),
    Dynamo(Box<DynamoPlan>),
}

impl AnyPlan {
    pub async fn make(
        job: &Job,
        action: Action,
        as_of: Timestamp,
        sample: u64,
        afresh: bool,
        scope: Option<Scope>,
    ) -> Result<Self> {
        Ok(match action {
            _ if job.is_on_dynamodb() && action != Action::Backfill => {
                Self::Dynamo(Box::new(dynamo::plan(job, action, as_of, &scope.unwrap_or_default()).await?))
            }
            Action::Archive => Self::Rows(plan_archive(job, as_of).await?),
            Action::Purge => Self::Rows(plan_purge(job, as_of).await?),
            Action::Restore => Self::Rows(plan_restore(job, &scope.unwrap_or_default()).await?),
            Action::Backfill => Self::Backfill(plan_backfill(job, as_of, sample, afresh).await?),
        })
    }

    pub fn findings(&self) -> &Findings {
        match self {
            Self::Rows(plan) => &plan.findings,
            Self::Backfill(plan) => &plan.findings,
            Self::Dynamo(plan) => &plan.findings,
        }
    }

    /// A run of the job as a person who has seen this plan accepts it.
    pub fn accepted(&self, job: &Job, action: Action) -> Result<Run> {
        let tables = match self {
            Self::Rows(plan) => plan.changes.clone(),
            Self::Backfill(_) => Vec::new(),
            Self::Dynamo(plan) => vec![plan.table.clone()],
        };
        Ok(Run {
            action: action.into(),
            params: job.params.clone(),
            definition: job.definition()?,
            safeguards: job.policy.safeguards(),
            checkpoint: Some(Checkpoint { tables, ..Checkpoint::default() }),
            ..Run::new(&job.name)
        })
    }

    pub fn brief(&self, job: &Job, action: Action) -> String {
        match self {
            Self::Rows(plan) => PlanView::brief(job, action, plan).to_string(),
            Self::Backfill(plan) => BackfillPlanView { job: &job.name, plan, in_full: false }.to_string(),
            Self::Dynamo(plan) => DynamoPlanView { job, plan, action, in_full: false }.to_string(),
        }
    }
}
