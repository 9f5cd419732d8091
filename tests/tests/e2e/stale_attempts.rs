//! An attempt that is frozen, killed or overtaken harms nothing: the fence, and the create-only store.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use drumlin_tests::faults::{Change, ITEMS, ORDERS, TABLES, Workload};
use drumlin_tests::{Engine, Project, Servers, Signal, State, StoreKind, wait_for};

const SEGMENTS_ROW: &str = "SELECT counter FROM drumlin_ledger WHERE chunk = -1";

fn published(project: &Project) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let archive = project.archive()?;
    let folders = TABLES.iter().map(|table| table.name).chain(["_drumlin/manifests"]);
    folders.flat_map(|folder| archive.files(folder)).map(|file| Ok((file.clone(), fs::read(file)?))).collect()
}

on_both_servers!(a_chunk_holds_its_segment_open_until_it_commits);
fn a_chunk_holds_its_segment_open_until_it_commits(engine: Engine) -> Result<()> {
    let workload = Workload::new(engine)?;
    let (gate, mut closer) = (workload.project.gate("chunk.uncommitted"), workload.database.connect()?);
    let run = gate.hold(workload.project.run())?;

    let refusal = closer.rows(&format!("{SEGMENTS_ROW} FOR UPDATE NOWAIT")).expect_err("the row is locked");
    gate.open()?;

    assert!(refusal.root_cause().to_string().contains("lock"), "{refusal:#}");
    run.wait()?.report()?;
    workload.check()
}

cases!(an_overtaken_run_changes_no_published_file {
    before_uploading: (Engine::Postgres, StoreKind::S3, "ledger.opened"),
    before_marking: (Engine::MySql, StoreKind::Folder, "ledger.raised"),
    between_chunks: (Engine::Sqlite, StoreKind::Folder, "delete.committed"),
    before_sealing: (Engine::Postgres, StoreKind::Folder, "settle.closed"),
    before_sealing_in_s3: (Engine::MySql, StoreKind::S3, "settle.closed"),
    before_publishing: (Engine::Sqlite, StoreKind::S3, "settle.sealed"),
});
fn an_overtaken_run_changes_no_published_file(
    engine: Engine,
    store: StoreKind,
    failpoint: &str,
) -> Result<()> {
    let mut workload = Workload::on(&Servers::shared(), engine, store, &mut fastrand::Rng::new())?;
    let (read, overtaken) = (workload.project.gate("copy.read"), workload.project.gate(failpoint));
    let mut run = read.hold_with(&overtaken, workload.project.run())?;
    // So that settling has a file to write again.
    workload.write(Change::Update((ITEMS, 7)))?;
    read.open()?;
    overtaken.wait_for(&mut run)?;

    workload.rival_run()?.report()?;
    let before = published(&workload.project)?;
    overtaken.open()?;
    run.wait()?.report()?;

    assert!(published(&workload.project)? == before, "the published files changed");
    workload.check()
}

on_both_servers!(a_worker_frozen_with_locks_blocks_nobody_and_wakes_to_do_nothing);
fn a_worker_frozen_with_locks_blocks_nobody_and_wakes_to_do_nothing(engine: Engine) -> Result<()> {
    let mut workload = Workload::new(engine)?;
    let gate = workload.project.gate("chunk.uncommitted");
    let mut frozen = workload.project.drumlin("worker").failpoints(&gate).spawn()?;
    workload.project.detach(&mut frozen)?;
    gate.wait_for(&mut frozen)?;
    frozen.signal(Signal::SIGSTOP)?;

    workload.write(Change::Update((ORDERS, 0)))?;
    let other = workload.project.drumlin("worker").spawn()?;
    workload.project.wait_until(&[State::Done])?;
    let before = published(&workload.project)?;
    other.kill()?;
    gate.open()?;
    frozen.signal(Signal::SIGCONT)?;
    // Once it has carried another run, it has had time for whatever it had left to do.
    workload.project.detach(&mut frozen)?;
    workload.project.wait_until(&[State::Done])?;

    assert!(published(&workload.project)? == before, "the published files changed");
    workload.check()
}

cases!(a_killed_run_leaves_no_strays {
    // The first three writes are the command's probe of the store, and the archive's owner.
    during_an_upload: (Engine::Postgres, "store.created=4+abort"),
    before_its_commit: (Engine::MySql, "chunk.uncommitted=abort"),
    before_reporting_its_deletes: (Engine::Sqlite, "delete.done=abort"),
    before_pruning: (Engine::MySql, "settle.cleared=abort"),
});
fn a_killed_run_leaves_no_strays(engine: Engine, failpoint: &str) -> Result<()> {
    let workload = Workload::new(engine)?;
    workload.project.run().failpoints(failpoint).output()?.says(&[": abort"])?;

    let report = workload.project.run().report()?;

    assert_eq!(report.rows, workload.findings()?.archived);
    workload.check()
}

cases!(a_retry_waits_for_a_dead_workers_transaction {
    postgres: (
        Engine::Postgres,
        "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    ),
    mysql: (
        Engine::MySql,
        "performance_schema.processlist WHERE db = database() AND info LIKE 'UPDATE%chunk = -1%'"
    ),
});
fn a_retry_waits_for_a_dead_workers_transaction(engine: Engine, waiting: &str) -> Result<()> {
    let workload = Workload::new(engine)?;
    workload.project.gate("delete.marked").hold(workload.project.run())?.kill()?;
    // Stands in for a chunk whose statement the server is still running.
    let (mut orphan, mut observer) = (workload.database.connect()?, workload.database.connect()?);
    orphan.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
    orphan.execute(&format!("BEGIN; {SEGMENTS_ROW} FOR SHARE; DELETE FROM parts"))?;

    let run = workload.project.run().spawn()?;
    wait_for("the retry to wait", || Ok((observer.count(waiting)? > 0).then_some(())))?;
    orphan.execute("ROLLBACK")?;

    run.wait()?.report()?;
    workload.check()
}

on_every_engine!(a_second_job_waits_for_the_tables);
fn a_second_job_waits_for_the_tables(engine: Engine) -> Result<()> {
    let workload = Workload::new(engine)?;
    let other = Project::new(&workload.database, StoreKind::Folder, "table = \"orders\"\nall_rows = true")?;
    let gate = workload.project.gate("verify.done");
    let first = gate.hold(workload.project.run())?;
    workload
        .database
        .execute("UPDATE drumlin_ledger SET counter = counter + 600 WHERE owner LIKE 'table:%'")?;

    let second = other.run().env("DRUMLIN_LOG", "drumlin=warn").spawn()?;
    let waits = format!("waiting for another run, of job `{}`", workload.project.job);
    wait_for("the second job to wait", || Ok(second.stderr()?.contains(&waits).then_some(())))?;
    gate.open()?;

    first.wait()?.report()?;
    assert_eq!(second.wait()?.report()?.rows, 0);
    workload.check()
}
