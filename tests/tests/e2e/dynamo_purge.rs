//! Purges of a DynamoDB table by `rows` and by `ttl`.

mod controls;

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use drumlin_tests::dynamo::{EXPIRED, OLD, Table, Trouble, Writer, YOUNG, by_id, id, is_old, item, key};
use drumlin_tests::{Report, State, duckdb, wait_for};
use serde_json::{Value, json};

fn purge(count: u64, more: &str) -> Result<Table> {
    Table::new(count, &format!("kind = \"purge\"\n{EXPIRED}\n{more}"))
}

const CLOSED: &str = "where = \"(#status = :closed)\"\nvalues = { \":closed\" = \"closed\" }";

fn is_old_and_closed(item: &Value) -> bool {
    is_old(item) && item["status"]["S"] == "closed"
}

#[test]
fn permanent_items_stay_and_are_counted() -> Result<()> {
    let table = purge(300, CLOSED)?;
    let done = table.run().exits(0)?;
    let (report, cost) = (done.json::<Report>()?, &done.json::<Value>()?["cost"]);

    assert_eq!(table.items()?, table.original_where(|item| !is_old_and_closed(item)));
    assert_eq!(
        (report.rows, report.roots_stayed(), report.stayed[0].reason.as_str()),
        (150, 60, "no time in `at`")
    );
    // Each delete is written to the index too.
    assert_eq!(cost["write_units"], 300.0);
    let ratio = cost["dollars"]
        .as_f64()
        .zip(cost["estimated_dollars"].as_f64())
        .map(|(spent, estimate)| spent / estimate);
    assert!(ratio.is_some_and(|ratio| (0.8..1.25).contains(&ratio)), "{cost}");
    assert!(!table.project.histories_as_text()?.contains("confidential"));
    Ok(())
}

#[test]
fn ages_are_read_as_times_and_not_as_text() -> Result<()> {
    let table = Table::new(
        0,
        "kind = \"purge\"\nage_column = \"seen\"\nage_unit = \"milliseconds\"\nbefore = \"2020-01-01\"",
    )?;
    let old = [
        json!({ "S": "2020-01-01T01:00:00+02:00" }),
        json!({ "S": "2019-12-31" }),
        json!({ "N": "1500000000000" }),
    ];
    let others = [
        json!({ "S": "2019-12-31T23:00:00-02:00" }),
        json!({ "S": "0001-01-01T00:00:00Z" }),
        json!({ "S": "" }),
        json!({ "N": "0" }),
        json!({ "N": YOUNG.to_string() }),
        json!({ "NULL": true }),
    ];
    let aged = |(number, age): (u64, &Value)| {
        let mut item = key(number);
        item["seen"] = age.clone();
        item
    };
    table.put((0..).zip(others.iter().chain(&old)).map(aged))?;

    assert_eq!(table.run().report()?.roots_stayed(), 5);
    assert_eq!(table.items()?, by_id((0..).zip(&others).map(aged)));
    Ok(())
}

cases!(a_purge_loses_nothing_on_a_bad_day {
    by_scan: ("", Trouble::EmptyPage),
    by_index: ("keys_from_index = \"by_age\"", Trouble::EmptyPage),
    by_export: ("keys_from = \"keys.csv\"", Trouble::UnprocessedKeys),
});
fn a_purge_loses_nothing_on_a_bad_day(keys: &str, of_reads: Trouble) -> Result<()> {
    let table = purge(600, &format!("{CLOSED}\nwrite_capacity = 150\n{keys}"))?;
    let lines: String = (0..600).map(|number| format!("{},x,{}\r\n", number % 7, id(number))).collect();
    std::fs::write(table.project.path().join("keys.csv"), format!("\u{feff}PART,other,ID\r\n{lines}"))?;
    table.proxy.have_a_bad_day();
    let (writer, run) = (Writer::start(&table, None), table.run().spawn()?);
    table.proxy.wait_for_writes(100)?;
    run.kill()?;
    table.run().report()?;

    writer.stop()?.check(&table.items()?, is_old_and_closed);
    table.proxy.ensure_caused(&[Trouble::Throttled, Trouble::LostReply, of_reads])
}

