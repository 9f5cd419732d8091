//! Notices children that an insert trigger has given to restored rows, which have their archived ones already.

use anyhow::Result;
use drumlin_proto::{Relation, Table, Tree};
use itertools::Itertools;

use super::reinsert::key_columns;
use crate::rows::Rows;
use crate::sql::{Db, one_of};

const PARENT: &str = "drumlin_parent";
const CHILD: &str = "drumlin_child";

/// A followed relation, with its tables' places in the tree.
pub(super) struct Kinship {
    parent: usize,
    pub child: usize,
    relation: Relation,
}

impl Kinship {
    pub fn all(tree: &Tree) -> Vec<Self> {
        let placed = |relation: &Relation| {
            let (parent, child) = (tree.position(relation.parent())?, tree.position(relation.child())?);
            Some(Self { parent, child, relation: relation.clone() })
        };
        tree.relations.iter().filter(|relation| relation.follow).filter_map(placed).collect()
    }

    /// Whether the restored parents have children besides the restored ones. `keys` are those of each table's rows.
    pub async fn has_grown(&self, db: &mut Db, tables: &[Table], keys: &[Rows]) -> Result<bool> {
        let (dialect, parent, child) = (db.dialect, &tables[self.parent], &tables[self.child]);
        let names = self.relation.parent_columns.iter().zip(&self.relation.child_columns);
        let columns = names.filter_map(|(one, other)| parent.column(one).zip(child.column(other)));
        let on = columns.map(|(one, other)| dialect.refers((PARENT, one), (CHILD, other))).join(" AND ");
        let pairs =
            format!("{} JOIN {} ON {on}", dialect.aliased(parent, PARENT), dialect.aliased(child, CHILD));
        let mut counts = [0, 0];
        for (count, (alias, table)) in counts.iter_mut().zip([(PARENT, self.parent), (CHILD, self.child)]) {
            for filter in one_of(dialect, alias, &key_columns(dialect, &tables[table]), &keys[table], true) {
                *count += db.number(&format!("SELECT count(*) FROM {pairs} WHERE {}", filter.sql)).await?;
            }
        }
        Ok(counts[0] > counts[1])
    }
}
