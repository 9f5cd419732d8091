//! Rows that fail for good are listed with their reasons, and give nothing away.

use anyhow::Result;
use drumlin_tests::fixtures::bank::{Bank, FETCH, transaction};
use drumlin_tests::{Engine, Quirk, State};

const QUIRKS: [(u64, Quirk); 7] = [
    (1, Quirk::Status(500)),
    (20, Quirk::Status(404)),
    (30, Quirk::MissingValue),
    (40, Quirk::LongValue),
    (50, Quirk::HugeBody),
    (60, Quirk::NotJson),
    (200, Quirk::Status(422)),
];

fn quirky_bank(engine: Engine) -> Result<Bank> {
    let bank = Bank::new(engine, 200, FETCH)?;
    if engine == Engine::Sqlite {
        // SQLite takes no notice of a declared length.
        bank.database.execute(
            "ALTER TABLE transactions DROP utr_number;
             ALTER TABLE transactions ADD utr_number TEXT CHECK (length(utr_number) <= 32)",
        )?;
    }
    bank.api.change(|api| api.quirks.extend(QUIRKS.map(|(id, quirk)| (transaction(id), quirk))));
    Ok(bank)
}

on_every_engine!(rejects_are_listed_and_can_be_retried);
fn rejects_are_listed_and_can_be_retried(engine: Engine) -> Result<()> {
    let (bank, bad) = (quirky_bank(engine)?, QUIRKS.map(|(id, _)| id));

    let report = bank.run().report()?;

    assert_eq!((report.rows, report.roots_stayed()), (193, 7), "{report:?}");
    bank.check_filled_except(&bad)?;
    let listed = bank.rejects()?;
    assert_eq!((listed.total, listed.reasons.len()), (7, 7), "{listed:?}");
    let reason = |id: u64| {
        let is_it = |key: &[serde_json::Value]| key[0].as_str() == Some(&id.to_string());
        listed.rejects.iter().find(|reject| is_it(&reject.key)).map_or("", |reject| &reject.reason)
    };
    assert!(reason(1).contains("500") && reason(20).contains("404"), "{listed:?}");

    bank.api.change(|api| api.quirks.retain(|key, _| *key == transaction(20)));
    let asked = bank.api.calls().len();
    assert_eq!(bank.drumlin("rejects JOB --retry --yes").report()?.rows, 6);
    assert_eq!((bank.rejects()?.total, bank.api.calls().len() - asked), (1, 7));
    bank.check_filled_except(&[20])
}

#[test]
fn a_last_row_that_always_hangs_is_not_an_outage_for_ever() -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 5, FETCH)?.with_api_options("rate = \"300/s\", timeout = \"1s\"")?;
    bank.run().report()?;
    bank.database
        .execute("UPDATE transactions SET utr_number = NULL, transaction_id = 'slow' WHERE id = 3")?;
    bank.api.change(|api| api.quirks.insert("slow".into(), Quirk::Hang));

    let again = bank.run().report()?;

    assert_eq!((again.rows, again.roots_stayed()), (0, 1));
    bank.check_filled_except(&[3])
}

#[test]
fn a_long_stretch_of_failing_rows_is_not_an_outage() -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 400, FETCH)?;
    let bad: Vec<_> = (100..180).collect();
    bank.api.change(|api| api.quirks.extend(bad.iter().map(|id| (transaction(*id), Quirk::Status(500)))));

    assert_eq!(bank.run().report()?.roots_stayed(), 80);

    bank.check_filled_except(&bad)
}

cases!(too_many_rejects_wait_for_a_person { by_default: (""), as_set: ("max_rejects = 5") });
fn too_many_rejects_wait_for_a_person(setting: &str) -> Result<()> {
    const ROWS: u64 = 1500;
    let bank = Bank::new(Engine::Postgres, ROWS, &format!("{FETCH}\n{setting}"))?;
    bank.api.change(|api| api.quirks.extend((1..=ROWS).map(|id| (transaction(id), Quirk::Status(404)))));

    assert!(bank.run().exits(4)?.stdout.contains("too many rejects"));

    assert_eq!(bank.project.status()?.state, State::Waiting);
    assert!(bank.api.calls().len() < ROWS as usize);
    bank.api.change(|api| api.quirks.clear());
    bank.drumlin("rejects JOB --retry --yes").report()?;
    assert_eq!(bank.rejects()?.total, 0);
    bank.check_filled_except(&[])
}

