//! The commands and their options.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use drumlin_activities::Job;
use drumlin_proto::FaultKind;
use itertools::Itertools;

use crate::commands::{
    approve, catalog, demo, estimate, get, init, rejects, restore, run, schedule, serve, tune, worker,
};

/// Archives old rows with their descendants, purges expired ones, and fills new columns, without losing a row.
#[derive(Parser)]
#[command(name = "drumlin", version)]
pub struct Cli {
    /// The job file
    #[arg(short, long, global = true, default_value = "drumlin.toml", value_name = "FILE")]
    pub(super) config: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// Only this shard of the job's fleet
    #[arg(long, global = true, value_name = "NAME")]
    pub(super) shard: Option<String>,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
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
    // Clap would show the job last, where `--key` takes it for a value.
    #[command(
        override_usage = "drumlin restore <JOB> <--all|--key <VALUE>...|--from <TIME>|--until <TIME>> [OPTIONS]"
    )]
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
    /// Print the job file's JSON Schema, for an editor
    Schema,
    /// Print a script that completes commands in this shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn takes_a_shard(&self) -> bool {
        use Command::*;
        !matches!(
            self,
            Demo { .. }
                | Init(_)
                | Estimate(_)
                | Status { job: None, .. }
                | Schedule(_)
                | Schema
                | Serve(_)
                | Worker(_)
        )
    }
}

/// A run is a job and its parameters.
#[derive(clap::Args)]
pub(super) struct Which {
    pub job: String,
    /// The value of `:NAME` in the job's `where`
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parameter)]
    pub params: Vec<(String, String)>,
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().trim_start_matches(':').to_owned(), value.to_owned()))
}

impl Which {
    pub fn with(self, job_named: impl Fn(&str) -> Result<Job>) -> Result<Job> {
        if let Some(name) = self.params.iter().map(|(name, _)| name).duplicates().next() {
            return Err(FaultKind::Usage
                .because(format!("--param {name} is given twice; a run takes one value"))
                .into());
        }
        job_named(&self.job)?.with_params(self.params.into_iter().collect())
    }
}
