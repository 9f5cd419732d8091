//! A swap, on MySQL: a twin of the table gets the rows that stay, and then its name.
//!
//! The triggers repeat every write in the twin, expired or not, since they run under the application's time zone and
//! cannot judge a row as the job would. So a row leaves only if it was expired, and then untouched until the swap.

mod checks;
mod fill;
mod proof;
mod twin;
mod walk;

use std::time::Instant;

use anyhow::{Context, Result};
use drumlin_proto::{Aside, Taken, Twin};

pub(super) use checks::refusals;
pub(super) use twin::unhook;

use super::aside::{MOST_COUNTED, count, exists};
use super::snapshots;
use super::take::{Taker, is_locked};
use crate::failpoint;
use crate::fault::Setback;
use crate::sql::{Db, Transaction};

/// Whether the entry is of a twin that this run has begun to fill, and has not swapped in.
pub(super) async fn can_go_on(db: &mut Db, aside: &Aside, run: &str) -> Result<bool> {
    let is_hooked = aside.twin.as_ref().is_some_and(|twin| !twin.stamp.is_empty());
    Ok(is_hooked && !aside.is_final && aside.run == run && exists(db, &aside.twin_table()).await?)
}

pub(super) async fn take(taker: &mut Taker<'_>, db: &mut Db) -> Result<Taken> {
    let (target, attempt) = (taker.target.clone(), taker.attempt);
    let expired = format!(
        "FROM {} WHERE {}",
        db.dialect.aliased(target.tree.root(), &target.selection.alias),
        target.selection.matches
    );
    if taker.is_over_cap(db, &expired).await? {
        return Ok(Taken { is_at_cap: true, ..Taken::default() });
    }
    db.begin(Transaction::Snapshot).await?;
    let aside = match taker.ledger.asides(db).await?.pop() {
        Some(aside)
            if aside.origin == taker.whole.table && can_go_on(db, &aside, &attempt.run.id).await? =>
        {
            aside
        }
        _ => begin(taker, db).await?,
    };
    let swapped = async {
        twin::ensure_unchanged(db, &aside).await?;
        failpoint::hit("swap.begun").await?;
        walk::fill_and_prove(taker, db, &aside).await?;
        failpoint::hit("swap.proved").await?;
        snapshots::wait_out(taker, db).await?;
        swap(taker, db, &aside).await
    };
    let Err(error) = swapped.await else { return Ok(Taken::default()) };
    db.hang_up().await;
    // A twin of a table that has changed is given up, and the workflow begins another.
    let changed = twin::ensure_unchanged(db, &aside).await.err();
    let Some(changed) = changed.filter(|error| error.downcast_ref() == Some(&Setback::CatalogChanged)) else {
        return Err(error);
    };
    let aside = taker.resume(db, aside.id).await?;
    taker.ledger.save_aside(db, &Aside { is_final: true, ..aside }).await?;
    db.commit().await?;
    Err(changed)
}

async fn begin(taker: &mut Taker<'_>, db: &mut Db) -> Result<Aside> {
    let table = taker.facts.table.clone();
    let aside = Aside {
        schema: table.name().schema.clone(),
        description: format!("the swap of {}", table.label),
        twin: Some(Twin::default()),
        ..Aside::default()
    };
    taker.attempt.wait_until_well(Some(db)).await?;
    let aside = taker.enter(db, aside).await?;
    let definition = twin::create(db, &table, &aside).await?;
    db.commit().await?;
    failpoint::hit("aside.entered").await?;
    loop {
        let mut aside = taker.resume(db, aside.id).await?;
        match db.lock_tables(&[table.name()]).await {
            Err(error) if is_locked(&error) => {
                taker.give_way(db).await?;
                continue;
            }
            locked => locked?,
        }
        taker.target.check_stamp(db, &taker.stamp).await?;
        let stamp = twin::hook(db, &table, &aside, &definition).await?;
        db.execute("UNLOCK TABLES").await?;
        failpoint::hit("swap.hooked").await?;
        aside.twin = Some(Twin { stamp, ..Twin::default() });
        taker.ledger.save_aside(db, &aside).await?;
        return db.commit().await.map(|()| aside);
    }
}

async fn swap(taker: &mut Taker<'_>, db: &mut Db, aside: &Aside) -> Result<()> {
    let (table, twin) = (taker.facts.table.name().clone(), aside.twin_table());
    loop {
        let turn = taker.attempt.turn_to_write(Some(db)).await?;
        let (rows, is_estimate) = leaving(db, aside).await?;
        let aside = Aside { rows, is_estimate, ..taker.resume(db, aside.id).await? };
        taker.ledger.save_aside(db, &aside).await?;
        let swapped = async {
            twin::give_foreign_keys(db, &aside).await?;
            failpoint::hit("swap.ready").await?;
            db.lock_tables(&[&table, &twin, &aside.spoilt_table()]).await?;
            let locked = Instant::now();
            twin::swap_names(db, &aside).await.map(|()| locked.elapsed())
        };
        match swapped.await {
            Err(error) if is_locked(&error) => {
                drop(turn);
                taker.give_way(db).await?;
            }
            swapped => {
                taker.longest = taker.longest.max(swapped.context("cannot swap the tables")?);
                db.commit().await?;
                taker.mark_taken(db, aside.id).await?;
                return unhook(db, &aside).await;
            }
        }
    }
}

/// An archive counts the rows as it reads them.
async fn leaving(db: &mut Db, aside: &Aside) -> Result<(u64, bool)> {
    let [all, staying] =
        [aside.origin(), aside.twin_table()].map(|name| format!("FROM {}", db.dialect.qualified(&name)));
    if aside.is_for_archive || aside.rows > MOST_COUNTED {
        return Ok((aside.rows, true));
    }
    db.begin(Transaction::Snapshot).await?;
    let table = db.dialect.describe(db, &aside.origin()).await?;
    let rows = match count(db, &all, table.rows, 2 * MOST_COUNTED).await? {
        (_, true) => (aside.rows, true),
        (all, false) => (all.saturating_sub(db.number(&format!("SELECT count(*) {staying}")).await?), false),
    };
    db.commit().await.map(|()| rows)
}