#[test]
fn an_item_that_is_refreshed_after_the_scan_stays() -> Result<()> {
    let table = purge(10, "")?;
    let gate = table.project.gate("dynamo.judged");
    let run = gate.hold(table.run())?;
    let refreshed = by_id((0..10).map(|number| item(number, Some(YOUNG), 2)));
    table.put(refreshed.values().cloned())?;
    gate.open()?;

    let report = run.wait()?.report()?;
    assert_eq!((report.rows, table.items()?), (0, refreshed));
    assert!(report.stayed.iter().any(|stayed| stayed.reason.starts_with("changed")), "{report:?}");
    Ok(())
}

#[test]
fn keys_come_from_a_folder_of_parquet_and_a_bad_one_is_named() -> Result<()> {
    let table = purge(100, "keys_from = \"export\"\nwrite_capacity = 200")?;
    let folder = table.project.path().join("export");
    std::fs::create_dir(&folder)?;
    std::fs::write(folder.join("_SUCCESS"), "")?;
    for (codec, numbers) in [("snappy", "0, 30"), ("gzip", "20, 50"), ("zstd", "90, 900")] {
        let keys = format!("SELECT printf('item-%05d', n) AS id, n % 7 AS part FROM range({numbers}) t(n)");
        duckdb(&format!("COPY ({keys}) TO '{}/{codec}.parquet' (COMPRESSION {codec})", folder.display()))?;
    }
    assert_eq!(table.run().report()?.rows, 36);
    let is_listed =
        |item: &Value| !(id(50)..id(90)).contains(&item["id"]["S"].as_str().unwrap_or_default().to_owned());
    assert_eq!(table.items()?, table.original_where(|item| !(is_old(item) && is_listed(item))));

    std::fs::write(folder.join("a.csv"), "id,part\nitem-00052,3,3\n")?;
    table.run().exits(2)?.says(&["a.csv: line 2: it has 3 fields"])?;
    std::fs::write(folder.join("a.csv"), "id,part\nitem-00052,3\n  \n,\nitem-00053,1.2E+11\n")?;
    table.run().exits(2)?.says(&["a.csv: line 5: `part` is not a whole"]).map(drop)
}

#[test]
fn a_run_waits_for_approval_and_at_its_budget() -> Result<()> {
    let table = purge(300, "budget = 0.00005\nwrite_capacity = 200\napproval = true")?;
    table.run().exits(1)?.says(&["approve", "delete"])?;
    assert_eq!(table.proxy.writes(), 0);
    table.drumlin("approve JOB delete").output()?;
    let _worker = table.drumlin("worker").spawn()?;
    table.project.wait_for_reason("budget")?;
    let waiting = table.project.status()?;
    assert!((1..100).contains(&waiting.rows), "{waiting:?}");
    table.drumlin("approve JOB budget").report()?;
    assert_eq!(table.project.wait_until(&[State::Done])?.rows, 180);
    Ok(())
}

#[test]
fn max_rows_holds_where_the_estimate_is_low() -> Result<()> {
    let table = purge(10, "max_rows = 20\napproval = true")?;
    let _worker = table.drumlin("worker").spawn()?;
    table.run().exits(1)?;
    table.put((100..200).map(|number| item(number, Some(OLD), 1)))?;
    table.drumlin("approve JOB delete").output()?;
    table.project.wait_for_reason("max_rows")?;
    assert_eq!((table.project.status()?.rows, table.items()?.len()), (20, 90));

    table.drumlin("approve JOB cap").report()?;
    assert_eq!((table.project.wait_until(&[State::Done])?.rows, table.items()?.len()), (106, 4));
    Ok(())
}

