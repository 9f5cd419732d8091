//! The places where a run waits until a person approves.

use drumlin_proto::{Fault, FaultKind};

use crate::context::{Context, RunContext};
use crate::spell::go_back_to_work;
use crate::steps::Stop;

pub const TREE: &str = "tree";
pub const CAP: &str = "cap";
pub const DELETE: &str = "delete";

pub(crate) struct Gate {
    pub name: &'static str,
    pub fault: Fault,
}

/// Returns whether it had to wait.
async fn pass(ctx: &Context, name: &'static str, kind: FaultKind, cause: &str) -> Result<bool, Stop> {
    let (interrupt, mut has_waited) = (ctx.state(|run| run.interrupt.clone()), false);
    while !ctx.state(|run| run.has_approved(name)) {
        if interrupt.is_cancelled() {
            ctx.state_mut(|run| run.gate = None);
            return Err(Stop::Interrupted);
        }
        // Another lane may be at a gate already.
        ctx.state_mut(|run| {
            let advice = format!("to go on, run `drumlin approve {} {name}`", run.input.job);
            run.gate.get_or_insert(Gate { name, fault: kind.because(format!("{cause}; {advice}")) });
        });
        ctx.publish();
        ctx.until_cancelled_or(&interrupt, |run| run.gate.is_none() || run.has_approved(name)).await;
        has_waited = true;
    }
    if has_waited {
        go_back_to_work(ctx);
        ctx.publish();
    }
    Ok(has_waited)
}

/// Makes `found` the tables that the run may delete from, if a person accepts those that are new.
pub(crate) async fn tree(ctx: &Context, found: Vec<String>) -> Result<(), Stop> {
    let known = ctx.state(|run| run.checkpoint.tables.clone());
    let new: Vec<_> = found.iter().filter(|table| !known.contains(table)).map(String::as_str).collect();
    if !known.is_empty() && !new.is_empty() {
        let cause = format!(
            "the tree has grown by {} since the run was confirmed or its schedule applied",
            new.join(", ")
        );
        pass(ctx, TREE, FaultKind::Unsafe, &cause).await?;
    }
    ctx.state_mut(|run| {
        run.checkpoint.approved.retain(|gate| gate != TREE);
        run.checkpoint.tables = found;
    });
    Ok(())
}

/// For a run that is about to have deleted `rows`.
pub(crate) async fn cap(ctx: &Context, rows: u64) -> Result<bool, Stop> {
    let most = ctx.state(|run| run.terms.max_rows);
    if most == 0 || rows <= most {
        return Ok(false);
    }
    let cause = format!("the run would delete more than the job's `max_rows`, {most}");
    pass(ctx, CAP, FaultKind::Unsafe, &cause).await
}

pub(crate) async fn first_delete(ctx: &Context) -> Result<bool, Stop> {
    if !ctx.state(|run| run.terms.needs_approval) {
        return Ok(false);
    }
    pass(ctx, DELETE, FaultKind::Blocked, "the job asks for approval before its first delete").await
}
