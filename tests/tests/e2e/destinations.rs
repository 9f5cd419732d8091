//! Archive tables and MongoDB: what every destination must do, and what is particular to each.

use anyhow::{Context, Result};
use drumlin_tests::fixtures::shop;
use drumlin_tests::{Database, Engine, Oracle, Project, Selection, StoreKind, Verification};
use mongodb::bson::doc;
use serde_json::Value;

const LATER: &str = "2023-10-01";

fn get(project: &Project, key: u64) -> Result<Value> {
    project.drumlin(&format!("get JOB {key}")).exits(0)?.json()
}

fn tamper(project: &Project, order: i64, column: &str, value: &str) -> Result<()> {
    if let Some(mongo) = &project.store.mongo {
        let update = doc! { "q": { "id": order }, "u": { "$set": { column: value } } };
        return mongo.command(doc! { "update": "orders", "updates": [update] }).map(drop);
    }
    let update = format!("UPDATE orders_archive SET {column} = '{value}' WHERE id = {order}");
    project.store.tables.as_ref().context("archive tables")?.execute(&update).map(drop)
}

cases!(conforms {
    postgres_tables: (Engine::Postgres, StoreKind::Sql(Engine::Postgres)),
    mysql_tables: (Engine::MySql, StoreKind::Sql(Engine::MySql)),
    sqlite_tables: (Engine::Sqlite, StoreKind::Sql(Engine::Sqlite)),
    documents: (Engine::Postgres, StoreKind::Mongo),
});
fn conforms(engine: Engine, store: StoreKind) -> Result<()> {
    let database = shop::database(engine)?;
    let project = Project::new(&database, store, &shop::job("2023-09-10"))?;
    let (original, first) = (database.snapshot()?, get(&project, 7)?);

    // Settling fails with the rows deleted and published, and is done again.
    let gate = project.gate("settle.sealed");
    let run = gate.hold_with("shelf.put=1*error", project.run())?;
    assert_eq!(get(&project, 7)?["record"], first["record"]);
    gate.open()?;
    run.wait()?.report()?;
    let archived = get(&project, 7)?;
    assert_eq!((&archived["found_in"], &archived["record"]), (&"archive".into(), &first["record"]));
    assert_eq!(project.drumlin("restore JOB --key 7 --yes").report()?.tables["orders"], 1);
    assert_eq!(get(&project, 7)?["found_in"], "source");
    project.drumlin("restore JOB --all --yes").report()?;
    database.snapshot()?.ensure_equals(&original)?;
    assert!(project.archive()?.rows("orders", "id")?.is_empty());

    database.execute("ALTER TABLE orders ADD COLUMN gift INTEGER; UPDATE orders SET gift = id")?;
    let oracle = shop::oracle(&database, LATER)?;
    project.write_job(&shop::job(LATER))?;
    oracle.check_report(&project.run().report()?)?;
    oracle.check_archived(&project)?;
    assert_eq!(get(&project, 70)?["record"]["gift"], 70);
    assert!(project.archive()?.files("_drumlin/staging").is_empty());

    tamper(&project, 1, "status", "lost")?;
    project.drumlin("verify JOB").exits(0)?;
    let Verification { problems, .. } = project.drumlin("verify JOB --full").exits(3)?.json()?;
    assert!(problems.len() == 1 && problems[0].contains("changed rows"), "{problems:?}");
    tamper(&project, 3, "drumlin_segment", "0000000099-00000000")?;
    let Verification { problems, .. } = project.drumlin("verify JOB").exits(3)?.json()?;
    assert!(
        problems.len() == 2 && problems[0].contains(", and not ") && problems[1].contains("in no manifest"),
        "{problems:?}"
    );
    project.drumlin("restore JOB --key 1 --yes").exits(3)?;
    Ok(())
}

on_both_servers!(an_archive_table_that_would_change_a_value_is_refused);
fn an_archive_table_that_would_change_a_value_is_refused(engine: Engine) -> Result<()> {
    let database = Database::new(engine)?;
    database.execute(
        "CREATE TABLE notes (n INT PRIMARY KEY, body TEXT); INSERT INTO notes VALUES (1, repeat('x', 2000))",
    )?;
    let oracle = Oracle::new(&database, vec![Selection::new("notes", "n", "true")])?;
    let project = Project::new(&database, StoreKind::Sql(engine), "table = 'notes'\nall_rows = true")?;
    let tables = project.store.tables.as_ref().context("archive tables")?;

    tables.execute("CREATE TABLE notes_archive (n INT, body VARCHAR(1024))")?;
    project.run().exits(4)?.says(&["notes_archive.body", "1024", "to text"])?;

    // No type shows this one.
    tables.execute(match engine {
        Engine::Postgres => {
            "ALTER TABLE notes_archive ALTER body TYPE text;
             CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.body = left(NEW.body, 9); RETURN NEW; END';
             CREATE TRIGGER cut BEFORE INSERT ON notes_archive FOR EACH ROW EXECUTE FUNCTION cut()"
        }
        _ => {
            "ALTER TABLE notes_archive MODIFY body text;
             CREATE TRIGGER cut BEFORE INSERT ON notes_archive FOR EACH ROW SET NEW.body = left(NEW.body, 9)"
        }
    })?;
    project.run().exits(4)?;
    assert!(project.status()?.reason.is_some_and(|reason| reason.contains("none of them was deleted")));
    assert_eq!(tables.count("notes_archive")?, 0);
    oracle.check_unchanged()
}

