//! A server is away, or the store spoils what it is given: nothing is lost, and the run goes on when it can.

use std::fs;

use anyhow::Result;
use drumlin_tests::faults::Workload;
use drumlin_tests::{Engine, Gate, Process, Servers, StoreKind, wait_for};

/// The run has failed a step several times, and is still trying.
fn wait_for_retries(run: &mut Process) -> Result<()> {
    wait_for("a third failed attempt", || {
        run.ensure_running()?;
        Ok((run.stderr()?.matches(r#""step":"delete""#).count() >= 3).then_some(()))
    })
}

fn hold_before_deleting(workload: &Workload) -> Result<(Gate, Process)> {
    let gate = workload.project.gate("verify.done");
    let run = gate.hold(workload.project.run().env("DRUMLIN_LOG", "drumlin=warn"))?;
    Ok((gate, run))
}

cases!(an_outage_never_fails_a_run {
    postgres: (Engine::Postgres, "postgres"),
    mysql: (Engine::MySql, "mysql"),
    store: (Engine::Sqlite, "minio"),
});
fn an_outage_never_fails_a_run(engine: Engine, server: &str) -> Result<()> {
    let servers = Servers::private(&[server])?;
    let workload = Workload::on(&servers, engine, StoreKind::S3, &mut fastrand::Rng::new())?;
    let (gate, mut run) = hold_before_deleting(&workload)?;

    servers.kill(server)?;
    gate.open()?;
    wait_for_retries(&mut run)?;
    servers.start(server)?;

    run.wait()?.report()?;
    workload.check()
}

#[test]
fn a_step_goes_on_while_temporal_is_away() -> Result<()> {
    let servers = Servers::private(&["temporal"])?;
    let workload = Workload::on(&servers, Engine::Postgres, StoreKind::Folder, &mut fastrand::Rng::new())?;
    let (marked, deleted) = (workload.project.gate("delete.marked"), workload.project.gate("delete.done"));
    let mut run = marked.hold_with(&deleted, workload.project.run())?;

    servers.kill("temporal")?;
    marked.open()?;
    deleted.wait_for(&mut run)?;
    deleted.open()?;
    servers.start("temporal")?;

    assert_eq!(run.wait()?.report()?.rows, workload.findings()?.archived);
    workload.check()
}

cases!(a_read_only_server_is_waited_out {
    postgres: (Engine::Postgres, "ALTER DATABASE {name} SET default_transaction_read_only"),
    mysql: (Engine::MySql, "SET GLOBAL super_read_only"),
});
fn a_read_only_server_is_waited_out(engine: Engine, setting: &str) -> Result<()> {
    let servers = Servers::private(&[engine.name()])?;
    let workload = Workload::on(&servers, engine, StoreKind::Folder, &mut fastrand::Rng::new())?;
    let (gate, mut run) = hold_before_deleting(&workload)?;
    let (mut admin, setting) =
        (workload.database.connect()?, setting.replace("{name}", &workload.database.name));

    admin.execute(&format!("{setting} = on"))?;
    gate.open()?;
    wait_for_retries(&mut run)?;
    admin.execute(&format!("{setting} = off"))?;

    run.wait()?.report()?;
    workload.check()
}

cases!(a_spoiled_object_is_written_again {
    // The first three writes are the command's probe of the store, and the archive's owner.
    corrupt_file: ("store.given=3+1*corrupt"),
    truncated_file: ("store.given=3+1*truncate"),
    draft: ("store.given=6+1*corrupt"),
    mark: ("store.given=7+1*truncate"),
    manifest: ("store.given=8+2*corrupt"),
    manifest_whose_answer_is_lost: ("store.given=8+1*corrupt;store.created=8+1*error"),
});
fn a_spoiled_object_is_written_again(failpoints: &str) -> Result<()> {
    let workload = Workload::new(Engine::Sqlite)?;

    workload.project.run().failpoints(failpoints).output()?.says(&["failpoint store.given"])?.report()?;

    workload.check()
}

cases!(the_store_spoils_an_object_while_no_worker_runs {
    verified_file: ("delete.marked", "parquet"),
    mark: ("delete.marked", "deleting.json"),
    manifest: ("settle.sealed", ".0.json"),
});
fn the_store_spoils_an_object_while_no_worker_runs(killed_at: &str, ending: &str) -> Result<()> {
    let workload = Workload::new(Engine::Sqlite)?;
    workload.project.gate(killed_at).hold(workload.project.run())?.kill()?;

    let mut files = workload.project.archive()?.files("_drumlin").into_iter();
    fs::write(files.find(|file| file.to_string_lossy().ends_with(ending)).expect("such a file"), "{")?;

    workload.project.run().report()?;
    workload.check()
}

#[test]
fn nothing_is_deleted_while_the_store_spoils_everything() -> Result<()> {
    let workload = Workload::new(Engine::Postgres)?;
    let before = workload.database.snapshot()?;

    workload.project.run().failpoints("store.given=3+corrupt").exits(3)?;

    workload.database.snapshot()?.ensure_equals(&before)?;
    workload.project.run().report()?;
    workload.check()
}
