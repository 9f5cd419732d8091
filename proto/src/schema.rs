//! Look-ups in a table tree.

use crate::{Column, Encoding, Relation, Table, TableName, Tree};

static UNNAMED: TableName = TableName { schema: String::new(), name: String::new() };

impl Encoding {
    /// A date, with or without a time of day.
    pub fn is_time(self) -> bool {
        self.is_date() || matches!(self, Self::Micros | Self::DatetimeText)
    }

    pub fn is_date(self) -> bool {
        matches!(self, Self::Days | Self::DateText)
    }
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl Table {
    pub fn name(&self) -> &TableName {
        self.name.as_ref().unwrap_or(&UNNAMED)
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|candidate| candidate.name == column)
    }

    /// The columns by which a row is looked up.
    pub fn record_key(&self) -> &[String] {
        if self.key.is_empty() { &self.known_by } else { &self.key }
    }

    pub fn columns_at(&self, positions: &[usize]) -> Vec<Column> {
        positions.iter().map(|&position| self.columns[position].clone()).collect()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.position(name).map(|position| &self.columns[position])
    }
}

impl Relation {
    pub fn child(&self) -> &TableName {
        self.child.as_ref().unwrap_or(&UNNAMED)
    }

    pub fn parent(&self) -> &TableName {
        self.parent.as_ref().unwrap_or(&UNNAMED)
    }
}

impl Tree {
    pub fn root(&self) -> &Table {
        &self.tables[0]
    }

    /// The table's place among those whose rows leave.
    pub fn position(&self, name: &TableName) -> Option<usize> {
        self.tables.iter().position(|table| table.name() == name)
    }

    /// Each row is reached from one root by one path, and nothing in the tree holds.
    pub fn is_plain(&self) -> bool {
        let inner = self.relations.iter().filter(|relation| self.position(relation.child()).is_some());
        inner.clone().count() == self.tables.len() - 1 && inner.clone().all(|relation| relation.single_parent)
    }

    /// The tables whose rows leave, then those that only hold.
    pub fn all_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().chain(&self.holders)
    }

    pub fn table(&self, name: &TableName) -> Option<&Table> {
        self.all_tables().find(|table| table.name() == name)
    }
}
