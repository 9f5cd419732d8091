//! Makes the recordings in `tests/fixtures` anew.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use drumlin_tests::fixtures::{format, histories};
use drumlin_tests::{Engine, dynamo};

#[derive(Parser)]
struct Options {
    /// All unless given
    only: Option<Recording>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Recording {
    Histories,
    Archives,
    /// Only its histories and its archive
    Dynamodb,
}

fn main() -> Result<()> {
    let Options { only } = Options::parse();
    let wants = |recording| only.is_none_or(|only| only == recording);
    if wants(Recording::Histories) {
        histories::record()?;
    }
    if wants(Recording::Histories) || wants(Recording::Dynamodb) {
        dynamo::fixtures::record_histories()?;
    }
    if wants(Recording::Archives) {
        Engine::ALL.into_iter().try_for_each(format::record)?;
    }
    if wants(Recording::Archives) || wants(Recording::Dynamodb) {
        dynamo::fixtures::record_archive()?;
    }
    Ok(())
}
