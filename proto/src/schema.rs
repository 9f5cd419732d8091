//! Look-ups in a table tree.

use crate::{Column, Relation, Table, TableName, Tree};

static UNNAMED: TableName = TableName { schema: String::new(), name: String::new() };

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

    /// The tables whose rows leave, then those that only hold.
    pub fn all_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().chain(&self.holders)
    }

    pub fn table(&self, name: &TableName) -> Option<&Table> {
        self.all_tables().find(|table| table.name() == name)
    }
}
