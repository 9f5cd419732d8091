use anyhow::Result;
use drumlin_activities::Job;
use drumlin_activities::catalog::{QueryEngine, script};
use itertools::Itertools;

use crate::cli::Exit;
use crate::show::Output;

#[derive(clap::Args)]
pub struct Options {
    /// The engine that will run the SQL
    #[arg(long = "for", value_name = "ENGINE", ignore_case = true)]
    engine: Engine,
    /// Trino's name for its Hive catalog
    #[arg(long, value_name = "NAME", default_value = "hive")]
    trino_catalog: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Engine {
    Athena,
    Trino,
    Duckdb,
}

pub async fn catalog(job: &Job, options: Options, output: Output) -> Result<Exit> {
    let engine = match options.engine {
        Engine::Athena => QueryEngine::Athena,
        Engine::Trino => QueryEngine::Trino(&options.trino_catalog),
        Engine::Duckdb => QueryEngine::DuckDb,
    };
    let script = script(job, engine).await?;
    let title = format!("The archive of {}. Print this again when its tables or columns change.", job.name);
    let notes = [&title].into_iter().chain(&script.notes).map(|note| format!("-- {note}\n")).join("");
    output.message(&format!("{notes}\n{};", script.statements.join(";\n\n")), &script);
    Ok(Exit::Done)
}
