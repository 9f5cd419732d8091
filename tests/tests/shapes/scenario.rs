//! Runs a scenario: a SQL file that opens with a comment of TOML, a list of [`Case`]s.
//!
//! The SQL may read `numbers`, whose column `n` counts from 1 to 1,300, which is more than two chunks. Each
//! table whose rows leave has a column `n` too, by which they are recognized in the archive.
//!
//! | Word              | Stands for                                         |
//! |-------------------|----------------------------------------------------|
//! | `$datetime`       | the type of a time without a zone                  |
//! | `$unchecked`      | a statement that turns foreign keys off            |
//! | `$main`, `$other` | the default schema, and one that it may create     |
//! | `$account`        | the name of the database, and of a case's account  |

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use drumlin_tests::{
    Counts, Database, Engine, Invocation, Oracle, Project, Report, Selection, StoreKind, duckdb,
};
use itertools::Itertools;
use serde::Deserialize;

const NUMBERS: u64 = 1_300;
const REFUSED_AS_UNSAFE: i32 = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    case: Vec<Case>,
}

/// One job. Cases run in order on one database, which each leaves as it found it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    /// SQL to run first.
    given: String,
    /// SQL that gives the grants of a new account, as which the job then runs.
    grants: Option<String>,
    job: toml::Table,
    /// Phrases that the plan shows.
    plan: Vec<String>,
    /// Phrases of the error with which the run must stop, before any change.
    refused: Vec<String>,
    exit_code: Option<i32>,
    /// For each table, the condition of the rows that leave. By default, the job's own `table` and `where`.
    leaves: Option<BTreeMap<String, String>>,
    /// How many roots stay, by a phrase of their reason.
    stays: Counts,
    most_memory_mb: Option<u64>,
    /// Queries of the archive for DuckDB, each with what it prints.
    reads: Vec<(String, String)>,
    obstacle: Option<Obstacle>,
}

/// Something that comes after the archive, and keeps families from being restored until it is undone.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Obstacle {
    sql: String,
    undo: String,
    stays: Counts,
    /// For each table, the rows that remain in the archive meanwhile.
    archived: Counts,
}

pub fn run(path: &Path, engine: Engine, store: StoreKind) -> Result<()> {
    let database = Database::new(engine)?;
    let text = std::fs::read_to_string(path)?
        .replace("$datetime", engine.datetime_type())
        .replace("$unchecked", engine.without_checks())
        .replace("$main", if engine == Engine::Postgres { "public" } else { &database.name })
        .replace("$other", &database.other_schema())
        .replace("$account", &database.name);
    let parts = text.strip_prefix("/*").and_then(|text| text.split_once("\n*/"));
    let (header, script) = parts.context("a scenario opens with a comment")?;
    let header: Header = toml::from_str(header)?;
    database.execute(&format!("CREATE TABLE numbers AS SELECT n FROM {}", engine.numbers(NUMBERS)))?;
    database.execute(script)?;
    for (case, number) in header.case.iter().zip(1..) {
        case.run(&database, store).with_context(|| format!("case {number} of {}", path.display()))?;
    }
    Ok(())
}

impl Case {
    fn run(&self, database: &Database, store: StoreKind) -> Result<()> {
        if !self.given.is_empty() {
            database.execute(&self.given)?;
        }
        let mut project = Project::new(database, store, &self.job_lines())?;
        if let Some(grants) = &self.grants {
            project.set_source(database.account_with(grants)?.as_str());
        }
        let oracle = Oracle::new(database, self.selections()?)?;
        if !self.plan.is_empty() {
            let plan = project.drumlin("plan JOB").plain().output()?;
            for phrase in &self.plan {
                ensure!(plan.stdout.contains(phrase), "expected {phrase:?} from {plan}");
            }
        }
        if !self.refused.is_empty() {
            let phrases = self.refused.iter().map(String::as_str).collect_vec();
            project.run().exits(self.exit_code.unwrap_or(REFUSED_AS_UNSAFE))?.says(&phrases)?;
            ensure!(project.archive()?.files("").is_empty(), "a refused run wrote to the store");
            return oracle.check_unchanged();
        }

        let report = self.within_memory(project.run())?;
        oracle.check_report(&report)?;
        check_stays(&report, &self.stays)?;
        oracle.check_archived(&project)?;
        if store == StoreKind::Folder {
            read_with_duckdb(&project, &oracle.leaving(), &self.reads)?;
        }
        if let Some(obstacle) = &self.obstacle {
            obstacle.check(database, &project, &oracle.leaving())?;
        }
        check_stays(&self.within_memory(project.drumlin("restore JOB --all --yes"))?, &Counts::new())?;
        oracle.check_unchanged()?;
        ensure!(archived(&project, &oracle.leaving())?.is_empty(), "restored rows are still in the archive");
        Ok(())
    }

