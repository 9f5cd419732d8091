use anyhow::Result;
use itertools::Itertools;

use crate::cli::Exit;
use crate::job_file::JobFile;
use crate::show::{Output, Report};
use crate::temporal::Temporal;

pub async fn status(file: &JobFile, name: Option<&str>, output: Output) -> Result<Exit> {
    let jobs = name.map_or(Ok(&file.jobs[..]), |name| file.job(name).map(std::slice::from_ref))?;
    let temporal = Temporal::connect().await?;
    let mut reports = Vec::new();
    for job in jobs {
        let runs = temporal.runs_of(&job.name);
        let mut report = Report::new(&job.name, runs.latest().await?.as_ref());
        if report.is_at_work() && !runs.is_polled_by(None).await? {
            report.reason = Some(format!(
                "no worker is polling; go on with `{}`, or start `drumlin worker`",
                report.command()
            ));
        }
        reports.push(report);
    }
    match &reports[..] {
        [report] if name.is_some() => output.result(report),
        _ => output.message(&reports.iter().join("\n\n"), &reports),
    }
    Ok(Exit::Done)
}
