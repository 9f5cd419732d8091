//! A twin with the rows that stay takes the table's place, and the application notices nothing.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use drumlin_tests::fixtures::visits::Kind::{self, Archive, Purge};
use drumlin_tests::fixtures::visits::{IS_OLD, Layout, OLD_VISITS, VISITS, Visits};
use drumlin_tests::{Database, Engine, Project, State, StoreKind};
use serde_json::Value;

fn visits(kind: Kind) -> Result<Visits> {
    Visits::new(Engine::MySql, Layout::Plain, kind)
}

fn definition(database: &Database) -> Result<String> {
    Ok(database.connect()?.texts::<2>("SHOW CREATE TABLE visits")?[0][1].clone())
}

fn table_id(database: &Database) -> Result<Vec<[String; 1]>> {
    database.connect()?.texts(
        "SELECT table_id FROM information_schema.innodb_tables WHERE name = concat(database(), '/visits')",
    )
}

cases!(the_twin_has_all_that_the_table_had { archive: (Archive), purge: (Purge) });
fn the_twin_has_all_that_the_table_had(kind: Kind) -> Result<()> {
    let visits = visits(kind)?;
    let Visits { project, database, .. } = &visits;
    database.execute(
        "CREATE TABLE guests (id INT PRIMARY KEY); INSERT INTO guests VALUES (1), (2);
         SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
         ALTER TABLE visits ADD host INT DEFAULT 2, ADD share FLOAT, ADD seen DATETIME DEFAULT '0000-00-00' ON UPDATE NOW(),
           ADD size INT AS (length(body)) STORED, ADD secret VARCHAR(9) CHARSET latin1 DEFAULT 'é' INVISIBLE, ADD doc JSON,
           ADD UNIQUE KEY by_body (body), ADD CHECK (host > 0), ADD FOREIGN KEY (guest) REFERENCES guests (id),
           ADD CONSTRAINT hosted FOREIGN KEY (host) REFERENCES guests (id), AUTO_INCREMENT = 5000, COMMENT 'ours';
         UPDATE visits SET guest = 1, share = id / 7, doc = JSON_OBJECT('n', id), seen = seen;
         UPDATE visits SET id = 0, seen = seen WHERE id = 720",
    )?;
    let (oracle, before, id) = (visits.oracle()?, definition(database)?, table_id(database)?);

    let report = project.run().failpoints("swap.ready=1*error;aside.taken=1*error").report()?;

    oracle.check_report(&report)?;
    visits.check(&oracle)?;
    let lines =
        |ddl: String| ddl.lines().map(|line| line.trim_end_matches(',').to_owned()).collect::<BTreeSet<_>>();
    assert_eq!(
        lines(definition(database)?),
        lines(before.replace("CONSTRAINT `hosted`", "CONSTRAINT `_hosted`"))
    );
    assert_ne!(table_id(database)?, id);
    if kind == Archive {
        oracle.restore(project)?;
    }
    Ok(())
}

#[test]
fn every_write_during_the_swap_is_kept() -> Result<()> {
    let Visits { project, database, .. } = &visits(Archive)?;
    let (hooked, proved) = (project.gate("swap.begun"), project.gate("swap.proved"));
    // Each refreshes a row, ages one, changes a key, edits an old row, deletes a young and an old one, and adds two.
    let write = |n: u64| {
        database.execute(&format!(
            "SET time_zone = '+09:00'; UPDATE visits SET made = '2030-01-01' WHERE id = 10 + {n};
             UPDATE visits SET made = '2019-01-01' WHERE id = 700 + {n}; UPDATE visits SET id = 2000 + {n} WHERE id = 600 + {n};
             UPDATE visits SET body = 'edited' WHERE id = 20 + {n}; DELETE FROM visits WHERE id IN (30 + {n}, 500 + {n});
             REPLACE INTO visits (id, made, body) VALUES (3000 + {n}, '2030-01-01', 'new'), (40 + {n}, '2019-01-01', 'late')"
        ))
    };
    let mut run = hooked.hold_with(&proved, project.run())?;
    write(1)?;
    hooked.open()?;
    proved.wait_for(&mut run)?;
    write(2)?;
    let rows = |condition: &str| {
        database.connect()?.rows(&format!("SELECT id, body FROM visits WHERE {condition} ORDER BY id"))
    };
    let (mut old, young) = (rows(IS_OLD)?, rows(&format!("NOT {IS_OLD}"))?);
    proved.open()?;

    assert_eq!((run.wait()?.report()?.rows, rows("1 = 1")?), (old.len() as u64, young));
    let mut archived = project.archive()?.rows("visits", "id, body")?;
    archived.sort();
    old.sort();
    assert_eq!(archived, old);
    Ok(())
}

