//! A source that is not the one the archive knows, or that has forgotten something, waits for a person.

use anyhow::Result;
use drumlin_tests::faults::{Damage, TABLES, Workload};
use drumlin_tests::{Database, Engine, Outcome, Servers};

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS drumlin_ledger (owner varchar(100), segment varchar(40),
    chunk bigint, counter bigint, detail text, PRIMARY KEY (owner, segment, chunk))";

/// A script that makes a database's rows and ledger what this one's are now.
fn back_up(database: &Database) -> Result<String> {
    let tables: Vec<_> = TABLES.iter().map(|table| table.name).chain(["drumlin_ledger"]).collect();
    let mut script = vec![LEDGER.to_owned()];
    script.extend(tables.iter().rev().map(|table| format!("DELETE FROM {table}")));
    for table in tables {
        let rows = database.connect()?.rows(&format!("SELECT * FROM {table}"))?.into_iter();
        let rows: Vec<_> =
            rows.map(|row| row.into_iter().flatten().collect::<Vec<_>>().join("', '")).collect();
        script.extend(
            (!rows.is_empty()).then(|| format!("INSERT INTO {table} VALUES ('{}')", rows.join("'), ('"))),
        );
    }
    Ok(script.join(";"))
}

fn clone_of(database: &Database) -> Result<Database> {
    let clone = Workload::empty_database(&Servers::shared(), database.engine)?;
    clone.execute(&back_up(database)?)?;
    Ok(clone)
}

fn asks_for_approval(outcome: Outcome) -> Result<()> {
    let outcome = outcome.exits(4)?;
    assert!(outcome.stdout.contains("drumlin approve"), "{outcome}");
    Ok(())
}

on_every_engine!(a_clone_cannot_settle_productions_segment);
fn a_clone_cannot_settle_productions_segment(engine: Engine) -> Result<()> {
    let workload = Workload::new(engine)?;
    let (marked, deleted) = (workload.project.gate("delete.marked"), workload.project.gate("delete.done"));
    let mut run = marked.hold_with(&deleted, workload.project.run())?;
    let clone = clone_of(&workload.database)?;
    marked.open()?;
    deleted.wait_for(&mut run)?;

    // By the clone's ledger nothing was deleted, so it would throw the only copy away.
    asks_for_approval(workload.rival_run()?.env("SOURCE_URL", clone.url.as_str()).output()?)?;
    deleted.open()?;

    run.wait()?.report()?;
    workload.check()
}

on_every_engine!(a_database_that_has_moved_goes_on_once_approved);
fn a_database_that_has_moved_goes_on_once_approved(engine: Engine) -> Result<()> {
    let mut workload = Workload::new(engine)?;
    workload.project.run().report()?;
    workload.add_families(10)?;
    workload.database = clone_of(&workload.database)?;
    let moved = |command| workload.project.drumlin(command).env("SOURCE_URL", workload.database.url.as_str());

    asks_for_approval(moved("run JOB --yes").output()?)?;
    moved("approve JOB source").exits(0)?;

    assert_eq!(moved("run JOB --yes").report()?.tables["orders"], 10);
    workload.check()
}

cases!(a_ledger_that_went_back_in_time {
    postgres: (Engine::Postgres, "delete.marked"),
    mysql: (Engine::MySql, "delete.marked"),
    sqlite: (Engine::Sqlite, "delete.marked"),
    to_before_the_segment: (Engine::Postgres, "discover.done"),
});
fn a_ledger_that_went_back_in_time(engine: Engine, backed_up_at: &str) -> Result<()> {
    let workload = Workload::new(engine)?;
    let gate = workload.project.gate(backed_up_at);
    let run = gate.hold(workload.project.run())?;
    let backup = back_up(&workload.database)?;
    gate.open()?;
    run.wait()?.report()?;
    workload.database.execute(&backup)?;
    workload.lapse_leases()?;

    asks_for_approval(workload.project.run().output()?)?;
    workload.project.drumlin("approve JOB source").exits(0)?;
    workload.project.run().report()?;

    assert_eq!(workload.findings()?.kinds(), [Damage::Duplicated], "the backup's rows are archived again");
    Ok(())
}

#[test]
fn a_ledger_that_has_forgotten_a_restore_is_noticed() -> Result<()> {
    let workload = Workload::new(Engine::Sqlite)?;
    workload.project.run().report()?;
    let backup = back_up(&workload.database)?;
    workload.project.drumlin("restore JOB --all --yes").report()?;

    workload.database.execute(&backup)?;

    asks_for_approval(workload.project.run().output()?)
}

on_every_engine!(a_lost_ledger_row_means_unknown);
fn a_lost_ledger_row_means_unknown(engine: Engine) -> Result<()> {
    let workload = Workload::new(engine)?;
    let gate = workload.project.gate("delete.done");
    let run = gate.hold(workload.project.run())?;

    workload.database.execute("DELETE FROM drumlin_ledger WHERE chunk = -1")?;
    gate.open()?;

    asks_for_approval(run.wait()?)?;
    workload.project.drumlin("approve JOB source").exits(0)?;
    workload.project.run().report()?;
    workload.check()
}
