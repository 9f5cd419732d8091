//! The names of the tables that Drumlin makes. The ledger holds only a number, so it can name no other table.

use crate::{Aside, TableName};

impl Aside {
    /// `suffix` tells the tables and triggers of a swap apart.
    pub fn named(&self, suffix: &str) -> TableName {
        TableName::new(&self.schema, format!("drumlin_{:012x}{suffix}", self.id))
    }

    /// The table that is out of service.
    pub fn table(&self) -> TableName {
        self.named("")
    }

    /// The table that its rows come from.
    pub fn origin(&self) -> TableName {
        self.origin.clone().unwrap_or_default()
    }

    /// In a swap, it gets a row for each session that made a write which the twin could not take.
    pub fn spoilt_table(&self) -> TableName {
        self.named("_spoilt")
    }

    /// The table that is built to be swapped in.
    pub fn twin_table(&self) -> TableName {
        self.named("_twin")
    }

    /// In a swap that archives, the keys of the rows that the twin took over.
    pub fn kept_table(&self) -> TableName {
        self.named("_kept")
    }
}
