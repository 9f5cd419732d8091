use std::fmt::Display;

use anyhow::Result;
use drumlin_activities::dynamo::{self, DynamoPlan};
use drumlin_activities::{
    BackfillPlan, Findings, Job, Plan, compare_strategies, plan_archive, plan_backfill, plan_purge,
    plan_restore,
};
use drumlin_proto::{Action, Checkpoint, Run, Scope};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::plan_fleet::FleetPlan;
use crate::cli::Exit;
use crate::show::{BackfillPlanView, DynamoPlanView, Output, PlanView};
use crate::temporal::{Part, Temporal};

pub async fn plan(job: &Job, sample: u64, output: Output) -> Result<Exit> {
    let action = if sample > 0 { Action::Backfill } else { job.action() };
    let planning = AnyPlan::make(job, action, Timestamp::now(), sample, false, None);
    let mut plan = match Part::turns_of(job)?.filter(|_| sample > 0) {
        Some(api) => Temporal::connect().await?.in_turn_at(&api, planning).await?,
        None => planning.await?,
    };
    if let AnyPlan::Rows(plan) = &mut plan {
        plan.strategies = compare_strategies(job, plan).await?;
    }
    let (text, value) = plan.shown(job, action, true);
    output.message(&text, &value);
    let has_obstacle = matches!(&plan, AnyPlan::Fleet(fleet) if fleet.has_obstacle());
    Ok(if plan.findings().refusals.is_empty() && !has_obstacle { Exit::Done } else { Exit::Unsafe })
}

pub(super) enum AnyPlan {
    Rows(Plan),
    Backfill(BackfillPlan),
    Dynamo(Box<DynamoPlan>),
    Fleet(FleetPlan),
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
            _ if job.is_fleet() && sample > 0 => return Err(job.source.needs_a_shard().into()),
            _ if job.is_fleet() => Self::Fleet(FleetPlan::make(job, action, as_of, afresh, scope).await?),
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
            Self::Fleet(plan) => &plan.findings,
        }
    }

    /// The tables that a run may change, each with the way that leads to it.
    pub fn tables(&self) -> Vec<String> {
        match self {
            Self::Rows(plan) => plan.changes.clone(),
            Self::Backfill(_) => Vec::new(),
            Self::Dynamo(plan) => vec![plan.table.clone()],
            Self::Fleet(plan) => plan.tables(),
        }
    }

    pub fn estimated_rows(&self) -> u64 {
        match self {
            Self::Rows(plan) => plan.estimated_rows,
            Self::Backfill(plan) => plan.estimated_rows,
            Self::Dynamo(_) | Self::Fleet(_) => 0,
        }
    }

    /// A run of the job as a person who has seen this plan accepts it.
    pub fn accepted(&self, job: &Job, action: Action) -> Result<Run> {
        Ok(Run {
            action: action.into(),
            params: job.params.clone(),
            shard: job.shard(),
            definition: job.definition()?,
            safeguards: job.policy.safeguards(),
            checkpoint: Some(Checkpoint { tables: self.tables(), ..Checkpoint::default() }),
            ..Run::new(&job.name)
        })
    }

    pub fn brief(&self, job: &Job, action: Action) -> String {
        self.shown(job, action, false).0
    }

    /// As text and as JSON. Before a run it is not shown in full.
    pub fn shown(&self, job: &Job, action: Action, in_full: bool) -> (String, Value) {
        fn both(view: impl Display + Serialize) -> (String, Value) {
            (view.to_string(), json!(view))
        }
        match self {
            Self::Rows(plan) if in_full => both(PlanView::in_full(job, plan)),
            Self::Rows(plan) => both(PlanView::brief(job, action, plan)),
            Self::Backfill(plan) => both(BackfillPlanView { job: &job.name, plan, in_full }),
            Self::Dynamo(plan) => both(DynamoPlanView { job, plan, action, in_full }),
            Self::Fleet(plan) => both(plan.view(job, action, in_full)),
        }
    }
}
