//! The plan of a job of any kind.

use std::fmt::Display;

use anyhow::Result;
use drumlin_activities::dynamo::{self, DynamoPlan};
use drumlin_activities::{
    BackfillPlan, Findings, Job, Plan, plan_archive, plan_backfill, plan_purge, plan_restore,
};
use drumlin_proto::{Action, Checkpoint, Run, Scope};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::fleet_plan::FleetPlan;
use crate::show::{BackfillPlanView, DynamoPlanView, PlanView};

#[derive(Clone)]
pub(super) struct Request {
    pub action: Action,
    pub as_of: Timestamp,
    /// How many of a backfill's rows to show the values of.
    pub sample: u64,
    /// A backfill starts from its first row.
    pub afresh: bool,
    /// What a restore takes.
    pub scope: Scope,
}

impl Request {
    pub fn now(action: Action) -> Self {
        Self { action, as_of: Timestamp::now(), sample: 0, afresh: false, scope: Scope::default() }
    }
}

pub(super) enum AnyPlan {
    Rows(Plan),
    Backfill(BackfillPlan),
    Dynamo(Box<DynamoPlan>),
    Fleet(FleetPlan),
}

impl AnyPlan {
    pub async fn make(job: &Job, request: Request) -> Result<Self> {
        let Request { action, as_of, sample, afresh, ref scope } = request;
        Ok(match action {
            _ if job.is_fleet() && sample > 0 => return Err(job.source.needs_a_shard().into()),
            _ if job.is_fleet() => Self::Fleet(FleetPlan::make(job, &request).await?),
            _ if job.is_on_dynamodb() && action != Action::Backfill => {
                Self::Dynamo(Box::new(dynamo::plan(job, action, as_of, scope).await?))
            }
            Action::Archive => Self::Rows(plan_archive(job, as_of).await?),
            Action::Purge => Self::Rows(plan_purge(job, as_of).await?),
            Action::Restore => Self::Rows(plan_restore(job, scope).await?),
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
