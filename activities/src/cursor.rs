//! Moves through a key range, one paced window at a time.

use std::time::Instant;

use anyhow::Result;
use drumlin_proto::{Key, KeyRange};

use crate::pacer::Pacer;
use crate::sql::{Db, is_integer};
use crate::tree::Target;

const MOST_SCANNED_ROWS: u64 = 500_000;
/// Where integer keys have few gaps, this many windows are cut by arithmetic before the server is asked again.
const UNPROBED_WINDOWS: u32 = 15;

pub struct Window {
    pub range: KeyRange,
    /// The most rows that it can hold.
    pub rows: u64,
    started: Instant,
}

pub struct Cursor {
    /// What is left.
    pub range: KeyRange,
    pacer: Pacer,
    unprobed: u32,
    descending: bool,
}

impl Cursor {
    pub fn new(range: KeyRange) -> Self {
        Self { range, pacer: Pacer::up_to(MOST_SCANNED_ROWS), unprobed: 0, descending: false }
    }

    pub fn up_to(self, rows: u64) -> Self {
        Self { pacer: Pacer::up_to(rows), ..self }
    }

    pub fn descending(self, descending: bool) -> Self {
        Self { descending, ..self }
    }

    pub fn is_done(&self) -> bool {
        self.range.after == self.range.through
    }

    pub async fn window(&mut self, db: &mut Db, target: &Target) -> Result<Window> {
        let (started, rows) = (Instant::now(), self.pacer.size());
        if self.descending {
            let after = target
                .key_at(db, &target.rows_in(&self.range)?, " DESC", rows)
                .await?
                .or(self.range.after.clone());
            return Ok(Window { range: KeyRange { after, ..self.range.clone() }, rows, started });
        }
        let number = |key: &Option<Key>| match (target.walk_key(), key) {
            ([column], Some(key)) if is_integer(column) => key.values.first()?.parse::<i128>().ok(),
            _ => None,
        };
        let ends = number(&self.range.after).zip(number(&self.range.through));
        if let Some((after, last)) = ends.filter(|_| self.unprobed > 0) {
            self.unprobed -= 1;
            let through = Key { values: vec![last.min(after + i128::from(rows)).to_string()] };
            return Ok(Window {
                range: KeyRange { through: Some(through), ..self.range.clone() },
                rows,
                started,
            });
        }
        let range = target.window(db, &self.range, rows).await?;
        if ends
            .zip(number(&range.through))
            .is_some_and(|((after, _), through)| through - after <= i128::from(rows * 5 / 4))
        {
            self.unprobed = UNPROBED_WINDOWS;
        }
        Ok(Window { range, rows, started })
    }

    /// Cuts the window down to the first `most` rows that match the job.
    pub async fn narrow_to_matches(
        &self,
        db: &mut Db,
        target: &Target,
        window: &mut Window,
        most: u64,
    ) -> Result<()> {
        if most < window.rows {
            let (matching, KeyRange { after, through }) =
                (target.roots_in(&window.range)?, &mut window.range);
            let (end, direction, skipped) =
                if self.descending { (after, " DESC", most) } else { (through, "", most - 1) };
            *end = target.key_at(db, &matching, direction, skipped).await?.or(end.take());
        }
        Ok(())
    }

    /// What the window leaves of the range.
    pub fn rest_after(&self, window: &Window) -> Option<KeyRange> {
        let KeyRange { after, through } = self.range.clone();
        let rest = match self.descending {
            true => KeyRange { after, through: window.range.after.clone() },
            false => KeyRange { after: window.range.through.clone(), through },
        };
        (rest.after != rest.through).then_some(rest)
    }

    /// Learns from a window whose rows took `weight`.
    pub fn record(&mut self, window: &Window, weight: u64) {
        self.pacer.record(window.rows, window.started.elapsed(), weight);
    }

    /// Moves upward, past the window.
    pub fn advance(&mut self, window: &Window, weight: u64) {
        self.record(window, weight);
        self.range.after = window.range.through.clone();
    }

    /// The last window held more than fits in memory.
    pub fn back_off(&mut self) {
        self.pacer.back_off();
    }
}
