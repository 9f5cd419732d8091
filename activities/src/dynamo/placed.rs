//! The items in a segment's files, each with its place there.

use std::fs::File;

use anyhow::Result;
use drumlin_proto::{DataFile, Manifest};

use super::item::Item;
use super::layout;
use super::write::units_to_write;
use crate::format::Batches;

/// An item, and its file and row.
pub type Placed = ((u32, u64), Item);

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
        Ok(Self { batches: Batches::verified(manifest, chosen, fetch).await?, left: 0..manifest.families })
    }

    /// Items that take about so many units to write. None only at the end.
    pub async fn next(&mut self, mut units: u64) -> Result<Vec<Placed>> {
        let mut items = Vec::new();
        while units > 0 && !self.left.is_empty() {
            let batch = self.batches.next(self.left.clone(), units).await?;
            self.left.start = batch.families.end;
            for (origin, row) in batch.origins[0].iter().zip(batch.rows[0].iter()) {
                let item = layout::item(row)?;
                units = units.saturating_sub(units_to_write(Some(&item)) as u64);
                items.push(((origin.file, origin.row), item));
            }
        }
        Ok(items)
    }
}
