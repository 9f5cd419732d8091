//! Archives of other shapes and in other settings than those that have a peer, each beside one plain `DELETE`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drumlin_tests::fixtures::{CUTOFF, Tree};
use drumlin_tests::{Database, Engine, Project, Servers, StoreKind, Verification};
use url::Url;

use crate::contenders::{is_old, time_command, timed};
use crate::delay::delayed;
use crate::loader::Loader;
use crate::results::{megabytes, quantile};
use crate::workloads::default_rows;
use crate::{Options, Sample};

pub const NAME: &str = "untuned";

const HEADING: &str = "\
| Workload | Rows moved | Median | Rows/s | Of the plain case | Of one `DELETE` | Longest transaction | Peak memory |
|---|--:|--:|--:|--:|--:|--:|--:|
";

#[derive(Clone, Copy)]
enum Setting {
    To(StoreKind),
    ToTables,
    /// To S3, by a `drumlin worker` that is already running.
    Worker,
    FarDatabase,
    FarStore,
}

const PLAIN: (&str, Setting) = ("", Setting::To(StoreKind::S3));

struct Shape {
    name: &'static str,
    /// Takes the number of rows of the plain case.
    tree: fn(u64) -> Tree,
    /// Changes the flat table, which is `events`.
    reshape: fn(Engine) -> String,
    settings: &'static [(&'static str, Setting)],
}

const SHAPES: &[Shape] = &[
    Shape {
        settings: &[
            PLAIN,
            ("-worker", Setting::Worker),
            ("-far-database", Setting::FarDatabase),
            ("-far-store", Setting::FarStore),
            ("-to-folder", Setting::To(StoreKind::Folder)),
            ("-to-tables", Setting::ToTables),
            ("-to-mongodb", Setting::To(StoreKind::Mongo)),
        ],
        ..Shape::new("flat", Tree::flat)
    },
    Shape { reshape: uuid_key, ..Shape::new("uuid-key", Tree::flat) },
    Shape { reshape: |engine| keyed_by(engine, "account_id, id"), ..Shape::new("composite-key", Tree::flat) },
    Shape { reshape: hundred_columns, ..Shape::new("100-columns", |rows| Tree::flat(rows / 5)) },
    Shape { reshape: large_values, ..Shape::new("1-mb-values", |rows| Tree::flat(rows / 1000)) },
    Shape { reshape: one_percent, ..Shape::new("1-percent", Tree::flat) },
    Shape {
        settings: &[PLAIN, ("-far-database", Setting::FarDatabase), ("-far-store", Setting::FarStore)],
        ..Shape::new("20-tables", Tree::twenty_tables)
    },
    Shape {
        settings: &[PLAIN, ("-worker", Setting::Worker), ("-far-store", Setting::FarStore)],
        ..Shape::new("tiny", |_| Tree::orders(200))
    },
];

impl Shape {
    const fn new(name: &'static str, tree: fn(u64) -> Tree) -> Self {
        Self { name, tree, reshape: |_| String::new(), settings: &[PLAIN] }
    }
}

fn keyed_by(engine: Engine, key: &str) -> String {
    let old = if engine == Engine::Postgres { "CONSTRAINT events_pkey" } else { "PRIMARY KEY" };
    format!("ALTER TABLE events DROP {old}, ADD PRIMARY KEY ({key})")
}

fn uuid_key(engine: Engine) -> String {
    let typed = if engine == Engine::Postgres { ", ALTER token TYPE uuid USING token::uuid" } else { "" };
    keyed_by(engine, "token") + typed
}

fn hundred_columns(_: Engine) -> String {
    let column = |n: usize| {
        let (kind, value) = [
            ("INT", format!("id * {n} % 1009")),
            ("VARCHAR(20)", format!("substr(token, 1 + {n} % 20, 12)")),
            ("DECIMAL(12, 2)", format!("amount + {n}")),
        ][n % 3]
            .clone();
        (format!("ADD c{n} {kind}"), format!("c{n} = {value}"))
    };
    let (added, set): (Vec<_>, Vec<_>) = (7..100).map(column).unzip();
    format!("ALTER TABLE events {}; UPDATE events SET {}", added.join(", "), set.join(", "))
}

fn large_values(engine: Engine) -> String {
    let mut rng = fastrand::Rng::with_seed(0);
    let text = String::from_iter((0..1_000_000).map(|_| rng.alphanumeric()));
    let kind = if engine == Engine::Postgres { "TEXT" } else { "MEDIUMTEXT" };
    format!("ALTER TABLE events ADD body {kind}; UPDATE events SET body = concat(id, '{text}')")
}

