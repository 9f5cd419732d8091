//! A backfill's table, open, and what all its steps ask of it.

use anyhow::{Context, Result};
use drumlin_proto::{
    Column, Counts, Engine, FaultKind, Filled, Key, KeyRange, Pass, Stage, Tally, Tree, Walk, Written,
    add_counts,
};
use itertools::Itertools;
use jiff::Timestamp;

use super::Backfill;
use crate::cutoff::Selection;
use crate::job::Job;
use crate::ledger::{Lease, Ledger};
use crate::rows::Rows;
use crate::sql::{Db, Facts, Transaction};
use crate::steps::{Attempt, open_source};
use crate::tree::{Forest, Names, Target};
use crate::value::unspell;

/// Unless the job sets `max_rejects`, a run stops when its rejects are over both of the first two, or the third.
const FEW_REJECTS: u64 = 100;
const MOST_REJECTED_PERCENT: u64 = 10;
const MOST_REJECTS_IN_A_ROW: u64 = 1_000;

pub(super) struct Filling<'a> {
    pub job: &'a Job,
    pub backfill: &'a Backfill,
    pub ledger: Ledger,
    pub target: Target,
    pub facts: Facts,
    /// The columns that the job fills. Those that it has yet to add are missing.
    pub targets: Vec<Column>,
    /// Columns that the server would change along with any other.
    kept: Vec<String>,
}

impl<'a> Filling<'a> {
    pub async fn confirmed(attempt: &'a Attempt<'a>) -> Result<(Self, Db)> {
        attempt.ensure_confirmed()?;
        Self::open(attempt.job, attempt.as_of()?).await
    }

    pub async fn open(job: &'a Job, as_of: Timestamp) -> Result<(Self, Db)> {
        let backfill = job.backfill()?;
        let (mut db, ledger) = open_source(job).await?;
        let dialect = db.dialect;
        db.begin(Transaction::Snapshot).await?;
        let mut facts = Forest::resolve(&mut db, job).await?.root_facts().clone();
        // SQLite lets a primary key hold NULL, and few say NOT NULL. The plan sees that none does.
        if let Some(index) = facts.indexes.iter().find(|index| index.unique)
            && facts.table.key.is_empty()
            && dialect.engine() == Engine::Sqlite
        {
            (facts.table.key_index, facts.table.key) = (index.name.clone(), index.columns.clone());
        }
        let kept = dialect.self_updating_columns(&mut db, facts.table.name()).await?;
        db.commit().await?;

        let table = &facts.table;
        let present = backfill
            .targets()
            .into_iter()
            .filter(|name| table.column(name).is_some() || !backfill.add_columns.contains_key(*name));
        let targets: Vec<_> = present.map(|name| Names::column(table, name).cloned()).try_collect()?;
        let mut selection = Selection::new(dialect, job, table, as_of)?;
        if backfill.fetch().is_some() && job.fills_only_nulls() {
            let unfilled = backfill
                .targets()
                .into_iter()
                .map(|name| format!("{} IS NULL", dialect.reference(&selection.alias, name)))
                .join(" OR ");
            selection.matches = format!(
                "({unfilled}){}",
                selection.age.as_ref().map(|age| format!(" AND {}", age.old)).unwrap_or_default()
            );
        }
        let tree = Tree { engine: dialect.engine().into(), tables: vec![table.clone()], ..Tree::default() };
        Ok((
            Self {
                job,
                backfill,
                ledger,
                target: Target::new(dialect, tree, selection),
                facts,
                targets,
                kept,
            },
            db,
        ))
    }

    pub fn lease(&self, attempt: &Attempt<'_>) -> Lease {
        attempt.lease(&self.ledger, &self.target.tree.tables)
    }

    /// Whether filling a row can make it stop matching the job.
    pub fn filling_unmatches(&self) -> bool {
        self.backfill.is_named_in(&self.target.selection.matches)
    }

    /// An UPDATE of the rows that `condition` picks, of which there are `most` if they are locked already.
    pub fn update(&self, assignments: &[(&str, String)], condition: &str, most: Option<usize>) -> String {
        let dialect = self.target.dialect;
        let kept = self.kept.iter().filter(|name| assignments.iter().all(|(assigned, _)| assigned != name));
        let kept = kept.map(|name| (name.as_str(), dialect.quote(name)));
        let sets = assignments
            .iter()
            .cloned()
            .chain(kept)
            .map(|(name, value)| format!("{} = {value}", dialect.quote(name)))
            .join(", ");
        dialect.update_statement(
            self.target.tree.root(),
            &self.target.selection.alias,
            &sets,
            condition,
            most,
        )
    }

