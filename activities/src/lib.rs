//! Drumlin's steps. Only `temporal` knows of Temporal; everything else is ordinary async code.

mod api;
mod backfill;
pub mod catalog;
mod connection;
mod cursor;
mod cutoff;
mod failpoint;
mod family;
mod fault;
mod format;
mod job;
mod ledger;
mod pacer;
mod rows;
mod sql;
mod steps;
mod store;
pub mod survey;
mod temporal;
mod tree;
mod value;
mod walk;

pub use api::{Api, Batch, CallError, Fetch, Function, Inputs, JsonPath, Rate, Template};
pub use backfill::plan::{BackfillPlan, plan_backfill};
pub use backfill::rejects::{Rejects, rejects};
pub use backfill::{Backfill, Fill};
pub use connection::Connection;
pub use fault::{classify, nearest};
pub use job::{Age, AgeLimit, AgeUnit, ChildPolicy, Job, Link, Work, differences};
pub use steps::audit::{Audit, audit};
pub use steps::identity::adopt_source;
pub use steps::plan::{Plan, RootPlan, TablePlan, plan_archive, plan_restore};
pub use steps::preflight::check_store_is_writable;
pub use temporal::Activities;
pub use tree::Findings;
