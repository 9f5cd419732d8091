//! Drumlin and its peers. Each times its own work, and checks what it kept.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use drumlin_tests::fixtures::{CUTOFF, Tree};
use drumlin_tests::{
    Connection, Database, Engine, Invocation, Project, Report, StoreKind, Verification, duckdb, run_tool,
};

use crate::Sample;

pub struct Contender {
    pub name: &'static str,
    pub run: fn(&Database, &Tree) -> Result<Sample>,
    /// How many rows it handles in the time measured.
    pub rows: fn(&Tree) -> u64,
}

pub const DRUMLIN: &str = "drumlin";

pub const ARCHIVE: Contender = Contender::new(DRUMLIN, archive);
pub const NOTHING_TO_DO: Contender = Contender { name: DRUMLIN, run: nothing_to_do, rows: |_| 0 };
pub const PT_ARCHIVER: Contender =
    Contender::new("pt-archiver", |database, tree| pt_archiver(database, tree, &[]));
pub const COPY_THEN_DELETE: Contender = Contender::new("COPY, DuckDB, DELETE", copy_then_delete);
pub const TREE_SCRIPT: Contender = Contender::new("script", tree_script);
pub const BARE_DELETE: Contender = Contender::new("bare delete", bare_delete);

impl Contender {
    pub const fn new(name: &'static str, run: fn(&Database, &Tree) -> Result<Sample>) -> Self {
        Self { name, run, rows: Tree::old_rows }
    }

    pub fn is_drumlin(&self) -> bool {
        self.name == DRUMLIN
    }
}

fn archive(database: &Database, tree: &Tree) -> Result<Sample> {
    let project = Project::new(database, StoreKind::S3, &tree.job())?;
    let sample = time_run(&project, tree.old_rows())?;
    let verified: Verification =
        project.drumlin("verify JOB --full").without_time_limit().exits(0)?.json()?;
    ensure_kept(verified.rows, tree)?;
    Ok(sample)
}

/// The run after the one that did the work, starting and stopping the embedded server included.
fn nothing_to_do(database: &Database, tree: &Tree) -> Result<Sample> {
    let project = Project::new(database, StoreKind::S3, &tree.job())?.with_embedded_temporal();
    time_run(&project, tree.old_rows())?;
    project.wait_for_embedded_server_to_end()?;
    time_run(&project, 0)
}

pub fn time_run(project: &Project, rows: u64) -> Result<Sample> {
    time_command(project.run(), rows)
}

pub fn time_command(command: Invocation, rows: u64) -> Result<Sample> {
    let outcome = command.without_time_limit().exits(0)?;
    let report: Report = outcome.json()?;
    ensure!(report.rows == rows || report.is_estimate, "expected {rows} rows to move: {report:?}");
    let longest_transaction = Some(Duration::from_millis(report.longest_transaction_ms));
    Ok(Sample {
        ended: Instant::now(),
        elapsed: outcome.elapsed,
        longest_transaction,
        peak_memory: outcome.peak_memory,
    })
}

/// Deletes the old rows, 10,000 at a time, once it is told what else to do with them.
pub fn pt_archiver_command(database: &Database, tree: &Tree) -> Command {
    let mut command = Command::new("pt-archiver");
    command.args(["--no-version-check", "--no-check-charset", "--bulk-delete", "--commit-each"]);
    command.args(["--limit=10000", "--where", &is_old()]).args(database.mysql_login());
    command.arg(format!("--source=h=127.0.0.1,D={},t={}", database.name, tree.root()));
    command
}

pub fn pt_archiver(database: &Database, tree: &Tree, options: &[&str]) -> Result<Sample> {
    let (file, mut command) = (tempfile::NamedTempFile::new()?, pt_archiver_command(database, tree));
    command.args(options).args(["--buffer", "--file"]).arg(file.path());

    let sample = timed(|| run_tool(&mut command).map(|_| None))?;
    ensure_kept(BufReader::new(file).lines().count() as u64, tree)?;
    Ok(sample)
}

fn copy_then_delete(database: &Database, tree: &Tree) -> Result<Sample> {
    let folder = tempfile::tempdir()?;
    let [csv, parquet] =
        ["old.csv", "old.parquet"].map(|name| folder.path().join(name).display().to_string());
    let (table, old) = (tree.root(), is_old());

    let sample = timed(|| {
        database.run_script(&format!("\\copy (SELECT * FROM {table} WHERE {old}) TO '{csv}' CSV HEADER"))?;
        duckdb(&format!("COPY (FROM read_csv('{csv}')) TO '{parquet}' (COMPRESSION zstd)"))?;
        delete_old_rows(database, tree)
    })?;
    ensure_kept(duckdb(&format!("SELECT count(*) FROM '{parquet}'"))?.trim().parse()?, tree)?;
    Ok(sample)
}

