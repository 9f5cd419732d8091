//! Reads `drumlin.toml`.

mod archiving;
mod backfill;
mod connection;
mod dynamo;
mod fit;
mod fleet;
mod job;
mod keys;
mod limits;
mod mistake;
mod policy;
mod schema;
mod selection;
mod shorthand;
mod strategy;
pub mod times;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::Result;
use drumlin_activities::{Job, nearest};
use drumlin_proto::FaultKind;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use connection::{ConnectionTable, Connections};
use keys::JobTable;
use mistake::Mistake;
pub use schema::schema;
use shorthand::TextOr;

use crate::Drumlin;

const MOST_BYTES: u64 = 4 << 20;

/// Connections, and the archives, purges and backfills that use them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Drumlin job file")]
struct Document {
    /// Tells this file's schedules from those of other files; its path by default.
    name: Option<String>,
    /// Databases, stores and APIs by name: each a URL, or a table with `url` and options.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, TextOr<ConnectionTable>>")]
    connections: BTreeMap<String, Spanned<TextOr<ConnectionTable>>>,
    /// Jobs by name: a letter or digit, then up to 63 letters, digits, `-`, `_` or `.`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, JobTable>")]
    jobs: BTreeMap<Spanned<String>, JobTable>,
}

pub struct JobFile {
    /// Tells its schedules from those of other files: its `name`, or else its path.
    pub name: String,
    pub jobs: Vec<Job>,
}

impl JobFile {
    pub fn read(path: &Path, drumlin: &Drumlin) -> Result<Self> {
        let wrong = |message: String| FaultKind::Usage.because(format!("{}{message}", path.display()));
        let mut text = String::new();
        let bytes = File::open(path)
            .and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text))
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => wrong(
                    " does not exist; `drumlin init URL` writes a job file, and -c names another".into(),
                ),
                _ => wrong(format!(": cannot read the job file, which must be UTF-8 text: {error}")),
            })?;
        if bytes as u64 > MOST_BYTES {
            return Err(wrong(format!(" is over {} MB, which no job file is", MOST_BYTES >> 20)).into());
        }
        let path = std::path::absolute(path)?;
        Ok(Self::parse(&text, &path, drumlin).map_err(|Mistake { place, message }| {
            let line = 1 + text.bytes().take(place.start).filter(|byte| *byte == b'\n').count();
            wrong(format!(", line {line}: {message}"))
        })?)
    }

    fn parse(text: &str, path: &Path, drumlin: &Drumlin) -> Result<Self, Mistake> {
        let (document, base): (Document, _) = (toml::from_str(text)?, path.parent().unwrap_or(path));
        let mut connections = Connections::new();
        for (name, written) in document.connections {
            let (place, TextOr(table)) = (written.span(), written.into_inner());
            let defined = table.define(&name, base, drumlin).map_err(|message| Mistake { place, message })?;
            connections.insert(name, defined);
        }
        let jobs = document.jobs.into_iter().map(|(name, table)| table.into_job(name, &connections, drumlin));
        let mut jobs = jobs.collect::<Result<Vec<_>, _>>()?;
        for at in 0..jobs.len() {
            jobs[at].archiving.is_drained = jobs.iter().any(|other| other.drains(&jobs[at]));
        }
        Ok(Self { name: document.name.unwrap_or_else(|| path.display().to_string()), jobs })
    }

    pub fn job(&self, name: &str) -> Result<&Job> {
        Ok(self.jobs.iter().find(|job| job.name == name).ok_or_else(|| {
            let names: Vec<_> = self.jobs.iter().map(|job| job.name.as_str()).collect();
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            FaultKind::Usage.because(format!(
                "the job file has no job `{name}` (it has: {known}){}",
                nearest(name, names)
            ))
        })?)
    }
}
