//! `examples/service`, a crate outside the workspace, hosts Drumlin beside its own workflow.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use drumlin_tests::{Database, Engine, Process, Project, Servers, StoreKind, run_tool, wait_for};
use futures::future::try_join_all;
use serde_json::Value;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, UntypedWorkflow, WorkflowStartOptions,
};
use temporalio_common::data_converters::{PayloadConverter, RawValue};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

struct Service {
    _process: Process,
    project: Project,
    database: Database,
    servers: Servers,
}

/// Import `n` has left `n` rows, for `n` up to 110. The example's names are fixed, so it has its own Temporal.
fn service(engine: Engine) -> Result<Service> {
    let (servers, database) = (Servers::private(&["temporal"])?, Database::new(engine)?);
    database.execute(&format!(
        "CREATE TABLE import_progress (step INT NOT NULL, import_id INT NOT NULL, PRIMARY KEY (step, import_id));
         CREATE INDEX by_import ON import_progress (import_id);
         INSERT INTO import_progress SELECT a.n, b.n FROM (SELECT n FROM {0}) a, (SELECT n FROM {0}) b WHERE a.n <= b.n",
        engine.numbers(110)
    ))?;
    let project = Project::on(&servers, &database, StoreKind::Folder, "")?;
    fs::copy(format!("{EXAMPLES}/service/drumlin.toml"), project.job_file())?;
    Ok(Service { _process: project.program("service").plain().spawn()?, project, database, servers })
}

#[tokio::main(flavor = "current_thread")]
async fn finish_imports(address: &str, imports: impl Iterator<Item = u64>) -> Result<Vec<u64>> {
    let connection =
        Connection::connect(ConnectionOptions::new(format!("http://{address}").parse::<url::Url>()?).build());
    let (client, json) =
        (Client::new(connection.await?, ClientOptions::new("default").build())?, PayloadConverter::default());
    let finish = async |import: u64| {
        let options = WorkflowStartOptions::new("imports", format!("import-{import}")).build();
        let input = RawValue::from_value(&import, &json);
        let started = client.start_workflow(UntypedWorkflow::new("finish_import"), input, options).await?;
        anyhow::Ok(serde_json::from_slice(&started.get_result(Default::default()).await?.payloads[0].data)?)
    };
    try_join_all(imports.map(finish)).await
}

#[test]
fn a_hundred_clean_ups_run_at_once() -> Result<()> {
    let Service { database, servers, project, .. } = &service(Engine::Postgres)?;
    let address = servers.export("DRUMLIN_TEST_TEMPORAL_ADDRESS")?;

    assert_eq!(finish_imports(address, 1..=100)?, Vec::from_iter(1..=100));

    assert_eq!(database.count("import_progress")?, (101..=110).sum::<u64>());
    assert_eq!(database.count("import_progress WHERE import_id <= 100")?, 0);
    assert_eq!(database.count("drumlin_ledger WHERE segment <> 'report'")?, 0);
    assert_eq!(project.drumlin("status import-progress --param import_id=42").report()?.rows, 42);
    Ok(())
}

#[test]
fn python_and_the_command_start_the_services_jobs() -> Result<()> {
    let Service { database, servers, project, .. } = &service(Engine::MySql)?;
    let from_python = |import: &str| {
        let mut python = Command::new("python");
        python.arg(format!("{EXAMPLES}/start.py")).args([
            "imports",
            "import-progress",
            &format!("import_id={import}"),
        ]);
        run_tool(python.env("TEMPORAL_ADDRESS", servers.export("DRUMLIN_TEST_TEMPORAL_ADDRESS")?))
    };
    let uploads = project.path().join("uploads");
    fs::create_dir(&uploads)?;
    for days in 0..700 {
        let age = Duration::from_secs(days * 86_400 + 43_200);
        File::create(uploads.join(days.to_string()))?.set_modified(SystemTime::now() - age)?;
    }

    let progress: Value = serde_json::from_str(&from_python("7")?)?;
    assert_eq!(progress["tally"]["rows"]["import_progress"], "7");
    assert!(from_python("8 or so").expect_err("no number").to_string().contains("does not fit"));
    assert_eq!(project.drumlin("run import-progress --yes --param import_id=9").report()?.rows, 9);
    assert_eq!(database.count("import_progress WHERE import_id BETWEEN 6 AND 10")?, 6 + 8 + 10);

    let left = || anyhow::Ok(fs::read_dir(&uploads)?.count() as u64);
    let input = r#"{"job": "old-uploads", "tuning": {"rows_per_second": 2}}"#;
    project.temporal_with([
        "workflow",
        "start",
        "--type",
        "drumlin.run",
        "-w",
        "drumlin/old-uploads",
        "-t",
        "imports",
        "-i",
        input,
    ])?;
    wait_for("a delete", || Ok((left()? < 700).then_some(())))?;
    assert_eq!(project.drumlin("pause old-uploads").report()?.rows, 700 - left()?);
    project.drumlin("tune old-uploads --rows-per-second 0").report()?;
    assert_eq!(project.drumlin("run old-uploads --yes").report()?.rows, 670);
    assert_eq!(left()?, 30);
    assert!(project.drumlin("schedule apply").exits(0)?.stdout.contains("T03:00:00Z"));
    Ok(())
}
