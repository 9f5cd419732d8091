//! The application changes rows and tables while a run is moving them.

use anyhow::Result;
use drumlin_tests::faults::{Change, ITEMS, OLD, ORDERS, PARTS, Workload, YOUNG};
use drumlin_tests::{Database, Engine, Project, Report, State, StoreKind, wait_for};

/// The values of `column` in the archive, in order.
fn archived(project: &Project, table: &str, column: &str) -> Result<Vec<Option<String>>> {
    let mut values = project.archive()?.rows(table, column)?.concat();
    values.sort();
    Ok(values)
}

on_every_engine!(rows_change_between_copy_and_delete);
fn rows_change_between_copy_and_delete(engine: Engine) -> Result<()> {
    let mut workload = Workload::new(engine)?;
    let gate = workload.project.gate("verify.done");
    let run = gate.hold(workload.project.run())?;

    for change in [
        Change::Update((ORDERS, 1)),
        Change::Update((PARTS, 20)),
        Change::Move((ORDERS, 40), YOUNG),
        Change::Move((ITEMS, 60), 390),
        Change::Insert(vec![((ITEMS, 1_000), 80)]),
        Change::Insert(vec![((PARTS, 1_000), 100)]),
        Change::Delete((PARTS, 120)),
    ] {
        workload.write(change)?;
    }
    gate.open()?;

    assert_eq!(run.wait()?.report()?.rows, workload.findings()?.archived);
    workload.check()
}

on_every_engine!(a_row_copied_with_two_parents_is_filed_with_the_last);
fn a_row_copied_with_two_parents_is_filed_with_the_last(engine: Engine) -> Result<()> {
    let mut workload = Workload::new(engine)?;
    // The first read takes 500 orders, and the move crosses its end.
    workload.add_families(200)?;
    let gate = workload.project.gate("copy.read");
    let run = gate.hold(workload.project.run())?;

    workload.write(Change::Move((ITEMS, 499), 501))?;
    gate.open()?;

    run.wait()?.report()?;
    workload.check()
}

on_both_servers!(a_child_that_commits_during_the_delete_is_not_cascaded_away);
fn a_child_that_commits_during_the_delete_is_not_cascaded_away(engine: Engine) -> Result<()> {
    let mut workload = Workload::new(engine)?;
    let (copied, deleted) = (workload.project.gate("verify.done"), workload.project.gate("delete.done"));
    let mut run = copied.hold_with(&deleted, workload.project.run())?;

    workload.write_around(Change::Insert(vec![((PARTS, 1_000), 8)]), || {
        copied.open()?;
        deleted.wait_for(&mut run)
    })?;
    assert_eq!(workload.database.count("orders")?, 1, "the rest of its chunk goes");
    deleted.open()?;

    run.wait()?.report()?;
    workload.check()
}

on_both_servers!(the_job_gives_way_to_the_applications_locks);
fn the_job_gives_way_to_the_applications_locks(engine: Engine) -> Result<()> {
    let workload = Workload::new(engine)?;
    let (gate, mut application) = (workload.project.gate("chunk.uncommitted"), workload.database.connect()?);
    application.execute("BEGIN; SELECT 1 FROM orders WHERE id = 300 FOR UPDATE")?;
    application.execute("SELECT 1 FROM parts WHERE id = 5 FOR UPDATE")?;
    let run = gate.hold(workload.project.run())?;

    // The job locks parents first, so it would deadlock with this if it waited for the part.
    gate.open()?;
    application.execute("SELECT 1 FROM orders WHERE id = 5 FOR UPDATE")?;
    let report = run.wait()?.report()?;
    application.execute("COMMIT")?;

    assert_eq!((report.roots_stayed(), workload.database.count("orders")?), (2, 2), "{report:?}");
    assert!(report.stayed[0].reason.contains("locked"), "{report:?}");
    workload.project.run().report()?;
    workload.check()
}

#[test]
fn the_job_gives_way_to_sqlites_one_writer() -> Result<()> {
    let mut workload = Workload::new(Engine::Sqlite)?;
    let gate = workload.project.gate("delete.chunk");
    let run = gate.hold(workload.project.run().env("DRUMLIN_LOG", "drumlin=warn"))?;

    workload.write_around(Change::Update((ITEMS, 7)), || {
        gate.open()?;
        wait_for("the job to give way", || Ok(run.stderr()?.contains("holds a lock").then_some(())))
    })?;

    run.wait()?.report()?;
    workload.check()
}

cases!(the_digest_sees {
    equal_rows_change_alike: (Engine::Postgres, "a = 'x' WHERE a = 'twin'"),
    equal_rows_change_alike_in_sqlite: (Engine::Sqlite, "a = 'x' WHERE a = 'twin'"),
    a_letter_move_between_columns: (Engine::Postgres, "a = 'a', b = 'bc' WHERE a = 'ab'"),
    a_letter_move_in_mysql: (Engine::MySql, "a = 'a', b = 'bc' WHERE a = 'ab'"),
    null_become_empty: (Engine::Postgres, "b = '' WHERE b IS NULL"),
    null_become_empty_in_mysql: (Engine::MySql, "b = '' WHERE b IS NULL"),
});
fn the_digest_sees(engine: Engine, change: &str) -> Result<()> {
    let database = Database::new(engine)?;
    let key = if engine == Engine::MySql { ", id SERIAL" } else { "" };
    database.execute(&format!(
        "CREATE TABLE pairs (a TEXT, b TEXT{key});
         INSERT INTO pairs (a, b) VALUES ('twin', ''), ('twin', ''), ('ab', 'c'), ('none', NULL)"
    ))?;
    let project = Project::new(&database, StoreKind::Folder, "table = \"pairs\"\nall_rows = true")?;
    let gate = project.gate("verify.done");
    let run = gate.hold(project.run())?;

    database.execute(&format!("UPDATE pairs SET {change}"))?;
    let mut latest = database.connect()?.rows("SELECT a, b FROM pairs")?;
    gate.open()?;
    run.wait()?.report()?;
    // Without a key, an updated row may have moved past the end of the first run.
    project.run().report()?;

    let mut kept = project.archive()?.rows("pairs", "a, b")?;
    kept.sort();
    latest.sort();
    assert_eq!(kept, latest);
    Ok(())
}

