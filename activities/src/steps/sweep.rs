//! The quick way to delete a chunk that nobody has touched: take its rows, and look afterwards.
//! The caller commits only if their digest is the verified one.

use anyhow::{Context, Result};
use drumlin_proto::KeyRange;
use itertools::Itertools;

use super::delete::delete_locked;
use crate::family::{is_exact, referred_values};
use crate::rows::{Digest, Rows};
use crate::sql::{Budget, Db, Lock, one_of};
use crate::tree::Target;

/// Equal digests prove the families whole only if nothing outside their own rows has a say.
pub(super) fn can_sweep(target: &Target) -> bool {
    let tree = &target.tree;
    target.dialect.deletes_first()
        && target.is_plain
        && tree.relations.iter().all(|relation| relation.follow && is_exact(tree, relation))
        && tree.tables.iter().all(|table| table.delete_triggers.is_empty())
}

/// Locks each table that has children, top down, in a statement of its own: a lock and a delete in
/// one statement would let a cascade take a child that was committed in between.
pub(super) async fn sweep(
    db: &mut Db,
    target: &Target,
    range: &KeyRange,
    mut budget: Budget,
) -> Result<Digest> {
    let Target { dialect, tree, shapes, selection, .. } = target;
    let alias = &selection.alias;
    let mut digest = Digest::default();
    let mut locked = vec![Rows::default(); tree.tables.len()];
    for (number, (table, shape)) in tree.tables.iter().zip(shapes).enumerate() {
        let clauses = match tree.relations.iter().find(|relation| relation.child() == table.name()) {
            None => vec![target.roots_in(range)?],
            Some(relation) => {
                let parent =
                    tree.position(relation.parent()).context("a relation's parent is in the tree")?;
                let values = referred_values(&tree.tables[parent], relation, &locked[parent]);
                let columns = relation
                    .child_columns
                    .iter()
                    .filter_map(|name| table.column(name))
                    .cloned()
                    .collect_vec();
                let filters = one_of(*dialect, alias, &columns, &values, true).into_iter();
                filters
                    .map(|filter| format!("FROM {} WHERE {}", dialect.aliased(table, alias), filter.sql))
                    .collect()
            }
        };
        let has_children = tree.relations.iter().any(|relation| relation.parent() == table.name());
        let cells = dialect.select_list(alias, &shape.columns);
        for clause in clauses {
            let sql = match has_children {
                true => format!("SELECT {cells} {clause}{}", dialect.lock(Lock::NoWait, alias)),
                false => format!("DELETE {clause} RETURNING {cells}"),
            };
            let rows = db.read(&sql, &shape.columns, &mut budget).await?;
            digest.extend(rows.iter().map(|row| shape.archived(row).hash(number)));
            rows.iter().filter(|_| has_children).for_each(|row| locked[number].push(row));
        }
    }
    let keys = shapes.iter().zip(&locked).map(|(shape, rows)| shape.keys(rows.iter())).collect_vec();
    delete_locked(db, target, &keys).await?;
    Ok(digest)
}
