//! Which items a job takes. DynamoDB judges `where`. Ages are judged here, since it would compare times as
//! text, and a write then requires the age that was judged.

use anyhow::Result;
use aws_sdk_dynamodb::types::AttributeValue;
use drumlin_proto::FaultKind;
use jiff::Timestamp;

use super::expression::Expression;
use super::item::Item;
use super::table::Table;
use crate::job::{Age, Job};

/// An earlier time is a zero that stands for "never", or seconds taken for milliseconds. This is in March 1973.
const EARLIEST: Timestamp = Timestamp::constant(100_000_000, 0);

pub struct Selection {
    pub age: Option<(Age, Timestamp)>,
    pub as_of: Timestamp,
    /// The job's `where`.
    pub filter: Expression,
    partition_key: String,
}

#[derive(PartialEq)]
pub enum Verdict {
    Old,
    Young,
    Undated,
}

impl Selection {
    pub fn new(job: &Job, table: &Table, as_of: Timestamp) -> Result<Self> {
        Ok(Self {
            age: job.age.clone().map(|age| age.cutoff(as_of).map(|cutoff| (age, cutoff))).transpose()?,
            filter: Expression::of_filter(job).map_err(|cause| FaultKind::Usage.because(cause))?,
            partition_key: table.key[0].0.clone(),
            as_of,
        })
    }

    pub fn age_name(&self) -> Option<&str> {
        self.age.as_ref().map(|(age, _)| age.column.as_str())
    }

    /// For people.
    pub fn cutoff(&self) -> Option<String> {
        self.age.as_ref().map(|(age, cutoff)| format!("{} is before {cutoff}", age.column))
    }

    pub fn time_of(&self, item: &Item) -> Option<Timestamp> {
        let (age, _) = self.age.as_ref()?;
        let text = match item.get(&age.column)? {
            AttributeValue::N(digits) if age.unit.is_some() => digits,
            AttributeValue::S(text) => text,
            _ => return None,
        };
        age.time_in(text).filter(|time| *time >= EARLIEST)
    }

    pub fn judge(&self, item: &Item) -> Verdict {
        match (&self.age, self.time_of(item)) {
            (Some(_), None) => Verdict::Undated,
            (Some((_, cutoff)), Some(time)) if time >= *cutoff => Verdict::Young,
            _ => Verdict::Old,
        }
    }

    pub fn undated(&self) -> String {
        format!("no time in `{}`", self.age_name().unwrap_or_default())
    }

    /// True while the job still takes an item that it has judged.
    pub fn still_holds(&self, seen: &Item) -> Expression {
        let exists = self.filter.clone().and_has(&self.partition_key);
        self.age_name().into_iter().fold(exists, |all, age| all.and_is(age, seen.get(age)))
    }
}
