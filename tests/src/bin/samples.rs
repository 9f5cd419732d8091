//! Archives three public sample databases to each kind of destination, looks records up, and restores them.
//! `scripts/samples` runs this beside its servers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use drumlin_tests::{Database, Engine, Oracle, Project, Report, Selection, StoreKind};
use serde_json::Value;

const KEYS_LOOKED_UP: usize = 12;

#[derive(Parser)]
struct Options {
    /// The folder that holds chinook, sakila-mysql and pagila-postgres.
    folder: PathBuf,
    /// Only the samples whose names contain this.
    #[arg(default_value = "")]
    filter: String,
}

struct Sample {
    name: String,
    engine: Engine,
    files: Vec<String>,
    /// The name that the files give their database.
    database_name: &'static str,
    job: String,
    /// The roots that match the job, whether they leave or stay, as the end of a query.
    matching: String,
    /// The root's key, by which its child refers to it too.
    key: &'static str,
    /// The table that follows, and its key.
    child: Option<(&'static str, &'static str)>,
    selections: Vec<Selection>,
}

impl Sample {
    fn root(&self) -> &str {
        self.matching.split(' ').next().unwrap_or_default()
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let samples =
        Engine::ALL.map(chinook).into_iter().chain([sakila_holding(), sakila_following(), pagila()]);
    let mut code = ExitCode::SUCCESS;
    for mut sample in samples.filter(|sample| sample.name.contains(&options.filter)) {
        let database = load(&sample, &options.folder)?;
        let oracle = Oracle::new(&database, std::mem::take(&mut sample.selections))?;
        let stores =
            [("S3", StoreKind::S3), ("tables", StoreKind::Sql(sample.engine)), ("MongoDB", StoreKind::Mongo)];
        for (place, store) in stores {
            let title = format!("{} to {place}", sample.name);
            match round_trip(&sample, &database, &oracle, store) {
                Ok(report) => {
                    println!("{title}: ok, moved {:?}, and {} stayed", report.tables, report.roots_stayed())
                }
                Err(error) => {
                    println!("{title}: FAILED: {error:#}");
                    code = ExitCode::FAILURE;
                    // The next would start from what this one left.
                    break;
                }
            }
        }
    }
    Ok(code)
}

fn load(sample: &Sample, folder: &Path) -> Result<Database> {
    let database = Database::new(sample.engine)?;
    for file in &sample.files {
        let path = folder.join(file);
        let script =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        database.run_script(&redirect(&script, sample.database_name))?;
    }
    Ok(database)
}

fn round_trip(sample: &Sample, database: &Database, oracle: &Oracle, store: StoreKind) -> Result<Report> {
    let project = Project::new(database, store, &sample.job)?;
    let held = database.count(&sample.matching)? - oracle.leaving().get(sample.root()).unwrap_or(&0);
    let records = live_records(sample, database, &project)?;
    let look_up = || check_records(sample, database, &project, &records);

    let report = project.run().report()?;
    oracle.check_report(&report)?;
    oracle.check_archived(&project)?;
    ensure!(report.roots_stayed() == held, "expected {held} roots to stay: {report:?}");

    let archived = look_up()?;
    ensure!(archived.is_empty() == oracle.leaving().is_empty(), "no archived record was looked up");
    if let Some(key) = archived.first() {
        project.drumlin(&format!("restore JOB --key {key} --yes")).report()?;
        oracle.check_exactly_once(&project)?;
        ensure!(look_up()? == archived[1..], "a restore of {key} did not bring back that record alone");
    }
    oracle.restore(&project)?;
    ensure!(oracle.check_exactly_once(&project)?.is_empty(), "restored rows are still in the archive");
    look_up().map(|_| report)
}

/// What `get` gives before anything has moved, for keys spread over the table. SQL confirms their children.
fn live_records(sample: &Sample, database: &Database, project: &Project) -> Result<Vec<(String, Value)>> {
    let (mut connection, key_column) = (database.connect()?, sample.key);
    let keys =
        connection.texts::<1>(&format!("SELECT {key_column} FROM {} ORDER BY 1", sample.root()))?.concat();
    let record = |key: &String| {
        let record = get(project, key)?["record"].take();
        ensure!(record[key_column] == key.parse::<u64>()?, "get {key} gave {record}");
        if let Some((child, child_key)) = sample.child {
            let query = format!("SELECT {child_key} FROM {child} WHERE {key_column} = {key}");
            let expected = BTreeSet::from_iter(connection.texts::<1>(&query)?.concat());
            let found = record[child].as_array().into_iter().flatten().map(|row| row[child_key].to_string());
            ensure!(found.collect::<BTreeSet<_>>() == expected, "expected {child} {expected:?} in {record}");
        }
        Ok((key.clone(), record))
    };
    keys.iter().step_by(keys.len().div_ceil(KEYS_LOOKED_UP)).map(record).collect()
}

/// Each record must be as it was, and be found where SQL says that it is. Returns the keys of those archived.
fn check_records(
    sample: &Sample,
    database: &Database,
    project: &Project,
    records: &[(String, Value)],
) -> Result<Vec<String>> {
    let mut archived = Vec::new();
    for (key, record) in records {
        let is_live = database.count(&format!("{} WHERE {} = {key}", sample.root(), sample.key))? == 1;
        let (answer, place) = (get(project, key)?, if is_live { "source" } else { "archive" });
        ensure!(
            answer["found_in"] == place && answer["record"] == *record,
            "expected {record} in the {place}: {answer}"
        );
        archived.extend((!is_live).then(|| key.clone()));
    }
    let missing: Value = project.drumlin("get JOB 0").exits(1)?.json()?;
    ensure!(missing.get("found_in") == Some(&Value::Null), "found a key that never was: {missing}");
    Ok(archived)
}

fn get(project: &Project, key: &str) -> Result<Value> {
    project.drumlin(&format!("get JOB {key}")).exits(0)?.json()
}

/// Keeps a script in the current database, though it was written to make one of its own.
fn redirect(script: &str, database_name: &str) -> String {
    let openings = ["DROP DATABASE ", "CREATE DATABASE ", "DROP SCHEMA ", "CREATE SCHEMA ", "USE ", "\\c "];
    let lines = script.lines().filter(|line| !openings.iter().any(|opening| line.starts_with(opening)));
    lines.collect::<Vec<_>>().join("\n").replace(&format!(" {database_name}."), " ")
}

fn job(table: &str, age_column: &str, before: &str) -> String {
    format!("table = {table:?}\nage_column = {age_column:?}\nbefore = {before:?}\n")
}

fn chinook(engine: Engine) -> Sample {
    const BEFORE: &str = "2024-01-01";
    let [invoice, line, invoice_id, line_id, date, city] = match engine {
        Engine::Postgres => {
            ["invoice", "invoice_line", "invoice_id", "invoice_line_id", "invoice_date", "billing_city"]
        }
        _ => ["Invoice", "InvoiceLine", "InvoiceId", "InvoiceLineId", "InvoiceDate", "BillingCity"],
    };
    let old = format!("{date} < '{BEFORE}'");
    let matching = format!("{invoice} WHERE {old}");
    let follows = format!("{invoice_id} IN (SELECT {invoice_id} FROM {matching})");
    Sample {
        name: format!("chinook-{}", engine.name()),
        engine,
        files: vec![format!("chinook/{}.sql", engine.name())],
        database_name: "chinook",
        job: job(invoice, date, BEFORE),
        matching,
        key: invoice_id,
        child: Some((line, line_id)),
        selections: vec![
            Selection::new(invoice, &format!("{invoice_id}, {date}, {city}"), &old),
            Selection::new(line, &format!("{line_id}, {invoice_id}"), &follows),
        ],
    }
}

const RENTAL_COLUMNS: &str = "rental_id, inventory_id, customer_id";

/// Sakila and Pagila with their payments following.
fn rentals(name: &str, engine: Engine, database_name: &'static str, before: &str) -> Sample {
    let old = format!("rental_date < '{before}'");
    let matching = format!("rental WHERE {old}");
    let follows = format!("rental_id IN (SELECT rental_id FROM {matching})");
    Sample {
        name: name.to_owned(),
        engine,
        files: ["schema", "data"].map(|part| format!("{database_name}-{}/{part}.sql", engine.name())).into(),
        database_name,
        job: job("rental", "rental_date", before),
        matching,
        key: "rental_id",
        child: Some(("payment", "payment_id")),
        selections: vec![
            Selection::new("rental", RENTAL_COLUMNS, &old),
            Selection::new("payment", "payment_id, rental_id, amount", &follows),
        ],
    }
}

const SAKILA_BEFORE: &str = "2005-07-15";

/// A payment's key to its rental is `ON DELETE SET NULL`, so by default it holds the rental in place.
fn sakila_holding() -> Sample {
    let unpaid = format!(
        "rental_date < '{SAKILA_BEFORE}' AND NOT EXISTS (SELECT 1 FROM payment WHERE rental_id = rental.rental_id)"
    );
    let selections = vec![Selection::new("rental", RENTAL_COLUMNS, &unpaid)];
    Sample { selections, child: None, ..rentals("sakila-holding", Engine::MySql, "sakila", SAKILA_BEFORE) }
}

fn sakila_following() -> Sample {
    let sample = rentals("sakila-following", Engine::MySql, "sakila", SAKILA_BEFORE);
    Sample { job: sample.job + "children = { payment = \"follow\" }", ..sample }
}

/// Only some partitions of `payment` have a foreign key, yet no payment may be left an orphan.
fn pagila() -> Sample {
    rentals("pagila", Engine::Postgres, "pagila", "2022-07-15")
}
