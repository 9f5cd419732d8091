//! MySQL's partitions, which give up their rows by changing places with an empty table.

use anyhow::Result;
use async_trait::async_trait;
use drumlin_proto::TableName;

use super::{ANY_VALUE, MySql, under_mode};
use crate::cutoff::Cutoff;
use crate::fault::Setback;
use crate::sql::partitions::LONGEST_UNDER_LOCK_MS;
use crate::sql::{Catalog, Db, Departure, Dialect, Facts, Partition, Partitions, Purpose};

/// Functions of a time that never fall as it rises, each as the text before and after its column.
const RISING: [(&str, &str); 6] = [
    ("", ""),
    ("to_days(", ")"),
    ("to_seconds(", ")"),
    ("year(", ")"),
    ("unix_timestamp(", ")"),
    ("floor(unix_timestamp(", "))"),
];

impl MySql {
    fn partition_of(&self, table: &TableName, partition: &TableName) -> String {
        format!("{} PARTITION ({})", self.qualified(table), self.quote(&partition.name))
    }

    async fn is_empty(&self, db: &mut Db, table: &TableName, partition: &TableName) -> Result<bool> {
        Ok(!self.has_any(db, &format!("FROM {}", self.partition_of(table, partition))).await?)
    }

    /// The partitions that no longer have the layout of a new table. Unknown without PROCESS; the run then finds out.
    async fn altered_in_place(&self, db: &mut Db, table: &TableName) -> Vec<String> {
        let sql = format!(
            "SELECT LOWER(SUBSTRING_INDEX(name, '#', -1)) FROM information_schema.innodb_tables
             WHERE name LIKE {} AND total_row_versions + instant_cols > 0",
            db.innodb_name(table, "#p#%")
        );
        db.records(&sql).await.unwrap_or_default().concat()
    }
}

#[async_trait]
impl Partitions for MySql {
    /// Only a subpartition can change places, so a partition that has them is not listed.
    async fn list(&self, db: &mut Db, table: &TableName) -> Result<Vec<Partition>> {
        let sql = format!(
            "SELECT COALESCE(subpartition_name, partition_name), partition_name, partition_description, table_rows,
               data_length + index_length
             FROM information_schema.partitions WHERE {} AND partition_name IS NOT NULL
             ORDER BY partition_ordinal_position, subpartition_ordinal_position",
            self.is("", table)
        );
        let (listed, mut partitions) = (db.list(&sql).await?, Vec::new());
        let altered = if listed.is_empty() { Vec::new() } else { self.altered_in_place(db, table).await };
        for [name, within, bound, rows, bytes] in listed {
            let (is_altered, name) = (altered.contains(&name.to_lowercase()), TableName::new("", name));
            let obstacle = (is_altered && rows != "0").then(|| {
                let (table, within) = (self.qualified(table), self.quote(&within));
                format!("a column was added or dropped instantly, which only ALTER TABLE {table} REBUILD PARTITION {within} undoes")
            });
            partitions.push(Partition {
                name,
                within: TableName::new("", within),
                bound,
                rows: rows.parse().unwrap_or_default(),
                bytes: bytes.parse().unwrap_or_default(),
                obstacle,
                ..Partition::default()
            });
        }
        Ok(partitions)
    }

    async fn refusals(&self, db: &mut Db, table: &TableName) -> Result<Vec<String>> {
        let mut grants =
            self.missing_grants(db, &TableName::new(&table.schema, "*"), Purpose::Replace).await?;
        grants.extend(self.missing_grants(db, &TableName::new("*", "*"), Purpose::Watch).await?);
        Ok(grants.into_iter().map(|grant| format!("the account lacks a grant: {grant}")).collect())
    }

    fn rows_in(&self, table: &TableName, partition: &Partition, alias: &str) -> String {
        format!("{} AS {}", self.partition_of(table, &partition.name), self.quote(alias))
    }

