//! Keys that come and go while the table is walked, and a family of great size.

use anyhow::Result;
use drumlin_tests::{Database, Engine, Project, StoreKind};

fn events(engine: Engine) -> Result<(Database, Project)> {
    let database = Database::new(engine)?;
    database.execute(&format!(
        "CREATE TABLE events (id INT NOT NULL PRIMARY KEY, version INT, made DATE);
         INSERT INTO events SELECT n, 1, '2020-01-01' FROM {}",
        engine.numbers(2_000)
    ))?;
    let job = "table = 'events'\nage_column = 'made'\nbefore = 2024-01-01";
    let project = Project::new(&database, StoreKind::Folder, job)?;
    Ok((database, project))
}

// The age column has no index, and the insert would wait for ever on a table lock.
on_every_engine!(a_run_ends_at_the_key_that_it_froze);
fn a_run_ends_at_the_key_that_it_froze(engine: Engine) -> Result<()> {
    let (database, project) = events(engine)?;
    let gate = project.gate("copy.read");
    let run = gate.hold(project.run())?;

    database.execute("INSERT INTO events SELECT id + 2000, version, made FROM events")?;
    gate.open()?;

    assert_eq!(run.wait()?.report()?.rows, 2_000);
    assert_eq!((database.count("events")?, database.count("events WHERE id > 2000")?), (2_000, 2_000));
    Ok(())
}

on_every_engine!(a_key_archived_twice_keeps_both_records);
fn a_key_archived_twice_keeps_both_records(engine: Engine) -> Result<()> {
    let (database, project) = events(engine)?;
    let versions = || -> Result<_> {
        let mut rows = project.archive()?.rows("events", "id, version")?;
        rows.retain(|row| row[0].as_deref() == Some("7"));
        rows.sort();
        Ok(rows.into_iter().filter_map(|row| row[1].clone()).collect::<Vec<_>>())
    };
    project.run().report()?;
    database.execute("INSERT INTO events VALUES (7, 2, '2020-01-01')")?;

    project.run().report()?;
    assert_eq!(versions()?, ["1", "2"]);

    // Only one can come back, and that is the later.
    let restore = project.drumlin("restore JOB --all --yes").report()?;
    assert_eq!((restore.rows, restore.roots_stayed()), (2_000, 1));
    assert_eq!((database.count("events WHERE version = 2")?, versions()?), (1, vec!["1".to_owned()]));
    Ok(())
}

#[test]
fn a_million_children() -> Result<()> {
    const CHILDREN: u64 = 1_000_000;
    const MOST_MEMORY: u64 = 250 << 20;
    let engine = Engine::Postgres;
    let database = Database::new(engine)?;
    database.execute(&format!(
        "{} CREATE TABLE accounts (id INT NOT NULL PRIMARY KEY);
         CREATE TABLE clicks (id INT NOT NULL PRIMARY KEY, account INT, FOREIGN KEY (account) REFERENCES accounts (id));
         INSERT INTO accounts VALUES (1), (2), (3);
         INSERT INTO clicks SELECT n, 2 FROM {}",
        engine.without_checks(),
        engine.numbers(CHILDREN)
    ))?;
    let job = "table = 'accounts'\nall_rows = true";
    let project = Project::new(&database, StoreKind::Folder, job)?;

    let held = project.run().output()?;
    assert!(held.peak_memory < Some(MOST_MEMORY), "{:?} bytes", held.peak_memory);
    let held = held.report()?;
    assert_eq!((held.rows, held.roots_stayed(), database.count("clicks")?), (2, 1, CHILDREN));
    assert!(held.stayed[0].reason.contains("max_family_rows"), "{held:?}");

    project.write_job(&format!("{job}\nmax_family_rows = {}", CHILDREN + 1))?;
    assert_eq!((project.run().report()?.rows, database.count("clicks")?), (CHILDREN + 1, 0));
    assert_eq!(project.archive()?.rows("clicks", "count(DISTINCT id)")?, [[Some(CHILDREN.to_string())]]);
    Ok(())
}
