//! A parallel scan that can stop after any page, and go on from its bookmarks.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use drumlin_proto::{Bookmark, Counts, Sweep, add_counts};
use futures::future::join_all;
use futures::{StreamExt, stream};

use super::item::{self, Item};
use super::session::{Page, Place, Scan, Session, Stopped};

const BYTES_A_SEGMENT: i64 = 1 << 30;
/// A power of two below DynamoDB's limit of a million.
pub const MOST_SEGMENTS: u32 = 1 << 19;
/// A lane is in one partition at a time, which serves 1,000 writes a second to the job and the application.
const UNITS_A_LANE: f64 = 250.0;
const LANES: (usize, usize) = (4, 128);
const WRITES_A_LANE: usize = 8;
/// Nothing is known of the items' size when a lane begins, so a low cap has a short first page.
const FIRST_PAGE_ITEMS: u32 = 32;
const UNITS_A_FIRST_ITEM: u32 = 16;
const PAGE_ITEMS: (u32, u32) = (4, 16_384);
/// Pages grow and shrink to take about this long, with their writes.
const PAGE_TIME: Duration = Duration::from_secs(2);

/// What one page adds to the run. It counts only together with the page's bookmark.
#[derive(Default)]
pub struct Seen {
    pub stayed: Counts,
    pub found: u64,
    pub fingerprint: u64,
}

/// Why an item that a page had was not changed.
#[derive(PartialEq)]
pub enum Refusal {
    Gone,
    Changed,
}

impl Refusal {
    pub fn of(found: Option<Item>) -> Self {
        if found.is_some() { Self::Changed } else { Self::Gone }
    }
}

impl Seen {
    pub fn note_refusals(&mut self, outcomes: Vec<Option<Refusal>>) {
        for _ in outcomes.iter().filter(|outcome| **outcome == Some(Refusal::Changed)) {
            self.stays("changed since it was read, or fails `where`");
        }
    }

    pub fn stays(&mut self, reason: impl Into<String>) {
        add_counts(&mut self.stayed, [(reason.into(), 1)]);
    }

    fn add_to(self, sweep: &mut Sweep) {
        add_counts(&mut sweep.tally.get_or_insert_default().stayed, self.stayed);
        let lap = sweep.lap.get_or_insert_default();
        (lap.found, lap.fingerprint) =
            (lap.found + self.found, lap.fingerprint.wrapping_add(self.fingerprint));
    }
}

pub fn lock<T>(shared: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    shared.lock().expect("no panic under this lock")
}

/// The first real error, or else a stop.
pub fn all_of<T>(results: Vec<Result<T>>) -> Result<Vec<T>> {
    let (done, errors): (Vec<_>, Vec<_>) = itertools::Itertools::partition_result(results.into_iter());
    errors.into_iter().min_by_key(|error| error.is::<Stopped>()).map_or(Ok(done), Err)
}

impl Session<'_> {
    fn lanes(&self) -> usize {
        ((self.writes.cap / UNITS_A_LANE) as usize).clamp(LANES.0, LANES.1)
    }

    /// Writes at once, for work that is not in lanes.
    pub fn width(&self) -> usize {
        self.lanes() * WRITES_A_LANE
    }

    /// Changes items a few at a time. An error begins no more changes, and lets those in flight end.
    pub async fn each<I, T, F: Future<Output = Result<T>>>(
        &self,
        items: Vec<I>,
        at_once: Option<usize>,
        change: impl Fn(I) -> F,
    ) -> Vec<Result<T>> {
        let (has_failed, change) = (&AtomicBool::new(false), &change);
        let unless_failed = |item| async move {
            let result =
                if has_failed.load(Ordering::Relaxed) { Err(Stopped.into()) } else { change(item).await };
            has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
            result
        };
        stream::iter(items)
            .map(unless_failed)
            .buffer_unordered(at_once.unwrap_or(WRITES_A_LANE))
            .collect()
            .await
    }

    /// Visits pages until the lap is over or it has had `enough`.
    pub async fn visit<F: Future<Output = Result<Seen>>>(
        &self,
        scan: &Scan,
        sweep: &Mutex<Sweep>,
        enough: impl Fn() -> bool,
        visit: impl Fn(Page) -> F,
    ) -> Result<()> {
        let (segments, idle) = {
            let mut sweep = lock(sweep);
            let lap = sweep.lap.get_or_insert_default();
            if lap.segments == 0 {
                let by_size = self.table.described.table_size_bytes.unwrap_or(0) / BYTES_A_SEGMENT;
                lap.segments =
                    (by_size as u32).max(self.lanes() as u32 * 2).next_power_of_two().min(MOST_SEGMENTS);
            }
            (lap.segments, Mutex::new(VecDeque::from(lap.bookmarks.clone())))
        };
        let begin_another = || {
            let mut sweep = lock(sweep);
            let lap = sweep.lap.as_mut().filter(|lap| lap.begun < segments)?;
            // Neighbouring segments share a partition, so each is taken far from the last.
            let segment = lap.begun.reverse_bits() >> (u32::BITS - segments.ilog2());
            lap.begun += 1;
            lap.bookmarks.push(Bookmark { segment, ..Bookmark::default() });
            lap.bookmarks.last().cloned()
        };
        let next = || lock(&idle).pop_front().or_else(begin_another);
        let has_failed = AtomicBool::new(false);
        let lane = || async {
            let mut limit =
                (self.reads.cap as u32 / UNITS_A_FIRST_ITEM).clamp(PAGE_ITEMS.0, FIRST_PAGE_ITEMS);
            while !enough() && !has_failed.load(Ordering::Relaxed) {
                let Some(Bookmark { segment, after, .. }) = next() else { break };
                let after = (!after.is_empty()).then(|| item::from_text(after.as_bytes())).transpose()?;
                let began = Instant::now();
                let page = self.page(scan, Place { segment, segments, after, limit }).await?;
                let further = bookmark(segment, page.last.as_ref())?;
                let seen = visit(page).await?;
                turn_page(&mut lock(sweep), segment, further.clone(), seen);
                lock(&idle).extend(further);
                let growth = PAGE_TIME.div_duration_f64(began.elapsed()).min(2.0);
                limit = ((f64::from(limit) * growth) as u32)
                    .clamp(PAGE_ITEMS.0, scan.largest_page.unwrap_or(PAGE_ITEMS.1));
            }
            anyhow::Ok(())
        };
        let watched = |_| async { lane().await.inspect_err(|_| has_failed.store(true, Ordering::Relaxed)) };
        all_of(join_all((0..self.lanes()).map(watched)).await)?;
        // The next step has a new meter, so the last pages are paid off here, unless the step is to stop.
        self.reads.turn(|| self.go_on()).await.ok();
        Ok(())
    }
}

fn bookmark(segment: u32, last: Option<&Item>) -> Result<Option<Bookmark>> {
    last.map(|key| Ok(Bookmark { segment, after: item::to_text(key)?, offset: 0 })).transpose()
}

/// Moves a segment's bookmark on, or ends the segment.
pub fn turn_page(sweep: &mut Sweep, segment: u32, further: Option<Bookmark>, seen: Seen) {
    seen.add_to(sweep);
    let lap = sweep.lap.get_or_insert_default();
    lap.bookmarks.retain(|mark| mark.segment != segment);
    lap.bookmarks.extend(further);
    lap.is_over = lap.bookmarks.is_empty() && lap.begun == lap.segments;
}
