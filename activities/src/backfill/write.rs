//! Write: puts saved answers into rows that have not changed since the API was asked, or runs a `set`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use drumlin_proto::{Answer, Filled, Key, Reject, Written};
use itertools::Itertools;

use super::Fill;
use super::filling::Filling;
use super::questioner::Questioner;
use super::set::{LONGEST_STEP, set};
use crate::failpoint;
use crate::fault::{Setback, setback};
use crate::ledger::Claimed;
use crate::sql::{Budget, Db, Lock, Transaction, one_of};
use crate::steps::Attempt;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// With `linger`, keeps writing answers as they are saved, until it is told to finish.
pub async fn write(attempt: &Attempt<'_>, linger: bool) -> Result<Filled> {
    let (filling, mut db) = Filling::confirmed(attempt).await?;
    match &filling.backfill.fill {
        Fill::Set(expressions) => db = set(attempt, &filling, db, expressions).await?,
        Fill::Fetch(_) => {
            let claimed = filling.ledger.claim(&mut db, &attempt.run.id).await?;
            Writer { attempt, filling: &filling, questioner: Questioner::new(&filling)?, claimed }
                .write_all(&mut db, linger)
                .await?;
        }
    }
    filling.standing(&mut db, attempt.run.limit).await
}

struct Writer<'a> {
    attempt: &'a Attempt<'a>,
    filling: &'a Filling<'a>,
    questioner: Questioner<'a>,
    claimed: Claimed<Written>,
}

