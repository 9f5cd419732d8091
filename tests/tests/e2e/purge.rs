//! What a purge deletes, and what it must leave.

use anyhow::Result;
use drumlin_tests::fixtures::events::{self, EXPIRED, Events, YOUNG};
use drumlin_tests::{Counts, Engine, Report, State};

fn counts(pairs: &[(&str, u64)]) -> Counts {
    pairs.iter().map(|(name, count)| (name.to_string(), *count)).collect()
}

fn stayed(report: &Report) -> Counts {
    report.stayed.iter().map(|stayed| (stayed.reason.clone(), stayed.rows)).collect()
}

on_every_engine!(one_file_keeps_a_platform_at_its_retention);
fn one_file_keeps_a_platform_at_its_retention(engine: Engine) -> Result<()> {
    let tables = r#"
        age_column = "made"
        older_than = "30 days"
        tables = [
          "events",
          { table = "progress", age_column = "touched" },
          { table = "scratch", all_rows = true },
          { table = "versions", where = "EXISTS (SELECT 1 FROM versions v WHERE v.batch = versions.batch AND v.id > versions.id)" },
          { table = "snapshots", where = "NOT EXISTS (SELECT 1 FROM owners WHERE owners.id = snapshots.batch)" },
        ]"#;
    let Events { project, database } = &Events::new(engine, 30_000, tables)?;
    for (table, age) in
        [("progress", "touched"), ("scratch", "made"), ("versions", "made"), ("snapshots", "made")]
    {
        events::create_table(database, table, age, 300)?;
    }
    database.execute(
        "CREATE INDEX events_by_age ON events (made);
         UPDATE progress SET touched = NULL WHERE id <= 7;
         DELETE FROM versions WHERE id > 300 AND batch < 10;
         CREATE TABLE owners (id INT PRIMARY KEY); INSERT INTO owners VALUES (1), (2)",
    )?;

    let report = project.run().report()?;

    let gone =
        [("events", 30_000), ("progress", 293), ("scratch", 400), ("versions", 290), ("snapshots", 294)];
    assert_eq!(report.tables, counts(&gone));
    assert_eq!(stayed(&report), counts(&[("age column is NULL or zero", 7)]));
    for (table, kept, rows) in [
        ("events", "id > 30000", YOUNG),
        ("progress", "id <= 7 OR id > 300", YOUNG + 7),
        ("scratch", "1 = 1", 0),
        ("versions", "id > 300 OR id >= 201 AND batch < 10", YOUNG),
        ("snapshots", "id > 300 OR batch IN (1, 2)", YOUNG + 6),
    ] {
        assert_eq!(
            (database.count(table)?, database.count(&format!("{table} WHERE {kept}"))?),
            (rows, rows),
            "{table}"
        );
    }
    assert_eq!(project.run().report()?.rows, 0);
    Ok(())
}

on_every_engine!(children_go_only_by_cascade_or_by_name);
fn children_go_only_by_cascade_or_by_name(engine: Engine) -> Result<()> {
    let job = r#"
        tables = ["events", "replies"]
        age_column = "made"
        older_than = "30 days"
        max_family_rows = 50
        children = { named = "follow", reviews = "unlink", likes = "unlink" }"#;
    let Events { project, database } = &Events::new(engine, 20, job)?;
    let children = [
        ("cascading", "ON DELETE CASCADE", "(1, 1), (2, 2), (3, 21)"),
        ("holding", "", "(1, 2)"),
        ("nulling", "ON DELETE SET NULL", "(1, 3)"),
        ("named", "", "(1, 4), (2, 22)"),
        ("reviews", "ON DELETE SET NULL", "(1, 5), (2, 2), (3, 23)"),
        ("likes", "", "(1, 6), (2, 24)"),
        ("replies", "ON DELETE CASCADE", "(1, 7), (2, 8)"),
    ];
    for (table, rule, rows) in children {
        database.execute(&format!(
            "CREATE TABLE {table} (id INT NOT NULL PRIMARY KEY, event BIGINT, made DATE, FOREIGN KEY (event) REFERENCES events (id) {rule});
             INSERT INTO {table} (id, event) VALUES {rows}"
        ))?;
    }
    database.execute(&format!(
        "UPDATE replies SET made = '2020-01-01' WHERE id = 1; UPDATE replies SET made = '2999-01-01' WHERE id = 2;
         INSERT INTO cascading (id, event) SELECT 100 + n, 9 FROM {}",
        engine.numbers(60)
    ))?;

    let report = project.run().report()?;

    assert_eq!(report.tables, counts(&[("events", 16), ("cascading", 1), ("named", 1), ("replies", 1)]));
    let too_large = "family is over the size cap (max_family_rows, max_family_bytes)";
    let held = ["held by holding(event)", "held by nulling(event)", "held by replies(event)", too_large];
    assert_eq!(stayed(&report), counts(&held.map(|reason| (reason, 1))));
    for (rows, count) in [
        ("events WHERE id IN (2, 3, 8, 9) OR id > 20", YOUNG + 4),
        ("cascading", 62),
        ("named WHERE id = 2", 1),
        ("nulling WHERE event = 3", 1),
        ("reviews WHERE id = 1 AND event IS NULL OR event IN (2, 23)", 3),
        ("likes WHERE id = 1 AND event IS NULL OR event = 24", 2),
    ] {
        assert_eq!(database.count(rows)?, count, "{rows}");
    }
    Ok(())
}

