//! Temporal's schedules follow the job file, and their runs go by what was applied.

use anyhow::Result;
use drumlin_tests::fixtures::events::{self, EXPIRED, Events};
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Engine, Process, Project, StoreKind, wait_for};
use serde_json::Value;

/// Returns what became of each schedule.
fn apply(project: &Project, worker: &mut Process) -> Result<Vec<String>> {
    let changes: Vec<Value> = project.once_polled("schedule apply", worker)?.exits(0)?.json()?;
    Ok(changes.iter().filter_map(|change| Some(change["change"].as_str()?.to_owned())).collect())
}

#[test]
fn a_schedule_keeps_three_tables_at_their_retention() -> Result<()> {
    const TABLES: [&str; 3] = ["events", "snapshots", "progress"];
    let job = EXPIRED.replace("table = \"events\"", &format!("tables = {TABLES:?}"));
    let events = Events::new(Engine::Postgres, 500, &format!("{job}\nschedule = \"@every 3s\""))?;
    let Events { project, database } = &events;
    TABLES[1..].iter().try_for_each(|table| events::create_table(database, table, "made", 50))?;
    let expired = || TABLES.iter().map(|table| events.expired_in(table)).sum::<Result<u64>>();
    let cleared = || wait_for("the tables to be purged", || Ok((expired()? == 0).then_some(())));
    let age = || {
        TABLES.iter().try_for_each(|table| {
            database.execute(&format!("INSERT INTO {table} VALUES (1, 1, '', '2020-01-01')")).map(drop)
        })
    };
    project.drumlin("schedule apply").exits(1)?.says(&["drumlin worker"])?;
    let mut worker = project.drumlin("worker").spawn()?;

    assert_eq!(apply(project, &mut worker)?, ["created"]);
    cleared()?;
    age()?;
    cleared()?;
    assert_eq!(apply(project, &mut worker)?, ["unchanged"]);

    database.execute("CREATE TABLE tags (event BIGINT PRIMARY KEY REFERENCES events ON DELETE CASCADE)")?;
    project.wait_for_reason("tags")?;
    age()?;
    assert_eq!(apply(project, &mut worker)?, ["changed"]);
    assert_eq!(expired()?, 3);
    project.drumlin("approve JOB tree").report()?;
    cleared()?;

    let history: Vec<Value> = project.drumlin("history JOB").exits(0)?.json()?;
    assert!(history.iter().any(|run| run["rows"] == 600), "{history:?}");
    events.write_job("", &job)?;
    assert_eq!(apply(project, &mut worker)?, ["removed"]);
    assert_eq!(apply(project, &mut worker)?, [""; 0]);
    Ok(())
}

#[test]
fn a_file_removes_only_its_own_schedules() -> Result<()> {
    let scheduled = format!("{EXPIRED}\nschedule = \"30 2 1 1 *\"\ntime_zone = \"Asia/Kathmandu\"");
    let [ours, theirs] = [(); 2].map(|()| Events::new(Engine::Sqlite, 1, &scheduled));
    let (ours, theirs) = (ours?, theirs?);
    let (mut worker, mut other) =
        (ours.project.drumlin("worker").spawn()?, theirs.project.drumlin("worker").spawn()?);
    apply(&ours.project, &mut worker)?;
    apply(&theirs.project, &mut other)?;
    ours.write_job("", &scheduled.replace("30 2", "61 2"))?;
    ours.project.drumlin("schedule apply").exits(2)?.says(&["61 2 1 1 *"])?;

    std::fs::copy(theirs.project.job_file(), ours.project.job_file())?;
    ours.project.drumlin("schedule apply").exits(4)?.says(&["another source"])?;

    std::fs::write(ours.project.job_file(), "")?;
    wait_for("the schedule to be listed", || {
        Ok((apply(&ours.project, &mut worker)? == ["removed"]).then_some(()))
    })?;

    let status = theirs.project.drumlin("status JOB").plain().exits(0)?;
    assert!(status.stdout.contains("-12-31T20:45:00Z"), "{status}");
    Ok(())
}

#[test]
fn a_restore_pauses_the_schedule() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::Folder)?);
    project.write_job(&format!("{}\nschedule = \"0 0 1 1 *\"", shop::job(CUTOFF)))?;
    let mut worker = project.drumlin("worker").spawn()?;
    apply(&project, &mut worker)?;
    project.run().report()?;
    let status = || anyhow::Ok(project.drumlin("status").plain().exits(0)?.stdout);

    project
        .drumlin("restore JOB --all --yes")
        .exits(0)?
        .says(&["schedule is paused", "drumlin schedule resume"])?;

    oracle.check_unchanged()?;
    apply(&project, &mut worker)?;
    assert!(status()?.contains("paused for a restore"));
    project.drumlin("schedule resume JOB").exits(0)?;
    assert!(status()?.contains("next at"));
    Ok(())
}
