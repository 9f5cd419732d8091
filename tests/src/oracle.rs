//! What a job should do, worked out in plain SQL before it runs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::snapshot::{self, ensure_same, surplus};
use crate::{Database, Project, Report, Row, Snapshot, State, Verification};

/// Rows for each table.
pub type Counts = BTreeMap<String, u64>;

/// The rows of one table that should leave.
pub struct Selection {
    table: String,
    columns: String,
    condition: String,
}

impl Selection {
    /// `columns` must include a key, and print alike in the source and in DuckDB.
    pub fn new(table: &str, columns: &str, condition: &str) -> Self {
        Self { table: table.to_owned(), columns: columns.to_owned(), condition: condition.to_owned() }
    }
}

struct Expected {
    selection: Selection,
    query: String,
    all: Vec<Row>,
    leaving: Vec<Row>,
}

pub struct Oracle<'a> {
    database: &'a Database,
    before: Snapshot,
    tables: Vec<Expected>,
}

impl<'a> Oracle<'a> {
    pub fn new(database: &'a Database, selections: Vec<Selection>) -> Result<Self> {
        let mut connection = database.connect()?;
        let mut tables = Vec::new();
        let known = snapshot::tables(database.engine, &mut connection)?;
        for selection in selections {
            let table =
                known.get(&selection.table).with_context(|| format!("no table {}", selection.table))?;
            let query = format!("SELECT {} FROM {}", selection.columns, table.from);
            let all = connection.rows(&query)?;
            let leaving = connection.rows(&format!("{query} WHERE {}", selection.condition))?;
            tables.push(Expected { selection, query, all, leaving });
        }
        Ok(Self { database, before: database.snapshot()?, tables })
    }

    pub fn leaving(&self) -> Counts {
        moved(self.tables.iter().map(|table| (table.selection.table.clone(), table.leaving.len() as u64)))
    }

    /// Runs the job, and checks the result; then restores it, and checks that.
    pub fn round_trip(&self, project: &Project) -> Result<Report> {
        let report = project.run().report()?;
        self.check_report(&report)?;
        self.check_archived(project)?;
        self.restore(project)?;
        Ok(report)
    }

    /// The run is done, and has counted each selected row once.
    pub fn check_report(&self, report: &Report) -> Result<()> {
        let (counted, expected) = (moved(report.tables.clone()), self.leaving());
        let right = report.state == State::Done
            && counted == expected
            && report.rows == expected.values().sum::<u64>();
        ensure!(right, "expected a finished run with {expected:?}, not {report:?}");
        Ok(())
    }

    /// All the selected rows, and no others, have moved to the archive.
    pub fn check_archived(&self, project: &Project) -> Result<()> {
        let (archived, expected) = (self.check_exactly_once(project)?, self.leaving());
        ensure!(archived == expected, "the archive holds {archived:?}, not {expected:?}");
        Ok(())
    }

    /// Holds however far a settled run got: each row is in one place, only selected rows have moved, the rest
    /// are untouched, and `verify` agrees. Returns what DuckDB finds in the archive.
    pub fn check_exactly_once(&self, project: &Project) -> Result<Counts> {
        let (archive, mut connection) = (project.archive()?, self.database.connect()?);
        let mut counts = Counts::new();
        for Expected { selection, query, all, leaving } in &self.tables {
            let table = &selection.table;
            let archived = archive.rows(&archive.folder_of(table), &selection.columns)?;
            let remaining = connection.rows(query)?;
            ensure_same(
                &format!("{table}, source and archive together"),
                remaining.iter().chain(&archived),
                all,
            )?;
            ensure_same(
                &format!("{table}, archived but not selected"),
                surplus(&archived, leaving),
                Vec::new(),
            )?;
            counts.insert(table.clone(), archived.len() as u64);
        }
        let counts = moved(counts);
        self.check_rest_untouched(&counts)?;

        let verified: Verification = project.drumlin("verify JOB --full").exits(0)?.json()?;
        let agrees = verified.problems.is_empty() && moved(verified.tables.clone()) == counts;
        ensure!(agrees, "DuckDB finds {counts:?}, but verify reports {verified:?}");
        Ok(counts)
    }

    /// Runs `restore --all`, which must make every table what it was.
    pub fn restore(&self, project: &Project) -> Result<Report> {
        let report = project.drumlin("restore JOB --all --yes").report()?;
        ensure!(
            report.state == State::Done && report.action == "restore",
            "not a finished restore: {report:?}"
        );
        self.check_unchanged()?;
        Ok(report)
    }

    pub fn check_unchanged(&self) -> Result<()> {
        self.database.snapshot()?.ensure_equals(&self.before)
    }

    fn check_rest_untouched(&self, archived: &Counts) -> Result<()> {
        let now = self.database.snapshot()?;
        ensure_same("the list of tables", now.tables.keys(), self.before.tables.keys())?;
        for (table, rows) in &now.tables {
            let before = &self.before.tables[table];
            ensure_same(&format!("{table}, changed rows"), surplus(rows, before), Vec::new())?;
            let (gone, archived) =
                ((before.len() - rows.len()) as u64, archived.get(table).copied().unwrap_or(0));
            ensure!(gone == archived, "{table} lost {gone} rows, and the archive has {archived}");
        }
        Ok(())
    }
}

/// Without the tables in which nothing moved, which a report may or may not list.
fn moved(counts: impl IntoIterator<Item = (String, u64)>) -> Counts {
    counts.into_iter().filter(|(_, rows)| *rows > 0).collect()
}
