//! Rows as bytes, and their digests.
//!
//! A row is its cells in order, each a big-endian 32-bit length (-1 for NULL) and then its bytes.
//! That is how PostgreSQL sends rows, so they are hashed as they arrive.

use xxhash_rust::xxh3::xxh3_128_with_seed;

pub type Cell<'a> = Option<&'a [u8]>;

#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a [u8]);

impl<'a> Row<'a> {
    pub fn cells(self) -> Cells<'a> {
        Cells(self.0)
    }

    pub fn cell(self, position: usize) -> Cell<'a> {
        self.cells().nth(position).flatten()
    }

    /// The first `count` cells, and the rest.
    pub fn split(self, count: usize) -> (Row<'a>, Row<'a>) {
        let mut cells = self.cells();
        cells.by_ref().take(count).for_each(drop);
        (Row(&self.0[..self.0.len() - cells.0.len()]), Row(cells.0))
    }

    /// Seeded with the table's place in the tree, so that equal rows of two tables differ.
    pub fn hash(self, table: usize) -> u128 {
        xxh3_128_with_seed(self.0, table as u64)
    }
}

pub struct Cells<'a>(&'a [u8]);

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        let (length, rest) = self.0.split_first_chunk()?;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let (cell, rest) = rest.split_at_checked(length.unwrap_or(0))?;
        self.0 = rest;
        Some(length.map(|_| cell))
    }
}

pub fn write_cell(out: &mut Vec<u8>, cell: Cell<'_>) {
    out.extend(cell.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
    out.extend_from_slice(cell.unwrap_or_default());
}

/// Rows are kept in blocks of one size, which the allocator reuses; one growing buffer would be copied and wasted.
const BLOCK_BYTES: usize = 64 << 10;
/// A block with less room than this is full.
const SPARE_BYTES: usize = 4 << 10;

#[derive(Clone, Default)]
pub struct Rows {
    full_blocks: Vec<Vec<u8>>,
    full_bytes: usize,
    data: Vec<u8>,
    /// Each row's block, and where in it the row ends.
    ends: Vec<(u32, u32)>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.full_bytes + self.data.len()
    }

    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        let (block, end) = self.ends[index];
        let previous = self.ends[..index].last().filter(|(previous, _)| *previous == block);
        let data = self.full_blocks.get(block as usize).unwrap_or(&self.data);
        Row(&data[previous.map_or(0, |(_, start)| *start as usize)..end as usize])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        (0..self.len()).map(|index| self.row(index))
    }

    pub fn push(&mut self, row: Row<'_>) {
        self.data.extend_from_slice(row.0);
        self.end_row();
    }

    /// Adds the given cells of `row` as a row of their own.
    pub fn push_picked(&mut self, row: Row<'_>, positions: &[usize]) {
        positions.iter().for_each(|&position| self.push_cell(row.cell(position)));
        self.end_row();
    }

    /// The given cells of each row.
    pub fn picked(&self, positions: &[usize]) -> Self {
        let mut picked = Self::default();
        self.iter().for_each(|row| picked.push_picked(row, positions));
        picked
    }

    pub fn push_cell(&mut self, cell: Cell<'_>) {
        write_cell(&mut self.data, cell);
    }

    /// Adds a cell whose bytes `write` appends.
    #[inline]
    pub fn push_cell_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.data.len() + 4;
        self.data.extend([0; 4]);
        let result = write(&mut self.data);
        let length = (self.data.len() - start) as i32;
        self.data[start - 4..start].copy_from_slice(&length.to_be_bytes());
        result
    }

    pub fn end_row(&mut self) {
        self.ends.push((self.full_blocks.len() as u32, self.data.len() as u32));
        if self.data.len() > BLOCK_BYTES - SPARE_BYTES {
            self.full_bytes += self.data.len();
            self.full_blocks.push(std::mem::replace(&mut self.data, Vec::with_capacity(BLOCK_BYTES)));
        }
    }
}

/// The wrapping sum of row hashes: order does not count, and equal rows do not cancel.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Digest {
    pub rows: u64,
    sum: u128,
}

impl Digest {
    pub fn add(&mut self, hash: u128) {
        self.rows += 1;
        self.sum = self.sum.wrapping_add(hash);
    }

    pub fn hex(&self) -> String {
        format!("{:032x}", self.sum)
    }
}

impl Extend<u128> for Digest {
    fn extend<I: IntoIterator<Item = u128>>(&mut self, hashes: I) {
        hashes.into_iter().for_each(|hash| self.add(hash));
    }
}

impl FromIterator<u128> for Digest {
    fn from_iter<I: IntoIterator<Item = u128>>(hashes: I) -> Self {
        let mut digest = Self::default();
        digest.extend(hashes);
        digest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(rows: &[&[Cell<'_>]]) -> Digest {
        let mut all = Rows::default();
        for cells in rows {
            cells.iter().for_each(|cell| all.push_cell(*cell));
            all.end_row();
        }
        all.iter().map(|row| row.hash(0)).collect()
    }

    #[test]
    fn null_empty_and_shifted_cells_differ() {
        assert_ne!(digest(&[&[None]]), digest(&[&[Some(b"")]]));
        assert_ne!(digest(&[&[Some(b"ab"), Some(b"c")]]), digest(&[&[Some(b"a"), Some(b"bc")]]));
    }

    #[test]
    fn equal_rows_do_not_cancel_and_order_does_not_count() {
        let (a, b): (&[Cell<'_>], &[Cell<'_>]) = (&[Some(b"a")], &[Some(b"b")]);
        assert_ne!(digest(&[a, a]), digest(&[b, b]));
        assert_eq!(digest(&[a, b]), digest(&[b, a]));
    }
}
