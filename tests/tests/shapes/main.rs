//! Odd schemas and values: one test for each file in `tests/scenarios`, and one for each random seed.

mod random;
mod scenario;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use drumlin_tests::{Engine, StoreKind};
use libtest_mimic::{Arguments, Trial};
use walkdir::WalkDir;

/// A range such as `100..200`.
const SEEDS_VARIABLE: &str = "DRUMLIN_TEST_SEEDS";
const USUAL_SEEDS: &str = "0..3";

/// These scenarios also go to archive tables and to MongoDB. With the variable set, all do.
const EVERYWHERE: [&str; 1] = ["values::types"];
const EVERYWHERE_VARIABLE: &str = "DRUMLIN_TEST_EVERY_DESTINATION";

fn main() -> Result<ExitCode> {
    let trials = scenarios()?.into_iter().chain(random_schemas()?).collect();
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn trial(name: String, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}

/// `name.sql` runs on every engine, and `name.postgres.sqlite.sql` on those two.
fn scenarios() -> Result<Vec<Trial>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios");
    let mut trials = Vec::new();
    for entry in WalkDir::new(&folder).min_depth(2).sort_by_file_name() {
        let path = entry?.into_path();
        let stem = path.strip_prefix(&folder)?.with_extension("").display().to_string().replace('/', "::");
        let mut parts = stem.split('.');
        let name = parts.next().unwrap_or_default();
        let engine = |part| Engine::ALL.into_iter().find(|engine| engine.name() == part);
        let named: Vec<_> =
            parts.map(engine).collect::<Option<_>>().context("a file names an unknown engine")?;
        for engine in if named.is_empty() { Engine::ALL.into() } else { named } {
            let stores = [
                ("", StoreKind::Folder),
                ("::tables", StoreKind::Sql(engine)),
                ("::documents", StoreKind::Mongo),
            ];
            let everywhere = EVERYWHERE.contains(&name) || std::env::var_os(EVERYWHERE_VARIABLE).is_some();
            for (suffix, store) in stores.into_iter().take(if everywhere { 3 } else { 1 }) {
                let path = path.clone();
                trials.push(trial(format!("{name}::{}{suffix}", engine.name()), move || {
                    scenario::run(&path, engine, store)
                }));
            }
        }
    }
    Ok(trials)
}

fn random_schemas() -> Result<Vec<Trial>> {
    let seeds = std::env::var(SEEDS_VARIABLE).unwrap_or(USUAL_SEEDS.into());
    let (first, end) = seeds.split_once("..").with_context(|| format!("{SEEDS_VARIABLE} is a range"))?;
    let trials = (first.parse()?..end.parse()?).flat_map(|seed: u64| {
        let name = |engine: Engine| format!("random::seed_{seed}::{}", engine.name());
        Engine::ALL.map(|engine| trial(name(engine), move || random::run(seed, engine)))
    });
    Ok(trials.collect())
}
