//! Delete: removes the families whose every row is as it was verified, one short transaction a chunk.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use async_trait::async_trait;
use drumlin_proto::{CHANGED, Counts, FaultKind, KeyRange, LOCKED, Page, Segment, Slice, add_counts};
use itertools::Itertools;

use super::chunks::{Entries, Mover};
use super::identity::check_owner;
use super::pack::hashes;
use super::sweep::{can_sweep, sweep};
use super::verify::verify;
use super::{Attempt, Site};
use crate::cutoff::Selection;
use crate::failpoint;
use crate::family::{Gatherer, Locking, Member, Stay};
use crate::fault::{Setback, setback};
use crate::format::{places, slices};
use crate::pacer::MOST_WEIGHT;
use crate::rows::{Digest, Rows};
use crate::sql::{Budget, Db, one_of};
use crate::tree::{Target, groups};
use crate::whole::mark_archived;

pub async fn delete(attempt: &Attempt<'_>, segment: &Segment) -> Result<()> {
    if attempt.number > 1 {
        // The store may have been away since the files were verified, and come back without them.
        verify(attempt, segment).await?;
    }
    let Site { job, mut db, ledger, archive } = attempt.confirmed_site().await?;
    check_owner(job, &mut db, &archive).await?;
    let draft = archive.draft(&segment.id, &segment.draft_checksum).await?;
    let manifest = draft.manifest.context("a draft has a manifest")?;
    let Some((entries, pending)) =
        Entries::take_over(attempt, &ledger, &mut db, &segment.id, draft.pages.len() as u64).await?
    else {
        return Ok(());
    };
    archive.mark_deleting(&segment.id, &manifest).await?;
    failpoint::hit("delete.marked").await?;

    if !manifest.copied_as_of.is_empty() || draft.aside != 0 {
        // No row is deleted, so one entry can say that the archive is to keep them all.
        let Some(all) = pending.next_gap() else { return Ok(()) };
        let started = match entries.begin(&mut db).await {
            Err(error) if setback(&error) == Some(&Setback::Fenced) => return Ok(()),
            started => started?,
        };
        let (range, rows) =
            (manifest.range.unwrap_or_default(), manifest.files.iter().map(|file| file.rows).sum());
        if draft.aside != 0 && !mark_archived(&mut db, &ledger, draft.aside, &range, rows).await? {
            return Ok(());
        }
        return entries.commit(&mut db, started, all, slices_of(&draft.pages, |_| true), Counts::new()).await;
    }
    let tree = manifest.tree.context("a manifest has a tree")?;
    let selection = Selection::new(db.dialect, job, tree.root(), attempt.as_of()?)?;
    let target = Target::new(db.dialect, tree, selection);
    let lease = attempt.lease(&ledger, &target.tree.tables);
    let sweeping = AtomicBool::new(can_sweep(&target) && !draft.has_held);
    let deleter =
        Deleter { target, pages: draft.pages, stamp: draft.catalog_stamp, cap: job.family_cap(), sweeping };
    entries.run(db, &deleter, pending, lease).await?;
    failpoint::hit("delete.done").await
}

struct Deleter {
    target: Target,
    pages: Vec<Page>,
    stamp: String,
    cap: Budget,
    /// Until a sweep finds that rows have changed, the next is likely to succeed.
    sweeping: AtomicBool,
}

#[derive(Clone, Copy)]
enum Way {
    Sweep,
    Gather(Locking),
    /// The families have outgrown the chunk; a later pass copies them anew.
    Leave,
}

/// What a chunk deleted, as rows of the segment's files, and how many roots it found locked.
#[derive(Default)]
struct Deleted {
    moved: Vec<Slice>,
    roots: u64,
    locked: u64,
}

#[async_trait]
impl Mover for Deleter {
    type Chunk = Range<u64>;

    async fn cut(&self, gap: Range<u64>, weight: u64) -> Result<(Range<u64>, u64, u64)> {
        let pages = &self.pages[gap.start as usize..gap.end as usize];
        let (mut count, mut total) = (1, pages[0].weight);
        // Keys between two pages that do not meet may be many, so a chunk does not span them.
        while let Some(page) = pages.get(count).filter(|page| total + page.weight <= weight)
            && span(&pages[count..=count]).after == span(&pages[..count]).through
        {
            (count, total) = (count + 1, total + page.weight);
        }
        let end = gap.start + count as u64;
        Ok((gap.start..end, end, total))
    }

