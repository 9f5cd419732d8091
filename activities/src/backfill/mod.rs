//! Backfills. Where one stands is kept in the ledger, and changes in the same transaction as the rows,
//! so each row is dealt with once whatever dies, Temporal included.

mod add_column;
pub mod begin;
pub mod fetch;
mod filling;
pub mod plan;
mod pool;
mod questioner;
pub mod rejects;
mod sample;
mod set;
pub mod verify;
pub mod write;

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::api::Fetch;
use crate::sql::names;

#[derive(Clone)]
pub struct Backfill {
    pub fill: Fill,
    /// Each with its SQL type.
    pub add_columns: BTreeMap<String, String>,
    pub newest_first: bool,
    pub max_rejects: Option<u64>,
}

#[derive(Clone)]
pub enum Fill {
    /// Each column with the job's own SQL for it.
    Set(BTreeMap<String, String>),
    Fetch(Box<Fetch>),
}

impl Backfill {
    pub fn fetch(&self) -> Option<&Fetch> {
        match &self.fill {
            Fill::Fetch(fetch) => Some(fetch),
            Fill::Set(_) => None,
        }
    }

    fn targets(&self) -> Vec<&String> {
        match &self.fill {
            Fill::Set(expressions) => expressions.keys().collect(),
            Fill::Fetch(fetch) => fetch.into.keys().collect(),
        }
    }

    /// Whether the SQL may refer to a column that the job fills.
    fn is_named_in(&self, sql: &str) -> bool {
        self.targets().into_iter().any(|target| names(sql, target))
    }

    /// Whether filling a row a second time could give it another value, as `n = n + 1` does.
    fn builds_on_itself(&self) -> bool {
        matches!(&self.fill, Fill::Set(expressions) if expressions.values().any(|sql| self.is_named_in(sql)))
    }

    pub(crate) fn definition(&self) -> (&'static str, String) {
        match &self.fill {
            Fill::Set(expressions) => {
                ("set", expressions.iter().map(|(column, sql)| format!("{column} = {sql}")).join(", "))
            }
            Fill::Fetch(fetch) => ("fetch", fetch.describe()),
        }
    }
}
