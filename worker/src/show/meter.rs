//! Rows done, rate and time left: a bar at a terminal, and a line now and then in a log.

use std::time::{Duration, Instant};

use drumlin_proto::State;
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use crate::temporal::Status;

const LINE_EVERY: Duration = Duration::from_secs(10);

pub struct Meter {
    bar: ProgressBar,
    /// When the last line was written. `None` if none are wanted.
    last_line: Option<Instant>,
    last_note: String,
    has_begun: bool,
}

impl Meter {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(1).with_style(style);
        Self::with(bar.is_hidden().then(Instant::now), bar)
    }

    /// Shows only notes.
    pub fn hidden() -> Self {
        Self::with(None, ProgressBar::hidden())
    }

    fn with(last_line: Option<Instant>, bar: ProgressBar) -> Self {
        Self { bar, last_line, last_note: String::new(), has_begun: false }
    }

    pub fn show(&mut self, status: &Status) {
        // Between its delete and its settle, a segment's rows are in no count.
        let rows = status.rows().max(self.bar.position());
        let total = status.progress.estimated_rows.max(rows).max(1);
        self.bar.set_length(total);
        self.bar.set_position(rows);
        if !std::mem::replace(&mut self.has_begun, true) {
            self.bar.reset_eta();
        }
        let pace = match (status.progress.state(), self.bar.per_sec() as u64) {
            (State::Pausing | State::Paused, _) => "paused".to_owned(),
            (_, 0) => status.steps.join(", "),
            (_, rate) => format!("{} rows/s, {} left", HumanCount(rate), HumanDuration(self.bar.eta())),
        };
        let line = format!("{} of about {} rows, {pace}", HumanCount(rows), HumanCount(total));
        if self.last_line.is_some_and(|written| written.elapsed() >= LINE_EVERY) {
            self.last_line = Some(Instant::now());
            eprintln!("{line}");
        }
        self.bar.set_message(line);
        if let Some(delay) = &status.delay {
            self.note(&format!("Held up: {delay}"));
        }
    }

    /// Says something once, however often it recurs.
    pub fn note(&mut self, note: &str) {
        if self.last_note != note {
            note.clone_into(&mut self.last_note);
            self.bar.suspend(|| eprintln!("{note}"));
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
