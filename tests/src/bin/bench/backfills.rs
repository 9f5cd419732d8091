//! Drumlin and its peers at filling a new column of every row from SQL.

use std::ops::Range;

use anyhow::{Result, ensure};
use drumlin_tests::fixtures::{Tree, bank};
use drumlin_tests::{Database, Project, StoreKind};

use crate::Sample;
use crate::contenders::{Contender, DRUMLIN, by_key_range, on_two_connections, time_run, timed};

pub const CONTENDERS: &[Contender] = &[
    Contender { name: DRUMLIN, run: backfill, rows: |tree| tree.roots },
    Contender { name: "UPDATE loop", run: update_loop, rows: |tree| tree.roots },
    Contender { name: "bare update", run: bare_update, rows: |tree| tree.roots },
];

const CENTS: &str = "round(amount * 100)";

pub fn check(tree: &Tree, database: &Database) -> Result<()> {
    let filled = database.count(&format!("{} WHERE cents = {CENTS}", tree.root()))?;
    ensure!(filled == tree.roots, "filled {filled} rows, not {}", tree.roots);
    Ok(())
}

fn backfill(database: &Database, tree: &Tree) -> Result<Sample> {
    add_column(database, tree)?;
    let project = Project::new(database, StoreKind::Folder, "")?;
    let job =
        bank::job(&project.job, tree.root(), &format!("set = {{ cents = \"{CENTS}\" }}\nall_rows = true"));
    std::fs::write(project.job_file(), format!("[connections]\nsource = \"${{SOURCE_URL}}\"\n{job}"))?;
    time_run(&project, tree.roots)
}

fn update_loop(database: &Database, tree: &Tree) -> Result<Sample> {
    add_column(database, tree)?;
    timed(|| by_key_range(database, 0..tree.roots, 10_000, |roots| update(tree, roots)))
}

/// The database's own limit.
fn bare_update(database: &Database, tree: &Tree) -> Result<Sample> {
    add_column(database, tree)?;
    on_two_connections(tree.roots, |half| by_key_range(database, half, 10_000, |roots| update(tree, roots)))
}

fn add_column(database: &Database, tree: &Tree) -> Result<u64> {
    database.execute(&format!("ALTER TABLE {} ADD cents BIGINT", tree.root()))
}

fn update(tree: &Tree, roots: Range<u64>) -> String {
    format!("UPDATE {} SET cents = {CENTS} WHERE {}", tree.root(), tree.tables[0].keys_of(roots))
}
