//! Two walks over the table's key: one copies the rows that stay to the twin, and one proves the two equal.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::{Aside, Column, Encoding, FaultKind, Key, KeyRange, Twin};
use futures::future::try_join_all;
use itertools::Itertools;

use super::twin::{ensure_unchanged, stored_columns};
use crate::cursor::{Cursor, Window};
use crate::fault::Setback;
use crate::pacing::connections;
use crate::sql::{ANY_VALUE, Db, Facts, Transaction, is_integer, key_range};
use crate::steps::Attempt;
use crate::tree::Target;
use crate::whole::take::{Taker, is_locked};
use crate::{classify, failpoint};

const MOST_SCANNED_ROWS: u64 = 50_000;
/// Bounds the transaction of a window that passes from expired rows to rows that stay.
const MOST_COPIED_ROWS: u64 = 10_000;
const SAVE_EVERY: Duration = Duration::from_secs(2);
const WAIT_FOR_A_ROW: Duration = Duration::from_millis(100);
const TWIN: &str = "drumlin_twin";
const KEPT: &str = "drumlin_kept";

pub(super) async fn fill_and_prove(taker: &mut Taker<'_>, db: &mut Db, aside: &Aside) -> Result<()> {
    let (target, facts, attempt) = (taker.target.clone(), taker.facts.clone(), taker.attempt);
    let filler = Filler { attempt, target: &target, facts: &facts, aside };
    let mut connections = connections(Db::connect(&db.source).await?, attempt.number <= 2).await?;
    let (mut twin, mut saved) = (aside.twin.clone().unwrap_or_default(), Instant::now());
    loop {
        let range = match twin.todo.take() {
            Some(range) => range,
            None => filler.start(db, twin.is_filled).await?,
        };
        let mut cursor = Cursor::new(range).paced_by(attempt.pacer(MOST_SCANNED_ROWS));
        while !cursor.is_done() {
            taker.lease.keep(db).await?;
            let windows = filler.cut(db, &mut cursor, connections.len(), twin.is_filled).await?;
            let work = connections.iter_mut().zip(&windows);
            let took =
                try_join_all(work.map(|(db, window)| filler.work(db, &window.range, twin.is_filled))).await?;
            taker.longest = took.into_iter().fold(taker.longest, Duration::max);
            windows.iter().for_each(|window| cursor.record(window, 0));
            failpoint::hit("swap.chunk").await?;
            if saved.elapsed() > SAVE_EVERY {
                ensure_unchanged(db, aside).await?;
                save(taker, db, aside, Twin { todo: Some(cursor.range.clone()), ..twin.clone() }).await?;
                saved = Instant::now();
            }
        }
        if std::mem::replace(&mut twin.is_filled, true) {
            return save(taker, db, aside, Twin { todo: Some(cursor.range), ..twin }).await;
        }
        failpoint::hit("swap.filled").await?;
    }
}

/// Keeps the place in the walk. Doing a window twice does no harm.
async fn save(taker: &Taker<'_>, db: &mut Db, aside: &Aside, twin: Twin) -> Result<()> {
    db.begin(Transaction::Ledger).await?;
    let entry =
        taker.ledger.aside(db, aside.id).await?.filter(|entry| !entry.is_final).context(Setback::Fenced)?;
    taker.ledger.save_aside(db, &Aside { twin: Some(twin), ..entry }).await?;
    db.commit().await
}

struct Filler<'a> {
    attempt: &'a Attempt<'a>,
    target: &'a Target,
    facts: &'a Facts,
    aside: &'a Aside,
}

