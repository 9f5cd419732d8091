//! Adds settled segments to a job's indexes, and merges their files so that they stay few.

use anyhow::{Context, Result};
use itertools::Itertools;
use tokio::task::spawn_blocking;

use super::file::{self, Entry, IndexFile};
use super::{Index, term_of_cells};
use crate::fault::is_damage;
use crate::format::{Archive, ManifestName, Root, Stored, segment_id, sequence_of, staged_key};
use crate::job::Job;
use crate::steps::Site;

/// More entries than this are not held in memory.
const MOST_NEW: usize = 500_000;
/// A file of up to this many entries is always merged into the next, and a larger one when the next has caught up.
const FEW: u64 = 50_000;
/// No merge makes a larger file, so that none takes long.
const MOST_MERGED: u64 = 16_000_000;

/// For a step that must not fail over an index, since a later one updates it too.
pub async fn update_if_possible(site: &mut Site<'_>) {
    if let Err(error) = update(site).await {
        tracing::warn!(job = site.job.name, "the index is not up to date: {error:#}");
    }
}

/// Stops at a damaged file, which is `verify`'s to report.
pub async fn update(Site { job, db, ledger, archive }: &mut Site<'_>) -> Result<()> {
    // Below this, no segment can still be sealed. Staging counts too, in case the ledger has lost a row.
    let next = ledger.sequence(db).await? + 1;
    let listed = ledger.heads(db).await?.into_iter().map(|head| head.segment);
    let unsettled = listed.chain(archive.staged_segments().await?.into_keys());
    let end = unsettled
        .filter_map(|segment| sequence_of(&segment))
        .filter(|number| *number > 0)
        .fold(next, u64::min);
    update_below(job, archive, end).await
}

/// Adds the segments whose numbers are below `end`, all of which are settled.
pub async fn update_below(job: &Job, archive: &Archive, end: u64) -> Result<()> {
    let columns = job.archiving.lookup.iter().cloned().map(Index::Column);
    for index in [Index::Key].into_iter().chain(columns).collect_vec() {
        match index.update(archive, end).await {
            Err(error) if is_damage(&error) => tracing::warn!(job = job.name, "cannot index: {error:#}"),
            result => result?,
        }
    }
    Ok(())
}

fn sequence(name: &ManifestName) -> u64 {
    sequence_of(&name.segment).unwrap_or_default()
}

impl Index {
    async fn update(&self, archive: &Archive, end: u64) -> Result<()> {
        let mut files = self.files(archive).await?;
        let reach = file::cover(&files).last().map_or(0, |file| file.through);
        let (mut names, mut entries) = (archive.manifests_above(reach).await?, Vec::new());
        names.retain(|name| sequence(name) < end);
        for (at, name) in names.iter().enumerate() {
            let stored = Stored::open(archive, name).await?;
            self.note_roots(&stored, &mut entries).await?;
            let next = names.get(at + 1).map(sequence);
            if next.is_none_or(|next| entries.len() > MOST_NEW && next > sequence(name)) {
                let cover = file::cover(&files);
                files.push(self.extend(archive, cover, std::mem::take(&mut entries), sequence(name)).await?);
            }
        }
        let cover = file::cover(&files);
        let reach = cover.last().map_or(0, |file| file.through);
        files.retain(|old| old.through <= reach && cover.iter().all(|kept| kept.file.path != old.file.path));
        archive.remove_all(files.into_iter().map(|old| old.file.path).collect()).await
    }

    async fn note_roots(&self, stored: &Stored<'_>, entries: &mut Vec<Entry>) -> Result<()> {
        let root = stored.tree().root();
        let Some(positions) = self.positions(root) else { return Ok(()) };
        let (columns, segment) = (
            root.columns_at(&positions),
            file::number_of(&stored.segment).context("a segment has a number")?,
        );
        let note = |Root { cells, family, month, .. }: Root<'_>| {
            if let Some(term) = term_of_cells(&columns, cells) {
                Entry::add(entries, term, segment, family, month);
            }
        };
        stored.scan_roots(&positions, |_| true, note).await
    }

    /// Publishes one file of the new entries and of the cover's last few files.
    async fn extend(
        &self,
        archive: &Archive,
        mut cover: Vec<IndexFile>,
        mut entries: Vec<Entry>,
        through: u64,
    ) -> Result<IndexFile> {
        let (mut after, mut count) = (cover.last().map_or(0, |file| file.through), entries.len() as u64);
        let mut merged = Vec::new();
        while let Some(old) =
            cover.pop_if(|old| old.file.rows <= FEW.max(count * 2) && old.file.rows + count <= MOST_MERGED)
        {
            match archive.fetch_published(&old.file).await {
                // Without it, the next update starts from its first segment.
                Err(error) if is_damage(&error) => {
                    return archive.store.remove(&old.file.path).await.and(Err(error));
                }
                contents => merged.push(contents?),
            }
            (after, count) = (after.min(old.after), count + old.file.rows);
        }
        let folder = self.folder();
        let write = move || {
            entries.sort_unstable();
            let mut sources: Vec<Box<dyn Iterator<Item = Result<Entry>>>> =
                vec![Box::new(entries.into_iter().map(Ok))];
            for contents in merged {
                sources.push(Box::new(file::entries(contents)?));
            }
            let in_order = sources.into_iter().kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok());
            IndexFile::write(&folder, (after, through), in_order)
        };
        let (new, contents) = spawn_blocking(write).await??;
        // By way of staging, so that no search can meet a file that was stored wrongly.
        let staging = segment_id(0);
        let published = async {
            archive.stage_as_named(&staging, &new.file, &contents).await?;
            archive.fetch_staged(&staging, &new.file).await?;
            archive.copy_intact(&staged_key(&staging, &new.file), &new.file.path, &new.file).await
        };
        let published = published.await;
        archive.clear_staging(&staging).await?;
        published.map(|()| new)
    }
}
