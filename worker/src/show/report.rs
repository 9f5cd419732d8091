//! How a run stands or ended.

use std::fmt;
use std::time::SystemTime;

use drumlin_activities::{Job, Params};
use drumlin_proto::{Action, Cost, Counts, Progress, Scope, State, Tuning, shard_option, word};
use indicatif::HumanCount;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::overview::shard_lines;
use super::table::counts;
use super::units::{count, counted, dollars, duration};
use crate::temporal::Status;

#[derive(Default, Serialize)]
pub struct Report {
    job: String,
    params: Params,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) shard: String,
    action: String,
    pub state: String,
    pub(super) rows: u64,
    /// Some were dropped whole, and too many to count.
    is_estimate: bool,
    estimated_rows: u64,
    rows_per_second: Option<u64>,
    seconds_left: Option<u64>,
    /// Rows in settled segments.
    tables: Counts,
    unlinked: Counts,
    stayed: Vec<Stayed>,
    skipped: Vec<String>,
    /// Why the run waits, or failed.
    pub reason: Option<String>,
    /// The approval that it waits for.
    gate: Option<String>,
    tuning: Tuning,
    pub schedule: Option<String>,
    steps: Vec<String>,
    #[serde(serialize_with = "as_text")]
    pub(super) ended_at: Option<Timestamp>,
    seconds: f64,
    row_bytes: u64,
    file_bytes: u64,
    longest_transaction_ms: u32,
    /// On DynamoDB.
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<Cost>,
    /// Of a fleet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<Report>,
    #[serde(skip)]
    pub(super) verb: &'static str,
    #[serde(skip)]
    status: Option<(Action, State)>,
    #[serde(skip)]
    scope: Option<Scope>,
}

#[derive(Serialize)]
struct Stayed {
    reason: String,
    rows: u64,
}

fn as_text<S: Serializer>(time: &Option<Timestamp>, out: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(out)
}

/// For a shell.
fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', "'\\''"))
}

/// The command that starts such a run, or goes on with it.
pub fn command_for(job: &str, action: Action, scope: &Option<Scope>) -> String {
    if action != Action::Restore {
        return format!("drumlin run {job}");
    }
    let Scope { key, from, until, into, .. } = scope.clone().unwrap_or_default();
    let all = if key.is_empty() && from.is_empty() && until.is_empty() { " --all" } else { "" };
    let key = key.iter().map(|value| quoted(value)).join(" ");
    let options = [("key", key), ("from", from), ("until", until), ("into", into)].into_iter();
    let given =
        options.filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!(" --{name} {value}"));
    format!("drumlin restore {job}{all}{}", given.format(""))
}

impl Report {
    pub fn new(job: &Job, status: Option<&Status>) -> Self {
        let name = job.name.clone();
        let Some(status @ Status { progress, .. }) = status else {
            let (params, action) = (job.params.clone(), word(job.action().as_str_name()));
            return Self {
                job: name,
                params,
                shard: job.shard(),
                action,
                state: "none".into(),
                verb: job.action().verb(),
                ..Self::default()
            };
        };
        let Progress { params, skipped, gate, tuning, tally, .. } = progress.clone();
        let (tally, pace) = (tally.unwrap_or_default(), progress.pace(status.rows(), SystemTime::now()));
        Self {
            job: name,
            params,
            shard: job.shard(),
            shards: Vec::new(),
            action: word(progress.action().as_str_name()),
            state: word(progress.state().as_str_name()),
            rows: status.rows(),
            is_estimate: tally.is_estimate,
            estimated_rows: progress.estimated_rows,
            rows_per_second: pace.map(|(rate, _)| rate),
            seconds_left: pace.map(|(_, left)| left.as_secs()),
            tables: tally.rows,
            unlinked: tally.unlinked,
            stayed: tally.stayed.into_iter().map(|(reason, rows)| Stayed { reason, rows }).collect(),
            skipped,
            reason: progress.fault.as_ref().map(|fault| fault.message.clone()).or(status.delay.clone()),
            gate: Some(gate).filter(|gate| !gate.is_empty()),
            tuning: tuning.unwrap_or_default(),
            schedule: None,
            scope: progress.scope.clone(),
            steps: status.steps.clone(),
            ended_at: progress.ended_at.parse().ok(),
            seconds: status.elapsed.as_secs_f64(),
            row_bytes: tally.row_bytes,
            file_bytes: tally.file_bytes,
            longest_transaction_ms: tally.longest_transaction_ms,
            cost: progress.cost,
            verb: progress.verb(),
            status: Some((progress.action(), progress.state())),
        }
    }

