//! Works out which row of a family is whose child, without a server, so that they can be nested.

use std::collections::{HashMap, HashSet};

use drumlin_proto::{Table, Tree};
use itertools::Itertools;

use crate::format::FamilyRows;
use crate::rows::Row;
use crate::value::{canonical, plain};

/// Rows further down are listed beside their parent. Most readers of JSON or BSON stop at 100 levels or so.
const DEEPEST: usize = 30;

pub struct Kin<'a> {
    /// Each row, with its table's number.
    pub members: Vec<(usize, Row<'a>)>,
    children: Vec<Vec<usize>>,
}

/// A member, and the place in the same list of the one that it is nested in.
pub struct Nested {
    pub member: usize,
    pub within: Option<usize>,
    depth: usize,
}

impl<'a> Kin<'a> {
    pub fn new(tree: &Tree, members: Vec<(usize, Row<'a>)>) -> Self {
        let mut kin = Self { children: vec![Vec::new(); members.len()], members };
        if kin.members.len() == 1 {
            return kin;
        }
        let by_table = (0..kin.members.len()).into_group_map_by(|&member| kin.members[member].0);
        for relation in tree.relations.iter().filter(|relation| relation.follow) {
            let values = |name, columns: &[String]| {
                let table = tree.position(name)?;
                let values = |&member: &usize| {
                    Some((referred(&tree.tables[table], columns, kin.members[member].1)?, member))
                };
                Some(by_table.get(&table)?.iter().filter_map(values).collect_vec())
            };
            let ends = values(relation.parent(), &relation.parent_columns)
                .zip(values(relation.child(), &relation.child_columns));
            let Some((parents, children)) = ends else { continue };
            let exact = parents.iter().cloned().into_group_map();
            let mut loose = None::<HashMap<_, _>>;
            for (values, child) in children {
                let parents = exact.get(&values).or_else(|| {
                    let by_fold =
                        || parents.iter().map(|(values, parent)| (fold(values), *parent)).into_group_map();
                    loose.get_or_insert_with(by_fold).get(&fold(&values))
                });
                parents.into_iter().flatten().for_each(|&parent| kin.children[parent].push(child));
            }
        }
        kin.adopt_orphans();
        kin
    }

    /// A server's collation may pair rows that nothing here does. They go with the first root.
    fn adopt_orphans(&mut self) {
        let (mut seen, Some(first)) = (HashSet::new(), self.roots().next()) else { return };
        self.roots().for_each(|root| drop(self.nest(root, &mut seen)));
        for member in 0..self.members.len() {
            if !self.nest(member, &mut seen).is_empty() {
                self.children[first].push(member);
            }
        }
    }

    pub fn roots(&self) -> impl Iterator<Item = usize> {
        self.members.iter().positions(|(table, _)| *table == 0)
    }

    /// A member and its descendants that are not `seen`, parents first. A row with two parents comes once.
    pub fn nest(&self, top: usize, seen: &mut HashSet<usize>) -> Vec<Nested> {
        let mut nested =
            Vec::from_iter(seen.insert(top).then_some(Nested { member: top, within: None, depth: 0 }));
        let mut next = 0;
        while let Some(&Nested { member, within, depth }) = nested.get(next) {
            let (within, depth) = if depth < DEEPEST { (Some(next), depth + 1) } else { (within, depth) };
            let children = self.children[member].iter().filter(|child| seen.insert(**child));
            nested.extend(children.map(|&member| Nested { member, within, depth }));
            next += 1;
        }
        nested
    }
}

/// The rows of each table, as the members of each family, in order.
pub fn by_family(tables: &[FamilyRows]) -> impl Iterator<Item = (i64, Vec<(usize, Row<'_>)>)> {
    let members = tables
        .iter()
        .enumerate()
        .flat_map(|(table, rows)| rows.iter().map(move |(row, family)| (family, (table, row))));
    members.into_group_map().into_iter().sorted_by_key(|(family, _)| *family)
}

/// Each place that has others nested in it, with those. A child comes before its parent.
pub fn from_the_leaves(nested: &[Nested]) -> Vec<(usize, Vec<usize>)> {
    let children = nested.iter().enumerate().filter_map(|(at, nested)| Some((nested.within?, at)));
    children.into_group_map().into_iter().sorted().rev().collect()
}

fn referred(table: &Table, columns: &[String], row: Row<'_>) -> Option<Vec<String>> {
    let value = |name: &String| {
        let position = table.position(name)?;
        Some(plain(&table.columns[position], row.cell(position)?))
    };
    columns.iter().map(value).collect()
}

fn fold(values: &[String]) -> Vec<String> {
    values.iter().map(|value| canonical(value).to_lowercase()).collect()
}

/// The tables whose rows follow this one's.
pub fn child_tables(tree: &Tree, table: usize) -> impl Iterator<Item = usize> {
    let relations = tree
        .relations
        .iter()
        .filter(move |relation| relation.follow && relation.parent() == tree.tables[table].name());
    relations.filter_map(|relation| tree.position(relation.child())).unique()
}

/// The name under which a row lists its children in a table: that table's, unless a column has it.
pub fn field_of(parent: &Table, child: &Table) -> String {
    let mut name = child.label.clone();
    while parent.column(&name).is_some() {
        name.push_str("_rows");
    }
    name
}
