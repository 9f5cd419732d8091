//! Tables that hold copies of another's rows.

use anyhow::Result;
use drumlin_proto::{Column, FaultKind, TableName, Tree};
use itertools::Itertools;

use super::Db;

impl Db {
    /// No other engine has types that are sure to keep the values.
    pub fn ensure_engine_of(&self, tree: &Tree) -> Result<()> {
        if tree.engine() == self.dialect.engine() {
            return Ok(());
        }
        let engine = tree.engine().as_str_name().trim_start_matches("ENGINE_").to_lowercase();
        let cause =
            format!("connection `{}` must be a {engine} database, as the job's source is", self.source.name);
        Err(FaultKind::Usage.because(cause).into())
    }

    /// A table of the columns, without their defaults and constraints, and then of `more` declarations.
    pub async fn create_statement(
        &mut self,
        name: &TableName,
        more: &[String],
        columns: &[Column],
        key: &[String],
    ) -> Result<String> {
        let (dialect, mut parts) = (self.dialect, Vec::new());
        for column in columns {
            let is_key = key.contains(&column.name);
            let (sql_type, null) =
                (dialect.type_of_copy(self, column, is_key).await?, if is_key { "NOT NULL" } else { "NULL" });
            parts.push(format!("{} {sql_type} {null}", dialect.quote(&column.name)));
        }
        parts.extend_from_slice(more);
        parts.extend(
            key.first()
                .map(|_| format!("PRIMARY KEY ({})", key.iter().map(|name| dialect.quote(name)).join(", "))),
        );
        Ok(format!(
            "CREATE TABLE IF NOT EXISTS {} ({}){}",
            dialect.qualified(name),
            parts.join(", "),
            dialect.table_options()
        ))
    }
}
