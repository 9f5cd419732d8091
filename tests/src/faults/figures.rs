//! What a campaign did, and what it found.

use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::Findings;
use crate::Counts;

#[derive(Default)]
pub struct Figures {
    /// By kind; only those that took effect.
    pub faults: Counts,
    /// The faults that failpoints made, by failpoint.
    pub failpoints: Counts,
    pub writes: Counts,
    /// By outcome.
    pub lookups: Counts,
    pub runs_finished: u64,
    pub restores_finished: u64,
    /// From the death of a worker in mid-step until another took the step up.
    pub resumed_after: Vec<Duration>,
    pub findings: Findings,
}

impl Figures {
    pub fn total_faults(&self) -> u64 {
        self.faults.values().sum()
    }
}

/// The figures so far, which every thread adds to.
#[derive(Default)]
pub(super) struct Scoreboard(Mutex<Figures>);

impl Scoreboard {
    pub fn figures(&self) -> MutexGuard<'_, Figures> {
        self.0.lock().expect("no panic under this lock")
    }

    pub fn fault(&self, kind: &str) {
        add(&mut self.figures().faults, kind, 1);
    }
}

pub(super) fn add(counts: &mut Counts, name: &str, count: u64) {
    *counts.entry(name.to_owned()).or_default() += count;
}

impl fmt::Display for Figures {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let faults = format!("Faults: {}", self.total_faults());
        for (title, counts) in [
            (faults.as_str(), &self.faults),
            ("At failpoints:", &self.failpoints),
            ("Writes:", &self.writes),
            ("Look-ups:", &self.lookups),
        ] {
            writeln!(out, "{title}")?;
            counts.iter().try_for_each(|(name, count)| writeln!(out, "{count:>9}  {name}"))?;
        }
        writeln!(
            out,
            "Archived: {} rows, with {} runs and {} restores finished",
            self.findings.archived, self.runs_finished, self.restores_finished
        )?;
        writeln!(out, "Work resumed after a killed worker in: {:.1?}", self.resumed_after)?;
        writeln!(out, "Damage: {}", self.findings.damage.values().map(Vec::len).sum::<usize>())?;
        self.findings.fmt(out)
    }
}
