//! A job gives way to its server's replicas, sessions and other jobs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use drumlin_tests::fixtures::events::{self, EXPIRED, Events};
use drumlin_tests::{Connection, Engine, Servers, wait_for};

/// Requires that the run, which has given `reason`, deletes nothing while it does.
fn check_stopped(events: &Events, reason: &str) -> Result<()> {
    events.project.wait_for_reason(reason)?;
    // The other connection may be finishing its chunk.
    wait_for("the deleting to stop", || {
        let before = events.expired()?;
        std::thread::sleep(Duration::from_secs(1));
        assert!(before > 0, "the run went on to its end");
        Ok((events.expired()? == before).then_some(()))
    })?;
    events.project.wait_for_reason(reason).map(drop)
}

#[test]
fn a_streaming_replica_that_falls_behind_stops_the_job() -> Result<()> {
    let servers = Servers::private(&["postgres", "postgres-replica"])?;
    let events = Events::on(&servers, Engine::Postgres, 100_000, "")?;
    events.write_job("max_replica_lag = \"1s\"", &format!("{EXPIRED}\nrows_per_second = 200"))?;
    let mut replica =
        Connection::open(Engine::Postgres, servers.export("DRUMLIN_TEST_POSTGRES_REPLICA_URL")?)?;
    let account = events.database.account("ALL")?;
    let blind = events.project.drumlin("plan JOB").env("SOURCE_URL", account.as_str()).exits(0)?;
    assert!(blind.stdout.contains("pg_read_all_stats"), "{blind}");
    let run = events.project.run().spawn()?;
    wait_for("a delete", || Ok((events.expired()? < 100_000).then_some(())))?;

    replica.execute("SELECT pg_wal_replay_pause()")?;
    check_stopped(&events, "replica standby is")?;
    events.project.wait_for_summary("replica standby is")?;
    events.project.drumlin("tune JOB --rows-per-second 0").report()?;
    check_stopped(&events, "replica standby is")?;

    replica.execute("SELECT pg_wal_replay_resume()")?;
    assert_eq!((run.wait()?.report()?.rows, events.expired()?), (100_000, 0));
    Ok(())
}

#[test]
fn a_listed_replica_must_show_its_lag() -> Result<()> {
    let (primary, second) = (Servers::private(&["mysql"])?, Servers::private(&["mysql"])?);
    let (events, url) =
        (Events::on(&primary, Engine::MySql, 2_000, "")?, second.export("DRUMLIN_TEST_MYSQL_URL")?);
    events.write_job("replicas = [\"${REPLICA_URL}\"]\nmax_replica_lag = \"1s\"", EXPIRED)?;
    let (source, mut replica) = (&events.database.url, Connection::open(Engine::MySql, url)?);
    let run = events.project.run().env("REPLICA_URL", url).spawn()?;
    check_stopped(&events, "it is not replicating")?;

    events.project.drumlin("pause JOB").report()?;
    replica.execute(&format!(
        "SET GLOBAL server_id = 2;
         CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = '{}',
           SOURCE_PASSWORD = '{}', GET_SOURCE_PUBLIC_KEY = 1, SOURCE_DELAY = 3600;
         START REPLICA",
        source.port().unwrap_or_default(),
        source.username(),
        source.password().unwrap_or_default()
    ))?;
    wait_for("the delay to show", || {
        let lag = replica.rows("SHOW REPLICA STATUS")?[0][32].clone();
        Ok(lag
            .and_then(|lag| String::from_utf8_lossy(lag.as_ref()).parse::<u32>().ok())
            .filter(|lag| *lag > 1))
    })?;
    events.project.drumlin("resume JOB").report()?;
    check_stopped(&events, "s behind")?;
    assert_eq!(events.expired()?, 2_000);

    replica.execute("STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 0; START REPLICA")?;
    assert_eq!(run.wait()?.report()?.rows, 2_000);
    Ok(())
}

