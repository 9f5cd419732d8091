//! Children that stay when their parent is purged, with their reference set to NULL.

use anyhow::{Context, Result};
use drumlin_proto::{Column, Engine, Relation, Table};
use itertools::Itertools;

use crate::job::Job;
use crate::rows::{Row, Rows};
use crate::sql::{Budget, Db, Dialect, Lock, one_of};
use crate::tree::{Findings, Surveyed};

const CHILD: &str = "drumlin_child";

pub struct Unlinking {
    pub relation: Relation,
    pub child: Table,
    sets: String,
}

impl Unlinking {
    /// Refuses those that would change more than the reference.
    pub async fn all(
        db: &mut Db,
        job: &Job,
        surveyed: &Surveyed,
        findings: &mut Findings,
    ) -> Result<Vec<Self>> {
        let (dialect, mut all) = (db.dialect, Vec::new());
        for relation in surveyed.tree.relations.iter().filter(|relation| relation.unlink) {
            let facts = surveyed.facts(relation.child());
            let child = facts.table.clone();
            let is_nullable = |name: &&String| child.column(name).is_some_and(|column| column.nullable);
            let nulled = relation.child_columns.iter().filter(is_nullable).collect_vec();
            let keys = dialect.foreign_keys(db, child.name()).await?;
            let is_referred_to = |key: &Relation| {
                key.parent() == child.name() && key.parent_columns.iter().any(|name| nulled.contains(&name))
            };
            let unallowed =
                facts.update_triggers.iter().find(|trigger| !job.allow_triggers.contains(trigger));
            let obstacle = match unallowed {
                _ if nulled.is_empty() || relation.on_delete == "SET DEFAULT" => {
                    "it cannot be set to NULL".to_owned()
                }
                _ if nulled.len() > 1 && relation.on_delete != "SET NULL" => {
                    "it is not plain which of its columns to set to NULL".to_owned()
                }
                _ if keys.iter().any(is_referred_to) => "another foreign key refers to it".to_owned(),
                _ if child.key.is_empty() && surveyed.tree.position(child.name()).is_some() => {
                    "its table has no key".to_owned()
                }
                Some(trigger) => format!(
                    "that sets off `{trigger}`; if that is right, add to the job: allow_triggers = [{trigger:?}]"
                ),
                None => String::new(),
            };
            if !obstacle.is_empty() {
                findings.refusals.push(format!(
                    "{}({}) cannot be unlinked: {obstacle}",
                    child.label,
                    relation.child_columns.join(", ")
                ));
            }
            let kept = dialect.self_updating_columns(db, child.name()).await?;
            let kept = kept.iter().map(|name| format!("{0} = {0}", dialect.quote(name)));
            let sets =
                nulled.iter().map(|name| format!("{} = NULL", dialect.quote(name))).chain(kept).join(", ");
            all.push(Self { relation: relation.clone(), child, sets });
        }
        Ok(all)
    }

    pub fn statement(&self, dialect: &'static dyn Dialect, condition: &str) -> String {
        format!("UPDATE {} SET {} WHERE {condition}", dialect.aliased(&self.child, CHILD), self.sets)
    }

    /// Locks the children first, so that nothing waits for them and their number is bounded. Returns that number.
    pub async fn unlink(
        &self,
        db: &mut Db,
        parent: &Table,
        leaving: &[Row<'_>],
        budget: &mut Budget,
    ) -> Result<u64> {
        let (dialect, relation, mut values, mut count) = (db.dialect, &self.relation, Rows::default(), 0);
        let positions: Option<Vec<_>> =
            relation.parent_columns.iter().map(|name| parent.position(name)).collect();
        let positions = positions.context("a relation's columns are read")?;
        leaving.iter().for_each(|row| values.push_picked(*row, &positions));
        // The child's columns, written as the parent's values are.
        let columns = positions.iter().zip(&relation.child_columns);
        let columns = columns
            .map(|(&at, name)| Column { name: name.clone(), ..parent.columns[at].clone() })
            .collect_vec();
        // Only PostgreSQL deletes with its foreign keys' actions always on. Its own may spare some of the columns.
        let server_does_it =
            relation.on_delete == "SET NULL" && relation.enforced && dialect.engine() == Engine::Postgres;
        for filter in one_of(dialect, CHILD, &columns, &values, false) {
            let (from, lock) = (dialect.aliased(&self.child, CHILD), dialect.lock(Lock::NoWait, CHILD));
            let locked =
                db.read(&format!("SELECT 1 FROM {from} WHERE {}{lock}", filter.sql), &[], budget).await?;
            if !locked.is_empty() && !server_does_it {
                db.execute(&self.statement(dialect, &filter.sql)).await?;
            }
            count += locked.len() as u64;
        }
        Ok(count)
    }
}
