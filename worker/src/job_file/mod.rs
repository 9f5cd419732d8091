//! Reads `drumlin.toml`. Errors give the line but never quote it, since it may hold a password.

mod archiving;
mod backfill;
mod dynamo;
mod fleet;
mod job;
mod limits;
mod policy;
mod selection;
mod strategy;
pub mod times;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use drumlin_activities::dynamo::Prices;
use drumlin_activities::{Connection, Function, Job, nearest};
use drumlin_proto::FaultKind;
use serde::Deserialize;
use toml::Spanned;

use job::JobTable;
pub use policy::chunk_time;
pub use times::duration;

use crate::Drumlin;

const MOST_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    name: Option<String>,
    #[serde(default)]
    connections: BTreeMap<String, Spanned<toml::Value>>,
    #[serde(default)]
    jobs: BTreeMap<Spanned<String>, JobTable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a URL, or a table with `url`")]
struct ConnectionTable {
    url: Option<String>,
    ledger: Option<String>,
    rate: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    timeout: Option<String>,
    max_response_bytes: Option<u64>,
    writers: Option<u32>,
    max_replica_lag: Option<String>,
    max_active_sessions: Option<NonZeroU32>,
    max_lock_waits: Option<u32>,
    #[serde(default)]
    replicas: Vec<String>,
    #[serde(default)]
    ignore_replicas: Vec<String>,
    rows_per_second: Option<NonZeroU32>,
    prices: Option<Prices>,
    #[serde(default)]
    copy_from_replica: bool,
    #[serde(default)]
    shards: BTreeMap<String, toml::Value>,
    databases: Option<String>,
    schemas: Option<String>,
    shards_at_once: Option<u32>,
}

/// A connection, with what only an API needs of it.
struct Defined {
    connection: Connection,
    table: ConnectionTable,
    function: Option<Function>,
}

/// What is wrong, and where in the file.
struct Mistake {
    place: Range<usize>,
    message: String,
}

impl Mistake {
    fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { place: value.span(), message: message.into() }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        // Serde lists every known name between backticks, after the wrong one.
        let message = error.message().trim();
        let mut names = message.split('`').skip(1).step_by(2);
        let message = match names.next() {
            Some(wrong) if message.starts_with("unknown field") => match nearest(wrong, names) {
                advice if advice.is_empty() => message.replacen("field", "key", 1),
                advice => format!("unknown key `{wrong}`{advice}"),
            },
            _ if message.starts_with("invalid type: string") => {
                format!(
                    "this cannot be a string{}",
                    message.rfind(", expected").map_or("", |at| &message[at..])
                )
            }
            _ => message.replacen("missing field", "missing key", 1),
        };
        Self { place: error.span().unwrap_or_default(), message }
    }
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
        let read = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text));
        if read.map_err(|error| {
            wrong(format!(": cannot read the job file, which must be UTF-8 text: {error}"))
        })? as u64
            > MOST_BYTES
        {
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
        let mut connections = BTreeMap::new();
        for (name, value) in document.connections {
            let place = value.span();
            let table = match value.into_inner() {
                toml::Value::String(url) => ConnectionTable { url: Some(url), ..ConnectionTable::default() },
                table => table
                    .try_into()
                    .map_err(|error| Mistake { place: place.clone(), ..Mistake::from(error) })?,
            };
            if table.url.is_none() && table.rate.is_none() && table.shards.is_empty() {
                return Err(Mistake { place, message: "missing key `url`".into() });
            }
            let (template, ledger) = (table.url.clone().unwrap_or_default(), table.ledger.clone());
            let limits = table.prices.map(Prices::checked).transpose().and(table.limits());
            let both = limits.and_then(|limits| Ok((limits, table.fleet()?)));
            let (limits, fleet) = both.map_err(|message| Mistake { place, message })?;
            let connection = Connection {
                name: name.clone(),
                template,
                base: base.to_owned(),
                ledger,
                limits,
                copies_from_replica: table.copy_from_replica,
                place: fleet.map(Into::into),
            };
            connections.insert(
                name.clone(),
                Defined { connection, table, function: drumlin.functions.get(&name).cloned() },
            );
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
