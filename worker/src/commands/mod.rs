//! One file for each command.

pub mod approve;
pub mod catalog;
pub mod control;
pub mod demo;
pub mod estimate;
mod follow;
pub mod get;
pub mod history;
pub mod init;
pub mod plan;
mod plan_fleet;
pub mod rejects;
pub mod restore;
pub mod run;
pub mod schedule;
pub mod serve;
pub mod status;
pub mod tune;
pub mod verify;
pub mod worker;
