//! An application that changes its own share of the rows, and logs each change.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::log::{Change, Log, Outcome};
use super::{ITEMS, OLD, ORDERS, PARTS, RowId, TABLES, YOUNG};
use crate::{Connection, Counts, Database};

/// Writers take keys in turn, so that they meet in every chunk and never on one row.
pub(super) const WRITERS: i64 = 2;
/// Changes go to this many of a table's newest rows, which a run is likely to be moving.
pub(super) const RECENT: i64 = 120;
const FAMILIES_AN_INSERT: usize = 5;

pub(super) struct Writer {
    pub log: Log,
    pub writes: Counts,
    number: i64,
    /// Keys handed out, for each table.
    keys: [i64; TABLES.len()],
    /// How many of the tables it writes to.
    depth: usize,
    stamp: i64,
    rng: Rng,
    connection: Option<Connection>,
}

impl Writer {
    pub fn new(number: i64, has_children: bool, rng: Rng) -> Self {
        let (log, writes, keys) = Default::default();
        let depth = if has_children { TABLES.len() } else { 1 };
        Self { log, writes, number, keys, depth, stamp: 0, rng, connection: None }
    }

    /// A change that must succeed.
    pub fn apply(&mut self, database: &Database, change: &Change, meanwhile: impl FnOnce()) -> Result<()> {
        ensure!(matches!(self.attempt(database, change, meanwhile), Outcome::Committed), "a write failed");
        Ok(())
    }

    /// A change that may fail, since its rows may be archived and the database down.
    pub fn write_at_random(&mut self, database: &Database) {
        let table = self.rng.usize(..self.depth);
        let change = match self.rng.u8(..10) {
            0..2 => self.random_families(),
            2 if self.depth > 1 => {
                let table = table.max(ITEMS);
                Change::Insert(vec![(self.new_row(table), self.random_link(table))])
            }
            2..6 => Change::Update(self.recent_row(table)),
            6..8 => Change::Move(self.recent_row(table), self.random_link(table)),
            _ => Change::Delete(self.recent_row(table)),
        };
        let locked_for = Duration::from_millis(if self.rng.u8(..10) == 0 { 200 } else { 0 });
        self.attempt(database, &change, || std::thread::sleep(locked_for));
    }

    /// Old orders, each with one item that has one part, all three with the same key.
    pub fn plain_families(&mut self, count: usize) -> Change {
        let family = |_| {
            let [order, item, part] = [ORDERS, ITEMS, PARTS].map(|table| self.new_row(table));
            [(order, OLD[0]), (item, order.1), (part, item.1)]
        };
        let rows: Vec<_> = (0..count).flat_map(family).collect();
        self.insert(rows)
    }

    fn random_families(&mut self) -> Change {
        let mut rows = Vec::new();
        for _ in 0..FAMILIES_AN_INSERT {
            let order = self.new_row(ORDERS);
            rows.push((order, self.random_link(ORDERS)));
            for _ in 0..self.rng.u8(..4) {
                let item = self.new_row(ITEMS);
                rows.push((item, order.1));
                rows.extend((0..self.rng.u8(..3)).map(|_| (self.new_row(PARTS), item.1)));
            }
        }
        self.insert(rows)
    }

    fn insert(&self, mut rows: Vec<(RowId, i64)>) -> Change {
        rows.retain(|((table, _), _)| *table < self.depth);
        Change::Insert(rows)
    }

    fn new_row(&mut self, table: usize) -> RowId {
        self.keys[table] += 1;
        (table, (self.keys[table] - 1) * WRITERS + self.number)
    }

    fn recent_row(&mut self, table: usize) -> RowId {
        let keys = self.keys[table];
        (table, self.rng.i64((keys - RECENT).max(0)..keys) * WRITERS + self.number)
    }

    fn random_link(&mut self, table: usize) -> i64 {
        match table {
            ORDERS if self.rng.u8(..10) == 0 => YOUNG,
            ORDERS => OLD[self.rng.usize(..OLD.len())],
            child => self.recent_row(child - 1).1,
        }
    }

    fn attempt(&mut self, database: &Database, change: &Change, meanwhile: impl FnOnce()) -> Outcome {
        self.stamp += 1;
        let Some(mut connection) = self.connection.take().or_else(|| database.connect().ok()) else {
            return Outcome::RolledBack;
        };
        let changed = connection.execute("BEGIN").and_then(|_| connection.execute(&sql(change, self.stamp)));
        let (outcome, ended) = match changed {
            Ok(0) => (Outcome::NoSuchRow, connection.execute("ROLLBACK")),
            Ok(_) => {
                meanwhile();
                let ended = connection.execute("COMMIT");
                (if ended.is_ok() { Outcome::Committed } else { Outcome::Unknown }, ended)
            }
            Err(_) => (Outcome::RolledBack, connection.execute("ROLLBACK")),
        };
        self.connection = ended.ok().map(|_| connection);
        self.log.record(change, self.stamp, &outcome);
        let (kind, rows) = match (&outcome, change) {
            (Outcome::NoSuchRow | Outcome::RolledBack, _) => return outcome,
            (Outcome::Unknown, _) => ("commits of unknown outcome", 1),
            (_, Change::Insert(rows)) => ("rows inserted", rows.len()),
            (_, Change::Update(_) | Change::Move((ORDERS, _), _)) => ("rows updated", 1),
            (_, Change::Move(..)) => ("rows re-parented", 1),
            (_, Change::Delete(_)) => ("rows deleted", 1),
        };
        *self.writes.entry(kind.to_owned()).or_default() += rows as u64;
        outcome
    }
}

fn sql(change: &Change, stamp: i64) -> String {
    match *change {
        Change::Insert(ref rows) => {
            let insert = |table: usize| {
                let own = rows.iter().filter(|((of, _), _)| *of == table);
                let values: Vec<_> = own.map(|((_, id), link)| format!("({id}, {link}, {stamp})")).collect();
                let (name, link) = (TABLES[table].name, TABLES[table].link);
                (!values.is_empty())
                    .then(|| format!("INSERT INTO {name} (id, {link}, stamp) VALUES {}", values.join(", ")))
            };
            (0..TABLES.len()).filter_map(insert).collect::<Vec<_>>().join(";")
        }
        Change::Update((table, id)) => {
            format!("UPDATE {} SET stamp = {stamp} WHERE id = {id}", TABLES[table].name)
        }
        Change::Move((table, id), to) => {
            let (name, link) = (TABLES[table].name, TABLES[table].link);
            format!("UPDATE {name} SET {link} = {to}, stamp = {stamp} WHERE id = {id}")
        }
        Change::Delete((table, id)) => {
            let childless = TABLES.get(table + 1).map_or(String::new(), |child| {
                format!(" AND NOT EXISTS (SELECT 1 FROM {} WHERE parent_id = {id})", child.name)
            });
            format!("DELETE FROM {} WHERE id = {id}{childless}", TABLES[table].name)
        }
    }
}
