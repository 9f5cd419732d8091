//! The places where a run waits until a person approves.

use drumlin_proto::{FaultKind, Gate, shard_option};

use crate::RunWorkflow;
use crate::context::{Context, RunContext};
use crate::spell::go_back_to_work;
use crate::steps::Stop;

pub const TREE: &str = "tree";
pub const CAP: &str = "cap";
pub const DELETE: &str = "delete";
pub const BUDGET: &str = "budget";
pub const TTL: &str = "ttl";
pub const DUAL_WRITES: &str = "dual-writes";
pub const READS: &str = "reads";
pub const DIFFERENCES: &str = "differences";
pub const OLD_WRITES: &str = "old-writes";

/// The approval to delete a table names it.
pub fn drop_of(table: &str) -> String {
    format!("drop {table}")
}

fn gate(ctx: &Context, name: &str, kind: FaultKind, cause: &str) -> Gate {
    let (job, shard) = ctx.state(|run| (run.input.job.clone(), shard_option(&run.input.shard)));
    let advice = format!("to go on, run `drumlin approve {job} {name}{shard}`");
    Gate {
        name: name.to_owned(),
        fault: Some(kind.because(format!("{cause}; {advice}"))),
        tables: Vec::new(),
    }
}

/// Returns whether it had to wait.
async fn pass(ctx: &Context, gate: Gate) -> Result<bool, Stop> {
    let (interrupt, mut has_waited) = (ctx.state(|run| run.interrupt.clone()), false);
    let is_open = |run: &RunWorkflow| match gate.name.as_str() {
        TREE => gate.tables.iter().all(|table| run.checkpoint.tables.contains(table)),
        name => run.has_approved(name),
    };
    while !ctx.state(is_open) {
        if interrupt.is_cancelled() {
            return Err(Stop::Interrupted);
        }
        // Another lane may be at a gate already.
        ctx.state_mut(|run| run.checkpoint.gate = run.checkpoint.gate.take().or(Some(gate.clone())));
        ctx.publish();
        ctx.until_cancelled_or(&interrupt, |run| run.checkpoint.gate.is_none() || is_open(run)).await;
        has_waited = true;
    }
    if has_waited {
        go_back_to_work(ctx);
        ctx.publish();
    }
    Ok(has_waited)
}

pub(crate) async fn ask(ctx: &Context, name: &str, kind: FaultKind, cause: &str) -> Result<bool, Stop> {
    pass(ctx, gate(ctx, name, kind, cause)).await
}

/// Makes `found` the tables that the run may change, if a person accepts those that are new.
pub(crate) async fn tree(ctx: &Context, found: Vec<String>) -> Result<(), Stop> {
    let known = ctx.state(|run| run.checkpoint.tables.clone());
    let new: Vec<_> = found.iter().filter(|table| !known.contains(table)).cloned().collect();
    ctx.state_mut(|run| run.checkpoint.gate.take_if(|gate| gate.name == TREE));
    if !known.is_empty() && !new.is_empty() {
        let cause = format!(
            "the tree has grown since the run was confirmed or its schedule applied, by {}",
            new.join(", ")
        );
        pass(ctx, Gate { tables: new, ..gate(ctx, TREE, FaultKind::Unsafe, &cause) }).await?;
    }
    ctx.state_mut(|run| run.checkpoint.tables = found);
    Ok(())
}

/// For a run that is about to have deleted `rows`.
pub(crate) async fn cap(ctx: &Context, rows: u64) -> Result<bool, Stop> {
    let most = ctx.state(|run| run.terms.max_rows);
    if most == 0 || rows <= most {
        return Ok(false);
    }
    let cause = format!("the run would delete more than the job's `max_rows`, {most}");
    ask(ctx, CAP, FaultKind::Unsafe, &cause).await
}

pub(crate) async fn first_delete(ctx: &Context) -> Result<bool, Stop> {
    if !ctx.state(|run| run.terms.needs_approval) {
        return Ok(false);
    }
    ask(ctx, DELETE, FaultKind::Blocked, "the job asks for approval before its first delete").await
}
