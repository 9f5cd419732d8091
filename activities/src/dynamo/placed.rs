//! The items in a segment's files, each with its place there.

use std::fs::File;

use anyhow::{Context, Result};
use drumlin_proto::{DataFile, Manifest, Slice};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::item::Item;
use super::layout;
use super::write::units_to_write;
use crate::format::{Batches, FILES_AT_ONCE, add_to_slices, check_rows};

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

pub fn slices(places: impl Iterator<Item = (u32, u64)>) -> Vec<Slice> {
    let mut slices = Vec::new();
    places.sorted().for_each(|(file, row)| add_to_slices(&mut slices, file, row));
    slices
}
