//! Foreign keys that the server will not check when rows are restored, so that Drumlin must.
//!
//! Such a key may have led nowhere long before its row was archived. The copy notes those references, and a
//! restore lets only them stay dangling.

use std::collections::BTreeSet;

use anyhow::Result;
use drumlin_proto::{Column, Relation, Table};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{Group, Target, groups};
use crate::family::Families;
use crate::rows::Rows;
use crate::sql::{Budget, Db, Lock, Purpose, Transaction, one_of};

const CHILD: &str = "drumlin_child";
const PARENT: &str = "drumlin_parent";

pub struct UncheckedKey {
    /// The child's place in the tree.
    pub table: usize,
    relation: Relation,
    /// Each column of the parent, with the child's.
    pairs: Vec<(Column, Column)>,
}

impl UncheckedKey {
    /// As the database has them now.
    pub async fn all(db: &mut Db, tables: &[Table], groups: &[Group]) -> Result<Vec<Self>> {
        let dialect = db.dialect;
        let unchecked = groups.iter().filter(|group| !dialect.checks_parents(group.cyclic));
        let mut keys = Vec::new();
        for table in unchecked.flat_map(|group| group.tables.clone()).collect_vec() {
            let child = &tables[table];
            for relation in dialect.foreign_keys(db, child.name()).await? {
                let Some(children) =
                    columns(child, &relation.child_columns).filter(|_| relation.child() == child.name())
                else {
                    continue;
                };
                let parent = dialect.columns(db, relation.parent()).await?;
                // A parent that the account cannot see is still named, for the server to say so.
                let parents = relation.parent_columns.iter().map(|name| {
                    let found = parent.iter().find(|column| column.name == *name).cloned();
                    found.unwrap_or(Column { name: name.clone(), ..Column::default() })
                });
                keys.push(Self { table, pairs: parents.zip(children).collect(), relation });
            }
        }
        Ok(keys)
    }

    /// The hash of each reference that leads nowhere, among the child's rows with these keys.
    pub async fn dangling(
        &self,
        db: &mut Db,
        child: &Table,
        (key, keys): (&[Column], &Rows),
        lock: Lock,
    ) -> Result<Vec<u64>> {
        let dialect = db.dialect;
        let columns = self.pairs.iter().map(|(_, child)| child.clone()).collect_vec();
        let refers = columns.iter().map(|column| dialect.reference(CHILD, &column.name) + " IS NOT NULL");
        let equal = self.pairs.iter().map(|(parent, child)| dialect.refers((PARENT, parent), (CHILD, child)));
        // With NOT EXISTS, MariaDB may read and lock the whole parent table.
        let condition = format!(
            "{} AND (SELECT 1 FROM {} AS {PARENT} WHERE {} LIMIT 1{}) IS NULL",
            refers.format(" AND "),
            dialect.qualified(self.relation.parent()),
            equal.format(" AND "),
            dialect.lock(lock, PARENT)
        );
        let name = format!("{}({})", child.label, self.relation.child_columns.join(", "));
        let mut hashes = Vec::new();
        for filter in one_of(dialect, CHILD, key, keys, true) {
            let (cells, from) = (dialect.select_list(CHILD, &columns), dialect.aliased(child, CHILD));
            let sql = format!("SELECT {cells} FROM {from} WHERE {} AND {condition}", filter.sql);
            let references = db.read(&sql, &columns, &mut { Budget::UNLIMITED }).await?;
            hashes.extend(references.iter().map(|row| xxh3_64(&[name.as_bytes(), row.0].concat())));
        }
        Ok(hashes)
    }
}

fn columns(table: &Table, names: &[String]) -> Option<Vec<Column>> {
    names.iter().map(|name| table.column(name).cloned()).collect()
}

/// Notes the dangling references of the rows that a copy takes.
pub struct DanglingNotes {
    keys: Vec<UncheckedKey>,
    pub hashes: BTreeSet<u64>,
}

impl DanglingNotes {
    pub async fn new(db: &mut Db, target: &Target) -> Result<Self> {
        db.begin(Transaction::Snapshot).await?;
        let mut keys = Vec::new();
        for key in UncheckedKey::all(db, &target.tree.tables, &groups(&target.tree)).await? {
            let parent = key.relation.parent();
            let is_the_way_in = target.is_plain && target.tree.position(parent).is_some();
            if !is_the_way_in && db.dialect.missing_grants(db, parent, Purpose::Read).await?.is_empty() {
                keys.push(key);
            }
        }
        db.commit().await?;
        Ok(Self { keys, hashes: BTreeSet::new() })
    }

    /// In the snapshot in which the families were read.
    pub async fn take(&mut self, db: &mut Db, target: &Target, families: &Families) -> Result<()> {
        for key in &self.keys {
            let shape = &target.shapes[key.table];
            let members = families.leaving().flatten();
            let keys = shape.keys(members.filter(|row| row.table == key.table).map(|row| families.row(row)));
            let child = &target.tree.tables[key.table];
            self.hashes.extend(key.dangling(db, child, (&shape.key, &keys), Lock::None).await?);
        }
        Ok(())
    }
}
