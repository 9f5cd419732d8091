//! The APIs that backfills call: over HTTP, or as a library user's own function.

mod answer;
mod http;
mod json_path;
mod template;
mod throttle;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::{Column, FaultKind};
use futures::future::BoxFuture;
use itertools::Itertools;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

pub use json_path::JsonPath;
pub use template::{Input, Template};
pub use throttle::Throttle;

use crate::connection::Connection;

/// What a row's inputs are, by column name, as text. A NULL is absent.
pub type Inputs = BTreeMap<String, String>;

/// Answers in place of an HTTP call. The job's `into` paths read the value that it returns.
pub type Function =
    Arc<dyn Fn(Inputs) -> BoxFuture<'static, Result<serde_json::Value, CallError>> + Send + Sync>;

/// Why a call gave no answer. The texts are shown and logged, so they must hold no row's value.
#[derive(Clone, Debug)]
pub enum CallError {
    /// Asking again will not help this row. It goes on the reject list.
    Rejected(String),
    /// The API may be down; try again, after the given time if there is one.
    Failed(String, Option<Duration>),
    /// The API asks for fewer calls, and for none during the given time.
    TooFast(Option<Duration>),
    /// A person must mend something, such as a token.
    Denied(String),
}

#[derive(Clone, Copy)]
pub struct Rate {
    pub calls: u32,
    pub period: Duration,
}

const PERIODS: [(&[&str], u64); 4] =
    [(&["second", "s", "sec"], 1), (&["minute", "min"], 60), (&["hour", "h"], 3600), (&["day", "d"], 86_400)];
const MOST_CALLS_A_SECOND: f64 = 10_000.0;

impl Rate {
    pub fn a_second(self) -> f64 {
        f64::from(self.calls) / self.period.as_secs_f64()
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = text.split_once('/').and_then(|(calls, unit)| {
            let (_, seconds) =
                PERIODS.iter().find(|(names, _)| names.contains(&unit.trim().to_lowercase().as_str()))?;
            Some(Self {
                calls: calls.trim().replace('_', "").parse().ok().filter(|calls| *calls > 0)?,
                period: Duration::from_secs(*seconds),
            })
        });
        match rate {
            Some(rate) if rate.a_second() > MOST_CALLS_A_SECOND => Err(format!("`{text}` is over the limit of {MOST_CALLS_A_SECOND} calls a second")),
            rate => rate.ok_or_else(|| format!("`{text}` is no rate; write whole calls in a second, minute, hour or day, as \"10000/min\"")),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = PERIODS
            .iter()
            .find(|(_, seconds)| *seconds == self.period.as_secs())
            .map_or("", |(names, _)| names[0]);
        write!(f, "{} calls per {unit}", self.calls)
    }
}

#[derive(Clone)]
pub struct Api {
    /// Its URL is empty if a function answers.
    pub connection: Connection,
    pub rate: Rate,
    /// Values may hold `${NAME}`.
    pub headers: BTreeMap<String, String>,
    pub timeout: Duration,
    pub max_response_bytes: u64,
    pub function: Option<Function>,
}

/// How to ask an API about rows, and where its answers go.
#[derive(Clone)]
pub struct Fetch {
    pub api: Api,
    pub post: bool,
    pub path: Template,
    pub body: Option<serde_json::Value>,
    /// The columns that a call is made from.
    pub inputs: Vec<String>,
    pub into: BTreeMap<String, JsonPath>,
    pub batch: Option<Batch>,
}

/// An endpoint that takes many values of one input in a call.
#[derive(Clone)]
pub struct Batch {
    pub size: usize,
    pub results: JsonPath,
    /// Where a result names its input. Without it, the results are an object keyed by input.
    pub key: Option<JsonPath>,
}

impl Fetch {
    /// The same for every job that calls this API, in any job file.
    pub fn api_name(&self) -> Result<String> {
        if self.api.function.is_some() {
            return Ok(self.api.connection.name.clone());
        }
        let url = http::base_url(&self.api.connection)?;
        let host = url.host_str().unwrap_or_default().replace("localhost", "127.0.0.1");
        Ok(format!("{host}:{}", url.port_or_known_default().unwrap_or_default()))
    }

