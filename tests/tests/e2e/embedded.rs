//! The Temporal server that commands start and stop by themselves.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, Project, Servers, State, StoreKind, wait_for};
use nix::sys::signal::Signal;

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

#[test]
fn servers_of_several_homes_start_together() -> Result<()> {
    let databases = (0..4).map(|_| shop::database(Engine::Sqlite)).collect::<Result<Vec<_>>>()?;
    let project = |database| Ok(shop::project(database, StoreKind::Folder)?.with_embedded_temporal());
    let projects = databases.iter().map(project).collect::<Result<Vec<_>>>()?;

    for run in projects.iter().map(|project| project.run().spawn()).collect::<Result<Vec<_>>>()? {
        assert_eq!(run.wait()?.report()?.state, State::Done);
    }
    Ok(())
}

#[test]
fn a_server_that_dies_comes_back_although_its_ui_port_is_taken() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let oracle = shop::oracle(&database, CUTOFF)?;
    let project = shop::project(&database, StoreKind::Folder)?.with_embedded_temporal();
    let gate = project.gate("verify.done");
    let mut run = gate.hold(project.run().plain())?;
    run.wait_to_say("http://127.0.0.1:")?;
    let said = run.stderr()?;
    let (_, address) = said.split_once("http://127.0.0.1:").context("no address")?;
    let ui_port: u16 = address.chars().take_while(char::is_ascii_digit).collect::<String>().parse()?;

    run.signal(Signal::SIGSTOP)?;
    project.kill_embedded_server()?;
    let _taken = wait_for("the UI's port", || Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, ui_port)).ok()))?;
    run.signal(Signal::SIGCONT)?;
    gate.open()?;

    run.wait()?.exits(0)?;
    oracle.check_archived(&project)
}
