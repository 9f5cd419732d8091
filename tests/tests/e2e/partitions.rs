//! Expired partitions leave whole, and nothing else does.

use anyhow::Result;
use drumlin_tests::fixtures::visits::Kind::{self, Archive, Purge};
use drumlin_tests::fixtures::visits::Layout::{self, Months, Ring};
use drumlin_tests::fixtures::visits::{OLD_VISITS, VISITS, Visits};
use drumlin_tests::{Database, Engine, Project, State, StoreKind};
use serde_json::{Value, json};

const YOUNG_MONTHS: [&str; 4] = ["m4", "m5", "m6", "rest"];

fn plan(visits: &Visits) -> Result<Value> {
    visits.project.drumlin("plan JOB").exits(0)?.json()
}

cases!(whole_months_are_dropped_and_the_rest_goes_by_rows {
    archive_on_postgres: (Engine::Postgres, Archive),
    archive_on_mysql: (Engine::MySql, Archive),
    purge_on_postgres: (Engine::Postgres, Purge),
    purge_on_mysql: (Engine::MySql, Purge),
});
fn whole_months_are_dropped_and_the_rest_goes_by_rows(engine: Engine, kind: Kind) -> Result<()> {
    let visits = Visits::new(engine, Months, kind)?;
    let (oracle, plan) = (visits.oracle()?, plan(&visits)?);
    assert_eq!(plan["taken_whole"], json!([1, 2, 3].map(|n| format!("partition m{n} of visits is dropped"))));
    let [by_rows, whole] = [0, 1].map(|at| &plan["strategies"][at]);
    assert_eq!((&by_rows["bytes_returned"], &whole["strategy"]), (&json!(0), &json!("partitions")));
    assert!(whole["is_recommended"] == true && whole["bytes_returned"].as_u64() > Some(0), "{plan}");

    // Each of these steps is tried again after it has taken effect.
    let report = visits.project.run().failpoints("aside.taken=1*error;aside.dropped=1*error").report()?;

    oracle.check_report(&report)?;
    visits.check(&oracle)?;
    assert_eq!(visits.partitions()?, YOUNG_MONTHS);
    if kind == Archive {
        oracle.restore(&visits.project)?;
    }
    Ok(())
}

cases!(a_run_that_is_lost_at_any_point_leaves_nothing_forgotten {
    archive_on_postgres: (Engine::Postgres, Months, Archive),
    archive_on_mysql: (Engine::MySql, Ring, Archive),
    purge_on_postgres: (Engine::Postgres, Ring, Purge),
    purge_on_mysql: (Engine::MySql, Months, Purge),
});
fn a_run_that_is_lost_at_any_point_leaves_nothing_forgotten(
    engine: Engine,
    layout: Layout,
    kind: Kind,
) -> Result<()> {
    let visits = Visits::new(engine, layout, kind)?;
    let oracle = visits.oracle()?;
    let under_lock = if engine == Engine::MySql { "partition.exchanged" } else { "aside.uncommitted" };
    let archiving =
        ["copy.staged", "chunk.uncommitted", "settle.closed"].into_iter().filter(|_| kind == Archive);

    for failpoint in ["aside.entered", under_lock, "aside.taken"]
        .into_iter()
        .chain(archiving)
        .chain(["aside.emptied", "aside.dropped"])
    {
        visits.lose_run_at(failpoint)?;
        // One of January's, and one of February's.
        for id in [5, 150].into_iter().filter(|_| kind == Archive) {
            assert_eq!(visits.places_of(id)?.len(), 1, "visit {id} after {failpoint}");
        }
    }

    visits.project.run().report()?;
    visits.check(&oracle)
}

on_both_servers!(late_rows_are_archived_whenever_they_come);
fn late_rows_are_archived_whenever_they_come(engine: Engine) -> Result<()> {
    let Visits { project, database, .. } = &Visits::new(engine, Months, Archive)?;
    let (before, after) = (project.gate("aside.entered"), project.gate("copy.staged"));
    let late =
        |id: u64| database.execute(&format!("INSERT INTO visits (id, made) VALUES ({id}, '2020-01-20')"));

    let mut run = before.hold_with(&after, project.run())?;
    late(9_001)?;
    before.open()?;
    after.wait_for(&mut run)?;
    late(1_001)?;
    after.open()?;

    assert_eq!(run.wait()?.report()?.rows, OLD_VISITS + 2);
    assert_eq!(project.archive()?.rows("visits", "id")?.len() as u64, OLD_VISITS + 2);
    assert_eq!(database.count("visits")?, VISITS - OLD_VISITS);
    if engine == Engine::MySql {
        database.execute("INSERT INTO visits (made) VALUES ('2021-01-01')")?;
        assert_eq!(
            database.count("visits WHERE id > 9001")?,
            1,
            "a key that has left is not handed out again"
        );
    }
    Ok(())
}

