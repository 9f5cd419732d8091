//! Archives of a DynamoDB table, and the ways to read them and bring them back.

mod doubt;

use std::time::{Instant, UNIX_EPOCH};

use anyhow::Result;
use drumlin_tests::dynamo::{Call, EXPIRED, OLD, Table, Trouble, Writer, by_id, id, is_old, item, odd_item};
use drumlin_tests::{Report, Servers, Signal, StoreKind, Verification, duckdb};
use serde_json::{Value, json};

const VERSIONED: &str = "version_attribute = \"version\"";

fn archive(store: StoreKind, count: u64, more: &str) -> Result<Table> {
    Table::on(
        &Servers::shared(),
        store,
        count,
        &format!("kind = \"archive\"\nto = \"lake\"\n{EXPIRED}\n{more}"),
    )
}

/// Each old item is in the archive once, and each other item in the table.
fn check_archived(table: &Table) -> Result<()> {
    let (archived, old) = (table.archived()?, table.original_where(is_old));
    assert_eq!((archived.len(), by_id(archived)), (old.len(), old));
    assert_eq!(table.items()?, table.original_where(|item| !is_old(item)));
    assert_eq!(table.project.archive()?.files("_drumlin/staging"), Vec::<std::path::PathBuf>::new());
    table.drumlin("verify JOB --full").exits(0).map(drop)
}

cases!(every_type_goes_and_comes_back_exactly {
    in_a_folder: (StoreKind::Folder, ""),
    in_bundles_in_s3: (StoreKind::S3, "copy.plain=skip"),
});
fn every_type_goes_and_comes_back_exactly(store: StoreKind, failpoints: &str) -> Result<()> {
    let mut table = archive(store, 100, VERSIONED)?;
    let odd = odd_item(700);
    table.put([odd.clone()])?;
    table.original.insert(id(700), odd.clone());

    table.drumlin("verify JOB").exits(3)?;
    assert_eq!(table.run().failpoints(failpoints).report()?.rows, 61);
    check_archived(&table)?;
    assert_eq!(table.drumlin("verify JOB").exits(0)?.json::<Verification>()?.rows, 61);
    assert!(!table.project.histories_as_text()?.contains("confidential"));

    let get = |key: &str| table.drumlin(&format!("get JOB {key}")).output()?.json::<Value>();
    let (archived, live) = (get("item-00700 0.0")?, get("item-00001 1")?);
    assert_eq!((&archived["found_in"], &archived["record"]), (&json!("archive"), &odd));
    assert_eq!((&live["found_in"], &live["record"]), (&json!("source"), &table.original[&id(1)]));
    table.drumlin("get JOB item-00700 1").exits(1)?;
    table.drumlin("get JOB item-00700").exits(2)?.says(&["part of type N"])?;
    if store == StoreKind::Folder {
        let script = table.drumlin("catalog JOB --for duckdb").plain().exits(0)?.stdout;
        let query =
            format!("SELECT count(*) FROM {} WHERE (drumlin_item ->> '$.status.S') = 'open'", table.name);
        assert_eq!(duckdb(&format!("{script}\n{query}"))?.trim(), "10");
    }

    assert_eq!(table.drumlin("restore JOB --key item-00700 0 --yes").report()?.rows, 1);
    assert_eq!(table.drumlin("restore JOB --until 2015-02-01 --yes").report()?.rows, 20);
    assert_eq!(table.drumlin("restore JOB --all --yes").report()?.rows, 40);
    assert_eq!((table.items()?, table.archived()?), (table.original.clone(), Vec::new()));
    Ok(())
}

