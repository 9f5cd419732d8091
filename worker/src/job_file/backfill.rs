//! The keys that only a backfill has, and an API's connection.

use std::collections::BTreeMap;
use std::time::Duration;

use drumlin_activities::{Api, Backfill, Batch, Fetch, Fill, JsonPath, Template};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::connection::{Connections, Defined, defined};
use super::keys::JobTable;
use super::mistake::Mistake;
use super::selection::plain_sql;
use super::times;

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

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Order {
    Oldest,
    Newest,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FetchTable {
    /// The name of an API's connection.
    #[schemars(with = "String")]
    api: Spanned<String>,
    /// "GET" by default, or "POST" with a `body`.
    #[schemars(extend("enum" = ["GET", "POST"]))]
    method: Option<String>,
    /// Follows the connection's URL. `{column}` is that column's value, percent-encoded.
    path: Option<String>,
    /// Sent as JSON. `{column}` in a string is that column's value.
    body: Option<serde_json::Value>,
    /// The columns that a function is given.
    #[serde(default)]
    inputs: Vec<String>,
    /// For each column to fill, the place of its value in the answer, as "$.data.id".
    into: BTreeMap<String, String>,
    /// Asks for many rows in one call.
    batch: Option<BatchTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BatchTable {
    /// The most rows in a call.
    #[schemars(range(min = 1, max = LARGEST_BATCH))]
    size: usize,
    /// The place of the results in the answer, as "$.items".
    results: String,
    /// The place of the input in each result. Without it, the results are an object keyed by the input.
    key: Option<String>,
}

impl JobTable {
    pub fn backfill(&self, name: &Spanned<String>, connections: &Connections) -> Result<Backfill, Mistake> {
        let fill = match (&self.set, &self.fetch) {
            (Some(set), None) if !set.get_ref().is_empty() => Fill::Set(
                set.get_ref().iter().map(|(column, sql)| (column.clone(), plain_sql(sql))).collect(),
            ),
            (None, Some(fetch)) => {
                let api = api(defined(&fetch.api, connections)?);
                Fill::Fetch(Box::new(
                    api.and_then(|api| fetch.to_fetch(api))
                        .map_err(|message| Mistake::at(&fetch.api, message))?,
                ))
            }
            _ => return Err(Mistake::at(name, format!("job `{name}` needs either `set` or `fetch`"))),
        };
        let mut add_columns = BTreeMap::new();
        for (column, sql_type) in &self.add_column {
            check_type(sql_type.get_ref()).map_err(|message| Mistake::at(sql_type, message))?;
            add_columns.insert(column.clone(), sql_type.get_ref().trim().to_owned());
        }
        Ok(Backfill {
            fill,
            add_columns,
            newest_first: self.order == Some(Order::Newest),
            max_rejects: self.max_rejects,
        })
    }
}

fn api(Defined { connection, table, function }: &Defined) -> Result<Api, String> {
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
    let (connection, headers, function) = (connection.clone(), table.headers.clone(), function.clone());
    Ok(Api { connection, rate, headers, timeout, max_response_bytes, function })
}

impl FetchTable {
    fn to_fetch(&self, api: Api) -> Result<Fetch, String> {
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

fn check_type(sql_type: &str) -> Result<(), String> {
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
