//! What an operator steers and watches a long run with.

use anyhow::Result;
use drumlin_tests::fixtures::events::{EXPIRED, Events};
use drumlin_tests::{Engine, Project, Servers, Signal, State, run_tool, wait_for};
use serde_json::{Value, json};

/// Each is `pause`, `tune`, `resume` and `cancel`.
const BY_COMMAND: [&str; 4] = ["pause JOB", "tune JOB --rows-per-second 300", "resume JOB", "cancel JOB"];
const BY_TEMPORAL: [&str; 4] = [
    "workflow signal --name pause",
    "workflow signal --name tune --input {\"rows_per_second\":300}",
    "workflow signal --name resume --input {}",
    "workflow cancel",
];

fn give(project: &Project, control: &str) -> Result<()> {
    match control.starts_with("workflow") {
        true => project.temporal(control).map(drop),
        false => project.drumlin(control).exits(0).map(drop),
    }
}

cases!(controls_last_through_new_histories_and_workers {
    by_command: (BY_COMMAND),
    by_temporal: (BY_TEMPORAL)
});
fn controls_last_through_new_histories_and_workers([pause, tune, resume, cancel]: [&str; 4]) -> Result<()> {
    let servers = Servers::with_short_histories()?;
    let events = Events::on(&servers, Engine::Postgres, 200_000, &format!("{EXPIRED}\nrows_per_second = 1"))?;
    let project = &events.project;
    let gone = |least: u64| {
        wait_for("rows to go", || Ok(Some(200_000 - events.expired()?).filter(|gone| *gone >= least)))
    };
    let mut worker = project.drumlin("worker").spawn()?;
    project.detach(&mut worker)?;
    gone(1)?;

    project.temporal("workflow signal --name tune --input \"faster\"")?;
    project.wait_for_summary("Not understood")?;
    give(project, pause)?;
    let paused = project.wait_until(&[State::Paused])?;
    give(project, tune)?;
    project.wait_for_summary("second = 300")?;
    worker.stop()?;
    let _worker = project.drumlin("worker").spawn()?;
    assert_eq!((project.status()?.state, gone(0)?), (State::Paused, paused.rows));
    project.wait_until_listed("paused")?;

    give(project, resume)?;
    gone(paused.rows + 600)?;
    give(project, cancel)?;

    let cancelled = project.wait_until(&[State::Cancelled])?;
    assert_eq!(cancelled.rows, gone(0)?);
    assert!(project.histories()?.len() > 1 && cancelled.rows < 200_000);
    project.wait_until_listed("cancelled")
}

#[test]
fn a_report_outlasts_temporal() -> Result<()> {
    let events = Events::new(Engine::Sqlite, 40, EXPIRED)?;
    events.project.run().report()?;
    events.project.temporal("workflow delete")?;

    wait_for("Temporal to forget the run", || Ok(events.project.histories().is_err().then_some(())))?;

    let status = events.project.status()?;
    assert_eq!((status.state, status.rows), (State::Done, 40));
    assert!(events.project.drumlin("history JOB").plain().exits(0)?.stdout.contains("40 purged"));
    Ok(())
}

#[test]
fn a_worker_shows_its_health_and_drains() -> Result<()> {
    let events = Events::new(Engine::MySql, 20_000, &format!("{EXPIRED}\nwhere = \"body <> ''\""))?;
    let (project, gate) = (&events.project, events.project.gate("purge.committed"));
    let worker =
        project.drumlin("worker --listen 127.0.0.1:0").env("DRUMLIN_LOG", "info,drumlin=trace,sqlx=trace");
    let mut worker = worker.failpoints(gate.after(1)).spawn()?;
    project.detach(&mut worker)?;
    gate.wait_for(&mut worker)?;
    let log = worker.stderr()?;
    let lines = log.lines().filter(|line| !line.starts_with("failpoint")).map(serde_json::from_str::<Value>);
    let lines = lines.collect::<Result<Vec<_>, _>>()?;
    let address = lines.iter().find_map(|line| line["address"].as_str()).expect("an address").to_owned();
    let get = |path: &str| {
        run_tool(std::process::Command::new("curl").args([
            "-s",
            "--noproxy",
            "*",
            &format!("{address}{path}"),
        ]))
    };
    let mut watch = project.drumlin("status --watch").plain().spawn()?;

    assert!(
        lines.iter().any(|line| (&line["job"], &line["step"]) == (&json!(project.job), &json!("discover")))
    );
    assert_eq!(get("/healthz")?, "ok\n");
    let metrics = get("/metrics")?;
    assert!(
        metrics.contains(&format!("drumlin_steps{{drumlin_job=\"{}\",step=\"purge\"}} 1", project.job)),
        "{metrics}"
    );
    assert!(metrics.contains(&format!("drumlin_rows_total{{drumlin_job=\"{}\"}}", project.job)), "{metrics}");
    watch.wait_to_print("running")?;

    worker.signal(Signal::SIGTERM)?;
    wait_for("the worker to drain", || Ok((get("/healthz")? == "draining\n").then_some(())))?;
    gate.open()?;
    let mut seen = worker.wait()?.exits(0)?.to_string();
    assert!(events.expired()? > 0);

    let _next = project.drumlin("worker").spawn()?;
    assert_eq!(project.wait_until(&[State::Done])?.rows, 20_000);
    watch.wait_to_print("done")?;
    seen += &(metrics + &project.histories_as_text()?);
    assert!(
        seen.contains("its worker is stopping") && seen.contains("\"tally\""),
        "the log and histories were not read"
    );
    for secret in ["private-", events.database.url.password().expect("a password")] {
        assert!(!seen.contains(secret), "{secret} was shown");
    }
    Ok(())
}

#[test]
fn completions_know_the_commands() -> Result<()> {
    let project = Project::empty(&Servers::shared(), drumlin_tests::StoreKind::Folder)?;
    let script = project.drumlin("completions bash").plain().exits(0)?.stdout;
    let complete = format!(
        "{script}\nCOMP_WORDS=(drumlin sch) COMP_CWORD=1; _drumlin drumlin sch drumlin; echo $COMPREPLY"
    );

    assert_eq!(run_tool(std::process::Command::new("bash").args(["-c", &complete]))?, "schedule\n");
    Ok(())
}
