//! Two walks over the table's key: one copies the rows that stay to the twin, and one proves the two equal.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Aside, KeyRange, Twin};
use futures::future::try_join_all;

use super::fill::Filler;
use super::proof::Prover;
use super::twin::ensure_unchanged;
use crate::cursor::{Cursor, Window};
use crate::failpoint;
use crate::fault::Setback;
use crate::pacing::connections;
use crate::sql::{Db, Transaction};
use crate::whole::take::Taker;

const MOST_SCANNED_ROWS: u64 = 50_000;
const SAVE_EVERY: Duration = Duration::from_secs(2);

/// What one walk does. Doing a window twice does no harm.
#[async_trait]
pub(super) trait Pass: Sync {
    /// The keys of a walk that has not begun.
    async fn start(&self, db: &mut Db) -> Result<KeyRange>;
    /// The cursor's next window. Runs inside a snapshot.
    async fn window(&self, db: &mut Db, cursor: &mut Cursor) -> Result<Window>;
    /// Returns the longest that it held locks.
    async fn work(&self, db: &mut Db, range: &KeyRange) -> Result<Duration>;
}

pub(super) async fn fill_and_prove(taker: &mut Taker<'_>, db: &mut Db, aside: &Aside) -> Result<()> {
    let (target, facts, attempt) = (taker.target.clone(), taker.facts.clone(), taker.attempt);
    let filler = Filler::new(attempt, &target, &facts, aside);
    let connections = connections(Db::connect(&db.source).await?, attempt.number <= 2).await?;
    let mut walker = Walker {
        taker,
        db,
        connections,
        aside,
        twin: aside.twin.clone().unwrap_or_default(),
        saved: Instant::now(),
    };
    if !walker.twin.is_filled {
        walker.walk(&filler).await?;
        walker.twin.is_filled = true;
        failpoint::hit("swap.filled").await?;
    }
    let rest = walker.walk(&Prover(&filler)).await?;
    walker.save(rest).await
}

struct Walker<'a, 't> {
    taker: &'a mut Taker<'t>,
    db: &'a mut Db,
    /// Each works on a window of its own.
    connections: Vec<Db>,
    aside: &'a Aside,
    twin: Twin,
    saved: Instant,
}

impl Walker<'_, '_> {
    /// From where an earlier attempt stood, if one did. Returns the empty range at which it ended.
    async fn walk(&mut self, pass: &dyn Pass) -> Result<KeyRange> {
        let range = match self.twin.todo.take() {
            Some(range) => range,
            None => pass.start(self.db).await?,
        };
        let mut cursor = Cursor::new(range).paced_by(self.taker.attempt.pacer(MOST_SCANNED_ROWS));
        while !cursor.is_done() {
            self.taker.lease.keep(self.db).await?;
            let windows = self.cut(pass, &mut cursor).await?;
            let work = self.connections.iter_mut().zip(&windows);
            let took = try_join_all(work.map(|(db, window)| pass.work(db, &window.range))).await?;
            self.taker.longest = took.into_iter().fold(self.taker.longest, Duration::max);
            windows.iter().for_each(|window| cursor.record(window, 0));
            failpoint::hit("swap.chunk").await?;
            if self.saved.elapsed() > SAVE_EVERY {
                ensure_unchanged(self.db, self.aside).await?;
                self.save(cursor.range.clone()).await?;
            }
        }
        Ok(cursor.range)
    }

    /// Moves the cursor past a window for each connection.
    async fn cut(&mut self, pass: &dyn Pass, cursor: &mut Cursor) -> Result<Vec<Window>> {
        let mut windows = Vec::new();
        self.db.begin(Transaction::Snapshot).await?;
        while windows.len() < self.connections.len() && !cursor.is_done() {
            let window = pass.window(self.db, cursor).await?;
            cursor.range.after.clone_from(&window.range.through);
            windows.push(window);
        }
        self.db.commit().await.map(|()| windows)
    }

    /// Keeps the place in the walk.
    async fn save(&mut self, todo: KeyRange) -> Result<()> {
        let (db, ledger) = (&mut *self.db, &self.taker.ledger);
        db.begin(Transaction::Ledger).await?;
        let entry = ledger
            .aside(db, self.aside.id)
            .await?
            .filter(|entry| !entry.is_final)
            .context(Setback::Fenced)?;
        let twin = Twin { todo: Some(todo), ..self.twin.clone() };
        ledger.save_aside(db, &Aside { twin: Some(twin), ..entry }).await?;
        db.commit().await?;
        self.saved = Instant::now();
        Ok(())
    }
}