#[test]
fn a_busy_application_sees_no_error_and_loses_no_write() -> Result<()> {
    let Visits { project, database, .. } = &visits(Purge)?;
    let (is_over, id) = (&AtomicBool::new(false), table_id(database)?);
    let application = |first: u64| {
        let (mut connection, mut writes) = (database.connect()?, 0);
        while !is_over.load(Ordering::Relaxed) {
            let id = first + writes % 100;
            let changed = connection.execute(&format!(
                "BEGIN; UPDATE visits SET guest = COALESCE(guest, 0) + 1 WHERE id = {id};
                 INSERT INTO visits (made) VALUES ('2030-01-01'); COMMIT"
            ))?;
            anyhow::ensure!(changed == 2, "visit {id} was missing");
            writes += 1;
            thread::sleep(Duration::from_millis(5));
        }
        anyhow::Ok(writes)
    };

    let (report, writes) = thread::scope(|scope| {
        let threads = [500, 600].map(|first| scope.spawn(move || application(first)));
        let report = project.run().report();
        is_over.store(true, Ordering::Relaxed);
        (report, threads.into_iter().map(|thread| thread.join().expect("no panic")).sum::<Result<u64>>())
    });

    let writes = writes?;
    assert_eq!((report?.rows, database.count("visits")?), (OLD_VISITS, VISITS - OLD_VISITS + writes));
    assert_eq!(database.connect()?.texts("SELECT SUM(guest) FROM visits")?, [[writes.to_string()]]);
    assert_ne!(table_id(database)?, id);
    Ok(())
}

cases!(a_run_that_is_lost_at_any_point_leaves_nothing_forgotten { archive: (Archive), purge: (Purge) });
fn a_run_that_is_lost_at_any_point_leaves_nothing_forgotten(kind: Kind) -> Result<()> {
    let visits = visits(kind)?;
    let oracle = visits.oracle()?;
    let failpoints = match kind {
        Archive => ["swap.hooked", "swap.proved", "aside.taken", "chunk.uncommitted", "aside.emptied"],
        Purge => ["aside.entered", "swap.chunk", "aside.uncommitted", "aside.taken", "aside.dropped"],
    };

    for failpoint in failpoints {
        visits.lose_run_at(failpoint)?;
        for id in [5, 700].into_iter().filter(|_| kind == Archive) {
            assert_eq!(visits.places_of(id)?.len(), 1, "visit {id} after {failpoint}");
        }
    }

    visits.project.run().report()?;
    visits.check(&oracle)
}

#[test]
fn a_swap_waits_for_an_older_snapshot_and_a_cancel_leaves_nothing() -> Result<()> {
    let visits = visits(Purge)?;
    let Visits { project, database, .. } = &visits;
    let (oracle, id, mut report) = (visits.oracle()?, table_id(database)?, database.connect()?);
    let proved = project.gate("swap.filled");
    let mut worker = project.drumlin("worker").failpoints(&proved).spawn()?;
    project.detach(&mut worker)?;
    proved.wait_for(&mut worker)?;
    report.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
    proved.open()?;

    project.wait_for_reason("older than the new table")?;
    assert_eq!(report.count("visits")?, VISITS);
    report.execute("COMMIT; START TRANSACTION WITH CONSISTENT SNAPSHOT; SELECT 1 FROM visits LIMIT 1")?;
    project.drumlin("pause JOB").report()?;
    report.execute("COMMIT")?;
    assert_eq!(project.drumlin("cancel JOB").report()?.state, State::Cancelled);

    assert_eq!((database.leftovers()?, table_id(database)?), (Vec::new(), id));
    oracle.check_unchanged()
}

