//! What Temporal keeps of a run: enough to go on from, and nothing private.

use anyhow::Result;
use drumlin_tests::faults::{Change, ITEMS, Workload};
use drumlin_tests::fixtures::shop;
use drumlin_tests::{Engine, Servers, State, StoreKind, wait_for};
use prost::Message;
use temporalio_common::protos::temporal::api::enums::v1::EventType;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;

#[test]
fn a_run_continues_as_new_with_its_counts_and_controls() -> Result<()> {
    let servers = Servers::with_short_histories()?;
    let mut workload =
        Workload::on(&servers, Engine::Postgres, StoreKind::Folder, &mut fastrand::Rng::new())?;
    let (copied, second_delete) =
        (workload.project.gate("verify.done"), workload.project.gate("delete.marked"));
    let failpoints = format!("{copied};{}", second_delete.after(1));
    let mut worker = workload.project.drumlin("worker").failpoints(failpoints).spawn()?;
    workload.project.detach(&mut worker)?;
    copied.wait_for(&mut worker)?;
    workload.write(Change::Update((ITEMS, 7)))?;
    copied.open()?;
    second_delete.wait_for(&mut worker)?;
    assert!(workload.project.histories()?.len() > 1);

    let paused = workload.project.drumlin("pause JOB").report()?;
    second_delete.open()?;
    assert_eq!((paused.state, paused.tables["orders"]), (State::Paused, 399));
    worker.kill()?;
    assert_eq!(workload.project.status()?.state, State::Paused);

    assert_eq!(workload.project.run().report()?.rows, workload.findings()?.archived);
    // Until a worker takes it up, a history shows the memo that it began with.
    let last = workload.project.histories()?.pop().expect("a history");
    let Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) = &last.events[0].attributes
    else {
        panic!("a history begins with its start");
    };
    let began_with = as_text(&started.memo.clone().unwrap_or_default());
    assert!(began_with.contains("orders") && began_with.contains("tally"), "{began_with}");
    workload.check()
}

#[test]
fn a_signal_arrives_together_with_the_end_of_a_wait() -> Result<()> {
    let workload = Workload::new(Engine::Postgres)?;
    let (project, mut application) = (&workload.project, workload.database.connect()?);
    application.execute("BEGIN; SELECT 1 FROM orders WHERE id = 5 FOR UPDATE")?;
    let mut worker = project.drumlin("worker").spawn()?;
    project.detach(&mut worker)?;
    let wait_for_event = |kind: EventType| {
        wait_for(kind.as_str_name(), || {
            Ok(project.histories()?[0].events.iter().any(|event| event.event_type() == kind).then_some(()))
        })
    };
    // The wait is the one before a later pass.
    wait_for_event(EventType::TimerStarted)?;
    worker.kill()?;
    wait_for_event(EventType::TimerFired)?;

    assert_eq!(project.drumlin("pause JOB").report()?.state, State::Paused);

    application.execute("COMMIT")?;
    project.run().report()?;
    workload.check()
}

fn as_text(message: &impl Message) -> String {
    String::from_utf8_lossy(&message.encode_to_vec()).into_owned()
}

on_both_servers!(no_password_or_value_is_in_a_history_or_a_log);
fn no_password_or_value_is_in_a_history_or_a_log(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    database.execute("UPDATE notes SET body = concat('private-', id)")?;
    let project = shop::project(&database, StoreKind::S3)?;
    let mut seen = String::new();
    let mut watch = |command: &str, failpoints: &str, code: i32| {
        let command = project.drumlin(command).env("DRUMLIN_LOG", "info,drumlin=trace,sqlx=trace");
        seen += &command.failpoints(failpoints).exits(code)?.to_string();
        seen += &project.histories_as_text()?;
        anyhow::Ok(())
    };

    watch("run JOB --yes", "chunk.uncommitted=1*error", 0)?;
    // The servers quote the value that a constraint refuses.
    database.execute(
        "DELETE FROM notes;
         ALTER TABLE notes ADD COLUMN start VARCHAR(20) GENERATED ALWAYS AS (substr(body, 1, 11)) STORED;
         CREATE UNIQUE INDEX one_start ON notes (start)",
    )?;
    watch("restore JOB --all --yes", "", 0)?;

    assert!(seen.contains("same unique key") && seen.contains("\"tally\""), "the histories were not read");
    for secret in ["private-", "parcel", database.url.password().expect("a password")] {
        assert!(!seen.contains(secret), "{secret} was shown");
    }
    Ok(())
}
