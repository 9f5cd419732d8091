//! A restore: claim, insert and settle, for each archived segment.

use drumlin_proto::ClaimInput;

use crate::context::{Context, RunContext};
use crate::steps::{self, Stop, work};

/// Goes newest first, because a row can only have left after the rows that refer to it.
pub(crate) async fn restore(ctx: &Context) -> Result<bool, Stop> {
    while !ctx.should_yield() {
        let input = ctx.state(|run| ClaimInput {
            run: Some(run.input.clone()),
            before: run.checkpoint.restored_from.clone(),
        });
        let claim = work(ctx, steps::ClaimStep, input, "the next segment").await?;
        let Some(segment) = claim.segment else { return Ok(true) };

        let inserted = work(ctx, steps::InsertStep, ctx.input_for(&segment), &claim.origin).await;
        let outcome = ctx.settle(&segment).await?;
        let mut tally = outcome.tally.unwrap_or_default();
        if outcome.complete {
            ctx.state_mut(|run| run.checkpoint.restored_from = claim.origin);
        } else {
            // The next try counts whatever stays.
            tally.stayed.clear();
        }
        ctx.record(Some(&segment), tally);
        inserted?;
    }
    Ok(false)
}
