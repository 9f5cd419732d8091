//! `get`, `serve` and the Rust API find a record wherever it is.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use drumlin_tests::fixtures::{CUTOFF, shop};
use drumlin_tests::{Database, Engine, Project, StoreKind, wait_for};
use serde_json::{Value, json};

/// It leaves, and has a row in every table that follows.
const ORDER: u64 = 70;

fn shop_project(database: &Database, store: StoreKind, before: &str) -> Result<Project> {
    Project::new(database, store, &format!("{}\nlookup = ['customer_id']", shop::job(before)))
}

fn get(project: &Project, arguments: impl std::fmt::Display) -> Result<Value> {
    project.drumlin(&format!("get JOB {arguments}")).exits(0)?.json()
}

fn records(answer: &Value) -> Vec<String> {
    let records = answer["records"].as_array().into_iter().flatten();
    itertools::sorted(records.map(|found| found["record"].to_string())).collect()
}

cases!(a_record_reads_the_same_in_the_source_and_the_archive {
    postgres: (Engine::Postgres, StoreKind::S3),
    mysql: (Engine::MySql, StoreKind::Folder),
    sqlite: (Engine::Sqlite, StoreKind::Folder),
});
fn a_record_reads_the_same_in_the_source_and_the_archive(engine: Engine, store: StoreKind) -> Result<()> {
    let database = shop::database(engine)?;
    let project = shop_project(&database, store, CUTOFF)?;
    let (live, of_customer) = (get(&project, ORDER)?, get(&project, "--by customer_id 21")?);

    project.run().report()?;

    let archived = get(&project, ORDER)?;
    assert_eq!((&live["found_in"], &archived["found_in"]), (&json!("source"), &json!("archive")));
    assert_eq!(archived["record"], live["record"]);
    let order = &archived["record"];
    assert_eq!(order["order_items"].as_array().map(Vec::len), Some(2));
    assert_eq!(order["payments"][0]["refunds"], json!([{ "id": ORDER, "payment_id": 100_000 + ORDER }]));
    assert_eq!(
        (&order["notes"][0]["body"], &order["audit"][0]["id"]),
        (&json!("Note on order 70"), &json!(70))
    );

    let in_both = get(&project, "--by customer_id 21")?;
    assert_eq!((records(&in_both).len(), records(&in_both)), (60, records(&of_customer)));
    assert_eq!(
        (&in_both["records"][0]["found_in"], &in_both["records"][59]["found_in"]),
        (&json!("source"), &json!("archive"))
    );
    for missing in ["999999", "-1", "seventy", "70'--"] {
        assert_eq!(
            project.drumlin("get JOB").arg(missing).exits(1)?.json::<Value>()?["found_in"],
            Value::Null
        );
    }
    project.drumlin("get JOB --by status open").exits(2)?.says(&["does not list `status`"])?;
    Ok(())
}

#[test]
fn a_record_is_found_at_every_moment_of_its_moves() -> Result<()> {
    let database = shop::database(Engine::Postgres)?;
    let project = shop_project(&database, StoreKind::Folder, CUTOFF)?;
    let (order, of_customer) = (get(&project, ORDER)?, records(&get(&project, "--by customer_id 21")?));
    let check = |place: &str| {
        let found = get(&project, ORDER)?;
        assert_eq!((&found["found_in"], &found["record"]), (&json!(place), &order["record"]));
        assert_eq!(records(&get(&project, "--by customer_id 21")?), of_customer);
        anyhow::Ok(())
    };
    let places = ["delete.marked", "delete.done", "settle.sealed", "settle.published", "settle.cleared"];
    let gates = places.map(|place| project.gate(place));
    let mut run = project.run().failpoints(itertools::join(&gates, ";")).spawn()?;
    for (at, gate) in gates.iter().enumerate() {
        gate.wait_for(&mut run)?;
        if at == 0 {
            // It was copied, but it is the application that deletes it.
            database.execute("DELETE FROM payments WHERE order_id = 1; DELETE FROM order_items WHERE order_id = 1; DELETE FROM orders WHERE id = 1")?;
        }
        check(if at == 0 { "source" } else { "archive" })?;
        project.drumlin("get JOB 1").exits(1)?;
        gate.open()?;
    }
    run.wait()?.report()?;

    // The look-up has found the source empty and the index stale when the restore takes the record back.
    fs::remove_dir_all(project.archive()?.folder.join("_drumlin/index"))?;
    check("archive")?;
    let gate = project.gate("get.source");
    let overtaken = gate.hold(project.drumlin(&format!("get JOB {ORDER}")))?;
    project.drumlin("restore JOB --all --yes").report()?;
    gate.open()?;
    assert_eq!(overtaken.wait()?.exits(0)?.json::<Value>()?["record"], order["record"]);
    check("source")
}

