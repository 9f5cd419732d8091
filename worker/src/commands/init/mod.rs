//! Writes a starter job file for a database.

mod names;
mod secrets;
mod starter;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use drumlin_activities::Connection;
use drumlin_activities::survey::survey;
use drumlin_proto::FaultKind;
use itertools::Itertools;
use serde_json::json;

use names::job_names;
use secrets::without_secrets;
use starter::{SOURCE, describe, is_ready, job_file};

use crate::cli::Exit;
use crate::show::Output;

#[derive(clap::Args)]
pub struct Options {
    /// postgres://…, mysql://…, or a SQLite file. A password is never written to the job file
    url: String,
}

pub async fn init(file: &Path, options: Options, output: Output) -> Result<Exit> {
    let wrong = |how: String| FaultKind::Usage.because(format!("{} {how}", file.display()));
    if file.symlink_metadata().is_ok() {
        return Err(wrong("exists already; name another file with -c".into()).into());
    }
    let (url, here) = (options.url.trim(), std::env::current_dir()?);
    let url = if Path::new(url).is_file() { format!("sqlite://{url}") } else { url.to_owned() };
    if !url.contains("://") && !url.starts_with("sqlite:") && !url.contains("${") {
        let cause =
            "`init` takes a URL that starts with postgres:// or mysql://, or a SQLite file that exists";
        return Err(FaultKind::Usage.because(cause).into());
    }
    let source =
        Connection { name: SOURCE.into(), template: url.clone(), base: here, ..Connection::default() };
    if source.is_dynamodb() == Some(true) {
        let cause = "`init` reads only SQL databases; for DynamoDB, start from the job in docs/dynamodb.md";
        return Err(FaultKind::Usage.because(cause).into());
    }
    let survey = survey(&source).await?;
    if survey.jobs.is_empty() && survey.left_out.is_empty() {
        return Err(FaultKind::Usage
            .because(format!("{} has no table that its user can read", survey.address))
            .into());
    }

    let (template, export) = without_secrets(&url, &survey.address, file);
    let names = job_names(&survey.jobs);
    File::create_new(file)
        .and_then(|mut new| new.write_all(job_file(&survey, &names, &template).as_bytes()))
        .map_err(|error| wrong(format!("cannot be written: {error}")))?;

    let ready = names.iter().zip(&survey.jobs).filter(|(_, job)| is_ready(job)).collect_vec();
    let mut lines = vec![format!("Wrote {}. The database is unchanged.\n", file.display())];
    lines.extend(
        ready.iter().map(|(name, job)| format!("  {name}: {}, by {}", describe(job), job.age_column)),
    );
    lines.push(match ready.is_empty() {
        true => "No table is plainly fit for a job. The file says why.".to_owned(),
        false => "\nCheck each job's age_column and older_than, and then:".to_owned(),
    });
    lines.extend(export.iter().map(|name| format!("  export {name}='…'   # the URL, which has a password")));
    let config =
        if file == Path::new("drumlin.toml") { String::new() } else { format!(" -c {}", file.display()) };
    lines.extend(ready.first().map(|(name, _)| format!("  drumlin plan {name}{config}")));
    let jobs = ready.iter().map(|(name, _)| name).collect_vec();
    output.message(
        &lines.join("\n"),
        &json!({ "file": file, "export": export, "jobs": jobs, "survey": survey }),
    );
    Ok(Exit::Done)
}
