//! A cap on rows a second. Each chunk's rows are paid for before the next may begin, at whatever the cap is by then.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// The rows that were owed at a time.
#[derive(Default)]
pub struct Rate(Mutex<Option<(f64, Instant)>>);

impl Rate {
    fn owed(&self) -> MutexGuard<'_, Option<(f64, Instant)>> {
        self.0.lock().expect("no panic under this lock")
    }

    pub(super) fn debt(&self, cap: Option<u32>) -> Duration {
        let left = |((rows, at), cap): ((f64, Instant), u32)| {
            Duration::from_secs_f64(rows / f64::from(cap)).saturating_sub(at.elapsed())
        };
        self.owed().zip(cap).map(left).unwrap_or_default()
    }

    pub(super) fn charge(&self, began: Instant, rows: u64, cap: Option<u32>) {
        let mut owed = self.owed();
        let (before, at) = owed.unwrap_or((0.0, began));
        let paid = |cap| began.saturating_duration_since(at).as_secs_f64() * f64::from(cap);
        *owed = cap.map(|cap| ((before - paid(cap)).max(0.0) + rows as f64, at.max(began)));
    }
}
