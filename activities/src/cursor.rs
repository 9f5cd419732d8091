//! Moves through a key range, one paced window at a time.

use std::time::Instant;

use anyhow::Result;
use drumlin_proto::{Key, KeyRange};

use crate::pacer::Pacer;
use crate::sql::{Db, is_integer, one_of};
use crate::tree::Target;

const MOST_SCANNED_ROWS: u64 = 500_000;
/// Where integer keys have few gaps, this many windows are cut by arithmetic before the server is asked again.
const UNPROBED_WINDOWS: u32 = 15;
const MOST_SOUGHT_ROWS: u64 = 10_000;
/// Keeps seeks that fail to a small part of the time.
const WALK_FOR_EACH_FAILED_SEEK: u32 = 30;
/// Where one row in this many matches, a walk finds them for less than a seek does.
const DENSE: u64 = 16;

#[derive(Clone)]
pub struct Window {
    pub range: KeyRange,
    /// The most rows that it can hold.
    pub rows: u64,
    /// ` AND …`, where an index has listed its rows. The range may then hold any number of others.
    pub among: String,
    started: Instant,
}

impl Window {
    fn new(range: KeyRange, rows: u64) -> Self {
        Self { range, rows, among: String::new(), started: Instant::now() }
    }

    pub async fn halves(&self, db: &mut Db, target: &Target) -> Result<Vec<Self>> {
        let (KeyRange { after, through }, rows) = (self.range.clone(), self.rows.div_ceil(2));
        let all = target.rows_in(&self.range)? + &self.among;
        let middle = target.key_at(db, &all, "", rows - 1).await?.or(through.clone());
        let ranges = [KeyRange { after, through: middle.clone() }, KeyRange { after: middle, through }];
        let half = |range| Self { among: self.among.clone(), ..Self::new(range, rows) };
        Ok(ranges.into_iter().filter(|range| range.after != range.through).map(half).collect())
    }
}

pub struct Cursor {
    /// What is left.
    pub range: KeyRange,
    pacer: Pacer,
    unprobed: u32,
    descending: bool,
    next_seek: Option<Instant>,
    /// The last window was dense, or was sought and so says nothing of that.
    walks_next: bool,
}

impl Cursor {
    pub fn new(range: KeyRange) -> Self {
        Self {
            range,
            pacer: Pacer::up_to(MOST_SCANNED_ROWS),
            unprobed: 0,
            descending: false,
            next_seek: None,
            walks_next: false,
        }
    }

    pub fn paced_by(self, pacer: Pacer) -> Self {
        Self { pacer, ..self }
    }

    pub fn descending(self, descending: bool) -> Self {
        Self { descending, ..self }
    }

    pub fn is_done(&self) -> bool {
        self.range.after == self.range.through
    }

    pub async fn window(&mut self, db: &mut Db, target: &Target) -> Result<Window> {
        let rows = self.pacer.size();
        if self.descending {
            let after = target
                .key_at(db, &target.rows_in(&self.range)?, " DESC", rows)
                .await?
                .or(self.range.after.clone());
            return Ok(Window::new(KeyRange { after, ..self.range.clone() }, rows));
        }
        let number = |key: &Option<Key>| match (target.walk_key(), key) {
            ([column], Some(key)) if is_integer(column) => key.values.first()?.parse::<i128>().ok(),
            _ => None,
        };
        let ends = number(&self.range.after).zip(number(&self.range.through));
        if let Some((after, last)) = ends.filter(|_| self.unprobed > 0) {
            self.unprobed -= 1;
            let through = Key { values: vec![last.min(after + i128::from(rows)).to_string()] };
            return Ok(Window::new(KeyRange { through: Some(through), ..self.range.clone() }, rows));
        }
        let range = target.window(db, &self.range, rows).await?;
        if ends
            .zip(number(&range.through))
            .is_some_and(|((after, _), through)| through - after <= i128::from(rows * 5 / 4))
        {
            self.unprobed = UNPROBED_WINDOWS;
        }
        Ok(Window::new(range, rows))
    }

    /// A window of up to `most` matching rows, however far apart, if an index lists them. Then a nightly run
    /// or a clean-up costs what it deletes, and not what the table holds.
    pub async fn seek(&mut self, db: &mut Db, target: &Target, most: u64) -> Result<Option<Window>> {
        let (began, most) = (Instant::now(), most.min(self.pacer.size()).min(MOST_SOUGHT_ROWS));
        if self.walks_next || self.next_seek.is_some_and(|next| began < next) {
            return Ok(None);
        }
        let Some(keys) = target.seek(db, &self.range, most).await? else {
            self.next_seek = Some(Instant::now() + began.elapsed() * WALK_FOR_EACH_FAILED_SEEK);
            return Ok(None);
        };
        let last = keys.iter().last().filter(|_| keys.len() as u64 == most);
        let through = last.map(|key| target.spell_key(key.cells())).or(self.range.through.clone());
        let filters = one_of(target.dialect, &target.selection.alias, target.walk_key(), &keys, true);
        let listed =
            filters.into_iter().map(|filter| filter.sql).reduce(|all, next| format!("{all} OR {next}"));
        let window = Window::new(KeyRange { through, ..self.range.clone() }, keys.len() as u64);
        Ok(Some(Window { among: format!(" AND ({})", listed.as_deref().unwrap_or("1 = 0")), ..window }))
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
        self.pacer.record(window.rows.max(1), window.started.elapsed(), weight);
        self.walks_next = !window.among.is_empty() || weight * DENSE >= window.rows;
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
