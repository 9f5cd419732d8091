//! Rows that leave all at once, with their partition or with the old table of a swap.
//!
//! `take` puts them in a table that is out of service, and that the ledger lists first. `clear` hands that table to
//! the archive's own steps, range by range, and drops it. What is left of the expired rows then goes by rows.

mod aside;
pub mod clear;
mod compare;
mod partition;
mod plan;
mod snapshots;
mod swap;
pub mod take;

use serde::Serialize;

pub use aside::{Reading, give_up_missing, mark_archived, readings};
pub use compare::{Outlook, compare_strategies};
pub use plan::Candidate;

/// How a job on a SQL database gets rid of its rows.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Rows,
    Partitions,
    Swap,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rows => "rows",
            Self::Partitions => "partitions",
            Self::Swap => "swap",
        }
    }

    pub(crate) fn definition(self) -> (&'static str, String) {
        ("strategy", if self == Self::Rows { "" } else { self.name() }.to_owned())
    }
}
