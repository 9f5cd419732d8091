//! Drumlin and its peers at putting the older half back. Each first takes it out, untimed.

use std::process::Command;

use anyhow::{Result, ensure};
use drumlin_tests::fixtures::Tree;
use drumlin_tests::{Database, Engine, Project, StoreKind, run_tool, wait_for};

use crate::Sample;
use crate::contenders::{
    BARE_DELETE, Contender, DRUMLIN, is_old, time_command, time_run, timed, transactions,
};

pub const RESTORE: Contender = Contender::new(DRUMLIN, restore);
pub const COPY_FROM: Contender = Contender::new("COPY FROM", copy_from);
pub const INSERTS: Contender = Contender::new("multi-row INSERT", inserts);

pub fn check(tree: &Tree, database: &Database) -> Result<()> {
    let rows = database.count(tree.root())?;
    ensure!(rows == tree.roots, "the table has {rows} rows, not {}", tree.roots);
    Ok(())
}

fn restore(database: &Database, tree: &Tree) -> Result<Sample> {
    let project = Project::new(database, StoreKind::S3, &tree.job())?;
    time_run(&project, tree.old_rows())?;
    clear_dead_rows(database)?;
    time_command(project.drumlin("restore JOB --all --yes"), tree.old_rows())
}

/// From a local file in PostgreSQL's binary format, which is its quickest, in one transaction.
fn copy_from(database: &Database, tree: &Tree) -> Result<Sample> {
    let file = tempfile::NamedTempFile::new()?;
    let (table, path) = (tree.root(), file.path().display());
    database.run_script(&format!(
        "\\copy (SELECT * FROM {table} WHERE {} ORDER BY id) TO '{path}' BINARY",
        is_old()
    ))?;
    remove_old_rows(database, tree)?;
    timed(|| database.run_script(&format!("\\copy {table} FROM '{path}' BINARY")).map(|()| None))
}

/// The statements that mysqldump writes, of 1 MB each, from memory.
fn inserts(database: &Database, tree: &Tree) -> Result<Sample> {
    let mut dump = Command::new("mysqldump");
    dump.args([
        "--no-defaults",
        "--host=127.0.0.1",
        "--compact",
        "--no-create-info",
        "--set-gtid-purged=OFF",
    ]);
    dump.args(database.mysql_login()).args(["--where", &is_old(), &database.name, tree.root()]);
    let dump = run_tool(&mut dump)?;
    remove_old_rows(database, tree)?;
    let mut statements = dump.lines().filter(|line| line.starts_with("INSERT"));
    timed(|| {
        transactions(database, |connection| {
            Ok(statements.next().map(|sql| connection.execute(sql)).transpose()?.is_some())
        })
    })
}

fn remove_old_rows(database: &Database, tree: &Tree) -> Result<()> {
    (BARE_DELETE.run)(database, tree)?;
    clear_dead_rows(database)
}

/// A restore comes long after its archive, when the server has cleaned up.
fn clear_dead_rows(database: &Database) -> Result<()> {
    if database.engine == Engine::Postgres {
        database.execute("VACUUM")?;
        return database.execute("CHECKPOINT").map(drop);
    }
    // InnoDB shortens its list of old transactions only now and then, unless told otherwise.
    let mut connection = database.connect()?;
    connection.execute("SET GLOBAL innodb_purge_rseg_truncate_frequency = 1")?;
    let unpurged = "information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len' AND count > 0";
    wait_for("InnoDB to purge", || Ok((connection.count(unpurged)? == 0).then_some(())))?;
    connection.execute("SET GLOBAL innodb_purge_rseg_truncate_frequency = DEFAULT").map(drop)
}
