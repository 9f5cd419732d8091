use anyhow::Result;
use drumlin_activities::Job;

use super::run;
use crate::cli::Exit;
use crate::show::{Output, RejectsView};

#[derive(clap::Args)]
pub struct Options {
    /// List up to this many rows
    #[arg(long, default_value_t = 100, value_name = "N")]
    show: usize,
    /// Try the rejected rows again, and run the job
    #[arg(long)]
    retry: bool,
    /// With --retry: do not ask
    #[arg(short, long, requires = "retry")]
    yes: bool,
    /// With --retry: leave the run to `drumlin worker`
    #[arg(long, requires = "retry")]
    detach: bool,
}

pub async fn rejects(
    job: &Job,
    Options { show, retry, yes, detach }: Options,
    output: Output,
) -> Result<Exit> {
    let rejects = drumlin_activities::rejects(job, show, retry).await?;
    // With nothing to retry, a run would start from the first row.
    if retry && rejects.total > 0 {
        eprintln!("Trying {} rejected rows again.", rejects.total);
        return run::run(job, job.action(), run::Options { yes, detach, ..run::Options::default() }, output)
            .await;
    }
    output.result(&RejectsView { job: &job.name, rejects: &rejects });
    Ok(Exit::Done)
}
