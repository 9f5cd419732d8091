//! The controls that a run on DynamoDB shares with one on SQL.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use drumlin_tests::State;
use drumlin_tests::dynamo::{EXPIRED, Table, by_id, is_old, item};

use super::purge;

/// Its ends are in seconds from now.
fn window(opens: u64, closes: u64) -> Result<String> {
    let now = UNIX_EPOCH.elapsed()?.as_secs();
    let clock = |at: u64| format!("{:02}:{:02}:{:02}", at / 3600 % 24, at / 60 % 60, at % 60);
    Ok(format!("window = \"{}-{}\"", clock(now + opens), clock(now + closes)))
}

#[test]
fn a_run_works_only_in_its_window() -> Result<()> {
    let table = purge(500, "")?;
    let with_window = |opens, closes, more: &str| {
        table.write_job(&format!("kind = \"purge\"\n{EXPIRED}\n{}\n{more}", window(opens, closes)?))?;
        let mut worker = table.drumlin("worker").spawn()?;
        table.detach(&mut worker).map(|()| worker)
    };
    let worker = with_window(3600, 7200, "")?;
    table.project.wait_for_reason("outside its window")?;
    assert_eq!(table.proxy.writes(), 0);
    table.drumlin("pause JOB").report()?;
    worker.stop()?;

    let worker = with_window(0, 8, "rows_per_second = 5")?;
    table.project.wait_for_reason("outside its window")?;
    let paused = table.drumlin("pause JOB").report()?;
    assert_eq!(paused.rows, 500 - table.items()?.len() as u64);
    assert!(paused.rows < 100, "{paused:?}");
    worker.stop()?;

    let _worker = with_window(0, 3600, "")?;
    assert_eq!(table.project.wait_until(&[State::Done])?.rows, 300);
    assert_eq!(table.items()?, table.original_where(|item| !is_old(item)));
    Ok(())
}

#[test]
fn an_archive_is_paused_resumed_and_cancelled_with_each_item_in_one_place() -> Result<()> {
    let job = format!("kind = \"archive\"\nto = \"lake\"\nimmutable = true\n{EXPIRED}\nrows_per_second = 5");
    let table = Table::new(500, &job)?;
    let mut worker = table.drumlin("worker").spawn()?;
    table.detach(&mut worker)?;
    let stop = |command: &str| {
        table.proxy.wait_for_writes(table.proxy.writes() + 2)?;
        let report = table.drumlin(command).report()?;
        let (mut all, archived) = (table.items()?, table.archived()?);
        assert_eq!((report.rows as usize, all.len() + archived.len()), (archived.len(), 500));
        all.extend(by_id(archived));
        assert_eq!(all, table.original);
        anyhow::Ok(report.state)
    };

    assert_eq!(stop("pause JOB")?, State::Paused);
    table.drumlin("resume JOB").report()?;
    assert_eq!(stop("cancel JOB")?, State::Cancelled);
    table.drumlin("tune JOB --chunk-time 20ms").exits(2)?.says(&["takes only --read-capacity"])?;
    table.drumlin("init dynamodb://us-east-1 -c other.toml").exits(2)?.says(&["reads only SQL"])?;
    table.drumlin("history JOB").exits(2)?.says(&["no ledger"])?;
    table.drumlin("restore JOB --all --into lake --yes").exits(2)?.says(&["--into is for SQL"]).map(drop)
}

#[test]
fn a_table_under_its_thresholds_is_skipped() -> Result<()> {
    let table = purge(20, "threshold_rows = 20\nthreshold_size = \"1 GB\"")?;
    let skipped = table.run().exits(0)?;
    assert!(skipped.stdout.contains("under its threshold"), "{skipped}");
    assert_eq!(table.items()?, table.original);

    table.put([item(20, None, 1)])?;
    assert_eq!(table.run().report()?.rows, 12);
    Ok(())
}

#[test]
fn a_run_gives_the_values_of_its_parameters() -> Result<()> {
    let filter = "where = \"#status = :status AND #part <> :kept\"";
    let table = purge(100, &format!("{filter}\nparams = {{ status = \"text\", kept = \"integer\" }}"))?;
    let run = |params: &str| table.drumlin(&format!("run JOB --yes --param status=open {params}"));
    run("").exits(2)?.says(&["needs a value for `:kept`"])?;
    run("--param kept=two").exits(2)?.says(&["does not fit its type"])?;
    assert_eq!(run("--param kept=2").report()?.rows, 8);
    assert_eq!(
        table.items()?,
        table.original_where(|item| item["status"]["S"] != "open" || item["part"]["N"] == "2")
    );

    for (more, phrase) in [
        ("params = { n = \"text\" }", "which `where` does not have"),
        ("where = \"a = :n\"\nparams = { n = \"text\" }\nschedule = \"@every 1h\"", "no value to give"),
        ("strategy = \"ttl\"\nparams = { n = \"text\" }", "takes no `params`"),
    ] {
        table.write_job(&format!("kind = \"purge\"\n{EXPIRED}\n{more}"))?;
        table.run().exits(2)?.says(&[phrase])?;
    }
    Ok(())
}
