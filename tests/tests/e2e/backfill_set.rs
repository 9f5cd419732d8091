//! Backfills from SQL: which rows change, and what else does not.

use anyhow::Result;
use drumlin_tests::fixtures::bank::{Bank, COUNT_UP};
use drumlin_tests::{Engine, State, wait_for};

const ROWS: u64 = 5_000;

on_every_engine!(only_matching_rows_change);
fn only_matching_rows_change(engine: Engine) -> Result<()> {
    let set = "set = { n = \"n + 1\", utr_number = \"concat('?%:', id)\" }\nwhere = \"id % 3 = 0 OR id = 1\"";
    let bank = Bank::new(engine, ROWS, set)?;

    let report = bank.run().report()?;

    assert_eq!((report.action.as_str(), report.state, report.rows), ("backfill", State::Done, ROWS / 3 + 1));
    assert_eq!(report.roots_stayed(), 0, "{report:?}");
    assert_eq!(
        bank.count("(id % 3 = 0 OR id = 1) AND n = 1 AND utr_number = concat('?%:', id)")?,
        report.rows
    );
    assert_eq!(bank.count("n = 0 AND utr_number IS NULL")?, ROWS - report.rows);
    Ok(())
}

on_every_engine!(composite_and_text_keys);
fn composite_and_text_keys(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, 1, &format!("{COUNT_UP}\norder = \"newest\""))?;
    bank.database.execute(&format!(
        "DROP TABLE transactions;
         CREATE TABLE transactions (
           region VARCHAR(8) NOT NULL, code VARCHAR(20) NOT NULL, n INT, PRIMARY KEY (region, code));
         INSERT INTO transactions
         SELECT CASE n % 4 WHEN 0 THEN 'a' WHEN 1 THEN 'B' WHEN 2 THEN 'é''' ELSE '' END, concat('k ', n), 0 FROM {}",
        engine.numbers(ROWS)
    ))?;

    let trial = bank.drumlin("run JOB --yes --limit 1300").report()?;
    let rest = bank.run().report()?;

    assert_eq!((trial.rows, rest.rows), (1300, ROWS - 1300));
    bank.check_counted_up_once()
}

cases!(a_trial_then_the_rest {
    postgres: (Engine::Postgres, "oldest", "id <= 10"),
    mysql: (Engine::MySql, "newest", "id > 4990"),
    sqlite: (Engine::Sqlite, "oldest", "id <= 10"),
});
fn a_trial_then_the_rest(engine: Engine, order: &str, first: &str) -> Result<()> {
    let bank = Bank::new(engine, ROWS, &format!("{COUNT_UP}\norder = \"{order}\""))?;

    assert_eq!(bank.drumlin("run JOB --yes --limit 10").report()?.rows, 10);
    assert_eq!((bank.count("n = 1")?, bank.count(&format!("n = 1 AND {first}"))?), (10, 10));

    assert_eq!(bank.run().report()?.rows, ROWS - 10);
    bank.check_counted_up_once()
}

#[test]
fn restart_and_a_finished_run_begin_at_the_first_row() -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 100, COUNT_UP)?;
    bank.drumlin("run JOB --yes --limit 10").report()?;

    assert_eq!(bank.drumlin("run JOB --yes --restart").report()?.rows, 100);
    assert_eq!(bank.run().report()?.rows, 100);

    assert_eq!((bank.count("n = 3 AND id <= 10")?, bank.count("n = 2")?), (10, 90));
    Ok(())
}

on_both_servers!(a_locked_row_holds_up_no_other);
fn a_locked_row_holds_up_no_other(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, ROWS, COUNT_UP)?;
    let mut application = bank.database.connect()?;
    application.execute("BEGIN; UPDATE transactions SET utr_number = 'mine' WHERE id = 700")?;

    let mut run = bank.run().spawn()?;
    wait_for("the other rows", || {
        run.ensure_running()?;
        Ok((bank.count("n = 1")? == ROWS - 1).then_some(()))
    })?;
    application.execute("COMMIT")?;

    assert_eq!(run.wait()?.report()?.rows, ROWS);
    assert_eq!(bank.ids("utr_number = 'mine'")?, [700]);
    bank.check_counted_up_once()
}

cases!(on_update_timestamps_keep_their_values {
    set: (COUNT_UP),
    fetch: (drumlin_tests::fixtures::bank::FETCH),
});
fn on_update_timestamps_keep_their_values(settings: &str) -> Result<()> {
    let bank = Bank::new(Engine::MySql, 50, settings)?;
    bank.database.execute(
        "ALTER TABLE transactions ADD updated_at DATETIME DEFAULT '2020-01-02' ON UPDATE CURRENT_TIMESTAMP",
    )?;

    assert_eq!(bank.run().report()?.rows, 50);

    assert_eq!(bank.count("updated_at = '2020-01-02'")?, 50);
    Ok(())
}