impl Filler<'_> {
    /// Selects the rows that stay.
    fn staying(&self) -> Target {
        let mut target = self.target.clone();
        target.selection.matches = format!("({}) IS NOT TRUE", target.selection.matches);
        target
    }

    /// The keys of a walk. No row stays below them, but a proof must see those that the triggers have put there.
    async fn start(&self, db: &mut Db, is_proof: bool) -> Result<KeyRange> {
        let range = self.keys_that_stay(db).await?;
        if is_proof && (range.after.is_some() || range.through.is_none()) {
            db.begin(Transaction::Snapshot).await?;
            self.compare(db, &KeyRange { after: None, through: range.after.clone() }).await?;
            db.commit().await?;
        }
        Ok(range)
    }

    /// Moves the cursor past up to `count` windows.
    async fn cut(
        &self,
        db: &mut Db,
        cursor: &mut Cursor,
        count: usize,
        is_proof: bool,
    ) -> Result<Vec<Window>> {
        let (staying, mut windows) = (self.staying(), Vec::new());
        db.begin(Transaction::Snapshot).await?;
        while windows.len() < count && !cursor.is_done() {
            let mut window = cursor.window(db, self.target).await?;
            if !is_proof {
                cursor
                    .narrow_to_matches(
                        db,
                        &staying,
                        &mut window,
                        self.attempt.most_rows().min(MOST_COPIED_ROWS),
                    )
                    .await?;
            }
            cursor.range.after.clone_from(&window.range.through);
            windows.push(window);
        }
        db.commit().await.map(|()| windows)
    }

    /// Copies the range or, in a proof, copies until it is whole. Returns the longest that it held locks.
    async fn work(&self, db: &mut Db, range: &KeyRange, is_proof: bool) -> Result<Duration> {
        let mut longest = Duration::ZERO;
        for pass in 0.. {
            if is_proof {
                self.attempt.wait_until_well(Some(db)).await?;
                if self.prove(db, range).await? {
                    break;
                }
            }
            if pass > 0 {
                let note = "waiting for a locked row that the twin still lacks";
                self.attempt.show(|pulse| note.clone_into(&mut pulse.note));
                tokio::time::sleep(WAIT_FOR_A_ROW).await;
            }
            let (turn, began) = (self.attempt.turn_to_write(Some(db)).await?, Instant::now());
            let copied = self.copy(db, range).await;
            longest = longest.max(began.elapsed());
            db.rollback().await;
            turn.end(*copied.as_ref().unwrap_or(&0)).await;
            match copied {
                Err(error) if !is_locked(&error) => return Err(error),
                Ok(_) if !is_proof => break,
                _ => {}
            }
        }
        Ok(longest)
    }

    /// The triggers are in place, so they bring every row that comes to stay outside this range.
    async fn keys_that_stay(&self, db: &mut Db) -> Result<KeyRange> {
        db.begin(Transaction::Snapshot).await?;
        let through = self.target.last_key_after(db, None).await?;
        let after = match self.lowest_by_index(db).await {
            Ok(Some(None)) => through.clone(),
            Ok(Some(Some(lowest))) => Some(Key { values: vec![(lowest - 1).to_string()] }),
            Err(error) if classify(&error).kind() != FaultKind::Transient => return Err(error),
            _ => None,
        };
        db.rollback().await;
        Ok(KeyRange { after, through })
    }

    /// The lowest key that stays, if any does. Absent unless an index of ages tells, and spares a walk of the rest.
    async fn lowest_by_index(&self, db: &mut Db) -> Result<Option<Option<i128>>> {
        let Target { dialect, selection, .. } = self.target;
        let ([key], Some(age), None) = (self.target.walk_key(), &selection.age, &selection.filter) else {
            return Ok(None);
        };
        let index = self.facts.indexes.iter().find(|index| index.columns.first() == Some(&age.column.name));
        let Some(index) = index.filter(|_| is_integer(key)) else { return Ok(None) };
        let (table, index) =
            (dialect.aliased(&self.facts.table, &selection.alias), dialect.quote(&index.name));
        let mut lowest = Vec::new();
        for staying in selection.reasons_to_stay() {
            let key = dialect.reference(&selection.alias, &key.name);
            let found = db
                .text(&format!("SELECT MIN({key}) FROM {table} FORCE INDEX ({index}) WHERE {staying}"))
                .await?;
            lowest.extend(found.parse::<i128>().ok());
        }
        Ok(Some(lowest.into_iter().min()))
    }

    fn is_kept(&self, alias: &str) -> String {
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
        let (mut rows, mut statements) = (self.staying().roots_in(range)?, Vec::new());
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

    /// In one snapshot. Returns whether the twin has every row that stays.
    async fn prove(&self, db: &mut Db, range: &KeyRange) -> Result<bool> {
        db.begin(Transaction::Snapshot).await?;
        let staying = db.number(&format!("SELECT count(*) {}", self.staying().roots_in(range)?)).await?;
        let in_twin = self.compare(db, range).await?;
        db.commit().await.map(|()| in_twin == staying)
    }

    /// Fails unless each of the twin's rows is in the table, byte for byte. Returns how many of them are rows that stay.
    async fn compare(&self, db: &mut Db, range: &KeyRange) -> Result<u64> {
        let (Target { dialect, selection, .. }, table) = (self.target, &self.facts.table);
        let alias = &selection.alias;
        let is_same = |column: &Column| {
            let [one, other] = [TWIN, alias].map(|alias| dialect.reference(alias, &column.name));
            match column.encoding() {
                Encoding::Text | Encoding::Bytes => {
                    format!("CAST({one} AS BINARY) <=> CAST({other} AS BINARY)")
                }
                _ => format!("{one} <=> {other}"),
            }
        };
        let same = table.columns.iter().filter(|column| !column.generated).map(is_same);
        let same = same.chain(self.aside.is_for_archive.then(|| self.is_kept(alias))).join(" AND ");
        // The job's `where` is given a query of its own, in which its bare names mean the table's columns.
        let found = format!(
            "SELECT IF({}, 1, 2) FROM {} WHERE {} AND {same}",
            selection.matches,
            dialect.by_key(table, alias),
            dialect.same_key(table, alias, TWIN)
        );
        let keys =
            key_range(*dialect, TWIN, self.target.walk_key(), range.after.as_ref(), range.through.as_ref())?;
        let twin = dialect.qualified(&self.aside.twin_table());
        let sql = format!(
            "SELECT ({found}) AS drumlin_found, count(*) FROM {twin} AS {TWIN} WHERE {keys} GROUP BY 1"
        );
        let counts = db.list::<2>(&sql).await?;
        let count =
            |found: &str| counts.iter().find(|[kind, _]| kind == found).map_or("0", |[_, count]| count);
        if count("") == "0" {
            return Ok(count("2").parse()?);
        }
        let cause = format!(
            "the twin of {} has rows that differ from the table's, so one of the two was changed past the triggers; \
             nothing was swapped, and `drumlin cancel {}` removes the twin",
            table.label, self.aside.job
        );
        Err(FaultKind::Unsafe.because(cause).into())
    }
}
