//! The first and last steps of each spell of a backfill's work.

use anyhow::Result;
use drumlin_proto::{Discovery, Pass, Tally, Walk, Written, add_counts};

use super::filling::Filling;
use crate::api::Fetch;
use crate::sql::{Db, Transaction};
use crate::steps::{Attempt, open_source};

/// Runs the plan's checks, adds the columns, and takes the backfill up where the ledger says that it stands.
pub async fn discover(attempt: &Attempt<'_>) -> Result<Discovery> {
    let (filling, mut db) = Filling::confirmed(attempt).await?;
    let plan = filling.plan(&mut db, attempt.run.afresh).await?;
    plan.findings.ensure_safe()?;
    filling.ledger.create_if_missing(&mut db).await?;
    filling.lease(attempt).keep(&mut db).await?;
    filling.add_columns(&mut db).await?;
    filling.take_up(&mut db, attempt).await?;
    crate::failpoint::hit("discover.done").await?;
    let limit = Some(attempt.run.limit).filter(|limit| *limit > 0);
    Ok(Discovery {
        definition: attempt.job.definition()?,
        estimated_rows: plan.estimated_rows.min(limit.unwrap_or(u64::MAX)),
        api: filling.backfill.fetch().map(Fetch::api_name).transpose()?.unwrap_or_default(),
        ..Discovery::default()
    })
}

impl Filling<'_> {
    /// Whether a new run goes on with `walk`. Starting again would fill its rows a second time.
    pub(super) async fn goes_on_with(&self, db: &mut Db, walk: &Walk) -> Result<bool> {
        let is_unfinished = !walk.is_closed || !self.ledger.marked_rejects(db, 1).await?.is_empty();
        Ok(walk.definition == self.job.definition()? && is_unfinished)
    }

    async fn take_up(&self, db: &mut Db, attempt: &Attempt<'_>) -> Result<()> {
        db.begin(Transaction::Ledger).await?;
        let (claimed, claimed_written) =
            (self.ledger.shut_out::<Walk>(db).await?, self.ledger.shut_out::<Written>(db).await?);
        let mut walk = claimed.value.clone();
        if walk.run != attempt.run.id {
            let mut written =
                Written { still_matches: self.written(db, &walk).await?.still_matches, ..Written::default() };
            if attempt.run.afresh || !self.goes_on_with(db, &walk).await? {
                self.ledger.forget_answers_and_rejects(db).await?;
                let definition = self.job.definition()?;
                let witness = walk.witness.filter(|_| walk.definition == definition);
                walk = Walk { definition, witness, ..Walk::default() };
                written.still_matches = !self.filling_unmatches();
            }
            match walk.pass() {
                // Rows that came after a trial belong to the run that follows it.
                Pass::First => {
                    let after = walk.upper.clone();
                    let newer = self.freeze(db, &mut walk, after).await?;
                    let place = if self.backfill.newest_first { 0 } else { walk.todo.len() };
                    walk.todo.splice(place..place, newer);
                }
                Pass::Finished => walk.set_pass(Pass::CatchUp),
                Pass::CatchUp | Pass::Count => {}
            }
            walk = Walk {
                run: attempt.run.id.clone(),
                taken: 0,
                is_closed: false,
                taken_before_catch_up: None,
                written: Some(written),
                ..walk
            };
            self.ledger.save(db, &claimed_written, &written).await?;
        }
        self.ledger.save(db, &claimed, &Walk { is_open: true, ..walk }).await?;
        db.commit().await
    }
}

/// Shuts out the attempts that were cut short, and lets other runs at the table.
pub async fn release(attempt: &Attempt<'_>) -> Result<Tally> {
    let (mut db, ledger) = open_source(attempt.job).await?;
    if !ledger.exists(&mut db).await? {
        return Ok(Tally::default());
    }
    db.begin(Transaction::Ledger).await?;
    let claimed = ledger.shut_out::<Walk>(&mut db).await?;
    let (mut walk, written) = (claimed.value.clone(), ledger.shut_out::<Written>(&mut db).await?.value);
    let mut tally = Tally::default();
    if walk.run == attempt.run.id {
        walk.is_open = false;
        walk.is_closed = attempt.run.is_done && walk.pass() == Pass::Finished;
        ledger.save(&mut db, &claimed, &walk).await?;
        db.commit().await?;
        let rows = written.rows + walk.written.unwrap_or_default().rows;
        add_counts(&mut tally.rows, [(attempt.job.table.clone(), rows)]);
    }
    attempt.lease(&ledger, []).give_up(&mut db).await?;
    Ok(tally)
}
