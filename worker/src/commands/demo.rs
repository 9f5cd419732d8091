//! The whole story on a generated shop database.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use drumlin_activities::audit;
use drumlin_proto::Action;
use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use super::run;
use crate::cli::Exit;
use crate::job_file::JobFile;
use crate::show::{AuditView, Output};

pub async fn demo(output: Output) -> Result<Exit> {
    let folder = tempfile::Builder::new().prefix("drumlin-demo-").tempdir()?.keep();
    // A name of its own, so that it cannot meet a real job or another demo in Temporal.
    let name =
        folder.file_name().unwrap_or_default().to_string_lossy().replace("drumlin-", "").to_lowercase();
    let (database, job_file) = (folder.join("shop.db"), folder.join("drumlin.toml"));
    eprintln!("Making a shop with four years of orders in {}\n", folder.display());
    let before = size_after(&database, include_str!("demo.sql")).await?;
    fs::write(&job_file, include_str!("demo.toml").replace("old-orders", &name))?;

    let file = JobFile::read(&job_file)?;
    let job = file.job(&name)?;
    let (report, exit) =
        run::execute(job, Action::Archive, run::Options { yes: true, ..run::Options::default() }).await?;
    if exit != Exit::Done {
        output.result(&report);
        return Ok(exit);
    }
    let audit = audit(job).await?;
    let after = size_after(&database, "VACUUM").await?;
    let text = format!(
        "{report}\n\n{}\n\nThe database went from {} to {}, and the archive takes {}.\n\n\
         To put it all back:\n  cd {}\n  drumlin restore {name} --all",
        AuditView(&audit),
        ByteSize(before).display().si(),
        ByteSize(after).display().si(),
        ByteSize(audit.bytes).display().si(),
        folder.display()
    );
    let sizes = json!({ "before": before, "after": after });
    output.message(
        &text,
        &json!({ "folder": folder, "run": report, "verify": audit, "database_bytes": sizes }),
    );
    Ok(if audit.problems.is_empty() { Exit::Done } else { Exit::Verification })
}

async fn size_after(database: &Path, script: &'static str) -> Result<u64> {
    let mut connection =
        SqliteConnectOptions::new().filename(database).create_if_missing(true).connect().await?;
    sqlx::raw_sql(script).execute(&mut connection).await?;
    connection.close().await?;
    Ok(fs::metadata(database)?.len())
}
