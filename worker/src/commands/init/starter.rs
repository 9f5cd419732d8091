//! The text of the starter file.

use drumlin_activities::survey::{Suggestion, Survey};
use indicatif::HumanCount;

use crate::show::size;

pub const SOURCE: &str = "db";
const OLDER_THAN: &str = "18 months";

pub fn job_file(survey: &Survey, names: &[String], template: &str) -> String {
    let mut parts = vec![
        comment("A starter for Drumlin. The age columns and periods are guesses: check them.")
            + &comment("`drumlin plan JOB` shows what a job would move, and changes nothing.")
            + &comment(
                "For an editor's help, run `drumlin schema > drumlin.schema.json`, and make the first line",
            )
            + &comment("`#:schema ./drumlin.schema.json`."),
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

pub fn is_ready(job: &Suggestion) -> bool {
    job.doubt.is_none() && job.obstacles.is_empty()
}

pub fn describe(job: &Suggestion) -> String {
    let children = (!job.children.is_empty()).then(|| format!(" with {}", job.children.join(", ")));
    let bytes = (job.bytes > 0).then(|| format!(", {} in all", size(job.bytes)));
    let rows = HumanCount(job.rows);
    format!("{} (about {rows} rows){}{}", job.table, children.unwrap_or_default(), bytes.unwrap_or_default())
}

fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// One line, whatever a name in it holds.
fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}
