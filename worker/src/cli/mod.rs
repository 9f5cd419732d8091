//! Sets the process up for a command, and turns the command's end into an exit code.

mod arguments;
mod dispatch;
mod exit;

use std::io::{IsTerminal, stderr};

use anyhow::Result;
use clap::Parser;
use drumlin_activities::classify;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;

pub use arguments::Cli;
use arguments::Command;
use dispatch::dispatch;
pub use exit::Exit;

use crate::show::Output;
use crate::{Drumlin, interrupt};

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
    start_log(&cli)?;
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

fn start_log(cli: &Cli) -> Result<()> {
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
    Ok(())
}