/// The old rows lie all over the table.
fn one_percent(engine: Engine) -> String {
    let age = engine.seconds_after(CUTOFF, "CASE WHEN id % 100 = 0 THEN -id ELSE id END");
    format!("UPDATE events SET created_at = {age}")
}

/// Prints each line as it is known.
pub fn measure(options: &Options) -> Result<String> {
    print!("\n{HEADING}");
    for engine in [Engine::MySql, Engine::Postgres] {
        let mut plain_rate = None;
        for shape in SHAPES {
            let title = |suffix: &str| format!("{NAME}-{}-{}{suffix}", engine.name(), shape.name);
            let chosen = Vec::from_iter(shape.settings.iter().filter(|it| options.names(&title(it.0))));
            if chosen.is_empty() {
                continue;
            }
            let tree = (shape.tree)(options.rows.unwrap_or(default_rows(engine) / 4));
            let loader = Loader::reshaped(engine, &tree, &(shape.reshape)(engine))?;
            let database = loader.fresh()?;
            let mut rows = 0;
            let bare = timed(|| delete(&database, &tree).map(|deleted| rows = deleted).and(Ok(None)))?;
            for (suffix, setting) in chosen {
                let run = |_| archive(&loader.fresh()?, &tree, *setting, rows).context(title(suffix));
                let samples = (0..options.repeat).map(run).collect::<Result<Vec<_>>>()?;
                let median = quantile(&Vec::from_iter(samples.iter().map(|sample| sample.elapsed)), 0.5);
                let rate = rows as f64 / median.as_secs_f64();
                let longest = samples.iter().filter_map(|sample| sample.longest_transaction).max();
                println!(
                    "| {} | {rows} | {:.2} s | {rate:.0} | {:.0}% | {:.0}% | {} ms | {} |",
                    title(suffix),
                    median.as_secs_f64(),
                    100.0 * rate / *plain_rate.get_or_insert(rate),
                    100.0 * bare.elapsed.div_duration_f64(median),
                    longest.unwrap_or_default().as_millis(),
                    samples
                        .iter()
                        .filter_map(|sample| sample.peak_memory)
                        .max()
                        .map_or(String::new(), megabytes),
                );
            }
        }
    }
    Ok(String::new())
}

/// What the shape costs the database itself: one statement for each table. Returns the rows that went.
fn delete(database: &Database, tree: &Tree) -> Result<u64> {
    let mut connection = database.connect()?;
    let children =
        tree.tables[1..].iter().rev().map(|table| (&*table.name, table.keys_of(0..tree.old_roots())));
    let tables = children.chain([(tree.root(), is_old())]);
    tables.map(|(table, old)| connection.execute(&format!("DELETE FROM {table} WHERE {old}"))).sum()
}

fn archive(database: &Database, tree: &Tree, setting: Setting, rows: u64) -> Result<Sample> {
    let store = match setting {
        Setting::To(store) => store,
        Setting::ToTables => StoreKind::Sql(database.engine),
        _ => StoreKind::S3,
    };
    let project = Project::new(database, store, &tree.job())?;
    let run = project.run();
    let sample = match setting {
        Setting::FarDatabase => time_command(
            run.env("SOURCE_URL", delayed(&database.url, Duration::from_millis(1))?.as_str()),
            rows,
        )?,
        Setting::FarStore => {
            let endpoint: Url = Servers::shared().export("AWS_ENDPOINT_URL")?.parse()?;
            time_command(
                run.env("AWS_ENDPOINT_URL", delayed(&endpoint, Duration::from_millis(30))?.as_str()),
                rows,
            )?
        }
        Setting::Worker => {
            let mut worker = project.drumlin("worker").spawn()?;
            worker.wait_to_say("working")?;
            std::thread::sleep(Duration::from_millis(300));
            let sample = time_command(run, rows)?;
            Sample { peak_memory: worker.peak_memory(), ..sample }
        }
        _ => time_command(run, rows)?,
    };
    let verified: Verification =
        project.drumlin("verify JOB --full").without_time_limit().exits(0)?.json()?;
    let left = database.count(&format!("{} WHERE {}", tree.root(), is_old()))?;
    ensure!(verified.rows == rows && left == 0, "kept {} of {rows} rows, and left {left}", verified.rows);
    Ok(sample)
}