on_both_servers!(a_locked_row_stays_and_a_refreshed_one_is_kept);
fn a_locked_row_stays_and_a_refreshed_one_is_kept(engine: Engine) -> Result<()> {
    let events = Events::new(engine, 3_000, EXPIRED)?;
    let (gate, mut application) = (events.project.gate("purge.chunk"), events.database.connect()?);
    let run = gate.hold(events.project.run())?;
    application.execute("UPDATE events SET made = '2999-01-01' WHERE id = 5")?;
    application.execute("BEGIN; UPDATE events SET body = 'mine' WHERE id = 1500")?;
    gate.open()?;

    let report = run.wait()?.report()?;

    application.execute("COMMIT")?;
    assert_eq!((report.rows, stayed(&report)), (2_998, counts(&[("locked by another session", 1)])));
    assert_eq!((events.expired()?, events.database.count("events WHERE id IN (5, 1500)")?), (2, 2));
    Ok(())
}

/// Partitions repeat each place, so a window can hold more rows than it was cut for.
#[test]
fn a_locked_row_is_counted_in_partitions_without_a_key() -> Result<()> {
    let events = Events::new(Engine::Postgres, 3_000, &EXPIRED.replace("events", "log"))?;
    let partition = |n| format!("CREATE TABLE log_{n} PARTITION OF log FOR VALUES IN ({n});");
    let mut application = events.database.connect()?;
    application.execute(&format!(
        "CREATE TABLE log (id BIGINT, made TIMESTAMP) PARTITION BY LIST ((id % 3)); {}
         INSERT INTO log SELECT id, made FROM events ORDER BY id",
        [0, 1, 2].map(partition).concat()
    ))?;
    application.execute("BEGIN; SELECT * FROM log WHERE id = 7 FOR UPDATE")?;

    let report = events.project.run().report()?;

    assert_eq!((report.rows, stayed(&report)), (2_999, counts(&[("locked by another session", 1)])));
    Ok(())
}

cases!(the_count_is_exact_through_a_crash {
    before_a_commit: (Engine::MySql, "purge.uncommitted=2+abort"),
    after_a_commit: (Engine::Postgres, "purge.committed=2+abort"),
});
fn the_count_is_exact_through_a_crash(engine: Engine, failpoint: &str) -> Result<()> {
    let events = Events::new(engine, 9_000, EXPIRED)?;
    assert!(!events.project.run().failpoints(failpoint).output()?.status.success());
    assert!((1..9_000).contains(&events.expired()?));

    assert_eq!((events.project.run().report()?.rows, events.expired()?), (9_000, 0));
    Ok(())
}

on_both_servers!(an_attempt_that_wakes_after_a_cancel_deletes_nothing);
fn an_attempt_that_wakes_after_a_cancel_deletes_nothing(engine: Engine) -> Result<()> {
    let events = Events::new(engine, 3_000, EXPIRED)?;
    let mut frozen = events.project.run().failpoints("purge.chunk=1*stop").spawn()?;
    frozen.wait_to_say("failpoint purge.chunk")?;

    let cancelled = events.project.drumlin("cancel JOB").report()?;
    frozen.signal(drumlin_tests::Signal::SIGCONT)?;
    frozen.wait()?;

    assert_eq!((cancelled.state, cancelled.rows, events.expired()?), (State::Cancelled, 0, 3_000));
    Ok(())
}

