use std::path::Path;

use anyhow::Result;

use crate::cli::Exit;
use crate::show::Output;

#[derive(clap::Args)]
pub struct Options {}

pub async fn init(_file: &Path, _options: Options, _output: Output) -> Result<Exit> {
    anyhow::bail!("not built yet")
}
