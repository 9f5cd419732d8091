//! The threshold, the window, the cap and the approval each hold a run back.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use drumlin_tests::fixtures::events::{self, EXPIRED, Events};
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, Report, State, StoreKind, wait_for};

cases!(only_a_table_over_its_threshold_is_purged {
    by_rows: (Engine::Sqlite, "threshold_rows = 1000"),
    by_size_on_postgres: (Engine::Postgres, "threshold_size = \"200 kB\""),
    by_size_on_mysql: (Engine::MySql, "threshold_size = \"200 kB\""),
});
fn only_a_table_over_its_threshold_is_purged(engine: Engine, threshold: &str) -> Result<()> {
    let job = EXPIRED.replace("table = \"events\"", "tables = [\"events\", \"small\"]");
    let events = Events::new(engine, 10_000, &format!("{job}\n{threshold}"))?;
    events::create_table(&events.database, "small", "made", 10)?;
    events.database.execute(if engine == Engine::MySql { "ANALYZE TABLE events" } else { "ANALYZE" })?;

    let done = events.project.run().plain().exits(0)?;

    assert!(done.stdout.contains("Skipped: small is under its threshold"), "{done}");
    assert_eq!((events.expired()?, events.expired_in("small")?), (0, 10));
    Ok(())
}

/// A window in UTC, by seconds from now.
fn window(opens: i64, closes: i64) -> Result<String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() as i64;
    let clock = |at: i64| format!("{:02}:{:02}:{:02}", at / 3600 % 24, at / 60 % 60, at % 60);
    Ok(format!("window = \"{}-{}\"", clock(now + opens), clock(now + closes)))
}

#[test]
fn work_waits_for_its_window_and_ends_with_it() -> Result<()> {
    let events = Events::new(Engine::Postgres, 50_000, "")?;
    let Events { project, .. } = &events;
    let with_window = |opens, closes, more: &str| {
        events.write_job("", &format!("{EXPIRED}\n{}\n{more}", window(opens, closes)?))?;
        project.drumlin("worker").spawn()
    };

    let mut worker = with_window(3600, 7200, "")?;
    project.detach(&mut worker)?;
    project.wait_for_reason("outside its window")?;
    assert_eq!(events.expired()?, 50_000);
    project.drumlin("pause JOB").report()?;
    worker.stop()?;

    let mut worker = with_window(-60, 6, "rows_per_second = 50")?;
    project.detach(&mut worker)?;
    project.wait_for_reason("outside its window")?;
    let paused = project.drumlin("pause JOB").report()?;
    assert_eq!(paused.rows, 50_000 - events.expired()?);
    assert!(paused.rows < 500, "{paused:?}");
    worker.stop()?;

    let _worker = with_window(3, 3600, "")?;
    assert_eq!((project.run().report()?.rows, events.expired()?), (50_000, 0));
    Ok(())
}

cases!(a_purge_stops_at_its_cap { by_its_estimate: (3_000), where_the_estimate_is_low: (1) });
fn a_purge_stops_at_its_cap(planned: u64) -> Result<()> {
    let events = Events::new(Engine::Postgres, 3_000, &format!("{EXPIRED}\nmax_rows = 1000"))?;
    let set_age = |age: &str| {
        events
            .database
            .execute(&format!("UPDATE events SET made = '{age}' WHERE id BETWEEN {planned} + 1 AND 3000"))
    };
    set_age("2999-01-01")?;
    let gate = events.project.gate("discover.done");
    let run = gate.hold(events.project.run())?;
    set_age("2020-01-01")?;
    gate.open()?;

    let waiting: Report = run.wait()?.exits(4)?.says(&["drumlin approve", "cap"])?.json()?;
    assert_eq!((waiting.state, waiting.rows), (State::Waiting, 3_000 - events.expired()?));
    assert!(waiting.rows <= if planned > 1000 { 0 } else { 1000 }, "{waiting:?}");
    events.project.run().exits(4)?;
    events.project.drumlin("approve JOB delete").exits(2)?.says(&["waits for `cap`"])?;

    events.project.drumlin("approve JOB cap").report()?;
    assert_eq!((events.project.wait_until(&[State::Done])?.rows, events.expired()?), (3_000, 0));
    Ok(())
}

#[test]
fn an_archive_waits_at_each_gate_with_nothing_deleted() -> Result<()> {
    let database = shop::database(Engine::MySql)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    project.write_job(&format!("{}\napproval = true\nmax_rows = 10", shop::job(CUTOFF)))?;
    let mut worker = project.drumlin("worker").failpoints("verify.done=sleep(0)").spawn()?;
    project.detach(&mut worker)?;

    project.wait_for_reason("max_rows")?;
    project.temporal("workflow signal --name approve --input \"delete\"")?;
    project.temporal("workflow signal --name approve --input \"cap\"")?;
    project.wait_for_reason("before its first delete")?;
    assert!(worker.stderr()?.contains("failpoint verify.done"));
    assert_eq!(project.drumlin("pause JOB").report()?.rows, 0);
    oracle.check_unchanged()?;

    project.drumlin("resume JOB").report()?;
    project.wait_for_reason("before its first delete")?;
    project.drumlin("approve JOB delete").report()?;
    oracle.check_report(&project.wait_until(&[State::Done])?)?;
    oracle.check_archived(&project)
}

#[test]
fn a_gate_can_be_opened_while_the_window_is_shut() -> Result<()> {
    let events = Events::new(Engine::Sqlite, 100, "")?;
    // However slow the machine, one of these windows is long enough to come to the gate.
    let mut seconds = 4;
    let _worker = loop {
        events.write_job("", &format!("{EXPIRED}\nmax_rows = 10\n{}", window(-60, seconds)?))?;
        let mut worker = events.project.drumlin("worker").spawn()?;
        events.project.detach(&mut worker)?;
        wait_for("the window to shut", || {
            Ok(events.project.histories_as_text()?.contains("outside its window").then_some(()))
        })?;
        if events.project.status()?.state == State::Waiting {
            break worker;
        }
        events.project.drumlin("cancel JOB").report()?;
        seconds *= 2;
    };

    events.project.drumlin("approve JOB cap").report()?;

    events.project.wait_for_reason("outside its window")?;
    assert_eq!(events.expired()?, 100);
    Ok(())
}

#[test]
fn a_worker_with_an_older_file_drops_no_safeguard() -> Result<()> {
    let events = Events::new(Engine::Sqlite, 100, EXPIRED)?;
    let mut worker = events.project.drumlin("worker").spawn()?;
    worker.wait_to_say("working")?;
    events.write_job("", &format!("{EXPIRED}\nmax_rows = 10"))?;

    events.project.detach(&mut worker)?;

    events.project.wait_for_reason("max_rows was `10`")?;
    assert_eq!(events.expired()?, 100);
    Ok(())
}
