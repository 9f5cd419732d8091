//! One job runs on every database or schema of a fleet, and a shard in trouble holds up only itself.

use std::fs;

use anyhow::Result;
use drumlin_tests::{
    Connection, Database, Engine, Project, Servers, State, StoreKind, Verification, duckdb, unique_name,
    wait_for,
};
use itertools::Itertools;
use prost::Message;
use serde_json::Value;

const ARCHIVE: &str = "kind = 'archive'\nto = 'lake'\ntable = 'cookies'\nwhere = 'is_old = 1'";
const PURGE: &str = "kind = 'purge'\ntable = 'cookies'\nwhere = 'is_old = 1'";

/// Cookies numbered from `first`, of which every other is old, each with a crumb. `prefix` ends with a dot.
fn cookies(prefix: &str, first: u64, count: u64) -> String {
    let rows = (first..first + count).map(|id| format!("({id}, {})", id % 2)).join(", ");
    format!(
        "CREATE TABLE {prefix}cookies (id BIGINT PRIMARY KEY, is_old INT NOT NULL);
         CREATE TABLE {prefix}crumbs (id BIGINT PRIMARY KEY,
           FOREIGN KEY (id) REFERENCES {prefix}cookies (id) ON DELETE CASCADE);
         INSERT INTO {prefix}cookies VALUES {rows}; INSERT INTO {prefix}crumbs SELECT id FROM {prefix}cookies"
    )
}

fn write_job(project: &Project, connection: &str, job: &str) -> Result<()> {
    let (lake, name) = (project.store.url(), &project.job);
    let file = format!(
        "[connections]\nlake = {lake:?}\n[connections.fleet]\n{connection}\n[jobs.{name}]\nsource = 'fleet'\n{job}"
    );
    Ok(fs::write(project.job_file(), file)?)
}

fn json(project: &Project, command: &str) -> Result<Value> {
    project.drumlin(command).exits(0)?.json()
}

/// As `shard state`.
fn shard_states(project: &Project) -> Result<Vec<String>> {
    let status = json(project, "status JOB")?;
    let line = |shard: &Value| format!("{} {}", shard["shard"], shard["state"]).replace('"', "");
    Ok(status["shards"].as_array().into_iter().flatten().map(line).collect())
}

fn wait_for_shards(project: &Project, states: &[&str]) -> Result<()> {
    wait_for(&format!("{states:?}"), || Ok((shard_states(project)? == states).then_some(())))
}

fn trigger_schedule(project: &Project) -> Result<String> {
    project.temporal_with(["schedule", "trigger", "--schedule-id", &format!("drumlin/{}", project.job)])
}

/// A database with a schema for each tenant, whose keys overlap.
struct Tenants {
    database: Database,
    project: Project,
}

impl Tenants {
    fn new(servers: &Servers, store: StoreKind, count: u32, options: &str, job: &str) -> Result<Self> {
        let (database, mut project) =
            (Database::on(servers, Engine::Postgres)?, Project::empty(servers, store)?);
        project.set_source(database.source_url().as_str());
        write_job(&project, &format!("url = '${{SOURCE_URL}}'\nschemas = 't*_orders'\n{options}"), job)?;
        let (mut connection, tenants) = (database.connect()?, Self { database, project });
        (1..=count).try_for_each(|number| Self::add(&mut connection, number))?;
        Ok(tenants)
    }

    fn add(connection: &mut Connection, number: u32) -> Result<()> {
        let schema = format!("t{number}_orders");
        connection
            .execute(&format!("CREATE SCHEMA {schema}; {}", cookies(&format!("{schema}."), 1, 10)))
            .map(drop)
    }

    fn old(&self, number: u32) -> Result<u64> {
        self.database.count(&format!("t{number}_orders.cookies WHERE is_old = 1"))
    }
}

