//! Files a chunk's families by table and month, and notes each row's hash for the delete.

use std::sync::Arc;

use anyhow::Result;
use drumlin_proto::{Key, KeyRange, Page, Slice};
use itertools::Itertools;

use super::bundling::Scatter;
use super::copy::Chunk;
use crate::family::{Families, Family};
use crate::format::{FileSet, Written};
use crate::pacer::weight;
use crate::tree::Target;

const PAGE_WEIGHT: u64 = 128;
/// Scanning past this many roots is about as much work as deleting one row.
const SCANNED_A_ROW: u64 = 16;

pub(super) struct Packer {
    target: Arc<Target>,
    files: FileSet,
    /// A shelf has no folders, and takes one file for each table.
    by_month: bool,
    pub scatter: Scatter,
    pages: Vec<Page>,
    families: u64,
    /// The page being filled: for each of its files, the slice and its hashes.
    open: Vec<(Slice, Vec<u8>)>,
    open_roots: u64,
}

impl Packer {
    pub fn new(target: Arc<Target>, by_month: bool) -> Self {
        Self {
            by_month,
            files: FileSet::new(target.tree.tables.clone()),
            target,
            scatter: Scatter::default(),
            pages: Vec::new(),
            families: 0,
            open: Vec::new(),
            open_roots: 0,
        }
    }

    pub fn files(&self) -> usize {
        self.files.count()
    }

    pub fn pack(&mut self, Chunk { range, scanned, families }: Chunk) -> Result<()> {
        let target = self.target.clone();
        let key_of = |family: &Family| {
            let root = families.row(&families.members(family)[0]);
            target.spell_key(target.shapes[0].key_positions.iter().map(|&position| root.cell(position)))
        };
        let leaving = families.families.iter().filter(|family| family.stay.is_none()).collect_vec();
        let scanning = scanned / SCANNED_A_ROW / leaving.len().max(1) as u64;
        let (mut after, mut page_weight) = (range.after, 0);
        for (index, family) in leaving.iter().enumerate() {
            self.add(&families, family)?;
            page_weight += weight(families.members(family).len(), family.bytes) + scanning;
            let through = match leaving.get(index + 1) {
                None => range.through.clone(),
                // Rows of different partitions can share a place, and a page cannot end between them.
                Some(next) if page_weight >= PAGE_WEIGHT && key_of(next) != key_of(family) => {
                    Some(key_of(family))
                }
                Some(_) => continue,
            };
            self.close_page(
                std::mem::replace(&mut after, through.clone()),
                through,
                std::mem::take(&mut page_weight),
            );
        }
        Ok(())
    }

    fn add(&mut self, families: &Families, family: &Family) -> Result<()> {
        let members = families.members(family);
        let selection = &self.target.selection;
        let month =
            if self.by_month { selection.month_of(families.row(&members[0])) } else { selection.run_month };
        self.scatter.note(month);
        for member in members {
            let file = self.files.file_for(member.table, month);
            let row = self.target.shapes[member.table].archived(families.row(member));
            let first_row = self.files.append(file, row, member.hash, self.families as i64)?;
            let index = self.open.iter().position(|(slice, _)| slice.file == file).unwrap_or_else(|| {
                self.open.push((Slice { file, first_row, rows: 0 }, Vec::new()));
                self.open.len() - 1
            });
            let (slice, hashes) = &mut self.open[index];
            slice.rows += 1;
            hashes.extend(member.hash.to_be_bytes());
            self.open_roots += u64::from(member.table == 0);
        }
        self.families += 1;
        Ok(())
    }

    fn close_page(&mut self, after: Option<Key>, through: Option<Key>, weight: u64) {
        let (slices, hashes): (_, Vec<_>) = self.open.drain(..).unzip();
        let roots = std::mem::take(&mut self.open_roots);
        self.pages.push(Page {
            range: Some(KeyRange { after, through }),
            slices,
            hashes: hashes.concat(),
            weight,
            roots,
        });
    }

    /// The files, the pages, and the number of families.
    pub fn finish(self) -> Result<(Vec<Written>, Vec<Page>, u64)> {
        Ok((self.files.finish()?, self.pages, self.families))
    }
}

pub(super) fn hashes(page: &Page) -> impl Iterator<Item = u128> {
    page.hashes.as_chunks().0.iter().map(|bytes| u128::from_be_bytes(*bytes))
}