on_every_engine!(catch_up_takes_new_rows_and_counts_what_is_left);
fn catch_up_takes_new_rows_and_counts_what_is_left(engine: Engine) -> Result<()> {
    let bank =
        Bank::new(engine, 100, "set = { utr_number = \"transaction_id\" }\nwhere = \"utr_number IS NULL\"")?;
    bank.database.execute("UPDATE transactions SET transaction_id = NULL WHERE id = 100")?;
    let gate = bank.project.gate("backfill.committed");
    let run = gate.hold(bank.run())?;

    bank.database
        .execute("INSERT INTO transactions (id, transaction_id) VALUES (0, 'early'), (500, 'late')")?;
    gate.open()?;

    let report = run.wait()?.report()?;
    assert_eq!(bank.ids("utr_number IS NULL")?, [100], "{report:?}");
    assert_eq!(report.roots_stayed(), 1, "{report:?}");
    Ok(())
}

on_every_engine!(a_condition_that_some_rows_outgrow_updates_none_twice);
fn a_condition_that_some_rows_outgrow_updates_none_twice(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, ROWS, "set = { n = \"n + 1\" }\nwhere = \"n < 1 OR id = 4321\"")?;

    assert_eq!(bank.run().report()?.rows, ROWS);

    bank.check_counted_up_once()
}

const ADD_COLUMN: &str =
    "add_column = { cents = \"bigint\" }\nset = { cents = \"id * 100\" }\nwhere = \"cents IS NULL\"";

on_every_engine!(add_column_comes_first_but_not_in_a_plan);
fn add_column_comes_first_but_not_in_a_plan(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, 100, ADD_COLUMN)?;
    let before = bank.database.snapshot()?;
    bank.drumlin("plan JOB").exits(0)?;
    bank.database.snapshot()?.ensure_equals(&before)?;

    assert_eq!(bank.run().report()?.rows, 100);

    assert_eq!(bank.count("cents = id * 100")?, 100);
    assert_eq!(bank.run().report()?.rows, 0);
    Ok(())
}

on_both_servers!(add_column_does_not_queue_the_application);
fn add_column_does_not_queue_the_application(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, 100, ADD_COLUMN)?;
    let mut report = bank.database.connect()?;
    report.execute("BEGIN; SELECT count(*) FROM transactions")?;

    let mut run = bank.run().spawn()?;
    wait_for("the run to say why it waits", || {
        run.ensure_running()?;
        // Behind an ALTER that waits, this would hang for as long as the transaction is open.
        bank.database.execute("UPDATE transactions SET n = n + 1 WHERE id = 1")?;
        Ok(bank.drumlin("status JOB").output()?.stdout.contains("lock").then_some(()))
    })?;
    assert!(bank.count("cents IS NULL").is_err());
    report.execute("COMMIT")?;

    assert_eq!(run.wait()?.report()?.rows, 100);
    Ok(())
}

cases!(add_column_refuses_to_rewrite_the_table {
    postgres: (Engine::Postgres, "float DEFAULT random()"),
    mysql: (Engine::MySql, "bigint GENERATED ALWAYS AS (id * 2) STORED"),
});
fn add_column_refuses_to_rewrite_the_table(engine: Engine, definition: &str) -> Result<()> {
    let bank = Bank::new(engine, 100, &format!("{COUNT_UP}\nadd_column = {{ extra = \"{definition}\" }}"))?;

    let refused = bank.run().output()?;

    assert!(matches!(refused.status.code(), Some(2 | 4)), "{refused}");
    assert!(bank.count("extra IS NULL").is_err());
    assert_eq!(bank.count("n = 0")?, 100);
    Ok(())
}

cases!(wrong_job {
    no_condition: ("set = { n = \"n + 1\" }", "all_rows"),
    missing_column: ("set = { m = \"1\" }\nall_rows = true", "`m`"),
    broken_expression: ("set = { n = \"nope + 1\" }\nall_rows = true", "nope"),
    changes_the_key: ("set = { id = \"id + 1000\" }\nall_rows = true", "key"),
    missing_input: ("fetch = { api = \"bank\", path = \"/{nope}\", into = { n = \"$.n\" } }", "nope"),
});
fn wrong_job(settings: &str, phrase: &str) -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 10, settings)?;
    let before = bank.database.snapshot()?;

    let refused = bank.run().output()?.says(&[phrase])?;

    assert!(matches!(refused.status.code(), Some(2 | 4)), "{refused}");
    bank.database.snapshot()?.ensure_equals(&before)
}

#[test]
fn a_sqlite_key_need_not_say_not_null() -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 1, COUNT_UP)?;
    bank.database.execute(
        "DROP TABLE transactions; CREATE TABLE transactions (id TEXT PRIMARY KEY, n INT DEFAULT 0);
         INSERT INTO transactions (id) VALUES ('a'), ('b'), (NULL)",
    )?;
    bank.run().exits(4)?.says(&["NULL in the key"])?;
    bank.database.execute("UPDATE transactions SET id = 'c' WHERE id IS NULL")?;

    assert_eq!((bank.run().report()?.rows, bank.database.count("transactions WHERE n = 1")?), (3, 3));
    Ok(())
}

on_both_servers!(a_row_whose_value_is_null_is_updated_once);
fn a_row_whose_value_is_null_is_updated_once(engine: Engine) -> Result<()> {
    let bank =
        Bank::new(engine, 10, "set = { utr_number = \"transaction_id\" }\nwhere = \"utr_number IS NULL\"")?;
    bank.database.execute("UPDATE transactions SET transaction_id = NULL WHERE id > 5")?;

    let report = bank.run().report()?;

    assert_eq!((report.rows, report.roots_stayed()), (10, 5));
    Ok(())
}
