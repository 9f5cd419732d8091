//! Says which segments may hold a value, so that a look-up reads neither every manifest nor every footer.
//!
//! An index is a few sorted Parquet files, each for a range of segments, from the first one on. It is only a
//! short cut: a segment that it does not reach yet is searched directly.

mod file;
mod update;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use drumlin_proto::{Column, Table};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use crate::format::{Archive, Month};
use crate::rows::Row;
use crate::value::{canonical, is_named, plain, whole};
use file::IndexFile;
pub use update::{update, update_below, update_if_possible};

const FOLDER: &str = "_drumlin/index/";
const FILES_AT_ONCE: usize = 32;

/// What root rows are looked up by.
#[derive(Clone, PartialEq)]
pub enum Index {
    Key,
    Column(String),
}

/// By segment, the families that may hold a value, each with its month.
pub type Candidates = BTreeMap<String, BTreeSet<(Month, i64)>>;

impl Index {
    /// Where its cells are in a root row. `None` if the table has no key, or not that column.
    pub fn positions(&self, root: &Table) -> Option<Vec<usize>> {
        let names = match self {
            Self::Key => root.record_key(),
            Self::Column(name) => std::slice::from_ref(name),
        };
        names.iter().map(|name| root.position(name)).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
    }

    /// A column's name may hold anything, so it is hashed.
    fn folder(&self) -> String {
        match self {
            Self::Key => format!("{FOLDER}key/"),
            Self::Column(name) => format!("{FOLDER}{:016x}/", xxh3_64(name.as_bytes())),
        }
    }

    /// The candidates for `values`, and the number of the last segment that the index reaches.
    pub async fn search(&self, archive: &Archive, values: &[String]) -> Result<(Candidates, u64)> {
        let (cover, term) = (file::cover(&self.files(archive).await?), term_of(values));
        let reach = cover.last().map_or(0, |file| file.through);
        let search = |file: IndexFile| async move { file.search(archive, term).await };
        let found: Vec<_> = stream::iter(cover).map(search).buffered(FILES_AT_ONCE).try_collect().await?;
        let mut candidates = Candidates::new();
        for (segment, month, family) in found.into_iter().flatten() {
            candidates.entry(segment).or_default().insert((month, family));
        }
        Ok((candidates, reach))
    }

    async fn files(&self, archive: &Archive) -> Result<Vec<IndexFile>> {
        let folder = self.folder();
        let listed = archive.store.sizes(&folder, "").await?;
        Ok(listed
            .into_iter()
            .filter_map(|(name, bytes)| IndexFile::parse(format!("{folder}{name}"), bytes))
            .collect())
    }
}

/// Whether a row's cells are the values that a person typed.
pub fn are_named(columns: &[Column], cells: Row<'_>, values: &[String]) -> bool {
    let mut cells = columns.iter().zip(cells.cells()).zip(values);
    columns.len() == values.len()
        && cells.all(|((column, cell), typed)| cell.is_some_and(|cell| is_named(column, cell, typed)))
}

/// What an index is sorted by: a whole number itself, so that serial keys take almost no room, and else a hash.
fn term_of(values: &[String]) -> i64 {
    let text = values.iter().map(|value| canonical(value)).join("\0");
    text.parse().unwrap_or_else(|_| xxh3_64(text.as_bytes()) as i64)
}

/// `None` if a cell is NULL.
fn term_of_cells(columns: &[Column], cells: Row<'_>) -> Option<i64> {
    if let [column] = columns
        && let Some(number) = whole(column, cells.cell(0)?)
    {
        return Some(number);
    }
    let values = columns.iter().zip(cells.cells()).map(|(column, cell)| Some(plain(column, cell?)));
    Some(term_of(&values.collect::<Option<Vec<_>>>()?))
}

/// Each index file that is not as it was written.
pub async fn problems(archive: &Archive) -> Result<Vec<anyhow::Error>> {
    let mut problems = Vec::new();
    for (name, bytes) in archive.store.sizes(FOLDER, "").await? {
        let Some(IndexFile { file, .. }) = IndexFile::parse(format!("{FOLDER}{name}"), bytes) else {
            continue;
        };
        // One that is gone has been merged meanwhile.
        if let Err(error) = archive.fetch_published(&file).await
            && archive.store.get(&file.path).await?.is_some()
        {
            problems.push(error.context("remove this index file, and the next run writes it again"));
        }
    }
    Ok(problems)
}
