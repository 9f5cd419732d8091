//! Archives that an earlier Drumlin wrote. `scripts/fixtures` records them.

use anyhow::Result;
use drumlin_tests::fixtures::format;
use drumlin_tests::{Engine, Verification, dynamo};

on_every_engine!(format_1_verifies_and_restores);
fn format_1_verifies_and_restores(engine: Engine) -> Result<()> {
    let database = format::database(engine)?;
    let (original, project) = (database.snapshot()?, format::project_with_archive(&database)?);
    database.execute("DELETE FROM details; DELETE FROM samples")?;

    let verified: Verification = project.drumlin("verify JOB --full").exits(0)?.json()?;
    project.drumlin("approve JOB source").exits(0)?;
    let restored = project.drumlin("restore JOB --all --yes").report()?;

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
