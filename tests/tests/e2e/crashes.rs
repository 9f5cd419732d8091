//! After `kill -9`, the same command finishes with each row exactly once.

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, StoreKind};

cases!(run_is_killed {
    while_copying: (Engine::Sqlite, "copy.read"),
    after_verifying: (Engine::MySql, "verify.done"),
    after_a_commit: (Engine::Postgres, "delete.committed"),
    while_settling: (Engine::Postgres, "settle.sealed"),
});
fn run_is_killed(engine: Engine, failpoint: &str) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::S3)?);

    project.gate(failpoint).hold(project.run())?.kill()?;

    oracle.round_trip(&project).map(drop)
}

on_every_engine!(run_and_embedded_server_are_killed);
fn run_and_embedded_server_are_killed(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    let project = shop::project(&database, StoreKind::Folder)?.with_embedded_temporal();
    let run = project.gate("delete.committed").hold(project.run())?;

    project.kill_embedded_server()?;
    run.kill()?;

    oracle.round_trip(&project).map(drop)
}
