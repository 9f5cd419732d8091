//! Archives that an earlier Drumlin wrote. `scripts/fixtures` records them.

use std::fs;
use std::process::Command;

use anyhow::Result;
use drumlin_tests::fixtures::format::Sample;
use drumlin_tests::fixtures::recorded;
use drumlin_tests::{Archive, Engine, Verification, dynamo, run_tool};
use serde_json::Value;

#[test]
fn no_fixture_has_changed_or_gone_and_each_is_listed() -> Result<()> {
    let fixtures = Archive::in_folder(recorded(""));
    let list = fixtures.folder.join("SHA256SUMS");

    run_tool(
        Command::new("sha256sum").args(["--check", "--strict"]).arg(&list).current_dir(&fixtures.folder),
    )?;

    let listed = fs::read_to_string(&list)?;
    for file in fixtures.files("").iter().filter(|file| **file != list) {
        let name = file.strip_prefix(&fixtures.folder)?.display();
        assert!(listed.contains(&format!("  ./{name}\n")), "{name} is not listed; run scripts/fixtures");
    }
    Ok(())
}

cases!(format_1_verifies_answers_and_restores {
    postgres: (Sample::Plain(Engine::Postgres), "1"),
    mysql: (Sample::Plain(Engine::MySql), "1"),
    sqlite: (Sample::Plain(Engine::Sqlite), "1"),
    bundled: (Sample::Bundled, "c4ca4238-a0b9-2382-0dcc-509a6f75849b"),
    fleet: (Sample::Fleet, "1 --shard tenant_b"),
});
fn format_1_verifies_answers_and_restores(sample: Sample, key: &str) -> Result<()> {
    let database = sample.database()?;
    let (original, project) = (database.snapshot()?, sample.project(&database)?);
    let get = || project.drumlin(&format!("get JOB {key}")).exits(0)?.json::<Value>();
    let live = get()?;
    sample.copy_into(&project)?;
    let shards: &[_] =
        if let Sample::Fleet = sample { &[Some("tenant_a"), Some("tenant_b")] } else { &[None] };

    let verified: Verification = project.drumlin("verify JOB --full").exits(0)?.json()?;
    for shard in shards {
        let (schema, option) =
            shard.map(|name| (format!("{name}."), format!("--shard {name}"))).unwrap_or_default();
        database.execute(&format!("DELETE FROM {schema}details; DELETE FROM {schema}samples"))?;
        project.drumlin(&format!("approve JOB source {option}")).exits(0)?;
    }
    let archived = get()?;
    let restored = project.drumlin("restore JOB --all --yes").report()?;

    assert_eq!((&archived["found_in"], &archived["record"]), (&"archive".into(), &live["record"]));
    assert_eq!(restored.tables, verified.tables);
    database.snapshot()?.ensure_equals(&original)
}

#[test]
fn format_1_from_dynamodb_verifies_and_restores() -> Result<()> {
    let table = dynamo::fixtures::table_in_archive()?;

    let verified: Verification = table.drumlin("verify JOB --full").exits(0)?.json()?;
    table.drumlin("approve JOB source").exits(0)?;
    let restored = table.drumlin("restore JOB --all --yes").report()?;

    assert_eq!((restored.rows, table.items()?), (verified.rows, table.original.clone()));
    Ok(())
}