on_both_servers!(a_slot_of_a_ring_is_emptied_only_if_all_of_it_has_expired);
fn a_slot_of_a_ring_is_emptied_only_if_all_of_it_has_expired(engine: Engine) -> Result<()> {
    let visits = Visits::new(engine, Ring, Archive)?;
    let Visits { project, database, .. } = &visits;
    database.execute("INSERT INTO visits (id, made) VALUES (1001, '2021-02-01')")?;
    if engine == Engine::Postgres {
        database.execute(
            "GRANT SELECT ON m3 TO PUBLIC; ALTER TABLE m3 SET (fillfactor = 70); CREATE INDEX ON m3 (guest)",
        )?;
    }
    let slots = visits.partitions()?;
    assert_eq!(
        plan(&visits)?["taken_whole"],
        json!([1, 3].map(|n| format!("partition m{n} of visits is emptied")))
    );

    let gate = project.gate("aside.entered");
    let run = gate.hold(project.run())?;
    database.execute("UPDATE visits SET made = '2021-01-01' WHERE id = 1")?;
    gate.open()?;

    let report: Value = run.wait()?.exits(0)?.json()?;
    assert_eq!(
        report["skipped"],
        json!(["partition m1 of visits goes by rows, since it has just got a row that stays"])
    );
    assert_eq!(
        (&report["rows"], database.count("visits")?),
        (&json!(OLD_VISITS - 1), VISITS - OLD_VISITS + 2)
    );
    assert_eq!((visits.partitions()?, database.leftovers()?), (slots, Vec::new()));
    if engine == Engine::Postgres {
        let as_before = "pg_class WHERE relname = 'm3' AND reloptions = '{fillfactor=70}' AND has_table_privilege('public', oid, 'SELECT')";
        assert_eq!(
            (database.count(as_before)?, database.count("pg_indexes WHERE tablename = 'm3'")?),
            (1, 2)
        );
    }
    Ok(())
}

on_both_servers!(a_pause_keeps_the_table_in_sight_and_a_cancel_finishes_it);
fn a_pause_keeps_the_table_in_sight_and_a_cancel_finishes_it(engine: Engine) -> Result<()> {
    let visits = Visits::new(engine, Months, Archive)?;
    let (oracle, project) = (visits.oracle()?, &visits.project);
    let run = project.gate("verify.done").hold(project.run())?;

    run.press_ctrl_c()?;
    run.wait()?;
    assert_eq!((project.status()?.state, visits.places_of(5)?), (State::Paused, vec!["source".to_owned()]));
    assert!(plan(&visits)?["warnings"].to_string().contains("for partition m1 of visits"));

    let cancelled = project.drumlin("cancel JOB").report()?;
    assert_eq!((cancelled.state, cancelled.rows), (State::Cancelled, 124));
    assert_eq!(
        (oracle.check_exactly_once(project)?["visits"], visits.places_of(5)?),
        (124, vec!["archive".to_owned()])
    );
    assert_eq!((visits.partitions()?.len(), visits.database.leftovers()?), (6, Vec::new()));
    Ok(())
}

on_both_servers!(the_job_gives_way_to_an_open_transaction_and_waits_at_its_gates);
fn the_job_gives_way_to_an_open_transaction_and_waits_at_its_gates(engine: Engine) -> Result<()> {
    let visits = Visits::new(engine, Months, Purge)?;
    let Visits { project, database, .. } = &visits;
    visits.write_job("approval = true")?;
    let (oracle, mut report) = (visits.oracle()?, database.connect()?);
    let mut worker = project.drumlin("worker").spawn()?;
    project.detach(&mut worker)?;
    project.wait_for_reason("approval")?;
    assert_eq!(database.count("visits")?, VISITS);

    report.execute("BEGIN; SELECT count(*) FROM visits")?;
    project.drumlin("approve JOB delete").exits(0)?;
    project.wait_for_reason("no transaction uses visits")?;
    assert_eq!(database.execute("UPDATE visits SET guest = 1 WHERE id = 700")?, 1);
    report.execute("COMMIT")?;

    oracle.check_report(&project.wait_until(&[State::Done])?)?;
    visits.check(&oracle)
}

