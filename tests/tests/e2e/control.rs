//! A person steers a run: status, pause, resume, cancel, Ctrl-C and a corrected job.

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, Gate, Outcome, Process, Project, State, StoreKind};

/// Starts a run that a worker carries, and holds it at a failpoint.
fn hold_on_a_worker(project: &Project, failpoint: &str) -> Result<(Process, Gate)> {
    let gate = project.gate(failpoint);
    let mut worker = project.drumlin("worker").failpoints(&gate).spawn()?;
    project.detach(&mut worker)?;
    gate.wait_for(&mut worker)?;
    Ok((worker, gate))
}

/// Presses Ctrl-C before anything is deleted.
fn interrupt_a_run(project: &Project) -> Result<Outcome> {
    let gate = project.gate("verify.done");
    let run = gate.hold(project.run().plain())?;
    run.press_ctrl_c()?;
    project.wait_until(&[State::Pausing, State::Paused])?;
    gate.open()?;
    run.wait()?.exits(130)
}

#[test]
fn pause_settles_and_resume_finishes() -> Result<()> {
    let database = shop::database(Engine::Postgres)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    let (_worker, gate) = hold_on_a_worker(&project, "delete.committed")?;
    let running = project.status()?;
    assert_eq!(
        (&running.job, running.action.as_str(), running.state),
        (&project.job, "archive", State::Running)
    );

    let paused = project.drumlin("pause JOB").report()?;
    gate.open()?;
    assert_eq!(paused.state, State::Paused);
    assert!(paused.rows > 0);
    assert_eq!(paused.rows, oracle.check_exactly_once(&project)?.values().sum::<u64>());

    project.drumlin("resume JOB").report()?;
    oracle.check_report(&project.wait_until(&[State::Done])?)?;
    oracle.check_archived(&project)
}

on_every_engine!(cancel_settles_first);
fn cancel_settles_first(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    let (_worker, gate) = hold_on_a_worker(&project, "delete.committed")?;

    let cancelled = project.drumlin("cancel JOB").report()?;
    gate.open()?;

    assert_eq!(cancelled.state, State::Cancelled);
    assert!(cancelled.rows > 0);
    assert_eq!(cancelled.rows, oracle.check_exactly_once(&project)?.values().sum::<u64>());
    project.run().report()?;
    oracle.check_archived(&project)
}

#[test]
fn cancel_settles_a_run_whose_worker_is_gone() -> Result<()> {
    let database = shop::database(Engine::Postgres)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    project.gate("delete.committed").hold(project.run())?.kill()?;

    let cancelled = project.drumlin("cancel JOB").report()?;

    assert_eq!(cancelled.state, State::Cancelled);
    assert_eq!(cancelled.rows, oracle.check_exactly_once(&project)?.values().sum::<u64>());
    Ok(())
}

cases!(ctrl_c_pauses_and_says_how_to_go_on { by_run: ("run JOB --yes"), by_resume: ("resume JOB") });
fn ctrl_c_pauses_and_says_how_to_go_on(go_on: &str) -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    // Embedded, because the interrupt must not take the server down before the run has paused.
    let project = shop::project(&database, StoreKind::Folder)?.with_embedded_temporal();

    let interrupted = interrupt_a_run(&project)?;

    let advice = ["run", "resume"].map(|command| format!("drumlin {command} {}", project.job));
    let said = format!("{}{}", interrupted.stdout, interrupted.stderr);
    assert!(advice.iter().any(|command| said.contains(command)), "no advice from {interrupted}");
    assert_eq!(project.status()?.state, State::Paused);
    oracle.check_report(&project.drumlin(go_on).report()?)?;
    oracle.check_archived(&project)
}

#[test]
fn a_changed_job_is_refused_until_restarted() -> Result<()> {
    const CORRECTED: &str = "2023-10-01";
    let database = shop::database(Engine::MySql)?;
    let (oracle, project) =
        (shop::oracle(&database, CORRECTED)?, shop::project(&database, StoreKind::Folder)?);
    interrupt_a_run(&project)?;
    project.write_job(&shop::job(CORRECTED))?;

    project.run().exits(4)?.says(&[CUTOFF, CORRECTED, "--restart"])?;
    oracle.check_unchanged()?;

    oracle.check_report(&project.drumlin("run JOB --yes --restart").report()?)?;
    oracle.check_archived(&project)
}
