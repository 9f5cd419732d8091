use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::Result;
use drumlin_activities::{Job, reports};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::cli::Exit;
use crate::show::{Output, Overview, Report};
use crate::temporal::{Runs, Status, Temporal};

const WATCH_EVERY: Duration = Duration::from_secs(2);
const ASKED_AT_ONCE: usize = 16;
/// `status` must answer while the database is down.
const PATIENCE_WITH_THE_LEDGER: Duration = Duration::from_secs(3);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// `is_one` if a person has named the job.
pub async fn status(jobs: &[Job], is_one: bool, watch: bool, output: Output) -> Result<Exit> {
    let temporal = Temporal::connect().await?;
    loop {
        let reports = all_runs(&temporal, jobs).await;
        if watch && !output.json && stdout().is_terminal() {
            print!("{CLEAR_SCREEN}");
        }
        match reports.as_deref() {
            // An outage of Temporal does not end the watch.
            Err(error) if watch => eprintln!("{error:#}; trying again"),
            Err(_) => return reports.map(|_| Exit::Failed),
            Ok([report]) if is_one => output.result(report),
            Ok(reports) if is_one => output.message(&reports.iter().join("\n\n"), &reports),
            Ok(reports) => output.result(&Overview(reports)),
        }
        if !watch {
            return Ok(Exit::Done);
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

/// Each job's open runs, or else its last.
async fn all_runs(temporal: &Temporal, jobs: &[Job]) -> Result<Vec<Report>> {
    let (mut listed, mut all) = (temporal.open_runs().await?, Vec::new());
    for job in jobs {
        let usual = temporal.runs_of(job);
        let others = listed.extract_if(.., |(runs, progress)| {
            progress.job == job.name
                && progress.shard == job.shard()
                && runs.id() != usual.id()
                && (job.params.is_empty() || progress.params == job.params)
        });
        let mut runs = others.map(|(runs, _)| runs).sorted_by(|a, b| a.id().cmp(b.id())).collect_vec();
        if runs.is_empty() || usual.open().await?.is_some() {
            runs.insert(0, usual);
        }
        all.extend(runs.into_iter().map(|runs| report(temporal, job, runs)));
    }
    stream::iter(all).buffered(ASKED_AT_ONCE).try_collect().await
}

async fn report(temporal: &Temporal, job: &Job, runs: Runs) -> Result<Report> {
    let status = match runs.latest().await? {
        None => last_in_the_ledger(job).await,
        status => status,
    };
    let mut report = Report::new(job, status.as_ref());
    if let Some(Status { progress, .. }) = status.filter(|status| status.progress.is_fleet) {
        let shards = temporal.shards_of(job, &runs, &progress).await?;
        report.shards =
            shards.iter().map(|(shard, status)| Report::of_shard(job, shard, status.as_ref())).collect();
        let tied = job.fleet().into_iter().flat_map(|fleet| &fleet.servers);
        for (name, region) in tied.filter_map(|(name, server)| Some((name, server.task_queue.as_ref()?))) {
            if report.is_at_work() && !temporal.runs_of(&job.on_server(name)?).is_polled_by(None).await? {
                let advice = format!("start `drumlin worker --task-queue {region}`");
                report.reason = Some(format!("no worker is polling for the shards of `{name}`; {advice}"));
            }
        }
    }
    if report.is_at_work() && !runs.is_polled_by(None).await? {
        report.reason = Some(match runs.is_hosted {
            true => format!("no worker is polling task queue `{}`", runs.task_queue),
            false => {
                format!("no worker is polling; go on with `{}`, or start `drumlin worker`", report.command())
            }
        });
    }
    if job.policy.schedule.is_some() {
        report.schedule = Some(match temporal.schedule_of(&job.name).await? {
            None => "not applied; run `drumlin schedule apply`".to_owned(),
            Some(schedule) => schedule.to_string(),
        });
    }
    Ok(report)
}

async fn last_in_the_ledger(job: &Job) -> Option<Status> {
    let reports = tokio::time::timeout(PATIENCE_WITH_THE_LEDGER, reports(job)).await.ok()?.ok()?;
    let last = reports.into_iter().find(|report| job.params.is_empty() || report.params == job.params);
    last.map(Status::of_report)
}
