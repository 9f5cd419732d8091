//! The tables that a job touches, and how they are related.

mod build;
mod checks;
mod dangling;
mod exclude;
mod names;
mod target;

pub use build::{Forest, Surveyed, labelled};
pub use checks::{Findings, approved_tree, changed_tables, check_grants, check_tree, ensure_in_sight};
pub use dangling::{DanglingNotes, UncheckedKey};
pub use names::Names;
pub use target::{Group, Shape, Target, catalog_stamp, groups};
