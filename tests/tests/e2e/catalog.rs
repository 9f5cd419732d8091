//! `drumlin catalog`: DuckDB runs what it prints. `scripts/test-trino` does the same with Trino.

#[path = "../../src/bin/trino/cases.rs"]
mod cases;

use anyhow::Result;
use cases::Reader;
use drumlin_tests::{Database, Engine, Project, StoreKind, duckdb};

#[derive(Default)]
struct DuckDb {
    script: String,
}

impl Reader for DuckDb {
    const STORE: StoreKind = StoreKind::Folder;
    const READS_TWINS: bool = true;

    fn load(&mut self, project: &Project) -> Result<()> {
        self.script = project.drumlin("catalog JOB --for duckdb").plain().exits(0)?.stdout;
        Ok(())
    }

    fn table(&self, own: &str, _plain: &str) -> String {
        Engine::Postgres.quote(own)
    }

    fn count(&mut self, from: &str) -> Result<usize> {
        let read = format!("CREATE TABLE found AS FROM {from}; SELECT count(*) FROM found");
        Ok(duckdb(&format!("SET TimeZone = 'UTC'; {}{read}", self.script))?.trim().parse()?)
    }
}

fn reads_odd_types(engine: Engine) -> Result<()> {
    cases::odd_types(&mut DuckDb::default(), engine)
}
on_every_engine!(reads_odd_types);

#[test]
fn reads_odd_names() -> Result<()> {
    cases::odd_names(&mut DuckDb::default())
}

#[test]
fn reads_changed_columns_and_only_the_month_asked_for() -> Result<()> {
    cases::one_month(&mut DuckDb::default())
}

fn orders(store: StoreKind) -> Result<(Database, Project)> {
    let database = Database::new(Engine::Sqlite)?;
    database.execute(
        r#"CREATE TABLE "My Orders" (id INTEGER PRIMARY KEY, made DATE, year INT, "a`b" BLOB);
           INSERT INTO "My Orders" VALUES (1, '1965-05-01', 1, NULL)"#,
    )?;
    let project = Project::new(
        &database,
        store,
        "table = \"My Orders\"\nage_column = \"made\"\nbefore = \"2021-01-01\"",
    )?;
    Ok((database, project))
}

#[test]
fn athena_projects_every_month() -> Result<()> {
    let (_database, project) = orders(StoreKind::S3)?;
    project.run().report()?;

    let script = project.drumlin("catalog JOB --for athena").plain().exits(0)?.stdout;

    let folder = format!("{}/{}/My%20Orders", project.store.url(), project.job);
    for expected in [
        &format!("CREATE EXTERNAL TABLE drumlin_{}.`my_orders` (", project.job),
        "`id` bigint,\n  `made` string,\n  `year` bigint,\n  `a``b` binary,",
        "PARTITIONED BY (drumlin_year int, drumlin_month int)",
        &format!("LOCATION '{folder}/'"),
        "'projection.drumlin_year.range' = '1965,",
        "'projection.drumlin_month.digits' = '2'",
        &format!("'{folder}/drumlin_year=${{drumlin_year}}/drumlin_month=${{drumlin_month}}/'"),
    ] {
        assert!(script.contains(expected), "expected {expected} in {script}");
    }
    Ok(())
}

#[test]
fn says_why_there_is_no_catalog() -> Result<()> {
    let (database, project) = orders(StoreKind::Folder)?;
    project.drumlin("catalog JOB --for duckdb").exits(2)?.says(&["holds no rows", "drumlin run"])?;
    project.drumlin("catalog JOB --for athena").exits(2)?.says(&["only S3", "--for duckdb"])?;

    let file = std::fs::read_to_string(project.job_file())?;
    std::fs::write(project.job_file(), file.replace(&project.store.url(), database.url.as_str()))?;
    project.drumlin("catalog JOB --for trino").exits(2)?.says(&["not a store"])?;
    Ok(())
}
