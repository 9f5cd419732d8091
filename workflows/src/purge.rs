//! A purge: one step after another deletes the expired rows of a stretch of keys.

use std::time::Duration;

use drumlin_proto::{PurgeInput, Stretch};

use crate::context::{Context, RunContext};
use crate::steps::{AlterStep, PurgeStep, Stop, work, work_to_the_end};
use crate::{gate, todo};

pub(crate) async fn purge(ctx: &Context, alters: bool) -> Result<bool, Stop> {
    if alters {
        gate::first_delete(ctx).await?;
        work(ctx, AlterStep, input(ctx, None), "age columns").await?;
    }
    while !ctx.should_yield() {
        let Some(stretch) = ctx.state(|run| todo::next(&run.checkpoint.todo).cloned()) else {
            return Ok(true);
        };
        gate::first_delete(ctx).await?;
        ctx.sleep(Duration::from_secs(stretch.not_before).saturating_sub(ctx.now())).await;
        let (input, table) =
            (input(ctx, Some(stretch.clone())), stretch.table.clone().unwrap_or_default().name);
        let purged = match ctx.state(|run| run.terms.is_by_function) {
            true => work_to_the_end(ctx, PurgeStep, input, &table).await?,
            false => work(ctx, PurgeStep, input, &table).await?,
        };

        let (mut tally, now) = (purged.tally.unwrap_or_default(), ctx.now());
        if !purged.is_at_cap {
            let (walked, rest) = todo::split(stretch, purged.through);
            let again = todo::later_pass(walked, &tally, now);
            if again.is_some() {
                // The next walk counts whatever stays.
                tally.stayed.clear();
            }
            ctx.state_mut(|run| {
                let stretches = &mut run.checkpoint.todo;
                todo::take(stretches);
                stretches.splice(..0, rest);
                again.into_iter().for_each(|again| todo::put_back(stretches, again));
            });
        }
        ctx.record(None, tally);
        if purged.is_at_cap {
            gate::cap(ctx, u64::MAX).await?;
        }
    }
    Ok(false)
}

fn input(ctx: &Context, stretch: Option<Stretch>) -> PurgeInput {
    ctx.state(|run| PurgeInput {
        run: Some(run.input.clone()),
        stretch,
        tables: run.checkpoint.tables.clone(),
        max_rows: run.max_rows(),
        rows_so_far: run.progress.rows(),
    })
}
