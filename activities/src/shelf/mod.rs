//! Destinations that keep rows in a form of their own: archive tables, or documents.
//!
//! Such a database also serves as the job's store, so segments are staged, sealed and indexed as they are in S3.
//! Only publishing differs: it puts a staged segment's families on the shelf, in place of copying its files.

mod mongo;
mod publish;
mod sql;

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use drumlin_proto::{Counts, Manifest, Tree};

use crate::format::{FamilyRows, Stored};
pub use mongo::{MOST_ROW_BYTES, Mongo, MongoAddress};
pub use publish::{publish, rehearse};
pub use sql::{SqlTables, archive_name, is_archive_table, is_settled};

/// What each row or document says of where it belongs.
const JOB: &str = "drumlin_job";
const SEGMENT: &str = "drumlin_segment";
const RECORD: &str = "drumlin_record";
/// Holds manifests, indexes and staged files, in parts of this size.
const OBJECTS: &str = "drumlin_objects";
const PART_BYTES: u64 = 256 << 10;

/// One transaction's worth of rows. As documents they take ten times their size, in each lane.
pub const LOT_WEIGHT: u64 = 2_000;

/// Whole families of one segment: for each of its tables, their rows in the order of the families.
pub type Lot = Vec<FamilyRows>;

/// Whatever a call has acknowledged survives a crash, and any call may be repeated.
#[async_trait]
pub trait Shelf: Send + Sync {
    /// Why the rows of the manifest's tree cannot be kept as they are, each with the fix. Changes nothing.
    async fn refusals(&self, manifest: &Manifest) -> Result<Vec<String>>;
    /// Creates what the manifest's rows need.
    async fn prepare(&self, manifest: &Manifest) -> Result<()>;
    /// Stores the lot where no reader sees it, and returns it as it reads back.
    async fn rehearse(&self, stored: &Stored<'_>, lot: &Lot) -> Result<Lot>;
    /// Does nothing once the object `staged` is gone, so that an old attempt does not undo a restore.
    async fn put(&self, stored: &Stored<'_>, lot: &Lot, staged: &str) -> Result<()>;
    async fn read(&self, stored: &Stored<'_>, families: &[i64]) -> Result<Lot>;
    async fn remove(&self, stored: &Stored<'_>, families: &[i64]) -> Result<()>;
    /// For each table of the manifest's tree, the table or collection that its rows are in.
    fn places(&self, manifest: &Manifest) -> Vec<String>;
    /// The segments that have rows in one of those, whatever their job.
    async fn segments(&self, place: &str) -> Result<Vec<String>>;
    /// A segment's rows there, by their job and shard.
    async fn count(&self, place: &str, segment: &str) -> Result<Counts>;
}

fn empty_lot(tree: &Tree) -> Lot {
    tree.tables.iter().map(|_| FamilyRows::default()).collect()
}

/// Every family has a root.
fn families_in(lot: &Lot) -> Vec<i64> {
    let mut families = lot[0].families.clone();
    families.dedup();
    families
}

/// The numbers of the parts that hold a range of an object's bytes.
fn parts_with(range: &Range<u64>) -> RangeInclusive<u64> {
    range.start / PART_BYTES..=(range.end - 1) / PART_BYTES
}

/// What those parts have of the range.
fn cut_to(range: &Range<u64>, parts: Vec<u8>) -> Bytes {
    let start = range.start % PART_BYTES;
    let [start, end] = [start, start + range.end - range.start].map(|at| parts.len().min(at as usize));
    Bytes::from(parts).slice(start..end)
}