on_every_engine!(a_column_added_mid_run_is_archived);
fn a_column_added_mid_run_is_archived(engine: Engine) -> Result<()> {
    let mut workload = Workload::new(engine)?;
    let older = workload.project.run().report()?.tables["parts"];
    workload.add_families(10)?;
    let gate = workload.project.gate("delete.chunk");
    let run = gate.hold(workload.project.run())?;

    workload.database.execute("ALTER TABLE parts ADD COLUMN colour INTEGER; UPDATE parts SET colour = 7")?;
    gate.open()?;
    run.wait()?.report()?;

    assert_eq!(archived(&workload.project, "parts", "colour")?.iter().flatten().count(), 10);
    workload.check()?;
    workload.project.drumlin("restore JOB --all --yes").report()?;
    let count = |condition| workload.database.count(&format!("parts WHERE colour {condition}"));
    assert_eq!((count("IS NULL")?, count("= 7")?), (older, 10));
    Ok(())
}

on_every_engine!(a_child_table_added_mid_run_needs_a_person);
fn a_child_table_added_mid_run_needs_a_person(engine: Engine) -> Result<()> {
    let workload = Workload::new(engine)?;
    let gate = workload.project.gate("delete.chunk");
    let run = gate.hold(workload.project.run())?;

    workload.database.execute(
        "CREATE TABLE labels (id BIGINT PRIMARY KEY, part_id BIGINT,
           FOREIGN KEY (part_id) REFERENCES parts (id) ON DELETE CASCADE);
         CREATE INDEX labels_by_part ON labels (part_id);
         INSERT INTO labels VALUES (1, 5)",
    )?;
    gate.open()?;

    let waiting: Report = run.wait()?.exits(4)?.json()?;
    assert_eq!((waiting.state, waiting.rows, workload.database.count("labels")?), (State::Waiting, 0, 1));
    assert!(waiting.reason.is_some_and(|reason| reason.contains("labels")));
    // Only `run` shows the plan, so only it may take the new table on.
    let resumed: Report = workload.project.drumlin("resume JOB").exits(4)?.json()?;
    assert!(resumed.rows == 0 && resumed.reason.is_some_and(|reason| reason.contains("labels")));
    workload.project.run().report()?;
    assert_eq!(archived(&workload.project, "labels", "id")?, [Some("1".to_owned())]);
    workload.check()
}

cases!(a_trigger_added_mid_run_never_fires {
    postgres: (
        Engine::Postgres,
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO fired VALUES (1); RETURN NULL; END';
        CREATE TRIGGER noted AFTER DELETE ON items FOR EACH ROW EXECUTE FUNCTION note()"
    ),
    mysql: (
        Engine::MySql,
        "CREATE TRIGGER noted AFTER DELETE ON items FOR EACH ROW INSERT INTO fired VALUES (1)"
    ),
    sqlite: (
        Engine::Sqlite,
        "CREATE TRIGGER noted AFTER DELETE ON items BEGIN INSERT INTO fired VALUES (1); END"
    ),
});
fn a_trigger_added_mid_run_never_fires(engine: Engine, trigger: &str) -> Result<()> {
    let workload = Workload::new(engine)?;
    workload.database.execute("CREATE TABLE fired (n INTEGER)")?;
    let (before, gate) = (workload.database.snapshot()?, workload.project.gate("delete.chunk"));
    let run = gate.hold(workload.project.run())?;

    workload.database.execute(trigger)?;
    gate.open()?;

    let refused = run.wait()?.exits(4)?;
    assert!(refused.stdout.contains("noted"), "{refused}");
    workload.database.snapshot()?.ensure_equals(&before)
}

on_every_engine!(a_run_ends_at_the_key_that_it_froze);
fn a_run_ends_at_the_key_that_it_froze(engine: Engine) -> Result<()> {
    let mut workload = Workload::new(engine)?;
    let (at_first, gate) = (workload.database.count("orders")?, workload.project.gate("discover.done"));
    let run = gate.hold(workload.project.run())?;

    workload.add_families(1_000)?;
    gate.open()?;

    assert_eq!(run.wait()?.report()?.tables["orders"], at_first);
    assert_eq!(workload.database.count("orders")?, 1_000);
    Ok(())
}

on_every_engine!(a_key_archived_twice_keeps_both_records);
fn a_key_archived_twice_keeps_both_records(engine: Engine) -> Result<()> {
    let Workload { project, database, .. } = &Workload::new(engine)?;
    project.run().report()?;
    database.execute(&format!("INSERT INTO orders VALUES (5, {}, 99)", OLD[0]))?;

    project.run().report()?;
    let records = |project: &Project| {
        anyhow::Ok(
            archived(project, "orders", "if(id = 5, stamp, NULL)")?.into_iter().flatten().collect::<Vec<_>>(),
        )
    };
    assert_eq!(records(project)?, ["1", "99"]);

    // The newer record comes back, and the older stays with its family.
    assert_eq!(project.drumlin("restore JOB --all --yes").report()?.roots_stayed(), 1);
    assert_eq!((database.count("orders WHERE stamp = 99")?, database.count("items WHERE id = 5")?), (1, 0));
    assert_eq!(records(project)?, ["1"]);
    Ok(())
}
