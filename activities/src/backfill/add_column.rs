//! Adds a backfill's columns, without rewriting the table and without keeping the application waiting.

use std::time::Duration;

use anyhow::{Context, Result};

use super::filling::Filling;
use crate::fault::{Setback, setback};
use crate::sql::Db;

/// The application runs freely for this long after each try for the table's lock.
const BETWEEN_TRIES: Duration = Duration::from_millis(500);
const TRIES: usize = 10;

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
            let mut added = db.dialect.alter_without_waiting(db, &statement).await;
            for _ in 1..TRIES {
                if added.as_ref().err().and_then(setback) == Some(&Setback::Locked) {
                    db.rollback().await;
                    tokio::time::sleep(BETWEEN_TRIES).await;
                    added = db.dialect.alter_without_waiting(db, &statement).await;
                }
            }
            added.with_context(|| format!("cannot add a column to {}", self.facts.table.label))?;
        }
        Ok(())
    }
}
