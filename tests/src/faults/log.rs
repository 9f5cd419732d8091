//! What a writer knows of its own rows.

use std::collections::HashMap;

use super::RowId;

/// One transaction.
pub enum Change {
    /// Rows with their links, parents first.
    Insert(Vec<(RowId, i64)>),
    Update(RowId),
    /// Gives a child another parent, or an order another age.
    Move(RowId, i64),
    /// Only if the row has no children.
    Delete(RowId),
}

/// A row's values. Each of a writer's transactions has a stamp of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Version {
    pub link: i64,
    pub stamp: i64,
}

pub(super) enum Outcome {
    Committed,
    /// The commit was sent, and no answer came.
    Unknown,
    NoSuchRow,
    RolledBack,
}

pub(super) struct Fate {
    /// What the row's latest version may be. `None` is no row.
    pub possible: Vec<Option<Version>>,
    /// The writer has looked for it in the source, in vain.
    pub left_source: bool,
}

impl Default for Fate {
    fn default() -> Self {
        Self { possible: vec![None], left_source: false }
    }
}

#[derive(Default)]
pub(super) struct Log {
    pub rows: HashMap<RowId, Fate>,
}

impl Log {
    pub fn record(&mut self, change: &Change, stamp: i64, outcome: &Outcome) {
        let is_certain = match (outcome, change) {
            (Outcome::Committed, _) => true,
            (Outcome::Unknown, _) => false,
            (Outcome::NoSuchRow, Change::Update(row) | Change::Move(row, _)) => {
                self.rows.entry(*row).or_default().left_source = true;
                return;
            }
            _ => return,
        };
        let mut write = |row: RowId, next: &dyn Fn(Option<Version>) -> Option<Option<Version>>| {
            let possible = &mut self.rows.entry(row).or_default().possible;
            let written: Vec<_> = possible.iter().filter_map(|version| next(*version)).collect();
            possible.retain(|_| !is_certain);
            possible.extend(written);
        };
        match *change {
            Change::Insert(ref rows) => {
                rows.iter().for_each(|&(row, link)| write(row, &|_| Some(Some(Version { link, stamp }))));
            }
            Change::Update(row) => write(row, &|old| Some(Some(Version { stamp, ..old? }))),
            Change::Move(row, link) => write(row, &|_| Some(Some(Version { link, stamp }))),
            Change::Delete(row) => write(row, &|_| Some(None)),
        }
    }
}
