//! A purge of a DynamoDB table by moving what stays to a new one.

use anyhow::Result;
use drumlin_tests::dynamo::{EXPIRED, Table, Trouble, Writer, YOUNG, by_id, id, is_old, item, key};
use drumlin_tests::{Process, Signal, State};
use serde_json::{Value, json};

fn swap(count: u64, more: &str) -> Result<Table> {
    Table::new(
        count,
        &format!("kind = \"purge\"\nstrategy = \"swap\"\nto_table = \"NEW\"\n{EXPIRED}\n{more}"),
    )
}

/// Starts the run, and then a worker that carries it on from its first gate.
fn begin(table: &Table, failpoints: &str) -> Result<Process> {
    table.run().exits(1)?.says(&["dual-writes"])?;
    let mut worker = table.drumlin("worker").failpoints(failpoints).spawn()?;
    table.detach(&mut worker).map(|()| worker)
}

fn describe(table: &Table, name: &str) -> Result<Value> {
    Ok(table.emulator.call("DescribeTable", json!({ "TableName": name }))?["Table"].take())
}

#[test]
fn a_swap_loses_nothing_on_a_bad_day() -> Result<()> {
    let table =
        swap(500, "where = \"#status <> :open\"\nvalues = { open = \"open\" }\nwrite_capacity = 400")?;
    let recovery = json!({ "PointInTimeRecoveryEnabled": true });
    table.emulator.call(
        "UpdateContinuousBackups",
        json!({ "TableName": table.name, "PointInTimeRecoverySpecification": recovery }),
    )?;
    table.proxy.have_a_bad_day();
    let worker = begin(&table, "")?;
    let (old, new) = (describe(&table, &table.name)?, describe(&table, &table.twin())?);
    for path in [
        "/KeySchema",
        "/AttributeDefinitions",
        "/GlobalSecondaryIndexes/0/KeySchema",
        "/BillingModeSummary/BillingMode",
    ] {
        assert!(old.pointer(path).is_some() && old.pointer(path) == new.pointer(path), "{path}: {new}");
    }
    assert!(
        table
            .emulator
            .call("DescribeContinuousBackups", json!({ "TableName": table.twin() }))?
            .to_string()
            .contains("Status\":\"ENABLED")
    );

    let writer = Writer::start(&table, Some(table.twin()));
    table.pass("dual-writes")?;
    table.proxy.wait_for_writes(80)?;
    worker.kill()?;
    let _worker = table.drumlin("worker").spawn()?;
    table.pass("reads")?;
    table.reach("old-writes")?;
    let written = writer.stop()?;
    assert_eq!(table.items()?, written.latest);
    table.pass("old-writes")?;
    table.pass(&format!("drop {}", table.name))?;
    table.project.wait_until(&[State::Done])?;

    assert!(describe(&table, &table.name).is_err());
    written
        .check(&table.emulator.items(&table.twin())?, |item| is_old(item) && item["status"]["S"] != "open");
    table.proxy.ensure_caused(&[
        Trouble::Throttled,
        Trouble::LostReply,
        Trouble::EmptyPage,
        Trouble::UnprocessedKeys,
    ])
}

#[test]
fn a_copy_overwrites_no_newer_item_and_brings_back_no_deleted_one() -> Result<()> {
    let table = swap(50, "")?;
    let (gate, tables) = (table.project.gate("dynamo.judged"), [table.name.clone(), table.twin()]);
    let compared = table.project.gate("dynamo.compare");
    let mut worker = begin(&table, &format!("{gate};{compared}"))?;
    table.pass("dual-writes")?;
    gate.wait_for(&mut worker)?;
    let newer = by_id((0..50).step_by(2).map(|number| item(number, Some(YOUNG), 2)));
    for name in &tables {
        table.emulator.put(name, newer.values().cloned())?;
        (1..50).step_by(2).try_for_each(|number| table.emulator.delete(name, number).map(drop))?;
    }
    gate.open()?;
    compared.wait_for(&mut worker)?;
    assert_eq!(table.emulator.items(&table.twin())?, newer);
    compared.open()?;
    table.reach("reads")
}

