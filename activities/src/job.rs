//! A job, as the steps see it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use drumlin_proto::{Action, FaultKind, word};
use itertools::Itertools;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::Deserialize;

use crate::archiving::Archiving;
use crate::backfill::Backfill;
use crate::connection::Connection;
use crate::params::{ParamType, Params};
use crate::policy::Policy;
use crate::purge::Purge;

#[derive(Clone)]
pub struct Job {
    pub name: String,
    pub source: Connection,
    pub work: Work,
    pub table: String,
    pub age: Option<Age>,
    /// The job's own SQL.
    pub filter: Option<String>,
    pub all_rows: bool,
    pub children: BTreeMap<String, ChildPolicy>,
    pub links: Vec<Link>,
    pub allow_triggers: Vec<String>,
    pub max_family_rows: u64,
    pub max_family_bytes: u64,
    pub archiving: Archiving,
    pub policy: Policy,
    pub param_types: BTreeMap<String, ParamType>,
    /// The values of one run; see [`Job::with_params`].
    pub params: Params,
}

#[derive(Clone)]
pub enum Work {
    Archive { to: Connection },
    Backfill(Backfill),
    Purge(Purge),
}

#[derive(Clone)]
pub struct Age {
    pub column: String,
    pub limit: AgeLimit,
    pub unit: Option<AgeUnit>,
    /// The zone of a column that has none of its own.
    pub zone: TimeZone,
    /// The job adds the column where it is missing.
    pub add: Option<ExistingRows>,
}

/// What becomes of the rows that a table has when it gets its age column.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum ExistingRows {
    /// They expire one period later.
    #[serde(rename = "keep_existing")]
    Keep,
    #[serde(rename = "expire_existing")]
    Expire,
}

#[derive(Clone)]
pub enum AgeLimit {
    OlderThan(Span),
    Before(Timestamp),
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgeUnit {
    Seconds,
    Milliseconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChildPolicy {
    Follow,
    Hold,
    Unlink,
}

/// A relation that has no foreign key.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub child: String,
    pub child_columns: Vec<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
}

impl Job {
    /// What a run of it does.
    pub fn action(&self) -> Action {
        match self.work {
            Work::Archive { .. } => Action::Archive,
            Work::Backfill(_) => Action::Backfill,
            Work::Purge(_) => Action::Purge,
        }
    }

    /// A purge by a function may name no database.
    pub fn has_source(&self) -> bool {
        !self.source.name.is_empty()
    }

    pub(crate) fn has_ledger(&self) -> bool {
        self.has_source() && !self.is_on_dynamodb() && !self.is_fleet()
    }

    /// The store of a job that archives.
    pub(crate) fn to(&self) -> Result<&Connection> {
        let Work::Archive { to } = &self.work else {
            return Err(FaultKind::Usage
                .because(format!(
                    "job `{}` is a {}, and has no archive",
                    self.name,
                    word(self.action().as_str_name())
                ))
                .into());
        };
        Ok(to)
    }

    pub fn backfill(&self) -> Result<&Backfill> {
        let Work::Backfill(backfill) = &self.work else {
            return Err(FaultKind::Usage.because(format!("job `{}` is not a backfill", self.name)).into());
        };
        Ok(backfill)
    }

    /// A fetch that does not say which rows it is for fills the values that are missing, and no others.
    pub(crate) fn fills_only_nulls(&self) -> bool {
        self.filter.is_none() && !self.all_rows
    }
}

impl AgeUnit {
    pub(crate) fn micros_in(self, count: f64) -> i64 {
        match self {
            Self::Seconds => (count * 1e6) as i64,
            Self::Milliseconds => (count * 1e3) as i64,
        }
    }
}

impl Age {
    /// Rows from before this instant are old, for a run that began at `as_of`.
    pub fn cutoff(&self, as_of: Timestamp) -> Result<Timestamp> {
        let as_of = Timestamp::from_second(as_of.as_second())?;
        Ok(match self.limit {
            AgeLimit::Before(instant) => instant,
            AgeLimit::OlderThan(span) => {
                as_of.to_zoned_datetime(self.zone.clone()).checked_sub(span)?.timestamp()
            }
        })
    }

    /// The time that a value of the column stands for. A date stands for the start of its day.
    pub(crate) fn time_in(&self, text: &str) -> Option<Timestamp> {
        match self.unit.zip(text.parse::<f64>().ok()) {
            Some((unit, count)) => Timestamp::from_microsecond(unit.micros_in(count)).ok(),
            None => text.parse().ok().or_else(|| self.zone.to_timestamp(text.parse::<DateTime>().ok()?).ok()),
        }
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }
}

impl FromStr for Link {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |side: &str| {
            let (table, columns) = match side.trim().strip_suffix(')') {
                Some(listed) => listed.rsplit_once('(')?,
                None => side.trim().rsplit_once('.')?,
            };
            let columns = columns.split(',').map(|column| column.trim().to_owned()).collect_vec();
            Some((table.trim().trim_end_matches('.').to_owned(), columns))
        };
        let sides = text.split_once("->").and_then(|(child, parent)| side(child).zip(side(parent)));
        match sides {
            Some(((child, child_columns), (parent, parent_columns)))
                if child_columns.len() == parent_columns.len() =>
            {
                Ok(Self { child, child_columns, parent, parent_columns })
            }
            _ => Err(format!(
                "`{text}` is not a link; write `child.column -> parent.column`, or `child(a, b) -> parent(a, b)`"
            )),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { child, child_columns, parent, parent_columns } = self;
        write!(f, "{child}({}) -> {parent}({})", child_columns.join(", "), parent_columns.join(", "))
    }
}
