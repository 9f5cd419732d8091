use std::collections::BTreeMap;

use crate::Tally;

pub type Counts = BTreeMap<String, u64>;

/// Reasons for staying that another pass may clear.
pub const CHANGED: &str = "kept changing between copy and delete";
pub const LOCKED: &str = "locked by another session";

pub fn add_counts(total: &mut Counts, more: impl IntoIterator<Item = (String, u64)>) {
    for (name, count) in more.into_iter().filter(|(_, count)| *count > 0) {
        *total.entry(name).or_default() += count;
    }
}

impl Tally {
    pub fn add(&mut self, other: Tally) {
        add_counts(&mut self.rows, other.rows);
        add_counts(&mut self.stayed, other.stayed);
        add_counts(&mut self.unlinked, other.unlinked);
        self.is_estimate |= other.is_estimate;
        self.row_bytes += other.row_bytes;
        self.file_bytes += other.file_bytes;
        self.longest_transaction_ms = self.longest_transaction_ms.max(other.longest_transaction_ms);
    }

    pub fn total_rows(&self) -> u64 {
        self.rows.values().sum()
    }
}