    /// Tells a sandbox from the real thing. The path may hold a secret, so it is hashed.
    pub(crate) fn address(&self) -> Result<String> {
        if self.api.function.is_some() {
            return self.api_name();
        }
        let url = http::base_url(&self.api.connection)?;
        Ok(format!(
            "{}, path {:04x}",
            self.api_name()?,
            xxh3_64(url.path().trim_end_matches('/').as_bytes()) as u16
        ))
    }

    pub(crate) fn describe(&self) -> String {
        let into = self.into.iter().map(|(column, path)| format!("{column} = {path}")).join(", ");
        let body = self.body.as_ref().map(|body| format!(" {body}")).unwrap_or_default();
        match self.api.function {
            Some(_) => format!("{}({}) into {into}", self.api.connection.name, self.inputs.join(", ")),
            None => format!("{} {}{body} into {into}", if self.post { "POST" } else { "GET" }, self.path),
        }
    }

    pub(crate) fn rows_a_call(&self) -> usize {
        self.batch.as_ref().map_or(1, |batch| batch.size)
    }
}

/// One row, as a call sees it.
#[derive(Clone)]
pub struct Question {
    /// In the order of [`Fetch::inputs`].
    pub inputs: Vec<Option<Input>>,
    /// The same whenever this row is asked about with these inputs.
    pub id: u128,
}

#[async_trait]
trait Transport: Send + Sync {
    async fn call(&self, questions: &[Question]) -> Result<Box<RawValue>, CallError>;
}

struct OwnFunction(Function, Vec<String>);

#[async_trait]
impl Transport for OwnFunction {
    async fn call(&self, questions: &[Question]) -> Result<Box<RawValue>, CallError> {
        let inputs = self
            .1
            .iter()
            .zip(&questions[0].inputs)
            .filter_map(|(name, input)| Some((name.clone(), input.clone()?.text)));
        let answer = self.0(inputs.collect()).await?;
        Ok(serde_json::value::to_raw_value(&answer).expect("a JSON value serializes"))
    }
}

/// A row's values for the target columns, or why it has none.
pub type Verdict = Result<Vec<String>, String>;

pub struct Caller {
    fetch: Fetch,
    targets: Vec<Column>,
    transport: Box<dyn Transport>,
}

impl Caller {
    /// `targets` are the columns of `fetch.into`, in its order.
    pub fn new(fetch: &Fetch, targets: Vec<Column>) -> Result<Self> {
        let transport: Box<dyn Transport> = match &fetch.api.function {
            Some(function) => Box::new(OwnFunction(function.clone(), fetch.inputs.clone())),
            None => Box::new(http::Http::new(fetch)?),
        };
        Ok(Self { fetch: fetch.clone(), targets, transport })
    }

    /// Why no call can be made for this row, if none can.
    pub fn objection(&self, question: &Question) -> Option<String> {
        self.fetch.path.objection(&self.fetch.inputs, &question.inputs, self.fetch.batch.is_some())
    }

    /// One verdict for each question.
    pub async fn call(&self, questions: &[Question]) -> Result<Vec<Verdict>, CallError> {
        let call = tokio::time::timeout(self.fetch.api.timeout, self.transport.call(questions)).await;
        let body = call.unwrap_or_else(|_| Err(CallError::Failed("the call timed out".into(), None)))?;
        answer::verdicts(&self.fetch, &self.targets, questions, &body)
    }

    pub fn denied(&self, cause: &str) -> anyhow::Error {
        FaultKind::Blocked.because(format!("connection `{}`: {cause}", self.fetch.api.connection.name)).into()
    }
}
