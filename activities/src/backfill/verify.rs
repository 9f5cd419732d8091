//! Verify: when a pass has been written, decides what follows, and in the end counts what is left.

use std::time::Instant;

use anyhow::Result;
use drumlin_proto::{Filled, KeyRange, Pass, Walk};

use super::filling::{Filling, is_filling};
use super::set::LONGEST_STEP;
use crate::cursor::Cursor;
use crate::failpoint;
use crate::sql::{Db, Transaction};
use crate::steps::Attempt;

const RETRIED_AT_ONCE: usize = 500;

pub async fn verify(attempt: &Attempt<'_>) -> Result<Filled> {
    let (filling, mut db) = Filling::confirmed(attempt).await?;
    let claimed = filling.ledger.claim::<Walk>(&mut db, &attempt.run.id).await?;
    let mut walk = claimed.value.clone();
    if walk.pass() == Pass::Count {
        filling.count_matching(&mut db, &mut walk).await?;
    }
    db.begin(Transaction::Ledger).await?;
    if !is_filling(&walk) && filling.ledger.answers_after(&mut db, 0).await?.is_none() {
        filling.begin_next_pass(&mut db, &mut walk).await?;
    }
    filling.ledger.save(&mut db, &claimed, &walk).await?;
    db.commit().await?;
    failpoint::hit("backfill.verified").await?;
    filling.standing(&mut db, attempt.run.limit).await
}

impl Filling<'_> {
    async fn begin_next_pass(&self, db: &mut Db, walk: &mut Walk) -> Result<()> {
        let retried = self.ledger.marked_rejects(db, RETRIED_AT_ONCE).await?;
        if !retried.is_empty() {
            self.ledger.remove_rejects(db, retried.iter().map(|(number, _)| *number)).await?;
            walk.todo = retried.into_iter().filter_map(|(_, reject)| reject.place).collect();
            walk.set_pass(walk.pass().min(Pass::CatchUp));
            (walk.matching, walk.taken_before_catch_up) = (0, None);
            return Ok(());
        }
        match walk.pass() {
            // Nothing tells a filled row from one that is not, so no row may be walked again.
            _ if self.written(db, walk).await?.still_matches => walk.set_pass(Pass::Finished),
            Pass::First => {
                let after = walk.upper.clone().filter(|_| self.backfill.builds_on_itself());
                // A `set` passes over the rows that it left NULL.
                let sees_all = after.is_none() && self.backfill.fetch().is_some();
                walk.taken_before_catch_up = sees_all.then_some(walk.taken);
                walk.todo = Vec::from_iter(self.freeze(db, walk, after).await?);
                walk.set_pass(Pass::CatchUp);
            }
            // A catch-up that found no row has counted them already.
            Pass::CatchUp if walk.taken_before_catch_up == Some(walk.taken) => walk.set_pass(Pass::Finished),
            Pass::CatchUp => {
                (walk.todo, walk.matching) = (Vec::from_iter(self.freeze(db, walk, None).await?), 0);
                walk.set_pass(Pass::Count);
            }
            Pass::Count if walk.todo.is_empty() => walk.set_pass(Pass::Finished),
            Pass::Count | Pass::Finished => {}
        }
        Ok(())
    }

    async fn count_matching(&self, db: &mut Db, walk: &mut Walk) -> Result<()> {
        let (began, mut cursor) = (Instant::now(), Cursor::new(KeyRange::default()));
        while let Some(range) = walk.todo.first().filter(|_| began.elapsed() < LONGEST_STEP) {
            db.begin(Transaction::Snapshot).await?;
            cursor.range = range.clone();
            let window = cursor.window(db, &self.target).await?;
            walk.matching +=
                db.number(&format!("SELECT count(*) {}", self.target.roots_in(&window.range)?)).await?;
            cursor.record(&window, 0);
            walk.todo.splice(..1, cursor.rest_after(&window));
        }
        Ok(())
    }
}
