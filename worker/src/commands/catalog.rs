use anyhow::Result;
use drumlin_activities::Job;

use crate::cli::Exit;
use crate::show::Output;

#[derive(clap::Args)]
pub struct Options {}

pub async fn catalog(_job: &Job, _options: Options, _output: Output) -> Result<Exit> {
    anyhow::bail!("not built yet")
}
