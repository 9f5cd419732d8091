//! Takes the target columns' values out of an API's answer.

use std::collections::HashMap;

use drumlin_proto::{Column, Encoding};
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::{Batch, CallError, Fetch, Question, Verdict};

pub(super) fn verdicts(
    fetch: &Fetch,
    targets: &[Column],
    questions: &[Question],
    body: &RawValue,
) -> Result<Vec<Verdict>, CallError> {
    let values = |json: &RawValue| {
        let value = |(path, column): (&super::JsonPath, &Column)| {
            let found = path
                .find(json)
                .filter(|found| found.get() != "null")
                .ok_or_else(|| format!("the answer has no value at {path}"))?;
            input_text(column, found).ok_or_else(|| {
                format!("the value at {path} does not fit {} {}", column.name, column.sql_type)
            })
        };
        fetch.into.values().zip(targets).map(value).collect()
    };
    let Some(batch) = &fetch.batch else { return Ok(vec![values(body)]) };
    let results = by_input(batch, body)
        .ok_or_else(|| CallError::Rejected(format!("the answer has no results at {}", batch.results)))?;
    let verdict =
        |question: &Question| match question.inputs[0].as_ref().and_then(|input| results.get(&input.text)) {
            Some(result) => values(result),
            None => Err("the answer leaves the row out".to_owned()),
        };
    Ok(questions.iter().map(verdict).collect())
}

/// Results are matched by what they name, never by their order.
fn by_input<'a>(batch: &Batch, body: &'a RawValue) -> Option<HashMap<String, &'a RawValue>> {
    let results = batch.results.find(body)?.get();
    let Some(key) = &batch.key else { return serde_json::from_str(results).ok() };
    let results: Vec<&RawValue> = serde_json::from_str(results).ok()?;
    Some(results.into_iter().filter_map(|result| Some((plain_text(key.find(result)?), result))).collect())
}

fn plain_text(json: &RawValue) -> String {
    serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned())
}

/// The value as text that the database will read. `None` where it would round or mangle it in silence;
/// whatever else does not fit, the database refuses itself.
fn input_text(column: &Column, json: &RawValue) -> Option<String> {
    use Encoding::*;
    if column.sql_type.to_lowercase().starts_with("json") {
        return Some(json.get().to_owned());
    }
    let text = match (column.encoding(), json.get()) {
        (Text | SqliteText, _) => plain_text(json),
        (_, "true") => "1".to_owned(),
        (_, "false") => "0".to_owned(),
        _ => plain_text(json),
    };
    match column.encoding() {
        _ if text.contains('\0') => None,
        Int16 | Int32 | Int64 | IntegerText => at_scale(&text, 0),
        SqliteInteger => at_scale(&text, 0).filter(|whole| whole.parse::<i64>().is_ok()),
        DecimalText => at_scale(&text, column.scale as usize),
        Float32 | Float64 | SqliteReal | SqliteNumeric => {
            text.parse().is_ok_and(f64::is_finite).then_some(text)
        }
        // Sessions are in UTC, and a column without a zone would drop an offset.
        Micros | DatetimeText => Some(
            text.parse::<Timestamp>()
                .map_or(text, |instant| instant.strftime("%Y-%m-%d %H:%M:%S%.f").to_string()),
        ),
        _ => Some(text),
    }
}

/// A plain decimal number without trailing zeros, if it needs no more than `scale` digits after the point.
fn at_scale(text: &str, scale: usize) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (digits, fraction) = (whole.strip_prefix('-').unwrap_or(whole), fraction.trim_end_matches('0'));
    let is_number =
        !digits.is_empty() && digits.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    (is_number && fraction.len() <= scale)
        .then(|| if fraction.is_empty() { whole.to_owned() } else { format!("{whole}.{fraction}") })
}
