use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use drumlin_activities::Connection;
use drumlin_activities::survey::{Suggestion, Survey, survey};
use drumlin_proto::FaultKind;
use indicatif::HumanCount;
use itertools::Itertools;
use serde_json::json;

use crate::cli::Exit;
use crate::show::Output;

const SOURCE: &str = "db";
const OLDER_THAN: &str = "18 months";
/// Leaves room in a job's name for `old-` and a number.
const LONGEST_WORD: usize = 50;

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

/// What the file calls the database, and the variable that is yet to be set for it.
fn without_secrets(url: &str, address: &str, file: &Path) -> (String, Option<String>) {
    let holds_it = |(name, value): (_, std::ffi::OsString)| (value == url && name != "_").then_some(name);
    if let Some(name) = std::env::vars_os().filter_map(holds_it).min() {
        return (format!("${{{}}}", name.display()), None);
    }
    if url.to_lowercase().starts_with("sqlite:") {
        // A relative path would start at the file's folder.
        let is_here = file.parent().is_none_or(|folder| folder.as_os_str().is_empty());
        return (if is_here && !url.contains('?') { url } else { address }.to_owned(), None);
    }
    if !may_hold_a_password(url) {
        return (url.to_owned(), None);
    }
    let database = word(address.rsplit('/').next().unwrap_or_default());
    // A variable that is set already names another database.
    let mut names = numbered(format!("{database}_url").to_uppercase(), '_');
    let name = names.find(|name| std::env::var_os(name).is_none()).expect("the numbers do not end");
    let name = if name.starts_with(char::is_alphabetic) { name } else { format!("DB_{name}") };
    (format!("${{{name}}}"), Some(name))
}

fn may_hold_a_password(url: &str) -> bool {
    let login =
        url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).map_or("", |(login, _)| login);
    let is_variable = |text: &str| text.starts_with("${") && text.find('}') == Some(text.len() - 1);
    let options = url.split_once('?').map(|(_, options)| options.to_lowercase()).unwrap_or_default();
    login.split_once(':').is_some_and(|(_, password)| !is_variable(password))
        || ["pass", "pwd", "key", "token", "%"].iter().any(|sign| options.contains(sign))
}

fn job_file(survey: &Survey, names: &[String], template: &str) -> String {
    let mut parts = vec![
        comment("A starter for Drumlin. The age columns and periods are guesses: check them.")
            + &comment("`drumlin plan JOB` shows what a job would move, and changes nothing."),
        format!(
            "[connections]\n{SOURCE} = {}\nlake = \"archive\" # a folder beside this file, or \"s3://bucket/prefix\"\n",
            string(template)
        ),
    ];
    parts.extend(names.iter().zip(&survey.jobs).map(|(name, job)| job_table(name, job)));
    if !survey.left_out.is_empty() {
        let tables =
            survey.left_out.iter().map(|left| comment(&format!("  {}: {}", left.table, left.reason)));
        parts.push(comment("Left out:") + &tables.collect::<String>());
    }
    parts.join("\n")
}

fn job_table(name: &str, job: &Suggestion) -> String {
    let unit = job.age_unit.map(|unit| format!("age_unit = \"{unit}\" # as its values suggest\n"));
    let table = format!(
        "[jobs.{name}]\nkind = \"archive\"\nsource = \"{SOURCE}\"\ntable = {}\nage_column = {}\n{}\
         older_than = \"{OLDER_THAN}\"\nto = \"lake\"\n",
        string(&job.table),
        string(&job.age_column),
        unit.unwrap_or_default()
    );
    let reasons =
        job.doubt.iter().chain(&job.obstacles).map(|reason| comment(&format!("Commented out: {reason}")));
    let table = if is_ready(job) { table } else { reasons.chain(table.lines().map(comment)).collect() };
    comment(&describe(job)) + &table
}

fn is_ready(job: &Suggestion) -> bool {
    job.doubt.is_none() && job.obstacles.is_empty()
}

fn describe(job: &Suggestion) -> String {
    let children = (!job.children.is_empty()).then(|| format!(" with {}", job.children.join(", ")));
    let bytes = (job.bytes > 0).then(|| format!(", {} in all", ByteSize(job.bytes).display().si()));
    let rows = HumanCount(job.rows);
    format!("{} (about {rows} rows){}{}", job.table, children.unwrap_or_default(), bytes.unwrap_or_default())
}

fn job_names(jobs: &[Suggestion]) -> Vec<String> {
    let mut taken = HashSet::new();
    let mut free = |wanted| numbered(wanted, '-').find(|name| taken.insert(name.clone()));
    jobs.iter().filter_map(|job| free(format!("old-{}", word(&job.table).replace('_', "-")))).collect()
}

/// The name, and then the name with 2, 3 and so on.
fn numbered(name: String, joint: char) -> impl Iterator<Item = String> {
    [name.clone()].into_iter().chain((2..).map(move |number: u32| format!("{name}{joint}{number}")))
}

/// Fit for the name of a job or a variable.
fn word(name: &str) -> String {
    let word =
        name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|part| !part.is_empty()).join("_");
    if word.is_empty() { "data".to_owned() } else { format!("{word:.LONGEST_WORD$}").to_lowercase() }
}

fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// One line, whatever a name in it holds.
fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}
