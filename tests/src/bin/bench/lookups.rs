//! `drumlin get` from an archive of many daily runs, beside DuckDB over the same files.

use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drumlin_tests::{Database, Engine, Project, State, StoreKind, duckdb, wait_for};
use serde_json::Value;

use crate::Options;
use crate::results::quantile;

pub const NAME: &str = "get";

const ORDERS_A_DAY: u64 = 1_000;
const ITEMS_AN_ORDER: u64 = 3;
const KEYS_A_ROUND: u32 = 3;
const JOB: &str = "table = \"orders\"\nage_column = \"created_at\"\nbefore = \"2026-01-01\"";

const HEADING: &str = "\
| Workload | Key | Drumlin, S3 | Store requests | Drumlin, folder | DuckDB, folder | Drumlin's speed, S3 | Drumlin's speed, folder |
|---|---|--:|--:|--:|--:|--:|--:|
";

struct Keys {
    name: &'static str,
    sql_type: &'static str,
    /// The key for the number `n`. Only even numbers get an order, so that a missing key lies among the others.
    of_n: &'static str,
}

const KEYS: [Keys; 2] = [
    Keys { name: "serial", sql_type: "BIGINT", of_n: "n" },
    Keys { name: "UUID", sql_type: "UUID", of_n: "md5(n::text)::uuid" },
];

struct Shop {
    keys: &'static Keys,
    database: Database,
    project: Project,
    orders: u64,
}

pub fn measure(options: &Options) -> Result<String> {
    let days = options.days;
    let a_day = options.rows.map_or(ORDERS_A_DAY, |rows| (rows / days / (1 + ITEMS_AN_ORDER)).max(1));
    let shops = thread::scope(|scope| {
        let threads = KEYS.each_ref().map(|keys| scope.spawn(move || Shop::archive(keys, days, a_day)));
        threads.map(|thread| thread.join().expect("archiving does not panic"))
    });
    let mut table = HEADING.to_owned();
    for shop in shops {
        let shop = shop?;
        let (mirror, file) =
            (shop.project.archive()?.folder, std::fs::read_to_string(shop.project.job_file())?);
        let folder = mirror.parent().and_then(Path::to_str).context("a job's folder is in a store")?;
        std::fs::write(
            shop.project.path().join("folder.toml"),
            file.replace(&shop.project.store.url(), folder),
        )?;
        for exists in [true, false] {
            table += &shop.look_up(&mirror, exists, options.repeat * KEYS_A_ROUND)?;
        }
    }
    Ok(table)
}

impl Shop {
    /// A real run for each day, which finds that day's orders.
    fn archive(keys: &'static Keys, days: u64, a_day: u64) -> Result<Self> {
        let (Keys { name, sql_type, of_n }, database) = (keys, Database::new(Engine::Postgres)?);
        let mut connection = database.connect()?;
        connection.execute(&format!(
            "CREATE TABLE orders (id {sql_type} PRIMARY KEY, created_at TIMESTAMP NOT NULL, token TEXT NOT NULL);
             CREATE TABLE items (order_id {sql_type} REFERENCES orders, line INT, token TEXT NOT NULL,
               PRIMARY KEY (order_id, line));
             ALTER DATABASE {} SET synchronous_commit = off;
             SET synchronous_commit = off; SET session_replication_role = replica",
            database.name
        ))?;
        let (project, started) = (Project::new(&database, StoreKind::S3, JOB)?, Instant::now());
        let mut worker = project.drumlin("worker").spawn()?;
        for day in 0..days {
            let numbers = format!("generate_series({}, {}, 2) n", 2 * day * a_day, 2 * (day + 1) * a_day - 1);
            connection.execute(&format!(
                "INSERT INTO orders SELECT {of_n}, DATE '2024-01-01' + {day}, md5('order' || n) FROM {numbers};
                 INSERT INTO items SELECT {of_n}, line, md5(line || 'item' || n)
                 FROM {numbers}, generate_series(1, {ITEMS_AN_ORDER}) line"
            ))?;
            // Quicker than a foreground run, which looks at its state only twice a second.
            project.detach(&mut worker)?;
            wait_for("the day's orders to leave", || Ok((connection.count("orders")? == 0).then_some(())))?;
            let report = project.wait_until(&[State::Done])?;
            ensure!(report.rows == a_day * (1 + ITEMS_AN_ORDER), "a day's rows did not move: {report:?}");
            if (day + 1) % 50 == 0 {
                eprintln!("{NAME}, {name} keys: {} runs after {:.0?}", day + 1, started.elapsed());
            }
        }
        Ok(Self { keys, database, project, orders: days * a_day })
    }

    fn look_up(&self, mirror: &Path, exists: bool, count: u32) -> Result<String> {
        let (mut rng, mut connection) = (fastrand::Rng::with_seed(0), self.database.connect()?);
        let (mut times, mut requests) = ([const { Vec::new() }; 3], 0);
        for _ in 0..count {
            let n = 2 * rng.u64(..self.orders) + u64::from(!exists);
            let query =
                format!("SELECT {}, md5('order' || n) FROM (SELECT {n} AS n) numbers", self.keys.of_n);
            let [key, token] = &connection.texts(&query)?[0];
            let check = |printed: &str| {
                ensure!(printed.contains(token) == exists, "for the key {key}: {printed}");
                Ok(())
            };
            for (times, file) in times.iter_mut().zip(["drumlin.toml", "folder.toml"]) {
                let (took, answer) = self.get(key, file)?;
                check(&answer.to_string())?;
                times.push(took);
                requests = requests.max(answer["store_requests"].as_u64().context(answer.to_string())?);
            }
            let [orders, items] = [("orders", "id"), ("items", "order_id")].map(|(table, column)| {
                format!("FROM '{}/{table}/*/*/*.parquet' WHERE {column} = '{key}';", mirror.display())
            });
            let started = Instant::now();
            let printed = duckdb(&(orders + &items))?;
            times[2].push(started.elapsed());
            check(&printed)?;
        }
        let [s3, folder, peer] = times.map(|times| quantile(&times, 0.5).as_secs_f64() * 1e3);
        Ok(format!(
            "| {NAME} | {}{} | {s3:.0} ms | {requests} | {folder:.0} ms | {peer:.0} ms | {:.1}× | {:.1}× |\n",
            self.keys.name,
            if exists { "" } else { ", missing" },
            peer / s3,
            peer / folder
        ))
    }

    fn get(&self, key: &str, file: &str) -> Result<(Duration, Value)> {
        let mut process = self.project.drumlin(&format!("get JOB {key} -c {file}")).spawn()?;
        // `wait` alone looks too seldom for a command this short.
        while !process.has_ended()? {
            sleep(Duration::from_micros(500));
        }
        let outcome = process.wait()?;
        Ok((outcome.elapsed, outcome.json()?))
    }
}