on_both_servers!(only_a_type_that_keeps_archived_values_is_advised);
fn only_a_type_that_keeps_archived_values_is_advised(engine: Engine) -> Result<()> {
    let database = Database::new(engine)?;
    database.execute(
        "CREATE TABLE bills (n INT PRIMARY KEY, parts INT, total DECIMAL(8, 4)); INSERT INTO bills VALUES (1, 2, 1.2345)",
    )?;
    let project = Project::new(&database, StoreKind::Sql(engine), "table = 'bills'\nall_rows = true")?;
    let tables = project.store.tables.as_ref().context("archive tables")?;
    let retype = |table: &str, column: &str, to: &str| match engine {
        Engine::Postgres => format!("ALTER TABLE {table} ALTER {column} TYPE {to}"),
        _ => format!("ALTER TABLE {table} MODIFY {column} {to}"),
    };
    project.run().report()?;

    database.execute(&retype("bills", "parts", "bigint"))?;
    project.run().exits(4)?.says(&["change its type to bigint"])?;
    tables.execute(&retype("bills_archive", "parts", "bigint"))?;
    project.drumlin("verify JOB --full").exits(0)?;

    database.execute(&retype("bills", "total", "decimal(12, 2)"))?;
    project.run().exits(4)?.says(&["bills_archive.total", "leave it"])?;
    Ok(())
}

#[test]
fn archive_tables_beside_the_source_feed_a_second_job() -> Result<()> {
    let database = Database::new(Engine::Postgres)?;
    database.execute(
        "CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE items (id int PRIMARY KEY, order_id int REFERENCES orders);
         INSERT INTO orders SELECT generate_series(1, 10); INSERT INTO items SELECT id, id FROM orders",
    )?;
    let project = Project::new(&database, StoreKind::Folder, "table = 'orders'\nall_rows = true")?;
    let file = std::fs::read_to_string(project.job_file())?;
    std::fs::write(project.job_file(), file.replace("to = \"lake\"", "to = \"source\""))?;
    let second = format!("{}-on", project.job);
    project.append(&format!(
        "[jobs.{second}]\nkind = 'archive'\nsource = 'source'\nto = 'lake'\ntable = 'orders_archive'\nwhere = 'id <= 4'
         links = ['items_archive(drumlin_segment, drumlin_record) -> orders_archive(drumlin_segment, drumlin_record)']"
    ))?;

    let gate = project.gate("settle.published");
    let run = gate.hold(project.run())?;
    // The first job may yet write these rows again.
    assert_eq!(project.drumlin(&format!("run {second} --yes")).report()?.rows, 0);
    gate.open()?;
    run.wait()?.report()?;
    let moved_on = project.drumlin(&format!("run {second} --yes")).report()?;

    assert_eq!((moved_on.rows, database.count("items_archive")?), (8, 6));
    assert_eq!(project.drumlin("verify JOB --full").exits(0)?.json::<Value>()?["moved_on"], 8);
    project.drumlin(&format!("restore {second} --all --yes")).report()?;
    let gate = project.gate("restore.done");
    let restore = gate.hold(project.drumlin("restore JOB --all --yes"))?;
    // These are in the source again.
    assert_eq!(project.drumlin(&format!("run {second} --yes")).report()?.rows, 0);
    gate.open()?;
    assert_eq!(restore.wait()?.report()?.rows, 20);
    assert_eq!((database.count("items")?, database.count("items_archive")?), (10, 0));

    project.append(
        "[jobs.purge]\nkind = 'purge'\nsource = 'source'\ntable = 'orders_archive'\nwhere = 'id > 0'",
    )?;
    project.drumlin("run purge --yes").exits(4)?.says(&["orders_archive is an archive table"])?;
    database.execute("ALTER TABLE items_archive SET UNLOGGED")?;
    project.run().exits(4)?.says(&["items_archive SET LOGGED"])?;
    Ok(())
}

#[test]
fn documents_have_native_values_and_a_large_family_is_split_or_held() -> Result<()> {
    let database = Database::new(Engine::Postgres)?;
    database.execute(
        "CREATE TABLE orders (n int PRIMARY KEY, total numeric(10, 2), at timestamptz);
         CREATE TABLE scans (n int PRIMARY KEY, of_order int REFERENCES orders, page text);
         INSERT INTO orders SELECT n, -12.30, '2020-01-02 03:04:05.678901Z' FROM generate_series(1, 3) n;
         INSERT INTO scans VALUES (1, 1, 'a'), (9, 3, repeat('x', 8000000));
         INSERT INTO scans SELECT n, 2, repeat('x', 4200000) FROM generate_series(2, 5) n",
    )?;
    let leaving = vec![Selection::new("orders", "n", "n < 3"), Selection::new("scans", "n", "of_order < 3")];
    let oracle = Oracle::new(&database, leaving)?;
    let project =
        Project::new(&database, StoreKind::Mongo, "table = 'orders'\nall_rows = true\ncollection = 'old'")?;
    let mongo = project.store.mongo.as_ref().context("MongoDB")?;
    mongo.command(doc! { "create": "old", "capped": true, "size": 4096 })?;
    project.run().exits(4)?.says(&["`old`", "capped"])?;
    mongo.command(doc! { "drop": "old" })?;

    let report = project.run().report()?;

    assert!(report.roots_stayed() == 1 && report.stayed[0].reason.contains("7 MB"), "{report:?}");
    assert_eq!(mongo.find("old", doc! { "drumlin_table": "scans" })?.len(), 1);
    let order = &mongo.find("old", doc! { "scans.page": "a" })?[0];
    assert_eq!(order.get_decimal128("total")?.to_string(), "-12.30");
    assert_eq!(order.get_datetime("at")?.try_to_rfc3339_string()?, "2020-01-02T03:04:05.678Z");
    assert_eq!(order.get_document("drumlin_exact")?, &doc! { "at": "2020-01-02T03:04:05.678901" });
    oracle.check_archived(&project)?;
    oracle.restore(&project).map(drop)
}
