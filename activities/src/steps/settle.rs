//! Settle: makes the archive hold exactly the rows that the ledger says are out of the source.
//! Any number of attempts may run at once, or stop at any line.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use drumlin_proto::{ChunkEntry, DataFile, Manifest, Outcome, Segment, Tally, add_counts};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::bundling::{bundle_all, bundle_earlier};
use super::identity::{check_owner, needs_approval};
use super::rewrite::{families_at, rewrite};
use super::{Attempt, Site, into};
use crate::fault::is_damage;
use crate::format::packing::loose_key;
use crate::format::{Archive, FILES_AT_ONCE, ManifestName, Stored, file_name, places, staged_key};
use crate::ledger::{Head, Pending};
use crate::{failpoint, index, shelf};

const UNKNOWN_ROW: &str = "the ledger names a row that its segment lacks";

/// Works whether or not the job has changed since: the ledger says where the segment's files are.
pub async fn settle(attempt: &Attempt<'_>, segment: &Segment) -> Result<Outcome> {
    let mut site = attempt.site().await?;
    if attempt.copies() {
        return into::settle(site, segment).await;
    }
    let outcome =
        match site.ledger.heads(&mut site.db).await?.into_iter().find(|head| head.segment == segment.id) {
            Some(head) => site.settle_listed(&head).await?,
            None => {
                let name = ManifestName::sealed_by(&segment.id, &segment.restores);
                site.settle_unlisted(&segment.id, &name).await?
            }
        };
    index::update_if_possible(&mut site).await;
    failpoint::hit("settle.done").await?;
    Ok(outcome)
}

impl Site<'_> {
    /// Settles every segment of the job that is open or has left strays. Returns what the open ones moved.
    pub(super) async fn recover(&mut self) -> Result<Tally> {
        // Listed first: a segment that is staged by now is in the ledger by then, unless it has been settled.
        let mut unlisted: BTreeSet<_> = self.archive.staged_segments().await?.into_keys().collect();
        let mut recovered = Tally::default();
        for head in self.ledger.heads(&mut self.db).await? {
            unlisted.remove(&head.segment);
            recovered.add(self.settle_listed(&head).await?.tally.unwrap_or_default());
        }
        // A restore's staged files may be the only ones that its manifest names.
        let mut restored =
            if unlisted.is_empty() { [].into() } else { self.archive.sealed_by_restores().await? };
        for segment in unlisted {
            let name = restored.remove(&segment).unwrap_or(ManifestName::sealed_by(&segment, ""));
            self.settle_unlisted(&segment, &name).await?;
        }
        recovered.stayed.clear();
        Ok(recovered)
    }

    async fn settle_listed(&mut self, head: &Head) -> Result<Outcome> {
        let is_here = head.detail.store == self.archive.store.address;
        let elsewhere = if is_here { None } else { Some(self.job.archive_at(&head.detail.store).await?) };
        let archive = elsewhere.unwrap_or_else(|| self.archive.clone());
        let (segment, restores) = (&head.segment, &head.detail.restores);
        check_owner(self.job, &mut self.db, &archive).await?;
        let name = ManifestName::sealed_by(segment, restores);
        let mut sealed = archive.intact_manifest(&name).await?;
        if sealed.as_ref().is_some_and(|manifest| manifest.sealed_by == *segment)
            && self.is_open(segment).await?
        {
            return Err(self.store_is_ahead().into());
        }

        let Some(entries) = self.ledger.close(&mut self.db, segment).await? else {
            return self.settle_unlisted(segment, &name).await;
        };
        failpoint::hit("settle.closed").await?;
        if sealed.is_none() && !entries.is_empty() {
            sealed = match seal(&archive, &name, segment, restores, &entries).await {
                // Another attempt may have sealed it, and cleared away what this one was reading.
                Err(error) if is_damage(&error) => Some(archive.manifest(&name).await?.ok_or(error)?),
                manifest => Some(manifest?),
            };
            failpoint::hit("settle.sealed").await?;
        }
        let outcome = finish(&archive, segment, &name, sealed).await?;
        if !is_here {
            bundle_all(&archive).await?;
        }
        self.ledger.prune(&mut self.db, segment).await?;
        Ok(outcome)
    }

    /// The ledger has no row: the segment was settled and pruned, or the row is lost.
    async fn settle_unlisted(&mut self, segment: &str, name: &ManifestName) -> Result<Outcome> {
        check_owner(self.job, &mut self.db, &self.archive).await?;
        let may_have_deleted = self.archive.staged_segments().await?.get(segment) == Some(&true);
        let sealed = self.archive.manifest(name).await?;
        if sealed.is_none() && may_have_deleted {
            let cause = format!(
                "segment {segment} was being deleted, and the ledger no longer says which of its rows went; its files are kept"
            );
            return Err(needs_approval(self.job, &cause).into());
        }
        finish(&self.archive, segment, name, sealed).await
    }
}

