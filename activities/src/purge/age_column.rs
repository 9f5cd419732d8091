//! Gives tables their age column. `expire_existing` empties a table that lacks it, so it works only once:
//! a column that is renamed later must not cost the table its rows.

use anyhow::{Context, Result};
use drumlin_proto::{Dated, FaultKind, PurgeInput};
use itertools::Itertools;

use super::begin::plan_tables;
use crate::ledger::Ledger;
use crate::sql::{Db, Transaction};
use crate::steps::plan::Plan;
use crate::steps::{Attempt, open_source};

pub(super) async fn refuse_a_second_time(db: &mut Db, ledger: &Ledger, plan: &mut Plan) -> Result<()> {
    db.begin(Transaction::Snapshot).await?;
    let seen = ledger.peek::<Dated>(db).await?.tables;
    db.commit().await?;
    let lost = plan.dated.iter().filter(|(table, lacks_it)| *lacks_it && seen.contains(table));
    plan.findings.refusals.extend(lost.map(|(table, _)| {
        format!("{table} has lost its age column, and adding it again would expire every row; correct `age_column`, or say \"keep_existing\"")
    }));
    Ok(())
}

pub(super) async fn note(db: &mut Db, ledger: &Ledger, tables: Vec<String>) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    db.begin(Transaction::Ledger).await?;
    let claimed = ledger.shut_out::<Dated>(db).await?;
    let tables = claimed.value.tables.iter().cloned().chain(tables).unique().collect();
    ledger.save(db, &claimed, &Dated { tables }).await?;
    db.commit().await
}

/// A step of its own, since it comes after the gates.
pub async fn alter(attempt: &Attempt<'_>, input: PurgeInput) -> Result<()> {
    attempt.ensure_confirmed()?;
    let (mut db, ledger) = open_source(attempt.job).await?;
    let plan = plan_tables(&mut db, &ledger, attempt.job, attempt.as_of()?).await?;
    plan.findings.ensure_safe()?;
    if let Some(new) = plan.changes.iter().find(|change| !input.tables.contains(change)) {
        return Err(FaultKind::Unsafe
            .because(format!("the tree has grown since the run was confirmed, by {new}"))
            .into());
    }
    for statement in &plan.alterations {
        db.alter(statement).await.context("cannot add the age column")?;
    }
    let plan = plan_tables(&mut db, &ledger, attempt.job, attempt.as_of()?).await?;
    note(&mut db, &ledger, plan.dated_tables()).await?;
    crate::failpoint::hit("alter.done").await
}

impl Plan {
    pub(super) fn dated_tables(&self) -> Vec<String> {
        self.dated.iter().filter(|(_, lacks_it)| !lacks_it).map(|(table, _)| table.clone()).collect()
    }
}
