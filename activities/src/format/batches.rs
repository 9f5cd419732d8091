//! Reads a segment's files side by side, some whole families at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use drumlin_proto::{DataFile, Manifest, Table};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{FILES_AT_ONCE, FamilyRows, FileReader, check_rows};
use crate::pacer::weight;
use crate::rows::{Row, Rows};

/// A place in one file, whose rows are in the order of their families.
struct Cursor {
    reader: FileReader,
    file: u32,
    table: usize,
    read: FamilyRows,
    next: usize,
    passed: u64,
}

impl Cursor {
    fn next_family(&mut self) -> Result<Option<u64>> {
        if self.next == self.read.families.len() {
            (self.read, self.next) = (self.reader.next_rows()?.unwrap_or_default(), 0);
        }
        Ok(self.read.families.get(self.next).map(|family| *family as u64))
    }

    /// Moves past one family, and adds its rows to the batch if there is one. Returns the next family.
    fn take(&mut self, family: u64, mut batch: Option<&mut Batch>) -> Result<Option<u64>> {
        loop {
            match self.next_family()? {
                Some(next) if next == family => {
                    if let Some(batch) = &mut batch {
                        let origin = Origin { family, file: self.file, row: self.passed };
                        batch.push(self.table, self.read.rows.row(self.next), origin);
                    }
                    (self.next, self.passed) = (self.next + 1, self.passed + 1);
                }
                next => return Ok(next),
            }
        }
    }
}

struct Cursors {
    all: Vec<Cursor>,
    /// The next family of each that has one, and its place among them.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Cursors {
    fn fill(&mut self, batch: &mut Batch, gap: Range<u64>, weight: u64, chosen: &[bool]) -> Result<()> {
        let mut last = None;
        while let Some(mut first) = self.waiting.peek_mut() {
            let Reverse((family, at)) = *first;
            // Numbers that no row has any more go with this batch.
            let is_full = || last.is_some_and(|last| last != family) && batch.weight() >= weight;
            if family >= gap.end || is_full() {
                batch.families.end = family.min(gap.end);
                return Ok(());
            }
            let is_taken = family >= gap.start && chosen[family as usize];
            last = is_taken.then_some(family).or(last);
            match self.all[at].take(family, is_taken.then_some(batch))? {
                Some(next) => *first = Reverse((next, at)),
                None => drop(PeekMut::pop(first)),
            }
        }
        batch.families.end = gap.end;
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Origin {
    pub family: u64,
    pub file: u32,
    pub row: u64,
}

pub struct Batch {
    pub families: Range<u64>,
    /// For each table, its rows and where each came from.
    pub rows: Vec<Rows>,
    pub origins: Vec<Vec<Origin>>,
}

impl Batch {
    fn new(families: Range<u64>, tables: usize) -> Self {
        Self { families, rows: vec![Rows::default(); tables], origins: vec![Vec::new(); tables] }
    }

    fn push(&mut self, table: usize, row: Row<'_>, origin: Origin) {
        self.rows[table].push(row);
        self.origins[table].push(origin);
    }

    pub fn weight(&self) -> u64 {
        self.rows.iter().map(|rows| weight(rows.len(), rows.bytes())).sum()
    }

    /// `None` if it is one family.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let families = self.origins.iter().flatten().map(|origin| origin.family);
        let (low, high) = families.minmax().into_option().filter(|(low, high)| low < high)?;
        let middle = low.midpoint(high) + 1;
        let mut halves = [self.families.start..middle, middle..self.families.end]
            .map(|families| Self::new(families, self.rows.len()));
        for (table, (rows, origins)) in self.rows.iter().zip(&self.origins).enumerate() {
            rows.iter().zip(origins).for_each(|(row, origin)| {
                halves[usize::from(origin.family >= middle)].push(table, row, *origin)
            });
        }
        Some(halves)
    }

    pub fn into_tables(self) -> Vec<FamilyRows> {
        let families = |origins: Vec<Origin>| origins.iter().map(|origin| origin.family as i64).collect();
        let tables = self.rows.into_iter().zip(self.origins);
        tables.map(|(rows, origins)| FamilyRows { rows, families: families(origins) }).collect()
    }
}

pub struct Batches {
    cursors: Arc<Mutex<Cursors>>,
    /// For each family, whether it is read.
    chosen: Arc<[bool]>,
    tables: usize,
}

fn tables_of(manifest: &Manifest) -> Result<&[Table]> {
    Ok(&manifest.tree.as_ref().context("a manifest has a tree")?.tables)
}

impl Batches {
    /// Reads each file back whole first, so that no row is given out from a damaged one.
    pub async fn verified<F: Future<Output = Result<File>>>(
        manifest: &Manifest,
        chosen: Vec<bool>,
        fetch: impl Fn(DataFile) -> F,
    ) -> Result<Self> {
        let (tables, fetch) = (tables_of(manifest)?, &fetch);
        let verified = |file: DataFile| async move {
            let contents = fetch(file.clone()).await?;
            check_rows(contents.try_clone()?, &file, tables).await.map(|()| contents)
        };
        Self::open(manifest, chosen, verified).await
    }

    pub async fn open<F: Future<Output = Result<File>>>(
        manifest: &Manifest,
        chosen: Vec<bool>,
        fetch: impl Fn(DataFile) -> F,
    ) -> Result<Self> {
        let (files, tables) = (&manifest.files, tables_of(manifest)?);
        let contents: Vec<_> =
            stream::iter(files.clone()).map(fetch).buffered(FILES_AT_ONCE).try_collect().await?;
        let cursor = |((contents, file), number): ((_, &DataFile), _)| {
            let (reader, table) = (FileReader::open(contents, file, tables)?, file.table as usize);
            anyhow::Ok(Cursor {
                reader,
                file: number,
                table,
                read: FamilyRows::default(),
                next: 0,
                passed: 0,
            })
        };
        let mut all: Vec<Cursor> = contents.into_iter().zip(files).zip(0..).map(cursor).try_collect()?;
        let mut waiting = BinaryHeap::new();
        for (at, cursor) in all.iter_mut().enumerate() {
            waiting.extend(cursor.next_family()?.map(|family| Reverse((family, at))));
        }
        let cursors = Cursors { all, waiting };
        Ok(Self { cursors: Arc::new(Mutex::new(cursors)), chosen: chosen.into(), tables: tables.len() })
    }

    /// The first families of `gap`, about `weight` of them. Gaps must come in rising order.
    pub async fn next(&self, gap: Range<u64>, weight: u64) -> Result<Batch> {
        let (cursors, chosen) = (self.cursors.clone(), self.chosen.clone());
        let mut batch = Batch::new(gap.start..gap.start, self.tables);
        let fill = move || {
            cursors.lock().expect("no panic under this lock").fill(&mut batch, gap, weight, &chosen)?;
            Ok(batch)
        };
        tokio::task::spawn_blocking(fill).await?
    }
}
