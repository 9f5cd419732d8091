//! One entry of `[connections]`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use drumlin_activities::dynamo::Prices;
use drumlin_activities::{Connection, Function, nearest};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::fleet::ServerTable;
use super::mistake::Mistake;
use super::schema::PriceList;
use super::shorthand::{Shorthand, TextOr};
use crate::Drumlin;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ConnectionTable {
    /// A database's, store's or API's URL, or a folder. `${NAME}` is read from the environment.
    pub url: Option<String>,
    /// The ledger's table, as `table` or `schema.table`; `drumlin_ledger` by default.
    ledger: Option<String>,
    /// An API's calls per `s`, `min`, `hour` or `day`, as "10000/min".
    pub rate: Option<String>,
    /// Sent with each call to an API. Values may hold `${NAME}`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// For each call to an API; "10s" by default.
    pub timeout: Option<String>,
    /// A row whose answer is larger is rejected; 1 MiB by default.
    pub max_response_bytes: Option<u64>,
    /// Transactions that change rows on the server at once; 2 by default.
    pub writers: Option<u32>,
    /// Work waits while a replica is further behind; "5s" by default, or "off".
    pub max_replica_lag: Option<String>,
    /// Work waits while the server has more active sessions; 64 by default.
    pub max_active_sessions: Option<NonZeroU32>,
    /// Work slows while more sessions wait for locks; 4 by default.
    pub max_lock_waits: Option<u32>,
    /// URLs of replicas whose lag must be readable.
    #[serde(default)]
    pub replicas: Vec<String>,
    /// The `application_name`s of PostgreSQL replicas that may lag.
    #[serde(default)]
    pub ignore_replicas: Vec<String>,
    /// A cap on all of the connection's jobs in a worker.
    pub rows_per_second: Option<NonZeroU32>,
    /// DynamoDB's prices, where they are not us-east-1's list prices.
    #[schemars(with = "Option<PriceList>")]
    pub prices: Option<Prices>,
    /// An archive reads from the server's first replica.
    #[serde(default)]
    pub copy_from_replica: bool,
    /// A fleet's servers by name: each a URL, or a table with `url`.
    #[serde(default)]
    pub shards: BTreeMap<String, TextOr<ServerTable>>,
    /// Which of each server's databases are shards. `*` is any text, and `?` one letter.
    pub databases: Option<String>,
    /// Which of each server's schemas are shards. `*` is any text, and `?` one letter.
    pub schemas: Option<String>,
    /// How many shards of one server are at work at a time; 2 by default.
    pub shards_at_once: Option<u32>,
}

impl Shorthand for ConnectionTable {
    const EXPECTING: &str = "a URL, or a table with `url`";

    fn from_text(url: String) -> Self {
        Self { url: Some(url), ..Self::default() }
    }
}

/// A connection, with what only an API or DynamoDB needs of it.
pub(super) struct Defined {
    pub connection: Connection,
    pub table: ConnectionTable,
    pub function: Option<Function>,
}

pub(super) type Connections = BTreeMap<String, Defined>;

impl ConnectionTable {
    /// Relative paths start at `base`.
    pub fn define(self, name: &str, base: &Path, drumlin: &Drumlin) -> Result<Defined, String> {
        if self.url.is_none() && self.rate.is_none() && self.shards.is_empty() {
            return Err("missing key `url`".into());
        }
        self.prices.map(Prices::checked).transpose()?;
        let connection = Connection {
            name: name.to_owned(),
            template: self.url.clone().unwrap_or_default(),
            base: base.to_owned(),
            ledger: self.ledger.clone(),
            limits: self.limits()?,
            copies_from_replica: self.copy_from_replica,
            place: self.fleet()?.map(Into::into),
        };
        Ok(Defined { connection, table: self, function: drumlin.functions.get(name).cloned() })
    }
}

pub(super) fn defined<'a>(
    named: &Spanned<String>,
    connections: &'a Connections,
) -> Result<&'a Defined, Mistake> {
    connections.get(named.get_ref()).ok_or_else(|| {
        let known = connections.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        // An address here may hold a password.
        let shown = if named.get_ref().contains(':') { "an address" } else { named.get_ref() };
        Mistake::at(
            named,
            format!(
                "`{shown}` is not one of the [connections] ({known}){}",
                nearest(shown, connections.keys())
            ),
        )
    })
}
