//! Copy: reads chunks without locks, and stages one segment's files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_proto::{
    Copied, CopyInput, Counts, Draft, KeyRange, Manifest, Segment, SegmentHead, Stretch, Tree, add_counts,
};
use itertools::Itertools;
use tokio::task::spawn_blocking;

use super::identity::check_owner;
use super::pack::Packer;
use super::{Attempt, Site};
use crate::cursor::Cursor;
use crate::cutoff::Selection;
use crate::failpoint;
use crate::family::{Families, Gatherer, Locking, Stay, TooLarge};
use crate::fault::{Setback, setback};
use crate::format::FORMAT_VERSION;
use crate::job::Job;
use crate::pacer::{MOST_WEIGHT, weight};
use crate::sql::{Budget, Db, Source, Transaction};
use crate::tree::{DanglingNotes, Target, approved_tree};
use crate::walk::UNDATED;
use crate::whole::Reading;

/// Besides its bytes, these end a segment: to bound memory, open files, and the work that a crash repeats.
const MOST_ROWS: usize = 600_000;
const MOST_FILES: usize = 500;
const LONGEST: Duration = Duration::from_secs(60);

const MOST_CHUNK_BYTES: u64 = 16 << 20;

pub async fn copy(attempt: &Attempt<'_>, input: CopyInput) -> Result<Copied> {
    let mut site = attempt.confirmed_site().await?;
    let stretch = input.stretch.clone().context("a copy needs a stretch")?;
    let aside = match stretch.aside {
        0 => None,
        id => Some(Reading::of(&mut site.db, &site.ledger, attempt.job, id, attempt.as_of()?).await?),
    };
    let (target, stamp, may_be_undated) = match &aside {
        Some(aside) => (Arc::new(aside.target.clone()), String::new(), false),
        None => in_service(attempt, &mut site.db, &stretch, &input.tables).await?,
    };
    let filing = aside.as_ref().map_or(target.clone(), |aside| Arc::new(aside.filing()));
    let mut lease = attempt.lease(&site.ledger, &filing.tree.tables);
    let range = stretch.range.unwrap_or_default();
    let dangling = DanglingNotes::new(&mut site.db, &target).await?;
    let mut reader = Reader::new(attempt.job, &target, range.clone(), may_be_undated, dangling);

    let mut replica = replica(attempt.job, stretch.pass == 0 && aside.is_none()).await?;

    // One chunk is encoded while the next is read.
    let (started, mut rows, mut bytes) = (Instant::now(), 0, 0);
    let mut leaving = 0;
    let packer = Packer::new(filing.clone(), site.archive.shelf.is_none());
    let mut packing = spawn_blocking(move || anyhow::Ok(packer));
    loop {
        attempt.wait_until_well(Some(&mut site.db)).await?;
        lease.keep(&mut site.db).await?;
        let chunk = match reader.next(replica.as_mut().unwrap_or(&mut site.db)).await {
            Ok(chunk) => chunk,
            Err(error) => return Err(target.blame_catalog(&mut site.db, &stamp, error).await),
        };
        failpoint::hit("copy.read").await?;
        (rows, bytes) = (rows + chunk.families.rows(), bytes + chunk.families.bytes() as u64);
        leaving += chunk.families.leaving().map(<[_]>::len).sum::<usize>() as u64;
        let mut packer = packing.await??;
        let is_full = bytes >= input.row_bytes || rows >= MOST_ROWS || packer.files() >= MOST_FILES;
        packing = spawn_blocking(move || packer.pack(chunk).map(|()| packer));
        let has_lasted = started.elapsed() > LONGEST || failpoint::skips("copy.further");
        if reader.cursor.is_done() || is_full || has_lasted {
            break;
        }
    }
    let packer = packing.await??;
    let is_alone = range.after.is_none() && reader.cursor.is_done();
    let copied =
        Copied { segment: None, through: reader.cursor.range.after, stayed: reader.stayed, rows: leaving };
    let range = KeyRange { after: range.after, through: copied.through.clone() };
    if let Some(aside) = &aside {
        aside.note_copy(&mut site.db, &site.ledger, &range, &copied).await?;
    }
    if packer.files() == 0 {
        return Ok(copied);
    }
    let manifest = Manifest {
        format_version: FORMAT_VERSION,
        job: attempt.job.name.clone(),
        collection: attempt.job.collection()?,
        is_bundled: site.archive.shelf.is_none() && packer.scatter.needs_bundles(is_alone),
        copied_as_of: attempt.job.copied_as_of(attempt.as_of()?),
        filed_by: attempt.job.age.as_ref().map(|age| age.column.clone()).unwrap_or_default(),
        condition: aside.map_or(target.selection.matches.replace("\n)", ")"), |read| read.aside.condition),
        tree: Some(Tree { dangling: reader.dangling.hashes.into_iter().collect(), ..filing.tree.clone() }),
        range: Some(range),
        ..Manifest::default()
    };
    let draft = Draft {
        manifest: Some(manifest),
        catalog_stamp: stamp,
        has_held: reader.has_held,
        pages: Vec::new(),
        aside: stretch.aside,
    };
    Ok(Copied { segment: Some(site.stage(draft, packer, input.sequence).await?), ..copied })
}

/// Only the delete's check makes a stale read safe. Rows that have failed it once are read from the primary,
/// and so are those out of service, which have none.
async fn replica(job: &Job, is_checked: bool) -> Result<Option<Db>> {
    let may = job.source.copies_from_replica && is_checked && !job.archiving.copies_only;
    let Some(replica) = job.source.limits.replicas.first().filter(|_| may) else { return Ok(None) };
    Db::connect(&Source::resolve(&job.source.replica(replica))?).await.map(Some)
}

