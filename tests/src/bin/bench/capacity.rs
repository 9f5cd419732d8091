//! How much of its cap on write capacity a job on DynamoDB uses. Every figure comes from the proxy's own log.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drumlin_tests::dynamo::{EXPIRED, Table};

pub const NAME: &str = "dynamodb-cap";

/// Well within what the emulator serves.
const CAP: f64 = 100.0;
/// Three in five are deleted, for two units each, which takes longer than one step.
const ITEMS: u64 = 4_000;
const WINDOW: Duration = Duration::from_secs(10);
const JOBS: [(&str, &str); 2] =
    [("purge", "kind = \"purge\""), ("archive", "kind = \"archive\"\nto = \"lake\"\nimmutable = true")];

pub fn measure() -> Result<String> {
    let mut lines =
        format!("| {NAME} | Seconds | Cap used | In the busiest {WINDOW:?} |\n|---|--:|--:|--:|\n");
    for (name, job) in JOBS {
        let table = Table::new(ITEMS, &format!("{job}\n{EXPIRED}\nwrite_capacity = {CAP}"))?;
        let report = table.run().report()?;
        ensure!(report.rows == ITEMS * 3 / 5, "{report:?}");
        let writes: Vec<_> = table.proxy.calls().into_iter().filter(|call| call.is_write()).collect();
        let times = || writes.iter().map(|call| call.at);
        let (first, last) = times().min().zip(times().max()).context("it wrote")?;
        let share = |from, time: Duration| {
            let units: f64 = writes
                .iter()
                .filter(|call| (from..from + time).contains(&call.at))
                .map(|call| call.units)
                .sum();
            100.0 * units / time.as_secs_f64() / CAP
        };
        let busiest = times().map(|from| share(from, WINDOW)).fold(0.0, f64::max);
        lines += &format!(
            "| {name} | {:.0} | {:.1}% | {busiest:.1}% |\n",
            (last - first).as_secs_f64(),
            share(first, last - first)
        );
    }
    Ok(lines)
}
