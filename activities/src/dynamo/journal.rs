//! Which items of a segment have moved. DynamoDB has no place for a ledger, so notes in the store stand in for it.
//!
//! An attempt claims each chunk before it changes an item, and notes the outcome after. Notes are create-only, so
//! whoever settles the segment shuts that attempt out by making its next note first.

use std::collections::HashSet;

use anyhow::{Context, Result};
use drumlin_proto::{
    Action, ChunkEntry, ChunkNote, Counts, DataFile, FaultKind, Manifest, Outcome, Slice, Tally, add_counts,
};
use itertools::Itertools;
use jiff::Timestamp;

use super::fence::{Guarded, LEASE};
use super::item::{Item, are_same};
use super::placed::{Items, Placed};
use super::scan::all_of;
use super::session::{NoEffect, Session, Stopped};
use super::{archive, layout};
use crate::fault::Setback;
use crate::format::{Archive, FORMAT_VERSION, ManifestName, Stored, places, sequence_of, slices};
use crate::steps::settle::{finish, seal};
use crate::{classify, failpoint};

/// Names the manifest that a segment restores.
const RESTORES: &str = "restores";
/// A chunk is this many seconds of writes, which bounds the items that a crash leaves in doubt.
const CHUNK_SECONDS: f64 = 2.0;
const CHUNK_UNITS: (u64, u64) = (8, 20_000);

pub struct Journal<'a> {
    session: &'a Session<'a>,
    archive: &'a Archive,
    segment: String,
    /// Empty for an archive's segment.
    restores: String,
}

/// Which item an error is about.
#[derive(Debug, thiserror::Error)]
#[error("an item was not moved")]
struct At((u32, u64));