/// What to read, the catalog's stamp, and whether rows may lack an age.
async fn in_service(
    attempt: &Attempt<'_>,
    db: &mut Db,
    stretch: &Stretch,
    approved: &[String],
) -> Result<(Arc<Target>, String, bool)> {
    let (surveyed, stamp) = approved_tree(db, attempt.job, stretch, approved).await?;
    let selection = Selection::new(db.dialect, attempt.job, surveyed.tree.root(), attempt.as_of()?)?;
    let target = Arc::new(Target::new(db.dialect, surveyed.tree.clone(), selection));
    let may_be_undated = target.may_be_undated(db, surveyed.facts(target.tree.root().name())).await?;
    Ok((target, stamp, may_be_undated))
}

impl Site<'_> {
    /// The ledger knows of a segment before the store does, so that whatever is staged can be traced.
    async fn stage(&mut self, mut draft: Draft, packer: Packer, sequence_so_far: u64) -> Result<Segment> {
        let (written, pages, families) = spawn_blocking(move || packer.finish()).await??;
        let source = check_owner(self.job, &mut self.db, &self.archive).await?;
        self.check_ledger(sequence_so_far).await?;
        let head = SegmentHead { store: self.archive.store.address.clone(), ..SegmentHead::default() };
        let (id, sequence) = self.ledger.open(&mut self.db, &head).await?;
        let manifest = draft.manifest.get_or_insert_default();
        (manifest.source, manifest.families, draft.pages) = (Some(source), families, pages);
        manifest.files = self.archive.stage(&id, written).await?;
        let draft_checksum = self.archive.stage_draft(&id, &draft).await?;
        failpoint::hit("copy.staged").await?;
        let is_copy = self.job.archiving.copies_only;
        Ok(Segment { id, sequence, draft_checksum, is_copy, ..Segment::default() })
    }
}

pub(super) struct Chunk {
    pub range: KeyRange,
    /// Root rows in the range, matching or not; at most.
    pub scanned: u64,
    pub families: Families,
}

/// Walks a key range, one snapshot a chunk.
struct Reader<'a> {
    job: &'a Job,
    target: &'a Target,
    cursor: Cursor,
    too_large: TooLarge,
    stayed: Counts,
    has_held: bool,
    may_be_undated: bool,
    dangling: DanglingNotes,
}

impl<'a> Reader<'a> {
    fn new(
        job: &'a Job,
        target: &'a Target,
        range: KeyRange,
        may_be_undated: bool,
        dangling: DanglingNotes,
    ) -> Self {
        let (too_large, stayed) = Default::default();
        Self {
            job,
            target,
            cursor: Cursor::new(range),
            too_large,
            stayed,
            has_held: false,
            may_be_undated,
            dangling,
        }
    }

    async fn next(&mut self, db: &mut Db) -> Result<Chunk> {
        loop {
            db.begin(Transaction::Snapshot).await?;
            let window = self.cursor.window(db, self.target).await?;
            let undated =
                if self.may_be_undated { self.target.count_undated(db, &window.range).await? } else { 0 };
            let Some(mut families) = self.gather(db, &window.range, window.rows == 1).await? else {
                self.cursor.back_off();
                continue;
            };
            if !self.job.collection()?.is_empty() {
                families.hold_rows_over(crate::shelf::MOST_ROW_BYTES);
            }
            self.dangling.take(db, self.target, &families).await?;
            db.rollback().await;
            self.cursor.advance(&window, weight(families.rows(), families.bytes()));
            add_counts(&mut self.stayed, [(UNDATED.to_owned(), undated)]);
            for (stay, families) in &families.families.iter().chunk_by(|family| family.stay) {
                self.count(stay, families.map(|family| family.roots_in_range).sum());
            }
            return Ok(Chunk { range: window.range, scanned: window.rows, families });
        }
    }

    /// `None` if a narrower range must be tried.
    async fn gather(&mut self, db: &mut Db, range: &KeyRange, is_one_root: bool) -> Result<Option<Families>> {
        let cap = self.job.family_cap();
        // A row is read once for each path that leads to it, with a few cells besides its own.
        let bytes = if is_one_root { cap.bytes.saturating_mul(2) } else { MOST_CHUNK_BYTES };
        let budget = Budget { rows: cap.rows.max(MOST_WEIGHT).saturating_mul(3), bytes };
        let screen = |hash| self.too_large.screen(hash);
        let mut gatherer = Gatherer::new(self.target, Locking::None, budget, &screen);
        match gatherer.gather(db, range, cap).await {
            Ok(families) => {
                self.too_large.remember(families.roots_over_the_cap());
                Ok(Some(families))
            }
            Err(error) if setback(&error) != Some(&Setback::Overflow) => Err(error),
            Err(_) if !is_one_root => Ok(None),
            Err(_) => {
                self.too_large.remember(gatherer.root_hashes());
                self.count(Some(Stay::TooLarge), 1);
                Ok(Some(Families::default()))
            }
        }
    }

    fn count(&mut self, stay: Option<Stay>, roots: u64) {
        self.has_held |= stay.is_some();
        add_counts(
            &mut self.stayed,
            stay.and_then(|stay| stay.reason(&self.target.tree)).map(|reason| (reason, roots)),
        );
    }
}
