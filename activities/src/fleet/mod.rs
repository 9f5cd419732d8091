//! A fleet: one connection that stands for many databases or schemas, its shards. A job on it is narrowed to
//! one server and then to one shard, where it is an ordinary job.

mod census;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use drumlin_proto::{Engine, FLEET_KEY, Fault, FaultKind, UNKNOWN_ADDRESS, server_key};
use itertools::Itertools;
use wildmatch::WildMatch;

pub use census::{Census, HOMELESS, list};

use crate::connection::Connection;
use crate::fault::nearest;
use crate::job::{Job, Work};
use crate::sql::{Db, Source};

pub struct Fleet {
    /// Without one, each server is one shard.
    pub pattern: Option<(Level, String)>,
    /// A connection with a `url` has one, whose name is empty.
    pub servers: BTreeMap<String, Server>,
    pub shards_at_once: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Databases,
    Schemas,
}

pub struct Server {
    pub template: String,
    pub replicas: Vec<String>,
    pub task_queue: Option<String>,
}

/// A connection's place in its fleet.
#[derive(Clone)]
pub struct Place {
    fleet: Arc<Fleet>,
    server: Option<String>,
    /// The database or the schema.
    part: Option<String>,
    /// Empty for the whole fleet. A shard whose server is gone has only this.
    shard: String,
}

impl From<Fleet> for Place {
    fn from(fleet: Fleet) -> Self {
        Self::whole(Arc::new(fleet))
    }
}

impl Place {
    fn whole(fleet: Arc<Fleet>) -> Self {
        Self { fleet, server: None, part: None, shard: String::new() }
    }
}

impl Fleet {
    fn description(&self) -> String {
        match &self.pattern {
            Some((Level::Databases, pattern)) => format!("databases {pattern}"),
            Some((Level::Schemas, pattern)) => format!("schemas {pattern}"),
            None => "a database on each server".to_owned(),
        }
    }

    fn matches(&self, part: &str) -> bool {
        self.pattern.as_ref().is_some_and(|(_, pattern)| WildMatch::new(pattern).matches(part))
    }

    /// A shard is called `server.part`, or by the one of those that the fleet has.
    fn split<'a>(&self, shard: &'a str) -> (&'a str, Option<&'a str>) {
        match (&self.pattern, shard.split_once('.')) {
            (None, _) => (shard, None),
            _ if self.servers.contains_key("") => ("", Some(shard)),
            (_, Some((server, part))) => (server, Some(part)),
            (_, None) => (shard, Some("")),
        }
    }
}

impl Connection {
    /// It has not been narrowed to a server.
    pub(crate) fn is_fleet(&self) -> bool {
        self.place.as_ref().is_some_and(|place| place.server.is_none() && place.shard.is_empty())
    }

    pub fn needs_a_shard(&self) -> Fault {
        self.wrong("is a fleet, and this takes one of its shards; name it with --shard")
    }

    /// What a fleet's pattern picks, and the one that this connection is for, if it is for one.
    pub(crate) fn part(&self) -> Option<(Level, Option<&str>)> {
        let Place { fleet, part, .. } = self.place.as_ref()?;
        Some((fleet.pattern.as_ref()?.0, part.as_deref()))
    }

    pub(crate) fn server_name(&self) -> &str {
        self.place.as_ref().and_then(|place| place.server.as_deref()).unwrap_or_default()
    }
}

impl Job {
    /// It is for all the shards of a fleet.
    pub fn is_fleet(&self) -> bool {
        self.source.is_fleet()
    }

    /// Empty unless it is for one shard of a fleet.
    pub fn shard(&self) -> String {
        self.source.place.as_ref().map(|place| place.shard.clone()).unwrap_or_default()
    }

    /// Whether it is for that shard, for the shard's server, or for them all.
    pub(crate) fn covers(&self, shard: &str) -> bool {
        match &self.source.place {
            Some(Place { fleet, server: Some(server), part: None, .. }) => fleet.split(shard).0 == server,
            _ => self.is_fleet() || self.shard() == shard,
        }
    }

    /// What tells its rows from those of other jobs and shards, in a table that they share.
    pub(crate) fn owner(&self) -> String {
        [self.name.clone(), self.shard()].iter().filter(|name| !name.is_empty()).join("@")
    }

    /// The `task_queue` that its shard is tied to.
    pub fn region(&self) -> Option<&str> {
        self.fleet()?.servers.get(self.source.place.as_ref()?.server.as_ref()?)?.task_queue.as_deref()
    }