impl Writer<'_> {
    async fn write_all(&mut self, db: &mut Db, linger: bool) -> Result<()> {
        let (began, mut last) = (Instant::now(), 0);
        while !self.attempt.is_finishing() && (linger || began.elapsed() < LONGEST_STEP) {
            db.begin(Transaction::Snapshot).await?;
            db.dialect.before_update(db).await?;
            let batch = self.filling.ledger.answers_after(db, last).await?;
            db.commit().await?;
            match batch {
                Some((number, batch)) => {
                    self.write_batch(db, number, batch.answers).await?;
                    last = number;
                }
                None if last == 0 && !linger => break,
                // Round again, for answers whose rows were locked.
                None => {
                    last = 0;
                    tokio::time::sleep(LOOK_EVERY).await;
                }
            }
        }
        self.attempt.ensure_not_draining()
    }

    /// A value that the database refuses is narrowed down to its row.
    async fn write_batch(&mut self, db: &mut Db, number: i64, answers: Vec<Answer>) -> Result<()> {
        let (mut parts, mut locked) = (vec![answers], Vec::new());
        while let Some(mut part) = parts.pop() {
            failpoint::hit("backfill.chunk").await?;
            let turn = self.attempt.turn_to_write(Some(db)).await?;
            db.begin(Transaction::Rows).await?;
            let (started, mut written) = (Instant::now(), self.claimed.value);
            match self.update(db, &part, &mut written).await {
                Ok(skipped) => locked.extend(skipped),
                Err(error) => match setback(&error) {
                    Some(Setback::Conflict(_)) if part.len() > 1 => {
                        parts.extend([part.split_off(part.len() / 2), part]);
                        db.rollback().await;
                        continue;
                    }
                    Some(Setback::Conflict(reason)) => {
                        db.begin(Transaction::Ledger).await?;
                        written.rejected += self
                            .filling
                            .ledger
                            .reject(
                                db,
                                &[Reject {
                                    place: part[0].place.clone(),
                                    reason: format!("the value does not fit: {reason}"),
                                }],
                            )
                            .await?;
                    }
                    _ => return Err(error),
                },
            }
            written.longest_transaction_ms =
                written.longest_transaction_ms.max(started.elapsed().as_millis() as u32);
            self.filling.ledger.save(db, &self.claimed, &written).await?;
            self.filling
                .ledger
                .keep_answers(db, number, parts.iter().flatten().chain(&locked).cloned().collect())
                .await?;
            failpoint::hit("backfill.uncommitted").await?;
            db.commit().await?;
            failpoint::hit("backfill.committed").await?;
            turn.end(written.rows - std::mem::replace(&mut self.claimed.value, written).rows).await;
        }
        Ok(())
    }

    /// Returns the answers whose rows another session has locked. Those for rows that have changed are dropped.
    async fn update(&self, db: &mut Db, answers: &[Answer], written: &mut Written) -> Result<Vec<Answer>> {
        let (filling, dialect) = (self.filling, db.dialect);
        let ours = self.guards(db, answers, Lock::SkipLocked).await?;
        let mut locked = Vec::new();
        if ours.len() < answers.len() {
            let all = self.guards(db, answers, Lock::None).await?;
            locked.extend(
                answers
                    .iter()
                    .filter(|answer| all.contains_key(answer.key()) && !ours.contains_key(answer.key()))
                    .cloned(),
            );
        }
        let unchanged = answers
            .iter()
            .filter(|answer| {
                ours.get(answer.key()).is_some_and(|guard| guard.to_be_bytes()[..] == answer.guard)
            })
            .collect_vec();
        let (alias, key) = (&filling.target.selection.alias, filling.target.walk_key());
        let keys = filling.key_cells(unchanged.iter().map(|answer| answer.key()))?;

        let is_row = keys.iter().map(|row| {
            let mut equal = key.iter().zip(row.cells()).map(|(column, cell)| {
                format!(
                    "{} = {}",
                    dialect.reference(alias, &column.name),
                    dialect.literal_or_null(column, cell)
                )
            });
            equal.join(" AND ")
        });
        let is_row = is_row.collect_vec();
        let assignments = filling.targets.iter().enumerate().map(|(position, column)| {
            let old = dialect.beside_literals(column, dialect.reference(alias, &column.name));
            let keep = if filling.job.fills_only_nulls() {
                format!("WHEN {old} IS NOT NULL THEN {old} ")
            } else {
                String::new()
            };
            let cases = is_row
                .iter()
                .zip(&unchanged)
                .map(|(is_row, answer)| {
                    format!("WHEN {is_row} THEN {}", dialect.text(&answer.values[position]))
                })
                .join(" ");
            // The ELSE is never taken; it gives the literals the column's type.
            (column.name.as_str(), format!("CASE {keep}{cases} ELSE {old} END"))
        });
        let (assignments, mut now) = (assignments.collect_vec(), *written);
        for filter in one_of(dialect, alias, key, &keys, false) {
            now.rows += db.execute(&filling.update(&assignments, &filter.sql, Some(filter.values))).await?;
            now.still_matches = now.still_matches || filling.still_matches(db, &filter.sql).await?;
        }
        dialect.check_deferred(db).await?;
        *written = Written { outdated: now.outdated + (ours.len() - unchanged.len()) as u64, ..now };
        Ok(locked)
    }

    /// The guard of each answer's row that still matches the job.
    async fn guards(&self, db: &mut Db, answers: &[Answer], lock: Lock) -> Result<HashMap<Key, u128>> {
        let (target, columns) = (&self.filling.target, &self.questioner.columns);
        let (dialect, alias) = (target.dialect, &target.selection.alias);
        let mut guards = HashMap::new();
        for filter in one_of(
            dialect,
            alias,
            target.walk_key(),
            &self.filling.key_cells(answers.iter().map(Answer::key))?,
            false,
        ) {
            let (cells, from) =
                (dialect.select_list(alias, columns), dialect.by_key(target.tree.root(), alias));
            let sql = format!(
                "SELECT {cells} FROM {from} WHERE {} AND {}{}",
                filter.sql,
                target.selection.matches,
                dialect.lock(lock, alias)
            );
            guards.extend(
                db.read(&sql, columns, &mut { Budget::UNLIMITED })
                    .await?
                    .iter()
                    .map(|row| self.questioner.key_and_guard(row)),
            );
        }
        Ok(guards)
    }
}
