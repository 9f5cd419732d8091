//! Families: the rows that followed relations connect, which leave together or stay together.

mod gather;
mod graph;
mod hop;
mod kin;
mod too_large;

pub use gather::{Gatherer, Locking};
pub use graph::{Families, Family, Member, Stay};
pub use hop::{is_exact, referred_values};
pub use kin::{Kin, Nested, by_family, child_tables, field_of, from_the_leaves};
pub use too_large::TooLarge;
