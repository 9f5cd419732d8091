use std::time::Duration;

use anyhow::Result;
use drumlin_activities::Job;
use drumlin_proto::{FaultKind, Tuning};

use super::follow::Follower;
use crate::cli::Exit;
use crate::job_file::times::{chunk_time, duration};
use crate::show::{Output, Report};
use crate::temporal::{Signal, Temporal};

#[derive(clap::Args)]
#[group(id = "tuning", required = true, multiple = true)]
pub struct Options {
    /// The most rows to change in a second; 0 for no cap
    #[arg(long, value_name = "N")]
    rows_per_second: Option<u32>,
    /// How long each transaction should take, such as 20ms
    #[arg(long, value_name = "TIME", value_parser = chunk_time)]
    chunk_time: Option<Duration>,
    /// Wait while a replica is further behind than this, such as 30s; or `off`
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    max_replica_lag: Option<u32>,
    /// Wait while the server has more active sessions than this
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_active_sessions: Option<u32>,
    /// On DynamoDB, the most read units to use in a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    read_capacity: Option<u32>,
    /// On DynamoDB, the most write units to use in a second, those of indexes included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    write_capacity: Option<u32>,
}

fn whole_seconds(text: &str) -> Result<u32, String> {
    Ok(if text == "off" { 0 } else { (duration(text)?.as_secs_f64().ceil() as u32).max(1) })
}

pub async fn tune(job: &Job, options: Options, output: Output) -> Result<Exit> {
    let tuning = Tuning {
        rows_per_second: options.rows_per_second,
        chunk_ms: options.chunk_time.map(|time| time.as_millis() as u32),
        max_replica_lag_seconds: options.max_replica_lag,
        max_active_sessions: options.max_active_sessions,
        read_capacity: options.read_capacity,
        write_capacity: options.write_capacity,
    };
    let for_sql = [tuning.chunk_ms, tuning.max_replica_lag_seconds, tuning.max_active_sessions];
    if job.is_on_dynamodb() && for_sql.iter().any(Option::is_some) {
        let cause = "a job on DynamoDB takes only --read-capacity, --write-capacity and --rows-per-second";
        return Err(FaultKind::Usage.because(cause).into());
    }
    let temporal = Temporal::connect().await?;
    let mut follower = Follower::new(job, &temporal).await?;
    follower.open_run().await?;
    output.result(&Report::new(job, Some(&follower.signal(Signal::Tune(tuning)).await?)));
    Ok(Exit::Done)
}
