//! Whatever happens to a backfill, `n = n + 1` reaches each row once, and a saved answer is not asked for again.

use anyhow::Result;
use drumlin_tests::fixtures::bank::{Bank, COUNT_UP, FETCH};
use drumlin_tests::{Engine, Signal, State, wait_for};

const ROWS: u64 = 20_000;

on_every_engine!(errors_around_each_commit);
fn errors_around_each_commit(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, ROWS, COUNT_UP)?;
    let errors = "backfill.uncommitted=1*error;backfill.committed=2*error;backfill.verified=1*error";

    let report = bank.run().failpoints(errors).output()?.says(&["failpoint backfill.committed"])?.report()?;

    assert_eq!(report.rows, ROWS);
    bank.check_counted_up_once()
}

cases!(killed {
    before_a_commit: (Engine::MySql, "backfill.uncommitted"),
    after_a_commit: (Engine::Postgres, "backfill.committed"),
    after_verifying: (Engine::Sqlite, "backfill.verified"),
});
fn killed(engine: Engine, failpoint: &str) -> Result<()> {
    let bank = Bank::new(engine, ROWS, COUNT_UP)?;

    bank.project.gate(failpoint).hold(bank.run())?.kill()?;

    assert_eq!(bank.run().report()?.rows, ROWS);
    bank.check_counted_up_once()
}

cases!(a_frozen_worker_wakes_after_another_has_finished {
    postgres: (Engine::Postgres, "backfill.uncommitted"),
    mysql: (Engine::MySql, "backfill.chunk"),
    sqlite: (Engine::Sqlite, "backfill.chunk"),
});
fn a_frozen_worker_wakes_after_another_has_finished(engine: Engine, failpoint: &str) -> Result<()> {
    let bank = Bank::new(engine, ROWS, COUNT_UP)?;
    let gate = bank.project.gate(failpoint);
    let frozen = gate.hold(bank.run())?;
    frozen.signal(Signal::SIGSTOP)?;

    assert_eq!(bank.run().report()?.rows, ROWS);
    gate.open()?;
    frozen.signal(Signal::SIGCONT)?;
    frozen.wait()?;

    bank.check_counted_up_once()
}

on_every_engine!(terminated_and_run_again);
fn terminated_and_run_again(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, ROWS, COUNT_UP)?;
    let gate = bank.project.gate("backfill.committed");
    let first = gate.hold(bank.run())?;
    bank.terminate()?;
    first.wait()?.exits(1)?;
    let done = bank.count("n = 1")?;

    let second = bank.run().report()?;

    assert!(done > 0);
    assert_eq!(done + second.rows, ROWS);
    bank.check_counted_up_once()
}

#[test]
fn terminated_after_the_last_row_and_run_again() -> Result<()> {
    let bank = Bank::new(Engine::Postgres, 100, COUNT_UP)?;
    let first = bank.project.gate("backfill.verified").hold(bank.run())?;
    bank.terminate()?;
    first.wait()?.exits(1)?;

    assert_eq!(bank.run().report()?.rows, 0);

    bank.check_counted_up_once()
}

#[test]
fn cancelled_and_run_again() -> Result<()> {
    let bank = Bank::new(Engine::MySql, ROWS, COUNT_UP)?;
    let first = bank.project.gate("backfill.committed").hold(bank.run())?;

    let cancelled = bank.drumlin("cancel JOB").report()?;
    first.wait()?;

    assert_eq!((cancelled.state, cancelled.rows), (State::Cancelled, bank.count("n = 1")?));
    assert_eq!(cancelled.rows + bank.run().report()?.rows, ROWS);
    bank.check_counted_up_once()
}

#[test]
fn an_unfinished_walk_is_not_taken_up_by_a_changed_job() -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 100, COUNT_UP)?;
    bank.drumlin("run JOB --yes --limit 10").report()?;
    bank.write_job("set = { n = \"n + 2\" }\nall_rows = true")?;

    bank.run().exits(4)?.says(&["--restart"])?;

    assert_eq!(bank.drumlin("run JOB --yes --restart").report()?.rows, 100);
    Ok(())
}

on_every_engine!(saved_answers_outlive_a_kill);
fn saved_answers_outlive_a_kill(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, 200, FETCH)?.with_api_options("rate = \"50/s\"")?;
    bank.project.gate("backfill.chunk").hold(bank.run())?.kill()?;

    assert_eq!(bank.run().report()?.rows, 200);

    let asked = |key: &String| bank.api.calls().iter().filter(|call| call.keys.contains(key)).count();
    assert_eq!(asked(&bank.api.calls()[0].keys[0]), 1);
    bank.check_filled_except(&[])
}

#[test]
fn errors_while_fetching_and_writing() -> Result<()> {
    let bank = Bank::new(Engine::MySql, 600, FETCH)?;
    let errors = "fetch.saved=2*error;backfill.uncommitted=1*error;backfill.committed=1*error";

    assert_eq!(bank.run().failpoints(errors).report()?.rows, 600);

    bank.check_filled_except(&[])
}

#[test]
fn a_paused_run_calls_no_more_and_repeats_nothing() -> Result<()> {
    let bank = Bank::new(Engine::Postgres, 400, FETCH)?.with_api_options("rate = \"20/s\"")?;
    let mut worker = bank.drumlin("worker").spawn()?;
    let run = bank.run().spawn()?;
    bank.api.wait_for_calls(10)?;
    worker.ensure_running()?;

    let paused = bank.drumlin("pause JOB").report()?;
    let calls = bank.api.calls().len();
    assert_eq!((paused.state, paused.rows), (State::Paused, bank.count("utr_number IS NOT NULL")?));
    assert_eq!(bank.project.status()?.state, State::Paused);
    assert_eq!(bank.api.calls().len(), calls);

    drop((run, worker));
    let bank = bank.with_api_options("rate = \"300/s\"")?;
    let _worker = bank.drumlin("worker").spawn()?;
    bank.drumlin("resume JOB").report()?;
    wait_for("every row", || Ok((bank.count("utr_number IS NULL")? == 0).then_some(())))?;
    assert_eq!(bank.project.wait_until(&[State::Done])?.rows, 400);
    assert_eq!(bank.api.calls().len(), 400);
    Ok(())
}

#[test]
fn an_attempt_that_wakes_after_a_cancel_fills_nothing() -> Result<()> {
    let bank = Bank::new(Engine::Postgres, 3_000, COUNT_UP)?;
    // Its third step is the one that writes.
    let mut frozen = bank.run().failpoints("step.begun=2+1*stop").spawn()?;
    frozen.wait_to_say("failpoint step.begun")?;

    bank.drumlin("cancel JOB").report()?;
    frozen.signal(drumlin_tests::Signal::SIGCONT)?;
    frozen.wait()?;

    assert_eq!(bank.database.count("transactions WHERE n > 0")?, 0);
    Ok(())
}