cases!(a_table_that_changes_meanwhile_gets_a_new_twin {
    a_column_is_dropped: (
        "ALTER TABLE visits DROP guest; UPDATE visits SET body = 'x' WHERE id = 700",
        VISITS - OLD_VISITS
    ),
    a_column_is_renamed_and_back: (
        "ALTER TABLE visits RENAME COLUMN body TO other; INSERT INTO visits (made) VALUES ('2030-01-01');
         ALTER TABLE visits RENAME COLUMN other TO body",
        VISITS - OLD_VISITS + 1
    ),
    a_column_is_loosened: (
        "ALTER TABLE visits MODIFY made DATETIME NULL; INSERT INTO visits (made, body) VALUES (NULL, 'undated'), (NULL, '')",
        VISITS - OLD_VISITS + 2
    ),
    it_is_truncated: ("TRUNCATE visits; INSERT INTO visits (made) VALUES ('2019-01-01'), ('2030-01-01')", 1),
});
fn a_table_that_changes_meanwhile_gets_a_new_twin(change: &str, left: u64) -> Result<()> {
    let Visits { project, database, .. } = &visits(Purge)?;
    let gate = project.gate("swap.proved");
    let run = gate.hold(project.run())?;

    database.execute(change)?;
    let changed = definition(database)?;
    gate.open()?;

    run.wait()?.report()?;
    assert_eq!(
        (database.count("visits")?, definition(database)?, database.leftovers()?),
        (left, changed, Vec::new())
    );
    Ok(())
}

#[test]
fn the_proof_mends_a_missing_row_and_stops_at_a_different_one() -> Result<()> {
    let Visits { project, database, .. } = &visits(Purge)?;
    let tamper = |statement: &str| {
        let gate = project.gate("swap.filled");
        let run = gate.hold(project.run())?;
        let twin =
            database.leftovers()?.into_iter().find(|name| name.ends_with("_twin")).expect("there is a twin");
        database.execute(&statement.replace("TWIN", &twin))?;
        gate.open().and(run.wait())
    };

    let waiting = tamper("UPDATE TWIN SET body = UPPER(body) WHERE id = 700")?.exits(4)?;
    assert!(waiting.stdout.contains("changed past the triggers"), "{waiting}");
    assert_eq!((project.drumlin("cancel JOB").report()?.rows, database.count("visits")?), (0, VISITS));

    tamper("DELETE FROM TWIN WHERE id IN (425, 720)")?.report()?;
    assert_eq!(database.count("visits")?, VISITS - OLD_VISITS);
    Ok(())
}

#[test]
fn what_cannot_carry_over_is_refused() -> Result<()> {
    let mut visits = visits(Purge)?;
    visits.database.execute(
        "CREATE TABLE guests (id INT PRIMARY KEY); CREATE TABLE notes (id BIGINT PRIMARY KEY, FOREIGN KEY (id) REFERENCES visits (id));
         ALTER TABLE visits ADD CONSTRAINT whose FOREIGN KEY (guest) REFERENCES guests (id) ON UPDATE CASCADE;
         CREATE TRIGGER tidy BEFORE INSERT ON visits FOR EACH ROW SET NEW.body = TRIM(NEW.body)",
    )?;
    visits.write_job("where = \"guest IN (SELECT id FROM guests)\"\nschedule = \"@daily\"")?;
    let account = visits.database.account("SELECT, INSERT, UPDATE, DELETE, TRIGGER, REFERENCES")?;
    visits.project.set_source(account.as_str());

    let causes = [
        "rows of notes refer",
        "`whose` cascades",
        "`tidy` would not carry over",
        "a subquery",
        "GRANT PROCESS ON *.*",
    ];
    visits
        .project
        .run()
        .exits(4)?
        .says(&causes)?
        .says(&["ALTER, DROP, LOCK TABLES", "strategy = \"rows\""])?;

    let elsewhere = Visits::new(Engine::Postgres, Layout::Plain, Purge)?;
    elsewhere.project.run().exits(4)?.says(&["a swap needs MySQL"]).map(drop)
}

