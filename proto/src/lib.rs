//! The messages that Drumlin keeps in Temporal, in the store and in the ledger.
//! Serde reads and writes them as protobuf JSON.

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/drumlin.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/drumlin.v1.serde.rs"));
}
mod backfill;
mod bundle;
mod fault;
mod fleet;
mod progress;
mod schema;
mod tally;
mod whole;

pub use fleet::{FLEET_KEY, UNKNOWN_ADDRESS, agree, server_key, shard_option, source_keys};
pub use generated::*;
pub use progress::word;
pub use tally::{CHANGED, Counts, LOCKED, add_counts};
