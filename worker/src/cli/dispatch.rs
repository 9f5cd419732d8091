//! Gives each command its job and its options.

use anyhow::Result;
use drumlin_proto::FaultKind;

use super::Exit;
use super::arguments::{Cli, Command, Which};
use crate::Drumlin;
use crate::commands::{
    approve, catalog, completions, control, demo, estimate, get, history, init, plan, rejects, restore, run,
    schedule, schema, serve, status, tune, verify, worker,
};
use crate::job_file::JobFile;
use crate::show::Output;
use crate::temporal::Signal;

pub(super) async fn dispatch(cli: Cli, drumlin: &Drumlin, output: Output) -> Result<Exit> {
    let shard = cli.shard.as_deref().map(str::trim);
    let file = || JobFile::read(&cli.config, drumlin);
    let job_named = |name: &str| file()?.job(name)?.on_shard(shard.unwrap_or_default());
    if shard.is_some_and(|shard| shard.is_empty() || !cli.command.takes_a_shard()) {
        return Err(FaultKind::Usage
            .because("--shard takes a name, and goes with a command about one job")
            .into());
    }
    match cli.command {
        Command::Demo { story } => demo::demo(story.unwrap_or_default(), output).await,
        Command::Plan { run, sample } => plan::plan(&run.with(job_named)?, sample, output).await,
        Command::Estimate(options) => estimate::estimate(options, output),
        Command::Rejects { job, options } => rejects::rejects(&job_named(&job)?, options, output).await,
        Command::Run { run, options } => {
            let job = run.with(job_named)?;
            run::run(&job, job.action(), options, output).await
        }
        Command::Restore { job, which, options } => {
            restore::restore(&job_named(&job)?, which, options, output).await
        }
        Command::Status { job: None, watch, .. } => status::status(&file()?.jobs, false, watch, output).await,
        Command::Status { job: Some(job), params, watch } => {
            let job =
                if params.is_empty() { job_named(&job)? } else { Which { job, params }.with(job_named)? };
            status::status(&[job], true, watch, output).await
        }
        Command::History { job } => history::history(&job_named(&job)?, output).await,
        Command::Pause(run) => control::stop(&run.with(job_named)?, Signal::Pause, output).await,
        Command::Cancel(run) => control::stop(&run.with(job_named)?, Signal::Cancel, output).await,
        Command::Resume(run) => {
            control::go_on(&run.with(job_named)?, Signal::Resume, |_| Ok(()), output).await
        }
        Command::Tune { run, options } => tune::tune(&run.with(job_named)?, options, output).await,
        Command::Approve { run, gate, table } => {
            approve::approve(&run.with(job_named)?, gate, table, output).await
        }
        Command::Schedule(command) => schedule::schedule(&file()?, command, output).await,
        Command::Verify { job, full } => verify::verify(&job_named(&job)?, full, output).await,
        Command::Get { job, options } => get::get(&job_named(&job)?, options, output).await,
        Command::Serve(options) => serve::serve(file()?, options, output).await,
        Command::Init(options) => init::init(&cli.config, options, output).await,
        Command::Catalog { job, options } => catalog::catalog(&job_named(&job)?, options, output).await,
        Command::Schema => Ok(schema::schema(output)),
        Command::Completions { shell } => completions::completions(shell, output),
        Command::Worker(options) => worker::worker(&file()?, options).await,
    }
}
