//! The tree that the writers change: orders, their items, and the items' parts.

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

pub(super) const JOB: &str =
    "table = \"orders\"\nage_column = \"created_at\"\nage_unit = \"seconds\"\nbefore = \"2024-01-01\"";

pub(super) const SCHEMA: &str = "
    CREATE TABLE orders (id BIGINT PRIMARY KEY, created_at BIGINT NOT NULL, stamp BIGINT NOT NULL);
    CREATE TABLE items (id BIGINT PRIMARY KEY, parent_id BIGINT NOT NULL, stamp BIGINT NOT NULL,
      FOREIGN KEY (parent_id) REFERENCES orders (id));
    CREATE TABLE parts (id BIGINT PRIMARY KEY, parent_id BIGINT NOT NULL, stamp BIGINT NOT NULL,
      FOREIGN KEY (parent_id) REFERENCES items (id) ON DELETE CASCADE);
    CREATE INDEX items_by_parent ON items (parent_id);
    CREATE INDEX parts_by_parent ON parts (parent_id)";
