//! Which items of a segment have moved. DynamoDB has no place for a ledger, so notes in the store stand in for it.
//!
//! An attempt claims each chunk before it changes an item, and notes the outcome after. Notes are create-only, so
//! whoever settles the segment shuts that attempt out by making its next note first.

use std::collections::HashSet;
use std::fs::File;

use anyhow::{Context, Result};
use drumlin_proto::{
    ChunkEntry, ChunkNote, Counts, DataFile, FaultKind, Manifest, Outcome, Slice, add_counts,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;

use super::item::Item;
use super::scan::all_of;
use super::session::{NoEffect, Session, Stopped};
use super::{archive, layout};
use crate::fault::Setback;
use crate::format::{
    Archive, Batches, FILES_AT_ONCE, FORMAT_VERSION, ManifestName, add_to_slices, check_rows, places,
    sequence_of,
};
use crate::steps::settle::{finish, seal};
use crate::{classify, failpoint};

/// Names the manifest that a segment restores.
const RESTORES: &str = "restores";
/// A chunk is this many seconds of writes, which bounds the items that a crash leaves in doubt.
const CHUNK_SECONDS: f64 = 2.0;
const CHUNK_ITEMS: (u64, u64) = (8, 20_000);

pub struct Journal<'a> {
    session: &'a Session<'a>,
    archive: &'a Archive,
    segment: String,
    /// Empty for an archive's segment.
    restores: String,
}

/// An item, and its file and row.
type Placed = ((u32, u64), Item);

/// Which item an error is about.
#[derive(Debug, thiserror::Error)]
#[error("an item was not moved")]
struct At((u32, u64));

/// Reads the chosen items of a manifest's files, each of which it has first read back whole.
pub struct Items {
    batches: Batches,
    left: std::ops::Range<u64>,
}

impl Items {
    pub async fn open<F: Future<Output = Result<File>>>(
        manifest: &Manifest,
        chosen: Vec<bool>,
        fetch: impl Fn(DataFile) -> F,
    ) -> Result<Self> {
        let (tables, fetch) = (&manifest.tree.as_ref().context("a manifest has a tree")?.tables, &fetch);
        let verified = |file: DataFile| async move {
            let contents = fetch(file.clone()).await?;
            check_rows(contents.try_clone()?, &file, tables).await.map(|()| contents)
        };
        let contents =
            stream::iter(manifest.files.clone()).map(verified).buffered(FILES_AT_ONCE).try_collect().await?;
        Ok(Self {
            batches: Batches::new(contents, &manifest.files, tables, chosen)?,
            left: 0..manifest.families,
        })
    }

    async fn next(&mut self, weight: u64) -> Result<Vec<Placed>> {
        let batch = self.batches.next(self.left.clone(), weight).await?;
        self.left.start = batch.families.end;
        let rows = batch.origins[0].iter().zip(batch.rows[0].iter());
        rows.map(|(origin, row)| Ok(((origin.file, origin.row), layout::item(row)?))).collect()
    }
}

fn slices(places: impl Iterator<Item = (u32, u64)>) -> Vec<Slice> {
    let mut slices = Vec::new();
    places.sorted().for_each(|(file, row)| add_to_slices(&mut slices, file, row));
    slices
}

/// Settles every segment that has anything staged. Returns what the restores among them moved.
pub async fn recover(session: &Session<'_>, archive: &Archive) -> Result<Vec<Outcome>> {
    let mut restored = Vec::new();
    for segment in archive.staged_segments().await?.into_keys() {
        if sequence_of(&segment) == Some(0) {
            archive.clear_staging(&segment).await?;
            continue;
        }
        let restores = archive.noted(&segment, RESTORES).await?.unwrap_or_default();
        let journal = Journal { session, archive, segment, restores };
        restored.extend(Some(journal.settle().await?).filter(|_| !journal.restores.is_empty()));
    }
    Ok(restored)
}

impl<'a> Journal<'a> {
    pub async fn open(
        session: &'a Session<'a>,
        archive: &'a Archive,
        segment: String,
        restores: Option<&ManifestName>,
    ) -> Result<Self> {
        if let Some(name) = restores {
            archive.note(&segment, RESTORES, &name.to_string()).await?;
        }
        Ok(Self {
            session,
            archive,
            segment,
            restores: restores.map(ToString::to_string).unwrap_or_default(),
        })
    }

    fn name(&self) -> ManifestName {
        ManifestName::sealed_by(&self.segment, &self.restores)
    }

    /// Notes are cleared once the segment is sealed, so one that was made counts only if it is not sealed after that.
    async fn is_sealed(&self) -> Result<bool> {
        Ok(self.archive.intact_manifest(&self.name()).await?.is_some())
    }

