//! Whether an open run still fits its job, and the command that is given.

use anyhow::Result;
use drumlin_activities::{Job, differences};
use drumlin_proto::{Action, FaultKind, Scope, State, agree, source_keys};

use crate::show::command_for;
use crate::temporal::Status;

pub fn ensure_unchanged(job: &Job, open: &Status) -> Result<()> {
    ensure_same_job(job, (open.progress.action(), &open.progress.scope), open)
}

/// An open run goes on only as it was confirmed.
pub fn ensure_same_job(job: &Job, (action, scope): (Action, &Option<Scope>), open: &Status) -> Result<()> {
    let (name, confirmed) = (&job.name, &open.progress.definition);
    let changes = differences(confirmed, &job.definition()?);
    let problem = if (open.progress.action(), &open.progress.scope) != (action, scope) {
        format!(
            "job `{name}` is in the middle of `{}`.",
            command_for(name, open.progress.action(), &open.progress.scope)
        )
    } else if !confirmed.is_empty() && !changes.is_empty() {
        format!("job `{name}` has changed since its open run began:\n  {}", changes.join("\n  "))
    } else {
        return Ok(());
    };
    let anew = if action == Action::Backfill { "from the first row, filled or not" } else { "anew" };
    Err(FaultKind::Unsafe
        .because(format!(
            "{problem}\nTo settle that run and start {anew}, use `{} --restart`.",
            command_for(name, action, scope)
        ))
        .into())
}

/// What a run has deleted is written in its own source's ledger.
pub fn ensure_can_settle(job: &Job, open: &Status) -> Result<()> {
    let (confirmed, now) = (&open.progress.definition, job.definition()?);
    match source_keys(confirmed).find(|key| !agree(key, confirmed, &now)).map(|key| &confirmed[key]) {
        Some(old) if open.progress.state() != State::Paused => {
            let advice = format!("point the job there again and run `drumlin cancel {}` first", job.name);
            Err(FaultKind::Unsafe
                .because(format!("the open run must be settled on its own source, {old}; {advice}"))
                .into())
        }
        _ => Ok(()),
    }
}
