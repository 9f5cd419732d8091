//! The SQL that makes an archive queryable. Needs only the store. See docs/querying.md.

mod duckdb;
mod eras;
mod hive;
mod tables;

use std::collections::HashSet;

use anyhow::{Context, Result};
use drumlin_proto::FaultKind;
use serde::Serialize;

use crate::format::{Archive, MONTH, YEAR, escaped};
use crate::job::Job;
use crate::store::StoreAddress;

#[derive(Clone, Copy)]
pub enum QueryEngine<'a> {
    Athena,
    /// With the name of its Hive catalog.
    Trino(&'a str),
    DuckDb,
}

#[derive(Default, Serialize)]
pub struct Script {
    /// What the reader should know before running it.
    pub notes: Vec<String>,
    /// In order, without semicolons.
    pub statements: Vec<String>,
}

pub async fn script(job: &Job, engine: QueryEngine<'_>) -> Result<Script> {
    let (name, to) = (&job.name, job.to()?);
    let wrong = |message: String| Err(FaultKind::Usage.because(message).into());
    match (StoreAddress::parse(&to.expand()?), engine) {
        (None, _) => {
            return wrong(format!(
                "job `{name}` archives to `{}`, which is not a store; only files in S3 or a folder need a catalog",
                to.name
            ));
        }
        (Some(StoreAddress::Folder(_)), QueryEngine::Athena) => {
            return wrong(format!(
                "Athena reads only S3, and job `{name}` archives to a folder; use --for duckdb or --for trino"
            ));
        }
        _ => {}
    }
    if !job.shard().is_empty() {
        return wrong(format!("the shards of `{name}` share their table folders; leave out --shard"));
    }
    let archive = job.archive().await?;
    let of_shard = |shard: &String| Archive::new(archive.store.of_shard(escaped(shard)), None);
    let archives = match job.is_fleet() {
        true => job.shards_in(&archive).await?.iter().map(of_shard).collect(),
        false => vec![archive.clone()],
    };
    let tables = tables::read(&archives).await.context(format!("connection `{}`", to.name))?;
    if tables.is_empty() {
        return wrong(format!(
            "{} holds no rows, so its columns are not known yet; first `drumlin run {name}`",
            archive.store.location()
        ));
    }
    let mut script = match engine {
        QueryEngine::Athena => hive::script(&hive::Athena, name, &tables),
        QueryEngine::Trino(catalog) => hive::script(&hive::Trino { catalog }, name, &tables),
        QueryEngine::DuckDb => duckdb::script(&tables),
    };
    if job.is_fleet() && !matches!(engine, QueryEngine::DuckDb) {
        script.notes.push(format!("A row's shard is {}.", shard_in(hive::PATH)));
    }
    Ok(script)
}

/// The SQL for a file's shard, escaped, given that for its path.
fn shard_in(path: &str) -> String {
    format!("regexp_extract({path}, '([^/]*)@[^/]*$', 1)")
}

/// Hands out names that differ in more than case, in the way that DuckDB renames a file's columns.
#[derive(Default)]
struct Namer(HashSet<String>);

impl Namer {
    fn name(&mut self, wanted: &str) -> String {
        let numbered = (1..).map(|number| format!("{wanted}_{number}"));
        let mut candidates = std::iter::once(wanted.to_owned()).chain(numbered);
        candidates.find(|name| self.0.insert(name.to_lowercase())).expect("the numbers do not end")
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
