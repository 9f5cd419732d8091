//! An archive: copy, verify, delete and settle, for each segment.

use std::time::Duration;

use drumlin_proto::{CopyInput, FaultKind, Outcome, Segment, Stretch, Tally, add_counts};
use temporalio_workflow::join_all;

use crate::context::{Context, RunContext};
use crate::steps::{self, Stop, work};
use crate::{gate, todo};

/// One lane copies while the others verify, delete and settle.
const LANES: usize = 3;
/// Segments double from the first size to the largest, so that deleting starts early.
const FIRST_SEGMENT_BYTES: u64 = 8 << 20;
const DOUBLINGS: u32 = 5;
/// A store that damages this many segments in a row needs a person.
const MOST_DAMAGED: u32 = 5;

pub(crate) async fn archive(ctx: &Context) -> bool {
    // Each worker keeps to a cap by itself, and lanes may be on several.
    let is_capped = ctx.state_mut(|run| {
        run.rows_cleared = run.progress.rows();
        let tuned = run.input.tuning.and_then(|tuning| tuning.rows_per_second);
        tuned.map_or(run.terms.has_rate_cap, |rate| rate > 0)
    });
    join_all((0..if is_capped { 1 } else { LANES }).map(|_| lane(ctx))).await;
    ctx.state(|run| run.checkpoint.todo.is_empty())
}

async fn lane(ctx: &Context) {
    while let Some(stretch) = next_stretch(ctx).await {
        if let Err(stop) = segment(ctx, stretch).await {
            ctx.stop(stop);
        }
        ctx.state_mut(|run| run.busy_lanes -= 1);
    }
}

/// Waits for the turn to copy: where a segment ends is known only once it has been read.
async fn next_stretch(ctx: &Context) -> Option<Stretch> {
    ctx.until(|run| !run.copying && (!run.checkpoint.todo.is_empty() || run.busy_lanes == 0)).await;
    if ctx.should_yield() {
        return None;
    }
    ctx.state_mut(|run| {
        let stretch = todo::take(&mut run.checkpoint.todo)?;
        run.copying = true;
        run.busy_lanes += 1;
        Some(stretch)
    })
}

async fn segment(ctx: &Context, stretch: Stretch) -> Result<(), Stop> {
    let (walked, segment, held, rows) = copy(ctx, stretch).await?;
    let Some(segment) = segment else {
        ctx.record(None, held);
        return Ok(());
    };
    let deleted = verify_and_delete(ctx, &segment, rows).await;
    let settled = ctx.settle(&segment).await;

    let Outcome { tally, complete } = settled.as_ref().cloned().unwrap_or_default();
    let mut tally = tally.unwrap_or_default();
    add_counts(&mut tally.stayed, held.stayed);
    ctx.state_mut(|run| run.rows_cleared = (run.rows_cleared + tally.total_rows()).saturating_sub(rows));
    // The next spell settles it, and a second walk would find the same rows again.
    let is_kept = segment.is_copy && settled.is_err() && matches!(deleted, Ok(true));
    let again = if complete || is_kept { todo::later_pass(walked, &tally, ctx.now()) } else { Some(walked) };
    if let Some(again) = again {
        // The next walk counts whatever stays.
        tally.stayed.clear();
        ctx.state_mut(|run| todo::put_back(&mut run.checkpoint.todo, again));
    }
    ctx.record(Some(&segment), tally);
    settled.and(deleted).map(drop)
}

async fn copy(ctx: &Context, stretch: Stretch) -> Result<(Stretch, Option<Segment>, Tally, u64), Stop> {
    ctx.sleep(Duration::from_secs(stretch.not_before).saturating_sub(ctx.now())).await;
    let input = copy_input(ctx, stretch.clone());
    let table = stretch.table.clone().unwrap_or_default().name;
    let copied = work(ctx, steps::CopyStep, input, &table).await;
    ctx.state_mut(|run| {
        run.copying = false;
        let checkpoint = &mut run.checkpoint;
        let copied = copied.inspect_err(|_| checkpoint.todo.insert(0, stretch.clone()))?;
        let (walked, rest) = todo::split(stretch, copied.through);
        checkpoint.todo.splice(..0, rest);
        if let Some(segment) = &copied.segment {
            checkpoint.note_segment(segment);
        }
        Ok((walked, copied.segment, Tally { stayed: copied.stayed, ..Tally::default() }, copied.rows))
    })
}

pub(crate) fn copy_input(ctx: &Context, stretch: Stretch) -> CopyInput {
    ctx.state(|run| CopyInput {
        run: Some(run.input.clone()),
        stretch: Some(stretch),
        tables: run.checkpoint.tables.clone(),
        sequence: run.checkpoint.sequence,
        row_bytes: FIRST_SEGMENT_BYTES << run.checkpoint.segments.min(DOUBLINGS),
    })
}

async fn verify_and_delete(ctx: &Context, segment: &Segment, rows: u64) -> Result<bool, Stop> {
    let total = ctx.state_mut(|run| {
        run.rows_cleared += rows;
        run.rows_cleared
    });
    let gates = async { Ok(gate::cap(ctx, total).await? | gate::first_delete(ctx).await?) };
    verify_then_delete(ctx, segment, gates).await
}

/// `gates` says whether it had to wait. Returns whether the segment was intact.
pub(crate) async fn verify_then_delete(
    ctx: &Context,
    segment: &Segment,
    gates: impl Future<Output = Result<bool, Stop>>,
) -> Result<bool, Stop> {
    let verify = || work(ctx, steps::VerifyStep, ctx.input_for(segment), &segment.id);
    let result = async {
        verify().await?;
        // A person may take days, and the files may not outlast that.
        if gates.await? {
            verify().await?;
        }
        work(ctx, steps::DeleteStep, ctx.input_for(segment), &segment.id).await
    };
    let result = result.await;
    let damaged = matches!(&result, Err(Stop::Fault(fault)) if fault.kind() == FaultKind::Damaged);
    let in_a_row = ctx.state_mut(|run| {
        run.checkpoint.damaged = if damaged { run.checkpoint.damaged + 1 } else { 0 };
        run.checkpoint.damaged
    });
    // The rows are still in the source, so a damaged segment is simply copied again.
    if damaged && in_a_row < MOST_DAMAGED { Ok(false) } else { result.map(|()| true) }
}