on_both_servers!(a_child_table_that_appears_needs_a_person);
fn a_child_table_that_appears_needs_a_person(engine: Engine) -> Result<()> {
    let events = Events::new(engine, 300, EXPIRED)?;
    let gate = events.project.gate("purge.chunk");
    let run = gate.hold(events.project.run())?;
    events.database.execute(
        "CREATE TABLE tags (event BIGINT PRIMARY KEY, FOREIGN KEY (event) REFERENCES events (id) ON DELETE CASCADE);
         INSERT INTO tags VALUES (1)",
    )?;
    gate.open()?;

    assert!(run.wait()?.exits(4)?.stdout.contains("tags"));
    assert_eq!((events.expired()?, events.database.count("tags")?), (300, 1));

    assert_eq!(events.project.run().report()?.tables, counts(&[("events", 300), ("tags", 1)]));
    Ok(())
}

on_both_servers!(a_table_gets_its_age_column);
fn a_table_gets_its_age_column(engine: Engine) -> Result<()> {
    let job = r#"
        age_column = "added"
        add_age_column = "keep_existing"
        older_than = "30 days"
        tables = ["events", { table = "progress", add_age_column = "expire_existing" }]"#;
    let Events { project, database } = &Events::new(engine, 50, job)?;
    events::create_table(database, "progress", "made", 50)?;
    let files = || {
        database.connect()?.rows(match engine {
            Engine::Postgres => "SELECT pg_relation_filenode('events'), pg_relation_filenode('progress')",
            _ => "SELECT space FROM information_schema.innodb_tables WHERE name = concat(database(), '/progress')",
        })
    };
    let (before, gate) = (files()?, project.gate("alter.done"));
    assert!(project.drumlin("plan JOB").plain().exits(0)?.stdout.contains("ALTER TABLE"));

    let run = gate.hold(project.run())?;
    database.execute("INSERT INTO progress (id, batch) VALUES (0, 0)")?;
    gate.open()?;

    assert_eq!(run.wait()?.report()?.tables, counts(&[("progress", 150)]));
    assert_eq!(project.run().report()?.rows, 0);
    assert_eq!((database.count("events WHERE added > '2024-01-01'")?, database.count("progress")?), (150, 1));
    assert_eq!(files()?, before);

    database.execute("ALTER TABLE progress RENAME COLUMN added TO renamed")?;
    project.run().exits(4)?.says(&["progress has lost its age column"])?;
    assert_eq!(database.count("progress")?, 1);
    Ok(())
}

on_every_engine!(a_parameter_is_only_a_value);
fn a_parameter_is_only_a_value(engine: Engine) -> Result<()> {
    let events =
        Events::new(engine, 2_900, "table = \"events\"\nwhere = \"batch = :batch AND body <> :body\"")?;
    events.database.execute("CREATE INDEX events_by_batch ON events (batch)")?;
    let run = |params: &str| events.project.drumlin(&format!("run JOB --yes {params}"));

    run("--param batch=7").exits(2)?.says(&["--param body="])?;
    run("--param batch=7 --param body=x --param bach=1").exits(2)?.says(&["no parameter `bach`"])?;
    run("--param batch=7 --param batch=8 --param body=x").exits(2)?.says(&["twice"])?;
    for unfit in ["seven", "7f1c", "1,000"] {
        run(&format!("--param batch={unfit} --param body=x")).exits(2)?.says(&["does not fit"])?;
    }
    assert_eq!(events.expired()?, 2_900);

    assert_eq!(run("--param batch=7 --param body=private-107").report()?.rows, 29);
    assert_eq!(run(r"--param batch=8 --param body=\'/**/OR/**/'a'='a").report()?.rows, 30);
    assert_eq!(
        (events.database.count("events")?, events.database.count("events WHERE batch IN (7, 8)")?),
        (2_941, 1)
    );
    Ok(())
}