#[test]
fn foreign_keys_to_the_table_and_what_else_would_miss_the_rows_are_refused() -> Result<()> {
    let visits = Visits::new(Engine::Postgres, Months, Purge)?;
    let Visits { project, database, .. } = &visits;
    let gate = project.gate("aside.entered");
    let run = gate.hold(project.run())?;
    database.execute(
        "CREATE TABLE notes (id BIGINT, made TIMESTAMP, FOREIGN KEY (id, made) REFERENCES visits ON DELETE CASCADE);
         INSERT INTO notes VALUES (1, '2020-01-01'); CREATE PUBLICATION feed FOR TABLE visits;
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
         CREATE TRIGGER audit AFTER DELETE ON visits FOR EACH ROW EXECUTE FUNCTION audit()",
    )?;
    gate.open()?;
    run.wait()?.exits(4)?;
    assert_eq!((database.count("visits")?, database.leftovers()?.len()), (VISITS, 0));

    visits.write_job("allow_triggers = [\"audit\"]")?;
    let plan = project.drumlin("plan JOB").exits(4)?.stdout;
    for cause in
        ["rows of notes refer to it", "publication feed", "`audit` would not fire", "strategy = \\\"rows\\\""]
    {
        assert!(plan.contains(cause), "{cause}: {plan}");
    }
    Ok(())
}

#[test]
fn a_partition_with_parts_goes_whole_and_lets_go_of_its_parents() -> Result<()> {
    let visits = Visits::new(Engine::Postgres, Months, Archive)?;
    let Visits { project, database, .. } = &visits;
    database.execute(
        "CREATE TABLE guests (id INT PRIMARY KEY); INSERT INTO guests VALUES (1);
         ALTER TABLE visits ADD FOREIGN KEY (guest) REFERENCES guests ON DELETE CASCADE;
         CREATE TABLE m0 PARTITION OF visits FOR VALUES FROM ('2019-12-01') TO ('2020-01-01') PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF m0 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF m0 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO visits SELECT 1000 + n, '2019-12-24', 'eve', 1 FROM generate_series(1, 9) n;
         CREATE TABLE next PARTITION OF visits FOR VALUES FROM ('2021-01-01') TO ('2022-01-01') PARTITION BY RANGE (made);
         CREATE VIEW march AS SELECT * FROM m3; DROP INDEX visits_by_age",
    )?;
    let gate = project.gate("aside.taken");
    let run = gate.hold(project.run())?;

    database.execute("DELETE FROM guests")?;
    assert!(database.execute("UPDATE even SET body = 'unseen'").is_err());
    gate.open()?;

    assert_eq!(
        run.wait()?.says(&["partition m3 of visits goes by rows, since a view"])?.report()?.rows,
        OLD_VISITS + 9
    );
    assert_eq!(visits.partitions()?, ["m3", "m4", "m5", "m6", "next", "rest"]);
    assert_eq!(project.archive()?.rows("visits", "id")?.len() as u64, OLD_VISITS + 9);
    Ok(())
}

#[test]
fn rows_without_an_age_and_instant_columns_send_a_partition_by_rows() -> Result<()> {
    let visits = Visits::new(Engine::MySql, Months, Purge)?;
    let Visits { project, database, .. } = &visits;
    database.execute(
        "SET sql_mode = ''; INSERT INTO visits (id, made) VALUES (1001, '0000-00-00');
         ALTER TABLE visits ADD COLUMN extra INT, ALGORITHM = INSTANT; ANALYZE TABLE visits",
    )?;

    let report = project.run().output()?.says(&["REBUILD PARTITION `m2`"])?.report()?;
    assert_eq!((report.rows, report.roots_stayed()), (OLD_VISITS, 1));

    database.execute("ANALYZE TABLE visits")?;
    assert_eq!(project.run().report()?.rows, 0);
    assert_eq!(visits.partitions()?, ["m1", "m4", "m5", "m6", "rest"]);
    assert_eq!(database.count("visits")?, VISITS - OLD_VISITS + 1);
    Ok(())
}

