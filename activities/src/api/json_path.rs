//! Paths such as `$.data.items[0]['a b']`. They walk raw JSON, so that a number keeps all its digits.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use serde_json::value::RawValue;

#[derive(Clone)]
enum Step {
    Field(String),
    Index(usize),
}

#[derive(Clone)]
pub struct JsonPath {
    text: String,
    steps: Vec<Step>,
}

impl JsonPath {
    pub(super) fn find<'a>(&self, json: &'a RawValue) -> Option<&'a RawValue> {
        self.steps.iter().try_fold(json, |json, step| match step {
            Step::Field(name) => {
                serde_json::from_str::<HashMap<String, &RawValue>>(json.get()).ok()?.remove(name)
            }
            Step::Index(index) => {
                serde_json::from_str::<Vec<&RawValue>>(json.get()).ok()?.get(*index).copied()
            }
        })
    }
}

fn step(text: &str) -> Option<(Step, &str)> {
    if let Some(rest) = text.strip_prefix('.') {
        let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        return (!name.is_empty() && name != "*").then(|| (Step::Field(name.to_owned()), rest));
    }
    let inside = text.strip_prefix('[')?;
    match inside.split_at_checked(1)? {
        (quote @ ("'" | "\""), rest) => {
            rest.split_once(&format!("{quote}]")).map(|(name, rest)| (Step::Field(name.to_owned()), rest))
        }
        _ => inside.split_once(']').and_then(|(index, rest)| Some((Step::Index(index.parse().ok()?), rest))),
    }
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("`{text}` is no path to one value; write one such as $.data.items[0].utr");
        let (mut rest, mut steps) = (text.trim().strip_prefix('$').ok_or_else(wrong)?, Vec::new());
        while !rest.is_empty() {
            let (next, after) = step(rest).ok_or_else(wrong)?;
            steps.push(next);
            rest = after;
        }
        Ok(Self { text: text.trim().to_owned(), steps })
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_one_value_with_all_its_digits() {
        let json: &RawValue =
            serde_json::from_str(r#"{"a": [1, {"b.c": 12345678901234567890.10}]}"#).unwrap();
        let find = |path: &str| path.parse::<JsonPath>().unwrap().find(json).map(RawValue::get);
        assert_eq!(find("$.a[1]['b.c']"), Some("12345678901234567890.10"));
        assert_eq!((find("$.a[2]"), find("$.a.b")), (None, None));
        assert!(["a", "$.a[*]", "$..a", "$.a["].iter().all(|path| path.parse::<JsonPath>().is_err()));
    }
}
