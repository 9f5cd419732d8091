//! What both a swap and an exchange of partitions do to MySQL's tables.

use anyhow::Result;
use drumlin_proto::TableName;
use itertools::Itertools;

use crate::sql::Db;

impl Db {
    /// Gives way at once if they are in use. The server ends the session of a worker that freezes with the lock.
    pub async fn lock_tables(&mut self, tables: &[&TableName]) -> Result<()> {
        let tables = tables.iter().map(|name| self.dialect.qualified(name) + " WRITE").join(", ");
        self.execute("SET SESSION lock_wait_timeout = 1").await?;
        self.dialect
            .without_waiting(self, &format!("LOCK TABLES {tables}; SET SESSION wait_timeout = 1"))
            .await
    }

    /// A pattern for InnoDB's name of the table and then `rest`. It spells all but plain letters as `@` and a code.
    pub fn innodb_name(&self, TableName { schema, name }: &TableName, rest: &str) -> String {
        let spelled =
            |name: &str| name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_', "@%");
        let pattern = format!("{}/{}{rest}", spelled(schema), spelled(name)).replace('_', "|_");
        format!("{} ESCAPE '|'", self.dialect.text(&pattern))
    }

    /// The next number that the table would hand out. 1 if it has no such column.
    pub async fn auto_increment(&mut self, TableName { schema, name }: &TableName) -> Result<u64> {
        let (schema, name) = (self.dialect.text(schema), self.dialect.text(name));
        let sql = format!(
            "SELECT auto_increment FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}"
        );
        Ok(self.number(&sql).await?.max(1))
    }
}
