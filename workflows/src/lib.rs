//! Drumlin's workflow. It only orders the steps; it touches no database and no store.

mod archive;
mod restore;
mod run;
pub mod steps;
mod todo;

pub use run::{PROGRESS_MEMO, RunWorkflow};
