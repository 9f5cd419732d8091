//! Sizes chunks so that each takes about a tenth of a second.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const TARGET: Duration = Duration::from_millis(100);
const GIVING_WAY: Duration = Duration::from_millis(25);
const LONGEST_TARGET: Duration = Duration::from_secs(1);
const FIRST_SIZE: f64 = 500.0;
const GROWTH: f64 = 1.5;
/// A chunk's weight stays under this, whatever its speed, so that memory is bounded.
pub const MOST_WEIGHT: u64 = 20_000;

/// The work that rows take, in plain rows' worth.
pub fn weight(rows: usize, bytes: usize) -> u64 {
    rows.max(bytes / 256) as u64
}

pub struct Pacer {
    size: f64,
    largest: f64,
    quickest: Duration,
    target: Duration,
    gives_way: Arc<AtomicBool>,
}

impl Pacer {
    pub fn up_to(largest: u64) -> Self {
        Self {
            size: FIRST_SIZE,
            largest: largest as f64,
            quickest: Duration::MAX,
            target: TARGET,
            gives_way: Arc::default(),
        }
    }

    pub fn aiming_at(self, target: Duration) -> Self {
        Self { target: target.clamp(Duration::from_millis(1), LONGEST_TARGET), ..self }
    }

    pub fn giving_way_while(self, gives_way: Arc<AtomicBool>) -> Self {
        Self { gives_way, ..self }
    }

    pub fn size(&self) -> u64 {
        self.size as u64
    }

    /// Learns from a chunk of `size` units. Grows slowly, shrinks at once.
    pub fn record(&mut self, size: u64, took: Duration, weight: u64) {
        let least = if self.gives_way.load(Ordering::Relaxed) { GIVING_WAY } else { self.target };
        // Round trips cost the same at any size, and shrinking cannot win them back.
        self.quickest = self.quickest.min(took);
        let target = (self.quickest * 2).clamp(least, LONGEST_TARGET);
        let load = took.div_duration_f64(target).max(weight as f64 / MOST_WEIGHT as f64);
        let ideal = size as f64 / load;
        let next = if load > 1.0 { ideal.min(self.size) } else { ideal.clamp(self.size, self.size * GROWTH) };
        self.size = next.clamp(1.0, self.largest);
    }

    /// The last chunk did not fit in memory.
    pub fn back_off(&mut self) {
        self.size = (self.size / 8.0).max(1.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(pacer: &mut Pacer, fixed_ms: u64, micros_a_row: u64) -> u64 {
        for _ in 0..40 {
            let size = pacer.size();
            pacer.record(size, Duration::from_micros(fixed_ms * 1000 + size * micros_a_row), size);
            assert!(pacer.size() as f64 <= (size + 1) as f64 * GROWTH);
        }
        pacer.size()
    }

    #[test]
    fn finds_the_target_and_shrinks_at_once() {
        let mut pacer = Pacer::up_to(MOST_WEIGHT);
        assert!((9_900..=10_000).contains(&settle(&mut pacer, 0, 10)));
        pacer.record(10_000, Duration::from_secs(1), 10_000);
        assert_eq!(pacer.size(), 1_000);
    }

    #[test]
    fn gives_way_for_as_long_as_it_is_told_to() {
        let gives_way = Arc::new(AtomicBool::new(true));
        let mut pacer = Pacer::up_to(MOST_WEIGHT).giving_way_while(gives_way.clone());
        assert!((2_400..=2_500).contains(&settle(&mut pacer, 0, 10)));
        gives_way.store(false, Ordering::Relaxed);
        assert!(settle(&mut pacer, 0, 10) >= 9_900);
    }

    #[test]
    fn a_slow_network_does_not_shrink_chunks_to_nothing() {
        assert!(settle(&mut Pacer::up_to(MOST_WEIGHT), 200, 10) > 10_000);
    }
}
