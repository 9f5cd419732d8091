//! `schedule apply`, `pause` and `resume`.

use anyhow::{Context, Result};
use drumlin_activities::Job;
use drumlin_proto::{FaultKind, Launch, agree, source_keys};
use itertools::Itertools;
use serde::Serialize;

use super::any_plan::{AnyPlan, Request};
use super::follow::Follower;
use super::open_run::ensure_unchanged;
use super::run::try_destination;
use crate::cli::Exit;
use crate::job_file::JobFile;
use crate::show::Output;
use crate::temporal::Temporal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make Temporal's schedules match the job file
    Apply,
    /// Start no more runs of a job until its schedule is resumed
    Pause { job: String },
    /// Go on with a paused schedule
    Resume { job: String },
}

#[derive(Serialize)]
struct Outcome {
    job: String,
    change: &'static str,
    schedule: Option<String>,
}

pub async fn schedule(file: &JobFile, command: Command, output: Output) -> Result<Exit> {
    let temporal = Temporal::connect().await?;
    let changes = match command {
        Command::Apply => apply(&temporal, file).await?,
        Command::Pause { job } => vec![pause(&temporal, file.job(&job)?, Some("paused by a person")).await?],
        Command::Resume { job } => vec![pause(&temporal, file.job(&job)?, None).await?],
    };
    let mut outcomes = Vec::new();
    for (job, change) in changes {
        let schedule = temporal.schedule_of(&job).await?.map(|schedule| schedule.to_string());
        outcomes.push(Outcome { job, change, schedule });
    }
    let line = |Outcome { job, change, schedule }: &Outcome| {
        format!("{job}: {}", [*change].into_iter().chain(schedule.as_deref()).join(", "))
    };
    let lines = outcomes.iter().map(line).join("\n");
    output.message(&if lines.is_empty() { "No job has a `schedule`." } else { &lines }, &outcomes);
    Ok(Exit::Done)
}

async fn pause(temporal: &Temporal, job: &Job, reason: Option<&str>) -> Result<(String, &'static str)> {
    let none = || format!("job `{}` has no schedule in Temporal; see `drumlin schedule apply`", job.name);
    match temporal.pause_schedule(&job.name, reason).await? {
        true => Ok((job.name.clone(), "changed")),
        false => Err(FaultKind::Usage.because(none()).into()),
    }
}

/// Checks every job before it changes any schedule.
async fn apply(temporal: &Temporal, file: &JobFile) -> Result<Vec<(String, &'static str)>> {
    let mut wanted = Vec::new();
    for job in &file.jobs {
        let old = temporal.schedule_of(&job.name).await?;
        match old.as_ref().map(|old| &old.launch).filter(|old| old.owner != file.name) {
            Some(other) if !has_same_source(other, job) && job.policy.schedule.is_some() => {
                let cause = format!(
                    "the schedule of `{}` belongs to {}, and has another source",
                    job.name, other.owner
                );
                return Err(FaultKind::Unsafe.because(format!("{cause}; give the job another name")).into());
            }
            Some(other) if !has_same_source(other, job) => continue,
            _ => {}
        }
        let launch = launch_of(temporal, file, job).await.with_context(|| format!("job `{}`", job.name))?;
        wanted.push((job, old, launch));
    }
    let mut changes = Vec::new();
    for (job, old, launch) in wanted {
        let task_queue = temporal.runs_of(job).task_queue;
        let change = match (old, launch) {
            (None, None) => continue,
            (Some(_), None) => temporal.remove_schedule(&job.name).await.map(|()| "removed")?,
            (Some(old), Some(launch)) if old.launch == launch && old.task_queue == task_queue => "unchanged",
            (old, Some(launch)) => {
                temporal.put_schedule(&job.name, &task_queue, launch, old.is_some()).await?;
                if old.is_some() { "changed" } else { "created" }
            }
        };
        changes.push((job.name.clone(), change));
    }
    for job in temporal.scheduled_jobs().await?.into_iter().filter(|job| file.job(job).is_err()) {
        if temporal.schedule_of(&job).await?.is_some_and(|schedule| schedule.launch.owner == file.name) {
            temporal.remove_schedule(&job).await?;
            changes.push((job, "removed"));
        }
    }
    Ok(changes)
}

/// Tells a file that has moved from a copy of it for another database.
fn has_same_source(launch: &Launch, job: &Job) -> bool {
    let theirs = launch.run.clone().unwrap_or_default().definition;
    let shares_one = |ours: &_| source_keys(ours).any(|key| agree(key, ours, &theirs));
    job.definition()
        .is_ok_and(|ours| shares_one(&ours) || source_keys(&ours).chain(source_keys(&theirs)).count() == 0)
}

/// The runs will go by the definition and the tables that are planned here.
async fn launch_of(temporal: &Temporal, file: &JobFile, job: &Job) -> Result<Option<Launch>> {
    let Some((cron, time_zone)) = job.policy.schedule.clone() else { return Ok(None) };
    let follower = Follower::new(job, temporal).await?;
    follower.ensure_worker("").await?;
    let plan = AnyPlan::make(job, Request::now(job.action())).await?;
    eprintln!("{}\n", plan.brief(job, job.action()));
    plan.findings().ensure_safe()?;
    try_destination(job).await?;
    if let Some(open) = follower.runs.open().await?
        && let Err(difference) = ensure_unchanged(job, &open)
    {
        eprintln!("warning: no scheduled run starts while one is open, and {difference}\n");
    }
    let run = plan.accepted(job, job.action())?;
    Ok(Some(Launch { run: Some(run), owner: file.name.clone(), cron, time_zone }))
}
