//! Archives under faults and live writes, and prints what was done and what was damaged.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use drumlin_tests::Engine;
use drumlin_tests::faults::{Campaign, Destination, Scope, Strategy};

const FAULTS_A_LINE: u64 = 50;

#[derive(Parser)]
struct Options {
    /// Stop once this many faults have taken effect
    #[arg(long, default_value_t = 1_000)]
    faults: u64,
    /// Random unless given
    #[arg(long)]
    seed: Option<u64>,
    /// postgres, mysql or sqlite; may be repeated. All that have the strategy unless given
    #[arg(long, value_parser = engine)]
    engine: Vec<Engine>,
    /// Jobs at once, for each engine
    #[arg(long, default_value_t = 3)]
    jobs: usize,
    #[arg(long, value_enum, default_value_t)]
    to: Destination,
    #[arg(long, value_enum, default_value_t)]
    strategy: Strategy,
    /// Restore after each run: all, an age or a key
    #[arg(long)]
    restore: bool,
}

fn engine(name: &str) -> Result<Engine, &'static str> {
    Engine::ALL.into_iter().find(|engine| engine.name() == name).ok_or("no such engine")
}

fn main() -> Result<ExitCode> {
    let Options { faults, seed, engine, jobs, to, strategy, restore } = Options::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let engines = if engine.is_empty() { strategy.engines() } else { engine };
    println!("Seed: {seed}");

    let (started, mut shown) = (Instant::now(), 0);
    let scope = Scope { destination: to, strategy, restores: restore, lookups: true };
    let figures = Campaign { faults, seed, engines, jobs_an_engine: jobs }.run_with(scope, |figures| {
        if figures.total_faults() >= shown + FAULTS_A_LINE {
            shown += FAULTS_A_LINE;
            eprint!("{shown} faults after {:.0?}\n{}", started.elapsed(), figures.findings);
        }
    })?;

    println!("{figures}Took: {:.0?}", started.elapsed());
    Ok(if figures.findings.damage.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
