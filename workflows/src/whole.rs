//! What leaves whole, before any row does: each partition or table is taken out of service, archived, and dropped.

use drumlin_proto::{ClearInput, Stretch, TakeInput, Tally};

use crate::archive::{copy_input, verify_then_delete};
use crate::context::{Context, RunContext};
use crate::gate;
use crate::steps::{ClearStep, CopyStep, Stop, TakeStep, work};

/// What follows once no table is out of service.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    TakeAnother,
    GoByRows,
    End,
}

/// Returns whether all of it is done.
pub(crate) async fn shed(ctx: &Context) -> Result<bool, Stop> {
    while ctx.state(|run| run.checkpoint.is_shedding) {
        if ctx.should_yield() {
            return Ok(false);
        }
        let then = if ctx.state(|run| run.checkpoint.wholes.is_empty()) {
            Then::GoByRows
        } else {
            Then::TakeAnother
        };
        if clear(ctx, then).await? && then == Then::TakeAnother {
            take(ctx).await?;
        }
    }
    Ok(true)
}

/// For a run that is cancelled: takes nothing more, and leaves no table out of service.
pub(crate) async fn finish(ctx: &Context) -> Result<(), Stop> {
    while ctx.state(|run| run.checkpoint.is_shedding) && !ctx.should_yield() {
        clear(ctx, Then::End).await?;
    }
    Ok(())
}

async fn take(ctx: &Context) -> Result<(), Stop> {
    let Some(whole) = ctx.state(|run| run.checkpoint.wholes.first().cloned()) else { return Ok(()) };
    gate::first_delete(ctx).await?;
    let name = whole.partition.clone().or(whole.table.clone()).unwrap_or_default().name;
    let input = ctx.state(|run| TakeInput {
        run: Some(run.input.clone()),
        whole: Some(whole),
        tables: run.checkpoint.tables.clone(),
        max_rows: run.max_rows(),
        rows_so_far: run.progress.rows(),
    });
    let taken = work(ctx, TakeStep, input, &name).await?;
    let tally = Tally { longest_transaction_ms: taken.longest_transaction_ms, ..Tally::default() };
    ctx.state_mut(|run| run.progress.tally.get_or_insert_default().add(tally));
    if taken.is_at_cap {
        gate::cap(ctx, u64::MAX).await?;
    } else if !taken.is_unfinished {
        ctx.state_mut(|run| {
            run.checkpoint.wholes.remove(0);
            run.progress.skipped.extend(Some(taken.note).filter(|note| !note.is_empty()));
        });
    }
    Ok(())
}

/// Returns whether no table is out of service.
async fn clear(ctx: &Context, then: Then) -> Result<bool, Stop> {
    let (has_more, plans_rest) = (then == Then::TakeAnother, then == Then::GoByRows);
    let input = ClearInput { run: Some(ctx.state(|run| run.input.clone())), has_more, plans_rest };
    let cleared = work(ctx, ClearStep, input, "tables out of service").await?;
    ctx.record(None, cleared.tally.unwrap_or_default());
    ctx.state_mut(|run| {
        let is_swapped =
            |table: &Option<_>| table.as_ref().is_some_and(|table| cleared.swapped.contains(table));
        run.checkpoint.wholes.retain(|whole| whole.partition.is_some() || !is_swapped(&whole.table));
    });
    if let Some(stretch) = cleared.to_archive {
        return segment(ctx, stretch).await.map(|()| false);
    }
    ctx.state_mut(|run| {
        let checkpoint = &mut run.checkpoint;
        checkpoint.is_shedding = has_more;
        if cleared.is_planned {
            let was_due = |new: &Stretch| {
                checkpoint.todo.iter().any(|old| (&old.table, old.part) == (&new.table, new.part))
            };
            checkpoint.todo = cleared.rest.into_iter().filter(was_due).collect();
        }
    });
    Ok(true)
}

/// One at a time, since the ledger marks the table as archived up to one key. Its gates were passed when it left service.
async fn segment(ctx: &Context, stretch: Stretch) -> Result<(), Stop> {
    let name = stretch.table.clone().unwrap_or_default().name;
    let Some(segment) = work(ctx, CopyStep, copy_input(ctx, stretch), &name).await?.segment else {
        return Ok(());
    };
    ctx.state_mut(|run| run.checkpoint.note_segment(&segment));
    let deleted = verify_then_delete(ctx, &segment, async { Ok(false) }).await;
    let settled = ctx.settle(&segment).await;
    ctx.record(
        Some(&segment),
        settled.as_ref().ok().and_then(|outcome| outcome.tally.clone()).unwrap_or_default(),
    );
    settled.and(deleted).map(drop)
}
