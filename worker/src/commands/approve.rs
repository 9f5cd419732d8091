use anyhow::Result;
use drumlin_activities::{Job, adopt_source};
use drumlin_proto::FaultKind;
use drumlin_workflows::gate;
use serde_json::json;

use super::control;
use crate::cli::Exit;
use crate::show::Output;
use crate::temporal::{Signal, Status};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Gate {
    /// The run may delete more than the job's `max_rows`
    Cap,
    /// The run of a job with `approval = true` may begin to delete
    Delete,
    /// The run may delete from tables that have joined its tree
    Tree,
    /// The database that the job now points to is the one that its archive belongs to
    Source,
    /// The run may spend more than the job's `budget`
    Budget,
    /// TTL may be turned on, though some items would expire sooner than the job says
    Ttl,
    /// The application writes to both tables of a swap
    DualWrites,
    /// The application reads from a swap's new table
    Reads,
    /// Where a swap's tables differ, the new one is right
    Differences,
    /// The application no longer writes to a swap's old table
    OldWrites,
    /// A swap's old table may be deleted; give its name
    Drop,
}

pub async fn approve(job: &Job, gate: Gate, table: Option<String>, output: Output) -> Result<Exit> {
    let drop = gate::drop_of(&table.unwrap_or_default());
    let name = match gate {
        Gate::Cap => gate::CAP,
        Gate::Delete => gate::DELETE,
        Gate::Tree => gate::TREE,
        Gate::Budget => gate::BUDGET,
        Gate::Ttl => gate::TTL,
        Gate::DualWrites => gate::DUAL_WRITES,
        Gate::Reads => gate::READS,
        Gate::Differences => gate::DIFFERENCES,
        Gate::OldWrites => gate::OLD_WRITES,
        Gate::Drop => &drop,
        Gate::Source => return source(job, output).await,
    };
    let waits_there = |Status { progress, .. }: &Status| match progress.gate.as_str() {
        waits_at if waits_at == name => Ok(()),
        "" => Err(FaultKind::Usage.because("the run waits for no approval; see `drumlin status`").into()),
        other => Err(FaultKind::Usage.because(format!("the run waits for `{other}`, not `{name}`")).into()),
    };
    control::go_on(job, Signal::Approve(name.to_owned()), waits_there, output).await
}

async fn source(job: &Job, output: Output) -> Result<Exit> {
    let source = adopt_source(job).await?;
    let text = format!(
        "The archive of `{0}` now belongs to {1}. Go on with `drumlin run {0}`.",
        job.name, source.address
    );
    output.message(&text, &json!({ "job": job.name, "source": source.address }));
    Ok(Exit::Done)
}
