//! The pages or families of a segment that no committed chunk has covered.

use std::collections::VecDeque;
use std::ops::Range;

use drumlin_proto::ChunkEntry;
use itertools::Itertools;

pub struct Pending {
    gaps: VecDeque<Range<u64>>,
}

impl Pending {
    pub fn new(entries: &[ChunkEntry], total: u64) -> Self {
        let (mut gaps, mut next) = (VecDeque::new(), 0);
        for (first, end) in
            entries.iter().map(|entry| (entry.first, entry.end)).sorted().chain([(total, total)])
        {
            gaps.extend((next < first).then_some(next..first));
            next = next.max(end);
        }
        Self { gaps }
    }

    /// The lowest run of uncovered numbers.
    pub fn next_gap(&self) -> Option<Range<u64>> {
        self.gaps.front().cloned()
    }

    /// Hands out the lowest run up to `end`.
    pub fn take_until(&mut self, end: u64) {
        if let Some(gap) = self.gaps.pop_front().filter(|gap| end < gap.end) {
            self.gaps.push_front(end..gap.end);
        }
    }
}
