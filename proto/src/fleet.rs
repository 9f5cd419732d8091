//! A fleet in a job's definition, and sums over its shards.

use std::collections::BTreeMap;

use crate::{Fleet, Server, ShardRun, Standing, Tally};

type Definition = BTreeMap<String, String>;

/// The part of a definition that only a fleet's has.
pub const FLEET_KEY: &str = "fleet";

/// The part of a definition that holds a server's address.
pub fn server_key(server: &str) -> String {
    format!("shards.{server}")
}

/// Stands for the address of a server whose variables are set only where its own workers run.
pub const UNKNOWN_ADDRESS: &str = "unknown";

/// Whether two definitions agree in one part.
pub fn agree(key: &str, a: &Definition, b: &Definition) -> bool {
    match a.get(key).zip(b.get(key)) {
        Some((a, b)) if key.starts_with(&server_key("")) => {
            a == b || [a, b].contains(&&UNKNOWN_ADDRESS.to_owned())
        }
        _ => a.get(key) == b.get(key),
    }
}

/// The parts of a definition that name a database.
pub fn source_keys(definition: &Definition) -> impl Iterator<Item = &String> {
    definition.keys().filter(|key| *key == "source" || key.starts_with(&server_key("")))
}

/// What a command needs besides the job's name to reach the shard, if there is one.
pub fn shard_option(shard: &str) -> String {
    if shard.is_empty() { String::new() } else { format!(" --shard '{}'", shard.replace('\'', "'\\''")) }
}

impl ShardRun {
    pub fn is_open(&self) -> bool {
        matches!(self.standing(), Standing::AtWork | Standing::Held)
    }
}

impl Server {
    pub fn at_work(&self) -> usize {
        self.open.values().filter(|run| run.standing() == Standing::AtWork).count()
    }

    pub fn is_finished(&self) -> bool {
        self.is_listed && self.queued.is_empty() && self.open.is_empty()
    }
}

impl Fleet {
    fn open(&self) -> impl Iterator<Item = &ShardRun> {
        self.servers.iter().flat_map(|server| server.open.values())
    }

    pub fn tally(&self) -> Tally {
        let mut tally = self.ended.clone().unwrap_or_default();
        self.open().filter_map(|run| run.tally.clone()).for_each(|open| tally.add(open));
        tally
    }

    /// Takes the shards that have not begun to be like the others.
    pub fn estimated_rows(&self) -> u64 {
        let rows = self.estimated_rows_ended + self.open().map(|run| run.estimated_rows).sum::<u64>();
        let known = self.shards_ended as usize + self.open().filter(|run| run.estimated_rows > 0).count();
        let queued: usize = self.servers.iter().map(|server| server.queued.len()).sum();
        let all = self.shards_ended as usize + self.open().count() + queued;
        (rows as f64 * all as f64 / known.max(1) as f64) as u64
    }
}