    /// Moves the items, a chunk at a time. `change` gives the reason if one stays.
    pub async fn run<F: Future<Output = Result<Option<String>>>>(
        &self,
        mut items: Items,
        change: impl Fn(Item) -> F,
    ) -> Result<()> {
        let (session, change) = (self.session, &change);
        let weight = ((session.writes.cap * CHUNK_SECONDS) as u64).clamp(CHUNK_ITEMS.0, CHUNK_ITEMS.1);
        for number in 0.. {
            let mut chunk = items.next(weight).await?;
            if chunk.is_empty() {
                break;
            }
            let claim = slices(chunk.iter().map(|(place, _)| *place));
            if self.archive.note(&self.segment, &format!("{number}.claim"), &claim).await? != claim
                || self.is_sealed().await?
            {
                return Err(Setback::Fenced.into());
            }
            failpoint::hit("dynamo.claimed").await?;
            // In the order of the scan, they would heat one partition after another.
            fastrand::shuffle(&mut chunk);
            let apply = |(place, item): Placed| async move {
                let result = session.counted(change(item)).await;
                result.map(|reason| (place, reason)).context(At(place))
            };
            let results = session.each(chunk, Some(session.width()), apply).await;
            failpoint::hit("dynamo.moved").await?;
            let (outcomes, errors): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
            let mut stayed = Counts::new();
            add_counts(&mut stayed, outcomes.iter().filter_map(|(_, reason)| Some((reason.clone()?, 1))));
            // After any other error, it is not known whether the item has moved.
            let is_known = |error: &anyhow::Error| {
                error.is::<Stopped>()
                    || error.is::<NoEffect>()
                    || matches!(classify(error).kind(), FaultKind::Blocked | FaultKind::Usage)
            };
            let unknown = errors.iter().filter(|error| self.restores.is_empty() && !is_known(error));
            let unknown = unknown.filter_map(|error| Some(error.downcast_ref::<At>()?.0));
            let moved = outcomes.iter().filter(|(_, reason)| reason.is_none()).map(|(place, _)| *place);
            let entry =
                ChunkEntry { moved: slices(moved.chain(unknown.clone())), stayed, ..ChunkEntry::default() };
            let note = ChunkNote { entry: Some(entry), in_doubt: slices(unknown) };
            self.archive.note(&self.segment, &format!("{number}.done"), &note).await?;
            all_of(errors.into_iter().map(Err::<(), _>).collect())?;
        }
        Ok(())
    }

    /// Any number of attempts may do this at once, or stop at any line.
    pub async fn settle(&self) -> Result<Outcome> {
        let (archive, segment, name) = (self.archive, &self.segment, &self.name());
        let mut sealed = archive.intact_manifest(name).await?;
        if sealed.is_none() {
            sealed = match self.close_and_seal().await {
                // Another attempt may have sealed it, and cleared away what this one was reading.
                Err(error) => Some(archive.intact_manifest(name).await?.ok_or(error)?),
                manifest => Some(manifest?),
            };
            failpoint::hit("settle.sealed").await?;
        }
        finish(archive, segment, name, sealed).await
    }

    async fn close_and_seal(&self) -> Result<Manifest> {
        let (archive, segment, mut entries) = (self.archive, &self.segment, Vec::new());
        for number in 0.. {
            let claim: Vec<Slice> = archive.note(segment, &format!("{number}.claim"), &Vec::new()).await?;
            if claim.is_empty() {
                break;
            }
            // In doubt, the archive keeps the items: those of an archive's chunk count as moved, and a restore's do not.
            let moved = if self.restores.is_empty() { claim } else { Vec::new() };
            let doubt = ChunkNote {
                in_doubt: moved.clone(),
                entry: Some(ChunkEntry { moved, ..ChunkEntry::default() }),
            };
            let ChunkNote { entry, in_doubt } =
                archive.note(segment, &format!("{number}.done"), &doubt).await?;
            let entry = entry.unwrap_or_default();
            if !in_doubt.is_empty() {
                (!self.is_sealed().await?).then_some(()).context(Setback::Fenced)?;
                self.delete_again(&in_doubt).await?;
            }
            entries.push(entry);
        }
        if !entries.is_empty() || !self.restores.is_empty() {
            return seal(archive, &self.name(), segment, &self.restores, &entries).await;
        }
        // It names nothing, and is there to stop an attempt that wakes later.
        let empty = Manifest {
            sealed_by: segment.clone(),
            sealed_at: Timestamp::now().to_string(),
            ..manifest(self.session)
        };
        archive.seal(&self.name(), &empty).await
    }

    async fn delete_again(&self, claim: &[Slice]) -> Result<()> {
        let (session, manifest) = (self.session, self.archive.deleting(&self.segment).await?);
        let fetch = |file: DataFile| async move { self.archive.fetch_staged(&self.segment, &file).await };
        let mut items = Items::open(&manifest, vec![true; manifest.families as usize], fetch).await?;
        let claimed: HashSet<_> = places(claim).collect();
        loop {
            let mut chunk = items.next(CHUNK_ITEMS.1).await?;
            if chunk.is_empty() {
                return Ok(());
            }
            chunk.retain(|(place, _)| claimed.contains(place));
            let delete = |(_, item): Placed| archive::delete_unchanged(session, &manifest.guards, item);
            all_of(session.each(chunk, Some(session.width()), delete).await)?;
        }
    }
}

/// Of a segment that has no files yet.
pub fn manifest(session: &Session<'_>) -> Manifest {
    Manifest {
        format_version: FORMAT_VERSION,
        job: session.job.name.clone(),
        source: Some(archive::identity(session)),
        tree: Some(layout::tree(session)),
        guards: session.attributes(&Vec::from_iter(session.job.policy.dynamo.version_attribute.as_deref())),
        ..Manifest::default()
    }
}
