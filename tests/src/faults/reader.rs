//! A support desk that looks up orders which no writer touches, wherever the job has them just then.

use anyhow::Result;
use fastrand::Rng;
use serde_json::Value;

use super::figures::Scoreboard;
use super::workload::UNTOUCHED_FAMILIES;
use super::{Damage, Strategy};
use crate::Project;

pub(super) fn look_up_at_random(
    project: &Project,
    strategy: Strategy,
    board: &Scoreboard,
    rng: &mut Rng,
) -> Result<()> {
    let key = rng.i64(0..UNTOUCHED_FAMILIES);
    // A partitioned table's key holds the age too.
    let by = if strategy == Strategy::Rows { "" } else { "--by id" };
    let answer: Value = project.drumlin(&format!("get JOB {by} {key}")).output()?.json()?;
    let found = answer["records"].as_array().filter(|all| all.len() == 1).map_or(&answer, |all| &all[0]);
    let is_right = |order: &Value| if by.is_empty() { is_whole(order, key) } else { order["id"] == key };
    let mut figures = board.figures();
    // An outage may fail a look-up, but never passes for damage or for a missing order.
    let outcome = match found["found_in"].as_str() {
        _ if answer["exit_code"] == 1 => "failed in an outage".to_owned(),
        Some(place) if is_right(&found["record"]) => format!("found in the {place}"),
        _ => {
            figures.findings.add(Damage::Missed, format!("order {key}: {answer}"));
            "missed".to_owned()
        }
    };
    super::figures::add(&mut figures.lookups, &outcome, 1);
    Ok(())
}

/// Such an order has one item with one part, all under its own key.
fn is_whole(order: &Value, key: i64) -> bool {
    let only = |rows: &Value| rows.as_array().is_some_and(|rows| rows.len() == 1 && rows[0]["id"] == key);
    order["id"] == key && only(&order["items"]) && only(&order["items"][0]["parts"])
}
