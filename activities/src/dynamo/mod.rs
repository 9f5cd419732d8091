//! Jobs on a DynamoDB table. See docs/dynamodb.md.
//!
//! Nothing here can lock an item or fence an attempt, so every write carries the condition under which it is right.

mod archive;
mod client;
mod expression;
mod fence;
mod item;
mod journal;
mod keys;
mod layout;
mod meter;
mod placed;
mod plan;
mod price;
mod purge;
mod sample;
mod scan;
mod selection;
mod session;
mod step;
mod swap;
mod table;
mod ttl;
mod twin;
mod vigil;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

pub(crate) use archive::adopt_source;
pub(crate) use client::address;
pub(crate) use layout::{item_in, live_item};
pub use plan::{DynamoPlan, plan};
pub use price::{Bill, Comparison, Contents, IndexContents, Outlook, Prices};
pub(crate) use step::{discover, release, step};

use crate::connection::Connection;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Rows,
    Ttl,
    Swap,
}

/// The options that only a job on DynamoDB has.
#[derive(Clone, Default)]
pub struct Options {
    pub strategy: Strategy,
    pub ttl_attribute: String,
    pub to_table: String,
    /// An archive without one is of items that never change.
    pub version_attribute: Option<String>,
    pub keys_from_index: Option<String>,
    pub keys_from: Option<PathBuf>,
    /// What each `#name` and `:value` in `where` stands for, without its mark.
    pub names: BTreeMap<String, String>,
    pub values: BTreeMap<String, Value>,
    /// Units a second.
    pub read_capacity: Option<u32>,
    pub write_capacity: Option<u32>,
    /// Dollars.
    pub budget: Option<f64>,
    pub prices: Prices,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rows => "rows",
            Self::Ttl => "ttl",
            Self::Swap => "swap",
        }
    }
}

impl Options {
    /// The options that decide what leaves, and how.
    pub(crate) fn definition(&self) -> [(&'static str, String); 8] {
        let strategy = if self.strategy == Strategy::Rows { "" } else { self.strategy.name() };
        [
            ("strategy", strategy.to_owned()),
            ("ttl_attribute", self.ttl_attribute.clone()),
            ("to_table", self.to_table.clone()),
            ("version_attribute", self.version_attribute.clone().unwrap_or_default()),
            ("keys_from_index", self.keys_from_index.clone().unwrap_or_default()),
            ("keys_from", self.keys_from.iter().map(|path| path.display()).join("")),
            ("names", self.names.iter().map(|(mark, name)| format!("#{mark} = {name}")).join(", ")),
            ("values", self.values.iter().map(|(mark, value)| format!(":{mark} = {value}")).join(", ")),
        ]
    }
}

impl Connection {
    /// `None` while a variable that it needs is unset.
    pub fn is_dynamodb(&self) -> Option<bool> {
        let text =
            self.expand().ok().or(self.template.split_once("${").map(|(start, _)| start.to_owned()))?;
        let is_known = text.contains(':') || self.expand().is_ok();
        is_known.then(|| text.trim().to_lowercase().starts_with(client::SCHEME))
    }
}

impl crate::Job {
    /// Fails unless its `where` can be a condition expression, whatever a run's parameters are.
    pub fn check_condition(&self) -> Result<(), String> {
        let params = self.param_types.keys().map(|name| (name.clone(), "0".to_owned())).collect();
        expression::Expression::of_filter(&Self { params, ..self.clone() }).map(drop)
    }

    pub fn is_on_dynamodb(&self) -> bool {
        self.source.is_dynamodb() == Some(true)
    }
}
