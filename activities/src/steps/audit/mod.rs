//! Checks a whole archive against its manifests. Needs no Temporal, and the source only if the store is empty.

mod shard;
mod shelved;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drumlin_proto::{Counts, add_counts};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::Serialize;

use crate::format::{Archive, escaped, shard_of};
use crate::job::Job;
use shard::audit_shard;
use shelved::Inventory;

const SHARDS_AT_ONCE: usize = 4;

/// Files in the table folders, with their sizes.
type Published = BTreeMap<String, u64>;

#[derive(Default, Serialize)]
pub struct Audit {
    pub store: String,
    /// Every byte was read, and not only each file's size or each table's count.
    pub full: bool,
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    pub tables: Counts,
    /// Segments that a run has yet to settle. Their rows are not counted.
    pub unsettled: u64,
    /// Files that wait for their bundle, where no query engine finds them.
    pub unpublished: u64,
    /// Rows that are gone from archive tables which a second job takes rows from.
    pub moved_on: u64,
    pub problems: Vec<String>,
}

pub async fn audit(job: &Job, full: bool) -> Result<Audit> {
    if job.is_fleet() {
        return audit_fleet(job, full).await;
    }
    let (archive, mut published) = open(job).await?;
    if job.fleet().is_some() {
        let shard = escaped(&job.shard());
        published.retain(|path, _| shard_of(path) == shard);
    }
    audit_shard(job, &archive, published, &Inventory::default(), full).await
}

/// The files are listed first, since one is published only after its manifest is sealed.
async fn open(job: &Job) -> Result<(Archive, Published)> {
    let archive = job.archive().await?;
    let published = archive.published().await.context(format!("connection `{}`", job.to()?.name))?;
    Ok((archive, published))
}

async fn audit_fleet(job: &Job, full: bool) -> Result<Audit> {
    let (store, published, shards) = if job.archives_in_place() {
        ("each shard".to_owned(), Published::new(), job.archived_shards().await?)
    } else {
        let (archive, published) = open(job).await?;
        (archive.store.location(), published, job.shards_in(&archive).await?)
    };
    let mut published = published.into_iter().into_group_map_by(|(path, _)| shard_of(path).to_owned());
    let shared = &Inventory::default();
    let audit_of = |shard: String| {
        let own = published.remove(&escaped(&shard)).into_iter().flatten().collect();
        async move {
            let inventory = if job.archives_in_place() { &Inventory::default() } else { shared };
            let job = job.on_past_shard(&shard);
            audit_shard(&job, &job.archive().await?, own, inventory, full).await
        }
    };
    let audits: Vec<_> = stream::iter(shards).map(audit_of).buffered(SHARDS_AT_ONCE).try_collect().await?;
    let strays = published.into_values().flatten();
    let problems = strays.map(|(path, _)| format!("{store}/{path} is in no manifest")).sorted().collect();
    Ok(audits.into_iter().fold(Audit { store, full, problems, ..Audit::default() }, Audit::and))
}

impl Audit {
    fn and(mut self, other: Self) -> Self {
        add_counts(&mut self.tables, other.tables);
        self.problems.extend(other.problems);
        Self {
            files: self.files + other.files,
            rows: self.rows + other.rows,
            bytes: self.bytes + other.bytes,
            unsettled: self.unsettled + other.unsettled,
            unpublished: self.unpublished + other.unpublished,
            moved_on: self.moved_on + other.moved_on,
            ..self
        }
    }
}
