//! The column that most likely says how old a row is.

use std::ops::Range;

use anyhow::Result;
use drumlin_proto::{Column, Engine};
use itertools::Itertools;
use jiff::civil::Date;

use super::words;
use crate::sql::{Db, Facts, is_integer};

const SAMPLED_ROWS: u32 = 1_000;
/// From 2001 to 2096.
const LIKELY_SECONDS: Range<f64> = 1e9..4e9;

/// How words begin.
const MAKING: &[&str] = &["creat", "insert"];
const CHANGING: &[&str] = &["updat", "modif", "chang", "edit", "last", "sync"];
const NO_AGE: &[&str] = &["birth", "born", "dob", "expir", "due", "deadline", "until", "next", "valid"];
/// Whole words, which mark a time among numbers and text.
const TIMELY: &[&str] = &["at", "on", "date", "datetime", "time", "timestamp", "ts", "epoch", "created"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Records {
    Making,
    Event,
    LastChange,
}

pub struct AgeColumn {
    pub column: String,
    pub unit: Option<&'static str>,
    pub records: Records,
}

pub async fn likeliest(db: &mut Db, facts: &Facts) -> Result<Option<AgeColumn>> {
    let named = facts.table.columns.iter().filter_map(|column| Some((records(&column.name)?, column)));
    let ranked = named
        .sorted_by_key(|(records, column)| (*records, column.nullable, !facts.has_index_on(&column.name)));
    for (records, column) in ranked {
        if let Some(unit) = unit_if_a_time(db, facts, column).await? {
            return Ok(Some(AgeColumn { column: column.name.clone(), unit, records }));
        }
    }
    Ok(None)
}

fn records(name: &str) -> Option<Records> {
    let words = words(name);
    let has = |starts: &[&str]| words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)));
    match () {
        // The job file would trim the name.
        () if has(NO_AGE) || name.trim() != name => None,
        () if has(CHANGING) => Some(Records::LastChange),
        () if has(MAKING) => Some(Records::Making),
        () => Some(Records::Event),
    }
}

/// Where the type does not say, the name must suggest a time and the first rows must hold one.
async fn unit_if_a_time(db: &mut Db, facts: &Facts, column: &Column) -> Result<Option<Option<&'static str>>> {
    if column.encoding().is_time() {
        return Ok(Some(None));
    }
    let is_sqlite = db.dialect.engine() == Engine::Sqlite;
    let is_timely = |name: &str| words(name).iter().any(|word| TIMELY.contains(&word.as_str()));
    let is_declared = is_sqlite && is_timely(&column.sql_type);
    if !is_declared && !(is_timely(&column.name) && (is_sqlite || is_integer(column))) {
        return Ok(None);
    }
    let (name, table) = (db.dialect.quote(&column.name), db.dialect.rows_of(&facts.table));
    let value =
        if is_sqlite { format!("iif(typeof({name}) = 'blob', NULL, substr({name}, 1, 30))") } else { name };
    let mut values = db.records(&format!("SELECT {value} FROM {table} LIMIT {SAMPLED_ROWS}")).await?.concat();
    values.retain(|value| !value.is_empty() && value != "0");
    let is_date = |value: &String| {
        value.get(.."YYYY-MM-DD".len()).is_some_and(|day| day.contains('-') && day.parse::<Date>().is_ok())
    };
    let numbers = values.iter().filter(|value| !is_date(value)).collect_vec();
    if numbers.is_empty() {
        return Ok((is_declared || !values.is_empty()).then_some(None));
    }
    let counts = |a_second: f64| {
        numbers
            .iter()
            .all(|value| value.parse().is_ok_and(|count: f64| LIKELY_SECONDS.contains(&(count / a_second))))
    };
    let units = [("seconds", 1.0), ("milliseconds", 1e3)];
    Ok(units.into_iter().find(|(_, a_second)| counts(*a_second)).map(|(unit, _)| Some(unit)))
}
