//! Turns the names in a job file into the catalog's.

use std::collections::HashMap;

use anyhow::Result;
use drumlin_proto::{Column, FaultKind, Table, TableName};

use crate::fault::nearest;
use crate::sql::Db;

pub struct Names {
    pub default_schema: String,
    tables: HashMap<String, Vec<String>>,
}

impl Names {
    pub async fn load(db: &mut Db) -> Result<Self> {
        Ok(Self { default_schema: db.dialect.default_schema(db).await?, tables: HashMap::new() })
    }

    pub fn label(&self, name: &TableName) -> String {
        if name.schema == self.default_schema {
            name.name.clone()
        } else {
            format!("{}.{}", name.schema, name.name)
        }
    }

    pub async fn exists(&mut self, db: &mut Db, name: &TableName) -> Result<bool> {
        Ok(self.tables_in(db, &name.schema).await?.contains(&name.name))
    }

    async fn tables_in(&mut self, db: &mut Db, schema: &str) -> Result<&[String]> {
        if !self.tables.contains_key(schema) {
            self.tables.insert(schema.to_owned(), db.dialect.tables(db, schema).await?);
        }
        Ok(&self.tables[schema])
    }

    /// `table` or `schema.table`. A bare name is looked for beside `near` first.
    pub async fn table(&mut self, db: &mut Db, written: &str, near: Option<&TableName>) -> Result<TableName> {
        let schemas = near.map(|near| &near.schema).into_iter().chain([&self.default_schema]);
        let mut candidates: Vec<_> = schemas.map(|schema| TableName::new(schema, written)).collect();
        candidates.extend(written.split_once('.').map(|(schema, name)| TableName::new(schema, name)));
        for candidate in &candidates {
            if self.exists(db, candidate).await? {
                return Ok(candidate.clone());
            }
        }
        let known = candidates.iter().flat_map(|TableName { schema, .. }| {
            self.tables[schema].iter().map(move |name| TableName::new(schema, name))
        });
        let known = known.map(|name| self.label(&name));
        let (source, advice) = (&db.source.name, nearest(written, known));
        Err(FaultKind::Usage
            .because(format!("connection `{source}` has no table `{written}` that its user can see{advice}"))
            .into())
    }

    pub fn column<'a>(table: &'a Table, written: &str) -> Result<&'a Column> {
        Ok(table.column(written).ok_or_else(|| {
            let advice = nearest(written, table.columns.iter().map(|column| &column.name));
            FaultKind::Usage.because(format!("table `{}` has no column `{written}`{advice}", table.label))
        })?)
    }
}
