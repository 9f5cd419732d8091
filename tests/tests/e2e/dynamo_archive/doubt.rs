//! Archives and restores in which an attempt cannot know what its writes did.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use drumlin_tests::dynamo::{OLD, Table, Trouble, YOUNG, by_id, id, is_old, item, key};
use drumlin_tests::{Process, Servers, Signal, State, StoreKind};

use super::{VERSIONED, archive, check_archived};

/// With twelve old items.
fn small(more: &str) -> Result<Table> {
    archive(StoreKind::Folder, 20, &format!("{VERSIONED}\n{more}"))
}

/// Starts a command, and returns once five of its writes have gone through, and seven hang.
fn in_doubt(table: &Table, start: impl FnOnce() -> Result<Process>) -> Result<Process> {
    let before = table.proxy.writes();
    table.proxy.swallow_writes_after(5);
    let process = start()?;
    table.proxy.wait_for_writes(before + 12)?;
    table.proxy.cause_nothing();
    Ok(process)
}

#[test]
fn a_worker_that_wakes_with_deletes_in_doubt_takes_no_restored_item() -> Result<()> {
    let table = small("")?;
    let frozen = in_doubt(&table, || {
        let mut worker = table.drumlin("worker").spawn()?;
        table.detach(&mut worker).map(|()| worker)
    })?;
    frozen.signal(Signal::SIGSTOP)?;
    table.proxy.hang_up();
    let _worker = table.drumlin("worker").spawn()?;
    assert_eq!(table.project.wait_until(&[State::Done])?.rows, 12);
    table.drumlin("restore JOB --all --yes").report()?;

    table.wake(&frozen)?;
    assert_eq!(table.items()?, table.original);
    Ok(())
}

/// It is never frozen, and its own Temporal tells it nothing, so only the store can stop it.
#[test]
fn a_worker_that_is_cut_off_with_deletes_in_doubt_takes_no_restored_item() -> Result<()> {
    let (table, apart) = (small("")?, Servers::private(&["temporal"])?);
    let address = apart.export("DRUMLIN_TEST_TEMPORAL_ADDRESS")?;
    let cut_off = in_doubt(&table, || table.run().env("TEMPORAL_ADDRESS", address).spawn())?;
    table.run().report()?;
    table.drumlin("restore JOB --all --yes").report()?;

    table.proxy.hang_up();
    cut_off.wait()?.report()?;
    // Its next attempt has archived them anew, unless its calls timed out before the restore.
    table.run().report()?;
    check_archived(&table)
}

/// The one item is throttled until its step gives up, and the others in its chunk have plain outcomes.
#[test]
fn a_throttled_chunk_leaves_nothing_in_doubt() -> Result<()> {
    let table = small("")?;
    let gate = table.project.gate("dynamo.claimed");
    let (emulator, name, tries) = (table.emulator.clone(), table.name.clone(), AtomicUsize::new(0));
    table.proxy.cause(move |operation, request| {
        (operation == "DeleteItem" && request["Key"] == key(2)).then_some(())?;
        let tries = tries.fetch_add(1, Relaxed);
        if tries == 0 {
            emulator.put(&name, [item(2, Some(YOUNG), 2)]).expect("the application writes");
        }
        (tries < 30).then_some(Trouble::Throttled)
    });
    let run = gate.hold(table.run().env("DRUMLIN_LOG", "warn"))?;
    table.emulator.delete(&table.name, 3)?;
    gate.open()?;

    assert_eq!(run.wait()?.says(&["keeps throttling"])?.report()?.rows, 10);
    let mut untouched = table.original_where(is_old);
    untouched.retain(|name, _| ![id(2), id(3)].contains(name));
    assert_eq!((by_id(table.archived()?), &table.items()?[&id(2)]), (untouched, &item(2, Some(YOUNG), 2)));
    Ok(())
}

#[test]
fn a_crash_archives_nothing_that_had_changed_since_the_copy() -> Result<()> {
    let table = small("")?;
    let gate = table.project.gate("verify.done");
    let run = gate.hold_with("dynamo.moved=abort", table.run())?;
    table.put([item(2, Some(YOUNG), 2)])?;
    table.emulator.delete(&table.name, 3)?;
    gate.open()?;
    assert_eq!(run.wait()?.status.code(), None);

    assert_eq!(table.run().report()?.rows, 10);
    let archived = by_id(table.archived()?);
    assert!(!archived.contains_key(&id(2)) && !archived.contains_key(&id(3)), "{archived:?}");
    Ok(())
}

#[test]
fn a_crash_deletes_no_more_than_max_rows() -> Result<()> {
    let table = small("max_rows = 15\napproval = true")?;
    table.run().exits(1)?;
    table.put((100..200).map(|number| item(number, Some(OLD), 1)))?;
    let doomed = table.drumlin("worker").failpoints("dynamo.claimed=abort").spawn()?;
    table.drumlin("approve JOB delete").failpoints("dynamo.claimed=abort").output()?;
    assert_eq!(doomed.wait()?.status.code(), None);

    let _worker = table.drumlin("worker").spawn()?;
    table.reach("cap")?;
    assert_eq!((table.archived()?.len(), table.items()?.len()), (15, 105));
    Ok(())
}

#[test]
fn a_restore_that_is_killed_and_cancelled_leaves_each_item_in_one_place() -> Result<()> {
    let table = small("")?;
    table.run().report()?;
    in_doubt(&table, || table.drumlin("restore JOB --all --yes").spawn())?.kill()?;

    let cancelled = table.drumlin("cancel JOB").report()?;
    let (mut all, archived) = (table.items()?, table.archived()?);
    assert_eq!((cancelled.state, cancelled.rows, archived.len()), (State::Cancelled, 5, 7));
    all.extend(by_id(archived));
    assert_eq!(all, table.original);
    table.run().report()?;
    check_archived(&table)
}

#[test]
fn notes_that_a_restore_had_not_cleared_away_hold_nothing_up() -> Result<()> {
    let table = small("")?;
    table.run().report()?;
    let gate = table.project.gate("settle.published");
    gate.hold(table.drumlin("restore JOB --all --yes"))?.kill()?;
    let notes = table.project.archive()?.files("_drumlin/staging");
    let mut cleared = notes.iter().filter(|note| !note.ends_with("0.claim.json"));
    cleared.try_for_each(std::fs::remove_file)?;

    table.drumlin("restore JOB --all --yes").report()?;
    assert_eq!(table.items()?, table.original);
    table.run().report()?;
    check_archived(&table)
}
