//! The commands that steer an open run. Each does the run's work itself if no worker answers.

use anyhow::Result;
use drumlin_activities::Job;
use drumlin_proto::State;

use super::follow::Follower;
use super::open_run::ensure_unchanged;
use crate::cli::Exit;
use crate::show::{Output, Report};
use crate::temporal::{Signal, Status, Temporal};

/// `pause` and `cancel`.
pub async fn stop(job: &Job, signal: Signal, output: Output) -> Result<Exit> {
    let temporal = Temporal::connect().await?;
    let mut follower = Follower::new(job, &temporal).await?;
    follower.open_run().await?;
    let status = follower.stop(signal).await?;
    output.result(&Report::new(job, Some(&status)));
    Ok(if status.progress.state() == State::Failed { Exit::Failed } else { Exit::Done })
}

/// `resume` and `approve`, if `check` finds that the signal fits the run.
pub async fn go_on(
    job: &Job,
    signal: Signal,
    check: impl FnOnce(&Status) -> Result<()>,
    output: Output,
) -> Result<Exit> {
    let temporal = Temporal::connect().await?;
    let mut follower = Follower::new(job, &temporal).await?;
    let open = follower.open_run().await?;
    ensure_unchanged(job, &open)?;
    check(&open)?;
    let status = follower.signal(signal).await?;
    let (report, exit) = if follower.is_hosting() {
        follower.host();
        follower.follow().await?
    } else {
        (Report::new(job, Some(&status)), Exit::Done)
    };
    output.result(&report);
    Ok(exit)
}