    /// The next range takes over from one that is dropped, so the last must stay. Where no index finds rows
    /// without an age, the first stays too: they all go there, and so the others need no scan.
    async fn is_spent(
        &self,
        db: &mut Db,
        table: &Facts,
        partition: &Partition,
        age: &Cutoff,
    ) -> Result<bool> {
        let this = self.is("", table.table.name());
        let sql = format!(
            "SELECT partition_expression, partition_ordinal_position FROM information_schema.partitions
             WHERE {this} AND partition_name = {} AND partition_method LIKE 'RANGE%' AND partition_ordinal_position <
               (SELECT MAX(partition_ordinal_position) FROM information_schema.partitions WHERE {this})",
            self.text(&partition.within.name)
        );
        let Some([expression, position]) = db.list(&sql).await?.pop() else { return Ok(false) };
        let column = self.quote(&age.column.name);
        let is_by_age = |(before, after): &(&str, &str)| {
            expression.eq_ignore_ascii_case(&format!("{before}{column}{after}"))
        };
        let Some((before, after)) = RISING.into_iter().find(is_by_age) else { return Ok(false) };
        if position == "1" && !table.has_index_on(&age.column.name) {
            return Ok(false);
        }
        let cutoff = if age.unit.is_some() { age.bound.clone() } else { format!("TIMESTAMP({})", age.bound) };
        Ok(db.number(&format!("SELECT {} <= {before}{cutoff}{after}", partition.bound)).await? == 1)
    }

    async fn has_any(&self, db: &mut Db, rows: &str) -> Result<bool> {
        let select = match self.mariadb {
            true => format!("SET STATEMENT max_statement_time = {LONGEST_UNDER_LOCK_MS}e-3 FOR SELECT"),
            false => format!("SELECT /*+ MAX_EXECUTION_TIME({LONGEST_UNDER_LOCK_MS}) */"),
        };
        Ok(db.number(&format!("{select} 1 {rows} LIMIT 1")).await? == 1)
    }

    async fn prepare(&self, db: &mut Db, Departure { table, aside, .. }: &Departure<'_>) -> Result<()> {
        let (counter, table, aside) =
            (db.auto_increment(table).await?, self.qualified(table), self.qualified(aside));
        let create = format!(
            "CREATE TABLE {aside} LIKE {table}; ALTER TABLE {aside} AUTO_INCREMENT = {counter} REMOVE PARTITIONING"
        );
        db.execute(&under_mode(ANY_VALUE, &create)).await.map(drop)
    }

    async fn lock(&self, db: &mut Db, Departure { table, aside, .. }: &Departure<'_>) -> Result<()> {
        db.lock_tables(&[table, aside]).await
    }

    async fn take_out(&self, db: &mut Db, departure: &Departure<'_>) -> Result<()> {
        let Departure { table, partition, aside, is_spent } = departure;
        let alter = format!("ALTER TABLE {}", self.qualified(table));
        let counter = db.auto_increment(table).await?;
        // After a lost answer, a second exchange would bring the rows back.
        if self.has_any(db, &format!("FROM {}", self.qualified(aside))).await? {
            return Err(Setback::Fenced.into());
        }
        if !self.is_empty(db, table, &partition.name).await? {
            // An exchange takes the counter from what is left in the table, so the empty one brings it along.
            db.raise_auto_increment(aside, counter).await?;
            let (partition, aside) = (self.quote(&partition.name.name), self.qualified(aside));
            db.execute(&format!("{alter} EXCHANGE PARTITION {partition} WITH TABLE {aside}")).await?;
            crate::failpoint::hit("partition.exchanged").await?;
        }
        if *is_spent && self.is_empty(db, table, &partition.within).await? {
            let drop = format!("{alter} DROP PARTITION {}", self.quote(&partition.within.name));
            db.execute(&under_mode(ANY_VALUE, &drop)).await?;
        }
        db.raise_auto_increment(table, counter).await?;
        db.execute("UNLOCK TABLES").await.map(drop)
    }
}
