//! Purges that remove rows all at once: a month by its partition, and most of a table by a swap.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drumlin_tests::fixtures::{CUTOFF, Tree};
use drumlin_tests::{Database, Engine};

use crate::contenders::{Contender, DRUMLIN};
use crate::latency::beside_updates;
use crate::purges::purge_by;
use crate::results::quantile;
use crate::{Options, Sample};

pub const NAME: &str = "partition";
pub const SWAP: Contender = Contender::new(DRUMLIN, |database, tree| purge_by("swap", database, tree));
const BY_PARTITION: Contender =
    Contender::new(DRUMLIN, |database, tree| purge_by("partitions", database, tree));

const A_MONTH: u64 = 5_000_000;
/// Of the table's rows, in percent. The rest are what the application updates.
const EXPIRED: u64 = 98;

const HEADING: &str = "\
| Workload | Rows purged | Median | Range | Updates | Longest update |
|---|--:|--:|--:|--:|--:|
";

pub fn measure(options: &Options) -> Result<String> {
    let tree = Tree::flat(options.rows.unwrap_or(A_MONTH) * 100 / EXPIRED).expired_percent(EXPIRED);
    let mut table = HEADING.to_owned();
    for engine in [Engine::Postgres, Engine::MySql] {
        let (name, mut times, mut latencies) = (format!("{NAME}-{}", engine.name()), Vec::new(), Vec::new());
        for round in 1..=options.repeat {
            let (sample, updates) = run(engine, &tree).context(format!("{name}, run {round}"))?;
            eprintln!("{name}, run {round}: {:.2?}", sample.elapsed);
            times.push(sample.elapsed);
            latencies.extend(updates);
        }
        let [shortest, median, longest] = [0.0, 0.5, 1.0].map(|share| quantile(&times, share).as_secs_f64());
        let (rows, updates, blocked) =
            (tree.old_rows(), latencies.len(), quantile(&latencies, 1.0).as_millis());
        table += &format!(
            "| {name} | {rows} | {median:.2} s | {shortest:.2}–{longest:.2} s | {updates} | {blocked} ms |\n"
        );
    }
    Ok(table)
}

fn run(engine: Engine, tree: &Tree) -> Result<(Sample, Vec<Duration>)> {
    let database = Database::new(engine)?;
    tree.fill_partitions(&database, CUTOFF)?;
    database.execute(if engine == Engine::MySql {
        "ANALYZE TABLE events"
    } else {
        "VACUUM (FREEZE, ANALYZE)"
    })?;
    if engine == Engine::Postgres {
        database.execute("CHECKPOINT")?;
    }
    let measured = beside_updates(&database, tree, tree.old_roots() + 1..=tree.roots, &BY_PARTITION)?;
    ensure!(database.leftovers()?.is_empty(), "a table was left behind");
    tree.check_only_young_remain(&database).map(|()| measured)
}
