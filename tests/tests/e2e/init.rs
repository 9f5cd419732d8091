//! `drumlin init` writes a job file that plans as it is, and holds no password.

use std::fs;

use anyhow::Result;
use drumlin_tests::{Database, Engine, Project, Servers, StoreKind};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Written {
    jobs: Vec<String>,
    export: Option<String>,
}

fn folder() -> Result<Project> {
    Project::empty(&Servers::shared(), StoreKind::Folder)
}

/// Each job's table and age, once its plan has passed.
fn planned_jobs(project: &Project, url: &str) -> Result<Vec<String>> {
    let written: Written = project.drumlin(&format!("init {url}")).exits(0)?.json()?;
    let file: toml::Table = fs::read_to_string(project.job_file())?.parse()?;
    let mut jobs = Vec::new();
    for name in &written.jobs {
        let variable = written.export.as_deref().unwrap_or("UNUSED");
        project.drumlin(&format!("plan {name}")).env(variable, url).exits(0)?;
        let settings = ["table", "age_column", "age_unit"].map(|key| file["jobs"][name].get(key)?.as_str());
        jobs.push(settings.into_iter().flatten().collect::<Vec<_>>().join(" by "));
    }
    jobs.sort();
    Ok(jobs)
}

fn suggests_records_and_not_their_parts_or_owners(engine: Engine) -> Result<()> {
    let (database, project) = (Database::new(engine)?, folder()?);
    let (time, old) = (engine.datetime_type(), engine.seconds_after("2020-01-01", "n"));
    let numbers = |count| engine.numbers(count);
    database.execute(&format!(
        "CREATE TABLE regions (id INT PRIMARY KEY, created_at {time});
         CREATE TABLE customers (id INT PRIMARY KEY, created_at {time});
         CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, region_id INT, updated_at {time}, due_on {time},
           shipped_at {time}, created_at {time},
           FOREIGN KEY (customer_id) REFERENCES customers (id), FOREIGN KEY (region_id) REFERENCES regions (id));
         CREATE TABLE items (id INT PRIMARY KEY, order_id INT, created_at {time},
           FOREIGN KEY (order_id) REFERENCES orders (id));
         CREATE TABLE clicks (id INT PRIMARY KEY, response_time INT, logged_at BIGINT);
         CREATE TABLE settings (id INT PRIMARY KEY, updated_at {time});
         CREATE TABLE colours (id INT PRIMARY KEY);
         INSERT INTO regions VALUES (1, '2020-01-01');
         INSERT INTO customers SELECT n, {old} FROM {};
         INSERT INTO orders SELECT n, n % 100 + 1, 1, {old}, {old}, {old}, {old} FROM {};
         INSERT INTO items SELECT n, n % 300 + 1, {old} FROM {};
         INSERT INTO clicks SELECT n, n, 1600000000000 + n FROM {}",
        numbers(100),
        numbers(300),
        numbers(900),
        numbers(500)
    ))?;
    let before = database.snapshot()?;

    let jobs = planned_jobs(&project, database.source_url().as_str())?;

    assert_eq!(jobs, ["clicks by logged_at by milliseconds", "orders by created_at"]);
    let file = fs::read_to_string(project.job_file())?;
    for phrase in
        ["(about 300 rows) with items", "# [jobs.old-settings]", "colours: no column", "customers: "]
    {
        assert!(file.contains(phrase), "expected {phrase} in {file}");
    }
    assert!(database.url.password().is_none_or(|password| !file.contains(password)), "{file}");
    assert_eq!(project.path().read_dir()?.count(), 1);
    database.snapshot()?.ensure_equals(&before)
}
on_every_engine!(suggests_records_and_not_their_parts_or_owners);

#[test]
fn copes_with_odd_tables() -> Result<()> {
    let (database, project) = (Database::new(Engine::Postgres)?, folder()?);
    database.execute(
        "CREATE SCHEMA audit;
         CREATE TABLE audit.log (id INT, at TIMESTAMPTZ) PARTITION BY RANGE (id);
         CREATE TABLE audit.log_1 PARTITION OF audit.log DEFAULT;
         CREATE TABLE \"名\"\"\n[jobs.x]\" (id INT PRIMARY KEY, \"Created\"\"At\" DATE);
         CREATE TABLE \"audit log\" (id INT PRIMARY KEY, day DATE);
         CREATE TABLE watched (id INT PRIMARY KEY, day DATE);
         CREATE RULE keep AS ON DELETE TO watched DO INSTEAD NOTHING;
         CREATE VIEW recent AS SELECT * FROM watched",
    )?;

    let jobs = planned_jobs(&project, database.source_url().as_str())?;

    assert_eq!(jobs, ["audit log by day", "audit.log by at", "名\"\n[jobs.x] by Created\"At"]);
    assert!(fs::read_to_string(project.job_file())?.contains("allow_triggers = [\"keep\"]"));
    Ok(())
}

#[test]
fn keeps_a_password_out_of_the_file_and_the_output() -> Result<()> {
    let (database, project) = (Database::new(Engine::Postgres)?, folder()?);
    database.execute("CREATE TABLE events (id INT PRIMARY KEY, day DATE)")?;
    let (url, password) = (database.url.to_string(), database.url.password().unwrap_or_default());
    let in_query = format!("{}?password={password}", url.replace(&format!(":{password}"), ""));
    let (variable, templated) =
        (format!("{}_URL", database.name.to_uppercase()), url.replace(password, "${SECRET}"));

    for (given, (name, value), written) in [
        (&url, ("SHOP", url.as_str()), "${SHOP}".to_owned()),
        (&url, (&variable, "postgres://another"), format!("${{{variable}_2}}")),
        (&in_query, ("UNUSED", ""), format!("${{{variable}}}")),
        (&templated, ("SECRET", password), templated.clone()),
    ] {
        let outcome = project.drumlin(&format!("init {given}")).env(name, value).plain().exits(0)?;
        let file = fs::read_to_string(project.job_file())?;
        assert!(file.contains(&format!("db = \"{written}\"")), "expected {written} in {file}");
        assert!(![&file, &outcome.stdout, &outcome.stderr].iter().any(|text| text.contains(password)));
        assert_eq!(outcome.stdout.contains(&format!("export {variable}")), written.contains(&variable));
        fs::remove_file(project.job_file())?;
    }
    Ok(())
}

#[test]
fn overwrites_nothing_and_writes_nothing_in_vain() -> Result<()> {
    let (database, project) = (Database::new(Engine::Sqlite)?, folder()?);
    let init = || project.drumlin(&format!("init {}", database.url));
    init().exits(2)?.says(&["no table"])?;
    project.drumlin("init sqlite://missing.db").exits(2)?.says(&["does not exist"])?;
    project.drumlin("init shop").exits(2)?.says(&["postgres://"])?;
    assert_eq!(project.path().read_dir()?.count(), 0);

    database.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, day DATE)")?;
    fs::write(project.job_file(), "mine")?;
    init().exits(2)?.says(&["exists already", "-c"])?;
    assert_eq!(fs::read_to_string(project.job_file())?, "mine");

    fs::copy(database.url.path(), project.path().join("shop.db"))?;
    fs::create_dir(project.path().join("jobs"))?;
    project.drumlin("init shop.db -c jobs/new.toml").exits(0)?;
    let plan: Value = project.drumlin("plan old-events -c jobs/new.toml").exits(0)?.json()?;
    assert!(plan["source"].as_str().is_some_and(|source| source.ends_with("/shop.db")), "{plan}");
    Ok(())
}
