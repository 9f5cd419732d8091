//! A backfill's manners towards an API that is down, busy, shared or locked.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use drumlin_tests::fixtures::bank::{Bank, FETCH};
use drumlin_tests::{Engine, Servers, State, wait_for};

cases!(an_outage_costs_no_row { from_the_start: (0), in_the_middle: (50) });
fn an_outage_costs_no_row(calls_before: usize) -> Result<()> {
    let bank = Bank::new(Engine::Postgres, 600, FETCH)?.with_api_options("rate = \"100/s\"")?;
    bank.api.change(|api| api.is_down = calls_before == 0);
    let run = bank.run().spawn()?;
    bank.api.wait_for_calls(calls_before.max(1))?;
    bank.api.change(|api| api.is_down = true);

    wait_for("the status to show the outage", || {
        Ok(bank.drumlin("status JOB").output()?.stdout.contains("down").then_some(()))
    })?;
    let noticed = bank.api.calls().len();
    bank.api.wait_for_more_calls(3)?;
    let probes = bank.api.calls().split_off(noticed);
    bank.api.change(|api| api.is_down = false);

    assert_eq!(probes.iter().map(|probe| &probe.keys).collect::<HashSet<_>>().len(), probes.len());
    let latency = bank.api.change(|api| api.latency);
    assert!(
        probes.array_windows().all(|[earlier, later]| later.at - earlier.at >= latency),
        "probes overlap: {probes:?}"
    );
    assert_eq!(run.wait()?.report()?.rows, 600);
    bank.check_filled_except(&[])
}

#[test]
fn a_wrong_token_waits_for_a_person() -> Result<()> {
    let bank = Bank::new(Engine::MySql, 300, FETCH)?;

    let refused = bank.run().env("TOKEN", "not-the-token").exits(1)?;

    assert!(refused.stdout.contains("401") && !refused.to_string().contains("not-the-token"), "{refused}");
    assert_eq!((bank.project.status()?.state, bank.rejects()?.total), (State::Waiting, 0));
    assert_eq!(bank.run().report()?.rows, 300);
    bank.check_filled_except(&[])
}

#[test]
fn retry_after_is_obeyed() -> Result<()> {
    const WAIT: Duration = Duration::from_secs(3);
    // So slow that no other call is under way when the 429 arrives.
    let bank = Bank::new(Engine::Sqlite, 2, FETCH)?.with_api_options("rate = \"30/min\"")?;
    bank.api.change(|api| api.retry_after = Some(WAIT));

    bank.run().report()?;

    let calls = bank.api.calls();
    assert_eq!(calls.iter().map(|call| call.status).collect::<Vec<_>>(), [429, 200, 200]);
    assert!(calls[1].at - calls[0].at >= WAIT);
    bank.check_filled_except(&[])
}

#[test]
fn a_rate_set_too_high_is_lowered() -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 400, FETCH)?.with_api_options("rate = \"150/s\"")?;
    bank.api.change(|api| api.limit = (60, Duration::from_secs(1)));

    bank.run().report()?;

    let refused = bank.api.calls().iter().filter(|call| call.status == 429).count();
    assert!(refused < 150, "{refused} calls got a 429");
    bank.check_filled_except(&[])
}

#[test]
fn two_jobs_in_two_processes_share_the_rate() -> Result<()> {
    let bank = Bank::new(Engine::Postgres, 200, FETCH)?.with_api_options("rate = \"50/s\"")?;
    let second = bank.add_second_job(200)?;
    let started = Instant::now();

    let runs = [bank.run().spawn()?, bank.drumlin(&format!("run {second} --yes")).spawn()?];
    for run in runs {
        assert_eq!(run.wait()?.report()?.rows, 200);
    }

    // A slow machine can only make a call later.
    for (call, earlier) in bank.api.calls().iter().zip(0..) {
        assert!(call.at - started >= Duration::from_millis(20) * earlier, "call {earlier} came too soon");
    }
    let jobs: Vec<_> = bank.api.calls().iter().map(|call| call.keys[0].starts_with("txn")).collect();
    assert!(jobs.chunk_by(PartialEq::eq).count() <= 4, "the jobs called at the same time");
    bank.check_filled_except(&[])
}

#[test]
fn a_job_goes_on_when_the_one_that_has_the_turn_is_terminated() -> Result<()> {
    let bank = Bank::new(Engine::Postgres, 100_000, FETCH)?.with_api_options("rate = \"50/s\"")?;
    let second = bank.add_second_job(20)?;
    let _first = bank.run().spawn()?;
    bank.api.wait_for_calls(1)?;
    let waiting = bank.drumlin(&format!("run {second} --yes")).spawn()?;
    wait_for("the second job to queue", || {
        Ok(bank.drumlin(&format!("status {second}")).output()?.stdout.contains("turn").then_some(()))
    })?;

    bank.terminate()?;

    assert_eq!(waiting.wait()?.report()?.rows, 20);
    Ok(())
}

#[test]
fn retry_after_outlasts_a_crash() -> Result<()> {
    // Longer than Temporal takes to give the step to another worker.
    const WAIT: Duration = Duration::from_secs(16);
    let bank = Bank::new(Engine::Sqlite, 2, FETCH)?.with_api_options("rate = \"30/min\"")?;
    bank.api.change(|api| api.retry_after = Some(WAIT));
    let run = bank.run().spawn()?;
    let quiet_until =
        "SELECT json_extract(detail, '$.quiet_until_ms') / 1000 - unixepoch() > 5 FROM drumlin_ledger";
    wait_for("the wait to be saved", || {
        Ok(bank
            .database
            .count(&format!("drumlin_ledger WHERE ({quiet_until} WHERE segment = 'walk')"))
            .ok()
            .filter(|rows| *rows > 0))
    })?;

    run.kill()?;
    bank.run().report()?;

    let calls = bank.api.calls();
    assert!(calls[0].status == 429 && calls[1].at - calls[0].at >= WAIT, "{calls:?}");
    bank.check_filled_except(&[])
}

#[test]
fn calls_stop_while_temporal_is_out_of_reach_and_a_sample_waits_its_turn() -> Result<()> {
    let servers = Servers::private(&["temporal"])?;
    let bank = Bank::on(&servers, Engine::Postgres, 100_000, FETCH)?.with_api_options("rate = \"20/s\"")?;
    let mut run = bank.run().spawn()?;
    bank.api.wait_for_calls(1)?;
    bank.drumlin("plan JOB --sample 1").exits(1)?.says(&["pause it first"])?;

    servers.kill("temporal")?;
    wait_for("the calls to stop", || {
        let before = bank.api.calls().len();
        std::thread::sleep(Duration::from_secs(2));
        Ok((bank.api.calls().len() == before).then_some(()))
    })?;

    servers.start("temporal")?;
    bank.api.wait_for_more_calls(5)?;
    run.ensure_running()
}