on_both_servers!(no_value_and_no_token_is_in_a_history_or_a_log);
fn no_value_and_no_token_is_in_a_history_or_a_log(engine: Engine) -> Result<()> {
    let mut bank = quirky_bank(engine)?;
    // Embedded, so that every history, heartbeat and failure is in the project's folder.
    bank.project = bank.project.with_embedded_temporal();
    bank.database.execute(
        "CREATE UNIQUE INDEX one_each ON transactions (utr_number);
         UPDATE transactions SET utr_number = 'UTR-txn-70' WHERE id = 71",
    )?;

    let run = bank.run().env("RUST_LOG", "debug").exits(0)?;
    let listed = bank.drumlin("rejects JOB").exits(0)?;
    bank.project.wait_for_embedded_server_to_end()?;

    let mut everything = format!("{run}{listed}");
    for file in walkdir::WalkDir::new(bank.project.path()) {
        everything += &String::from_utf8_lossy(&std::fs::read(file?.path()).unwrap_or_default());
    }
    assert!(everything.contains("drumlin.api_turn"), "the histories were not found");
    for secret in ["txn-", &bank.api.token] {
        assert!(!everything.contains(secret), "{secret} was given away");
    }
    assert_eq!(bank.rejects()?.total, 8);
    Ok(())
}

#[test]
fn values_that_the_database_refuses_stop_the_calls_too() -> Result<()> {
    const ROWS: u64 = 20_000;
    let bank = Bank::new(Engine::Postgres, ROWS, &format!("{FETCH}\nmax_rejects = 5"))?;
    bank.database.execute("ALTER TABLE transactions ADD CHECK (utr_number LIKE 'X%')")?;

    assert!(bank.run().exits(4)?.stdout.contains("too many rejects"));

    assert!(bank.api.calls().len() < ROWS as usize);
    Ok(())
}

#[test]
fn a_value_outside_the_character_set_is_a_reject() -> Result<()> {
    let bank = Bank::new(Engine::MySql, 5, FETCH)?;
    bank.database.execute(
        "ALTER TABLE transactions MODIFY utr_number VARCHAR(32) CHARACTER SET latin1;
         UPDATE transactions SET transaction_id = CASE id WHEN 2 THEN '😀' ELSE 'é' END WHERE id IN (2, 3)",
    )?;

    assert_eq!(bank.run().report()?.roots_stayed(), 1);

    bank.check_filled_except(&[2])
}

on_every_engine!(a_row_that_sql_cannot_fill_is_retried_alone);
fn a_row_that_sql_cannot_fill_is_retried_alone(engine: Engine) -> Result<()> {
    let bank =
        Bank::new(engine, 1000, "set = { n = \"n + 1 + 0 * length(transaction_id)\" }\nall_rows = true")?;
    bank.database.execute("UPDATE transactions SET transaction_id = NULL WHERE id IN (1, 600, 1000)")?;
    assert_eq!(bank.run().report()?.roots_stayed(), 3);
    assert_eq!(bank.ids("n <> 1")?, [1, 600, 1000]);

    bank.database.execute("UPDATE transactions SET transaction_id = 'mended'")?;
    assert_eq!(bank.drumlin("rejects JOB --retry --yes").report()?.rows, 3);

    bank.check_counted_up_once()
}

#[test]
fn bad_rows_at_the_start_are_no_outage() -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 40, FETCH)?;
    bank.api.change(|api| api.quirks = (1..=20).map(|id| (transaction(id), Quirk::Status(500))).collect());

    assert_eq!((bank.run().report()?.rows, bank.rejects()?.total), (20, 20));
    Ok(())
}
