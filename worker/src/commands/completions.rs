use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::cli::{Cli, Exit};
use crate::show::Output;

pub fn completions(shell: Shell, output: Output) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "drumlin", &mut script);
    let script = String::from_utf8(script)?;
    output.message(&script, &json!({ "script": script }));
    Ok(Exit::Done)
}
