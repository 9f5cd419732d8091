//! The `drumlin` command: its job file, its commands, its worker and its own Temporal server.
//!
//! As a library, [`Drumlin`] puts the same jobs on a Temporal worker of your own, or makes a command line
//! that has your functions.

mod cli;
mod commands;
mod interrupt;
mod job_file;
#[cfg(test)]
mod manual;
mod plugin;
mod records;
mod show;
mod temporal;

pub use drumlin_activities::{CallError, Expired, FoundIn, Inputs, Record, metrics};
pub use drumlin_proto::{Progress, Run, State};
pub use drumlin_workflows::{RunWorkflow, workflow_id};
pub use plugin::{Drumlin, Registered};
pub use records::Records;
