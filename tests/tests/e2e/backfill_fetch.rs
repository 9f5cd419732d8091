//! Backfills from an API: what is asked, and what is written.

use std::collections::HashSet;

use anyhow::Result;
use drumlin_tests::fixtures::bank::{Bank, FETCH, transaction};
use drumlin_tests::{Engine, Project, Quirk, Report, Servers, State, StoreKind};
use serde_json::{Value, json};

fn fetch(request: &str) -> String {
    format!("fetch = {{ api = \"bank\", {request}, into = {{ utr_number = \"$.utr\" }} }}")
}

on_every_engine!(each_empty_row_is_asked_for_once);
fn each_empty_row_is_asked_for_once(engine: Engine) -> Result<()> {
    let two_targets = FETCH.replace("\"$.utr\"", "\"$.utr\", length = \"$.detail.length\"");
    let bank = Bank::new(engine, 300, &format!("{two_targets}\nadd_column = {{ length = \"int\" }}"))?;
    let job = bank.run().report()?;
    assert_eq!((job.action.as_str(), job.rows, job.roots_stayed()), ("backfill", 300, 0));
    assert_eq!((bank.api.calls().len(), bank.count("length = length(transaction_id)")?), (300, 300));

    bank.database.execute("UPDATE transactions SET utr_number = NULL WHERE id = 7")?;
    bank.database.execute("UPDATE transactions SET utr_number = 'mine', length = NULL WHERE id = 8")?;
    assert_eq!(bank.run().report()?.rows, 2);

    assert_eq!(bank.api.calls().len(), 302);
    assert_eq!(bank.ids("utr_number = 'mine' AND length = 5")?, [8]);
    bank.check_filled_except(&[8])
}