cases!(sixteen_databases_finish_under_two_workers_while_a_server_restarts {
    postgres: (Engine::Postgres, "postgres"),
    mysql: (Engine::MySql, "mysql"),
});
fn sixteen_databases_finish_under_two_workers_while_a_server_restarts(
    engine: Engine,
    server: &str,
) -> Result<()> {
    let (servers, prefix) = (Servers::private(&[server])?, unique_name("cookies"));
    let [east, west] = [Database::on(&servers, engine)?, Database::new(engine)?];
    let shard = |number: u64| {
        let database = [&east, &west][number as usize / 8].sibling(format!("{prefix}_{}", number % 8))?;
        database.execute(&cookies("", number * 1000, 200)).map(|_| database)
    };
    let shards: Vec<_> = (0..16).map(shard).try_collect()?;
    let before: Vec<_> = shards.iter().map(Database::snapshot).try_collect()?;
    let project = Project::empty(&servers, StoreKind::S3)?;
    let connection = format!(
        "databases = '{prefix}_*'\nshards.east = {{ url = '{}', task_queue = 'east' }}\nshards.west = '{}'",
        east.url,
        west.url.join("/")?
    );
    write_job(&project, &connection, ARCHIVE)?;
    let plan = json(&project, "plan JOB")?;
    assert_eq!(
        (plan["shards"].as_array().map(Vec::len), plan["plans"].as_array().map(Vec::len)),
        (Some(16), Some(1))
    );
    let old = |shards: &[Database]| {
        shards.iter().map(|shard| shard.count("cookies WHERE is_old = 1")).sum::<Result<u64>>()
    };

    let mut worker = project.drumlin("worker").spawn()?;
    project.detach(&mut worker)?;
    project.wait_for_reason("drumlin worker --task-queue east")?;
    let gate = project.gate("delete.committed");
    let east_worker = gate.hold(project.drumlin("worker --task-queue east"))?;
    servers.kill(server)?;
    gate.open()?;
    wait_for("the west to finish", || Ok((old(&shards[8..])? == 0).then_some(())))?;
    assert_eq!(json(&project, &format!("get JOB 9001 --shard west.{prefix}_1"))?["found_in"], "archive");
    project.drumlin("get JOB 9001").exits(1)?.says(&["east"])?;
    servers.start(server)?;

    assert_eq!((project.wait_until(&[State::Done])?.rows, old(&shards)?), (3_200, 0));
    assert!(
        !worker.stderr()?.contains(r#""shard":"east."#)
            && !east_worker.stderr()?.contains(r#""shard":"west."#)
    );
    assert_eq!(shard_states(&project)?.len(), 16);
    let found = json(&project, "get JOB 1001")?;
    assert_eq!(found["shard"], format!("east.{prefix}_1"));
    assert_eq!((&found["found_in"], &found["record"]["crumbs"][0]["id"]), (&"archive".into(), &1001.into()));
    assert_eq!(project.drumlin("verify JOB --full").exits(0)?.json::<Verification>()?.rows, 3_200);
    assert_eq!(project.archive()?.rows("cookies", "DISTINCT id")?.len(), 1_600);

    assert_eq!(project.drumlin("restore JOB --all --yes").report()?.rows, 3_200);
    shards.iter().zip(&before).try_for_each(|(shard, before)| shard.snapshot()?.ensure_equals(before))
}

#[test]
fn a_tenant_with_another_schema_holds_up_only_itself() -> Result<()> {
    let tenants = Tenants::new(&Servers::shared(), StoreKind::Folder, 3, "shards_at_once = 1", ARCHIVE)?;
    let Tenants { database, project } = &tenants;
    database.execute(&format!(
        "ALTER TABLE t1_orders.cookies RENAME is_old TO was_old; {}",
        cookies("public.", 1, 2)
    ))?;
    let plan: Value = project.drumlin("plan JOB").exits(4)?.json()?;
    assert!(plan["shards"][0]["obstacle"].to_string().contains("is_old"), "{plan}");

    let waiting = project.run().exits(1)?;
    assert!(waiting.stdout.contains("t1_orders: ") && waiting.stdout.contains("is_old"), "{waiting}");
    assert_eq!((tenants.old(2)?, tenants.old(3)?), (0, 0));
    wait_for_shards(project, &["t1_orders waiting", "t2_orders done", "t3_orders done"])?;
    assert_eq!(project.drumlin("pause JOB").report()?.state, State::Paused);
    wait_for_shards(project, &["t1_orders paused", "t2_orders done", "t3_orders done"])?;

    database.execute("ALTER TABLE t1_orders.cookies RENAME was_old TO is_old")?;
    assert_eq!(project.run().report()?.rows, 30);
    Tenants::add(&mut database.connect()?, 4)?;
    assert_eq!((project.run().report()?.rows, database.count("public.cookies")?), (10, 2));

    project.drumlin("get JOB 1").exits(2)?.says(&["4 shards have that key", "--shard"])?;
    project.drumlin("restore JOB --key 1 --yes").exits(4)?.says(&["4 shards have that key"])?;
    project.drumlin("get JOB 1 --shard public").exits(2)?.says(&["has no shard `public`"])?;
    assert_eq!(project.drumlin("restore JOB --key 1 --shard t2_orders --yes").report()?.rows, 2);
    assert_eq!((tenants.old(1)?, tenants.old(2)?), (0, 1));

    database.execute("DROP SCHEMA t3_orders CASCADE")?;
    assert_eq!(json(project, "get JOB 1 --shard t3_orders")?["found_in"], "archive");
    assert_eq!(project.drumlin("verify JOB --full").exits(0)?.json::<Verification>()?.rows, 38);
    let catalog = json(project, "catalog JOB --for duckdb")?;
    let views = catalog["statements"].as_array().into_iter().flatten().filter_map(Value::as_str).join(";");
    let counts =
        duckdb(&format!("{views}; SELECT drumlin_shard, count(*) FROM cookies GROUP BY ALL ORDER BY ALL"))?;
    assert_eq!(counts.split_whitespace().join(" "), "t1_orders|5 t2_orders|4 t3_orders|5 t4_orders|5");
    let restored = json(project, "restore JOB --all --yes")?;
    assert!(restored["rows"] == 28 && restored["skipped"][0].to_string().contains("t3_orders"), "{restored}");
    Ok(())
}

#[test]
fn one_pause_approval_and_cancel_reach_every_shard() -> Result<()> {
    let job = format!("{PURGE}\napproval = true\nrows_per_second = 1");
    let tenants = Tenants::new(&Servers::shared(), StoreKind::Folder, 3, "ledger = 'public.shared'", &job)?;
    let (project, mut worker) = (&tenants.project, tenants.project.drumlin("worker").spawn()?);
    project.detach(&mut worker)?;
    project.wait_for_reason("approval")?;

    project.drumlin("approve JOB delete").exits(0)?;
    wait_for_shards(project, &["t1_orders running", "t2_orders running", "t3_orders queued"])?;
    assert_eq!(project.drumlin("pause JOB").report()?.state, State::Paused);
    wait_for_shards(project, &["t1_orders paused", "t2_orders paused", "t3_orders queued"])?;
    assert_eq!(project.drumlin("cancel JOB").report()?.state, State::Cancelled);
    wait_for_shards(project, &["t1_orders cancelled", "t2_orders cancelled", "t3_orders queued"])?;
    assert_eq!(tenants.old(3)?, 5);

    project.detach(&mut worker)?;
    project.wait_for_reason("approval")?;
    project.drumlin("approve JOB delete").exits(0)?;
    project.drumlin("tune JOB --rows-per-second 0").exits(0)?;
    project.wait_until(&[State::Done])?;
    assert_eq!((1..=3).map(|number| tenants.old(number)).sum::<Result<u64>>()?, 0);
    Ok(())
}

#[test]
fn a_schedule_goes_on_for_the_others_while_one_shard_is_held() -> Result<()> {
    let tenants = Tenants::new(
        &Servers::shared(),
        StoreKind::Folder,
        2,
        "",
        &format!("{PURGE}\nschedule = '@yearly'"),
    )?;
    let (project, mut worker) = (&tenants.project, tenants.project.drumlin("worker").spawn()?);
    tenants.database.execute("ALTER TABLE t1_orders.cookies RENAME is_old TO was_old")?;
    project.once_polled("schedule apply", &mut worker)?.exits(0)?;
    trigger_schedule(project)?;
    project.wait_for_reason("t1_orders")?;

    tenants.database.execute("UPDATE t2_orders.cookies SET is_old = 1")?;
    Tenants::add(&mut tenants.database.connect()?, 3)?;
    trigger_schedule(project)?;

    wait_for("the others to be purged", || Ok((tenants.old(2)? + tenants.old(3)? == 0).then_some(())))
}

#[test]
fn a_scheduled_turn_asks_for_approval_anew() -> Result<()> {
    let job = format!("{PURGE}\nschedule = '@yearly'\napproval = true");
    let tenants = Tenants::new(&Servers::shared(), StoreKind::Folder, 2, "", &job)?;
    let (project, mut worker) = (&tenants.project, tenants.project.drumlin("worker").spawn()?);
    tenants.database.execute("ALTER TABLE t1_orders.cookies RENAME is_old TO was_old")?;
    project.once_polled("schedule apply", &mut worker)?.exits(0)?;
    trigger_schedule(project)?;
    project.wait_for_reason("approval")?;
    project.drumlin("approve JOB delete").exits(0)?;
    project.wait_for_reason("t1_orders")?;

    tenants.database.execute("UPDATE t2_orders.cookies SET is_old = 1")?;
    trigger_schedule(project)?;

    wait_for("the gate", || Ok((json(project, "status JOB")?["gate"] == "delete").then_some(())))?;
    assert_eq!(tenants.old(2)?, 5);
    Ok(())
}

#[test]
fn a_fleet_leaves_a_shards_own_restore_alone_and_settles_one_that_it_no_longer_matches() -> Result<()> {
    let tenants = Tenants::new(&Servers::shared(), StoreKind::Folder, 2, "shards_at_once = 1", ARCHIVE)?;
    let (project, file) = (&tenants.project, fs::read_to_string(tenants.project.job_file())?);
    project.gate("settle.closed").hold(project.run())?.kill()?;
    fs::write(project.job_file(), file.replace("t*_orders", "t2_orders"))?;
    assert_eq!(project.drumlin("cancel JOB").report()?.rows, 10);
    assert_eq!(project.archive()?.rows("cookies", "id")?.len(), 5);

    fs::write(project.job_file(), file)?;
    project.gate("step.begun").hold(project.drumlin("restore JOB --all --yes --shard t1_orders"))?.kill()?;
    project.drumlin("pause JOB --shard t1_orders").exits(0)?;
    for _ in 0..2 {
        assert!(project.run().exits(1)?.stdout.contains("open restore of its own"));
    }
    assert_eq!((tenants.old(1)?, tenants.old(2)?), (0, 0));
    Ok(())
}

#[test]
fn no_job_file_points_a_shard_at_anothers_rows() -> Result<()> {
    let job = ARCHIVE.replace("'cookies'", "'t1_orders.cookies'");
    let Tenants { database, project } = Tenants::new(&Servers::shared(), StoreKind::Folder, 1, "", &job)?;
    project.run().exits(4)?.says(&["without a schema"])?;

    let other = database.sibling(format!("{}_1", database.name))?;
    database.execute(&cookies("", 1, 10)).and(other.execute(&cookies("", 1, 2)))?;
    let fleet = format!("url = '{}?dbname={}'\ndatabases = '{}'", database.url, database.name, other.name);
    write_job(&project, &fleet, ARCHIVE)?;
    assert_eq!((project.run().report()?.rows, database.count("cookies")?), (2, 10));

    write_job(&project, &format!("url = '{}'", other.url), ARCHIVE)?;
    project.run().exits(4)?.says(&["holds the archive of a fleet"]).map(drop)
}

cases!(each_tenant_has_its_own_rows_in_a_shared_destination {
    tables: (StoreKind::Sql(Engine::Postgres), "lake"),
    documents: (StoreKind::Mongo, "lake"),
    tables_in_each_schema: (StoreKind::Folder, "fleet"),
});
fn each_tenant_has_its_own_rows_in_a_shared_destination(store: StoreKind, to: &str) -> Result<()> {
    let tenants = Tenants::new(&Servers::shared(), store, 2, "", &ARCHIVE.replace("lake", to))?;
    let project = &tenants.project;
    tenants.database.execute("UPDATE t2_orders.cookies SET is_old = 1")?;

    assert_eq!(project.run().report()?.rows, 30);
    assert_eq!(project.drumlin("verify JOB --full").exits(0)?.json::<Verification>()?.rows, 30);
    assert_eq!(json(project, "get JOB 2 --shard t2_orders")?["found_in"], "archive");
    assert_eq!(project.drumlin("restore JOB --all --yes").report()?.rows, 30);
    assert_eq!((tenants.old(1)?, tenants.old(2)?), (5, 10));
    Ok(())
}

#[test]
fn verify_tells_the_tenants_of_a_shared_archive_table_apart() -> Result<()> {
    let tenants = Tenants::new(&Servers::shared(), StoreKind::Sql(Engine::Postgres), 2, "", ARCHIVE)?;
    let project = &tenants.project;
    project.run().report()?;
    let misfile =
        "UPDATE crumbs_archive SET drumlin_segment = '0000000009-a' WHERE drumlin_job LIKE '%@t2_orders'";
    assert_eq!(project.store.tables.as_ref().expect("archive tables").execute(misfile)?, 5);

    project.drumlin("verify JOB --shard t1_orders").exits(0)?;
    let Verification { problems, .. } = project.drumlin("verify JOB").exits(3)?.json()?;
    assert_eq!(problems.len(), 2, "{problems:?}");
    assert!(
        problems[0].contains("crumbs_archive has 0 rows") && problems[1].contains("in no manifest"),
        "{problems:?}"
    );
    Ok(())
}

#[test]
fn a_backfill_finds_bare_names_in_each_tenants_schema() -> Result<()> {
    let job = "kind = 'backfill'\ntable = 'cookies'\nall_rows = true\nset = { is_old = '(SELECT count(*) FROM crumbs)' }";
    let Tenants { database, project } = Tenants::new(&Servers::shared(), StoreKind::Folder, 2, "", job)?;
    database.execute("DELETE FROM t2_orders.crumbs WHERE id > 7")?;

    assert_eq!(project.run().report()?.rows, 20);

    assert_eq!(database.count("t1_orders.cookies WHERE is_old = 10")?, 10);
    assert_eq!(database.count("t2_orders.cookies WHERE is_old = 7")?, 10);
    Ok(())
}

#[test]
fn a_copy_from_a_stale_replica_deletes_only_what_the_primary_has_unchanged() -> Result<()> {
    let servers = Servers::private(&["postgres", "postgres-replica"])?;
    let url = servers.export("DRUMLIN_TEST_POSTGRES_REPLICA_URL")?;
    let (lobby, project) =
        (Database::on(&servers, Engine::Postgres)?, Project::empty(&servers, StoreKind::Folder)?);
    let database = lobby.sibling("cookies_1".to_owned())?;
    database.execute(&cookies("", 1, 10))?;
    let mut replica = wait_for("the replica to catch up", || {
        let replica =
            Connection::open(Engine::Postgres, url.parse::<url::Url>()?.join("cookies_1")?.as_str());
        Ok(replica.ok().and_then(|mut replica| (replica.count("crumbs").ok()? == 10).then_some(replica)))
    })?;
    replica.execute("SELECT pg_wal_replay_pause()")?;
    database.execute("UPDATE cookies SET is_old = 0 WHERE id = 1; DELETE FROM crumbs WHERE id = 3")?;
    let connection = format!(
        "databases = 'cookies_*'\ncopy_from_replica = true\nmax_replica_lag = 'off'
         shards.east = {{ url = '{}', replicas = ['{url}'] }}",
        lobby.url
    );
    write_job(&project, &connection, ARCHIVE)?;

    let gate = project.gate("verify.done");
    let run = gate.hold(project.run())?;
    let staged = project.archive()?.folder.join("_drumlin/shards/*/staging/*/*.parquet");
    assert_eq!(
        duckdb(&format!("SELECT count(*) FROM read_parquet('{}', union_by_name = true)", staged.display()))?
            .trim(),
        "10"
    );
    gate.open()?;

    assert_eq!((run.wait()?.report()?.rows, database.count("cookies WHERE id = 1")?), (7, 1));
    assert_eq!(project.archive()?.rows("crumbs", "id")?.len(), 3);
    Ok(())
}

/// `DRUMLIN_TEST_TENANTS=1000` runs it at full size, with histories of the usual length.
#[test]
fn many_tenants_stay_within_temporals_limits() -> Result<()> {
    let count = std::env::var("DRUMLIN_TEST_TENANTS").ok().map(|count| count.parse()).transpose()?;
    let servers = if count.is_some() { Servers::shared() } else { Servers::with_short_histories()? };
    let count = count.unwrap_or(8);
    let Tenants { database: _database, project } =
        Tenants::new(&servers, StoreKind::Folder, count, "", PURGE)?;
    let mut worker = project.drumlin("worker").spawn()?;

    project.detach(&mut worker)?;
    for done in (0..count).step_by(20) {
        wait_for("more tenants", || Ok((project.status()?.rows > u64::from(done) * 10).then_some(())))?;
    }

    let report = project.wait_until(&[State::Done])?;
    assert_eq!(report.rows, u64::from(count) * 10);
    let histories = project.histories()?;
    let events = histories.iter().map(|history| history.events.len()).max().unwrap_or_default();
    let bytes = histories.iter().map(Message::encoded_len).max().unwrap_or_default();
    println!(
        "{} histories of up to {events} events and {bytes} bytes, in {} s",
        histories.len(),
        report.seconds
    );
    assert!(histories.len() > 1 && events < 5_000 && bytes < 10 << 20);
    wait_for("a line for each", || Ok((shard_states(&project)?.len() == count as usize).then_some(())))
}

#[test]
fn a_fleet_that_is_wrongly_written_is_named() -> Result<()> {
    let project = Project::empty(&Servers::shared(), StoreKind::Folder)?;
    let url = Database::new(Engine::Postgres)?.url.join("/postgres")?;
    for (connection, phrase) in [
        ("shards.a = 'x'\ndatabases = 'a'\nschemas = 'b'".to_owned(), "and not both"),
        ("shards.a = { url = 'x', replica = [] }".to_owned(), "replicas"),
        ("shards.'a.b' = 'x'".to_owned(), "letters, digits"),
        ("url = 'x'\nshards.a = 'x'".to_owned(), "its own `url`"),
        ("url = 'x'\ncopy_from_replica = true".to_owned(), "needs `replicas`"),
        (format!("url = '{url}'\ndatabases = 'no_such_*'"), "no server has databases no_such_*"),
    ] {
        write_job(&project, &connection, PURGE)?;
        project.drumlin("plan JOB").exits(2)?.says(&[phrase])?;
    }
    Ok(())
}
