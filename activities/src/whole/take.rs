//! Take: puts one partition, or one table's expired rows, out of service.

use std::time::Duration;

use anyhow::{Context, Result};
use drumlin_proto::{Aside, Stretch, TakeInput, Taken, Whole};

use super::aside::{MOST_COUNTED, count, definition_hash};
use super::plan::refusals;
use super::{partition, swap};
use crate::cutoff::Selection;
use crate::failpoint;
use crate::fault::{Setback, setback};
use crate::job::Job;
use crate::ledger::{Lease, Ledger};
use crate::sql::{BETWEEN_TRIES, Db, Facts, Transaction};
use crate::steps::{Attempt, open_source};
use crate::tree::{Findings, Target, approved_tree};

/// The most rows that are counted to hold a run to its `max_rows`.
const MOST_COUNTED_FOR_A_CAP: u64 = 100_000_000;

pub async fn take(attempt: &Attempt<'_>, input: TakeInput) -> Result<Taken> {
    attempt.ensure_confirmed()?;
    let whole = input.whole.context("there is nothing to take")?;
    let job = attempt.job.parts().into_iter().nth(whole.part as usize).context("the job has lost a table")?;
    let (mut db, ledger) = open_source(&job).await?;
    let stretch = Stretch { table: whole.table.clone(), ..Stretch::default() };
    let (surveyed, stamp) = approved_tree(&mut db, &job, &stretch, &input.tables).await?;
    let (tree, dialect) = (&surveyed.tree, db.dialect);
    let facts = surveyed.facts(tree.root().name()).clone();
    db.begin(Transaction::Snapshot).await?;
    let refusals = refusals(&mut db, &job, job.policy.strategy, tree, &facts).await?;
    db.commit().await?;
    Findings { refusals, warnings: Vec::new() }.ensure_safe()?;

    let mut taker = Taker {
        attempt,
        target: Target::new(
            dialect,
            tree.clone(),
            Selection::new(dialect, &job, tree.root(), attempt.as_of()?)?,
        ),
        lease: attempt.lease(&ledger, &tree.tables),
        room: (input.max_rows > 0).then(|| input.max_rows.saturating_sub(input.rows_so_far)),
        job,
        whole,
        facts,
        stamp,
        ledger,
        longest: Duration::ZERO,
    };
    let taken = match taker.whole.partition.clone() {
        Some(name) => partition::take(&mut taker, &mut db, &name).await,
        None => swap::take(&mut taker, &mut db).await,
    };
    match taken {
        Err(error) if matches!(setback(&error), Some(Setback::Fenced | Setback::CatalogChanged)) => {
            Ok(Taken { is_unfinished: true, ..Taken::default() })
        }
        taken => Ok(Taken { longest_transaction_ms: taker.longest.as_millis() as u32, ..taken? }),
    }
}

pub(super) struct Taker<'a> {
    pub attempt: &'a Attempt<'a>,
    pub job: Job,
    pub whole: Whole,
    pub target: Target,
    pub facts: Facts,
    pub stamp: String,
    pub ledger: Ledger,
    pub lease: Lease,
    /// The longest that it has held a lock which the application may want.
    pub longest: Duration,
    /// The rows that the job's cap still allows.
    room: Option<u64>,
}

impl Taker<'_> {
    /// `rows` is a `FROM …`.
    pub async fn is_over_cap(&self, db: &mut Db, rows: &str) -> Result<bool> {
        let Some(room) = self.room else { return Ok(false) };
        db.begin(Transaction::Snapshot).await?;
        let most = room.saturating_mul(2).clamp(MOST_COUNTED, MOST_COUNTED_FOR_A_CAP);
        let (rows, _) = count(db, rows, self.whole.estimated_rows, most).await?;
        db.commit().await.map(|()| rows > room)
    }

    /// Fenced unless the run is still at this.
    async fn tenure(&mut self, db: &mut Db) -> Result<()> {
        self.lease.keep(db).await?;
        let fence = self.ledger.tenure(db).await?;
        (fence.value.run == self.attempt.run.id).then_some(()).context(Setback::Fenced)
    }

    /// Begins a tenure, and enters a table that does not exist yet. What earlier attempts left is cleared first.
    pub async fn enter(&mut self, db: &mut Db, aside: Aside) -> Result<Aside> {
        self.tenure(db).await?;
        self.ledger.asides(db).await?.is_empty().then_some(()).context(Setback::Fenced)?;
        let aside = Aside {
            id: fastrand::u64(1..1 << 48),
            origin: self.whole.table.clone(),
            job: self.job.name.clone(),
            run: self.attempt.run.id.clone(),
            condition: self.target.selection.matches.replace("\n)", ")"),
            definition: definition_hash(self.attempt.job)?,
            is_for_archive: self.job.to().is_ok(),
            rows: self.whole.estimated_rows,
            ..aside
        };
        self.ledger.enter_aside(db, &aside).await.map(|()| aside)
    }

    /// Begins a tenure in which the entry's tables may be changed.
    pub async fn resume(&mut self, db: &mut Db, id: u64) -> Result<Aside> {
        self.tenure(db).await?;
        self.ledger.aside(db, id).await?.filter(|aside| !aside.is_final).context(Setback::Fenced)
    }

    pub async fn mark_taken(&self, db: &mut Db, id: u64) -> Result<()> {
        db.begin(Transaction::Ledger).await?;
        if let Some(aside) = self.ledger.aside(db, id).await?.filter(|aside| !aside.is_final) {
            self.ledger.save_aside(db, &Aside { holds_rows: true, ..aside }).await?;
        }
        db.commit().await?;
        failpoint::hit("aside.taken").await
    }

    /// Lets go of every lock, and leaves the table to the application for a while.
    pub async fn give_way(&self, db: &mut Db) -> Result<()> {
        db.hang_up().await;
        let label = &self.facts.table.label;
        self.attempt
            .show(|pulse| pulse.note = format!("waiting for a moment when no transaction uses {label}"));
        tokio::time::sleep(BETWEEN_TRIES).await;
        self.attempt.ensure_not_draining()
    }
}

pub(super) fn is_locked(error: &anyhow::Error) -> bool {
    setback(error) == Some(&Setback::Locked)
}
