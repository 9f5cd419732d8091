//! A backfill's rows in the ledger.
//!
//! | segment   | chunk           | counter                    | detail    |
//! |-----------|-----------------|----------------------------|-----------|
//! | `walk`    | 0               | the attempt that may write | `Walk`    |
//! | `written` | 0               | the attempt that may write | `Written` |
//! | `answers` | a batch's number |                           | `Answers` |
//! | `rejects` | a key's hash    | 1 if it is to be retried   | `Reject`  |
//!
//! Except for `claim` and `shut_out`, these run inside the caller's transaction.

use std::collections::HashSet;

use anyhow::{Context, Result};
use drumlin_proto::{Answer, Answers, Key, Reject, Walk, Written};
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::Ledger;
use crate::fault::Setback;
use crate::sql::{Db, Transaction};

const ANSWERS: &str = "answers";
const REJECTS: &str = "rejects";

/// A value that has one row of the ledger.
pub trait Recorded: Default + Serialize + DeserializeOwned + Send + Sync {
    const SEGMENT: &str;
}

impl Recorded for Walk {
    const SEGMENT: &str = "walk";
}

impl Recorded for Written {
    const SEGMENT: &str = "written";
}

/// The right to change a value, until another attempt claims it.
pub struct Claimed<T> {
    pub value: T,
    token: u64,
}

fn number_of(key: &Key) -> i64 {
    (xxh3_64(format!("{:?}", key.values).as_bytes()) >> 1) as i64
}

impl Ledger {
    async fn details<T: DeserializeOwned>(
        &self,
        db: &mut Db,
        segment: &str,
        rest: &str,
    ) -> Result<Vec<(i64, T)>> {
        let rows = db
            .list(&format!("SELECT chunk, detail FROM {} WHERE {} {rest}", self.table, self.rows_of(segment)))
            .await?;
        rows.into_iter().map(|[chunk, detail]| Ok((chunk.parse()?, serde_json::from_str(&detail)?))).collect()
    }

    async fn remove(&self, db: &mut Db, segment: &str, rest: &str) -> Result<u64> {
        db.execute(&format!("DELETE FROM {} WHERE {} {rest}", self.table, self.rows_of(segment))).await
    }

    pub async fn peek<T: Recorded>(&self, db: &mut Db) -> Result<T> {
        Ok(self.details(db, T::SEGMENT, "").await?.pop().map(|(_, value)| value).unwrap_or_default())
    }

    /// Shuts out whoever has the value, once their transaction has ended. Leaves its own open.
    pub async fn shut_out<T: Recorded>(&self, db: &mut Db) -> Result<Claimed<T>> {
        let (table, row) = (&self.table, self.rows_of(T::SEGMENT));
        db.execute(&format!(
            "{} {}",
            self.insert(&self.owner, T::SEGMENT, 0, "{}"),
            self.dialect.unless_present()
        ))
        .await?;
        db.execute(&format!("UPDATE {table} SET counter = counter + 1 WHERE {row}")).await?;
        Ok(Claimed {
            token: db.number(&format!("SELECT counter FROM {table} WHERE {row}")).await?,
            value: self.peek(db).await?,
        })
    }

    /// Takes a value over for a run, unless a later run has taken up the backfill.
    pub async fn claim<T: Recorded>(&self, db: &mut Db, run: &str) -> Result<Claimed<T>> {
        db.begin(Transaction::Ledger).await?;
        let claimed = self.shut_out(db).await?;
        (self.peek::<Walk>(db).await?.run == run).then_some(()).context(Setback::Fenced)?;
        db.commit().await?;
        Ok(claimed)
    }

    /// This is the fence: a transaction that cannot save must not commit.
    pub async fn save<T: Recorded>(&self, db: &mut Db, claimed: &Claimed<T>, value: &T) -> Result<()> {
        let (detail, row) = (self.dialect.text(&serde_json::to_string(value)?), self.rows_of(T::SEGMENT));
        let saved = db
            .execute(&format!(
                "UPDATE {} SET detail = {detail} WHERE {row} AND counter = {}",
                self.table, claimed.token
            ))
            .await?;
        (saved == 1).then_some(()).context(Setback::Fenced)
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
