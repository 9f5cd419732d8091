use anyhow::Result;
use drumlin_activities::{Job, compare_strategies};
use drumlin_proto::Action;

use super::any_plan::{AnyPlan, Request};
use crate::cli::Exit;
use crate::show::Output;
use crate::temporal::{Part, Temporal};

pub async fn plan(job: &Job, sample: u64, output: Output) -> Result<Exit> {
    let action = if sample > 0 { Action::Backfill } else { job.action() };
    let planning = AnyPlan::make(job, Request { sample, ..Request::now(action) });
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
