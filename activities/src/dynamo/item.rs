//! Items as DynamoDB's own JSON, which keeps every type and digit, and as bytes on its bill.

use std::collections::HashMap;

use anyhow::{Context, Result};
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use base64::prelude::{BASE64_STANDARD, Engine};
use drumlin_proto::FaultKind;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub type Item = HashMap<String, AttributeValue>;

/// Names and the members of sets are sorted, so that equal items give equal text.
pub fn to_json(item: &Item) -> Result<Value> {
    let sorted = item.iter().sorted_by_key(|(name, _)| *name);
    Ok(sorted
        .map(|(name, value)| Ok((name.clone(), value_to_json(value)?)))
        .collect::<Result<Map<_, _>>>()?
        .into())
}

pub fn to_text(item: &Item) -> Result<String> {
    Ok(to_json(item)?.to_string())
}

fn value_to_json(value: &AttributeValue) -> Result<Value> {
    use AttributeValue::*;
    let base64 = |bytes: &Blob| BASE64_STANDARD.encode(bytes);
    Ok(match value {
        S(text) => json!({ "S": text }),
        N(digits) => json!({ "N": digits }),
        B(bytes) => json!({ "B": base64(bytes) }),
        Bool(truth) => json!({ "BOOL": truth }),
        Null(truth) => json!({ "NULL": truth }),
        Ss(texts) => json!({ "SS": texts.iter().sorted().collect_vec() }),
        Ns(numbers) => json!({ "NS": numbers.iter().sorted().collect_vec() }),
        Bs(blobs) => json!({ "BS": blobs.iter().map(base64).sorted().collect_vec() }),
        L(values) => json!({ "L": values.iter().map(value_to_json).collect::<Result<Vec<_>>>()? }),
        M(item) => json!({ "M": to_json(item)? }),
        _ => {
            Err(FaultKind::Inexact.because("an item has a type that this version of Drumlin does not know"))?
        }
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Written {
    S(String),
    N(String),
    B(String),
    Bool(bool),
    Null(bool),
    Ss(Vec<String>),
    Ns(Vec<String>),
    Bs(Vec<String>),
    L(Vec<Written>),
    M(HashMap<String, Written>),
}

impl Written {
    fn item(attributes: HashMap<String, Self>) -> Option<Item> {
        attributes.into_iter().map(|(name, value)| Some((name, value.value()?))).collect()
    }

    fn value(self) -> Option<AttributeValue> {
        use AttributeValue::*;
        Some(match self {
            Self::S(text) => S(text),
            Self::N(digits) => N(digits),
            Self::B(text) => B(from_base64(&text)?),
            Self::Bool(truth) => Bool(truth),
            Self::Null(truth) => Null(truth),
            Self::Ss(texts) => Ss(texts),
            Self::Ns(numbers) => Ns(numbers),
            Self::Bs(texts) => Bs(texts.iter().map(|text| from_base64(text)).collect::<Option<_>>()?),
            Self::L(values) => L(values.into_iter().map(Self::value).collect::<Option<_>>()?),
            Self::M(attributes) => M(Self::item(attributes)?),
        })
    }
}

pub fn from_base64(text: &str) -> Option<Blob> {
    BASE64_STANDARD.decode(text).ok().map(Blob::new)
}

pub fn from_text(text: &[u8]) -> Result<Item> {
    // The parser's own error may quote a value.
    serde_json::from_slice(text).ok().and_then(Written::item).context("an item is not in DynamoDB's JSON")
}

/// Whatever the order of their sets.
pub fn are_same(one: Option<&Item>, other: Option<&Item>) -> bool {
    let text = |item: Option<&Item>| to_text(item?).ok();
    one == other || text(one).is_some_and(|one| Some(one) == text(other))
}

pub fn size(item: &Item) -> usize {
    item.iter().map(|(name, value)| name.len() + size_of(value)).sum()
}

fn size_of(value: &AttributeValue) -> usize {
    use AttributeValue::*;
    let number = |digits: &String| digits.trim_matches(['-', '0', '.']).len().div_ceil(2) + 1;
    match value {
        S(text) => text.len(),
        N(digits) => number(digits),
        B(bytes) => bytes.as_ref().len(),
        Ss(texts) => texts.iter().map(String::len).sum(),
        Ns(numbers) => numbers.iter().map(number).sum(),
        Bs(blobs) => blobs.iter().map(|bytes| bytes.as_ref().len()).sum(),
        L(values) => 3 + values.len() + values.iter().map(size_of).sum::<usize>(),
        M(item) => 3 + item.len() + size(item),
        _ => 1,
    }
}
