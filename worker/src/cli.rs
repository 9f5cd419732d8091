//! The command line, and how a command's end becomes an exit code.

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use drumlin_activities::{Job, classify};
use drumlin_proto::FaultKind;
use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;

use crate::commands::{
    approve, catalog, control, demo, estimate, get, history, init, plan, rejects, restore, run, schedule,
    serve, status, tune, verify, worker,
};
use crate::job_file::JobFile;
use crate::show::Output;
use crate::temporal::Signal;
use crate::{Drumlin, interrupt};

/// Archives old rows with their descendants, purges expired ones, and fills new columns, without losing a row.
#[derive(Parser)]
#[command(name = "drumlin", version)]
struct Cli {
    /// The job file
    #[arg(short, long, global = true, default_value = "drumlin.toml", value_name = "FILE")]
    config: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Only this shard of the job's fleet
    #[arg(long, global = true, value_name = "NAME")]
    shard: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job on a generated shop, with nothing else set up
    Demo { story: Option<demo::Story> },
    /// Read a database, and write a starter job file for its largest tables
    Init(init::Options),
    /// Show what a job would do and what stands in its way; change nothing
    Plan {
        #[command(flatten)]
        run: Which,
        /// Show the values that a backfill would give this many rows; this calls its API
        #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, value_parser = clap::value_parser!(u64).range(..=1000))]
        sample: u64,
    },
    /// Price the ways to clean a DynamoDB table, from numbers alone
    Estimate(estimate::Options),
    /// Show the plan, ask, and run a job, or go on with its open run
    Run {
        #[command(flatten)]
        run: Which,
        #[command(flatten)]
        options: run::Options,
    },
    /// Show how a job's runs stand, or every job's
    Status {
        job: Option<String>,
        /// Only the run with this parameter
        #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parameter, requires = "job")]
        params: Vec<(String, String)>,
        /// Keep showing them
        #[arg(long)]
        watch: bool,
    },
    /// List a job's finished runs, from its ledger
    History { job: String },
    /// Stop a run until it is resumed
    Pause(Which),
    /// Go on with a run that is paused or waiting
    Resume(Which),
    /// Settle what a run has moved, and end it
    Cancel(Which),
    /// Change the pace of an open run
    Tune {
        #[command(flatten)]
        run: Which,
        #[command(flatten)]
        options: tune::Options,
    },
    /// Let a job past something that it stopped at
    Approve {
        #[command(flatten)]
        run: Which,
        gate: approve::Gate,
        /// For `drop`, the table to delete
        #[arg(required_if_eq("gate", "drop"))]
        table: Option<String>,
    },
    /// Run jobs on their schedules
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// List the rows that a backfill could not fill, or try them again
    Rejects {
        job: String,
        #[command(flatten)]
        options: rejects::Options,
    },
    /// Check an archive against its manifests: find missing, changed and stray files
    Verify {
        job: String,
        /// Read every byte and row, and not only sizes and counts
        #[arg(long)]
        full: bool,
    },
    /// Print one record with its descendants: from the source, else from the archive
    Get {
        job: String,
        #[command(flatten)]
        options: get::Options,
    },
    /// Answer look-ups over HTTP
    Serve(serve::Options),
    /// Move archived rows back into the source, or copy them into another database
    Restore {
        job: String,
        #[command(flatten)]
        which: restore::Which,
        #[command(flatten)]
        options: run::Options,
    },
    /// Work on every job in the file until stopped
    Worker(worker::Options),
    /// Print the SQL that makes a job's archive queryable
    Catalog {
        job: String,
        #[command(flatten)]
        options: catalog::Options,
    },
    /// Print a script that completes commands in this shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn takes_a_shard(&self) -> bool {
        use Command::*;
        !matches!(
            self,
            Demo { .. }
                | Init(_)
                | Estimate(_)
                | Status { job: None, .. }
                | Schedule(_)
                | Serve(_)
                | Worker(_)
        )
    }
}

/// A run is a job and its parameters.
#[derive(clap::Args)]
struct Which {
    job: String,
    /// The value of `:NAME` in the job's `where`
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parameter)]
    params: Vec<(String, String)>,
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().trim_start_matches(':').to_owned(), value.to_owned()))
}

impl Which {
    fn with(self, job_named: impl Fn(&str) -> Result<Job>) -> Result<Job> {
        if let Some(name) = self.params.iter().map(|(name, _)| name).duplicates().next() {
            return Err(FaultKind::Usage
                .because(format!("--param {name} is given twice; a run takes one value"))
                .into());
        }
        job_named(&self.job)?.with_params(self.params.into_iter().collect())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Verification = 3,
    Unsafe = 4,
    Interrupted = 130,
}

impl From<FaultKind> for Exit {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::Transient | FaultKind::Blocked => Self::Failed,
            FaultKind::Usage | FaultKind::Input => Self::Usage,
            FaultKind::Damaged | FaultKind::Inexact => Self::Verification,
            FaultKind::Unsafe => Self::Unsafe,
        }
    }
}

/// Runs the command on the command line, and returns its exit code.
pub fn main(drumlin: &Drumlin) -> i32 {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args().any(|argument| argument == "--json") {
            Output { json: true }
                .error_as_json(error.to_string().lines().next().unwrap_or_default(), Exit::Usage);
        }
        error.exit()
    });
    let output = Output { json: cli.json };
    let result = execute(cli, drumlin, output).unwrap_or_else(|error| {
        let fault = classify(&error);
        output.error(&fault.message, fault.kind().into())
    });
    result as i32
}

fn execute(cli: Cli, drumlin: &Drumlin, output: Output) -> Result<Exit> {
    let quiet = if matches!(cli.command, Command::Worker(_)) { "off,drumlin=info" } else { "off" };
    let filter = EnvFilter::try_from_env("DRUMLIN_LOG").unwrap_or_else(|_| quiet.into());
    // The AWS SDK traces whole bodies, and so rows.
    let filter = filter.add_directive("aws=off".parse()?);
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    if cli.json {
        log.json().flatten_event(true).init()
    } else {
        log.with_ansi(stderr().is_terminal()).init()
    }
    // A segment has a file open for each table and month.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(1 << 16), most_files).ok();

    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        tokio::select! {
            biased;
            result = interrupt::unhandled() => result.map(|()| Exit::Interrupted),
            result = Box::pin(dispatch(cli, drumlin, output)) => result,
        }
    });
    // Workers are still polling, and the process ends with them.
    std::mem::forget(runtime);
    result
}

async fn dispatch(cli: Cli, drumlin: &Drumlin, output: Output) -> Result<Exit> {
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
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "drumlin", &mut script);
            let script = String::from_utf8(script)?;
            output.message(&script, &serde_json::json!({ "script": script }));
            Ok(Exit::Done)
        }
        Command::Worker(options) => worker::worker(&file()?, options).await,
    }
}