#[test]
fn a_run_is_paused_and_tuned_without_losing_count() -> Result<()> {
    let table = purge(500, "write_capacity = 4")?;
    let _worker = table.drumlin("worker").spawn()?;
    let run = table.run().spawn()?;
    table.proxy.wait_for_writes(3)?;
    let paused = table.drumlin("pause JOB").report()?;
    drop(run);
    assert_eq!((paused.state, paused.rows), (State::Paused, 500 - table.items()?.len() as u64));

    table.drumlin("tune JOB --write-capacity 2000").report()?;
    let done = table.run().report()?;
    assert_eq!((done.rows, done.roots_stayed()), (300, 100));
    Ok(())
}

#[test]
fn a_schedule_starts_a_purge() -> Result<()> {
    let table = purge(20, "schedule = \"@every 2s\"")?;
    let _worker = table.drumlin("worker").spawn()?;
    wait_for("a worker to poll", || {
        Ok(table.drumlin("schedule apply").output()?.status.success().then_some(()))
    })?;
    wait_for("the purge", || {
        Ok((table.items()? == table.original_where(|item| !is_old(item))).then_some(()))
    })?;
    table.drumlin("schedule pause JOB").exits(0).map(drop)
}

const BY_TTL: &str = "strategy = \"ttl\"\nttl_attribute = \"expires\"";

fn ttl_status(table: &Table) -> Result<Value> {
    let answer = table.emulator.call("DescribeTimeToLive", json!({ "TableName": table.name }))?;
    Ok(answer["TimeToLiveDescription"]["TimeToLiveStatus"].clone())
}

#[test]
fn ttl_is_set_from_each_age_on_a_bad_day() -> Result<()> {
    let table = purge(400, &format!("{BY_TTL}\n{CLOSED}\nwrite_capacity = 100"))?;
    table.proxy.have_a_bad_day();
    let (writer, run) = (Writer::start(&table, None), table.run().spawn()?);
    table.proxy.wait_for_writes(80)?;
    run.kill()?;
    table.run().report()?;
    let (written, mut found) = (writer.stop()?, table.items()?);

    assert_eq!(ttl_status(&table)?, "ENABLED");
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let number = |value: &Value| value["N"].as_str().and_then(|digits| digits.parse::<u64>().ok());
    for (id, item) in &mut found {
        let expires = item.as_object_mut().and_then(|item| item.remove("expires")).as_ref().and_then(number);
        match (number(&item["at"]).filter(|_| item["status"]["S"] == "closed"), expires) {
            (Some(_), Some(expires)) if is_old(item) => {
                assert!((now - 100_000..now).contains(&expires), "{item}")
            }
            (Some(age), Some(expires)) => assert_eq!(expires, age + 30 * 86_400),
            (Some(_), None) => assert!(written.touched.contains(id), "{id} got no TTL"),
            (None, expires) => assert_eq!(expires, None, "{item}"),
        }
        assert_eq!(Some(&*item), written.latest.get(id), "{id} is stale, or was brought back");
    }
    // The emulator may have expired some by now.
    assert!(written.latest.iter().all(|(id, item)| found.contains_key(id) || is_old_and_closed(item)));
    table.proxy.ensure_caused(&[Trouble::Throttled, Trouble::LostReply, Trouble::EmptyPage])
}

#[test]
fn ttl_stays_off_while_items_would_expire_by_surprise() -> Result<()> {
    let table = purge(20, BY_TTL)?;
    let carrying = |number, age, expires: u64| {
        let mut item = item(number, age, 1);
        item["expires"] = json!({ "N": expires.to_string() });
        item
    };
    table.put([
        carrying(30, None, YOUNG),
        carrying(31, Some(YOUNG), YOUNG),
        carrying(32, Some(OLD), YOUNG),
        carrying(33, None, 0),
    ])?;

    table.run().exits(4)?.says(&["approve", "ttl"])?;
    table.project.wait_for_reason("2 items already have")?;
    assert_eq!((ttl_status(&table)?, table.proxy.writes()), (json!("DISABLED"), 0));

    let _worker = table.drumlin("worker").spawn()?;
    table.drumlin("approve JOB ttl").report()?;
    assert_eq!((table.project.wait_until(&[State::Done])?.rows, ttl_status(&table)?), (16, json!("ENABLED")));
    Ok(())
}
