//! The fault harness: writers change a tree and log what they did, while jobs archive it and things break.
//! Afterwards a checker compares the source and the archive with that log.

mod campaign;
mod checker;
mod figures;
mod log;
mod operator;
mod reader;
mod tables;
mod workers;
mod workload;
mod writer;

pub use campaign::{Campaign, Destination, Scope, Strategy};
pub use checker::{Damage, Findings};
pub use figures::Figures;
pub use log::Change;
pub use tables::{ITEMS, OLD, ORDERS, PARTS, RowId, TABLES, YOUNG};
pub use workload::Workload;
