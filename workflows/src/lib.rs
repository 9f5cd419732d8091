//! Drumlin's workflow. It only orders the steps; it touches no database and no store.

mod archive;
mod backfill;
mod restore;
mod run;
pub mod steps;
mod timer;
mod todo;
mod turn;

pub use run::{PROGRESS_MEMO, RunWorkflow};
pub use turn::{TurnWorkflow, api_queue};
