//! Restore: claims one archived segment, and puts its families back, one short transaction a chunk.

use std::ops::Range;

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{Claim, Counts, DataFile, Segment, SegmentHead};
use itertools::Itertools;

use super::choice::Choice;
use super::chunks::{Entries, Mover};
use super::identity::check_owner;
use super::reinsert::Destination;
use super::{Attempt, into};
use crate::failpoint;
use crate::fault::{Setback, setback};
use crate::format::{Batch, Batches, ManifestName, Stored, restoring_key, slices};
use crate::sql::Db;

/// Opens a ledger segment for the newest archived segment before `before` that has any of the chosen rows.
pub async fn claim(attempt: &Attempt<'_>, before: &str) -> Result<Claim> {
    let mut site = attempt.confirmed_site().await?;
    if attempt.copies() {
        into::close_earlier(attempt, &mut site, before).await?;
    } else {
        site.recover().await?;
    }
    let choice = Choice::new(site.job, &attempt.scope())?;
    let names = choice.segments(&site.archive).await?.into_iter().rev();
    for name in names.filter(|name| before.is_empty() || name.segment.as_str() < before).collect_vec() {
        if choice.families(&Stored::open(&site.archive, &name).await?).await?.contains(&true) {
            let (store, run) = (site.archive.store.address.clone(), attempt.run.id.clone());
            let head = SegmentHead { store, restores: name.to_string(), run };
            let (id, sequence) = site.ledger.open(&mut site.db, &head).await?;
            if site.archive.shelf.is_some() && !attempt.copies() {
                site.archive.store.write(&restoring_key(&id, &name.segment), b"{}").await?;
            }
            return Ok(Claim {
                segment: Some(Segment { id, sequence, restores: head.restores, ..Segment::default() }),
                origin: name.segment,
            });
        }
    }
    Ok(Claim::default())
}

pub async fn insert(attempt: &Attempt<'_>, segment: &Segment) -> Result<()> {
    let super::Site { job, mut db, ledger, archive } = attempt.confirmed_site().await?;
    let name = ManifestName::parse(&segment.restores).context("a restore names a manifest")?;
    let stored = &Stored::open(&archive, &name).await?;
    let mut chosen = Choice::new(job, &attempt.scope())?.families(stored).await?;
    if attempt.copies() {
        into::create_tables(&mut db, stored.tree()).await?;
        into::leave_out_copied(&mut db, &ledger, &name, &mut chosen).await?;
    } else {
        check_owner(job, &mut db, &archive).await?;
    }

    let fetch = |file: DataFile| async move { stored.fetch(&file).await };
    let batches = Batches::verified(&stored.manifest, chosen, fetch).await?;

    let Some((entries, pending)) =
        Entries::take_over(attempt, &ledger, &mut db, &segment.id, stored.manifest.families).await?
    else {
        return Ok(());
    };
    let lease = attempt.lease(&ledger, &stored.tree().tables);
    let destination = Destination::survey(&mut db, stored.tree().clone(), &job.allow_triggers).await?;
    entries.run(db, &Restorer { destination, batches }, pending, lease).await?;
    failpoint::hit("restore.done").await
}

struct Restorer {
    destination: Destination,
    batches: Batches,
}

#[async_trait]
impl Mover for Restorer {
    type Chunk = Batch;

    async fn cut(&self, gap: Range<u64>, weight: u64) -> Result<(Batch, u64, u64)> {
        let batch = self.batches.next(gap, weight).await?;
        let (end, weight) = (batch.families.end, batch.weight());
        Ok((batch, end, weight))
    }

    /// A conflict is narrowed down to its family, which stays in the archive.
    async fn apply(&self, db: &mut Db, chunk: Batch, entries: &Entries<'_>) -> Result<()> {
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
    async fn put_back(&self, db: &mut Db, chunk: &Batch, entries: &Entries<'_>) -> Result<()> {
        let moved = slices(chunk.origins.iter().flatten().map(|origin| (origin.file, origin.row)));
        let started = entries.begin(db).await?;
        self.destination.insert_exactly(db, &chunk.rows).await?;
        entries.commit(db, started, chunk.families.clone(), moved, Counts::new()).await
    }
}