#[test]
fn the_plan_recommends_a_swap_only_where_most_of_a_large_table_goes() -> Result<()> {
    let visits = visits(Purge)?;
    visits.write_job_by("rows", "")?;
    let recommended = || {
        let plan: Value = visits.project.drumlin("plan JOB").exits(0)?.json()?;
        let outlooks = plan["strategies"].as_array().cloned().unwrap_or_default();
        assert!(
            outlooks.len() == 2
                && outlooks[1]["bytes_needed"].as_u64() < outlooks[1]["bytes_returned"].as_u64(),
            "{plan}"
        );
        anyhow::Ok(
            outlooks
                .into_iter()
                .find(|outlook| outlook["is_recommended"] == true)
                .map(|best| best["strategy"].clone()),
        )
    };
    assert_eq!(recommended()?, Some("rows".into()));

    let numbers = Engine::MySql.numbers(300_000);
    visits.database.execute(&format!(
        "INSERT INTO visits (made) SELECT '2019-01-01' FROM {numbers}; ANALYZE TABLE visits"
    ))?;
    assert_eq!(recommended()?, Some("swap".into()));
    Ok(())
}

#[test]
fn odd_names_a_text_key_a_condition_and_a_truncate_are_all_dealt_with() -> Result<()> {
    let database = Database::new(Engine::MySql)?;
    let fill = format!(
        "INSERT INTO `名 a-b` SELECT IF(n % 2, 'É', 'a'), n, IF(n % 10, 'done', NULL), '2020-01-01', 'x' FROM {}",
        Engine::MySql.numbers(2_000)
    );
    database.execute(&format!(
        "CREATE TABLE `名 a-b` (`key` VARCHAR(9), `o``n` INT, status ENUM('done'), made TIMESTAMP NULL, card TEXT,
           PRIMARY KEY (`key`, `o``n`)); {fill}"
    ))?;
    let job =
        "table = '名 a-b'\nwhere = \"status = 'done' -- closed\"\nstrategy = 'swap'\nexclude = ['card']";
    let project = Project::new(&database, StoreKind::Folder, job)?;
    let gate = project.gate("swap.proved");
    let run = gate.hold(project.run())?;

    database.execute(&format!("TRUNCATE `名 a-b`; {}", fill.replace("2000", "1000")))?;
    gate.open()?;

    assert_eq!((run.wait()?.report()?.rows, database.count("`名 a-b`")?), (900, 100));
    assert_eq!(
        (database.count("`名 a-b` WHERE status IS NULL AND card = 'x'")?, database.leftovers()?),
        (100, Vec::new())
    );
    Ok(())
}

#[test]
fn a_locked_row_is_waited_for_and_blocks_nothing_else() -> Result<()> {
    let Visits { project, database, .. } = &visits(Archive)?;
    let (begun, mut application) = (project.gate("swap.begun"), database.connect()?);
    let run = begun.hold(project.run())?;
    application.execute(
        "BEGIN; UPDATE visits SET body = 'undone' WHERE id IN (7, 700); DELETE FROM visits WHERE id = 650",
    )?;
    begun.open()?;

    project.wait_for_reason("a locked row")?;
    assert_eq!(database.execute("UPDATE visits SET guest = 1 WHERE id IN (649, 699)")?, 2);
    application.execute("ROLLBACK")?;

    assert_eq!(run.wait()?.report()?.rows, OLD_VISITS);
    assert_eq!(database.count("visits WHERE body LIKE 'private-%'")?, VISITS - OLD_VISITS);
    Ok(())
}

#[test]
fn a_transaction_that_reads_and_then_writes_is_not_made_a_deadlocks_victim() -> Result<()> {
    let Visits { project, database, .. } = &visits(Purge)?;
    let (mut application, mut observer) = (database.connect()?, database.connect()?);
    application.execute("BEGIN; SELECT count(*) FROM visits")?;
    let run = project.run().spawn()?;
    project.wait_for_reason("no transaction uses visits")?;

    let asking =
        "performance_schema.metadata_locks WHERE object_schema = database() AND lock_status = 'PENDING'";
    for _ in 0..100 {
        assert_eq!(observer.count(asking)?, 0);
        thread::sleep(Duration::from_millis(10));
    }
    application.execute("UPDATE visits SET guest = 1 WHERE id = 700; COMMIT")?;

    assert_eq!(run.wait()?.report()?.rows, OLD_VISITS);
    Ok(())
}
