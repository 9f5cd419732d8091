//! The archive on a store: its Parquet files, its manifests and where each lives. See docs/format.md.

mod archive;
mod batch;
mod batches;
mod bundle;
mod names;
mod objects;
pub mod packing;
mod ranged;
mod reader;
mod stored;
mod writer;

pub use archive::{Archive, DELETING, FILES_AT_ONCE, STAGING, restoring_key, staged_key};
pub use batch::{EXACT_COLUMN, FAMILY_COLUMN, FamilyRows};
pub use batches::{Batch, Batches};
pub use bundle::Joiner;
pub use names::{MONTH, ManifestName, Month, YEAR, escaped, file_name, segment_id, sequence_of, shard_of};
pub use objects::Place;
pub use ranged::{Part, RemoteFile};
pub use reader::{FileReader, check_rows, checksum};
pub use stored::{Root, Stored};
pub use writer::{FileSet, Written};

use drumlin_proto::Slice;
use itertools::Itertools;

pub const FORMAT_VERSION: u32 = 1;

/// Rows, each given by its file and its number there, in as few slices as may be.
pub fn slices(places: impl Iterator<Item = (u32, u64)>) -> Vec<Slice> {
    let mut slices = Vec::<Slice>::new();
    for (file, row) in places.sorted() {
        match slices.last_mut() {
            Some(last) if last.file == file && last.first_row + last.rows == row => last.rows += 1,
            _ => slices.push(Slice { file, first_row: row, rows: 1 }),
        }
    }
    slices
}

/// The file and row number of each row in the slices.
pub fn places(slices: &[Slice]) -> impl Iterator<Item = (u32, u64)> {
    slices
        .iter()
        .flat_map(|slice| (slice.first_row..slice.first_row + slice.rows).map(|row| (slice.file, row)))
}
