//! What `drumlin --json` prints.

use serde::Deserialize;

use crate::Counts;

/// From `run`, `restore`, `status`, `pause`, `resume` and `cancel`.
#[derive(Debug, Deserialize)]
pub struct Report {
    pub job: String,
    pub action: String,
    pub state: State,
    pub rows: u64,
    pub is_estimate: bool,
    pub tables: Counts,
    pub stayed: Vec<Stayed>,
    pub reason: Option<String>,
    pub seconds: f64,
    pub longest_transaction_ms: u64,
}

impl Report {
    pub fn roots_stayed(&self) -> u64 {
        self.stayed.iter().map(|stayed| stayed.rows).sum()
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Pausing,
    Paused,
    Waiting,
    Cancelling,
    Cancelled,
    Done,
    Failed,
}

#[derive(Debug, Deserialize)]
pub struct Stayed {
    pub reason: String,
    pub rows: u64,
}

/// From `verify`.
#[derive(Debug, Deserialize)]
pub struct Verification {
    pub files: u64,
    pub rows: u64,
    pub tables: Counts,
    pub problems: Vec<String>,
}
