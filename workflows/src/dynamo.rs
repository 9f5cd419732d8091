//! A run on DynamoDB: phases in order, with their gates. One step runs at a time, so a cap holds over all workers.

use drumlin_proto::{FaultKind, Phase, Sweep, SweepInput, word};

use crate::context::{Context, RunContext};
use crate::gate;
use crate::steps::{Stop, SweepStep, work_to_the_end};

/// Tables that still differ after this many rounds of repairs are not both being written.
const MOST_ROUNDS: u32 = 4;

pub(crate) async fn sweep(ctx: &Context) -> Result<bool, Stop> {
    if ctx.state(|run| !run.progress.skipped.is_empty()) {
        return Ok(true);
    }
    loop {
        let sweep = ctx.state(|run| run.checkpoint.sweep.clone().unwrap_or_default());
        if !sweep.failure.is_empty() {
            return Err(Stop::Fault(FaultKind::Inexact.because(sweep.failure)));
        }
        if sweep.phase() == Phase::Done || ctx.should_yield() {
            return Ok(sweep.phase() == Phase::Done);
        }
        gates(ctx, &sweep).await?;
        let mut sweep = step(ctx, sweep).await?;
        if sweep.lap.as_ref().is_some_and(|lap| lap.is_over) {
            advance(ctx, &mut sweep);
        }
        ctx.state_mut(|run| {
            let progress = &mut run.progress;
            (progress.tally, progress.cost) = (sweep.tally.clone(), sweep.cost);
            progress.estimated_rows = sweep.estimated_rows;
            // After an interruption the limits may have changed, and the next step finds out.
            run.checkpoint.sweep = Some(Sweep { is_at_cap: false, is_at_budget: false, ..sweep.clone() });
        });
        ctx.publish();
        if sweep.is_at_cap {
            gate::cap(ctx, u64::MAX).await?;
        }
        if sweep.is_at_budget {
            let cause =
                format!("the run has spent its `budget`: ${:.2}", sweep.cost.unwrap_or_default().dollars);
            gate::ask(ctx, gate::BUDGET, FaultKind::Blocked, &cause).await?;
        }
    }
}

/// A pause waits for the step, which alone knows what it has done.
async fn step(ctx: &Context, sweep: Sweep) -> Result<Sweep, Stop> {
    let name = word(sweep.phase().as_str_name()).replace('_', " ");
    let input = ctx.state(|run| SweepInput {
        run: Some(run.input.clone()),
        tables: run.checkpoint.tables.clone(),
        max_rows: if sweep.phase() == Phase::Restore { 0 } else { run.max_rows() },
        may_pass_budget: run.has_approved(gate::BUDGET),
        sweep: Some(sweep),
    });
    work_to_the_end(ctx, SweepStep, input, &name).await
}

fn tables(ctx: &Context) -> [String; 2] {
    ["table", "to_table"]
        .map(|key| ctx.state(|run| run.input.definition.get(key).cloned().unwrap_or_default()))
}

async fn gates(ctx: &Context, sweep: &Sweep) -> Result<(), Stop> {
    let ([old, new], Sweep { found, setback, .. }) = (tables(ctx), sweep);
    let ask = async |name: &str, kind, cause: String| gate::ask(ctx, name, kind, &cause).await.map(drop);
    if !matches!(sweep.phase(), Phase::Begin | Phase::Restore) {
        gate::cap(ctx, sweep.estimated_rows).await?;
    }
    match sweep.phase() {
        Phase::EnableTtl | Phase::SetTtl | Phase::Delete | Phase::Archive => {
            if *found > 0 {
                let cause = format!(
                    "{found} items already have a number in the job's `ttl_attribute`, and would expire \
                     sooner than the job says, or though it does not select them; TTL is still off"
                );
                ask(gate::TTL, FaultKind::Unsafe, cause).await?;
            }
            gate::first_delete(ctx).await.map(drop)
        }
        Phase::Copy | Phase::RepairFromOld => {
            let cause = format!(
                "{setback}have the application put each whole item, and make each delete, in {old} and then in {new}"
            );
            ask(gate::DUAL_WRITES, FaultKind::Blocked, cause).await
        }
        Phase::CheckFromOld => {
            let cause = format!(
                "the copy is complete; have the application read from {new}, and still write to both"
            );
            ask(gate::READS, FaultKind::Blocked, cause).await
        }
        Phase::Fingerprint => {
            if *found > 0 {
                let cause = format!(
                    "{old} and {new} differ in up to {found} items, and {new} is in use, so they were not repaired; \
                     go on only if {new} is the one that is right"
                );
                ask(gate::DIFFERENCES, FaultKind::Unsafe, cause).await?;
            }
            let cause = format!("{setback}have the application stop writing to {old}");
            ask(gate::OLD_WRITES, FaultKind::Blocked, cause).await
        }
        Phase::FinalCheck => {
            let drift = format!(
                "{found} items of {old} are missing or different in {new}, which is right only if the application \
                 has changed or deleted them there since it stopped writing to {old}; "
            );
            let drift = if *found > 0 { &drift } else { "" };
            let cause =
                format!("{drift}all that is left is to delete the table {old}, which cannot be undone");
            ask(&gate::drop_of(&old), FaultKind::Blocked, cause).await
        }
        _ => Ok(()),
    }
}

/// Goes on from a phase whose lap is over.
fn advance(ctx: &Context, sweep: &mut Sweep) {
    let (lap, [old, _]) = (sweep.lap.take().unwrap_or_default(), tables(ctx));
    let ask_again = |name: &str| ctx.state_mut(|run| run.checkpoint.approved.retain(|gate| gate != name));
    let is_second_half = matches!(sweep.phase(), Phase::RepairFromNew | Phase::CheckFromNew);
    sweep.found = lap.found + if is_second_half { sweep.found } else { 0 };
    sweep.setback.clear();
    let next = match sweep.phase() {
        Phase::Begin => sweep.first_phase(),
        Phase::Survey => Phase::EnableTtl,
        Phase::EnableTtl => Phase::SetTtl,
        Phase::Create => Phase::Copy,
        Phase::Copy => Phase::RepairFromOld,
        Phase::RepairFromOld => Phase::RepairFromNew,
        Phase::RepairFromNew if sweep.found == 0 => Phase::HandOver,
        Phase::RepairFromNew => {
            sweep.rounds += 1;
            if sweep.rounds.is_multiple_of(MOST_ROUNDS) {
                sweep.setback =
                    format!("{} items differed after {} rounds of repairs: ", sweep.found, sweep.rounds - 1);
                ask_again(gate::DUAL_WRITES);
            }
            Phase::RepairFromOld
        }
        Phase::HandOver => Phase::CheckFromOld,
        Phase::CheckFromOld => Phase::CheckFromNew,
        Phase::CheckFromNew => Phase::Fingerprint,
        Phase::Fingerprint => {
            sweep.fingerprint = lap.fingerprint;
            Phase::FinalCheck
        }
        Phase::FinalCheck if lap.fingerprint == sweep.fingerprint => Phase::Drop,
        Phase::FinalCheck => {
            sweep.setback = format!("{old} has changed since its writes were to stop, and was not deleted: ");
            ask_again(gate::OLD_WRITES);
            ask_again(&gate::drop_of(&old));
            Phase::Fingerprint
        }
        Phase::Delete | Phase::Archive | Phase::Restore | Phase::SetTtl | Phase::Drop | Phase::Done => {
            Phase::Done
        }
    };
    sweep.set_phase(next);
}
