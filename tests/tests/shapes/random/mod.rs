//! A random schema with random values must round-trip, and exactly the families that a model picks must leave.

mod model;
mod script;
mod types;

use anyhow::{Context, Result, ensure};
use drumlin_tests::{Database, Engine, Oracle, Project, Selection, StoreKind};
use fastrand::Rng;
use itertools::Itertools;

use crate::scenario::read_with_duckdb;
use model::Model;

pub fn run(seed: u64, engine: Engine) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let model = Model::random(&mut rng);
    let (schema, rows) = script::write(&model, engine, &mut rng);
    let database = Database::new(engine)?;
    database.execute(&format!("{}{schema}{rows}", engine.without_checks()))?;
    round_trip(&model, &database).with_context(|| format!("{}\n{schema}", model.job()))
}

fn round_trip(model: &Model, database: &Database) -> Result<()> {
    let leaving = model.leaving();
    let selections = (0..model.tables.len()).map(|table| {
        let rows = leaving.iter().filter(|row| row.table == table).map(|row| format!(", {}", row.n)).join("");
        Selection::new(&format!("t{table}"), "n", &format!("n IN (-1{rows})"))
    });
    let oracle = Oracle::new(database, selections.collect())?;
    let project = Project::new(database, StoreKind::Folder, &model.job())?;

    // A family that another holds can go only in a run after that one has.
    let mut left = 0;
    while left < leaving.len() as u64 {
        let report = project.run().report()?;
        ensure!(report.rows > 0, "only {left} of {:?} have left: {report:?}", oracle.leaving());
        left += report.rows;
    }
    let last = project.run().report()?;
    let staying = model.old_roots() - leaving.iter().filter(|row| row.table == 0).count();
    ensure!((last.rows, last.roots_stayed()) == (0, staying as u64), "{staying} roots should stay: {last:?}");

    oracle.check_archived(&project)?;
    read_with_duckdb(&project, &oracle.leaving(), &[])?;
    oracle.restore(&project).map(drop)
}