#[test]
fn a_table_out_of_service_is_kept_for_an_archive_and_while_it_differs() -> Result<()> {
    let mut visits = Visits::new(Engine::Postgres, Months, Archive)?;
    visits.lose_run_at("settle.closed")?;
    let table = visits.database.leftovers()?.remove(0);

    visits.kind = Purge;
    visits.write_job("")?;
    visits.project.run().exits(4)?.says(&[&table, "still to be archived"])?;

    visits.kind = Archive;
    visits.write_job_by("rows", "")?;
    visits.database.execute(&format!("INSERT INTO {table} VALUES (0, '2020-01-02')"))?;
    let waiting = visits.project.run().exits(4)?;
    assert!(waiting.stdout.contains("holds 125 rows to archive where 124 were archived"), "{waiting}");
    assert_eq!(visits.database.count(&table)?, 125);
    Ok(())
}

on_both_servers!(a_large_partition_is_archived_in_segments_across_a_lost_run);
fn a_large_partition_is_archived_in_segments_across_a_lost_run(engine: Engine) -> Result<()> {
    let visits = Visits::new(engine, Ring, Archive)?;
    let Visits { project, database, .. } = &visits;
    database.execute(&format!(
        "ALTER TABLE visits ADD COLUMN page TEXT{};
         INSERT INTO visits (id, made, page) SELECT 1000 + n, '2020-01-20', repeat('x', 2000) FROM {}",
        if engine == Engine::MySql { ", ALGORITHM = COPY" } else { "" },
        engine.numbers(12_000)
    ))?;
    let oracle = visits.oracle()?;

    visits.lose_run_at("settle.done")?;

    assert_eq!([visits.places_of(5)?, visits.places_of(13_000)?], [["archive"], ["source"]]);
    project.run().report()?;
    visits.check(&oracle)
}

#[test]
fn subpartitions_go_one_by_one_and_without_an_index_the_first_range_is_kept() -> Result<()> {
    let visits = Visits::new(Engine::MySql, Months, Purge)?;
    let ranges =
        (1..=6).map(|n| format!("PARTITION m{n} VALUES LESS THAN (UNIX_TIMESTAMP('2020-{}-1')),", n + 1));
    visits.database.execute(&format!(
        "ALTER TABLE visits REMOVE PARTITIONING; ALTER TABLE visits DROP INDEX visits_by_age, MODIFY made TIMESTAMP NOT NULL;
         ALTER TABLE visits PARTITION BY RANGE (UNIX_TIMESTAMP(made)) SUBPARTITION BY HASH (id) SUBPARTITIONS 2
           ({} PARTITION rest VALUES LESS THAN MAXVALUE)",
        ranges.collect::<String>()
    ))?;
    let oracle = visits.oracle()?;

    oracle.check_report(&visits.project.run().report()?)?;

    assert_eq!(visits.partitions()?, ["m1", "m4", "m5", "m6", "rest"]);
    visits.check(&oracle)
}

cases!(the_grants_in_the_manual_are_enough {
    postgres: (Engine::Postgres, Ring),
    mysql: (Engine::MySql, Months),
    swap: (Engine::MySql, Layout::Plain),
});
fn the_grants_in_the_manual_are_enough(engine: Engine, layout: Layout) -> Result<()> {
    let mut visits = Visits::new(engine, layout, Archive)?;
    let name = visits.database.name.clone();
    let account = visits.database.account(if engine == Engine::MySql {
        "SELECT, INSERT, UPDATE, DELETE, TRIGGER"
    } else {
        "ALL"
    })?;
    visits.project.set_source(account.as_str());
    visits.project.run().exits(4)?.says(&["GRANT"])?;

    let tables = ["visits", "m1", "m2", "m3", "m4", "m5", "m6", "rest"];
    visits.database.execute(&match (engine, layout) {
        (Engine::Postgres, _) => tables.map(|table| format!("ALTER TABLE {table} OWNER TO {name};")).concat(),
        (_, Months) => {
            format!("GRANT ALTER, DROP, LOCK TABLES ON {name}.* TO {name}; GRANT PROCESS ON *.* TO {name}")
        }
        _ => format!(
            "GRANT ALTER, DROP, LOCK TABLES ON {name}.* TO {name}; GRANT PROCESS, SUPER ON *.* TO {name}"
        ),
    })?;

    let report: Value = visits.project.run().exits(0)?.json()?;
    assert_eq!((&report["rows"], &report["skipped"]), (&json!(OLD_VISITS), &json!([])));
    Ok(())
}