pub fn delete_old_rows(database: &Database, tree: &Tree) -> Result<Option<Duration>> {
    let (table, old) = (tree.root(), is_old());
    // The order keeps the planner on the index; a scan would pass over ever more dead rows.
    let delete = format!(
        "DELETE FROM {table} WHERE id IN (SELECT id FROM {table} WHERE {old} ORDER BY created_at LIMIT 5000)"
    );
    transactions(database, |connection| Ok(connection.execute(&delete)? > 0))
}

/// What a team writes for itself: 1,000 roots a transaction, into archive tables. For trees two deep.
fn tree_script(database: &Database, tree: &Tree) -> Result<Sample> {
    let names: Vec<_> = tree.tables.iter().map(|table| table.name.as_str()).collect();
    for name in &names {
        database.execute(&format!(
            "CREATE TABLE {name}_archive AS SELECT * FROM {name} LIMIT 0;
             ALTER TABLE {name}_archive ADD PRIMARY KEY (id)"
        ))?;
    }
    let pick = format!("SELECT id FROM {} WHERE {} ORDER BY created_at LIMIT 1000", tree.root(), is_old());
    let move_batch = |connection: &mut Connection| {
        let roots = connection.texts::<1>(&pick)?.concat().join(",");
        if roots.is_empty() {
            return Ok(false);
        }
        connection.execute("BEGIN")?;
        for name in names.iter().rev() {
            let key = if *name == tree.root() { "id" } else { "parent_id" };
            let rows = format!("FROM {name} WHERE {key} IN ({roots})");
            connection.execute(&format!("INSERT INTO {name}_archive SELECT * {rows}; DELETE {rows}"))?;
        }
        connection.execute("COMMIT").map(|_| true)
    };

    let sample = timed(|| transactions(database, move_batch))?;
    let kept = names.iter().map(|name| database.count(&format!("{name}_archive"))).sum::<Result<u64>>()?;
    ensure_kept(kept, tree)?;
    Ok(sample)
}

/// The database's own limit: key ranges deleted on two connections, with nothing read or kept.
fn bare_delete(database: &Database, tree: &Tree) -> Result<Sample> {
    const ROWS_PER_TRANSACTION: u64 = 10_000;
    let step = (ROWS_PER_TRANSACTION * tree.old_roots() / tree.old_rows()).max(1);
    let delete = |roots: Range<u64>| {
        let leaves_first = tree.tables.iter().rev();
        leaves_first
            .map(|table| format!("DELETE FROM {} WHERE {};", table.name, table.keys_of(roots.clone())))
            .collect()
    };
    on_two_connections(tree.old_roots(), |half| by_key_range(database, half, step, delete))
}

/// Runs the statements for each `step` of the roots in a transaction of their own.
pub fn by_key_range(
    database: &Database,
    mut roots: Range<u64>,
    step: u64,
    statements: impl Fn(Range<u64>) -> String,
) -> Result<Option<Duration>> {
    let begin = match database.engine {
        // At this level InnoDB locks no gaps, so two connections do not block each other.
        Engine::MySql => "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN",
        _ => "BEGIN",
    };
    transactions(database, |connection| {
        let batch = roots.start..roots.end.min(roots.start + step);
        roots.start = batch.end;
        connection.execute(begin)?;
        connection.execute(&statements(batch))?;
        connection.execute("COMMIT").map(|_| !roots.is_empty())
    })
}

pub fn on_two_connections(
    roots: u64,
    work: impl Fn(Range<u64>) -> Result<Option<Duration>> + Sync,
) -> Result<Sample> {
    timed(|| {
        std::thread::scope(|scope| {
            let upper = scope.spawn(|| work(roots / 2..roots));
            Ok(work(0..roots / 2)?.max(upper.join().expect("the work does not panic")?))
        })
    })
}

pub fn is_old() -> String {
    format!("created_at < '{CUTOFF}'")
}

fn ensure_kept(rows: u64, tree: &Tree) -> Result<()> {
    ensure!(rows == tree.old_rows(), "kept {rows} rows, not {}", tree.old_rows());
    Ok(())
}

/// Times a peer, which returns its longest transaction if it can tell.
pub fn timed(peer: impl FnOnce() -> Result<Option<Duration>>) -> Result<Sample> {
    let started = Instant::now();
    let longest_transaction = peer()?;
    Ok(Sample { ended: Instant::now(), elapsed: started.elapsed(), longest_transaction, peak_memory: None })
}

/// Repeats a transaction on one connection while it says that there is more to do. Returns the longest.
pub fn transactions(
    database: &Database,
    mut transaction: impl FnMut(&mut Connection) -> Result<bool>,
) -> Result<Option<Duration>> {
    let (mut connection, mut longest) = (database.connect()?, None);
    loop {
        let started = Instant::now();
        let more = transaction(&mut connection)?;
        longest = longest.max(Some(started.elapsed()));
        if !more {
            return Ok(longest);
        }
    }
}
