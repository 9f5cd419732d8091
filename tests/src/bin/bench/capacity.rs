//! How much of its cap on capacity a job on DynamoDB uses. Every figure comes from the proxy's own log.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drumlin_tests::dynamo::{Call, EXPIRED, Table};

pub const NAME: &str = "dynamodb-cap";

/// Well within what the emulator serves.
const CAP: f64 = 100.0;
/// Three in five are deleted, for two units each, which takes longer than one step.
const ITEMS: u64 = 4_000;
const WINDOW: Duration = Duration::from_secs(10);
/// A scan is billed as if each item had this size, so that it too takes longer than one step.
const ITEM_BYTES: f64 = 8192.0;
const PURGE: &str = "kind = \"purge\"";
const JOBS: [(&str, &str); 2] =
    [("purge", PURGE), ("archive", "kind = \"archive\"\nto = \"lake\"\nimmutable = true")];

pub fn measure() -> Result<String> {
    let mut lines =
        format!("| {NAME} | Seconds | Cap used | In the busiest {WINDOW:?} |\n|---|--:|--:|--:|\n");
    for (name, job) in JOBS {
        let table = Table::new(ITEMS, &format!("{job}\n{EXPIRED}\nwrite_capacity = {CAP}"))?;
        let report = table.run().report()?;
        ensure!(report.rows == ITEMS * 3 / 5, "{report:?}");
        lines += &line(&format!("{name}, writes"), &table, Call::is_write)?;
    }
    let table = Table::new(
        ITEMS,
        &format!("{PURGE}\n{EXPIRED}\nread_capacity = {CAP}\nwhere = \"attribute_exists(absent)\""),
    )?;
    table.proxy.bill_scans(ITEM_BYTES);
    table.run().report()?;
    // The samples before the scan take more segments than it does.
    let is_of_scan = |call: &Call| call.request["TotalSegments"].as_u64().is_some_and(|count| count < 64);
    Ok(lines + &line("purge, reads", &table, is_of_scan)?)
}

fn line(name: &str, table: &Table, is_capped: impl Fn(&Call) -> bool) -> Result<String> {
    let calls: Vec<_> = table.proxy.calls().into_iter().filter(is_capped).collect();
    let times = || calls.iter().map(|call| call.at);
    let (first, last) = times().min().zip(times().max()).context("it made calls")?;
    let share = |from, time: Duration| {
        let within = calls.iter().filter(|call| (from..from + time).contains(&call.at));
        100.0 * within.map(|call| call.units).sum::<f64>() / time.as_secs_f64() / CAP
    };
    let (seconds, busiest) =
        ((last - first).as_secs_f64(), times().map(|from| share(from, WINDOW)).fold(0.0, f64::max));
    Ok(format!("| {name} | {seconds:.0} | {:.1}% | {busiest:.1}% |\n", share(first, last - first)))
}