cases!(a_parameter_beside_an_expression_needs_its_type {
    mysql: (Engine::MySql, "JSON_EXTRACT(JSON_ARRAY(id), '$[0]')"),
    sqlite: (Engine::Sqlite, "json_extract(json_array(id), '$[0]')"),
});
fn a_parameter_beside_an_expression_needs_its_type(engine: Engine, id: &str) -> Result<()> {
    let job = format!("table = \"events\"\nwhere = \"{id} <= :upto\"");
    let events = Events::new(engine, 50, &job)?;
    let run = || events.project.drumlin("run JOB --yes --param upto=10");
    run().exits(2)?.says(&["params = { upto"])?;

    events.write_job("", &format!("{job}\nparams = {{ upto = \"integer\" }}"))?;

    assert_eq!((run().report()?.rows, events.expired()?), (10, 40));
    Ok(())
}

#[test]
fn a_purge_that_would_take_more_than_it_seems_to_is_refused() -> Result<()> {
    let events = Events::new(Engine::Postgres, 5, "")?;
    events.database.execute(
        "CREATE TABLE log (id INT, made DATE) PARTITION BY LIST (id); CREATE TABLE audit PARTITION OF log DEFAULT;
         CREATE TABLE notes (id INT PRIMARY KEY, event BIGINT REFERENCES events);
         CREATE TRIGGER quiet BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    )?;
    let in_oslo = format!("{EXPIRED}\ntime_zone = \"Europe/Oslo\"");
    for (settings, phrase) in [
        (
            "table = \"events\"\nwhere = \"id IN (SELECT id FROM events ORDER BY id LIMIT 3)\"",
            "ever more rows",
        ),
        (&format!("{in_oslo}\nwhere = \"made < now()\""), "reads the clock"),
        (
            &EXPIRED.replace(
                "table = \"events\"",
                "tables = [\"log\", { table = \"audit\", older_than = \"7y\" }]",
            ),
            "listed twice",
        ),
        (&format!("{EXPIRED}\nchildren = {{ notes = \"unlink\" }}"), "sets off `quiet`"),
    ] {
        events.write_job("", settings)?;
        events.project.run().exits(4)?.says(&[phrase])?;
    }
    assert_eq!(events.expired()?, 5);
    Ok(())
}

#[test]
fn a_clean_up_reads_only_its_own_rows() -> Result<()> {
    let Events { project, database } =
        &Events::new(Engine::Postgres, 0, "table = \"sparse\"\nwhere = \"work = :work\"")?;
    database.execute(
        "CREATE TABLE sparse (id UUID PRIMARY KEY DEFAULT gen_random_uuid(), work INT);
         INSERT INTO sparse (work) SELECT n % 1000 FROM generate_series(1, 60000) n;
         CREATE INDEX ON sparse (work); ANALYZE sparse",
    )?;

    let done = project.drumlin("run JOB --yes --param work=5").failpoints("purge.chunk=sleep(0)").exits(0)?;

    assert_eq!((done.json::<Report>()?.rows, database.count("sparse")?), (60, 59_940));
    // A walk of the table takes a dozen chunks.
    assert!(done.stderr.matches("failpoint purge.chunk").count() <= 2, "{done}");
    Ok(())
}

#[test]
fn doubtful_purges_are_refused() -> Result<()> {
    let events = Events::new(Engine::Sqlite, 5, "")?;
    for (settings, phrase) in [
        ("tables = [\"events\"]", "table `events` of job"),
        ("tables = []\nall_rows = true", "1 to 500"),
        ("table = \"events\"\ntables = [\"events\"]\nall_rows = true", "either `table`"),
        ("tables = [{ table = \"events\", wher = \"id = 1\" }]\nall_rows = true", "did you mean `where`"),
        ("tables = [{ table = \"events\", all_rows = true }]\nwhere = \"id = 1\"", "keep one"),
        (&format!("{EXPIRED}\nto = \"source\""), "takes no `to`"),
        (&format!("{EXPIRED}\nwindow = \"2am-5am\""), "no window"),
        (&format!("{EXPIRED}\nthreshold_size = \"50\""), "no size"),
        (&format!("{EXPIRED}\nschedule = \"0 0 2 * * *\""), "five cron fields"),
        (&format!("{EXPIRED}\nschedule = \"@daily\"\nwhere = \"id = :id\""), "no value to give for `:id`"),
        (
            "table = \"events\"\nage_column = \"new\"\nolder_than = \"1d\"\nadd_age_column = \"keep_existing\"",
            "SQLite",
        ),
    ] {
        events.write_job("", settings)?;
        events.project.run().exits(2)?.says(&[phrase])?;
    }
    assert_eq!(events.expired()?, 5);
    Ok(())
}
