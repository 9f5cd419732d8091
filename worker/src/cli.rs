//! The command line, and how a command's end becomes an exit code.

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use drumlin_activities::classify;
use drumlin_proto::{Action, FaultKind};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;

use crate::commands::{approve, catalog, control, demo, init, plan, rejects, run, status, verify, worker};
use crate::job_file::JobFile;
use crate::show::Output;
use crate::{Drumlin, interrupt};

/// Archives old rows with their descendants, and fills new columns, without losing a row.
#[derive(Parser)]
#[command(name = "drumlin", version)]
struct Cli {
    /// The job file
    #[arg(short, long, global = true, default_value = "drumlin.toml", value_name = "FILE")]
    config: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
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
        job: String,
        /// Show the values that a backfill would give this many rows; this calls its API
        #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, value_parser = clap::value_parser!(u64).range(..=1000))]
        sample: u64,
    },
    /// Show the plan, ask, and run a job, or go on with its open run
    Run {
        job: String,
        #[command(flatten)]
        options: run::Options,
    },
    /// Show how a job's run stands, or every job's
    Status { job: Option<String> },
    /// Stop a run until it is resumed
    Pause { job: String },
    /// Go on with a run that is paused or waiting
    Resume { job: String },
    /// Settle what a run has moved, and end it
    Cancel { job: String },
    /// Let a job past something that it stopped at
    Approve { job: String, gate: approve::Gate },
    /// List the rows that a backfill could not fill, or try them again
    Rejects {
        job: String,
        #[command(flatten)]
        options: rejects::Options,
    },
    /// Check every archived file against its manifest
    Verify { job: String },
    /// Move archived rows back into the source
    Restore {
        job: String,
        /// Everything in the job's archive
        #[arg(long, required = true)]
        all: bool,
        #[command(flatten)]
        options: run::Options,
    },
    /// Work on every job in the file until stopped
    Worker,
    /// Print the SQL that makes a job's archive queryable
    Catalog {
        job: String,
        #[command(flatten)]
        options: catalog::Options,
    },
    /// Print a script that completes commands in this shell
    Completions { shell: clap_complete::Shell },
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
            FaultKind::Usage => Self::Usage,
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
    let quiet = if matches!(cli.command, Command::Worker) { "off,drumlin=info" } else { "off" };
    let filter = EnvFilter::try_from_env("DRUMLIN_LOG").unwrap_or_else(|_| quiet.into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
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
    let file = || JobFile::read(&cli.config, &drumlin.functions);
    match cli.command {
        Command::Demo { story } => demo::demo(story.unwrap_or_default(), output).await,
        Command::Plan { job, sample } => plan::plan(file()?.job(&job)?, sample, output).await,
        Command::Rejects { job, options } => rejects::rejects(file()?.job(&job)?, options, output).await,
        Command::Run { job, options } => {
            let job = file()?.job(&job)?.clone();
            run::run(&job, run::action_of(&job), options, output).await
        }
        Command::Restore { job, options, .. } => {
            run::run(file()?.job(&job)?, Action::Restore, options, output).await
        }
        Command::Status { job } => status::status(&file()?, job.as_deref(), output).await,
        Command::Pause { job } => control::pause(file()?.job(&job)?, output).await,
        Command::Resume { job } => control::resume(file()?.job(&job)?, output).await,
        Command::Cancel { job } => control::cancel(file()?.job(&job)?, output).await,
        Command::Approve { job, gate } => approve::approve(file()?.job(&job)?, gate, output).await,
        Command::Verify { job } => verify::verify(file()?.job(&job)?, output).await,
        Command::Init(options) => init::init(&cli.config, options, output).await,
        Command::Catalog { job, options } => catalog::catalog(file()?.job(&job)?, options, output).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "drumlin", &mut script);
            let script = String::from_utf8(script)?;
            output.message(&script, &serde_json::json!({ "script": script }));
            Ok(Exit::Done)
        }
        Command::Worker => worker::worker(&file()?).await,
    }
}
