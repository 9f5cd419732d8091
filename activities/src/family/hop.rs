//! The statements that cross one relation, from rows in hand ("near") to their children or parents ("far").

use drumlin_proto::{Column, Encoding, Relation, Table, Tree};
use itertools::Itertools;

use super::graph::Graph;
use crate::rows::{Row, Rows};
use crate::sql::{is_integer, one_of};
use crate::tree::Target;

pub(super) const FAR: &str = "drumlin_far";
const NEAR: &str = "drumlin_near";

fn columns(table: &Table, names: &[String]) -> Vec<Column> {
    names.iter().filter_map(|name| table.column(name)).cloned().collect()
}

/// Whether a child's columns equal its parent's exactly when their bytes do.
/// Otherwise only the server can pair them: collations, widths and scales all count.
pub fn is_exact(tree: &Tree, relation: &Relation) -> bool {
    let (Some(child), Some(parent)) = (tree.table(relation.child()), tree.table(relation.parent())) else {
        return false;
    };
    let mut pairs =
        columns(child, &relation.child_columns).into_iter().zip(columns(parent, &relation.parent_columns));
    pairs.all(|(a, b)| {
        a.encoding == b.encoding && (is_integer(&a) && is_integer(&b) || a.encoding() == Encoding::Uuid)
    })
}

/// The parent's columns of an exact relation, for each of `parents` in which they are not NULL.
pub fn referred_values(parent: &Table, relation: &Relation, parents: &Rows) -> Rows {
    let positions = relation.parent_columns.iter().filter_map(|name| parent.position(name)).collect_vec();
    let mut values = Rows::default();
    parents
        .iter()
        .filter(|row| has_all(*row, &positions))
        .for_each(|row| values.push_picked(row, &positions));
    values
}

fn has_all(row: Row<'_>, positions: &[usize]) -> bool {
    positions.iter().all(|&position| row.cell(position).is_some())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Toward {
    Children,
    Parents,
}

pub(super) struct Hop {
    /// `FROM … WHERE …`, in which the far table is [`FAR`].
    pub clauses: Vec<String>,
    /// Selected after a far row's own cells, to tell which near rows it goes with.
    pub tag: String,
    pub tag_columns: Vec<Column>,
    near_by_tag: Vec<(u128, u32)>,
}

impl Hop {
    /// `ranges` allows a range in place of consecutive keys.
    pub fn new(
        target: &Target,
        graph: &Graph,
        relation: &Relation,
        toward: Toward,
        near_nodes: &[u32],
        ranges: bool,
    ) -> Option<Self> {
        let (dialect, tree) = (target.dialect, &target.tree);
        let mut ends = [
            (relation.parent(), &relation.parent_columns, NEAR),
            (relation.child(), &relation.child_columns, FAR),
        ];
        if toward == Toward::Parents {
            ends.reverse();
            (ends[0].2, ends[1].2) = (NEAR, FAR);
        }
        let [(near_name, near_columns, _), (far_name, far_columns, _)] = ends;
        let (near, far, near_shape) =
            (tree.table(near_name)?, tree.table(far_name)?, &target.shapes[tree.position(near_name)?]);
        let related = near_columns.iter().filter_map(|name| near.position(name)).collect_vec();

        let (from, alias, tag_columns, tag_positions) = if is_exact(tree, relation) {
            (dialect.aliased(far, FAR), FAR, columns(far, far_columns), &related)
        } else {
            let [parent, child] = if toward == Toward::Children { ends } else { [ends[1], ends[0]] };
            let pairs = columns(tree.table(parent.0)?, parent.1)
                .into_iter()
                .zip(columns(tree.table(child.0)?, child.1));
            let mut on = pairs.map(|(p, c)| dialect.refers((parent.2, &p), (child.2, &c)));
            let from = format!(
                "{} {} {} ON {}",
                dialect.by_key(near, NEAR),
                dialect.join(),
                dialect.aliased(far, FAR),
                on.join(" AND ")
            );
            (from, NEAR, near_shape.key.clone(), &near_shape.key_positions)
        };

        let near_nodes =
            near_nodes.iter().copied().filter(|&node| has_all(graph.row(node), &related)).collect_vec();
        let mut tags = Rows::default();
        near_nodes.iter().for_each(|&node| tags.push_picked(graph.row(node), tag_positions));
        let by_tag =
            tags.iter().enumerate().map(|(index, tag)| (tag.hash(0), index)).sorted_unstable().collect_vec();
        let mut distinct = Rows::default();
        by_tag.iter().dedup_by(|a, b| a.0 == b.0).for_each(|(_, index)| distinct.push(tags.row(*index)));

        let filters = one_of(dialect, alias, &tag_columns, &distinct, ranges);
        Some(Self {
            clauses: filters.into_iter().map(|filter| format!("FROM {from} WHERE {}", filter.sql)).collect(),
            tag: dialect.select_list(alias, &tag_columns),
            near_by_tag: by_tag.into_iter().map(|(hash, index)| (hash, near_nodes[index])).collect(),
            tag_columns,
        })
    }

    pub fn near_nodes(&self, tag: Row<'_>) -> impl Iterator<Item = u32> {
        let hash = tag.hash(0);
        let start = self.near_by_tag.partition_point(|(other, _)| *other < hash);
        self.near_by_tag[start..].iter().take_while(move |(other, _)| *other == hash).map(|(_, node)| *node)
    }
}
