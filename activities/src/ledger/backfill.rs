//! A backfill's rows in the ledger.
//!
//! | segment   | chunk           | counter                    | detail    |
//! |-----------|-----------------|----------------------------|-----------|
//! | `walk`    | 0               | the attempt that may write | `Walk`    |
//! | `written` | 0               | the attempt that may write | `Written` |
//! | `answers` | a batch's number |                           | `Answers` |
//! | `rejects` | a key's hash    | 1 if it is to be retried   | `Reject`  |
//!
//! Except for `claim`, these run inside the caller's transaction.

use std::collections::HashSet;

use anyhow::{Context, Result};
use drumlin_proto::{Answer, Answers, Key, Reject, Walk};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::recorded::Recorded;
use super::{Claimed, Ledger};
use crate::fault::Setback;
use crate::sql::{Db, Transaction};

const ANSWERS: &str = "answers";
const REJECTS: &str = "rejects";

fn number_of(key: &Key) -> i64 {
    (xxh3_64(format!("{:?}", key.values).as_bytes()) >> 1) as i64
}

impl Ledger {
    /// Takes a value over for a run, unless the run has stopped or a later one has taken up the backfill.
    pub async fn claim<T: Recorded>(&self, db: &mut Db, run: &str) -> Result<Claimed<T>> {
        db.begin(Transaction::Ledger).await?;
        let claimed = self.shut_out(db).await?;
        let walk: Walk = self.peek(db).await?;
        (walk.is_open && walk.run == run).then_some(()).context(Setback::Fenced)?;
        db.commit().await?;
        Ok(claimed)
    }

    pub async fn forget_answers_and_rejects(&self, db: &mut Db) -> Result<()> {
        self.remove(db, ANSWERS, "").await?;
        self.remove(db, REJECTS, "").await.map(drop)
    }

    /// Replaces the batch; with no answers, removes it.
    pub async fn keep_answers(&self, db: &mut Db, batch: i64, answers: Vec<Answer>) -> Result<()> {
        self.remove(db, ANSWERS, &format!("AND chunk = {batch}")).await?;
        if !answers.is_empty() {
            db.execute(&self.insert(
                &self.owner,
                ANSWERS,
                batch,
                &serde_json::to_string(&Answers { answers })?,
            ))
            .await?;
        }
        Ok(())
    }

    pub async fn answers_after(&self, db: &mut Db, batch: i64) -> Result<Option<(i64, Answers)>> {
        Ok(self.details(db, ANSWERS, &format!("AND chunk > {batch} ORDER BY chunk LIMIT 1")).await?.pop())
    }

    pub async fn count_batches(&self, db: &mut Db) -> Result<u64> {
        db.number(&format!("SELECT count(*) FROM {} WHERE {}", self.table, self.rows_of(ANSWERS))).await
    }

    /// Returns how many were not on the list before.
    pub async fn reject(&self, db: &mut Db, rejects: &[Reject]) -> Result<u64> {
        let mut added = 0;
        for reject in rejects {
            let number = number_of(reject.key());
            added += 1 - self.remove(db, REJECTS, &format!("AND chunk = {number}")).await?;
            db.execute(&self.insert(&self.owner, REJECTS, number, &serde_json::to_string(reject)?)).await?;
        }
        Ok(added)
    }

    /// Which of the keys are on the reject list.
    pub async fn rejected_among(&self, db: &mut Db, keys: &[Key]) -> Result<HashSet<Key>> {
        let listed =
            format!("AND chunk IN (-1{})", keys.iter().map(|key| format!(", {}", number_of(key))).join(""));
        Ok(self
            .details::<Reject>(db, REJECTS, &listed)
            .await?
            .into_iter()
            .map(|(_, reject)| reject.key().clone())
            .collect())
    }

    /// Those that are not about to be retried.
    pub async fn count_rejects(&self, db: &mut Db) -> Result<u64> {
        db.number(&format!(
            "SELECT count(*) FROM {} WHERE {} AND counter = 0",
            self.table,
            self.rows_of(REJECTS)
        ))
        .await
    }

    pub async fn rejects_after(&self, db: &mut Db, number: i64, most: usize) -> Result<Vec<(i64, Reject)>> {
        self.details(db, REJECTS, &format!("AND chunk > {number} ORDER BY chunk LIMIT {most}")).await
    }

    pub async fn mark_for_retry(&self, db: &mut Db, after: i64, through: i64) -> Result<()> {
        let rows = format!("{} AND chunk > {after} AND chunk <= {through}", self.rows_of(REJECTS));
        db.execute(&format!("UPDATE {} SET counter = 1 WHERE {rows}", self.table)).await.map(drop)
    }

    pub async fn marked_rejects(&self, db: &mut Db, most: usize) -> Result<Vec<(i64, Reject)>> {
        self.details(db, REJECTS, &format!("AND counter = 1 ORDER BY chunk LIMIT {most}")).await
    }

    pub async fn remove_rejects(&self, db: &mut Db, numbers: impl Iterator<Item = i64> + Send) -> Result<()> {
        let listed = format!("AND chunk IN ({})", { numbers }.join(", "));
        self.remove(db, REJECTS, &listed).await.map(drop)
    }
}