/// Takes the rows that are in the source out of the segment's files, and seals a manifest of the rest.
pub async fn seal(
    archive: &Archive,
    name: &ManifestName,
    segment: &str,
    restores: &str,
    entries: &[ChunkEntry],
) -> Result<Manifest> {
    let restored = ManifestName::parse(restores);
    let mut manifest = match &restored {
        Some(restored) => archive.existing_manifest(restored).await?,
        None => archive.deleting(segment).await?,
    };
    let stored = Stored::new(archive, &name.segment, manifest.clone())?;
    let tables = &stored.tree().tables;
    let mut outcome = outcome_of(&manifest, entries)?;
    let mut moved: Vec<_> = manifest.files.iter().map(|file| vec![false; file.rows as usize]).collect();
    for (file, row) in entries.iter().flat_map(|entry| places(&entry.moved)) {
        *moved[file as usize].get_mut(row as usize).context(UNKNOWN_ROW)? = true;
    }

    manifest.removes.clear();
    for (file, moved) in std::mem::take(&mut manifest.files).into_iter().zip(moved) {
        if stored.is_shelved() && file.table == 0 {
            manifest.restored.extend(families_at(stored.fetch(&file).await?, &file, tables, &moved)?);
        }
        let kept: Vec<_> = moved.into_iter().map(|moved| moved != restored.is_some()).collect();
        if !kept.contains(&false) {
            manifest.files.push(file);
            continue;
        }
        if kept.contains(&true) {
            let contents = if restored.is_some() {
                stored.fetch(&file).await?
            } else {
                archive.fetch_staged(segment, &file).await?
            };
            manifest.files.push(rewrite(archive, segment, contents, &file, tables, kept).await?);
        }
        manifest.removes.extend((restored.is_some() && !stored.is_shelved()).then_some(file.path));
    }
    if let Some(tally) = outcome.tally.as_mut().filter(|_| restored.is_none()) {
        tally.row_bytes = manifest.files.iter().map(|file| file.row_bytes).sum();
        tally.file_bytes = manifest.files.iter().map(|file| file.bytes).sum();
    }
    archive.seal(name, &signed(manifest, segment, outcome)).await
}

/// What the chunks of a segment did, by the files of the manifest that they went through.
pub(super) fn outcome_of(manifest: &Manifest, entries: &[ChunkEntry]) -> Result<Outcome> {
    let (tables, mut tally) =
        (&manifest.tree.as_ref().context("a manifest has a tree")?.tables, Tally::default());
    for entry in entries {
        for slice in &entry.moved {
            let table =
                manifest.files.get(slice.file as usize).and_then(|file| tables.get(file.table as usize));
            add_counts(&mut tally.rows, [(table.context(UNKNOWN_ROW)?.label.clone(), slice.rows)]);
        }
        tally.add(Tally {
            stayed: entry.stayed.clone(),
            longest_transaction_ms: entry.milliseconds,
            ..Tally::default()
        });
    }
    let complete =
        entries.first().is_some_and(|entry| Pending::new(entries, entry.total).next_gap().is_none());
    Ok(Outcome { tally: Some(tally), complete })
}

/// Keeps every row that a segment copied, for when nobody knows which of them left the source.
pub(super) async fn seal_whole(archive: &Archive, segment: &str) -> Result<()> {
    let manifest = signed(archive.deleting(segment).await?, segment, Outcome::default());
    archive.seal(&ManifestName::sealed_by(segment, ""), &manifest).await.map(drop)
}

fn signed(manifest: Manifest, segment: &str, outcome: Outcome) -> Manifest {
    Manifest {
        sealed_by: segment.to_owned(),
        sealed_at: Timestamp::now().to_string(),
        outcome: Some(outcome),
        ..manifest
    }
}

/// Publishes what the segment's manifest names, and only then removes what it does not.
pub async fn finish(
    archive: &Archive,
    segment: &str,
    name: &ManifestName,
    sealed: Option<Manifest>,
) -> Result<Outcome> {
    let mut manifest = sealed.filter(|manifest| manifest.sealed_by == segment).unwrap_or_default();
    if manifest.sealed_by == segment {
        let stored = Stored::new(archive, &name.segment, manifest.clone())?;
        match &archive.shelf {
            Some(shelf) => shelf::publish(&**shelf, &stored).await?,
            None => publish(&stored, name).await?,
        }
    }
    failpoint::hit("settle.published").await?;
    if manifest.is_bundled && !std::mem::take(&mut manifest.removes).is_empty() {
        // They go when their batch is packed anew.
        archive.store.write(&loose_key(&name.segment, &name.to_string()), b"{}").await?;
    }
    archive.remove_all(manifest.removes).await?;
    archive.clear_staging(segment).await?;
    failpoint::hit("settle.cleared").await?;
    if manifest.is_bundled && name.generation == 0 {
        bundle_earlier(archive, segment).await;
    }
    Ok(manifest.outcome.unwrap_or_default())
}

/// Takes the files that the manifest's own segment staged out of staging, unless they are superseded already.
async fn publish(stored: &Stored<'_>, name: &ManifestName) -> Result<()> {
    let (archive, Manifest { files, sealed_by, is_bundled, .. }) = (stored.archive, &stored.manifest);
    if files.is_empty() || archive.manifest(&name.next()).await?.is_some() {
        return Ok(());
    }
    let own = files.iter().filter(|file| file_name(&file.path).contains(&format!("{sealed_by}-"))).cloned();
    let publish = |file: DataFile| async move {
        match archive.copy_intact(&staged_key(sealed_by, &file), &stored.settled_key(&file), &file).await {
            // An earlier attempt has got further.
            Err(error) if *is_bundled && is_damage(&error) => stored.fetch(&file).await.map(drop),
            result => result,
        }
    };
    stream::iter(Vec::from_iter(own)).map(publish).buffer_unordered(FILES_AT_ONCE).try_collect().await
}
