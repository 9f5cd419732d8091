//! Measures Drumlin beside its peers. `scripts/bench` runs this on a release build, beside its servers.

mod allowance;
mod backfills;
mod capacity;
mod contenders;
mod delay;
mod latency;
mod loader;
mod lookups;
mod plans;
mod purges;
mod restores;
mod results;
mod untuned;
mod wholes;
mod workloads;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::loader::Loader;
use crate::results::Measured;
use crate::workloads::{WORKLOADS, Workload, default_rows};

#[derive(Parser)]
struct Options {
    /// Only the workloads whose names contain one of these, such as `flat` or `tree-mysql`.
    names: Vec<String>,
    /// Rows before the job, in all tables together. By default 1M on MySQL and 8M on PostgreSQL.
    #[arg(long)]
    rows: Option<u64>,
    /// How many runs each median is taken from.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Only the contenders whose names contain this, such as `drumlin`.
    #[arg(long, default_value = "")]
    only: String,
    /// How many daily runs make the archive that `get` reads.
    #[arg(long, default_value_t = 730, value_parser = clap::value_parser!(u64).range(1..=730))]
    days: u64,
}

impl Options {
    fn names(&self, workload: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|part| workload.contains(part))
    }
}

/// One run of one contender.
pub struct Sample {
    pub ended: Instant,
    pub elapsed: Duration,
    pub longest_transaction: Option<Duration>,
    pub peak_memory: Option<u64>,
}

type Measure = fn(&Options) -> Result<String>;

/// The workloads that have a table of their own.
const SPECIAL: [(&str, Measure); 7] = [
    (untuned::NAME, untuned::measure),
    (plans::NAME, plans::measure),
    (wholes::NAME, wholes::measure),
    (latency::NAME, latency::measure),
    (lookups::NAME, lookups::measure),
    (capacity::NAME, |_| capacity::measure()),
    (allowance::NAME, |_| allowance::measure()),
];

fn main() -> Result<()> {
    let options = Options::parse();
    // A name such as `untuned-mysql-uuid` picks lines of that workload's table.
    let named = |name: &str| options.names(name) || options.names.iter().any(|part| part.starts_with(name));
    let chosen: Vec<_> = WORKLOADS.iter().filter(|workload| named(workload.name)).collect();
    let known: Vec<_> =
        WORKLOADS.iter().map(|workload| workload.name).chain(SPECIAL.map(|(name, _)| name)).collect();
    ensure!(known.iter().any(|name| named(name)), "no such workload; there are {}", known.join(", "));

    if !chosen.is_empty() {
        print!("{}", results::HEADING);
    }
    // Each as it ends, so that a later failure loses nothing.
    for workload in chosen {
        print!("{}", results::lines(workload.name, &measure(workload, &options)?));
    }
    for (_, measure) in SPECIAL.into_iter().filter(|(name, _)| named(name)) {
        print!("\n{}", measure(&options)?);
    }
    Ok(())
}

fn measure(workload: &Workload, options: &Options) -> Result<Vec<Measured>> {
    let tree = (workload.tree)(options.rows.unwrap_or(default_rows(workload.engine)));
    let loader = Loader::new(workload.engine, &tree)?;
    let contenders = workload.contenders.iter().filter(|contender| contender.name.contains(&options.only));
    let mut measured: Vec<_> = contenders.map(|contender| Measured::new(contender, &tree)).collect();
    // Taking turns spreads the machine's drift over all contenders.
    for round in 1..=options.repeat {
        for Measured { contender, samples, .. } in &mut measured {
            let title = format!("{}, {}, run {round}", workload.name, contender.name);
            let database = loader.fresh()?;
            let sample = (contender.run)(&database, &tree).context(title.clone())?;
            (workload.check)(&tree, &database).context(title.clone())?;
            eprintln!("{title}: {:.2?}", sample.elapsed);
            samples.push(sample);
        }
    }
    Ok(measured)
}
