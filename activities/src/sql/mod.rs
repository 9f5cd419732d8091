//! SQL databases. A dialect supplies SQL text, catalog queries and a session; the loops are elsewhere.

mod alter;
mod catalog;
mod create;
mod db;
mod dialect;
mod filters;
mod mysql;
mod partitions;
mod postgres;
mod source;
mod sqlite;
mod text;
mod vitals;

pub use alter::BETWEEN_TRIES;
pub use catalog::{Catalog, Facts, Index, Purpose};
pub use db::{Budget, Db, Insert, Record};
pub use dialect::{Dialect, Lock, Transaction};
pub use filters::{Filter, is_integer, key_range, one_of};
pub use mysql::{ANY_VALUE, under_mode};
pub use partitions::{Departure, Partition, Partitions};
pub use source::Source;
pub use text::{compared_column, names, reads_table, replace_parameters};
pub use vitals::{Load, Vitals};
