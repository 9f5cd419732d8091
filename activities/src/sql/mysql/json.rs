//! JSON values that MySQL would not parse back to what it printed.
//!
//! Its parser reads every fraction as a double, and not always the nearest. That loses a decimal's zeros and
//! a double's last digit, so such a document is built from SQL literals, which are exact.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::value::RawValue;

use super::string;

/// An expression for the document, if its text alone may not do.
pub fn exact(document: &[u8]) -> Option<String> {
    built(serde_json::from_slice(document).ok()?)
}

fn built(value: &RawValue) -> Option<String> {
    let text = value.get();
    match text.bytes().next()? {
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            Some(format!("JSON_ARRAY({})", members(&items)?.join(", ")))
        }
        b'{' => {
            let object: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let keys = object.keys().map(|key| string("utf8mb4", key.as_bytes()));
            let values = members(&object.values().copied().collect_vec())?;
            Some(format!("JSON_OBJECT({})", keys.interleave(values).join(", ")))
        }
        b'-' | b'0'..=b'9' => Some(format!("CAST({} AS JSON)", number(text)?)),
        _ => None,
    }
}

/// An expression for each, if any needs one.
fn members(values: &[&RawValue]) -> Option<Vec<String>> {
    let built = values.iter().map(|value| built(value)).collect_vec();
    built.iter().any(Option::is_some).then(|| {
        let parsed =
            |value: &RawValue| format!("CAST({} AS JSON)", string("utf8mb4", value.get().as_bytes()));
        built.into_iter().zip(values).map(|(built, value)| built.unwrap_or_else(|| parsed(value))).collect()
    })
}

/// A double where one prints so, else a decimal. `None` for what the parser gets right.
fn number(text: &str) -> Option<String> {
    const DIGITS_ALWAYS_EXACT: usize = 15;
    if text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok() {
        return None;
    }
    let double: f64 = text.parse().ok()?;
    if text.contains('e') {
        return Some(text.to_owned());
    }
    // From here on, MySQL prints a whole double with an exponent.
    let is_double = double.to_string() == text.strip_suffix(".0").unwrap_or(text)
        && (double.abs() < 1e15 || double.fract() != 0.0);
    match is_double {
        true => (text.len() > DIGITS_ALWAYS_EXACT).then(|| format!("{double:e}")),
        false => Some(text.to_owned()),
    }
}
