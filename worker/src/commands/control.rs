//! `pause`, `resume` and `cancel`. Each does the run's work itself if no worker answers.

use anyhow::Result;
use drumlin_activities::Job;
use drumlin_proto::{FaultKind, State};

use super::follow::Follower;
use super::run::ensure_same_job;
use crate::cli::Exit;
use crate::show::{Output, Report};
use crate::temporal::{Signal, Status, Temporal};

pub async fn pause(job: &Job, output: Output) -> Result<Exit> {
    stop(job, Signal::Pause, output).await
}

pub async fn cancel(job: &Job, output: Output) -> Result<Exit> {
    stop(job, Signal::Cancel, output).await
}

async fn stop(job: &Job, signal: Signal, output: Output) -> Result<Exit> {
    let temporal = Temporal::connect().await?;
    let mut follower = Follower::new(job, &temporal);
    open_run(&follower, job).await?;
    let status = follower.stop(signal).await?;
    output.result(&Report::new(&job.name, Some(&status)));
    Ok(if status.progress.state() == State::Failed { Exit::Failed } else { Exit::Done })
}

pub async fn resume(job: &Job, output: Output) -> Result<Exit> {
    let temporal = Temporal::connect().await?;
    let mut follower = Follower::new(job, &temporal);
    let open = open_run(&follower, job).await?;
    ensure_same_job(job, open.progress.action(), &open)?;
    let status = follower.signal(Signal::Resume).await?;
    let (report, exit) = if follower.is_hosting() {
        follower.host();
        follower.follow().await?
    } else {
        (Report::new(&job.name, Some(&status)), Exit::Done)
    };
    output.result(&report);
    Ok(exit)
}

async fn open_run(follower: &Follower<'_>, job: &Job) -> Result<Status> {
    let none = || {
        FaultKind::Usage
            .because(format!("job `{0}` has no open run; start one with `drumlin run {0}`", job.name))
    };
    Ok(follower.runs.open().await?.ok_or_else(none)?)
}