cases!(inputs_arrive_as_they_are {
    in_a_path: (Engine::Postgres, r#"path = "/utr/{transaction_id}""#, "GET"),
    in_a_query: (Engine::MySql, r#"path = "/utr?id={transaction_id}&v=1""#, "GET"),
    in_a_body: (Engine::Sqlite, r#"path = "/utr", body = { id = "{transaction_id}" }"#, "POST"),
    in_a_list: (
        Engine::Sqlite,
        r#"path = "/many?id={transaction_id}", batch = { size = 4, results = "$.by_id" }"#,
        "GET"
    ),
    in_an_array: (
        Engine::MySql,
        r#"path = "/many", body = { id = "{transaction_id}" }, batch = { size = 4, results = "$.items", key = "$.id" }"#,
        "POST"
    ),
});
fn inputs_arrive_as_they_are(engine: Engine, request: &str, method: &str) -> Result<()> {
    let inputs =
        ["a/b", "../x", "a?b#c", "a&id=b", "a b+c", "100%25", "a,b", "\"{id}\"", "o'hara", "é😀", "a\nb"];
    let bank = Bank::new(engine, inputs.len() as u64, &fetch(request))?;
    for (input, id) in inputs.iter().zip(1..) {
        let input = input.replace('\'', "''");
        bank.database
            .execute(&format!("UPDATE transactions SET transaction_id = '{input}' WHERE id = {id}"))?;
    }

    bank.run().report()?;

    let calls = bank.api.calls();
    let asked: HashSet<_> = calls.iter().flat_map(|call| &call.keys).map(String::as_str).collect();
    assert_eq!(asked, HashSet::from(inputs));
    assert!(calls.iter().all(|call| call.method == method));
    bank.check_filled_except(&[])
}

#[test]
fn an_input_that_would_change_the_path_is_not_sent() -> Result<()> {
    let bank = Bank::new(Engine::Sqlite, 5, FETCH)?;
    bank.database.execute(
        "UPDATE transactions SET transaction_id = CASE id WHEN 1 THEN '..' WHEN 2 THEN '.' WHEN 3 THEN '' END
         WHERE id < 5",
    )?;

    assert_eq!(bank.run().report()?.roots_stayed(), 4);

    assert_eq!(bank.api.calls().len(), 1);
    bank.check_filled_except(&[1, 2, 3, 4])
}

#[test]
fn a_post_keeps_its_idempotency_key_when_repeated() -> Result<()> {
    let bank =
        Bank::new(Engine::Sqlite, 100, &fetch(r#"path = "/utr", body = { id = "{transaction_id}" }"#))?;
    bank.api.change(|api| api.error_share = 0.1);

    bank.run().report()?;

    let calls = bank.api.calls();
    let keys: HashSet<_> = calls.iter().filter_map(|call| call.idempotency_key.as_ref()).collect();
    let pairs: HashSet<_> = calls.iter().map(|call| (&call.keys, &call.idempotency_key)).collect();
    assert!(calls.len() > 100);
    assert_eq!((keys.len(), pairs.len()), (100, 100));
    bank.check_filled_except(&[])
}

#[test]
fn one_bad_key_does_not_spoil_a_call_for_many() -> Result<()> {
    let request =
        r#"path = "/many?id={transaction_id}", batch = { size = 50, results = "$.items", key = "$.id" }"#;
    let bank = Bank::new(Engine::Postgres, 1000, &fetch(request))?;
    let quirks = [(7, Quirk::Status(404)), (300, Quirk::Status(400)), (600, Quirk::Status(500))];
    bank.api.change(|api| api.quirks.extend(quirks.map(|(id, quirk)| (transaction(id), quirk))));

    assert_eq!(bank.run().report()?.rows, 997);

    let calls = bank.api.calls();
    assert_eq!(calls.iter().map(|call| call.keys.len()).max(), Some(50));
    assert!(calls.len() < 200, "{} calls", calls.len());
    bank.check_filled_except(&[7, 300, 600])
}

on_every_engine!(what_the_application_does_meanwhile_stands);
fn what_the_application_does_meanwhile_stands(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, 20, FETCH)?;
    let gate = bank.project.gate("backfill.chunk");
    let run = gate.hold(bank.run())?;
    bank.api.wait_for_calls(20)?;

    bank.database.execute(
        "UPDATE transactions SET utr_number = 'mine' WHERE id = 1;
         UPDATE transactions SET transaction_id = 'corrected' WHERE id = 2;
         UPDATE transactions SET transaction_id = 'TXN-3' WHERE id = 3;
         DELETE FROM transactions WHERE id = 4;
         INSERT INTO transactions (id, transaction_id) VALUES (0, 'early'), (99, 'late')",
    )?;
    gate.open()?;

    let report = run.wait()?.report()?;
    assert_eq!((report.rows, report.roots_stayed()), (20, 0), "{report:?}");
    let written = bank
        .database
        .connect()?
        .texts("SELECT utr_number FROM transactions WHERE id IN (1, 3) ORDER BY id")?;
    assert_eq!(written, [["mine"], ["UTR-TXN-3"]]);
    bank.check_filled_except(&[1])
}

on_both_servers!(an_answer_waits_for_a_locked_row);
fn an_answer_waits_for_a_locked_row(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, 300, FETCH)?;
    let mut application = bank.database.connect()?;
    application.execute("BEGIN; UPDATE transactions SET n = 5 WHERE id = 3")?;

    let run = bank.run().spawn()?;
    drumlin_tests::wait_for("the other rows", || Ok((bank.count("utr_number IS NULL")? == 1).then_some(())))?;
    application.execute("COMMIT")?;

    assert_eq!(run.wait()?.report()?.rows, 300);
    bank.check_filled_except(&[])
}

on_every_engine!(a_trial_of_the_newest_by_a_composite_key);
fn a_trial_of_the_newest_by_a_composite_key(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, 200, &format!("{FETCH}\norder = \"newest\""))?;
    bank.database.execute(
        "ALTER TABLE transactions RENAME TO earlier;
         CREATE TABLE transactions (
           region VARCHAR(8) NOT NULL, id BIGINT NOT NULL, transaction_id VARCHAR(64), utr_number VARCHAR(32),
           PRIMARY KEY (region, id));
         INSERT INTO transactions SELECT concat('r''', id % 2), id, transaction_id, NULL FROM earlier",
    )?;

    assert_eq!(bank.drumlin("run JOB --yes --limit 3").report()?.rows, 3);
    assert_eq!((bank.ids("utr_number IS NOT NULL")?, bank.api.calls().len()), (vec![195, 197, 199], 3));

    assert_eq!((bank.run().report()?.rows, bank.api.calls().len()), (197, 200));
    bank.check_filled_except(&[])
}

on_every_engine!(plan_calls_only_for_a_sample_and_writes_nothing);
fn plan_calls_only_for_a_sample_and_writes_nothing(engine: Engine) -> Result<()> {
    let bank = Bank::new(engine, 1440, FETCH)?.with_api_options("rate = \"60/min\"")?;
    bank.database.execute(if engine == Engine::MySql { "ANALYZE TABLE transactions" } else { "ANALYZE" })?;
    bank.api.change(|api| api.quirks.insert(transaction(2), Quirk::Status(404)));
    let before = bank.database.snapshot()?;

    let plan: Value = bank.drumlin("plan JOB").exits(0)?.json()?;
    let (calls, days) =
        (plan["calls"].as_f64().unwrap_or_default(), plan["days"].as_f64().unwrap_or_default());
    assert!((1000.0..2000.0).contains(&calls) && (days * 86_400.0 / calls - 1.0).abs() < 0.05, "{plan}");
    assert!(plan["bound"].as_str().is_some_and(|bound| bound.contains("rate")), "{plan}");
    assert!(bank.api.calls().is_empty());

    let plan: Value = bank.drumlin("plan JOB --sample 2").exits(0)?.json()?;
    assert_eq!(plan["sample"][0]["values"], json!({ "utr_number": "UTR-txn-1" }));
    assert!(plan["sample"][1]["reject"].as_str().is_some_and(|reason| reason.contains("404")), "{plan}");
    assert_eq!(bank.api.calls().len(), 2);
    bank.database.snapshot()?.ensure_equals(&before)
}

#[test]
fn a_rust_function_stands_in_for_the_call() -> Result<()> {
    let bank = Bank::new(Engine::Postgres, 100, &fetch("inputs = [\"transaction_id\"]"))?;
    let file = std::fs::read_to_string(bank.project.job_file())?;
    let connection = file.lines().find(|line| line.starts_with("bank =")).unwrap_or_default();
    std::fs::write(bank.project.job_file(), file.replace(connection, "bank = { rate = \"300/s\" }"))?;
    bank.run().exits(2)?.says(&["function"])?;

    assert_eq!(bank.project.example("backfill_function", "run JOB --yes").report()?.rows, 100);

    bank.check_filled_except(&[])
}

#[test]
fn the_demo_rides_out_an_outage() -> Result<()> {
    let project = Project::empty(&Servers::shared(), StoreKind::Folder)?.with_embedded_temporal();

    let mut story: Value = project.drumlin("demo backfill").exits(0)?.says(&["down"])?.json()?;

    assert!(story["calls"]["in_the_outage"].as_u64() > Some(0), "{story}");
    let estimate = story["run"]["estimated_rows"].as_u64();
    let report: Report = serde_json::from_value(story["run"].take())?;
    assert_eq!((report.state, Some(report.rows + report.roots_stayed())), (State::Done, estimate));
    Ok(())
}

#[test]
fn a_key_with_an_enum_in_it() -> Result<()> {
    let bank = Bank::new(Engine::MySql, 50, &format!("{FETCH}\nall_rows = true"))?;
    bank.database.execute("ALTER TABLE transactions ADD side ENUM('out', 'in') NOT NULL, DROP PRIMARY KEY, ADD PRIMARY KEY (side, id);
         UPDATE transactions SET side = 'in' WHERE id % 2 = 0")?;

    assert_eq!(bank.run().report()?.rows, 50);

    bank.check_filled_except(&[])
}

#[test]
fn a_changed_row_that_no_catch_up_can_find_is_reported() -> Result<()> {
    let bank = Bank::new(Engine::Postgres, 5, &format!("{FETCH}\nall_rows = true"))?;
    let gate = bank.project.gate("backfill.chunk");
    let run = gate.hold(bank.run())?;
    bank.api.wait_for_calls(5)?;

    bank.database.execute("UPDATE transactions SET utr_number = 'mine' WHERE id = 2")?;
    gate.open()?;

    let report = run.wait()?.report()?;
    assert_eq!((report.rows, report.roots_stayed()), (4, 1));
    bank.check_filled_except(&[2])
}
