//! How a run stands, in the terms that every view of it uses.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Action, Checkpoint, Progress, Run, Segment, State, Tuning};

/// `STATE_DONE` as `done`.
pub fn word(enum_name: &str) -> String {
    enum_name.split_once('_').unwrap_or_default().1.to_lowercase()
}

impl Action {
    /// What it does to a row, in the past tense.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Archive => "archived",
            Self::Restore => "restored",
            Self::Backfill => "filled",
            Self::Purge => "purged",
        }
    }
}

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled | Self::Failed)
    }
}

impl Run {
    pub fn new(job: impl Into<String>) -> Self {
        Self { job: job.into(), ..Self::default() }
    }

    pub fn shard(self, name: impl Into<String>) -> Self {
        Self { shard: name.into(), ..self }
    }

    /// Gives the value of `:name` in the job's `where`.
    pub fn param(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.params.insert(name.into(), value.to_string());
        self
    }
}

impl Checkpoint {
    /// A copy has staged it.
    pub fn note_segment(&mut self, segment: &Segment) {
        self.sequence = segment.sequence;
        self.segments += 1;
    }
}

impl Progress {
    /// With what the run's input says of it.
    pub fn of(self, run: &Run) -> Self {
        let Run { job, params, action, definition, as_of, limit, tuning, scope, shard, .. } = run.clone();
        Self { job, params, action, definition, as_of, limit, tuning, scope, shard, ..self }
    }

    /// What the run does to a row, in the past tense.
    pub fn verb(&self) -> &'static str {
        match self.definition.get("strategy").map(String::as_str) {
            Some("ttl") => "set to expire",
            Some("swap") if self.definition.contains_key("to_table") => "copied",
            _ => self.action().verb(),
        }
    }

    pub fn rows(&self) -> u64 {
        self.tally.as_ref().map_or(0, |tally| tally.total_rows())
    }

    /// Rows a second and the time left, for a run that has reached `rows`, since it last went back to work.
    pub fn pace(&self, rows: u64, now: SystemTime) -> Option<(u64, Duration)> {
        let spent = now.duration_since(UNIX_EPOCH + Duration::from_millis(self.resumed_at_ms)).ok()?;
        let rate = rows.saturating_sub(self.rows_when_resumed) as f64 / spent.as_secs_f64().max(0.001);
        let left =
            Duration::try_from_secs_f64(self.estimated_rows.saturating_sub(rows) as f64 / rate).ok()?;
        (self.state() == State::Running && self.resumed_at_ms > 0).then_some((rate.ceil() as u64, left))
    }
}

impl Tuning {
    pub fn over(self, older: Self) -> Self {
        Self {
            rows_per_second: self.rows_per_second.or(older.rows_per_second),
            chunk_ms: self.chunk_ms.or(older.chunk_ms),
            max_replica_lag_seconds: self.max_replica_lag_seconds.or(older.max_replica_lag_seconds),
            max_active_sessions: self.max_active_sessions.or(older.max_active_sessions),
            read_capacity: self.read_capacity.or(older.read_capacity),
            write_capacity: self.write_capacity.or(older.write_capacity),
        }
    }

    /// As `name = value`.
    pub fn settings(self) -> Vec<String> {
        let all = [
            ("rows_per_second", self.rows_per_second),
            ("chunk_ms", self.chunk_ms),
            ("max_replica_lag_seconds", self.max_replica_lag_seconds),
            ("max_active_sessions", self.max_active_sessions),
            ("read_capacity", self.read_capacity),
            ("write_capacity", self.write_capacity),
        ];
        all.into_iter().filter_map(|(name, value)| Some(format!("{name} = {}", value?))).collect()
    }
}
