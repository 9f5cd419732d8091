//! Clear: sees each table that is out of service to its end. Any number of attempts may run, or stop at any line.

use anyhow::Result;
use drumlin_proto::{
    Action, Aside, ClearInput, Cleared, FaultKind, Purging, Shedding, Stretch, Tally, add_counts,
};

use super::aside::{MOST_COUNTED, Reading, count, ensure_still_meant, exists};
use super::{Strategy, swap};
use crate::failpoint;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::sql::{Db, Transaction};
use crate::steps::plan::Plan;
use crate::steps::{Attempt, open_source};
use crate::tree::Names;

/// Ends at the first range that must be archived. Works whether or not the job has changed since.
pub async fn clear(attempt: &Attempt<'_>, input: ClearInput) -> Result<Cleared> {
    let (mut db, ledger) = open_source(attempt.job).await?;
    let (db, ledger, mut cleared) = (&mut db, &ledger, Cleared::default());
    let fence = ledger.tenure(db).await?;
    let asides = ledger.asides(db).await?;
    match input.has_more {
        true => ledger.save(db, &fence, &Shedding { run: attempt.run.id.clone() }).await?,
        false => ledger.forget::<Shedding>(db).await?,
    }
    let mut finished = Vec::new();
    for aside in asides {
        let Some(mut aside) = ledger.aside(db, aside.id).await? else { continue };
        if !(input.has_more && swap::can_go_on(db, &aside, &attempt.run.id).await?) {
            aside.is_final = true;
            ledger.save_aside(db, &aside).await?;
            finished.push(aside);
        }
    }
    db.commit().await?;

    for mut aside in finished {
        if aside.twin.is_some() {
            swap::unhook(db, &aside).await?;
        }
        db.begin(Transaction::Snapshot).await?;
        if !exists(db, &aside.table()).await? {
            ensure_not_lost(db, ledger, aside.id).await?;
        } else {
            ensure_still_meant(db, attempt.job, &aside).await?;
            cleared.swapped.extend(aside.origin.clone().filter(|_| aside.twin.is_some()));
            if aside.is_for_archive {
                let reading = Reading::new(db, attempt.job, aside.clone(), attempt.as_of()?).await?;
                if let range @ Some(_) = reading.rest(db).await? {
                    let table = aside.origin;
                    cleared.to_archive =
                        Some(Stretch { table, range, aside: aside.id, ..Stretch::default() });
                    return Ok(cleared);
                }
                reading.ensure_all_archived(db).await?;
            } else if attempt.job.action() == Action::Purge {
                add_to_purge(attempt, db, ledger, &mut aside).await?;
            }
        }
        drop_tables(attempt, db, ledger, &aside).await?;
    }
    if attempt.job.action() == Action::Purge {
        db.begin(Transaction::Snapshot).await?;
        let purging: Purging = ledger.of_workflow(attempt.job, &attempt.run.workflow_id).peek(db).await?;
        cleared.tally = purging.tally.filter(|_| purging.run == attempt.run.id);
        db.commit().await?;
    }
    cleared.is_planned = input.plans_rest && attempt.job.policy.strategy != Strategy::Rows;
    if cleared.is_planned {
        cleared.rest = rest(attempt, db).await?;
    }
    Ok(cleared)
}

/// The entry is read anew, since another attempt may just have dropped the table.
async fn ensure_not_lost(db: &mut Db, ledger: &Ledger, id: u64) -> Result<()> {
    db.begin(Transaction::Ledger).await?;
    let lost = ledger.aside(db, id).await?.filter(|aside| aside.is_for_archive && aside.holds_rows);
    db.commit().await?;
    let Some(aside) = lost else { return Ok(()) };
    let (name, Aside { description, job, .. }) = (db.dialect.qualified(&aside.table()), &aside);
    let cause = format!(
        "{name}, which has the rows of {description} until they are archived, is missing; put it back or, \
         to go on without those rows, run `drumlin approve {job} source`"
    );
    Err(FaultKind::Unsafe.because(cause).into())
}

/// The count goes into the run's in the same transaction as the mark that says so.
async fn add_to_purge(attempt: &Attempt<'_>, db: &mut Db, ledger: &Ledger, aside: &mut Aside) -> Result<()> {
    let label = Names::load(db).await?.label(&aside.origin());
    if aside.twin.is_none() {
        let rows = format!("FROM {}", db.dialect.qualified(&aside.table()));
        (aside.rows, aside.is_estimate) = count(db, &rows, aside.rows, MOST_COUNTED).await?;
    }
    let own = ledger.of_workflow(attempt.job, &attempt.run.workflow_id);
    db.begin(Transaction::Ledger).await?;
    if ledger.aside(db, aside.id).await?.is_some_and(|entry| !entry.is_counted) {
        let claimed = own.shut_out::<Purging>(db).await?;
        let (mut purging, mut tally) = (claimed.value.clone(), Tally::default());
        add_counts(&mut tally.rows, [(label, aside.rows)]);
        purging.tally.get_or_insert_default().add(Tally { is_estimate: aside.is_estimate, ..tally });
        own.save(db, &claimed, &purging).await?;
        ledger.save_aside(db, &Aside { is_counted: true, ..aside.clone() }).await?;
    }
    db.commit().await
}

async fn drop_tables(attempt: &Attempt<'_>, db: &mut Db, ledger: &Ledger, aside: &Aside) -> Result<()> {
    attempt.ensure_not_draining()?;
    failpoint::hit("aside.emptied").await?;
    let tables = [aside.table(), aside.twin_table(), aside.kept_table(), aside.spoilt_table()];
    let tables = tables.map(|name| db.dialect.qualified(&name));
    let fence = ledger.tenure(db).await?;
    if let Some(entry) = ledger.aside(db, aside.id).await? {
        ledger.save_aside(db, &Aside { holds_rows: false, ..entry }).await?;
    }
    db.execute(&format!("DROP TABLE IF EXISTS {}", tables.join(", "))).await?;
    failpoint::hit("aside.dropped").await?;
    ledger.remove_aside(db, aside.id).await?;
    ledger.end_tenure(db, &fence).await
}

/// The keys that may still hold expired rows. A table that was over its threshold is finished, however small it is now.
async fn rest(attempt: &Attempt<'_>, db: &mut Db) -> Result<Vec<Stretch>> {
    attempt.ensure_confirmed()?;
    let (mut job, mut plan) = (Job::clone(attempt.job), Plan::default());
    (job.policy.threshold_rows, job.policy.threshold_bytes) = (None, None);
    plan.add_trees(db, &job, attempt.as_of()?).await?;
    plan.findings.ensure_safe().map(|()| plan.stretches)
}

/// Shuts out the attempts that were cut short, so that no table leaves service while nobody is at work.
pub async fn shut_out(db: &mut Db, ledger: &Ledger) -> Result<()> {
    db.begin(Transaction::Snapshot).await?;
    if !ledger.peek::<Shedding>(db).await?.run.is_empty() {
        ledger.tenure(db).await?;
        ledger.forget::<Shedding>(db).await?;
    }
    db.commit().await
}
