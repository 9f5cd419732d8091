//! How long `plan` takes as a schema grows.

use anyhow::Result;
use drumlin_tests::fixtures::Tree;
use drumlin_tests::{Database, Engine, Project, StoreKind};

use crate::Options;
use crate::results::quantile;

pub const NAME: &str = "plan";

const HEADING: &str = "\
| Workload | Tables, all in one tree | Median | For each table |
|---|--:|--:|--:|
";

pub fn measure(options: &Options) -> Result<String> {
    let mut lines = HEADING.to_owned();
    for (engine, tables) in
        [Engine::MySql, Engine::Postgres].map(|engine| [(engine, 30), (engine, 300)]).concat()
    {
        let (database, tree) = (Database::new(engine)?, Tree::of_tables(tables, 0));
        tree.fill(&database)?;
        let project = Project::new(&database, StoreKind::S3, &tree.job())?;
        let plan = |_| Ok(project.drumlin("plan JOB").without_time_limit().exits(0)?.elapsed);
        let median = quantile(&(0..options.repeat).map(plan).collect::<Result<Vec<_>>>()?, 0.5);
        let (name, each) = (engine.name(), median / tables as u32);
        lines += &format!("| {NAME}-{name} | {tables} | {median:.2?} | {each:.1?} |\n");
    }
    Ok(lines)
}
