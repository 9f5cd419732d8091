//! How long an application's updates take while the older half of their table is archived.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use drumlin_tests::fixtures::Tree;
use drumlin_tests::{Database, Engine};

use crate::contenders::{ARCHIVE, Contender, pt_archiver, timed};
use crate::loader::Loader;
use crate::results::quantile;
use crate::workloads::default_rows;
use crate::{Options, Sample};

pub const NAME: &str = "latency";

const CONNECTIONS: u64 = 2;
const BETWEEN_UPDATES: Duration = Duration::from_millis(5);
const IDLE_FOR: Duration = Duration::from_secs(3);

const IDLE: Contender = Contender::new("idle", |_, _| {
    timed(|| {
        sleep(IDLE_FOR);
        Ok(None)
    })
});
const FOR_UPDATE: Contender = Contender::new("pt-archiver --for-update", |database, tree| {
    pt_archiver(database, tree, &["--for-update"])
});

const HEADING: &str = "\
| Workload | Beside | Took | Updates | Median | 99th percentile | 99.9th | Longest |
|---|---|--:|--:|--:|--:|--:|--:|
";

pub fn measure(options: &Options) -> Result<String> {
    let tree = Tree::flat(options.rows.unwrap_or(default_rows(Engine::MySql)));
    let loader = Loader::new(Engine::MySql, &tree)?;
    let contenders = [IDLE, ARCHIVE, FOR_UPDATE].into_iter().filter(|it| it.name.contains(&options.only));
    let mut measured: Vec<_> = contenders.map(|contender| (contender, Vec::new(), Vec::new())).collect();
    for round in 1..=options.repeat {
        for (contender, times, latencies) in &mut measured {
            let (title, database) = (format!("{NAME}, {}, run {round}", contender.name), loader.fresh()?);
            let (sample, updates) =
                beside_updates(&database, &tree, 1..=tree.roots, contender).context(title.clone())?;
            if contender.name != IDLE.name {
                tree.check_only_young_remain(&database).context(title.clone())?;
            }
            eprintln!("{title}: {:.2?}", quantile(&updates, 0.99));
            times.push(sample.elapsed);
            latencies.extend(updates);
        }
    }
    let line = |(contender, times, latencies): &(Contender, Vec<_>, Vec<_>)| {
        let cells = [0.5, 0.99, 0.999, 1.0]
            .map(|share| format!("{:.1} ms", quantile(latencies, share).as_secs_f64() * 1e3));
        let (name, took, updates) = (contender.name, quantile(times, 0.5), latencies.len());
        format!("| {NAME} | {name} | {:.2} s | {updates} | {} |\n", took.as_secs_f64(), cells.join(" | "))
    };
    Ok(HEADING.to_owned() + &measured.iter().map(line).collect::<String>())
}

/// Only the updates that began while the contender was timed count.
pub fn beside_updates(
    database: &Database,
    tree: &Tree,
    keys: RangeInclusive<u64>,
    contender: &Contender,
) -> Result<(Sample, Vec<Duration>)> {
    let (is_over, keys) = (&AtomicBool::new(false), &keys);
    thread::scope(|scope| {
        let threads: Vec<_> = (0..CONNECTIONS)
            .map(|seed| scope.spawn(move || update(database, tree, keys, seed, is_over)))
            .collect();
        let sample = (contender.run)(database, tree);
        is_over.store(true, Ordering::Relaxed);
        let (sample, mut latencies) = (sample?, Vec::new());
        let window = sample.ended - sample.elapsed..sample.ended;
        for thread in threads {
            let updates = thread.join().expect("updating does not panic")?.into_iter();
            latencies.extend(updates.filter(|(began, _)| window.contains(began)).map(|(_, took)| took));
        }
        Ok((sample, latencies))
    })
}

/// Any of the keys may be chosen, also one that is being archived or has been.
fn update(
    database: &Database,
    tree: &Tree,
    keys: &RangeInclusive<u64>,
    seed: u64,
    is_over: &AtomicBool,
) -> Result<Vec<(Instant, Duration)>> {
    let (mut connection, mut rng, mut updates) =
        (database.connect()?, fastrand::Rng::with_seed(seed), Vec::new());
    while !is_over.load(Ordering::Relaxed) {
        let sql =
            format!("UPDATE {} SET amount = amount + 1 WHERE id = {}", tree.root(), rng.u64(keys.clone()));
        let began = Instant::now();
        connection.execute(&sql)?;
        updates.push((began, began.elapsed()));
        sleep(BETWEEN_UPDATES);
    }
    Ok(updates)
}
