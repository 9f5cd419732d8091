//! Drives the `drumlin` binary from outside, against real servers. It shares no code with the product, so
//! that a mistake there cannot hide itself here.

mod api;
mod archive;
mod connection;
mod database;
pub mod dynamo;
mod engine;
pub mod faults;
pub mod fixtures;
mod gate;
mod history;
mod mock;
mod mongo;
mod oracle;
mod process;
mod project;
mod report;
mod servers;
mod snapshot;
mod store;
mod support;

pub use api::{Api, Behaviour, Call, Quirk};
pub use archive::{Archive, duckdb};
pub use connection::{Connection, Row};
pub use database::Database;
pub use engine::Engine;
pub use gate::Gate;
pub use mongo::Mongo;
pub use nix::sys::signal::Signal;
pub use oracle::{Counts, Oracle, Selection};
pub use process::{Invocation, Outcome, Process};
pub use project::Project;
pub use report::{Report, State, Stayed, Verification};
pub use servers::Servers;
pub use snapshot::Snapshot;
pub use store::{Store, StoreKind};
pub use support::{run_tool, unique_name, wait_for};
