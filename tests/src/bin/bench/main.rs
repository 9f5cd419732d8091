//! Measures Drumlin beside its peers. `scripts/bench` runs this on a release build, beside its servers.

mod allowance;
mod backfills;
mod contenders;
mod results;
mod workloads;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use drumlin_tests::fixtures::Tree;
use drumlin_tests::{Database, Engine};

use crate::results::Measured;
use crate::workloads::{WORKLOADS, Workload};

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
}

/// One run of one contender.
pub struct Sample {
    pub elapsed: Duration,
    pub longest_transaction: Option<Duration>,
    pub peak_memory: Option<u64>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let named = |name: &str| options.names.is_empty() || options.names.iter().any(|part| name.contains(part));
    let chosen: Vec<_> = WORKLOADS.iter().filter(|workload| named(workload.name)).collect();
    let known: Vec<_> = WORKLOADS.iter().map(|workload| workload.name).chain([allowance::NAME]).collect();
    ensure!(known.iter().any(|name| named(name)), "no such workload; there are {}", known.join(", "));

    let mut table = String::new();
    for workload in chosen {
        table += &results::lines(workload.name, &measure(workload, &options)?);
    }
    if !table.is_empty() {
        println!("{}{table}", results::HEADING);
    }
    if named(allowance::NAME) {
        print!("{}", allowance::measure()?);
    }
    Ok(())
}

fn measure(workload: &Workload, options: &Options) -> Result<Vec<Measured>> {
    let tree = (workload.tree)(options.rows.unwrap_or(workload.default_rows()));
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

/// Gives every run the same start: rows in memory, statistics current, and nothing left to flush.
struct Loader<'a> {
    engine: Engine,
    tree: &'a Tree,
    template: Option<Database>,
}

impl<'a> Loader<'a> {
    fn new(engine: Engine, tree: &'a Tree) -> Result<Self> {
        let mut loader = Self { engine, tree, template: None };
        if engine == Engine::Postgres {
            let template = loader.generate()?;
            template.execute("CREATE EXTENSION pg_prewarm")?;
            template.execute("VACUUM (FREEZE, ANALYZE)")?;
            loader.template = Some(template);
        }
        Ok(loader)
    }

    fn fresh(&self) -> Result<Database> {
        if let Some(template) = &self.template {
            let database = template.copy()?;
            database.execute(
                "SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace",
            )?;
            return Ok(database);
        }
        let database = self.generate()?;
        if self.engine == Engine::MySql {
            let names: Vec<_> = self.tree.tables.iter().map(|table| table.name.as_str()).collect();
            let tables = names.join(", ");
            database.execute(&format!(
                "ANALYZE TABLE {tables}; FLUSH TABLES {tables} FOR EXPORT; UNLOCK TABLES"
            ))?;
        }
        Ok(database)
    }

    fn generate(&self) -> Result<Database> {
        let database = Database::new(self.engine)?;
        self.tree.fill(&database)?;
        Ok(database)
    }
}