on_both_servers!(a_busy_server_or_a_health_query_stops_the_job);
fn a_busy_server_or_a_health_query_stops_the_job(engine: Engine) -> Result<()> {
    let events = Events::new(engine, 300, "")?;
    events.write_job(
        "max_active_sessions = 1",
        &format!("{EXPIRED}\nhealth_query = \"SELECT depth < 10 FROM queue\""),
    )?;
    events.database.execute("CREATE TABLE queue (depth INT); INSERT INTO queue VALUES (50)")?;
    let (mut holder, mut waiter) = (events.database.connect()?, events.database.connect()?);
    holder.execute("BEGIN; UPDATE queue SET depth = 5")?;
    let waiting = std::thread::spawn(move || while waiter.execute("UPDATE queue SET depth = 1").is_err() {});
    wait_for("the session to wait", || {
        Ok(events.project.drumlin("plan JOB").exits(0)?.stdout.contains("active sessions").then_some(()))
    })?;
    let run = events.project.run().spawn()?;

    events.project.wait_for_reason("active sessions")?;
    events.project.drumlin("tune JOB --max-active-sessions 500").report()?;
    events.project.wait_for_reason("health_query is not true")?;
    assert_eq!(events.expired()?, 300);

    holder.execute("COMMIT")?;
    assert_eq!(run.wait()?.report()?.rows, 300);
    waiting.join().ok();
    Ok(())
}

on_both_servers!(a_job_gives_way_to_sessions_that_wait_for_its_rows);
fn a_job_gives_way_to_sessions_that_wait_for_its_rows(engine: Engine) -> Result<()> {
    let events = Events::new(engine, 10_000, &format!("{EXPIRED}\nrows_per_second = 100"))?;
    let run = events.project.run().failpoints("purge.uncommitted=sleep(300)").spawn()?;
    let (mut application, has_given_way) = (events.database.connect()?, AtomicBool::new(false));

    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !has_given_way.load(Ordering::Relaxed) {
                let oldest = 10_001 - events.expired().unwrap_or(0);
                application.execute(&format!("UPDATE events SET batch = 0 WHERE id = {oldest}")).ok();
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let seen = events.project.wait_for_reason("had to wait for locked rows");
        has_given_way.store(true, Ordering::Relaxed);
        seen
    })?;

    events.project.drumlin("tune JOB --rows-per-second 0").report()?;
    assert_eq!((run.wait()?.report()?.rows, events.expired()?), (10_000, 0));
    Ok(())
}

#[test]
fn jobs_in_two_processes_share_the_servers_writers() -> Result<()> {
    let events = Events::new(Engine::Postgres, 4_000, "")?;
    let Events { project, database } = &events;
    let (second, job) =
        (format!("{}_second", project.job), format!("{EXPIRED}\nallow_triggers = [\"note\"]"));
    events.write_job(
        "writers = 1",
        &format!("{job}\n{}", events::job(&second, &job.replace("events", "others"))),
    )?;
    events::create_table(database, "others", "made", 4_000)?;
    database.execute(
        "CREATE TABLE deletes (was_alone BOOL);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO deletes VALUES (pg_try_advisory_xact_lock(1)); PERFORM pg_sleep(0.2); RETURN NULL; END $$;
         CREATE TRIGGER note BEFORE DELETE ON events EXECUTE FUNCTION note();
         CREATE TRIGGER note BEFORE DELETE ON others EXECUTE FUNCTION note()",
    )?;
    let gates = [project.gate("purge.chunk"), project.gate("purge.chunk")];
    let runs =
        [gates[0].hold(project.run())?, gates[1].hold(project.drumlin(&format!("run {second} --yes")))?];

    gates.iter().try_for_each(|gate| gate.open())?;

    for run in runs {
        assert_eq!(run.wait()?.report()?.rows, 4_000);
    }
    assert!(database.count("deletes")? > 4);
    assert_eq!(database.count("deletes WHERE NOT was_alone")?, 0);
    Ok(())
}

#[test]
fn a_cap_on_rows_is_never_passed() -> Result<()> {
    let events = Events::new(Engine::MySql, 1_500, "")?;
    events.write_job("rows_per_second = 400", EXPIRED)?;
    let gate = events.project.gate("purge.chunk");
    let mut run = gate.hold(events.project.run())?;
    let opened = Instant::now();
    gate.open()?;

    // A slow machine can only make rows go later. Each of the two connections may be one chunk ahead.
    while !run.has_ended()? {
        let gone = 1_500 - events.expired()?;
        assert!(gone as f64 <= 200.0 + 400.0 * opened.elapsed().as_secs_f64(), "{gone} rows went too soon");
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(run.wait()?.report()?.rows, 1_500);
    Ok(())
}
