//! Where the files of a segment are when they are published in bundles: first loose, then inside one.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use drumlin_proto::{Bundle, DataFile, Member, Packing};
use itertools::Itertools;
use tokio::sync::OnceCell;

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

/// With the slash after it.
pub fn month_folder(file: &DataFile) -> &str {
    file.path.trim_end_matches(file_name(&file.path))
}

/// What a manifest calls the member.
pub fn member_path(bundle: &Bundle, member: &Member) -> String {
    format!("{}{}", month_folder(bundle.file()), member.name)
}

/// In the order to look in, since it may move meanwhile. `offset` picks a member.
pub fn places_of(batch: u64, bundle: &Bundle, offset: Option<u64>) -> Vec<Place> {
    let (path, unpublished) = (&bundle.file().path, unpublished_key(batch, bundle.generation, bundle.file()));
    [path, &unpublished, path].map(|key| Place { key: key.clone(), offset }).into()
}

fn packing_key(batch: u64, generation: u32) -> String {
    format!("{PACKINGS}{batch}/{generation:06}.json")
}

/// A packing, in which a member is found by its name.
pub(super) struct Members {
    packing: Packing,
    /// The number of each one's bundle, and its own there.
    places: HashMap<String, (usize, usize)>,
}

impl Members {
    pub fn new(packing: Packing) -> Self {
        let places = packing.bundles.iter().enumerate().flat_map(|(number, bundle)| {
            bundle.members.iter().enumerate().map(move |(at, member)| (member.name.clone(), (number, at)))
        });
        Self { places: places.collect(), packing }
    }

    pub fn find(&self, file: &DataFile) -> Option<(&Bundle, &Member)> {
        let (number, at) = *self.places.get(file_name(&file.path))?;
        let bundle = &self.packing.bundles[number];
        Some((bundle, &bundle.members[at]))
    }
}

/// Read when one of its batch's segments first needs it.
pub(super) type SharedPacking = Arc<OnceCell<Members>>;

/// Lets segments that are opened in their order share each batch's packing. It may be out of date.
#[derive(Clone, Default)]
pub struct LastPacking(Arc<Mutex<(u64, SharedPacking)>>);

impl LastPacking {
    pub(super) fn of(&self, batch: u64) -> SharedPacking {
        let mut last = self.0.lock().expect("no panic under this lock");
        if last.0 != batch {
            *last = (batch, SharedPacking::default());
        }
        last.1.clone()
    }

    pub(super) fn forget(&self) {
        self.0.lock().expect("no panic under this lock").1 = SharedPacking::default();
    }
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
