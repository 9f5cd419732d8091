//! Records runs on DynamoDB for `worker/tests/replay.rs`, and an archive that every later Drumlin must restore.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{EXPIRED, Table, YOUNG, id, item, odd_item};
use crate::history::save;
use crate::{State, run_tool};

const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1/dynamodb");
const ARCHIVES: &str = "kind = \"archive\"\nto = \"lake\"\nversion_attribute = \"version\"";

fn archivable() -> Result<Table> {
    let mut table = Table::new(10, &format!("{ARCHIVES}\n{EXPIRED}"))?;
    table.put([odd_item(10)])?;
    table.original.insert(id(10), odd_item(10));
    Ok(table)
}

/// A table whose old items are in the recorded archive alone.
pub fn table_in_archive() -> Result<Table> {
    let table = archivable()?;
    [2, 3, 4, 7, 8, 9, 10]
        .into_iter()
        .try_for_each(|old| table.emulator.delete(&table.name, old).map(drop))?;
    copy(ARCHIVE.as_ref(), &table.project.archive()?.folder).map(|()| table)
}

/// It has one segment that is partly restored, and one that is not.
pub fn record_archive() -> Result<()> {
    let table = archivable()?;
    table.run().report()?;
    table.put([item(2, Some(YOUNG), 2)])?;
    ensure!(table.drumlin("restore JOB --all --yes").report()?.roots_stayed() == 1, "nothing conflicted");
    table.emulator.delete(&table.name, 2)?;
    table.run().report()?;

    fs::remove_dir_all(ARCHIVE).ok();
    copy(&table.project.archive()?.folder, ARCHIVE.as_ref())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    run_tool(Command::new("cp").arg("-R").arg(from.join(".")).arg(to)).map(drop)
}

pub fn record_histories() -> Result<()> {
    let table = archivable()?;
    table.run().report()?;
    save("dynamodb-archived", &table.project)?;
    table.drumlin("restore JOB --all --yes").report()?;
    save("dynamodb-restored", &table.project)?;

    past_gates(
        "dynamodb-expired",
        "strategy = \"ttl\"\nttl_attribute = \"expires\"\napproval = true",
        &["delete"],
    )?;
    let gates = ["dual-writes", "reads", "old-writes", "drop TABLE"];
    past_gates("dynamodb-swapped", "strategy = \"swap\"\nto_table = \"NEW\"", &gates)
}

fn past_gates(name: &str, settings: &str, gates: &[&str]) -> Result<()> {
    let table = Table::new(10, &format!("kind = \"purge\"\n{EXPIRED}\n{settings}"))?;
    table.run().exits(1)?;
    let _worker = table.drumlin("worker").spawn()?;
    gates.iter().try_for_each(|gate| table.pass(&gate.replace("TABLE", &table.name)))?;
    table.project.wait_until(&[State::Done])?;
    save(name, &table.project)
}
