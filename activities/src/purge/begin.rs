//! A purge's plan, and the first and last steps of each spell of its work.

use anyhow::Result;
use drumlin_proto::{Discovery, Purging, Tally};
use jiff::Timestamp;

use super::{age_column, function};
use crate::job::Job;
use crate::ledger::{Lease, Ledger};
use crate::sql::{Db, Transaction};
use crate::steps::plan::Plan;
use crate::steps::{Attempt, open_source};
use crate::{failpoint, whole};

pub async fn plan_purge(job: &Job, as_of: Timestamp) -> Result<Plan> {
    if job.function().is_some() {
        return function::plan(job, as_of);
    }
    let (mut db, ledger) = open_source(job).await?;
    plan_tables(&mut db, &ledger, job, as_of).await
}

pub(super) async fn plan_tables(db: &mut Db, ledger: &Ledger, job: &Job, as_of: Timestamp) -> Result<Plan> {
    let (mut plan, has_ledger) = Plan::of_source(db, ledger).await?;
    plan.add_trees(db, job, as_of).await?;
    if has_ledger && plan.findings.refusals.is_empty() {
        age_column::refuse_a_second_time(db, ledger, &mut plan).await?;
    }
    plan.add_wholes(db, ledger, job).await?;
    Ok(plan)
}

/// Runs the plan's checks, and lets this run's steps delete.
pub async fn discover(attempt: &Attempt<'_>) -> Result<Discovery> {
    attempt.ensure_confirmed()?;
    let (job, as_of) = (attempt.job, attempt.as_of()?);
    let plan = match job.function() {
        Some(_) => function::plan(job, as_of)?,
        None => {
            let (mut db, ledger) = open_source(job).await?;
            let plan = plan_tables(&mut db, &ledger, job, as_of).await?;
            plan.findings.ensure_safe()?;
            ledger.create_if_missing(&mut db).await?;
            attempt.purge_lease(&ledger, plan.moving_tables()).keep(&mut db).await?;
            age_column::note(&mut db, &ledger, plan.dated_tables()).await?;
            open(attempt, &mut db, &ledger.of_workflow(job, &attempt.run.workflow_id)).await?;
            plan
        }
    };
    failpoint::hit("discover.done").await?;
    Ok(Discovery {
        definition: job.definition()?,
        alters: !plan.alterations.is_empty(),
        tables: plan.changes,
        estimated_rows: plan.estimated_rows,
        stretches: plan.stretches,
        skipped: plan.skipped,
        wholes: plan.wholes,
        has_leftovers: plan.has_leftovers,
        ..Discovery::default()
    })
}

async fn open(attempt: &Attempt<'_>, db: &mut Db, ledger: &Ledger) -> Result<()> {
    db.begin(Transaction::Ledger).await?;
    let (claimed, run) = (ledger.shut_out::<Purging>(db).await?, attempt.run.id.clone());
    let tally = claimed.value.tally.clone().filter(|_| claimed.value.run == run);
    ledger.save(db, &claimed, &Purging { run, is_open: true, tally }).await?;
    db.commit().await
}

/// Shuts out the attempts that were cut short, and returns the run's rows.
pub async fn release(attempt: &Attempt<'_>) -> Result<Tally> {
    if attempt.job.function().is_some() {
        return Ok(Tally::default());
    }
    let (mut db, ledger) = open_source(attempt.job).await?;
    if !ledger.exists(&mut db).await? {
        return Ok(Tally::default());
    }
    whole::clear::shut_out(&mut db, &ledger).await?;
    let ledger = ledger.of_workflow(attempt.job, &attempt.run.workflow_id);
    db.begin(Transaction::Ledger).await?;
    let claimed = ledger.shut_out::<Purging>(&mut db).await?;
    let is_ours = claimed.value.run == attempt.run.id;
    if attempt.run.is_done || claimed.value.run.is_empty() {
        ledger.forget::<Purging>(&mut db).await?;
    } else {
        ledger.save(&mut db, &claimed, &Purging { is_open: false, ..claimed.value.clone() }).await?;
    }
    db.commit().await?;
    if attempt.job.params.is_empty() {
        attempt.lease(&ledger, []).give_up(&mut db).await?;
    }
    Ok(claimed.value.tally.filter(|_| is_ours).unwrap_or_default())
}

impl Attempt<'_> {
    /// A clean-up takes few rows, and waits for no other run.
    pub(super) fn purge_lease(&self, ledger: &Ledger, tables: Vec<String>) -> Lease {
        ledger.lease(&self.job.name, &self.run.id, tables.into_iter().filter(|_| self.job.params.is_empty()))
    }
}