#[test]
fn partitions_that_could_still_get_rows_to_keep_are_not_dropped() -> Result<()> {
    let database = Database::new(Engine::Postgres)?;
    database.execute(
        "CREATE TABLE logs (region TEXT, at BIGINT) PARTITION BY LIST (region);
         CREATE TABLE north PARTITION OF logs FOR VALUES IN ('north') PARTITION BY RANGE (at);
         CREATE TABLE first PARTITION OF north FOR VALUES FROM (MINVALUE) TO (1500000000);
         CREATE TABLE second PARTITION OF north FOR VALUES FROM (1500000000) TO (1600000000);
         INSERT INTO logs VALUES ('north', 1400000000), ('north', 1550000000)",
    )?;
    let job = "table = 'logs'\nage_column = 'at'\nage_unit = 'seconds'\nbefore = 2024-01-01\nstrategy = 'partitions'";
    let plan: Value =
        Project::new(&database, StoreKind::Folder, job)?.drumlin("plan JOB").exits(0)?.json()?;

    assert_eq!(
        plan["taken_whole"],
        json!(["partition second of logs is dropped", "partition first of logs is emptied"])
    );
    Ok(())
}

#[test]
fn a_purge_says_when_its_count_is_an_estimate_and_keeps_to_its_cap() -> Result<()> {
    let visits = Visits::new(Engine::Postgres, Months, Purge)?;
    let Visits { project, database, .. } = &visits;
    visits.write_job("max_rows = 1000")?;
    let gate = project.gate("discover.done");
    let run = gate.hold(project.run())?;
    database.execute("INSERT INTO visits SELECT 1000 + n, '2020-02-02' FROM generate_series(1, 800) n")?;
    gate.open()?;
    assert_eq!(run.wait()?.json::<Value>()?["gate"], "cap");
    assert_eq!((project.drumlin("cancel JOB").report()?.rows, visits.partitions()?.len()), (124, 6));

    visits.write_job("")?;
    database.execute("ANALYZE visits; UPDATE pg_class SET reltuples = 3e6 WHERE relname = 'm2'")?;
    let done = project.run().plain().exits(0)?;
    assert!(done.stdout.contains("done, about 3,000,184 rows purged"), "{done}");
    Ok(())
}

on_both_servers!(a_corrected_purge_drops_nothing_by_its_old_condition);
fn a_corrected_purge_drops_nothing_by_its_old_condition(engine: Engine) -> Result<()> {
    let visits = Visits::new(engine, Months, Purge)?;
    let oracle = visits.oracle()?;
    visits.lose_run_at("aside.taken")?;
    let table = visits.database.leftovers()?.remove(0);

    visits.write_job("where = 'guest = 1'")?;
    visits.project.run().exits(4)?.says(&[&table, "the job has changed since"])?;
    assert_eq!(visits.database.count(&table)?, 124);

    visits.write_job_by("rows", "")?;
    visits.project.run().report()?;
    visits.check(&oracle)
}

#[test]
fn a_table_out_of_service_that_goes_missing_is_not_forgotten() -> Result<()> {
    let visits = Visits::new(Engine::Postgres, Months, Archive)?;
    visits.lose_run_at("aside.taken")?;
    visits.database.execute(&format!("ALTER TABLE {} RENAME TO kept", visits.database.leftovers()?[0]))?;

    assert!(visits.project.run().exits(4)?.stdout.contains("is missing; put it back"));

    visits.project.drumlin("approve JOB source").exits(0)?;
    assert_eq!(visits.project.run().report()?.rows, OLD_VISITS - 124);
    Ok(())
}

#[test]
fn partitions_that_late_or_restored_rows_need_are_kept() -> Result<()> {
    let visits = Visits::new(Engine::Postgres, Months, Archive)?;
    visits.database.execute(
        "CREATE TABLE later PARTITION OF visits FOR VALUES FROM ('2020-07-01') TO (MAXVALUE);
         CREATE TABLE m0 PARTITION OF visits FOR VALUES FROM ('2019-12-01') TO ('2020-01-01') PARTITION BY LIST (id);
         CREATE TABLE first PARTITION OF m0 FOR VALUES IN (1001); CREATE TABLE second PARTITION OF m0 FOR VALUES IN (1002);
         INSERT INTO visits VALUES (1001, '2019-12-24', 'goes'), (1002, '2019-12-24', 'stays'), (1003, '2001-01-01', 'goes')",
    )?;
    visits.write_job("where = \"body <> 'stays'\"")?;
    let before = visits.database.count("visits")?;

    assert_eq!(visits.project.run().report()?.rows, OLD_VISITS + 2);
    visits.project.drumlin("restore JOB --all --yes").report()?;

    assert_eq!(visits.database.count("visits")?, before);
    Ok(())
}