#[test]
fn differences_are_repaired_only_until_the_new_table_is_in_use() -> Result<()> {
    let table = swap(50, "")?;
    let (new, drop_old) = (&table.twin(), format!("drop {}", table.name));
    let _worker = begin(&table, "")?;
    // What an application leaves that fails between its two writes.
    table.emulator.put(new, [item(1, Some(YOUNG), 0), item(900, None, 1)])?;
    table.pass("dual-writes")?;
    table.reach("reads")?;
    assert_eq!(table.emulator.items(new)?, table.original_where(|item| !is_old(item)));

    table.emulator.put(new, [item(1, Some(YOUNG), 2)])?;
    table.pass("reads")?;
    table.pass("differences")?;
    assert_eq!(table.emulator.items(new)?[&id(1)], item(1, Some(YOUNG), 2));

    table.reach("old-writes")?;
    table.put([item(902, None, 1)])?;
    table.pass("old-writes")?;
    table.reach(&drop_old)?;
    table.project.wait_for_reason(&format!("2 items of {} are missing or different", table.name))?;
    table.drumlin("approve JOB drop").exits(2)?;
    table.drumlin(&format!("approve JOB drop {new}")).exits(2)?.says(&[&drop_old])?;
    table.put([item(901, None, 1)])?;
    table.pass(&drop_old)?;
    table.project.wait_for_reason("has changed since its writes were to stop")?;
    assert_eq!(table.items()?.len(), 52);

    table.drumlin("cancel JOB").report()?;
    table.run().exits(1)?.says(&["reads"])?;
    assert_eq!(table.emulator.items(new)?[&id(1)], item(1, Some(YOUNG), 2));
    Ok(())
}

cases!(a_busy_item_that_differs_is_repaired { in_a_quiet_attribute: ("version"), in_its_counter: ("hits") });
/// The application does not put whole items, so its writes to both tables do not mend the difference.
fn a_busy_item_that_differs_is_repaired(attribute: &str) -> Result<()> {
    let table = swap(3, "")?;
    let _worker = begin(&table, "")?;
    let mut stray = item(1, Some(YOUNG + 1), 1);
    stray[attribute] = json!({ "N": "-1000" });
    table.emulator.put(&table.twin(), [stray])?;
    let (emulator, tables, one_at_a_time) =
        (table.emulator.clone(), [table.name.clone(), table.twin()], std::sync::Mutex::new(()));
    table.proxy.cause(move |_, request| {
        let (keys, _turn) = (request["RequestItems"][&tables[1]]["Keys"].as_array()?, one_at_a_time.lock());
        for name in tables.iter().filter(|_| keys.contains(&key(1))) {
            let hit = json!({ "TableName": name, "Key": key(1), "UpdateExpression": "ADD hits :one", "ExpressionAttributeValues": { ":one": { "N": "1" } } });
            emulator.call("UpdateItem", hit).expect("the application writes");
        }
        None
    });
    table.pass("dual-writes")?;
    table.reach("reads")?;

    let old = table.items()?.remove(&id(1));
    assert!(old.as_ref().is_some_and(|item| item["hits"].is_object()));
    assert_eq!(table.emulator.items(&table.twin())?.remove(&id(1)), old);
    Ok(())
}

/// By then the application writes to the new table alone, so the old one still has what it deletes.
#[test]
fn a_copy_that_was_frozen_in_doubt_brings_nothing_back() -> Result<()> {
    let table = swap(1, "")?;
    let frozen = begin(&table, "")?;
    table.proxy.swallow_writes_after(0);
    table.pass("dual-writes")?;
    table.proxy.wait_to_cause(Trouble::Unanswered, 1)?;
    frozen.signal(Signal::SIGSTOP)?;
    table.proxy.cause_nothing();
    table.proxy.hang_up();
    let _worker = table.drumlin("worker").spawn()?;
    table.pass("reads")?;
    table.pass("old-writes")?;
    table.emulator.delete(&table.twin(), 0)?;

    table.wake(&frozen)?;
    assert_eq!(table.emulator.items(&table.twin())?.len(), 0);
    Ok(())
}

#[test]
fn a_table_that_the_swap_did_not_make_is_refused() -> Result<()> {
    let (table, other) = (swap(10, "")?, Table::new(10, "")?);
    table.write_job(&format!(
        "kind = \"purge\"\nstrategy = \"swap\"\nto_table = {:?}\n{EXPIRED}",
        other.name
    ))?;
    table.run().exits(4)?.says(&["choose another `to_table`"])?;
    assert_eq!(other.items()?, other.original);
    Ok(())
}
