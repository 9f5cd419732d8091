//! Archives and restores three public sample databases. `scripts/samples` runs this beside its servers.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use drumlin_tests::{Database, Engine, Oracle, Project, Report, Selection, StoreKind};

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
    selections: Vec<Selection>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let samples =
        Engine::ALL.map(chinook).into_iter().chain([sakila_holding(), sakila_following(), pagila()]);
    let mut code = ExitCode::SUCCESS;
    for sample in samples.filter(|sample| sample.name.contains(&options.filter)) {
        let name = sample.name.clone();
        match round_trip(sample, &options.folder) {
            Ok(report) => {
                println!("{name}: ok, moved {:?}, and {} stayed", report.tables, report.roots_stayed())
            }
            Err(error) => {
                println!("{name}: FAILED: {error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    code
}

fn round_trip(sample: Sample, folder: &Path) -> Result<Report> {
    let database = Database::new(sample.engine)?;
    for file in &sample.files {
        let path = folder.join(file);
        let script =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        database.run_script(&redirect(&script, sample.database_name))?;
    }
    let matching = database.count(&sample.matching)?;
    let root = sample.matching.split(' ').next().unwrap_or_default();
    let oracle = Oracle::new(&database, sample.selections)?;
    let held = matching - oracle.leaving().get(root).unwrap_or(&0);

    let report = oracle.round_trip(&Project::new(&database, StoreKind::S3, &sample.job)?)?;

    ensure!(report.roots_stayed() == held, "expected {held} roots to stay: {report:?}");
    Ok(report)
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
    Sample { selections, ..rentals("sakila-holding", Engine::MySql, "sakila", SAKILA_BEFORE) }
}

fn sakila_following() -> Sample {
    let sample = rentals("sakila-following", Engine::MySql, "sakila", SAKILA_BEFORE);
    Sample { job: sample.job + "children = { payment = \"follow\" }", ..sample }
}

/// Only some partitions of `payment` have a foreign key, yet no payment may be left an orphan.
fn pagila() -> Sample {
    rentals("pagila", Engine::Postgres, "pagila", "2022-07-15")
}
