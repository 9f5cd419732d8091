//! Gives a model's tables random keys, columns and values, as SQL.

use drumlin_tests::Engine;
use fastrand::Rng;
use itertools::Itertools;

use super::model::{Model, Table};
use super::types::{KeyType, key_types, value_types};

/// The columns `k0` and `k1`, which together tell rows apart.
struct Key {
    types: [&'static KeyType; 2],
    /// How many rows share a value of `k0`. If none do, `k0` alone is the key.
    ties: usize,
}

impl Key {
    fn literals(&self, n: usize) -> String {
        format!("{}, {}", (self.types[0].nth)(n / self.ties), (self.types[1].nth)(n % self.ties))
    }

    fn definitions(&self, prefix: &str, rest: &str) -> String {
        (0..2).map(|part| format!("{prefix}{part} {}{rest}", self.types[part].name)).join(", ")
    }

    fn columns(&self, prefix: &str) -> String {
        (0..self.ties.min(2)).map(|part| format!("{prefix}{part}")).join(", ")
    }
}

/// The statements that make the tables, and those that fill them.
pub fn write(model: &Model, engine: Engine, rng: &mut Rng) -> (String, String) {
    let types = key_types(engine);
    let key = |_| Key {
        types: [(); 2].map(|()| &types[rng.usize(..types.len())]),
        ties: [1, 1, 7, 300][rng.usize(..4)],
    };
    let keys = model.tables.iter().map(key).collect_vec();
    let (mut schema, mut constraints, mut rows) = (String::new(), String::new(), String::new());
    for (number, table) in model.tables.iter().enumerate() {
        let types = value_types(engine);
        let values = (0..rng.usize(1..8)).map(|_| &types[rng.usize(..types.len())]).collect_vec();
        let mut parts = vec![format!("n INT, made {}", engine.datetime_type())];
        parts.push(keys[number].definitions("k", " NOT NULL"));
        parts.extend(values.iter().enumerate().map(|(at, value)| format!("v{at} {}", value.name)));
        for (at, reference) in table.references.iter().enumerate() {
            parts.push(keys[reference.parent].definitions(&format!("r{at}_"), " NULL"));
        }
        let mut references = model.tables.iter().flat_map(|table| &table.references);
        let needs_key = engine == Engine::MySql || references.any(|reference| reference.parent == number);
        if needs_key || rng.bool() {
            let kind = if rng.f64() < 0.7 { "PRIMARY KEY" } else { "UNIQUE" };
            parts.push(format!("{kind} ({})", keys[number].columns("k")));
        }
        for foreign_key in foreign_keys(table, &keys) {
            match engine {
                Engine::Postgres => constraints += &format!("ALTER TABLE t{number} ADD {foreign_key};\n"),
                _ => parts.push(foreign_key),
            }
        }
        schema += &format!("CREATE TABLE t{number} ({});\n", parts.join(", "));

        let mut tuples = (0..table.rows).map(|n| {
            let year = if number > 0 || model.is_old[n] { 2023 } else { 2024 };
            let mut cells =
                vec![format!("{n}, '{year}-0{}-01 00:00:00'", n % 2 + 1), keys[number].literals(n)];
            cells.extend(values.iter().map(|value| value.literal(rng)));
            cells.extend(table.references.iter().map(|reference| {
                reference.targets[n].map_or("NULL, NULL".into(), |n| keys[reference.parent].literals(n))
            }));
            format!("({})", cells.join(", "))
        });
        rows += &format!("INSERT INTO t{number} VALUES {};\n", tuples.join(", "));
    }
    (schema + &constraints, rows)
}

fn foreign_keys(table: &Table, keys: &[Key]) -> Vec<String> {
    let clauses = table.references.iter().enumerate().filter_map(|(at, reference)| {
        let (parent, on_delete) = (reference.parent, reference.on_delete?);
        let (from, to) = (keys[parent].columns(&format!("r{at}_")), keys[parent].columns("k"));
        Some(format!("FOREIGN KEY ({from}) REFERENCES t{parent} ({to}) ON DELETE {on_delete}"))
    });
    clauses.collect()
}