#[test]
fn many_runs_cost_a_look_up_no_more_requests_than_one() -> Result<()> {
    let database = Database::new(Engine::Postgres)?;
    database.execute(
        "CREATE TABLE events (id uuid PRIMARY KEY, n int, body text);
         INSERT INTO events SELECT md5(n::text)::uuid, n, md5(md5(n::text)) FROM generate_series(1, 60000) n",
    )?;
    let project = Project::new(&database, StoreKind::Folder, "")?;
    let (first, missing) = ("C4CA4238A0B923820DCC509A6F75849B", "00000000-0000-4000-8000-000000000000");
    let mut requests = Vec::new();
    for below in [45_000, 46_000, 47_000, 48_000, 49_000] {
        project.write_job(&format!("table = 'events'\nwhere = 'n < {below}'"))?;
        project.run().report()?;
        let found = get(&project, first)?;
        assert_eq!(found["record"]["n"], 1);
        let not_found: Value = project.drumlin("get JOB").arg(missing).exits(1)?.json()?;
        requests.push([found, not_found].map(|answer| answer["store_requests"].as_u64()));
    }
    assert!(requests.iter().flatten().all(|count| (1..20).contains(&count.unwrap_or(0))), "{requests:?}");
    assert_eq!(project.archive()?.files("_drumlin/index").len(), 1);
    Ok(())
}

on_every_engine!(odd_keys_are_found_as_people_type_them);
fn odd_keys_are_found_as_people_type_them(engine: Engine) -> Result<()> {
    let database = Database::new(engine)?;
    database.execute(&format!(
        "CREATE TABLE posts (site VARCHAR(20) NOT NULL, at {time} NOT NULL, n INT, to_site VARCHAR(20), to_at {time},
           PRIMARY KEY (site, at), FOREIGN KEY (to_site, to_at) REFERENCES posts (site, at));
         INSERT INTO posts VALUES ('a/b c', '2020-01-01 10:00:00', 1, NULL, NULL);
         INSERT INTO posts VALUES ('it''s', '2020-02-01 00:00:00', 2, 'a/b c', '2020-01-01 10:00:00');
         INSERT INTO posts VALUES ('007', '2020-03-01 00:00:00', 3, 'it''s', '2020-02-01 00:00:00')",
        time = engine.datetime_type()
    ))?;
    let project = Project::new(&database, StoreKind::Folder, "table = 'posts'\nall_rows = true")?;
    let reply = || project.drumlin("get JOB it's").arg("2020-02-01 00:00:00").exits(0)?.json::<Value>();
    let live = reply()?;
    assert_eq!((&live["record"]["n"], &live["record"]["posts"][0]["n"]), (&json!(2), &json!(3)));

    project.run().report()?;
    assert_eq!(reply()?["record"], live["record"]);
    project.drumlin("get JOB 7").arg("2020-03-01 00:00:00").exits(1)?;
    project.drumlin("get JOB 007").exits(2)?.says(&["(site, at)"])?;

    database.execute("INSERT INTO posts VALUES ('it''s', '2020-02-01 00:00:00', 4, NULL, NULL)")?;
    project.run().report()?;
    let twice = reply()?;
    assert_eq!((&twice["record"]["n"], &twice["earlier"][0]["record"]), (&json!(4), &live["record"]));
    Ok(())
}

/// The status and the body.
fn http(address: &str, path: &str, header: &str) -> Result<(u16, Value)> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n{header}\r\n\r\n")?;
    stream.read_to_string(&mut answer)?;
    Ok((answer[9..12].parse()?, serde_json::from_str(answer.split_once("\r\n\r\n").context("a body")?.1)?))
}

#[test]
fn services_and_programs_look_records_up() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let project = shop_project(&database, StoreKind::Folder, CUTOFF)?;
    project.run().report()?;
    let serve = |token: &str| {
        let mut server = project.drumlin("serve --listen 127.0.0.1:0").env("DRUMLIN_TOKEN", token).spawn()?;
        let address = wait_for("the server to listen", || {
            server.ensure_running()?;
            let said = server.stderr()?;
            Ok(said.split_once("http://").and_then(|(_, rest)| Some(rest.split_once(';')?.0.to_owned())))
        })?;
        anyhow::Ok((server, address))
    };
    let (records, local) = (format!("/jobs/{}/records", project.job), "Host: localhost");
    let order = format!("{records}/%370");

    let (_open, address) = serve("")?;
    assert_eq!(http(&address, &order, local)?, (200, get(&project, ORDER)?));
    assert_eq!(
        http(&address, &format!("{records}?customer_id=21"), local)?.1["records"][59]["found_in"],
        "archive"
    );
    for (path, status) in
        [(format!("{records}/0"), 404), (format!("{records}?status=open"), 400), ("/".into(), 400)]
    {
        assert_eq!(http(&address, &path, local)?.0, status, "{path}");
    }
    assert_eq!(http(&address, &order, "Host: shop.example")?.0, 403);

    let (_guarded, address) = serve("secret")?;
    for (header, status) in
        [(local, 401), ("Authorization: Bearer secre", 401), ("Authorization: Bearer secret", 200)]
    {
        assert_eq!(http(&address, &order, header)?.0, status, "{header}");
    }

    let printed = project.example("look_up", "JOB 70").plain().exits(0)?.stdout;
    assert_eq!(printed, "Archive: placed 2023-09-29 08:33:20, with the lines [1, 2]\n");
    Ok(())
}

#[test]
fn an_archive_that_is_gone_does_not_pass_for_an_empty_one() -> Result<()> {
    let database = shop::database(Engine::Sqlite)?;
    let project = shop::project(&database, StoreKind::Folder)?;
    project.drumlin("verify JOB").exits(0)?;
    project.run().report()?;

    std::fs::remove_dir_all(project.archive()?.folder)?;

    project.drumlin("get JOB 1").exits(3)?.says(&["check that the store is in place"])?;
    assert!(project.drumlin("verify JOB").exits(3)?.stdout.contains("check that the store is in place"));
    Ok(())
}
