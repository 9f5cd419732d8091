//! The walk that copies the rows that stay to the twin.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Aside, Column, FaultKind, Key, KeyRange};
use itertools::Itertools;

use super::twin::stored_columns;
use super::walk::Pass;
use crate::classify;
use crate::cursor::{Cursor, Window};
use crate::sql::{ANY_VALUE, Db, Facts, Index, Transaction, is_integer};
use crate::steps::Attempt;
use crate::tree::Target;
use crate::whole::take::is_locked;

/// Bounds the transaction of a window that passes from expired rows to rows that stay.
const MOST_COPIED_ROWS: u64 = 10_000;
const WAIT_FOR_A_ROW: Duration = Duration::from_millis(100);
const KEPT: &str = "drumlin_kept";

pub(super) struct Filler<'a> {
    pub attempt: &'a Attempt<'a>,
    pub target: &'a Target,
    /// Selects the rows that stay.
    pub staying: Target,
    pub facts: &'a Facts,
    pub aside: &'a Aside,
}

#[async_trait]
impl Pass for Filler<'_> {
    /// The triggers are in place, so they bring every row that comes to stay outside this range.
    async fn start(&self, db: &mut Db) -> Result<KeyRange> {
        db.begin(Transaction::Snapshot).await?;
        let (through, mut after) = (self.target.last_key_after(db, None).await?, None);
        if let Some((key, index)) = self.shortcut() {
            after = match self.lowest_that_stays(db, key, index).await {
                Ok(Some(lowest)) => Some(Key { values: vec![(lowest - 1).to_string()] }),
                Ok(None) => through.clone(),
                Err(error) if classify(&error).kind() == FaultKind::Transient => None,
                Err(error) => return Err(error),
            };
        }
        db.rollback().await;
        Ok(KeyRange { after, through })
    }

    async fn window(&self, db: &mut Db, cursor: &mut Cursor) -> Result<Window> {
        let (mut window, most) =
            (cursor.window(db, self.target).await?, self.attempt.most_rows().min(MOST_COPIED_ROWS));
        cursor.narrow_to_matches(db, &self.staying, &mut window, most).await?;
        Ok(window)
    }

    async fn work(&self, db: &mut Db, range: &KeyRange) -> Result<Duration> {
        let mut longest = Duration::ZERO;
        while !self.try_to_copy(db, range, &mut longest).await? {
            self.wait_for_a_row().await;
        }
        Ok(longest)
    }
}

impl<'a> Filler<'a> {
    pub fn new(attempt: &'a Attempt<'a>, target: &'a Target, facts: &'a Facts, aside: &'a Aside) -> Self {
        let mut staying = target.clone();
        staying.selection.matches = format!("({}) IS NOT TRUE", target.selection.matches);
        Self { attempt, target, staying, facts, aside }
    }

    /// False if it met a lock. Raises `longest` to the time for which it held its own.
    pub async fn try_to_copy(&self, db: &mut Db, range: &KeyRange, longest: &mut Duration) -> Result<bool> {
        let (turn, began) = (self.attempt.turn_to_write(Some(db)).await?, Instant::now());
        let copied = self.copy(db, range).await;
        *longest = began.elapsed().max(*longest);
        db.rollback().await;
        turn.end(*copied.as_ref().unwrap_or(&0)).await;
        match copied {
            Err(error) if is_locked(&error) => Ok(false),
            copied => copied.map(|_| true),
        }
    }

    pub async fn wait_for_a_row(&self) {
        let note = "waiting for a locked row that the twin still lacks";
        self.attempt.show(|pulse| note.clone_into(&mut pulse.note));
        tokio::time::sleep(WAIT_FOR_A_ROW).await;
    }

    /// An integer key and an index of ages, which tell where the rows that stay begin without a walk.
    fn shortcut(&self) -> Option<(&Column, &Index)> {
        let selection = &self.target.selection;
        let ([key], Some(age), None) = (self.target.walk_key(), &selection.age, &selection.filter) else {
            return None;
        };
        let index =
            self.facts.indexes.iter().find(|index| index.columns.first() == Some(&age.column.name))?;
        is_integer(key).then_some((key, index))
    }

    async fn lowest_that_stays(&self, db: &mut Db, key: &Column, index: &Index) -> Result<Option<i128>> {
        let Target { dialect, selection, .. } = self.target;
        let (table, index) =
            (dialect.aliased(&self.facts.table, &selection.alias), dialect.quote(&index.name));
        let (key, mut lowest) = (dialect.reference(&selection.alias, &key.name), Vec::new());
        for staying in selection.reasons_to_stay() {
            let found = db
                .text(&format!("SELECT MIN({key}) FROM {table} FORCE INDEX ({index}) WHERE {staying}"))
                .await?;
            if !found.is_empty() {
                lowest.push(found.parse().context("an integer key is written in digits")?);
            }
        }
        Ok(lowest.into_iter().min())
    }

    pub fn is_kept(&self, alias: &str) -> String {
        let kept = self.target.dialect.qualified(&self.aside.kept_table());
        format!(
            "EXISTS (SELECT 1 FROM {kept} AS {KEPT} WHERE {})",
            self.target.dialect.same_key(&self.facts.table, KEPT, alias)
        )
    }

    /// It passes over locked rows: a trigger or the proof brings them.
    async fn copy(&self, db: &mut Db, range: &KeyRange) -> Result<u64> {
        let (dialect, table, alias) = (self.target.dialect, &self.facts.table, &self.target.selection.alias);
        let insert = |into: String, columns: Vec<String>, rows: String| {
            let (first, alias) = (dialect.quote(&table.key[0]), dialect.quote(alias));
            let values = columns.iter().map(|column| format!("{alias}.{column}")).join(", ");
            format!(
                "INSERT INTO {into} ({}) SELECT {values} {rows} FOR SHARE OF {alias} SKIP LOCKED
                 ON DUPLICATE KEY UPDATE {into}.{first} = {into}.{first}",
                columns.join(", ")
            )
        };
        let (mut rows, mut statements) = (self.staying.roots_in(range)?, Vec::new());
        if self.aside.is_for_archive {
            // The twin gets exactly the rows whose keys are noted, and so the archive exactly the others.
            let key = table.key.iter().map(|column| dialect.quote(column)).collect();
            statements.push(insert(dialect.qualified(&self.aside.kept_table()), key, rows));
            rows = format!("{} AND {}", self.target.rows_in(range)?, self.is_kept(alias));
        }
        statements.push(insert(
            dialect.qualified(&self.aside.twin_table()),
            stored_columns(dialect, table),
            rows,
        ));
        db.begin(Transaction::Rows).await?;
        // The rest of the server's mode stays, since it says how the job's `where` is read.
        let lax =
            "REGEXP_REPLACE(@@sql_mode, 'TRADITIONAL|STRICT_[A-Z]+_TABLES|NO_ZERO_DATE|NO_ZERO_IN_DATE', '')";
        db.execute(&format!("SET SESSION sql_mode = CONCAT({lax}, ',{ANY_VALUE}'), foreign_key_checks = 0"))
            .await?;
        let copied = db.execute(&statements.join("; ")).await?;
        db.commit().await.map(|()| copied / statements.len() as u64)
    }
}
