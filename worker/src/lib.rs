//! The `drumlin` command: its job file, its commands, its worker and its own Temporal server.

mod cli;
mod commands;
mod interrupt;
mod job_file;
mod show;
mod temporal;

pub use cli::main;