    /// Without a status, the shard has not begun.
    pub fn of_shard(job: &Job, shard: &str, status: Option<&Status>) -> Self {
        let report = Self::new(job, status);
        let state = if status.is_some() { report.state.clone() } else { "queued".to_owned() };
        Self { shard: shard.to_owned(), state, ..report }
    }

    pub fn is_at_work(&self) -> bool {
        matches!(self.status, Some((_, State::Running | State::Pausing | State::Cancelling)))
    }

    /// The command that goes on with the run.
    pub fn command(&self) -> String {
        match &self.gate {
            Some(gate) => format!("{} {gate}", self.command_to("approve")),
            None => {
                command_for(&self.job, self.status.unwrap_or_default().0, &self.scope) + &self.param_options()
            }
        }
    }

    pub fn command_to(&self, verb: &str) -> String {
        format!("drumlin {verb} {}{}", self.job, self.param_options())
    }

    fn param_options(&self) -> String {
        let option = |(name, value)| format!(" --param {}", quoted(&format!("{name}={value}")));
        self.params.iter().map(option).join("") + &shard_option(&self.shard)
    }

    pub(super) fn name(&self) -> String {
        let name =
            self.params.iter().fold(self.job.clone(), |all, (name, value)| format!("{all} {name}={value}"));
        if self.shard.is_empty() { name } else { format!("{name} on {}", self.shard) }
    }

    fn cost(&self) -> Option<String> {
        let Cost { read_units, write_units, dollars: spent, estimated_dollars } = self.cost?;
        let (spent, estimate, reads, writes) =
            (dollars(spent), dollars(estimated_dollars), count(read_units), count(write_units));
        Some(format!("{spent} for {reads} read and {writes} write units; the estimate was {estimate}"))
    }

    pub(super) fn rows_stayed(&self) -> u64 {
        self.stayed.iter().map(|stayed| stayed.rows).sum()
    }

    pub(super) fn pace(&self) -> Option<String> {
        let left = duration(self.seconds_left? as f64);
        Some(format!("{} a second, about {left} left", HumanCount(self.rows_per_second?)))
    }

    pub(super) fn took(&self) -> String {
        match self.seconds {
            seconds @ ..60.0 => format!("{seconds:.1} seconds"),
            seconds => duration(seconds),
        }
    }

    fn rows_and_reasons(&self, f: &mut fmt::Formatter<'_>, action: Action, state: State) -> fmt::Result {
        let about = if self.is_estimate { "about " } else { "" };
        write!(f, "{}: {}, {about}{} {}", self.name(), self.state, counted(self.rows, "row"), self.verb)?;
        match state {
            State::Done => write!(f, " in {}", self.took())?,
            _ if self.estimated_rows == 0 => {}
            _ => write!(f, " of about {}", HumanCount(self.estimated_rows.max(self.rows)))?,
        }
        self.pace().iter().try_for_each(|pace| write!(f, ", {pace}"))?;
        counts(f, &self.tables)?;
        if !self.unlinked.is_empty() {
            f.write_str("\nUnlinked:")?;
            counts(f, &self.unlinked)?;
        }
        if !self.stayed.is_empty() {
            f.write_str(match action {
                Action::Archive | Action::Purge if self.cost.is_some() => "\nLeft alone:",
                Action::Restore if self.cost.is_some() => "\nStayed in the archive:",
                Action::Archive | Action::Purge => "\nStayed in the source, with their descendants:",
                Action::Restore => "\nStayed in the archive, with their descendants:",
                Action::Backfill => "\nNot filled:",
            })?;
            counts(f, &self.stayed.iter().map(|stayed| (stayed.reason.clone(), stayed.rows)).collect())?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some((action, state)) => self.rows_and_reasons(f, action, state)?,
            None => write!(f, "{}: no run so far", self.name())?,
        }
        let lines = [
            ("Skipped", self.skipped.join("; ")),
            ("Cost", self.cost().unwrap_or_default()),
            ("Tuned", self.tuning.settings().join(", ")),
            ("Now", self.steps.join(", ")),
            ("Reason", self.reason.clone().unwrap_or_default()),
            ("Schedule", self.schedule.clone().unwrap_or_default()),
        ];
        lines
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(title, text)| write!(f, "\n{title}: {text}"))?;
        shard_lines(f, &self.shards)
    }
}
