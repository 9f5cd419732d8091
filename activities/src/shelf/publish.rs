//! Moves a segment's families from its staged files onto a shelf, and proves that they read back.

use anyhow::{Context, Result};
use drumlin_proto::{DataFile, FaultKind};
use itertools::Itertools;

use super::{LOT_WEIGHT, Lot, Shelf, families_in};
use crate::failpoint;
use crate::fault::{Setback, is_damage, setback};
use crate::format::{Batches, Stored, staged_key};
use crate::rows::Digest;

struct StagedLots {
    batches: Batches,
    left: std::ops::Range<u64>,
}

impl StagedLots {
    async fn open(stored: &Stored<'_>) -> Result<Self> {
        let families = stored.manifest.families;
        let fetch = |file: DataFile| async move { stored.archive.fetch_staged(&stored.segment, &file).await };
        let batches = Batches::open(&stored.manifest, vec![true; families as usize], fetch).await?;
        Ok(Self { batches, left: 0..families })
    }

    async fn next(&mut self) -> Result<Option<Lot>> {
        let batch = self.batches.next(self.left.clone(), LOT_WEIGHT).await?;
        self.left.start = batch.families.end;
        Ok(Some(batch.into_tables()).filter(|lot| !lot[0].families.is_empty()))
    }
}

/// Fails unless each table's rows read back the same, and in the same families.
fn ensure_kept(stored: &Stored<'_>, given: &Lot, read: &Lot, consequence: &str) -> Result<()> {
    for ((table, given), read) in stored.tree().tables.iter().zip(given).zip(read) {
        let [given, read] = [given, read]
            .map(|rows| rows.iter().map(|(row, family)| row.hash(family as usize)).collect::<Digest>());
        if given != read {
            return Err(not_kept(stored, &format!("rows of {} read back changed", table.label), consequence));
        }
    }
    Ok(())
}

fn not_kept(stored: &Stored<'_>, how: &str, consequence: &str) -> anyhow::Error {
    let advice = "look for a narrower column, a constraint or a trigger there";
    let location = &stored.archive.store.address;
    FaultKind::Unsafe
        .because(format!("{location} does not keep the rows ({how}), {consequence}; {advice}"))
        .into()
}

/// Before any row is deleted, shows that the shelf keeps each of them exactly.
pub async fn rehearse(shelf: &dyn Shelf, stored: &Stored<'_>) -> Result<()> {
    const CONSEQUENCE: &str = "so none of them was deleted";
    shelf.prepare(&stored.manifest).await?;
    let mut lots = StagedLots::open(stored).await?;
    while let Some(lot) = lots.next().await? {
        let read = shelf.rehearse(stored, &lot).await;
        if let Some(Setback::Conflict(how)) = read.as_ref().err().and_then(setback) {
            return Err(not_kept(stored, how, CONSEQUENCE));
        }
        ensure_kept(stored, &lot, &read?, CONSEQUENCE)?;
    }
    Ok(())
}

/// Makes the shelf hold the families of a sealed manifest, and none that have been restored.
pub async fn publish(shelf: &dyn Shelf, stored: &Stored<'_>) -> Result<()> {
    let put = put_if_staged(shelf, stored).await;
    // The newest, in case this attempt was frozen while a restore came and went.
    let restored = stored.archive.newest_manifest(&stored.segment).await?.restored;
    let families =
        restored.iter().flat_map(|range| range.first as i64..range.end as i64).sorted().dedup().collect_vec();
    for families in families.chunks(stored.families_a_lot()) {
        shelf.remove(stored, families).await?;
    }
    put
}

async fn put_if_staged(shelf: &dyn Shelf, stored: &Stored<'_>) -> Result<()> {
    // A restore adds nothing, and a segment loses its mark only once it is published.
    let is_restore = stored.manifest.sealed_by != stored.segment;
    if is_restore || stored.archive.staged_segments().await?.get(&stored.segment) != Some(&true) {
        return Ok(());
    }
    match put_staged(shelf, stored).await {
        // Another attempt has cleared the files away, if all is well.
        Err(error) if is_damage(&error) => {
            for file in &stored.manifest.files {
                stored.fetch(file).await.with_context(|| error.to_string())?;
            }
            Ok(())
        }
        result => result,
    }
}

async fn put_staged(shelf: &dyn Shelf, stored: &Stored<'_>) -> Result<()> {
    let Some(staged) = stored.manifest.files.first().map(|file| staged_key(&stored.segment, file)) else {
        return Ok(());
    };
    shelf.prepare(&stored.manifest).await?;
    let mut lots = StagedLots::open(stored).await?;
    while let Some(lot) = lots.next().await? {
        shelf.put(stored, &lot, &staged).await?;
        failpoint::hit("shelf.put").await?;
        ensure_kept(
            stored,
            &lot,
            &shelf.read(stored, &families_in(&lot)).await?,
            "which stay staged until it does",
        )?;
    }
    Ok(())
}