    /// Whether a row that `condition` picks has a value and still matches. One whose value is NULL says nothing.
    pub async fn still_matches(&self, db: &mut Db, condition: &str) -> Result<bool> {
        let Target { dialect, selection, tree, .. } = &self.target;
        let filled = self
            .targets
            .iter()
            .map(|column| format!("{} IS NOT NULL", dialect.reference(&selection.alias, &column.name)))
            .join(" OR ");
        let from = dialect.by_key(tree.root(), &selection.alias);
        // No LIMIT: it would tempt the planner to scan the table for an early match.
        Ok(db
            .number(&format!(
                "SELECT count(*) FROM {from} WHERE {condition} AND {} AND ({filled})",
                selection.matches
            ))
            .await?
            > 0)
    }

    pub fn key_cells<'k>(&self, keys: impl Iterator<Item = &'k Key>) -> Result<Rows> {
        let mut cells = Rows::default();
        for key in keys {
            for (column, text) in self.target.walk_key().iter().zip(&key.values) {
                cells.push_cell(Some(
                    &unspell(column, text)
                        .context("the table's key has changed; run the job with --restart")?,
                ));
            }
            cells.end_row();
        }
        Ok(cells)
    }

    /// The keys from `after` to the table's last as it is now, which becomes the walk's upper key.
    pub async fn freeze(&self, db: &mut Db, walk: &mut Walk, after: Option<Key>) -> Result<Option<KeyRange>> {
        let upper = self.target.last_key_after(db, walk.upper.clone()).await?;
        walk.upper = upper.or(walk.upper.take());
        Ok((walk.upper != after).then(|| KeyRange { after, through: walk.upper.clone() }))
    }

    /// Stops the run for a person if so many rejects point to something other than the rows.
    pub fn check_rejects(&self, rejects: u64, walk: &Walk) -> Result<()> {
        let (taken, in_a_row) = (walk.taken_in_all, walk.rejects_in_a_row.min(rejects));
        let too_many = self.backfill.max_rejects.map_or(
            rejects > FEW_REJECTS.max(taken * MOST_REJECTED_PERCENT / 100)
                || in_a_row > MOST_REJECTS_IN_A_ROW,
            |most| rejects > most,
        );
        if too_many {
            let job = &self.job.name;
            let advice = format!(
                "see why with `drumlin rejects {job}`, then mend the cause and add --retry, or raise `max_rejects`"
            );
            return Err(FaultKind::Unsafe
                .because(format!("too many rejects: {rejects} of {taken} rows; {advice}"))
                .into());
        }
        Ok(())
    }

    /// What has been written, by a `set` or from answers. Runs inside the caller's transaction.
    pub async fn written(&self, db: &mut Db, walk: &Walk) -> Result<Written> {
        if self.backfill.fetch().is_some() {
            self.ledger.peek(db).await
        } else {
            Ok(walk.written.unwrap_or_default())
        }
    }

    /// How the run stands, and which step comes next.
    pub async fn standing(&self, db: &mut Db, limit: u64) -> Result<Filled> {
        db.begin(Transaction::Snapshot).await?;
        let walk: Walk = self.ledger.peek(db).await?;
        let (written, rejects) = (self.written(db, &walk).await?, self.ledger.count_rejects(db).await?);
        let has_answers = self.ledger.answers_after(db, 0).await?.is_some();
        db.commit().await?;
        let next = match walk.pass() {
            _ if has_answers => Stage::Write,
            _ if room(&walk, limit) == 0 => Stage::Done,
            Pass::Finished => Stage::Done,
            _ if !is_filling(&walk) => Stage::Verify,
            _ if self.backfill.fetch().is_some() => Stage::Fetch,
            _ => Stage::Write,
        };
        let mut tally = Tally { longest_transaction_ms: written.longest_transaction_ms, ..Tally::default() };
        add_counts(&mut tally.rows, [(self.facts.table.label.clone(), written.rows)]);
        let left = "still matches: it changed or arrived after the last pass, or its value is NULL";
        let rejected = format!("rejected; see `drumlin rejects {}`", self.job.name);
        add_counts(
            &mut tally.stayed,
            Counts::from([(rejected, rejects), (left.to_owned(), walk.matching.saturating_sub(rejects))]),
        );
        // Otherwise the catch-up takes these rows again.
        let outdated = if written.still_matches { written.outdated } else { 0 };
        add_counts(&mut tally.stayed, [("changed while the API was being asked".to_owned(), outdated)]);
        Ok(Filled { tally: Some(tally), next: next.into() })
    }
}

/// Whether the walk's ranges are rows to fill, and there are any.
pub(super) fn is_filling(walk: &Walk) -> bool {
    matches!(walk.pass(), Pass::First | Pass::CatchUp) && !walk.todo.is_empty()
}

/// How many more rows a trial may take.
pub(super) fn room(walk: &Walk, limit: u64) -> u64 {
    if limit == 0 { u64::MAX } else { limit.saturating_sub(walk.taken) }
}

pub(super) fn take(walk: &mut Walk, rows: u64) {
    walk.taken += rows;
    walk.taken_in_all += rows;
}
