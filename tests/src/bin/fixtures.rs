//! Makes the recordings in `tests/fixtures` anew.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use drumlin_tests::Engine;
use drumlin_tests::fixtures::{format, histories};

#[derive(Parser)]
struct Options {
    /// Both unless given
    only: Option<Recording>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Recording {
    Histories,
    Archives,
}

fn main() -> Result<()> {
    let Options { only } = Options::parse();
    if only != Some(Recording::Archives) {
        histories::record()?;
    }
    if only != Some(Recording::Histories) {
        Engine::ALL.into_iter().try_for_each(format::record)?;
    }
    Ok(())
}
