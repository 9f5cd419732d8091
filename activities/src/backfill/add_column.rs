//! Adds a backfill's columns, without rewriting the table and without keeping the application waiting.

use anyhow::{Context, Result};

use super::filling::Filling;
use crate::sql::Db;

impl Filling<'_> {
    /// Each column that the job adds and the table lacks, with its type.
    pub fn missing_columns(&self) -> impl Iterator<Item = (&String, &String)> {
        self.backfill.add_columns.iter().filter(|(name, _)| self.facts.table.column(name).is_none())
    }

    pub fn add_column_statements(&self) -> Vec<String> {
        let dialect = self.target.dialect;
        self.missing_columns()
            .map(|(name, sql_type)| dialect.add_column_statement(self.facts.table.name(), name, sql_type))
            .collect()
    }

    pub async fn add_columns(&self, db: &mut Db) -> Result<()> {
        for statement in self.add_column_statements() {
            db.alter(&statement)
                .await
                .with_context(|| format!("cannot add a column to {}", self.facts.table.label))?;
        }
        Ok(())
    }
}
