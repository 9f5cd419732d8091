use anyhow::Result;
use drumlin_activities::{Answer, FoundIn, Job, Query, look_up};
use drumlin_proto::FaultKind;
use serde_json::{Value, json};

use crate::cli::Exit;
use crate::show::Output;

#[derive(clap::Args)]
pub struct Options {
    /// The root's key: one value for each of its columns
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
    /// Print every record that has the value in this column, one of the job's `lookup`
    #[arg(long, value_name = "COLUMN")]
    by: Option<String>,
}

pub async fn get(job: &Job, Options { key, by }: Options, output: Output) -> Result<Exit> {
    let is_by_key = by.is_none();
    let query = match (by, &key[..]) {
        (None, _) => Query::Key(key),
        (Some(column), [value]) => Query::By(column, value.clone()),
        _ => return Err(FaultKind::Usage.because("--by takes one value; quote it if it has spaces").into()),
    };
    let answer = look_up(job, query).await?;
    let count = |place| answer.records.iter().filter(|found| found.found_in == place).count();
    let (live, archived) = (count(FoundIn::Source), count(FoundIn::Archive));
    match (is_by_key, live, archived) {
        (_, 0, 0) => eprintln!("Found neither in the source nor in the archive."),
        (true, 1, 0) => eprintln!("Found in the source."),
        (true, 0, 1) => eprintln!("Found in the archive."),
        (true, ..) => {
            eprintln!("Found {live} in the source and {archived} in the archive; this is the newest.")
        }
        _ => eprintln!("Found {live} in the source and {archived} in the archive."),
    }
    if let Some(shard) = answer.records.first().and_then(|found| found.shard.as_ref()).filter(|_| is_by_key) {
        eprintln!("Its shard is {shard}.");
    }
    let records = answer.records.iter().map(|found| &found.record);
    let shown = if is_by_key { json!(records.clone().next()) } else { json!(Vec::from_iter(records)) };
    output.message(&format_args!("{shown:#}"), &body(answer, is_by_key));
    Ok(if live + archived > 0 { Exit::Done } else { Exit::Failed })
}

/// What `--json` prints, and what HTTP answers.
pub(super) fn body(Answer { records, store_requests }: Answer, is_by_key: bool) -> Value {
    if !is_by_key {
        return json!({ "records": records, "store_requests": store_requests });
    }
    let (newest, earlier) = (records.first(), records.get(1..).unwrap_or_default());
    json!({
        "found_in": newest.map(|found| found.found_in),
        "table": newest.map(|found| &found.table),
        "shard": newest.and_then(|found| found.shard.as_ref()),
        "record": newest.map(|found| &found.record),
        "earlier": earlier,
        "store_requests": store_requests,
    })
}
