//! Restore: claims one archived segment, and puts its families back, one short transaction a chunk.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Claim, Counts, DataFile, Segment, SegmentHead};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::chunks::{Entries, Mover};
use super::identity::check_owner;
use super::reinsert::Destination;
use super::{Attempt, Site};
use crate::failpoint;
use crate::fault::{Setback, setback};
use crate::format::{FILES_AT_ONCE, FamilyRows, FileReader, ManifestName, add_to_slices, check_rows};
use crate::pacer::weight;
use crate::rows::{Row, Rows};
use crate::sql::Db;

/// Opens a ledger segment for the newest archived segment before `before` that has any rows.
pub async fn claim(attempt: &Attempt<'_>, before: &str) -> Result<Claim> {
    let mut site = attempt.confirmed_site().await?;
    site.recover().await?;
    let names = site.archive.live_manifests().await?.into_iter().rev();
    for name in names.filter(|name| before.is_empty() || name.segment.as_str() < before).collect_vec() {
        if !site.archive.existing_manifest(&name).await?.files.is_empty() {
            let head =
                SegmentHead { store: site.archive.store.address.to_string(), restores: name.to_string() };
            let (id, sequence) = site.ledger.open(&mut site.db, &head).await?;
            return Ok(Claim {
                segment: Some(Segment { id, sequence, restores: head.restores, ..Segment::default() }),
                origin: name.segment,
            });
        }
    }
    Ok(Claim::default())
}

pub async fn insert(attempt: &Attempt<'_>, segment: &Segment) -> Result<()> {
    let Site { job, mut db, ledger, archive } = attempt.confirmed_site().await?;
    check_owner(job, &mut db, &archive).await?;
    let manifest = archive
        .existing_manifest(&ManifestName::parse(&segment.restores).context("a restore names a manifest")?)
        .await?;
    let tree = manifest.tree.context("a manifest has a tree")?;

    let (archive, tables) = (&archive, &tree.tables);
    let open = |(number, file): (u32, DataFile)| async move {
        let contents = archive.fetch_published(&file).await?;
        check_rows(contents.try_clone()?, &file, tables).await?;
        let reader = FileReader::open(contents, &file, tables)?;
        anyhow::Ok(Cursor {
            reader,
            file: number,
            table: file.table as usize,
            read: FamilyRows::default(),
            next: 0,
            passed: 0,
        })
    };
    let cursors: Vec<_> = stream::iter((0..).zip(manifest.files).collect_vec())
        .map(open)
        .buffered(FILES_AT_ONCE)
        .try_collect()
        .await?;

    let Some((entries, pending)) =
        Entries::take_over(attempt, &ledger, &mut db, &segment.id, manifest.families).await?
    else {
        return Ok(());
    };
    let lease = attempt.lease(&ledger, tables);
    let restorer = Restorer {
        destination: Destination::survey(&mut db, tree).await?,
        cursors: Arc::new(Mutex::new(cursors)),
    };
    entries.run(db, &restorer, pending, lease).await?;
    failpoint::hit("restore.done").await
}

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

    /// Moves past the families below `end`, adding to the chunk those that are its own.
    fn take_until(&mut self, end: u64, chunk: &mut Chunk) -> Result<Option<u64>> {
        loop {
            match self.next_family()? {
                Some(family) if family < end => {
                    if family >= chunk.families.start {
                        chunk.push(
                            self.table,
                            self.read.rows.row(self.next),
                            Origin { family, file: self.file, row: self.passed },
                        );
                    }
                    (self.next, self.passed) = (self.next + 1, self.passed + 1);
                }
                next => return Ok(next),
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Origin {
    family: u64,
    file: u32,
    row: u64,
}

struct Chunk {
    families: Range<u64>,
    /// For each table, its rows and where each came from.
    rows: Vec<Rows>,
    origins: Vec<Vec<Origin>>,
}

impl Chunk {
    fn new(families: Range<u64>, tables: usize) -> Self {
        Self { families, rows: vec![Rows::default(); tables], origins: vec![Vec::new(); tables] }
    }

    fn push(&mut self, table: usize, row: Row<'_>, origin: Origin) {
        self.rows[table].push(row);
        self.origins[table].push(origin);
    }

    fn weight(&self) -> u64 {
        self.rows.iter().map(|rows| weight(rows.len(), rows.bytes())).sum()
    }

    /// `None` if it is one family.
    fn halves(&self) -> Option<[Self; 2]> {
        let (low, high) = self
            .origins
            .iter()
            .flatten()
            .map(|origin| origin.family)
            .minmax()
            .into_option()
            .filter(|(low, high)| low < high)?;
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
}

struct Restorer {
    destination: Destination,
    cursors: Arc<Mutex<Vec<Cursor>>>,
}

#[async_trait]
impl Mover for Restorer {
    type Chunk = Chunk;

    async fn cut(&self, gap: Range<u64>, weight: u64) -> Result<(Chunk, u64, u64)> {
        let (cursors, mut chunk) =
            (self.cursors.clone(), Chunk::new(gap.start..gap.start, self.destination.tables()));
        let fill = move || {
            let mut cursors = cursors.lock().expect("no panic under this lock");
            let mut end = gap.start + 1;
            while chunk.families.end < gap.end && chunk.weight() < weight {
                let next = cursors
                    .iter_mut()
                    .map(|cursor| cursor.take_until(end, &mut chunk))
                    .process_results(|next| next.flatten().min())?;
                // Numbers that no row has any more go with this chunk.
                chunk.families.end = next.unwrap_or(gap.end).min(gap.end);
                end = chunk.families.end + 1;
            }
            let (end, weight) = (chunk.families.end, chunk.weight());
            Ok((chunk, end, weight))
        };
        tokio::task::spawn_blocking(fill).await?
    }

    /// A conflict is narrowed down to its family, which stays in the archive.
    async fn apply(&self, db: &mut Db, chunk: Chunk, entries: &Entries<'_>) -> Result<()> {
        failpoint::hit("restore.chunk").await?;
        let mut chunks = vec![chunk];
        while let Some(chunk) = chunks.pop() {
            let Err(error) = self.put_back(db, &chunk, entries).await else { continue };
            let Some(Setback::Conflict(reason)) = setback(&error) else { return Err(error) };
            if let Some(halves) = chunk.halves() {
                chunks.extend(halves.into_iter().rev());
                continue;
            }
            let stayed = Counts::from([(format!("conflict: {reason}"), chunk.rows[0].len().max(1) as u64)]);
            let started = entries.begin(db).await?;
            entries.commit(db, started, chunk.families, Vec::new(), stayed).await?;
        }
        failpoint::hit("restore.committed").await
    }
}

impl Restorer {
    async fn put_back(&self, db: &mut Db, chunk: &Chunk, entries: &Entries<'_>) -> Result<()> {
        let mut moved = Vec::new();
        let places = chunk.origins.iter().flatten().map(|origin| (origin.file, origin.row));
        places.sorted().for_each(|(file, row)| add_to_slices(&mut moved, file, row));
        let started = entries.begin(db).await?;
        self.destination.insert_exactly(db, &chunk.rows).await?;
        entries.commit(db, started, chunk.families.clone(), moved, Counts::new()).await
    }
}
