//! The Temporal server that commands start and stop by themselves.

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, Project, Servers, State, StoreKind};

#[test]
fn demo_needs_nothing_set_up() -> Result<()> {
    let project = Project::empty(&Servers::shared(), StoreKind::Folder)?.with_embedded_temporal();

    let demo = project.drumlin("demo").plain().exits(0)?;
    assert!(demo.stdout.contains("orders"), "{demo}");

    project.drumlin("demo").exits(0)?.json::<serde_json::Value>().map(drop)
}

#[test]
fn commands_share_the_server_and_the_last_one_stops_it() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    let project = shop::project(&database, StoreKind::Folder)?.with_embedded_temporal();
    let gate = project.gate("verify.done");
    let run = gate.hold(project.run().plain())?;
    let server = project.embedded_server();
    assert!(server.is_some());

    assert_eq!(project.status()?.state, State::Running);
    assert_eq!(project.embedded_server(), server);

    gate.open()?;
    run.wait()?.exits(0)?.says(&["http://"])?;
    project.wait_for_embedded_server_to_end()?;
    oracle.check_report(&project.status()?)
}

#[test]
fn two_runs_started_together_move_each_row_once() -> Result<()> {
    let database = shop::database(Engine::Postgres)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    let project = shop::project(&database, StoreKind::Folder)?.with_embedded_temporal();

    for run in [project.run().spawn()?, project.run().spawn()?] {
        assert_eq!(run.wait()?.report()?.state, State::Done);
    }

    oracle.check_archived(&project)
}

#[test]
fn a_server_left_by_a_killed_run_is_taken_over() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    let project = shop::project(&database, StoreKind::Folder)?.with_embedded_temporal();
    project.gate("delete.committed").hold(project.run())?.kill()?;

    oracle.check_report(&project.run().report()?)?;

    project.wait_for_embedded_server_to_end()?;
    oracle.check_archived(&project)
}
