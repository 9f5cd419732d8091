//! Records in the archive, newest first.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::live::Live;
use super::{FoundIn, MOST_RECORDS, Record, Wanted, too_many};
use crate::family::by_family;
use crate::fault::is_damage;
use crate::format::{Archive, ManifestName, Month, Root, Stored, sequence_of};
use crate::index::are_named;

const SEGMENTS_AT_ONCE: usize = 8;

/// Those in the segments that the index reaches, and the last of those segments' number.
pub(super) async fn indexed(archive: &Archive, wanted: &Wanted) -> Result<(Vec<Record>, u64)> {
    let (candidates, reach) = wanted.index.search(archive, &wanted.values).await?;
    if candidates.values().map(BTreeSet::len).sum::<usize>() > MOST_RECORDS {
        return Err(too_many().into());
    }
    let read = |(segment, families): (String, _)| async move {
        let stored = Stored::new(archive, &segment, archive.newest_manifest(&segment).await?)?;
        wanted.read(&stored, &families).await
    };
    let newest_first = candidates.into_iter().rev().collect_vec();
    Ok((stream::iter(newest_first).map(read).buffered(SEGMENTS_AT_ONCE).try_concat().await?, reach))
}

/// Those in later segments, settled or not.
pub(super) async fn recent(
    archive: &Archive,
    mut live: Option<&mut Live>,
    wanted: &Wanted,
    reach: u64,
) -> Result<Vec<Record>> {
    let (mut records, mut read, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    let staged = archive.staged_segments().await?.into_iter().rev();
    let staged = staged.filter(|(segment, is_deleting)| *is_deleting && sequence_of(segment) > Some(reach));
    for (segment, _) in staged.collect_vec() {
        match wanted.deleted_into(archive, live.as_deref_mut(), &segment).await {
            Err(error) if is_damage(&error) => unreadable.push((segment, error)),
            found => {
                records.extend(found?);
                read.push(segment);
            }
        }
    }
    let mut sealed = archive.manifests_above(reach).await?;
    // Staged files are cleared once their segment is sealed.
    let is_lost = |(segment, _): &(String, _)| sealed.iter().all(|name| name.segment != *segment);
    if let Some((_, error)) = unreadable.into_iter().find(is_lost) {
        return Err(error);
    }
    sealed.retain(|name| !read.contains(&name.segment));
    sealed.reverse();
    let search = |name: ManifestName| async move {
        let stored = Stored::open(archive, &name).await?;
        let roots = wanted.roots_in(&stored).await?;
        wanted.read(&stored, &roots.into_iter().map(|(_, family)| family).collect()).await
    };
    records.extend(stream::iter(sealed).map(search).buffered(SEGMENTS_AT_ONCE).try_concat().await?);
    Ok(records)
}

impl Wanted {
    /// Only the ledger knows which of a staged segment's rows have left. Without it, this may be their only copy.
    async fn deleted_into(
        &self,
        archive: &Archive,
        live: Option<&mut Live>,
        segment: &str,
    ) -> Result<Vec<Record>> {
        let stored = Stored::new(archive, segment, archive.deleting(segment).await?)?;
        let mut roots = self.roots_in(&stored).await?;
        if !roots.is_empty()
            && let Some(live) = live
            && let Some(entries) = live.entries(segment).await?
        {
            let moved = entries.iter().flat_map(|entry| &entry.moved).collect_vec();
            roots.retain(|&((file, row), _)| {
                moved.iter().any(|slice| {
                    slice.file == file && (slice.first_row..slice.first_row + slice.rows).contains(&row)
                })
            });
        }
        self.read(&stored, &roots.into_iter().map(|(_, family)| family).collect()).await
    }

    /// The place and the family of each root that has the values, by a look at them all.
    pub async fn roots_in(&self, stored: &Stored<'_>) -> Result<Vec<((u32, u64), (Month, i64))>> {
        let (root, mut found) = (stored.tree().root(), Vec::new());
        let Some(positions) = self.index.positions(root) else { return Ok(found) };
        let columns = root.columns_at(&positions);
        let keep = |Root { cells, family, month, place }: Root<'_>| {
            found.extend(are_named(&columns, cells, &self.values).then_some((place, (month, family))));
        };
        stored.scan_roots(&positions, |_| true, keep).await?;
        if found.len() > MOST_RECORDS { Err(too_many().into()) } else { Ok(found) }
    }

    async fn read(&self, stored: &Stored<'_>, families: &BTreeSet<(Month, i64)>) -> Result<Vec<Record>> {
        let tables = stored.read_families(families).await?;
        Ok(by_family(&tables)
            .flat_map(|(_, members)| self.records_in(stored.tree(), members, FoundIn::Archive))
            .collect())
    }
}
