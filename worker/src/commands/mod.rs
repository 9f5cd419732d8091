//! One file for each command, and a few for what several of them share.

mod any_plan;
pub mod approve;
pub mod catalog;
pub mod completions;
pub mod control;
pub mod demo;
pub mod estimate;
mod fleet_plan;
mod follow;
pub mod get;
pub mod history;
pub mod init;
mod open_run;
pub mod plan;
pub mod rejects;
pub mod restore;
pub mod run;
pub mod schedule;
pub mod schema;
pub mod serve;
pub mod status;
pub mod tune;
pub mod verify;
pub mod worker;
