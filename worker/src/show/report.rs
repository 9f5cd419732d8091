//! How a run stands or ended.

use std::fmt;
use std::time::Duration;

use drumlin_proto::{Action, Counts, State};
use indicatif::{HumanCount, HumanDuration};
use serde::Serialize;

use super::counts;
use crate::temporal::Status;

#[derive(Default, Serialize)]
pub struct Report {
    job: String,
    action: String,
    pub state: String,
    rows: u64,
    estimated_rows: u64,
    /// Rows in settled segments.
    tables: Counts,
    stayed: Vec<Stayed>,
    /// Why the run waits, or failed.
    pub reason: Option<String>,
    steps: Vec<String>,
    seconds: f64,
    row_bytes: u64,
    file_bytes: u64,
    longest_transaction_ms: u32,
    #[serde(skip)]
    status: Option<(Action, State)>,
}

#[derive(Serialize)]
struct Stayed {
    reason: String,
    rows: u64,
}

/// The command that starts such a run, or goes on with it.
pub fn command_for(job: &str, action: Action) -> String {
    match action {
        Action::Archive | Action::Backfill => format!("drumlin run {job}"),
        Action::Restore => format!("drumlin restore {job} --all"),
    }
}

fn word(enum_name: &str) -> String {
    enum_name.split_once('_').unwrap_or_default().1.to_lowercase()
}

impl Report {
    pub fn new(job: &str, status: Option<&Status>) -> Self {
        let Some(status @ Status { progress, .. }) = status else {
            return Self {
                job: job.to_owned(),
                action: "archive".into(),
                state: "none".into(),
                ..Self::default()
            };
        };
        let tally = progress.tally.clone().unwrap_or_default();
        Self {
            job: job.to_owned(),
            action: word(progress.action().as_str_name()),
            state: word(progress.state().as_str_name()),
            rows: status.rows(),
            estimated_rows: progress.estimated_rows,
            tables: tally.rows,
            stayed: tally.stayed.into_iter().map(|(reason, rows)| Stayed { reason, rows }).collect(),
            reason: progress.fault.as_ref().map(|fault| fault.message.clone()).or(status.delay.clone()),
            steps: status.steps.clone(),
            seconds: status.elapsed.as_secs_f64(),
            row_bytes: tally.row_bytes,
            file_bytes: tally.file_bytes,
            longest_transaction_ms: tally.longest_transaction_ms,
            status: Some((progress.action(), progress.state())),
        }
    }

    pub fn is_at_work(&self) -> bool {
        matches!(self.status, Some((_, State::Running | State::Pausing | State::Cancelling)))
    }

    pub fn command(&self) -> String {
        command_for(&self.job, self.status.map(|(action, _)| action).unwrap_or_default())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((action, state)) = self.status else {
            return write!(f, "{}: no run that Temporal remembers", self.job);
        };
        let (rate, estimate) =
            (self.rows as f64 / self.seconds.max(0.001), self.estimated_rows.max(self.rows));
        let (verb, stayed) = match action {
            Action::Archive => ("archived", "Stayed in the source, with their descendants"),
            Action::Restore => ("restored", "Stayed in the archive, with their descendants"),
            Action::Backfill => ("filled", "Not filled"),
        };
        write!(f, "{}: {}, {} rows {verb}", self.job, self.state, HumanCount(self.rows))?;
        match state {
            State::Done if self.seconds < 60.0 => write!(f, " in {:.1} seconds", self.seconds)?,
            State::Done => write!(f, " in {}", HumanDuration(Duration::from_secs_f64(self.seconds)))?,
            State::Running if self.rows > 0 => {
                let left = HumanDuration(Duration::from_secs_f64((estimate - self.rows) as f64 / rate));
                write!(
                    f,
                    " of about {}, {} a second, about {left} left",
                    HumanCount(estimate),
                    HumanCount(rate as u64)
                )?;
            }
            _ => write!(f, " of about {}", HumanCount(estimate))?,
        }
        counts(f, &self.tables)?;
        if !self.stayed.is_empty() {
            write!(f, "\n{stayed}:")?;
            counts(f, &self.stayed.iter().map(|stayed| (stayed.reason.clone(), stayed.rows)).collect())?;
        }
        if !self.steps.is_empty() {
            write!(f, "\nNow: {}", self.steps.join(", "))?;
        }
        self.reason.iter().try_for_each(|reason| write!(f, "\nReason: {reason}"))
    }
}