cases!(what_changes_between_copy_and_delete_is_not_archived {
    before_its_second_read: ("verify.done"),
    after_it: ("dynamo.claimed"),
});
fn what_changes_between_copy_and_delete_is_not_archived(failpoint: &str) -> Result<()> {
    let table = archive(StoreKind::Folder, 20, VERSIONED)?;
    let mut unversioned = item(30, Some(OLD), 1);
    unversioned.as_object_mut().map(|item| item.remove("version"));
    table.put([unversioned.clone()])?;
    let gate = table.project.gate(failpoint);
    let run = gate.hold(table.run())?;
    let mut changed = table.original[&id(2)].clone();
    (changed["version"], changed["added"]) = (json!({ "N": "2" }), json!({ "S": "since" }));
    table.put([changed.clone()])?;
    table.emulator.delete(&table.name, 3)?;
    gate.open()?;

    let report = run.wait()?.report()?;
    let (archived, live) = (by_id(table.archived()?), table.items()?);
    assert_eq!((report.rows, archived.len(), report.stayed.len()), (10, 10, 4), "{report:?}");
    assert_eq!((&live[&id(2)], &live[&id(30)]), (&changed, &unversioned));
    assert!(!archived.contains_key(&id(2)) && !archived.contains_key(&id(3)));
    Ok(())
}

cases!(an_item_that_was_wrongly_called_immutable_stays {
    before_its_second_read: ("verify.done", "it was not deleted"),
    after_it: ("dynamo.claimed", "it was put back"),
});
fn an_item_that_was_wrongly_called_immutable_stays(failpoint: &str, fate: &str) -> Result<()> {
    let table = archive(StoreKind::Folder, 3, "immutable = true")?;
    let gate = table.project.gate(failpoint);
    let run = gate.hold(table.run())?;
    let mut changed = table.original[&id(2)].clone();
    changed["added"] = json!({ "S": "since" });
    table.put([changed.clone()])?;
    gate.open()?;

    let failed: Report = run.wait()?.exits(3)?.json()?;
    assert!(failed.reason.as_ref().is_some_and(|reason| reason.contains(fate)), "{failed:?}");
    assert_eq!((&table.items()?[&id(2)], table.archived()?), (&changed, Vec::new()));
    Ok(())
}

cases!(a_killed_archive_ends_exact {
    when_staged: ("copy.done=abort"),
    before_a_chunk: ("dynamo.claimed=1+abort"),
    after_a_chunk: ("dynamo.moved=1+abort"),
    when_sealed: ("settle.sealed=abort"),
});
fn a_killed_archive_ends_exact(failpoint: &str) -> Result<()> {
    let table = archive(StoreKind::Folder, 150, &format!("{VERSIONED}\nwrite_capacity = 20"))?;
    assert_eq!(table.run().failpoints(failpoint).output()?.status.code(), None);
    table.drumlin("get JOB item-00002 2").exits(0)?;
    table.write_job(&format!("kind = \"archive\"\nto = \"lake\"\n{EXPIRED}\n{VERSIONED}"))?;
    assert_eq!(table.run().report()?.rows, 90);
    check_archived(&table)
}

/// It was to delete items that a later run has restored since.
#[test]
fn a_frozen_attempt_deletes_nothing_when_it_wakes() -> Result<()> {
    let table = archive(StoreKind::Folder, 20, VERSIONED)?;
    let gate = table.project.gate("verify.done");
    let frozen = gate.hold(table.run())?;
    frozen.signal(Signal::SIGSTOP)?;
    table.run().report()?;
    table.drumlin("restore JOB --all --yes").report()?;
    let writes = table.proxy.writes();
    gate.open()?;
    frozen.signal(Signal::SIGCONT)?;
    frozen.wait()?;

    assert_eq!((table.proxy.writes(), table.items()?), (writes, table.original.clone()));
    table.run().report()?;
    check_archived(&table)
}

