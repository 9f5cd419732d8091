use anyhow::Result;
use drumlin_activities::{Job, adopt_source};
use serde_json::json;

use crate::cli::Exit;
use crate::show::Output;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Gate {
    /// The database that the job now points to is the one that its archive belongs to
    Source,
}

pub async fn approve(job: &Job, Gate::Source: Gate, output: Output) -> Result<Exit> {
    let source = adopt_source(job).await?;
    let text = format!(
        "The archive of `{0}` now belongs to {1}. Go on with `drumlin run {0}`.",
        job.name, source.address
    );
    output.message(&text, &json!({ "job": job.name, "source": source.address }));
    Ok(Exit::Done)
}
