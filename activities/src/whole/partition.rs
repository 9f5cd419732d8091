//! Which partitions can leave whole, and how one does.
//!
//! A partition leaves only if it is seen, under the table's lock, to hold no row that stays. The server must be able
//! to tell that at once: from its bounds, from an index, or because it is small.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::{Aside, Engine, FaultKind, TableName, Taken};

use super::snapshots;
use super::take::{Taker, is_locked};
use crate::fault::{Setback, setback};
use crate::sql::{Db, Departure, Facts, Partition, Partitions, Transaction};
use crate::tree::Target;
use crate::{classify, failpoint};

/// A look or a statement may time out once because the server is busy.
const LOOKS: usize = 3;
const MOST_TRANSIENT_FAILURES: usize = 10;
/// Keeps the plan quick, where no partition can be judged at a glance.
const MOST_UNCLEAR: usize = 20;

pub(super) enum Verdict {
    /// If it is spent it is dropped, and otherwise emptied.
    Leaves {
        is_spent: bool,
    },
    /// It holds rows that stay, or is empty and still of use.
    Stays,
    Hindered(String),
}

pub(super) struct Judge<'a> {
    partitions: &'static dyn Partitions,
    target: &'a Target,
    facts: &'a Facts,
}

impl<'a> Judge<'a> {
    pub fn new(target: &'a Target, facts: &'a Facts) -> Result<Self> {
        Ok(Self {
            partitions: target.dialect.partitions().context("the database has no partitions")?,
            target,
            facts,
        })
    }

    fn rows(&self, partition: &Partition) -> String {
        format!(
            "FROM {}",
            self.partitions.rows_in(self.facts.table.name(), partition, &self.target.selection.alias)
        )
    }

