//! Many runs, one to a line.

use std::fmt;

use indicatif::HumanCount;
use serde::Serialize;

use super::Report;
use super::table::{columns, heading};

#[derive(Serialize)]
pub struct Overview<'a>(pub &'a [Report]);

#[derive(Serialize)]
pub struct History(pub Vec<Report>);

impl fmt::Display for Overview<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|run| {
            let (rows, stayed) =
                (HumanCount(run.rows).to_string(), HumanCount(run.rows_stayed()).to_string());
            let schedule = run.schedule.clone().unwrap_or_default();
            vec![run.name(), run.state.clone(), rows, stayed, run.pace().unwrap_or_default(), schedule]
        });
        write!(f, "Open runs, or else each job's last:")?;
        columns(f, heading(&["job", "state", "rows", "stayed", "pace", "schedule"]).chain(lines), &[2, 3])?;
        for (run, reason) in self.0.iter().filter_map(|run| Some((run, run.reason.as_ref()?))) {
            write!(f, "\n\n{}: {reason}", run.name())?;
        }
        Ok(())
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return write!(f, "No run of this job has left a report.");
        }
        let lines = self.0.iter().map(|run| {
            let ended = run.ended_at.map(|at| format!("{at:.0}")).unwrap_or_default();
            let rows = format!("{} {}", HumanCount(run.rows), run.verb);
            vec![
                ended,
                run.name(),
                run.state.clone(),
                rows,
                HumanCount(run.rows_stayed()).to_string(),
                run.took(),
            ]
        });
        write!(f, "Finished runs, newest first:")?;
        columns(f, heading(&["ended", "job", "state", "rows", "stayed", "took"]).chain(lines), &[3, 4])
    }
}

pub(super) fn shard_lines(f: &mut fmt::Formatter<'_>, shards: &[Report]) -> fmt::Result {
    if shards.is_empty() {
        return Ok(());
    }
    let lines = shards.iter().map(|run| {
        let [rows, stayed] = [run.rows, run.rows_stayed()].map(|count| HumanCount(count).to_string());
        let note = run.reason.as_ref().map(|reason| reason.replace('\n', " ")).or(run.pace());
        vec![run.shard.clone(), run.state.clone(), rows, stayed, note.unwrap_or_default()]
    });
    writeln!(f)?;
    columns(f, heading(&["shard", "state", "rows", "stayed", ""]).chain(lines), &[2, 3])
}
