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

cases!(restore_is_killed {
    before_a_commit: (Engine::MySql, "chunk.uncommitted"),
    after_a_commit: (Engine::Postgres, "restore.committed"),
    after_claiming: (Engine::Sqlite, "ledger.opened"),
    before_removing_files: (Engine::Sqlite, "settle.published"),
});
fn restore_is_killed(engine: Engine, failpoint: &str) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::S3)?);
    let archived = project.run().report()?.rows;

    project.gate(failpoint).hold(project.drumlin("restore JOB --all --yes"))?.kill()?;

    assert_eq!(oracle.restore(&project)?.rows, archived);
    assert!(oracle.check_exactly_once(&project)?.is_empty());
    Ok(())
}

on_every_engine!(a_killed_restore_is_cancelled_with_each_row_in_one_place);
fn a_killed_restore_is_cancelled_with_each_row_in_one_place(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    let archived = project.run().report()?.rows;
    project.gate("restore.committed").hold(project.drumlin("restore JOB --all --yes"))?.kill()?;

    let restored = project.drumlin("cancel JOB").report()?.rows;

    assert!((1..archived).contains(&restored));
    assert_eq!(oracle.check_exactly_once(&project)?.values().sum::<u64>(), archived - restored);
    oracle.restore(&project).map(drop)
}