    fn job_lines(&self) -> String {
        self.job.iter().map(|(key, value)| format!("{key} = {value}")).join("\n")
    }

    fn selections(&self) -> Result<Vec<Selection>> {
        let setting = |key| self.job.get(key).and_then(toml::Value::as_str).context("a case needs `leaves`");
        Ok(match &self.leaves {
            Some(leaves) => leaves.iter().map(|(table, rows)| Selection::new(table, "n", rows)).collect(),
            None if self.refused.is_empty() => {
                vec![Selection::new(setting("table")?, "n", setting("where")?)]
            }
            None => Vec::new(),
        })
    }

    fn within_memory(&self, command: Invocation) -> Result<Report> {
        let outcome = command.output()?;
        let megabytes = outcome.peak_memory.unwrap_or_default() >> 20;
        ensure!(self.most_memory_mb.is_none_or(|most| megabytes <= most), "{megabytes} MB for {outcome}");
        outcome.report()
    }
}

impl Obstacle {
    fn check(&self, database: &Database, project: &Project, tables: &Counts) -> Result<()> {
        database.execute(&self.sql)?;
        let before = database.snapshot()?;

        let report: Report = project.drumlin("restore JOB --all --yes").output()?.json()?;

        check_stays(&report, &self.stays)?;
        let archived = archived(project, tables)?;
        ensure!(archived == self.archived, "the archive holds {archived:?}, not {:?}", self.archived);
        database.snapshot()?.ensure_contains(&before)?;
        database.execute(&self.undo).map(drop)
    }
}

fn check_stays(report: &Report, expected: &Counts) -> Result<()> {
    let found = |phrase: &str| -> u64 {
        report.stayed.iter().filter(|stayed| stayed.reason.contains(phrase)).map(|stayed| stayed.rows).sum()
    };
    let right = expected.iter().all(|(phrase, roots)| found(phrase) == *roots)
        && report.roots_stayed() == expected.values().sum::<u64>();
    ensure!(right, "expected {expected:?} to stay in {report:?}");
    Ok(())
}

fn archived(project: &Project, tables: &Counts) -> Result<Counts> {
    let (archive, mut counts) = (project.archive()?, Counts::new());
    for table in tables.keys() {
        counts.insert(table.clone(), archive.rows(&archive.folder_of(table), "n")?.len() as u64);
    }
    counts.retain(|_, rows| *rows > 0);
    Ok(counts)
}

/// DuckDB must decode every value of the tables, and answer the queries.
pub fn read_with_duckdb(project: &Project, tables: &Counts, reads: &[(String, String)]) -> Result<()> {
    let archive = project.archive()?;
    let view = |table: &String| {
        let (name, files) = (Engine::Postgres.quote(table), archive.folder.join(archive.folder_of(table)));
        format!("CREATE TABLE {name} AS FROM read_parquet('{}/*/*/*.parquet');", files.display())
    };
    let (queries, expected): (String, String) =
        reads.iter().map(|(query, answer)| (format!("{query};"), format!("{answer}\n"))).unzip();
    let printed = duckdb(&format!("SET TimeZone = 'UTC'; {}{queries}", tables.keys().map(view).join("")))?;
    ensure!(printed == expected, "DuckDB printed\n{printed}and not\n{expected}");
    Ok(())
}
