//! The tree that the writers change: orders, their items, and the items' parts.

use super::Strategy;
use crate::Engine;

pub struct Table {
    pub name: &'static str,
    /// The column that decides whether a row leaves: an order's age, or a child's parent.
    pub link: &'static str,
}

/// Each is the parent of the next.
pub const TABLES: [Table; 3] = [
    Table { name: "orders", link: "created_at" },
    Table { name: "items", link: "parent_id" },
    Table { name: "parts", link: "parent_id" },
];
pub const ORDERS: usize = 0;
pub const ITEMS: usize = 1;
pub const PARTS: usize = 2;

/// A table's number, and a key.
pub type RowId = (usize, i64);

/// Ages, in seconds since 1970. The old ones are in different months.
pub const OLD: [i64; 2] = [1_600_000_000, 1_650_000_000];
pub const YOUNG: i64 = 1_750_000_000;

const JOB: &str =
    "table = \"orders\"\nage_column = \"created_at\"\nage_unit = \"seconds\"\nbefore = \"2024-01-01\"";

const SCHEMA: &str = "
    CREATE TABLE orders (id BIGINT PRIMARY KEY, created_at BIGINT NOT NULL, stamp BIGINT NOT NULL);
    CREATE TABLE items (id BIGINT PRIMARY KEY, parent_id BIGINT NOT NULL, stamp BIGINT NOT NULL,
      FOREIGN KEY (parent_id) REFERENCES orders (id));
    CREATE TABLE parts (id BIGINT PRIMARY KEY, parent_id BIGINT NOT NULL, stamp BIGINT NOT NULL,
      FOREIGN KEY (parent_id) REFERENCES items (id) ON DELETE CASCADE);
    CREATE INDEX items_by_parent ON items (parent_id);
    CREATE INDEX parts_by_parent ON parts (parent_id)";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Tree,
    /// The older age has a slot to itself, and the other shares one with the young.
    Ring,
    /// One partition for each age.
    Ranges,
    Swapped,
}

impl Shape {
    pub fn of(strategy: Strategy, job: usize) -> Self {
        match strategy {
            Strategy::Rows => Self::Tree,
            Strategy::Partitions => [Self::Ring, Self::Ranges][job % 2],
            Strategy::Swap => Self::Swapped,
        }
    }

    pub fn job(self) -> String {
        match self {
            Self::Tree => JOB.to_owned(),
            Self::Ring | Self::Ranges => format!("{JOB}\nstrategy = \"partitions\"\nlookup = [\"id\"]"),
            Self::Swapped => format!("{JOB}\nstrategy = \"swap\"\nlookup = [\"id\"]"),
        }
    }

    /// Except in a tree, the children's tables stay empty, and refer to nothing.
    pub fn schema(self, engine: Engine) -> String {
        let keyed = ", PRIMARY KEY (id, created_at))";
        let orders = match (self, engine) {
            (Self::Tree, _) => return SCHEMA.to_owned(),
            (Self::Swapped, _) => ", PRIMARY KEY (id))".to_owned(),
            (Self::Ring, Engine::Postgres) => ") PARTITION BY LIST ((created_at / 50000000 % 2));
                CREATE TABLE even PARTITION OF orders FOR VALUES IN (0); CREATE TABLE odd PARTITION OF orders FOR VALUES IN (1);
                CREATE INDEX orders_by_id ON orders (id)"
                .to_owned(),
            (Self::Ranges, Engine::Postgres) => format!(
                "{keyed} PARTITION BY RANGE (created_at); CREATE TABLE rest PARTITION OF orders DEFAULT;
                 CREATE TABLE older PARTITION OF orders FOR VALUES FROM (1) TO (1625000000);
                 CREATE TABLE newer PARTITION OF orders FOR VALUES FROM (1625000000) TO (1700000000)"
            ),
            (Self::Ring, _) => format!(
                "{keyed} PARTITION BY LIST (created_at DIV 50000000 % 2) (PARTITION even VALUES IN (0), PARTITION odd VALUES IN (1))"
            ),
            (Self::Ranges, _) => format!(
                "{keyed} PARTITION BY RANGE (created_at) (PARTITION older VALUES LESS THAN (1625000000),
                 PARTITION newer VALUES LESS THAN (1700000000), PARTITION rest VALUES LESS THAN MAXVALUE)"
            ),
        };
        format!(
            "CREATE TABLE orders (id BIGINT NOT NULL, created_at BIGINT NOT NULL, stamp BIGINT NOT NULL{orders};
             CREATE INDEX orders_by_age ON orders (created_at);
             CREATE TABLE items (id BIGINT, parent_id BIGINT, stamp BIGINT);
             CREATE TABLE parts (id BIGINT, parent_id BIGINT, stamp BIGINT)"
        )
    }
}
