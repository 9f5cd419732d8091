//! Finds a fleet's shards: on its servers, and in its archive.

use std::collections::BTreeSet;

use anyhow::Result;
use drumlin_proto::{Action, FaultKind, Listing};
use futures::future::join_all;
use itertools::Itertools;

use crate::classify;
use crate::format::Archive;
use crate::job::Job;
use crate::sql::{Db, Source, Transaction};
use crate::steps::Attempt;

/// Their names are carried from each of a run's histories to the next.
const MOST_SHARDS: usize = 10_000;

pub const HOMELESS: &str = "the fleet no longer has it, so its rows stay in the archive";

/// The step that lists one server, for a job that is narrowed to it.
pub async fn list(attempt: &Attempt<'_>) -> Result<Listing> {
    attempt.ensure_confirmed()?;
    let (job, mut skipped) = (attempt.job, Vec::new());
    let shards = job.shards_of_server().await?;
    if attempt.run.action() == Action::Restore && !job.archives_in_place() {
        let mut homeless = job.archived_shards().await?;
        shards.iter().for_each(|shard| _ = homeless.remove(shard));
        skipped.extend(homeless.iter().map(|shard| format!("{shard}: {HOMELESS}")));
    }
    Ok(Listing { shards, definition: job.definition()?, skipped })
}

/// The shards that can be found from here.
#[derive(Default)]
pub struct Census {
    pub shards: Vec<String>,
    /// The servers that did not answer, and why.
    pub unreachable: Vec<(String, anyhow::Error)>,
}

impl Job {
    async fn shards_of_server(&self) -> Result<Vec<String>> {
        let (Some(fleet), Some((level, _))) = (self.fleet(), self.source.part()) else {
            return Ok(vec![self.shard()]);
        };
        let mut db = Db::connect(&Source::resolve(&self.source)?).await?;
        db.begin(Transaction::Snapshot).await?;
        let parts = db.dialect.parts_of_server(&mut db, level).await?;
        db.commit().await?;
        let server = self.source.server_name();
        let parts = parts.into_iter().filter(|part| fleet.matches(part)).sorted();
        let shards =
            parts.map(|part| if server.is_empty() { part } else { format!("{server}.{part}") }).collect_vec();
        if shards.len() * fleet.servers.len() > MOST_SHARDS {
            let most = MOST_SHARDS / fleet.servers.len();
            return Err(self
                .source
                .wrong(&format!("matches over {most} shards on one server; divide it"))
                .into());
        }
        Ok(shards)
    }

    /// Of every server, or else of the one that its shard is on.
    pub async fn census(&self) -> Census {
        let servers = self.servers();
        let list = |server: String| async move { self.on_server(&server)?.shards_of_server().await };
        let listed = join_all(Vec::from_iter(servers.iter().cloned().map(list))).await;
        let mut census = Census::default();
        for (server, shards) in servers.into_iter().zip(listed) {
            match shards {
                Ok(shards) => census.shards.extend(shards),
                Err(error) => census.unreachable.push((server, error)),
            }
        }
        census
    }

    /// For a fleet, the one that lists its shards.
    async fn whole_archive(&self) -> Result<Archive> {
        self.whole_fleet().as_ref().unwrap_or(self).archive().await
    }

    pub(crate) async fn ensure_archive_is_of_its_kind(&self) -> Result<()> {
        if self.archives_in_place() {
            return Ok(());
        }
        self.ensure_of_its_kind(&self.whole_archive().await?).await
    }

    /// A fleet does not look where a single database's manifests are, nor the reverse.
    async fn ensure_of_its_kind(&self, archive: &Archive) -> Result<()> {
        let other = match self.fleet() {
            Some(_) => archive.source().await?.map(|_| "one database"),
            None => archive.shards().await?.first().map(|_| "a fleet"),
        };
        let cause = |other| {
            format!("{} holds the archive of {other}; give the job another name", archive.store.location())
        };
        other.map_or(Ok(()), |other| Err(FaultKind::Unsafe.because(cause(other)).into()))
    }

    /// Those of its shards that the whole fleet's archive lists.
    pub(crate) async fn shards_in(&self, archive: &Archive) -> Result<BTreeSet<String>> {
        self.ensure_of_its_kind(archive).await?;
        Ok(archive.shards().await?.into_iter().filter(|shard| self.covers(shard)).collect())
    }

    /// Those of its shards that have an archive, whether or not they still exist.
    pub async fn archived_shards(&self) -> Result<BTreeSet<String>> {
        if !self.archives_in_place() {
            return self.shards_in(&self.whole_archive().await?).await;
        }
        let Census { shards, mut unreachable } = self.census().await;
        match unreachable.pop() {
            Some((_, error)) => Err(error),
            None => Ok(shards.into_iter().filter(|shard| self.covers(shard)).collect()),
        }
    }
}

impl Census {
    pub fn ensure_any(&self, job: &Job) -> Result<()> {
        let none = format!(
            "has no shard: no server has {}",
            job.fleet().map(|it| it.description()).unwrap_or_default()
        );
        match (self.shards.is_empty(), self.unreachable.first()) {
            (false, _) => Ok(()),
            (_, Some((_, error))) => Err(classify(error).into()),
            _ => Err(job.source.wrong(&none).into()),
        }
    }
}
