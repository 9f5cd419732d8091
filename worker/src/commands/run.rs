//! `run` and `restore`: plan, ask, then start a run or go on with the open one.

use std::io::{IsTerminal, stdin};

use anyhow::Result;
use drumlin_activities::dynamo::Strategy;
use drumlin_activities::{Job, Work, check_store_is_writable};
use drumlin_proto::{Action, FaultKind, Run, Scope, State};

use super::any_plan::{AnyPlan, Request};
use super::follow::Follower;
use super::open_run::{ensure_can_settle, ensure_same_job};
use crate::cli::Exit;
use crate::show::{Output, Report};
use crate::temporal::{Signal, Temporal};

#[derive(clap::Args, Default)]
pub struct Options {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Leave the run to `drumlin worker`, and return at once
    #[arg(long)]
    pub detach: bool,
    /// Settle and end the open run, and start anew
    #[arg(long)]
    pub restart: bool,
    /// Try a backfill on this many rows; the next run goes on from there
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub limit: Option<u64>,
    #[arg(skip)]
    pub scope: Option<Scope>,
}

pub async fn run(job: &Job, action: Action, options: Options, output: Output) -> Result<Exit> {
    let (report, exit) = execute(job, action, options).await?;
    output.result(&report);
    Ok(exit)
}

pub async fn execute(job: &Job, action: Action, options: Options) -> Result<(Report, Exit)> {
    if !options.yes && !stdin().is_terminal() {
        return Err(FaultKind::Usage
            .because("there is no terminal to ask at; check `drumlin plan`, then add --yes")
            .into());
    }
    job.definition()?;
    if options.limit.is_some() {
        job.backfill()?;
    }
    let scope = options.scope.clone().unwrap_or_default();
    let request = Request { afresh: options.restart, scope, ..Request::now(action) };
    let now = request.as_of;
    let plan_as_of = |as_of| AnyPlan::make(job, Request { as_of, ..request.clone() });
    let (plan, temporal) = tokio::join!(plan_as_of(now), Temporal::connect());
    let (mut plan, temporal) = (plan?, temporal?);
    let mut follower = Follower::new(job, &temporal).await?;

    let open = follower.runs.open().await?;
    let (resumed, replaced) = match open {
        Some(open) if options.restart || open.progress.state() == State::Cancelling => (None, Some(open)),
        open => (open, None),
    };
    if let Some(open) = &resumed {
        ensure_same_job(job, (action, &options.scope), open)?;
        if options.limit.is_some_and(|limit| limit != open.progress.limit) {
            let advice = format!("end it with `drumlin cancel {}` first; its progress is kept", job.name);
            return Err(FaultKind::Unsafe
                .because(format!("the open run does not have that --limit; {advice}"))
                .into());
        }
        eprintln!("Going on with the run begun at {}.", open.progress.as_of);
        plan = plan_as_of(open.progress.as_of.parse().unwrap_or(now)).await?;
    }
    if let Some(open) = &replaced {
        ensure_can_settle(job, open)?;
    }
    eprintln!("{}\n", plan.brief(job, action));
    plan.findings().ensure_safe()?;
    if options.detach || follower.runs.is_hosted {
        follower.ensure_worker(", or leave out --detach").await?;
    }
    let copies = job.archiving.copies_only && action == Action::Archive || !request.scope.into.is_empty();
    if !options.yes && !is_confirmed(job, action, copies).await? {
        return Err(FaultKind::Blocked.because("not confirmed; nothing was changed").into());
    }
    if !(copies && action == Action::Restore) {
        try_destination(job).await?;
    }
    if action == Action::Restore
        && !copies
        && temporal.pause_schedule(&job.name, Some("paused for a restore")).await?
    {
        let resume = format!("drumlin schedule resume {}", job.name);
        eprintln!(
            "The job's schedule is paused, or it would archive these rows again. To go on: `{resume}`."
        );
    }

    if replaced.is_some() {
        follower.stop(Signal::Cancel).await?;
    }
    let accepted = plan.accepted(job, action)?;
    if resumed.is_some() {
        follower.signal(Signal::Confirm(Box::new(accepted))).await?;
    } else {
        follower.runs = temporal.runs_of(job);
        let run = Run {
            as_of: now.to_string(),
            limit: options.limit.unwrap_or(0),
            afresh: options.restart,
            scope: options.scope.clone(),
            ..accepted
        };
        // Another command may have started it meanwhile.
        if !follower.runs.start(run).await?
            && let Some(open) = follower.runs.latest().await?
        {
            ensure_same_job(job, (action, &options.scope), &open)?;
        }
    }
    if options.detach {
        return Ok((Report::new(job, follower.runs.latest().await?.as_ref()), Exit::Done));
    }
    if follower.is_hosting() {
        follower.host();
    }
    follower.follow().await
}

pub async fn try_destination(job: &Job) -> Result<()> {
    if matches!(job.work, Work::Archive { .. }) { check_store_is_writable(job).await } else { Ok(()) }
}

async fn is_confirmed(job: &Job, action: Action, copies: bool) -> Result<bool> {
    match action {
        _ if copies => eprint!("Copy these rows? [y/N] "),
        Action::Archive => eprint!("Archive these rows, and delete them from the source? [y/N] "),
        Action::Purge if job.policy.dynamo.strategy == Strategy::Swap => {
            eprint!("Create the new table? [y/N] ")
        }
        Action::Purge if job.policy.dynamo.strategy == Strategy::Ttl => {
            eprint!("Let these items expire, and keep no copy? [y/N] ")
        }
        Action::Purge => eprint!("Delete these rows, and keep no copy? [y/N] "),
        Action::Backfill => eprint!("Fill these rows? [y/N] "),
        Action::Restore => eprint!("Move these rows back into the source? [y/N] "),
    }
    let answer =
        tokio::task::spawn_blocking(|| stdin().lines().next().transpose()).await??.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
