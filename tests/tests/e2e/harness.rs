//! The checks that other tests rely on can fail.

use anyhow::Result;
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Database, Engine, StoreKind};

cases!(snapshots_tell_close_values_apart {
    postgres_null: (Engine::Postgres, "TEXT", "NULL", "''"),
    postgres_zero: (Engine::Postgres, "FLOAT8", "'0'", "'-0'"),
    mysql_float: (Engine::MySql, "FLOAT", "1.2345678", "1.2345679"),
    mysql_case: (Engine::MySql, "TEXT", "'a'", "'A'"),
    sqlite_class: (Engine::Sqlite, "BLOB", "1", "'1'"),
    sqlite_real: (Engine::Sqlite, "REAL", "0.3", "0.1 + 0.2"),
    sqlite_nul: (Engine::Sqlite, "TEXT", "char(0, 97)", "char(0, 98)"),
});
fn snapshots_tell_close_values_apart(engine: Engine, data_type: &str, one: &str, other: &str) -> Result<()> {
    let database = Database::new(engine)?;
    database.execute(&format!("CREATE TABLE t (v {data_type}); INSERT INTO t VALUES ({one})"))?;
    let before = database.snapshot()?;
    database.snapshot()?.ensure_equals(&before)?;

    database.execute(&format!("UPDATE t SET v = {other}"))?;

    assert!(database.snapshot()?.ensure_equals(&before).is_err());
    Ok(())
}

on_every_engine!(the_oracle_notices_a_lost_row);
fn the_oracle_notices_a_lost_row(engine: Engine) -> Result<()> {
    let database = shop::database(engine)?;
    let (oracle, project) = (shop::oracle(&database, CUTOFF)?, shop::project(&database, StoreKind::S3)?);

    database.execute("DELETE FROM notes WHERE id = 5")?;

    let error = oracle.check_exactly_once(&project).unwrap_err().to_string();
    assert!(error.starts_with("notes") && error.contains("missing 1 "), "{error}");
    Ok(())
}
