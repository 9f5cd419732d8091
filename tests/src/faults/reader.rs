//! A support desk that looks up orders which no writer touches, wherever the job has them just then.

use anyhow::Result;
use fastrand::Rng;
use serde_json::Value;

use super::Damage;
use super::figures::Scoreboard;
use super::workload::UNTOUCHED_FAMILIES;
use crate::Project;

pub(super) fn look_up_at_random(project: &Project, board: &Scoreboard, rng: &mut Rng) -> Result<()> {
    let key = rng.i64(0..UNTOUCHED_FAMILIES);
    let answer: Value = project.drumlin(&format!("get JOB {key}")).output()?.json()?;
    let mut figures = board.figures();
    // An outage may fail a look-up, but never passes for damage or for a missing order.
    let outcome = match answer["found_in"].as_str() {
        _ if answer["exit_code"] == 1 => "failed in an outage".to_owned(),
        Some(place) if is_whole(&answer["record"], key) => format!("found in the {place}"),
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
