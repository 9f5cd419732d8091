//! The whole story on a generated shop database.

mod bank;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use drumlin_activities::{Job, audit};
use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use bank::Bank;

use super::run;
use crate::Drumlin;
use crate::cli::Exit;
use crate::job_file::JobFile;
use crate::show::{AuditView, Output, Report, size};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Story {
    /// Archive the old orders
    #[default]
    Archive,
    /// Fill a new column from an API that goes down
    Backfill,
}

pub async fn demo(story: Story, output: Output) -> Result<Exit> {
    let folder = tempfile::Builder::new().prefix("drumlin-demo-").tempdir()?.keep();
    eprintln!("Making a shop with four years of orders in {}\n", folder.display());
    let size = size_after(&folder, include_str!("shop.sql")).await?;
    match story {
        Story::Archive => archive(&folder, size, output).await,
        Story::Backfill => backfill(&folder, output).await,
    }
}

async fn run_job(folder: &Path, job_file: &str, drumlin: Drumlin) -> Result<(Job, Report, Exit)> {
    // A name of its own, so that it cannot meet a real job or another demo in Temporal.
    let name =
        folder.file_name().unwrap_or_default().to_string_lossy().replace("drumlin-", "").to_lowercase();
    let path = folder.join("drumlin.toml");
    fs::write(&path, job_file.replace("jobs.demo", &format!("jobs.{name}")))?;
    let job = JobFile::read(&path, &drumlin)?.job(&name)?.clone();
    let (report, exit) =
        run::execute(&job, job.action(), run::Options { yes: true, ..run::Options::default() }).await?;
    Ok((job, report, exit))
}

async fn backfill(folder: &Path, output: Output) -> Result<Exit> {
    let bank = Arc::new(Bank::default());
    let answering = bank.clone();
    let drumlin = Drumlin::default().function("bank", move |inputs| answering.clone().answer(inputs));
    let (_, report, exit) = run_job(folder, include_str!("backfill.toml"), drumlin).await?;
    let calls = bank.calls();
    let text = format!(
        "{report}\n\nThe bank answered {} calls. In the {} seconds that it was down it got {}: \
         those already on their way, then one probe at a time.",
        calls.answered,
        Bank::outage_seconds(),
        calls.in_the_outage
    );
    output.message(&text, &json!({ "folder": folder, "run": report, "calls": calls }));
    Ok(exit)
}

async fn archive(folder: &Path, before: u64, output: Output) -> Result<Exit> {
    let (job, report, exit) = run_job(folder, include_str!("archive.toml"), Drumlin::default()).await?;
    let name = &job.name;
    if exit != Exit::Done {
        output.result(&report);
        return Ok(exit);
    }
    let audit = audit(&job, true).await?;
    let after = size_after(folder, "VACUUM").await?;
    let text = format!(
        "{report}\n\n{}\n\nThe database went from {} to {}, and the archive takes {}.\n\n\
         To put it all back:\n  cd {}\n  drumlin restore {name} --all",
        AuditView(&audit),
        size(before),
        size(after),
        size(audit.bytes),
        folder.display()
    );
    let sizes = json!({ "before": before, "after": after });
    output.message(
        &text,
        &json!({ "folder": folder, "run": report, "verify": audit, "database_bytes": sizes }),
    );
    Ok(if audit.problems.is_empty() { Exit::Done } else { Exit::Verification })
}

async fn size_after(folder: &Path, script: &'static str) -> Result<u64> {
    let database = &folder.join("shop.db");
    let mut connection =
        SqliteConnectOptions::new().filename(database).create_if_missing(true).connect().await?;
    sqlx::raw_sql(script).execute(&mut connection).await?;
    connection.close().await?;
    Ok(fs::metadata(database)?.len())
}
