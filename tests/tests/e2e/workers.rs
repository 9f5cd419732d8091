//! Long-lived workers on a Temporal server that someone else started.

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, State, StoreKind, wait_for};

on_both_servers!(a_run_survives_the_loss_of_one_of_two_workers);
fn a_run_survives_the_loss_of_one_of_two_workers(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::S3)?);
    let gates = [project.gate("delete.committed"), project.gate("delete.committed")];
    let workers = gates.iter().map(|gate| project.drumlin("worker").failpoints(gate).spawn());
    let mut workers = workers.collect::<Result<Vec<_>>>()?;
    project.detach(&mut workers[0])?;

    let deleting = wait_for("a worker to delete", || Ok(gates.iter().position(|gate| gate.is_reached())))?;
    workers.remove(deleting).kill()?;
    gates[1 - deleting].open()?;

    oracle.check_report(&project.wait_until(&[State::Done])?)?;
    oracle.check_archived(&project)
}

#[test]
fn detach_without_a_worker_says_how_to_start_one() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    let project = shop::project(&database, StoreKind::Folder)?.with_embedded_temporal();

    let refused = project.drumlin("run JOB --yes --detach").output()?.says(&["drumlin worker"])?;

    assert!(!refused.status.success(), "{refused}");
    oracle.check_unchanged()
}
