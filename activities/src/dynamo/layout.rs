//! An item as a row of the archive: its key and its age, to look up and query by, and then all of it as JSON.

use anyhow::{Context, Result};
use aws_sdk_dynamodb::types::{AttributeValue, ScalarAttributeType};
use drumlin_proto::{Column, Encoding, Engine, FaultKind, Table, TableName, Tree, Tuning};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use super::item::{self, Item};
use super::keys::typed;
use super::session::Session;
use super::table::scalar;
use crate::job::Job;
use crate::rows::{Row, write_cell};
use crate::value::{HEX, canonical};

const ITEM_COLUMN: &str = "drumlin_item";

pub fn tree(session: &Session<'_>) -> Tree {
    let table = &session.table;
    let column = |name: String| {
        let (sql_type, encoding) = match table.key.iter().find(|(key, _)| *key == name) {
            Some((_, ScalarAttributeType::B)) => ("binary", Encoding::Bytes),
            // No Parquet type has both 38 digits and DynamoDB's range.
            Some((_, ScalarAttributeType::N)) => ("numeric", Encoding::Text),
            _ => ("string", Encoding::Text),
        };
        Column { name, sql_type: sql_type.into(), encoding: encoding.into(), ..Column::default() }
    };
    let root = Table {
        name: Some(TableName::new("", &table.name)),
        label: table.name.clone(),
        columns: session.attributes(&[ITEM_COLUMN]).into_iter().map(column).collect(),
        key: table.key_names().map(str::to_owned).collect(),
        ..Table::default()
    };
    Tree { engine: Engine::Dynamodb.into(), tables: vec![root], ..Tree::default() }
}

pub fn row(table: &Table, item: &Item) -> Result<Vec<u8>> {
    let mut row = Vec::new();
    for column in table.columns.iter().dropping_back(1) {
        write_cell(&mut row, item.get(&column.name).and_then(scalar));
    }
    write_cell(&mut row, Some(item::to_text(item)?.as_bytes()));
    Ok(row)
}

pub fn item(row: Row<'_>) -> Result<Item> {
    item::from_text(row.cells().last().flatten().context("an archived row has its item")?)
}

/// The item in a record that a look-up has found in the archive.
pub fn item_in(record: &Value) -> Result<Value> {
    item::to_json(&item::from_text(record[ITEM_COLUMN].as_str().unwrap_or_default().as_bytes())?)
}

/// The item in the table whose key a person has typed, with binary in hex as the archive takes it.
pub async fn live_item(job: &Job, values: &[String]) -> Result<Option<Value>> {
    let session = Session::open(job, Timestamp::now(), Tuning::default()).await?;
    let table = &session.table;
    let part = |((name, kind), text): (&(String, _), &String)| {
        let value = match kind {
            ScalarAttributeType::B => {
                AttributeValue::B(hex::decode(canonical(text).strip_prefix(HEX)?).ok()?.into())
            }
            _ => typed(kind, text)?,
        };
        (!text.is_empty()).then(|| (name.clone(), value))
    };
    let key: Option<Item> = table.key.iter().zip(values).map(part).collect();
    let key = key.filter(|_| values.len() == table.key.len()).ok_or_else(|| {
        let parts = table.key.iter().map(|(name, kind)| format!("{name} of type {kind}")).join(", ");
        let advice = "give one value for each, in that order, and binary as 0x and hex digits";
        FaultKind::Usage.because(format!("the key of {} is ({parts}); {advice}", table.name))
    })?;
    session.fetch(&table.name, &[key], true).await?.first().map(item::to_json).transpose()
}
