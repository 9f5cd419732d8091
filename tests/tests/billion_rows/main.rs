//! Drives the real workflows through a backfill of months, with steps that only count what they would do.
//! `DRUMLIN_TEST_BACKFILL_ROWS=1000000000` with `--nocapture` prints what the whole billion costs.

mod bill;
#[expect(dead_code, reason = "the macro makes a constant for each step")]
mod stand_ins;

use std::time::Duration;

use anyhow::{Result, anyhow};
use drumlin_proto::{Action, Progress, Run, State};
use drumlin_tests::unique_name;
use drumlin_workflows::{RunWorkflow, TurnWorkflow, api_queue, job_queue};
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, WorkflowStartOptions};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};

use crate::bill::Bill;
use crate::stand_ins::StandIns;

/// Enough for the history to fill, and to be continued.
const ROWS_BY_DEFAULT: u64 = 70_000_000;
/// A workflow that is stuck never fails.
const PATIENCE: Duration = Duration::from_secs(900);

#[tokio::test]
async fn histories_stay_bounded_through_a_day_long_outage() -> Result<()> {
    let rows =
        std::env::var("DRUMLIN_TEST_BACKFILL_ROWS").map_or(Ok(ROWS_BY_DEFAULT), |rows| rows.parse())?;
    let address: url::Url = format!("http://{}", std::env::var("DRUMLIN_TEST_TEMPORAL_ADDRESS")?).parse()?;
    let connection = Connection::connect(ConnectionOptions::new(address).build()).await?;
    let client = Client::new(connection, ClientOptions::new("default").build())?;
    let job = unique_name("job");
    let stand_ins = StandIns::new(rows, &job);

    let progress = tokio::time::timeout(PATIENCE, drive(&client, &job, stand_ins.clone())).await??;

    let bill = Bill::of(&client, &job).await?;
    let elapsed = stand_ins.elapsed();
    println!("{rows} rows in {:.1} days\n{}", elapsed.as_secs_f64() / 86_400.0, bill.itemized(elapsed));
    assert_eq!((progress.state(), progress.tally.unwrap_or_default().total_rows()), (State::Done, rows));
    assert!(bill.continuations > 0);
    assert!(bill.most_events < 2_100 && bill.most_bytes < 1 << 20, "{bill:?}");
    Ok(())
}

async fn drive(client: &Client, job: &str, stand_ins: StandIns) -> Result<Progress> {
    let runtime = Runtime::from_current_tokio(Default::default())?;
    let worker = |options| Worker::new(&runtime, client.clone(), options).map_err(|error| anyhow!("{error}"));
    let steps = WorkerOptions::new(job_queue(job))
        .max_heartbeat_throttle_interval(Duration::from_millis(20))
        .register_workflow::<RunWorkflow>()?
        .register_activities(stand_ins);
    let mut steps = worker(steps.build())?;
    let mut turns = worker(WorkerOptions::new(api_queue(job)).register_workflow::<TurnWorkflow>()?.build())?;

    let run = Run { job: job.to_owned(), action: Action::Backfill.into(), ..Run::default() };
    let run = client
        .start_workflow(RunWorkflow::run, run, WorkflowStartOptions::new(job_queue(job), job).build())
        .await?;
    tokio::select! {
        progress = run.get_result(Default::default()) => Ok(progress?),
        ended = steps.run() => Err(anyhow!("a worker stopped: {ended:?}")),
        ended = turns.run() => Err(anyhow!("a worker stopped: {ended:?}")),
    }
}
