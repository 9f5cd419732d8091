//! Counts the rows in archive tables and collections against their manifests.

use std::collections::BTreeMap;

use anyhow::Result;
use drumlin_proto::{Counts, add_counts};
use tokio::sync::Mutex;

use super::Audit;
use crate::format::{Archive, ManifestName, Stored};
use crate::job::Job;
use crate::shelf::Shelf;

/// The rows on one shelf: by table or collection, by owner, and by segment. Shards that share a place count it once.
#[derive(Default)]
pub(super) struct Inventory(Mutex<BTreeMap<String, BTreeMap<String, Counts>>>);

impl Inventory {
    async fn take(&self, shelf: &dyn Shelf, place: &str, owner: &str) -> Result<Counts> {
        let mut places = self.0.lock().await;
        if !places.contains_key(place) {
            let mut owners = BTreeMap::<_, Counts>::new();
            for segment in shelf.segments(place).await? {
                for (owner, rows) in shelf.count(place, &segment).await? {
                    owners.entry(owner).or_default().insert(segment.clone(), rows);
                }
            }
            places.insert(place.to_owned(), owners);
        }
        Ok(places.get_mut(place).and_then(|owners| owners.remove(owner)).unwrap_or_default())
    }
}

pub(super) struct Shelved<'a> {
    job: &'a Job,
    archive: &'a Archive,
    inventory: &'a Inventory,
    /// The job's rows that no manifest has been found for yet: by table or collection, and by segment.
    unclaimed: BTreeMap<String, Counts>,
}

impl<'a> Shelved<'a> {
    pub fn new(job: &'a Job, archive: &'a Archive, inventory: &'a Inventory) -> Self {
        Self { job, archive, inventory, unclaimed: BTreeMap::new() }
    }

    /// Whether each table or collection has as many rows of the segment as its manifest says.
    pub async fn count(&mut self, stored: &Stored<'_>, is_settling: bool, audit: &mut Audit) -> Result<bool> {
        let Some(shelf) = self.archive.shelf.as_deref() else { return Ok(true) };
        let (places, segment, owner) = (shelf.places(&stored.manifest), &stored.segment, self.job.owner());
        let mut expected = Counts::from_iter(places.iter().map(|place| (place.clone(), 0)));
        add_counts(
            &mut expected,
            stored.manifest.files.iter().map(|file| (places[file.table as usize].clone(), file.rows)),
        );
        let mut is_whole = true;
        for (place, rows) in expected {
            if !self.unclaimed.contains_key(&place) {
                self.unclaimed.insert(place.clone(), self.inventory.take(shelf, &place, &owner).await?);
            }
            let mut found =
                self.unclaimed.get_mut(&place).and_then(|counts| counts.remove(segment)).unwrap_or(0);
            if found != rows {
                // The inventory may be older than the manifest.
                found = shelf.count(&place, segment).await?.remove(&owner).unwrap_or(0);
            }
            is_whole &= found == rows;
            if found < rows && self.job.archiving.is_drained && !is_settling {
                audit.moved_on += rows - found;
            } else if found != rows && !is_settling {
                let address = &self.archive.store.address;
                audit.problems.push(format!(
                    "{address}: {place} has {found} rows of segment {segment}, and not {rows}"
                ));
            }
        }
        Ok(is_whole)
    }

    /// Once every manifest has been counted.
    pub async fn strays(self) -> Result<Vec<String>> {
        let (address, mut problems) = (&self.archive.store.address, Vec::new());
        for (place, counts) in self.unclaimed {
            for (segment, rows) in counts {
                // Unless it has been sealed since the listing.
                if self.archive.intact_manifest(&ManifestName::sealed_by(&segment, "")).await?.is_none() {
                    problems.push(format!(
                        "{address}: {place} has {rows} rows of segment {segment}, which is in no manifest"
                    ));
                }
            }
        }
        Ok(problems)
    }
}
