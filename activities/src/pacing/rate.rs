//! A cap on rows a second. Each chunk's rows are paid for before the next may begin.

use std::sync::Mutex;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Rate {
    paid_until: Mutex<Option<Instant>>,
}

impl Rate {
    pub(super) fn debt(&self) -> Duration {
        let paid_until = *self.paid_until.lock().expect("no panic under this lock");
        paid_until.map(|until| until.saturating_duration_since(Instant::now())).unwrap_or_default()
    }

    pub(super) fn charge(&self, began: Instant, rows: u64, a_second: Option<u32>) {
        let mut paid_until = self.paid_until.lock().expect("no panic under this lock");
        let from = paid_until.map_or(began, |until| until.max(began));
        *paid_until = a_second.map(|cap| from + Duration::from_secs_f64(rows as f64 / f64::from(cap)));
    }
}