    /// Each reason to stay is asked for by itself, so that bounds and indexes can rule it out.
    async fn has_staying(&self, db: &mut Db, partition: &Partition) -> Result<bool> {
        for staying in self.target.selection.reasons_to_stay() {
            if self.partitions.has_any(db, &format!("{} WHERE {staying}", self.rows(partition))).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn look(&self, db: &mut Db, partition: &Partition) -> Result<Verdict> {
        db.begin(Transaction::Snapshot).await?;
        if self.has_staying(db, partition).await? {
            return Ok(Verdict::Stays);
        }
        db.begin(Transaction::Snapshot).await?;
        let is_spent = match &self.target.selection.age {
            Some(age) => self.partitions.is_spent(db, self.facts, partition, age).await?,
            None => false,
        };
        if !is_spent && (partition.has_parts || !self.partitions.has_any(db, &self.rows(partition)).await?) {
            return Ok(Verdict::Stays);
        }
        let obstacle = partition.obstacle.clone().or(partition.peculiarity.clone().filter(|_| !is_spent));
        Ok(obstacle.map_or(Verdict::Leaves { is_spent }, Verdict::Hindered))
    }

    /// `None` if the server cannot tell at once.
    async fn judge(&self, db: &mut Db, partition: &Partition) -> Result<Option<Verdict>> {
        for _ in 0..LOOKS {
            match self.look(db, partition).await {
                Err(error) if is_transient(&error) => {}
                verdict => return verdict.map(Some),
            }
        }
        Ok(None)
    }

    fn unclear(&self) -> String {
        let unindexed =
            self.target.selection.age.as_ref().filter(|age| !self.facts.has_index_on(&age.column.name));
        let advice = unindexed.map_or("that takes a scan for the job's `where`".to_owned(), |age| {
            format!("an index on {} would show it", age.column.name)
        });
        format!("the server cannot tell at once whether all its rows have expired; {advice}")
    }

    /// The partitions that leave or are hindered. One that leaves stands for all its parts.
    pub async fn survey(&self, db: &mut Db) -> Result<Vec<(Partition, Verdict)>> {
        let (mut verdicts, mut gone, mut unclear) = (Vec::new(), HashSet::new(), 0);
        db.begin(Transaction::Snapshot).await?;
        for partition in self.partitions.list(db, self.facts.table.name()).await? {
            if gone.contains(&partition.within) {
                gone.insert(partition.name);
                continue;
            }
            let verdict = self.judge(db, &partition).await?;
            unclear += usize::from(verdict.is_none());
            match verdict.unwrap_or_else(|| Verdict::Hindered(self.unclear())) {
                Verdict::Stays => {}
                Verdict::Hindered(_) if partition.has_parts => {}
                verdict => {
                    gone.extend(partition.has_parts.then(|| partition.name.clone()));
                    verdicts.push((partition, verdict));
                }
            }
            if unclear == MOST_UNCLEAR {
                break;
            }
        }
        db.rollback().await;
        Ok(verdicts)
    }
}

/// Such as a statement that has timed out, or a connection that has broken.
fn is_transient(error: &anyhow::Error) -> bool {
    setback(error).is_none() && classify(error).kind() == FaultKind::Transient
}

pub(super) fn by_rows(table: &Facts, partition: &Partition, reason: &str) -> String {
    format!("partition {} of {} goes by rows, since {reason}", partition.name.name, table.table.label)
}

pub(super) async fn take(taker: &mut Taker<'_>, db: &mut Db, name: &TableName) -> Result<Taken> {
    let (target, facts) = (taker.target.clone(), taker.facts.clone());
    let (judge, table) = (Judge::new(&target, &facts)?, facts.table.name());
    db.begin(Transaction::Snapshot).await?;
    let listed = judge.partitions.list(db, table).await?;
    let Some(partition) = &listed.into_iter().find(|partition| partition.name == *name) else {
        return Ok(Taken::default());
    };
    let by_rows = |reason: &str| Ok(Taken { note: by_rows(&facts, partition, reason), ..Taken::default() });
    let is_spent = match judge.judge(db, partition).await? {
        Some(Verdict::Leaves { is_spent }) => is_spent,
        Some(Verdict::Stays) => return Ok(Taken::default()),
        Some(Verdict::Hindered(reason)) => return by_rows(&reason),
        None => return by_rows(&judge.unclear()),
    };
    if taker.is_over_cap(db, &judge.rows(partition)).await? {
        return Ok(Taken { is_at_cap: true, ..Taken::default() });
    }

    let schema = if name.schema.is_empty() { &table.schema } else { &name.schema }.clone();
    let description = format!("partition {} of {}", name.name, facts.table.label);
    let aside = taker.enter(db, Aside { schema, description, ..Aside::default() }).await?;
    let departure = Departure { table, partition, aside: &aside.table(), is_spent };
    judge.partitions.prepare(db, &departure).await?;
    db.commit().await?;
    failpoint::hit("aside.entered").await?;
    if !is_spent && db.dialect.engine() == Engine::Mysql {
        snapshots::wait_out(taker, db).await?;
    }

    let mut transient_failures = 0;
    loop {
        let turn = taker.attempt.turn_to_write(Some(db)).await?;
        taker.resume(db, aside.id).await?;
        let error = match take_out(&judge, db, &departure, &taker.stamp).await {
            Ok(Some(held)) => {
                taker.longest = held;
                turn.end(0).await;
                return taker.mark_taken(db, aside.id).await.map(|()| Taken::default());
            }
            Ok(None) => return by_rows("it has just got a row that stays"),
            Err(error) => error,
        };
        drop(turn);
        transient_failures += usize::from(is_transient(&error));
        match setback(&error) {
            Some(Setback::CatalogChanged | Setback::Fenced) => return Err(error),
            _ if is_locked(&error)
                || is_transient(&error) && transient_failures < MOST_TRANSIENT_FAILURES =>
            {
                taker.give_way(db).await?
            }
            _ => return by_rows(&format!("it could not be taken out under a brief lock: {error:#}")),
        }
    }
}

/// Returns how long it held the lock. `None` if it stays.
async fn take_out(
    judge: &Judge<'_>,
    db: &mut Db,
    departure: &Departure<'_>,
    stamp: &str,
) -> Result<Option<Duration>> {
    judge.partitions.lock(db, departure).await?;
    let locked = Instant::now();
    judge.target.check_stamp(db, stamp).await?;
    if judge.has_staying(db, departure.partition).await? {
        return Ok(None);
    }
    judge.partitions.take_out(db, departure).await?;
    failpoint::hit("aside.uncommitted").await?;
    db.commit().await.map(|()| Some(locked.elapsed()))
}