    async fn apply(&self, db: &mut Db, chunk: Range<u64>, entries: &Entries<'_>) -> Result<()> {
        failpoint::hit("delete.chunk").await?;
        let pages = &self.pages[chunk.start as usize..chunk.end as usize];
        let mut way = if self.sweeping.load(Ordering::Relaxed) {
            Way::Sweep
        } else {
            Way::Gather(Locking::AllOrNothing)
        };
        let (started, deleted) = loop {
            let started = entries.begin(db).await?;
            failpoint::hit("delete.fenced").await?;
            let error = match self.delete_pages(db, pages, way).await {
                Ok(deleted) => break (started, deleted),
                Err(error) => error,
            };
            way = match (way, setback(&error)) {
                (Way::Sweep, Some(Setback::Locked | Setback::Overflow | Setback::RowsChanged)) => {
                    self.sweeping.store(false, Ordering::Relaxed);
                    Way::Gather(Locking::AllOrNothing)
                }
                (Way::Gather(Locking::AllOrNothing), Some(Setback::Locked)) => {
                    Way::Gather(Locking::WhatIsFree)
                }
                (Way::Gather(_), Some(Setback::Overflow)) => Way::Leave,
                _ => return Err(self.target.blame_catalog(db, &self.stamp, error).await),
            };
        };
        // The deletes now block any change to the catalog, so this is the last look that is needed.
        self.target.check_stamp(db, &self.stamp).await?;

        let left = pages.iter().map(|page| page.roots).sum::<u64>().saturating_sub(deleted.roots);
        let (locked, mut stayed) = (deleted.locked.min(left), Counts::new());
        add_counts(&mut stayed, [(LOCKED.to_owned(), locked), (CHANGED.to_owned(), left - locked)]);
        entries.commit(db, started, chunk, deleted.moved, stayed).await?;
        failpoint::hit("delete.committed").await
    }
}

fn span(pages: &[Page]) -> KeyRange {
    let range = |page: Option<&Page>| page.and_then(|page| page.range.clone()).unwrap_or_default();
    KeyRange { after: range(pages.first()).after, through: range(pages.last()).through }
}

impl Deleter {
    async fn delete_pages(&self, db: &mut Db, pages: &[Page], way: Way) -> Result<Deleted> {
        let weight = pages.iter().map(|page| page.weight).sum::<u64>().max(MOST_WEIGHT);
        // More than the copy allowed itself, so that only growth can overflow.
        let budget = Budget {
            rows: (weight + self.cap.rows).saturating_mul(4),
            bytes: (weight * 1024).saturating_add(self.cap.bytes.saturating_mul(2)),
        };
        match way {
            Way::Leave => Ok(Deleted::default()),
            Way::Gather(locking) => self.delete_unchanged(db, pages, locking, budget).await,
            Way::Sweep => {
                let swept = sweep(db, &self.target, &span(pages), budget).await?;
                if swept != pages.iter().flat_map(hashes).collect::<Digest>()
                    && !failpoint::skips("safeguard.digest")
                {
                    return Err(Setback::RowsChanged.into());
                }
                Ok(Deleted {
                    moved: slices_of(pages, |_| true),
                    roots: pages.iter().map(|page| page.roots).sum(),
                    locked: 0,
                })
            }
        }
    }

    /// Locks the families as they are now, and deletes those that may leave and are wholly in the archive.
    async fn delete_unchanged(
        &self,
        db: &mut Db,
        pages: &[Page],
        locking: Locking,
        budget: Budget,
    ) -> Result<Deleted> {
        let (range, unchecked) = (span(pages), failpoint::skips("safeguard.digest"));
        let mut verified = Verified::new(pages);
        let screen = |hash| (!verified.has(hash) && !unchecked).then_some(Stay::Changed);
        let families =
            Gatherer::new(&self.target, locking, budget, &screen).gather(db, &range, self.cap).await?;

        let mut deleted = Deleted::default();
        let mut keys = vec![Rows::default(); self.target.shapes.len()];
        for family in &families.families {
            let members = families.members(family);
            if family.stay.is_none() && (verified.claim(members) || unchecked) {
                for member in members {
                    keys[member.table]
                        .push_picked(families.row(member), &self.target.shapes[member.table].key_positions);
                }
            } else if family.stay == Some(Stay::Locked) {
                deleted.locked += family.roots_in_range;
            }
        }
        deleted.roots = keys[0].len() as u64;
        if deleted.roots < pages.iter().map(|page| page.roots).sum() {
            // Locked roots were skipped unseen.
            let seen: u64 = families.families.iter().map(|family| family.roots_in_range).sum();
            deleted.locked += db
                .number(&format!("SELECT count(*) {}", self.target.roots_in(&range)?))
                .await?
                .saturating_sub(seen);
        }
        delete_locked(db, &self.target, &keys).await?;
        deleted.moved = slices_of(pages, |position| verified.claimed[position] || unchecked);
        Ok(deleted)
    }
}

