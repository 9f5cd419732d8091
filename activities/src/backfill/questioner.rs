//! Reads rows as questions for the API.

use anyhow::{Context, Result};
use drumlin_proto::{Column, Key, KeyRange};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::filling::Filling;
use super::pool::Asked;
use crate::api::{Caller, Fetch, Input, Question};
use crate::rows::Row;
use crate::sql::{Budget, Db, Transaction, one_of};
use crate::tree::Names;

pub(super) struct Questioner<'a> {
    filling: &'a Filling<'a>,
    pub fetch: &'a Fetch,
    pub caller: Caller,
    /// The key, then the inputs, then the targets.
    pub columns: Vec<Column>,
}

impl<'a> Questioner<'a> {
    pub fn new(filling: &'a Filling<'a>) -> Result<Self> {
        let (fetch, table) =
            (filling.backfill.fetch().context("the job has no `fetch`")?, &filling.facts.table);
        let inputs: Vec<_> =
            fetch.inputs.iter().map(|name| Names::column(table, name).cloned()).try_collect()?;
        // For a plan's sample, a column that is yet to be added takes any value.
        let targets = fetch.into.keys().map(|name| table.column(name).cloned().unwrap_or_default()).collect();
        Ok(Self {
            filling,
            fetch,
            caller: Caller::new(fetch, targets)?,
            columns: [filling.target.walk_key(), &inputs, &filling.targets].concat(),
        })
    }

    /// The row's key, and the hash of all that must not change before its answer is written.
    pub fn key_and_guard(&self, row: Row<'_>) -> (Key, u128) {
        let target = &self.filling.target;
        (target.spell_key(row.cells()), row.split(target.walk_key().len()).1.hash(0))
    }

    /// `clause` is `FROM …`, in key order from `after`.
    pub async fn read(
        &self,
        db: &mut Db,
        clause: &str,
        mut after: Option<Key>,
        budget: &mut Budget,
    ) -> Result<Vec<Asked>> {
        let (target, job) = (&self.filling.target, &self.filling.job.name);
        let rows = db
            .read(
                &format!(
                    "SELECT {} {clause}",
                    target.dialect.select_list(&target.selection.alias, &self.columns)
                ),
                &self.columns,
                budget,
            )
            .await?;
        let (key_cells, inputs) = (target.walk_key().len(), self.fetch.inputs.len());
        let asked = rows.iter().map(|row| {
            let (key, guard) = self.key_and_guard(row);
            let cells = row.cells().zip(&self.columns).skip(key_cells).take(inputs);
            let id = xxh3_128(&[job.as_bytes(), row.split(key_cells + inputs).0.0].concat());
            let question = Question {
                inputs: cells.map(|(cell, column)| Some(Input::new(column, cell?))).collect(),
                id,
            };
            Asked {
                place: KeyRange { after: after.replace(key.clone()), through: Some(key) },
                question,
                guard,
            }
        });
        Ok(asked.collect())
    }

    pub async fn row_at(&self, db: &mut Db, key: Option<&Key>) -> Result<Option<Asked>> {
        let (target, keys) = (&self.filling.target, self.filling.key_cells(key.into_iter())?);
        let alias = &target.selection.alias;
        let Some(filter) = one_of(target.dialect, alias, target.walk_key(), &keys, false).pop() else {
            return Ok(None);
        };
        db.begin(Transaction::Snapshot).await?;
        let clause =
            format!("FROM {} WHERE {}", target.dialect.by_key(target.tree.root(), alias), filter.sql);
        let row = self.read(db, &clause, None, &mut { Budget::UNLIMITED }).await?.pop();
        db.commit().await?;
        Ok(row.filter(|row| self.caller.objection(&row.question).is_none()))
    }
}
