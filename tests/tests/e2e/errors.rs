//! A mistake gets one message that names its cause, before anything changes.

use std::fs;

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Database, Engine, Invocation, Outcome, Project, Servers, StoreKind};
use serde::Deserialize;

const FAILED: &[i32] = &[1];
const BAD_USAGE: &[i32] = &[2];
const FAILED_OR_UNSAFE: &[i32] = &[1, 4];

#[derive(Deserialize)]
struct Failure {
    error: String,
    exit_code: i32,
}

fn refused(database: &Database, command: Invocation, codes: &[i32], phrases: &[&str]) -> Result<Outcome> {
    let before = database.snapshot()?;
    let outcome = command.output()?.says(phrases)?;

    let failure: Failure = outcome.json()?;
    assert!(codes.contains(&failure.exit_code), "expected an exit code in {codes:?} from {outcome}");
    assert!(!failure.error.is_empty());
    database.snapshot()?.ensure_equals(&before)?;
    outcome.exits(failure.exit_code)
}

cases!(wrong_job_file {
    misspelt_key: ("age_column", "age_colum", &["age_colum", "age_column", "10"]),
    broken_toml: ("table = \"orders\"", "table = \"orders", &["drumlin.toml", "9"]),
    unknown_connection: ("to = \"lake\"", "to = \"pond\"", &["pond", "lake"]),
    unset_variable: ("SOURCE_URL", "UNSET_URL", &["UNSET_URL"]),
    impossible_date: (CUTOFF, "2024-13-01", &["2024-13-01"]),
    missing_column: ("\"created_at\"", "\"made_at\"", &["made_at", "orders"]),
    no_condition: (&shop::job(CUTOFF), "table = \"orders\"", &["all_rows"]),
});
fn wrong_job_file(right: &str, wrong: &str, phrases: &[&str]) -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let project = shop::project(&database, StoreKind::Folder)?;
    fs::write(project.job_file(), fs::read_to_string(project.job_file())?.replace(right, wrong))?;

    refused(&database, project.run(), BAD_USAGE, phrases)?;

    assert!(project.archive()?.files("").is_empty());
    Ok(())
}

#[test]
fn wrong_command_line() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let project = shop::project(&database, StoreKind::Folder)?;

    refused(&database, project.drumlin("-c absent.toml run JOB --yes"), BAD_USAGE, &["absent.toml"])?;
    refused(&database, project.drumlin("run other --yes"), BAD_USAGE, &["other", &project.job])?;
    refused(&database, project.drumlin("run JOB"), BAD_USAGE, &["--yes"]).map(drop)
}

on_every_engine!(missing_table);
fn missing_table(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let project = Project::new(&database, StoreKind::Folder, "table = \"ordrs\"\nall_rows = true")?;

    refused(&database, project.run(), BAD_USAGE, &["ordrs"]).map(drop)
}

on_both_servers!(bad_password);
fn bad_password(engine: Engine) -> Result<()> {
    const WRONG: &str = "not-the-secret";
    let database = shop::database(engine)?;
    let project = shop::project(&database, StoreKind::Folder)?;
    let run = project.run().env("SOURCE_URL", database.url_as(database.url.username(), WRONG).as_str());

    let outcome = refused(&database, run, FAILED, &["password", "source"])?;

    assert!(!outcome.to_string().contains(WRONG), "{outcome}");
    Ok(())
}

on_both_servers!(missing_grant);
fn missing_grant(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let project = shop::project(&database, StoreKind::Folder)?;
    let run = project.run().env("SOURCE_URL", database.account("SELECT, INSERT, UPDATE")?.as_str());

    refused(&database, run, FAILED_OR_UNSAFE, &["GRANT", "DELETE"])?;

    assert!(project.archive()?.files("").is_empty());
    Ok(())
}

#[test]
fn unreachable_store() -> Result<()> {
    let (servers, database) = (Servers::private(&["minio"])?, shop::database(Engine::Sqlite)?);
    let project = Project::on(&servers, &database, StoreKind::S3, &shop::job(CUTOFF))?;

    servers.kill("minio")?;
    refused(&database, project.run(), FAILED, &["lake"])?;

    servers.start("minio")?;
    shop::oracle(&database, CUTOFF)?.round_trip(&project).map(drop)
}

#[test]
fn wrong_store_key() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let project = shop::project(&database, StoreKind::S3)?;

    refused(&database, project.run().env("AWS_SECRET_ACCESS_KEY", "not-the-secret"), FAILED, &["lake"])
        .map(drop)
}