/// The job deleted each copy. Or else it was current just before a delete whose outcome the job could not learn.
fn check_none_stale(table: &Table, archived: &[Value], killed_at: Instant) {
    let calls = table.proxy.calls();
    for copy in archived.iter().filter(|copy| calls.iter().all(|call| call.answer["Attributes"] != **copy)) {
        let has_copy = |call: &&Call| {
            call.answer["Responses"][&table.name].as_array().is_some_and(|items| items.contains(copy))
        };
        let was_lost =
            |call: &Call| call.trouble == Some(Trouble::LostReply) && call.request["Key"]["id"] == copy["id"];
        let read = calls.iter().find(has_copy);
        assert!(
            read.is_some_and(|read| read.at < killed_at || calls.iter().any(was_lost)),
            "{copy} is stale"
        );
    }
}

#[test]
fn an_archive_and_its_restore_lose_nothing_on_a_bad_day() -> Result<()> {
    let table = archive(StoreKind::S3, 400, &format!("{VERSIONED}\nwrite_capacity = 100"))?;
    table.proxy.have_a_bad_day();
    let (writer, run) = (Writer::start(&table, None), table.run().spawn()?);
    table.proxy.wait_for_writes(100)?;
    run.kill()?;
    let killed_at = Instant::now();
    table.run().report()?;
    let (written, live, archived) = (writer.stop()?, table.items()?, table.archived()?);

    written.check(&live, is_old);
    let gone = written.latest.iter().filter(|(id, _)| !live.contains_key(*id)).map(|(_, item)| item);
    for item in gone.chain(&written.taken) {
        assert_eq!(archived.iter().filter(|copy| *copy == item).count(), 1, "{item}");
    }
    assert!(archived.iter().all(|copy| !live.values().any(|item| item == copy)));
    check_none_stale(&table, &archived, killed_at);
    table.proxy.ensure_caused(&[
        Trouble::Throttled,
        Trouble::LostReply,
        Trouble::EmptyPage,
        Trouble::UnprocessedKeys,
    ])?;

    let restore = || table.drumlin("restore JOB --all --yes");
    table.write_job(&format!("kind = \"archive\"\nto = \"lake\"\n{EXPIRED}\n{VERSIONED}"))?;
    assert_eq!(restore().failpoints("dynamo.moved=abort").output()?.status.code(), None);
    restore().report()?;
    let (restored, conflicts) = (table.items()?, table.archived()?);
    assert!(written.latest.iter().all(|(id, item)| restored.get(id) == Some(item)));
    assert!(
        archived.iter().all(|copy| conflicts.contains(copy) != restored.values().any(|item| item == copy))
    );
    table.drumlin("verify JOB --full").exits(0).map(drop)
}

#[test]
fn a_restore_leaves_what_ttl_would_delete() -> Result<()> {
    let table = archive(StoreKind::Folder, 10, VERSIONED)?;
    let mut due = item(30, Some(OLD), 1);
    due["expires"] = json!({ "N": (UNIX_EPOCH.elapsed()?.as_secs() - 60).to_string() });
    table.put([due.clone()])?;
    table.run().report()?;
    let ttl = json!({ "Enabled": true, "AttributeName": "expires" });
    table
        .emulator
        .call("UpdateTimeToLive", json!({ "TableName": table.name, "TimeToLiveSpecification": ttl }))?;

    table.drumlin("restore JOB --all --yes").report()?;

    assert_eq!((table.items()?, table.archived()?), (table.original.clone(), vec![due]));
    Ok(())
}

#[test]
fn an_archive_belongs_to_one_table() -> Result<()> {
    let (table, other) = (archive(StoreKind::Folder, 10, VERSIONED)?, Table::new(10, "")?);
    table.run().report()?;
    let job = std::fs::read_to_string(table.project.job_file())?;
    std::fs::write(table.project.job_file(), job.replace(&table.name, &other.name))?;

    table.run().exits(4)?.says(&["holds the archive of", "approve"])?;
    assert_eq!(other.items()?, other.original);
    table.drumlin("approve JOB source").exits(0)?;
    assert_eq!(table.run().report()?.rows, 6);
    Ok(())
}
