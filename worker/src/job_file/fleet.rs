//! The keys that make a connection a fleet.

use std::collections::BTreeMap;

use drumlin_activities::fleet::{Fleet, Level, Server};
use schemars::JsonSchema;
use serde::Deserialize;

use super::connection::ConnectionTable;
use super::shorthand::Shorthand;

const SHARDS_AT_ONCE: u32 = 2;
const MOST_AT_ONCE: u32 = 32;
const MOST_SERVERS: usize = 100;
const LONGEST_NAME: usize = 32;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerTable {
    /// The server's URL. `${NAME}` is read from the environment.
    url: String,
    /// URLs of its replicas.
    #[serde(default)]
    replicas: Vec<String>,
    /// Only `drumlin worker --task-queue NAME` works on this server.
    task_queue: Option<String>,
}

impl Shorthand for ServerTable {
    const EXPECTING: &str = ConnectionTable::EXPECTING;

    fn from_text(url: String) -> Self {
        Self { url, ..Self::default() }
    }
}

fn server(name: &str, ServerTable { url, replicas, task_queue }: ServerTable) -> Result<Server, String> {
    let is_plain = |name: &str| {
        (1..=LONGEST_NAME).contains(&name.len())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    };
    match is_plain(name) && task_queue.as_deref().is_none_or(is_plain) {
        true => Ok(Server { template: url, replicas, task_queue }),
        false => Err(format!(
            "the name and `task_queue` of a shard are up to {LONGEST_NAME} letters, digits, `-` or `_`"
        )),
    }
}

impl ConnectionTable {
    pub fn fleet(&self) -> Result<Option<Fleet>, String> {
        let pattern = match (self.databases.clone(), self.schemas.clone()) {
            (Some(_), Some(_)) => return Err("give `databases` or `schemas`, and not both".into()),
            (Some(pattern), _) => Some((Level::Databases, pattern)),
            (_, pattern) => pattern.map(|pattern| (Level::Schemas, pattern)),
        };
        let named =
            self.shards.iter().map(|(name, written)| Ok((name.clone(), server(name, written.0.clone())?)));
        let mut servers = named.collect::<Result<BTreeMap<_, _>, String>>()?;
        let has_replicas =
            !self.replicas.is_empty() || servers.values().any(|server| !server.replicas.is_empty());
        let shards_at_once = self.shards_at_once.unwrap_or(SHARDS_AT_ONCE);
        let mistake = match () {
            () if self.copy_from_replica && !has_replicas => {
                "`copy_from_replica` needs `replicas`".to_owned()
            }
            () if servers.is_empty() && pattern.is_none() && self.shards_at_once.is_none() => {
                return Ok(None);
            }
            () if pattern.is_none() && self.shards_at_once.is_some() => {
                "`shards_at_once` goes with `databases` or `schemas`".to_owned()
            }
            () if !servers.is_empty() && (self.url.is_some() || !self.replicas.is_empty()) => {
                "each of the `shards` has its own `url` and `replicas`".to_owned()
            }
            () if servers.len() > MOST_SERVERS => format!("a connection has at most {MOST_SERVERS} `shards`"),
            () if !(1..=MOST_AT_ONCE).contains(&shards_at_once) => {
                format!("`shards_at_once` is from 1 to {MOST_AT_ONCE}")
            }
            () => {
                let only = |template| Server { template, replicas: self.replicas.clone(), task_queue: None };
                servers.extend(self.url.clone().map(|url| (String::new(), only(url))));
                return Ok(Some(Fleet { pattern, servers, shards_at_once }));
            }
        };
        Err(mistake)
    }
}
