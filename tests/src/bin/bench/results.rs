//! The benchmark's table, in Markdown.

use std::time::Duration;

use drumlin_tests::fixtures::Tree;

use crate::Sample;
use crate::contenders::Contender;

pub const HEADING: &str = "\
| Workload | Contender | Rows moved | Median | Range | Rows/s | Drumlin's speed | Longest transaction | Peak memory |
|---|---|--:|--:|--:|--:|--:|--:|--:|
";

pub struct Measured {
    pub contender: &'static Contender,
    pub samples: Vec<Sample>,
    rows: u64,
}

impl Measured {
    pub fn new(contender: &'static Contender, tree: &Tree) -> Self {
        Self { contender, samples: Vec::new(), rows: (contender.rows)(tree) }
    }

    /// The shortest, the median and the longest.
    fn seconds(&self) -> [f64; 3] {
        let times: Vec<_> = self.samples.iter().map(|sample| sample.elapsed).collect();
        [0.0, 0.5, 1.0].map(|share| quantile(&times, share).as_secs_f64())
    }

    fn longest_transaction(&self) -> Option<Duration> {
        self.samples.iter().filter_map(|sample| sample.longest_transaction).max()
    }

    fn peak_memory(&self) -> Option<u64> {
        self.samples.iter().filter_map(|sample| sample.peak_memory).max()
    }
}

pub fn lines(workload: &str, measured: &[Measured]) -> String {
    let drumlin = measured.iter().find(|entry| entry.contender.is_drumlin());
    let line = |entry: &Measured| {
        let [shortest, median, longest] = entry.seconds();
        let ratio =
            drumlin.filter(|_| !entry.contender.is_drumlin()).map(|drumlin| median / drumlin.seconds()[1]);
        let cells = [
            Some(entry.rows.to_string()),
            Some(format!("{median:.2} s")),
            Some(format!("{shortest:.2}–{longest:.2} s")),
            (entry.rows > 0).then(|| format!("{:.0}", entry.rows as f64 / median)),
            ratio.map(|ratio| format!("{ratio:.2}×")),
            entry.longest_transaction().map(|time| format!("{} ms", time.as_millis())),
            entry.peak_memory().map(megabytes),
        ];
        format!(
            "| {workload} | {} | {} |\n",
            entry.contender.name,
            cells.map(Option::unwrap_or_default).join(" | ")
        )
    };
    measured.iter().map(line).collect()
}

/// The time that this share of the times do not exceed; halfway between two, where it falls there.
pub fn quantile(times: &[Duration], share: f64) -> Duration {
    let mut times = times.to_vec();
    times.sort();
    let place = times.len().saturating_sub(1) as f64 * share;
    let at = |place: f64| times.get(place as usize).copied().unwrap_or_default();
    (at(place.floor()) + at(place.ceil())) / 2
}

pub fn megabytes(bytes: u64) -> String {
    format!("{} MB", bytes / 1_000_000)
}