    pub fn fleet(&self) -> Option<&Fleet> {
        self.source.place.as_ref().map(|place| &*place.fleet)
    }

    pub fn whole_fleet(&self) -> Option<Self> {
        let place = Place::whole(self.source.place.as_ref()?.fleet.clone());
        Some(Self { source: Connection { place: Some(place), ..self.source.clone() }, ..self.clone() })
    }

    /// The names of those that it is for.
    fn servers(&self) -> Vec<String> {
        let all = self.fleet().into_iter().flat_map(|fleet| fleet.servers.keys());
        all.filter(|name| self.is_fleet() || *name == self.source.server_name()).cloned().collect()
    }

    pub fn on_server(&self, name: &str) -> Result<Self> {
        self.narrowed(name, None)
    }

    /// The job itself if `shard` is empty.
    pub fn on_shard(&self, shard: &str) -> Result<Self> {
        let job = self.on_any_shard(shard)?;
        match job.fleet().zip(job.source.part()) {
            Some((fleet, (_, Some(part)))) if part.is_empty() || !fleet.matches(part) => {
                let form = if job.source.server_name().is_empty() {
                    ""
                } else {
                    ", each after its server and a dot"
                };
                Err(self
                    .source
                    .wrong(&format!("has no shard `{shard}`; it has the {}{form}", fleet.description()))
                    .into())
            }
            _ => Ok(job),
        }
    }

    /// Also one that the pattern no longer picks, so that what it has open can be settled.
    pub(crate) fn on_any_shard(&self, shard: &str) -> Result<Self> {
        let (server, part) = self.fleet().map_or((shard, None), |fleet| fleet.split(shard));
        if shard.is_empty() { Ok(self.clone()) } else { self.narrowed(server, part) }
    }

    /// Where a shard is a schema, a table that names one would be the same for every shard.
    pub(crate) fn ensure_own_tables(&self, db: &Db) -> Result<()> {
        let is_schema = db.source.schema.is_some()
            || self.source.part().is_some() && db.dialect.engine() == Engine::Mysql;
        match self.parts().iter().find(|part| is_schema && part.table.contains('.')) {
            Some(Job { table, .. }) => Err(FaultKind::Usage
                .because(format!("each shard has its own tables; write `{table}` without a schema"))
                .into()),
            None => Ok(()),
        }
    }

    /// For reading the archive of a shard that the job file may no longer have.
    pub(crate) fn on_past_shard(&self, shard: &str) -> Self {
        self.on_any_shard(shard).unwrap_or_else(|_| {
            let mut job = self.clone();
            job.source.place =
                job.source.place.map(|place| Place { shard: shard.to_owned(), ..Place::whole(place.fleet) });
            job
        })
    }

    fn narrowed(&self, name: &str, part: Option<&str>) -> Result<Self> {
        let Some(Place { fleet, .. }) = &self.source.place else {
            return Err(FaultKind::Usage.because(format!("job `{}` has no shards", self.name)).into());
        };
        let unknown =
            || self.source.wrong(&format!("has no shard `{name}`{}", nearest(name, fleet.servers.keys())));
        let Server { template, replicas, .. } = fleet.servers.get(name).ok_or_else(unknown)?;
        let mut job = self.clone();
        let shard = [name].into_iter().chain(part).filter(|name| !name.is_empty()).join(".");
        let (server, part) = (Some(name.to_owned()), part.map(str::to_owned));
        job.source.place = Some(Place { fleet: fleet.clone(), server, part, shard });
        (job.source.template, job.source.limits.replicas) = (template.clone(), replicas.clone());
        if self.archives_in_place() {
            job.work = Work::Archive { to: job.source.clone() };
        }
        Ok(job)
    }

    /// Each shard has its archive tables beside its own.
    pub(crate) fn archives_in_place(&self) -> bool {
        self.fleet().is_some() && self.to().is_ok_and(|to| to.name == self.source.name)
    }

    /// For a job's definition: the pattern, and the address of each server that it is for.
    pub(crate) fn fleet_definition(&self) -> Vec<(String, String)> {
        let Some(fleet) = self.fleet() else { return Vec::new() };
        let address = |name: &String| {
            let source = self.on_server(name).and_then(|job| Source::resolve(&job.source));
            (server_key(name), source.map_or(UNKNOWN_ADDRESS.to_owned(), |source| source.address))
        };
        self.servers().iter().map(address).chain([(FLEET_KEY.to_owned(), fleet.description())]).collect()
    }
}