/// Settles every segment that has anything staged. Returns the items that were moved by `action`.
pub async fn recover(session: &Session<'_>, archive: &Archive, action: Action) -> Result<Tally> {
    let mut moved = Tally::default();
    for segment in archive.staged_segments().await?.into_keys() {
        // The index and the store's probe stage their files there.
        if sequence_of(&segment) == Some(0) {
            archive.clear_staging(&segment).await?;
            continue;
        }
        let restores = archive.noted(&segment, RESTORES).await?.unwrap_or_default();
        let journal = Journal { session, archive, segment, restores };
        // A restore that died while it cleared its notes away would pass for an archive's segment.
        if !journal.is_restore()
            && let Some(name) = archive.sealed_by_restores().await?.get(&journal.segment)
        {
            finish(archive, &journal.segment, name, archive.manifest(name).await?).await?;
            continue;
        }
        let tally = journal.settle().await?.tally.unwrap_or_default();
        if journal.is_restore() == (action == Action::Restore) {
            // The next try counts whatever stays.
            moved.add(Tally { stayed: Counts::new(), ..tally });
        }
    }
    Ok(moved)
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

    fn is_restore(&self) -> bool {
        !self.restores.is_empty()
    }

    /// From now on, the session's writes stop once somebody has made this note, or has sealed the segment.
    async fn guard(&self, note: Option<String>) {
        let (archive, segment) = (self.archive.clone(), self.segment.clone());
        self.session.fence.guard(Guarded { archive, segment, note, manifest: self.name() }).await;
    }

    /// Moves the items, a chunk at a time. `change` gives the reason if one stays.
    /// Returns why others stayed without being claimed.
    pub async fn run<F: Future<Output = Result<Option<String>>>>(
        &self,
        mut items: Items,
        change: impl Fn(Item) -> F,
    ) -> Result<Counts> {
        let (mut number, mut stayed) = (0, Counts::new());
        let mut next = self.next_chunk(&mut items, &mut stayed).await?;
        while let Some(mut chunk) = next {
            let moving = async {
                while !chunk.is_empty() {
                    // After a crash all that is claimed is deleted, so a claim must be within `max_rows`.
                    let allowed = self.session.rows_allowed(chunk.len())?;
                    self.move_chunk(number, chunk.drain(..allowed).collect(), &change).await?;
                    number += 1;
                }
                anyhow::Ok(())
            };
            let (moved, following) = tokio::join!(moving, self.next_chunk(&mut items, &mut stayed));
            next = moved.and(following)?;
        }
        Ok(stayed)
    }

    /// An item in doubt is kept in the archive, so one that has changed since the copy must not be claimed.
    async fn next_chunk(&self, items: &mut Items, stayed: &mut Counts) -> Result<Option<Vec<Placed>>> {
        let session = self.session;
        let pace = if self.is_restore() { session.items_a_second() } else { archive::pace(session) };
        let chunk = items.next(((pace * CHUNK_SECONDS) as u64).clamp(CHUNK_UNITS.0, CHUNK_UNITS.1)).await?;
        if chunk.is_empty() || self.is_restore() {
            return Ok(Some(chunk).filter(|chunk| !chunk.is_empty()));
        }
        let mut unchanged = Vec::new();
        for (placed, live) in self.beside_live(chunk).await? {
            match archive::why_it_stays(session, &placed.1, live.as_ref()) {
                Some(reason) => add_counts(stayed, [(reason.to_owned(), 1)]),
                None => unchanged.push(placed),
            }
        }
        Ok(Some(unchanged))
    }

    /// Each item with the one that has its key in the table.
    async fn beside_live(&self, chunk: Vec<Placed>) -> Result<Vec<(Placed, Option<Item>)>> {
        let (session, table) = (self.session, &self.session.table);
        let keys = chunk.iter().map(|(_, item)| table.key_of(item)).collect_vec();
        let mut live = session.by_id(session.fetch_many(&keys, true).await?);
        Ok(chunk.into_iter().zip(keys.iter().map(|key| live.remove(&table.id_of(key)))).collect())
    }

    async fn move_chunk<F: Future<Output = Result<Option<String>>>>(
        &self,
        number: u32,
        mut chunk: Vec<Placed>,
        change: &impl Fn(Item) -> F,
    ) -> Result<()> {
        let (session, done) = (self.session, format!("{number}.done"));
        let claim = slices(chunk.iter().map(|(place, _)| *place));
        if self.archive.note(&self.segment, &format!("{number}.claim"), &claim).await? != claim {
            return Err(Setback::Fenced.into());
        }
        self.guard(Some(done.clone())).await;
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
        let moved = slices(outcomes.iter().filter(|(_, reason)| reason.is_none()).map(|(place, _)| *place));
        let unknown = errors.iter().filter(|error| !had_no_effect(error));
        let note = ChunkNote {
            entry: Some(ChunkEntry { moved, stayed, ..ChunkEntry::default() }),
            in_doubt: slices(unknown.filter_map(|error| Some(error.downcast_ref::<At>()?.0))),
        };
        if self.archive.note(&self.segment, &done, &note).await? != note {
            return Err(Setback::Fenced.into());
        }
        all_of(errors.into_iter().map(Err::<(), _>).collect()).map(drop)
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
        let (archive, segment) = (self.archive, &self.segment);
        let (mut entries, mut in_doubt) = (Vec::new(), Vec::new());
        for number in 0.. {
            let claim: Vec<Slice> = archive.note(segment, &format!("{number}.claim"), &Vec::new()).await?;
            if claim.is_empty() {
                break;
            }
            let unknown = ChunkNote { entry: None, in_doubt: claim };
            let note = archive.note(segment, &format!("{number}.done"), &unknown).await?;
            entries.extend(note.entry);
            in_doubt.extend(note.in_doubt);
        }
        if !in_doubt.is_empty() {
            // The attempt that has been shut out may not have noticed yet.
            tokio::time::sleep(LEASE).await;
            entries.push(ChunkEntry { moved: self.resolve(&in_doubt).await?, ..ChunkEntry::default() });
        }
        if !entries.is_empty() || self.is_restore() {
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

    /// Which of the items in doubt count as moved. An archive deletes them again, and keeps them all, since it
    /// cannot tell its own delete from the application's. A restore gives up those that it finds in the table.
    async fn resolve(&self, in_doubt: &[Slice]) -> Result<Vec<Slice>> {
        let (session, archive) = (self.session, self.archive);
        let stored = &match ManifestName::parse(&self.restores) {
            Some(restored) => Stored::open(archive, &restored).await?,
            None => Stored::new(archive, &self.segment, archive.deleting(&self.segment).await?)?,
        };
        let fetch = |file: DataFile| async move {
            if self.is_restore() {
                stored.fetch(&file).await
            } else {
                archive.fetch_staged(&self.segment, &file).await
            }
        };
        let Manifest { families, guards, .. } = &stored.manifest;
        let mut items = Items::open(&stored.manifest, vec![true; *families as usize], fetch).await?;
        let (in_doubt, mut moved) = (HashSet::<_>::from_iter(places(in_doubt)), Vec::new());
        self.guard(None).await;
        loop {
            let mut chunk = items.next(CHUNK_UNITS.1).await?;
            if chunk.is_empty() {
                return Ok(slices(moved.into_iter()));
            }
            chunk.retain(|(place, _)| in_doubt.contains(place));
            if self.is_restore() {
                let pairs = self.beside_live(chunk).await?.into_iter();
                let back = pairs.filter(|((_, item), live)| are_same(Some(item), live.as_ref()));
                moved.extend(back.map(|((place, _), _)| place));
            } else {
                moved.extend(chunk.iter().map(|(place, _)| *place));
                let delete = |(_, item): Placed| archive::delete_unchanged(session, guards, item);
                all_of(session.each(chunk, Some(session.width()), delete).await)?;
            }
        }
    }
}

/// After any other error, it is not known whether the item has moved.
fn had_no_effect(error: &anyhow::Error) -> bool {
    error.is::<Stopped>()
        || error.is::<NoEffect>()
        || matches!(classify(error).kind(), FaultKind::Blocked | FaultKind::Usage)
}

/// Of a segment that has no files yet.
pub fn manifest(session: &Session<'_>) -> Manifest {
    Manifest {
        format_version: FORMAT_VERSION,
        job: session.job.name.clone(),
        source: Some(archive::identity(session)),
        tree: Some(layout::tree(session)),
        guards: archive::guards(session),
        ..Manifest::default()
    }
}
