//! Where the files of a segment are when they are published in bundles: first loose, then inside one.

use std::collections::BTreeMap;

use anyhow::Result;
use drumlin_proto::{Bundle, DataFile, Member, Packing};
use itertools::Itertools;

use super::names::{file_name, sequence_of};
use super::{Archive, Place};

const PACKINGS: &str = "_drumlin/bundles/";
pub const LOOSE: &str = "_drumlin/loose/";
/// A bundle has members from one batch of this many segment numbers.
pub const BATCH: u64 = 32;

pub fn batch_of(segment: &str) -> u64 {
    sequence_of(segment).unwrap_or_default().saturating_sub(1) / BATCH
}

/// A file that waits for its bundle, or a mark that the segment has lost one.
pub fn loose_key(segment: &str, name: &str) -> String {
    format!("{LOOSE}{}/{segment}/{}", batch_of(segment), file_name(name))
}

/// Where a bundle is until the packing that names it has been sealed and published.
pub fn unpublished_key(batch: u64, generation: u32, bundle: &DataFile) -> String {
    format!("{LOOSE}{batch}/{generation}/{}", file_name(&bundle.path))
}

/// What a manifest calls the member.
pub fn member_path(bundle: &Bundle, member: &Member) -> String {
    let path = &bundle.file().path;
    format!("{}{}", path.trim_end_matches(file_name(path)), member.name)
}

/// In the order to look in, since it may move meanwhile. `offset` picks a member.
pub fn places_of(batch: u64, bundle: &Bundle, offset: Option<u64>) -> Vec<Place> {
    let (path, unpublished) = (&bundle.file().path, unpublished_key(batch, bundle.generation, bundle.file()));
    [path, &unpublished, path].map(|key| Place { key: key.clone(), offset }).into()
}

fn packing_key(batch: u64, generation: u32) -> String {
    format!("{PACKINGS}{batch}/{generation:06}.json")
}

impl Archive {
    /// The newest intact generation; 0, with no bundle, until one is sealed. Nothing is removed for the sake of
    /// one that was written damaged, so it is simply sealed again.
    pub async fn packing(&self, batch: u64) -> Result<Packing> {
        let names = self.store.list(&format!("{PACKINGS}{batch}/")).await?;
        let generations = names.iter().rev().filter_map(|name| name.split('.').next()?.parse().ok());
        for generation in generations.dedup().collect_vec() {
            if let Ok(packing) = self.find_document(&packing_key(batch, generation)).await? {
                return Ok(packing);
            }
        }
        Ok(Packing { batch, ..Packing::default() })
    }

    /// The first of a generation wins.
    pub async fn seal_packing(&self, packing: &Packing) -> Result<()> {
        self.create_document(&packing_key(packing.batch, packing.generation), packing).await.map(drop)
    }

    pub async fn packed_batches(&self) -> Result<Vec<u64>> {
        Ok(by_batch(self.store.list(PACKINGS).await?).into_keys().collect())
    }

    /// The batches that are to be packed anew, each with the names in its folder.
    pub async fn loose_batches(&self) -> Result<BTreeMap<u64, Vec<String>>> {
        Ok(by_batch(self.store.list(LOOSE).await?))
    }
}

fn by_batch(keys: Vec<String>) -> BTreeMap<u64, Vec<String>> {
    let split = |key: &String| {
        let (batch, name) = key.split_once('/')?;
        Some((batch.parse().ok()?, name.to_owned()))
    };
    keys.iter().filter_map(split).into_group_map().into_iter().collect()
}
