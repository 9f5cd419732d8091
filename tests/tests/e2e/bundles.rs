//! Where keys come in no order of age, the files of many segments are published as one for each table and month.

use std::fs;

use anyhow::Result;
use drumlin_tests::{Database, Engine, Oracle, Project, Selection, StoreKind, Verification, duckdb};
use serde_json::Value;

const MONTHS: usize = 4;
const JOB: &str = "table = 'orders'\nage_column = 'created_at'\nbefore = '2021-01-01'";
/// Each segment ends after its first chunk, of 500 orders.
const SMALL_SEGMENTS: &str = "copy.further=skip";

fn scattered(segments: u64) -> Result<Database> {
    let database = Database::new(Engine::Postgres)?;
    database.execute(&format!(
        "CREATE TABLE orders (id uuid PRIMARY KEY, n int NOT NULL, created_at date NOT NULL);
         CREATE TABLE items (order_id uuid PRIMARY KEY REFERENCES orders, n int NOT NULL);
         INSERT INTO orders SELECT md5(n::text)::uuid, n, make_date(2020, 1 + n % {MONTHS}, 15)
           FROM generate_series(1, 500 * {segments}) n;
         INSERT INTO items SELECT id, n FROM orders"
    ))?;
    Ok(database)
}

fn oracle(database: &Database) -> Result<Oracle<'_>> {
    let tables = [("orders", "id, n"), ("items", "order_id, n")];
    Oracle::new(database, tables.map(|(table, columns)| Selection::new(table, columns, "true")).into())
}

fn get(project: &Project, key: &str) -> Result<Value> {
    project.drumlin("get JOB").arg(key).exits(0)?.json()
}

/// Of the order whose `n` is 1.
const KEY: &str = "c4ca4238-a0b9-2382-0dcc-509a6f75849b";

#[test]
fn a_month_has_one_file_for_each_batch_of_segments() -> Result<()> {
    let database = scattered(38)?;
    let (oracle, project) = (oracle(&database)?, Project::new(&database, StoreKind::Folder, JOB)?);
    let live = get(&project, KEY)?;

    let run = project.gate("bundle.published").hold_with(SMALL_SEGMENTS, project.run())?;
    assert_eq!(project.archive()?.files("orders").len(), MONTHS, "the first batch is published meanwhile");
    run.kill()?;
    project.run().failpoints(SMALL_SEGMENTS).report()?;

    oracle.check_archived(&project)?;
    let archive = project.archive()?;
    assert!((2 * MONTHS..=3 * MONTHS).contains(&archive.files("items").len()));
    assert!(archive.files("_drumlin/loose").is_empty());
    let verified: Verification = project.drumlin("verify JOB").exits(0)?.json()?;
    assert_eq!(verified.files as usize, archive.files("orders").len() * 2);
    assert_eq!(get(&project, KEY)?["record"], live["record"]);
    Ok(())
}

cases!(a_crash_while_bundling_leaves_each_row_once {
    before_the_packing_is_sealed: ("bundle.staged", StoreKind::Folder),
    after_it: ("bundle.sealed", StoreKind::S3),
});
fn a_crash_while_bundling_leaves_each_row_once(failpoint: &str, store: StoreKind) -> Result<()> {
    let database = scattered(3)?;
    let (oracle, project) = (oracle(&database)?, Project::new(&database, store, JOB)?);

    project.gate(failpoint).hold_with(SMALL_SEGMENTS, project.run())?.kill()?;
    assert_eq!(get(&project, KEY)?["found_in"], "archive");
    let unpublished = &project.drumlin("verify JOB --full").exits(0)?.json::<Value>()?["unpublished"];
    assert_eq!(*unpublished == 0, failpoint == "bundle.sealed");
    project.run().report()?;
    oracle.check_archived(&project)?;
    assert_eq!(project.archive()?.files("orders").len(), MONTHS);

    let restore = || project.drumlin(&format!("restore JOB --key {KEY} --yes"));
    project.gate(failpoint).hold(restore())?.kill()?;
    project.drumlin("verify JOB --full").exits(0)?;
    assert_eq!(restore().report()?.rows, 2);
    assert_eq!(oracle.check_exactly_once(&project)?["orders"], 1_499);
    assert_eq!(project.archive()?.files("orders").len(), MONTHS);

    oracle.restore(&project)?;
    assert!(oracle.check_exactly_once(&project)?.is_empty());
    Ok(())
}

#[test]
fn bundles_of_changed_columns_are_queried_together_and_their_damage_is_found() -> Result<()> {
    let database = scattered(4)?;
    let project = Project::new(&database, StoreKind::Folder, &format!("{JOB}\nwhere = 'n <= 1000'"))?;
    project.run().failpoints(SMALL_SEGMENTS).report()?;
    database.execute("ALTER TABLE orders ALTER n TYPE text")?;
    project.write_job(JOB)?;
    project.run().failpoints(SMALL_SEGMENTS).report()?;

    let catalog: Value = project.drumlin("catalog JOB --for duckdb").exits(0)?.json()?;
    let statements = catalog["statements"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let views = statements.collect::<Vec<_>>().join(";");
    assert_eq!(duckdb(&format!("{views}; SELECT count(DISTINCT n) FROM orders"))?.trim(), "2000");

    let archive = project.archive()?;
    let (bundle, manifest) = (&archive.files("items")[0], &archive.files("_drumlin/manifests")[0]);
    let mut bytes = fs::read(bundle)?;
    let in_its_footer = bytes.len() - 20;
    bytes[in_its_footer] ^= 1;
    fs::write(bundle, bytes)?;
    database.execute(
        "INSERT INTO orders SELECT md5(n::text)::uuid, n, make_date(2020, 5 + n % 4, 1) FROM generate_series(3001, 4000) n",
    )?;
    assert_eq!(
        project.run().failpoints(SMALL_SEGMENTS).report()?.rows,
        1_000,
        "damage holds no later run up"
    );
    fs::remove_file(manifest)?;
    let Verification { problems, .. } = project.drumlin("verify JOB --full").exits(3)?.json()?;
    for phrase in ["has changed", "is in no manifest"] {
        assert!(problems.iter().any(|problem| problem.contains(phrase)), "{problems:?}");
    }
    Ok(())
}
