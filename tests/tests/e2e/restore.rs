//! Restoring part of an archive, and restoring into another database.

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Database, Engine, Project, State, StoreKind};

const OCTOBER: &str = "created_at >= '2023-10-01' AND created_at < '2023-11-01 12:00:00'";

cases!(a_key_and_a_time_range_go_back_alone {
    postgres: (Engine::Postgres, StoreKind::S3),
    sqlite: (Engine::Sqlite, StoreKind::Folder),
});
fn a_key_and_a_time_range_go_back_alone(engine: Engine, store: StoreKind) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, store)?);
    let (all, in_october) = (database.count("orders")?, database.count(&format!("orders WHERE {OCTOBER}"))?);
    let leaving = project.run().report()?.tables["orders"];
    let held = database.count(&format!("orders WHERE {OCTOBER}"))?;

    let one = project.drumlin("restore JOB --key 70 --yes").report()?;
    let again = project.drumlin("restore JOB --key 70 --yes").exits(0)?.says(&["no such rows"])?.report()?;
    let month =
        project.drumlin("restore JOB --yes --from 2023-10-01 --until").arg("2023-11-01 12:00").report()?;

    assert_eq!((one.rows, one.tables.len(), again.rows), (7, 6, 0));
    assert_eq!(month.tables["orders"], in_october - held);
    assert_eq!(database.count(&format!("orders WHERE {OCTOBER} OR id = 70"))?, in_october + 1);
    assert_eq!(database.count("orders")?, all - leaving + 1 + in_october - held);
    oracle.check_exactly_once(&project)?;
    for (wrong, phrase) in [
        ("--key 1 2", "(id)"),
        ("--from 2024-01-01 --until 2023-01-01", "before"),
        ("--into source --all", "own source"),
    ] {
        project.drumlin(&format!("restore JOB --yes {wrong}")).exits(2)?.says(&[phrase])?;
    }
    Ok(())
}

on_every_engine!(a_copy_into_another_database_has_each_row_once_though_it_was_paused);
fn a_copy_into_another_database_has_each_row_once_though_it_was_paused(engine: Engine) -> Result<()> {
    let (database, other) = (Database::new(engine)?, Database::new(engine)?);
    // Where a table may lack a key, nothing but the ledger keeps its rows from being copied twice.
    let key = if engine == Engine::MySql { "PRIMARY KEY" } else { "" };
    database.execute(&format!(
        "CREATE TABLE events (n INT {key}, price DECIMAL(10, 2), note VARCHAR(9));
         INSERT INTO events SELECT n, n / 4.0, concat('é', n) FROM {}",
        engine.numbers(3_000)
    ))?;
    let original = database.snapshot()?;
    let project = Project::new(&database, StoreKind::Folder, "table = 'events'\nall_rows = true")?;
    project.append(&format!("[connections.other]\nurl = {:?}", other.source_url().as_str()))?;
    project.run().report()?;
    let (files, copy) =
        (project.archive()?.files(""), || project.drumlin("restore JOB --all --into other --yes"));

    let gate = project.gate("restore.committed");
    let copying = gate.hold(copy())?;
    copying.press_ctrl_c()?;
    let paused = copying.wait()?.exits(130)?.says(&["--all --into other"])?;
    assert!((1..3_000).contains(&other.count("events")?), "{paused}");
    project.drumlin("restore JOB --all --yes").exits(4)?.says(&["in the middle of"])?;
    let done = copy().report()?;

    assert_eq!((done.state, done.rows, done.roots_stayed()), (State::Done, 3_000, 0));
    other.snapshot()?.ensure_equals(&original)?;
    assert_eq!((database.count("events")?, project.archive()?.files("")), (0, files));
    assert_eq!(other.count("drumlin_ledger WHERE segment <> ''")?, 0);
    Ok(())
}

#[test]
fn a_time_range_finds_rows_that_were_filed_by_no_age() -> Result<()> {
    let database = Database::new(Engine::Sqlite)?;
    database.execute(
        "CREATE TABLE logs (n INT PRIMARY KEY, at TEXT); INSERT INTO logs VALUES (1, '2020-03-04 05:06:07')",
    )?;
    let project = Project::new(&database, StoreKind::Folder, "table = 'logs'\nall_rows = true")?;
    project.run().report()?;

    project.write_job("table = 'logs'\nage_column = 'at'\nolder_than = '1 year'")?;

    assert_eq!(project.drumlin("restore JOB --from 2020-03-01 --until 2020-04-01 --yes").report()?.rows, 1);
    Ok(())
}

on_every_engine!(a_trigger_adds_children_to_a_restored_row_only_if_allowed);
fn a_trigger_adds_children_to_a_restored_row_only_if_allowed(engine: Engine) -> Result<()> {
    let database = Database::new(engine)?;
    let (trigger, bonus) = (
        "CREATE TRIGGER greet AFTER INSERT ON users FOR EACH ROW",
        "INSERT INTO credits SELECT -2, code FROM users WHERE n = 2 AND n = NEW.n",
    );
    let trigger = match engine {
        Engine::Postgres => format!(
            "CREATE FUNCTION greet() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {bonus}; RETURN NULL; END';
             {trigger} EXECUTE FUNCTION greet()"
        ),
        _ => format!("{trigger} BEGIN {bonus}; END"),
    };
    database.execute(&format!(
        "CREATE TABLE users (n INT PRIMARY KEY, code VARCHAR(9) NOT NULL UNIQUE);
         CREATE TABLE credits (n INT PRIMARY KEY, code VARCHAR(9), FOREIGN KEY (code) REFERENCES users (code));
         INSERT INTO users VALUES (1, 'a'), (2, 'b'), (3, 'c');
         INSERT INTO credits VALUES (1, 'a'), (2, 'b'); {trigger}"
    ))?;
    let job = "table = 'users'\nall_rows = true";
    let project = Project::new(&database, StoreKind::Folder, job)?;
    project.run().report()?;

    let held = project.drumlin("restore JOB --all --yes").report()?;
    assert!(format!("{held:?}").contains("adds rows to credits"), "{held:?}");
    assert_eq!((held.rows, held.roots_stayed(), database.count("credits")?), (3, 1, 1));

    project.write_job(&format!("{job}\nallow_triggers = ['greet']"))?;
    let allowed = project.drumlin("restore JOB --all --yes").report()?;
    assert_eq!((allowed.rows, database.count("credits")?), (2, 3));
    Ok(())
}
