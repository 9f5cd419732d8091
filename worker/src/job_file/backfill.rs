//! The keys that only a backfill has, and an API's connection.

use std::collections::BTreeMap;
use std::time::Duration;

use drumlin_activities::{Api, Batch, Connection, Fetch, Function, JsonPath, Template};
use itertools::Itertools;
use serde::Deserialize;

use super::{ConnectionTable, times};

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RESPONSE_BYTES: u64 = 1 << 20;
const LARGEST_BATCH: usize = 10_000;
/// Any of these could make the server rewrite, scan or fill the table as it adds the column.
const NOT_IN_A_TYPE: [&str; 11] = [
    "not",
    "default",
    "generated",
    "as",
    "unique",
    "primary",
    "references",
    "check",
    "serial",
    "bigserial",
    "auto_increment",
];

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Order {
    Oldest,
    Newest,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FetchTable {
    pub api: toml::Spanned<String>,
    method: Option<String>,
    path: Option<String>,
    body: Option<serde_json::Value>,
    #[serde(default)]
    inputs: Vec<String>,
    into: BTreeMap<String, String>,
    batch: Option<BatchTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BatchTable {
    size: usize,
    results: String,
    key: Option<String>,
}

pub(super) fn api(
    connection: Connection,
    table: &ConnectionTable,
    function: Option<Function>,
) -> Result<Api, String> {
    let name = &connection.name;
    let rate = table
        .rate
        .as_ref()
        .ok_or(format!("connection `{name}` needs a `rate`, such as \"10000/min\""))?
        .parse()?;
    let timeout = table.timeout.as_deref().map(times::duration).transpose()?.unwrap_or(TIMEOUT);
    if timeout.is_zero() || timeout > LONGEST_TIMEOUT {
        return Err(format!(
            "the `timeout` of connection `{name}` must be over 0 and at most {} seconds",
            LONGEST_TIMEOUT.as_secs()
        ));
    }
    if table.url.is_some() == function.is_some() {
        return Err(format!(
            "connection `{name}` needs either a `url`, or a program that gives it a function"
        ));
    }
    let max_response_bytes = table.max_response_bytes.unwrap_or(MAX_RESPONSE_BYTES);
    Ok(Api { connection, rate, headers: table.headers.clone(), timeout, max_response_bytes, function })
}

impl FetchTable {
    pub fn to_fetch(&self, api: Api) -> Result<Fetch, String> {
        let post = match self.method.as_ref().map(|method| method.to_uppercase()).as_deref() {
            None => self.body.is_some(),
            Some("POST") => true,
            Some("GET") if self.body.is_none() => false,
            Some(_) => return Err("`method` is \"GET\" or \"POST\", and only a POST has a `body`".into()),
        };
        let path = Template(self.path.clone().unwrap_or_default());
        let named = path.columns().map(str::to_owned).chain(self.body.iter().flat_map(Template::columns_in));
        let inputs = named.chain(self.inputs.iter().cloned()).unique().collect_vec();
        let into = self.into.iter().map(|(column, path)| Ok((column.clone(), path.parse()?)));
        let into = into.collect::<Result<BTreeMap<_, JsonPath>, String>>()?;
        let batch = self.batch.as_ref().map(BatchTable::to_batch).transpose()?;
        let mistake = match &api.function {
            _ if into.is_empty() => "`into` names no column",
            Some(_) if self.path.is_some() || self.body.is_some() || batch.is_some() => {
                "a function takes `inputs`, and no `path`, `body` or `batch`"
            }
            Some(_) if inputs.is_empty() => "give the columns that the function needs as `inputs`",
            None if !self.inputs.is_empty() => {
                "`inputs` is for a function; name the columns in `path` or `body`, as {column}"
            }
            None if inputs.is_empty() => {
                "every call would be the same; name a column in `path` or `body`, as {column}"
            }
            _ if batch.is_some() && inputs.len() > 1 => "a `batch` is made from one column only",
            _ => return Ok(Fetch { api, post, path, body: self.body.clone(), inputs, into, batch }),
        };
        Err(mistake.into())
    }
}

impl BatchTable {
    fn to_batch(&self) -> Result<Batch, String> {
        if !(1..=LARGEST_BATCH).contains(&self.size) {
            return Err(format!("a batch's `size` is from 1 to {LARGEST_BATCH}"));
        }
        Ok(Batch {
            size: self.size,
            results: self.results.parse()?,
            key: self.key.as_deref().map(str::parse).transpose()?,
        })
    }
}

pub(super) fn check_type(sql_type: &str) -> Result<(), String> {
    let lower = sql_type.to_lowercase();
    let outside_quotes = lower.split('\'').step_by(2).join(" ");
    let mut words = outside_quotes.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    if sql_type.trim().is_empty()
        || outside_quotes.contains(';')
        || words.any(|word| NOT_IN_A_TYPE.contains(&word))
    {
        return Err(format!(
            "`{sql_type}` is more than a type; give one such as \"varchar(32)\", and add any default or constraint afterwards"
        ));
    }
    Ok(())
}