/// Deletes rows that this transaction has locked, leaves first, and requires that exactly those went.
pub async fn delete_locked(db: &mut Db, target: &Target, keys: &[Rows]) -> Result<()> {
    let dialect = target.dialect;
    for group in groups(&target.tree) {
        let filters = group.tables.iter().flat_map(|&table| {
            let filters = one_of(dialect, "", &target.shapes[table].key, &keys[table], true);
            filters.into_iter().map(move |filter| (&target.tree.tables[table], filter))
        });
        let filters = filters.collect_vec();
        let Some((first, _)) = filters.first() else { continue };
        let statements =
            filters.iter().map(|(table, filter)| dialect.delete_statement(table, filter)).collect_vec();
        let expected: usize = filters.iter().map(|(_, filter)| filter.values).sum();
        let mut deleted = dialect.delete(db, &statements, group.cyclic).await?;
        // A trigger or a rule can report a delete and keep the row.
        for (table, filter) in filters.iter().filter(|(table, _)| !table.delete_triggers.is_empty()) {
            let kept = db
                .number(&format!("SELECT count(*) FROM {} WHERE {}", dialect.rows_of(table), filter.sql))
                .await?;
            deleted = deleted.saturating_sub(kept);
        }
        if deleted != expected as u64 {
            let cause = format!(
                "deleting {expected} rows from {} removed {deleted}, so nothing was committed",
                first.label
            );
            return Err(FaultKind::Unsafe
                .because(format!("{cause}; look for a trigger or a rule that changes what a DELETE does"))
                .into());
        }
    }
    Ok(())
}

/// A row's hash, and the number of its page in the chunk.
type Copied = (u128, u32);

/// The chunk's verified rows. Each can stand for one deleted row, since identical rows share a hash.
struct Verified {
    /// Each row with its position in the chunk, in order.
    sorted: Vec<(Copied, u32)>,
    /// At the first of equal rows in `sorted`, how many of them are claimed.
    used: Vec<u32>,
    claimed: Vec<bool>,
}

impl Verified {
    fn new(pages: &[Page]) -> Self {
        let rows =
            pages.iter().zip(0..).flat_map(|(page, number)| hashes(page).map(move |hash| (hash, number)));
        let sorted = rows.zip(0..).sorted_unstable().collect_vec();
        Self { used: vec![0; sorted.len()], claimed: vec![false; sorted.len()], sorted }
    }

    fn first(&self, row: Copied) -> usize {
        self.sorted.partition_point(|(other, _)| *other < row)
    }

    /// The first page, from `page` on, that has the hash.
    fn page_of(&self, hash: u128, page: u32) -> Option<u32> {
        let &((found, page), _) = self.sorted.get(self.first((hash, page)))?;
        (found == hash).then_some(page)
    }

    fn has(&self, hash: u128) -> bool {
        self.page_of(hash, 0).is_some()
    }

    /// Claims a row for each member, or none at all. All are of one page: a row whose parent moved
    /// during the copy is there twice, and the other is filed with another family.
    fn claim(&mut self, members: &[Member]) -> bool {
        let mut from = 0;
        while let Some(page) = members.first().and_then(|root| self.page_of(root.hash, from)) {
            if self.claim_in(page, members) {
                return true;
            }
            from = page + 1;
        }
        false
    }

    fn claim_in(&mut self, page: u32, members: &[Member]) -> bool {
        for (count, member) in members.iter().enumerate() {
            let first = self.first((member.hash, page));
            let free = self.used.get(first).and_then(|used| self.sorted.get(first + *used as usize));
            let Some(&(_, position)) = free.filter(|(row, _)| *row == (member.hash, page)) else {
                members[..count].iter().for_each(|member| self.give_back((member.hash, page)));
                return false;
            };
            self.used[first] += 1;
            self.claimed[position as usize] = true;
        }
        true
    }

    fn give_back(&mut self, row: Copied) {
        let first = self.first(row);
        self.used[first] -= 1;
        self.claimed[self.sorted[first + self.used[first] as usize].1 as usize] = false;
    }
}

/// The rows of the pages at the chosen positions.
fn slices_of(pages: &[Page], chosen: impl Fn(usize) -> bool) -> Vec<Slice> {
    let rows = pages
        .iter()
        .flat_map(|page| places(&page.slices))
        .enumerate()
        .filter(|(position, _)| chosen(*position));
    slices(rows.map(|(_, place)| place))
}
