//! Reads the families of the roots in a key range, top down. Copy and delete both use it,
//! so a family is judged by the same rules under lock as when it was copied.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use drumlin_proto::{Key, KeyRange};
use itertools::Itertools;

use super::graph::{Edge, Families, Graph, Member, Node, Stay};
use super::hop::{FAR, Hop, Toward};
use crate::rows::Row;
use crate::sql::{Budget, Db, Lock, key_range, one_of};
use crate::tree::Target;

/// A chain of references longer than this counts as a family over the size cap.
const MOST_ROUNDS: usize = 1_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Locking {
    None,
    /// Fails if any descendant is locked.
    AllOrNothing,
    /// Reads twice, to find out which families have a locked row.
    WhatIsFree,
}

/// Says, by a root's hash, why it stays without a look at its descendants.
type Screen<'a> = &'a (dyn Fn(u128) -> Option<Stay> + Sync);

pub struct Gatherer<'a> {
    target: &'a Target,
    locking: Locking,
    budget: Budget,
    screen: Screen<'a>,
    among: &'a str,
    graph: Graph,
    /// Whether a row may have parents other than the one that led to it, and they matter.
    climbs: bool,
    /// Nodes by identity. Not kept where no row can be reached twice.
    known: HashMap<u128, u32>,
    /// For each table, the nodes whose children, and those whose parents, are still to be read.
    downward: Vec<Vec<u32>>,
    upward: Vec<Vec<u32>>,
}

impl<'a> Gatherer<'a> {
    pub fn new(target: &'a Target, locking: Locking, budget: Budget, screen: Screen<'a>) -> Self {
        let queues = || vec![Vec::new(); target.tree.tables.len()];
        Self {
            target,
            locking,
            budget,
            screen,
            among: "",
            graph: Graph::default(),
            climbs: !target.is_plain,
            known: HashMap::new(),
            downward: queues(),
            upward: queues(),
        }
    }

    /// Starts only from the range's roots that meet a further `AND …`.
    pub fn among(self, among: &'a str) -> Self {
        Self { among, ..self }
    }

    /// Families over `cap` stay.
    pub async fn gather(&mut self, db: &mut Db, range: &KeyRange, cap: Budget) -> Result<Families> {
        self.read_roots(db, &(self.target.roots_in(range)? + self.among)).await?;
        self.read_rest(db, range.after.as_ref(), cap).await
    }

    /// The roots of a `FROM … WHERE …` with their descendants, whatever else those belong to.
    pub async fn descend(&mut self, db: &mut Db, roots: &str) -> Result<Families> {
        self.climbs = false;
        self.read_roots(db, roots).await?;
        self.read_rest(db, None, Budget::UNLIMITED).await
    }

    async fn read_rest(&mut self, db: &mut Db, after: Option<&Key>, cap: Budget) -> Result<Families> {
        for _ in 0..MOST_ROUNDS {
            if self.downward.iter().chain(&self.upward).all(Vec::is_empty) {
                break;
            }
            let first_new = self.graph.nodes.len();
            for table in 0..self.downward.len() {
                self.read_children(db, table).await?;
            }
            for table in (0..self.upward.len()).rev() {
                self.read_parents(db, table).await?;
            }
            self.judge_roots(db, first_new, after).await?;
        }
        for unread in self.downward.concat().into_iter().chain(self.upward.concat()) {
            self.hold(unread, Stay::TooLarge);
        }
        Ok(std::mem::take(&mut self.graph).into_families(cap))
    }

    /// After an overflow, the roots that had been met.
    pub fn root_hashes(&self) -> impl Iterator<Item = u128> {
        self.graph.nodes.iter().filter(|node| node.member.table == 0).map(|node| node.member.hash)
    }

    async fn read_roots(&mut self, db: &mut Db, roots: &str) -> Result<()> {
        let Target { dialect, selection, shapes, .. } = self.target;
        let lock = dialect.lock(
            if self.locking == Locking::None { Lock::None } else { Lock::SkipLocked },
            &selection.alias,
        );
        let cells = dialect.select_list(&selection.alias, &shapes[0].columns);
        let sql = format!("SELECT {cells} {roots} {}{lock}", self.target.order_by(""));
        let roots = db.read(&sql, &shapes[0].columns, &mut self.budget).await?;
        self.graph.roots_in_range = roots.len();
        for (index, row) in roots.iter().enumerate() {
            let node = self.node_for(0, row, index);
            self.admit_root(node);
        }
        self.graph.batches.push(roots);
        Ok(())
    }

    async fn read_children(&mut self, db: &mut Db, table: usize) -> Result<()> {
        let tree = &self.target.tree;
        let parents = std::mem::take(&mut self.downward[table]);
        if parents.is_empty() {
            return Ok(());
        }
        for (number, relation) in
            (0..).zip(&tree.relations).filter(|(_, relation)| relation.parent() == tree.tables[table].name())
        {
            let hop = self.hop(number, Toward::Children, &parents)?;
            let Some(child_table) = tree.position(relation.child()) else {
                self.read_holders(db, &hop, number).await?;
                continue;
            };
            for (parent, child) in self.read_far(db, &hop, child_table).await? {
                let edge = Edge { parent, child, relation: number };
                if !relation.follow {
                    self.graph.held.push(edge);
                    continue;
                }
                self.graph.followed.push(edge);
                if child_table != 0 {
                    self.admit(child);
                }
            }
        }
        Ok(())
    }

    /// A row with a second parent may also belong to a root that has not been met.
    async fn read_parents(&mut self, db: &mut Db, table: usize) -> Result<()> {
        let tree = &self.target.tree;
        let children = std::mem::take(&mut self.upward[table]);
        let relations = (0..)
            .zip(&tree.relations)
            .filter(|(_, relation)| relation.follow && relation.child() == tree.tables[table].name());
        for (number, relation) in relations.filter(|_| !children.is_empty()) {
            let edges =
                self.graph.followed.iter().filter(|edge| edge.relation == number && relation.single_parent);
            let has_its_parent: HashSet<_> = edges.map(|edge| edge.child).collect();
            let orphans =
                children.iter().copied().filter(|child| !has_its_parent.contains(child)).collect_vec();
            let hop = self.hop(number, Toward::Parents, &orphans)?;
            let parent_table =
                tree.position(relation.parent()).context("a relation's parent is in the tree")?;
            for (child, parent) in self.read_far(db, &hop, parent_table).await? {
                self.graph.followed.push(Edge { parent, child, relation: number });
                if parent_table != 0 {
                    self.climb(parent);
                }
            }
        }
        Ok(())
    }

    async fn read_holders(&mut self, db: &mut Db, hop: &Hop, relation: u32) -> Result<()> {
        for clause in &hop.clauses {
            let held = db
                .read(&format!("SELECT DISTINCT {} {clause}", hop.tag), &hop.tag_columns, &mut {
                    Budget::UNLIMITED
                })
                .await?;
            held.iter()
                .flat_map(|tag| hop.near_nodes(tag))
                .for_each(|node| self.hold(node, Stay::Held(relation)));
        }
        Ok(())
    }

    /// Roots reached through a relation leave only if they match the job themselves.
    async fn judge_roots(&mut self, db: &mut Db, first_new: usize, after: Option<&Key>) -> Result<()> {
        let Target { dialect, selection, shapes, tree, .. } = self.target;
        let met = (first_new as u32..self.graph.nodes.len() as u32)
            .filter(|&node| self.graph.nodes[node as usize].member.table == 0);
        let mut unmatched: HashSet<_> = met.collect();
        let (alias, key) = (&selection.alias, &shapes[0].key);
        let keys = shapes[0].keys(unmatched.iter().map(|&node| self.graph.row(node)));
        for filter in one_of(*dialect, alias, key, &keys, false) {
            let sql = format!(
                "SELECT {}, CASE WHEN {} THEN 1 END FROM {} WHERE {} AND {}",
                dialect.select_list(alias, key),
                key_range(*dialect, alias, self.target.walk_key(), after, None)?,
                dialect.by_key(tree.root(), alias),
                filter.sql,
                selection.matches
            );
            for row in db.read(&sql, key, &mut { Budget::UNLIMITED }).await?.iter() {
                let (identity, is_later) = row.split(key.len());
                let Some(&node) = self.known.get(&identity.hash(0)).filter(|node| unmatched.remove(node))
                else {
                    continue;
                };
                self.admit_root(node);
                if is_later.cell(0).is_none() {
                    self.hold(node, Stay::Elsewhere);
                }
            }
        }
        unmatched.into_iter().for_each(|node| self.hold(node, Stay::Unmatched));
        Ok(())
    }

    fn hop(&self, relation: u32, toward: Toward, near: &[u32]) -> Result<Hop> {
        let ranges = self.locking == Locking::None || !self.target.dialect.locks_past_range();
        let relation = &self.target.tree.relations[relation as usize];
        Hop::new(self.target, &self.graph, relation, toward, near, ranges)
            .context("a relation's tables are in the tree")
    }

    /// Each near node with each of its far nodes.
    async fn read_far(&mut self, db: &mut Db, hop: &Hop, table: usize) -> Result<Vec<(u32, u32)>> {
        let (dialect, shape) = (self.target.dialect, &self.target.shapes[table]);
        let columns = [&shape.columns[..], &hop.tag_columns].concat();
        let mut pairs = Vec::new();
        for clause in &hop.clauses {
            let mut sql =
                format!("SELECT {}, {} {clause}", dialect.select_list(FAR, &shape.columns), hop.tag);
            let mut ours = None::<HashSet<_>>;
            if self.locking == Locking::WhatIsFree {
                let sql = format!(
                    "SELECT {} {clause}{}",
                    dialect.select_list(FAR, &shape.key),
                    dialect.lock(Lock::SkipLocked, FAR)
                );
                ours = Some(
                    db.read(&sql, &shape.key, &mut { self.budget })
                        .await?
                        .iter()
                        .map(|key| key.hash(table))
                        .collect(),
                );
            } else if self.locking == Locking::AllOrNothing {
                sql += &dialect.lock(Lock::NoWait, FAR);
            }
            let rows = db.read(&sql, &columns, &mut self.budget).await?;
            for (index, row) in rows.iter().enumerate() {
                let far = self.node_for(table, row, index);
                if ours.as_ref().is_some_and(|ours| !ours.contains(&self.identity(table, row))) {
                    self.hold(far, Stay::Locked);
                }
                let paired = pairs.len();
                pairs.extend(hop.near_nodes(row.split(shape.columns.len()).1).map(|near| (near, far)));
                anyhow::ensure!(
                    pairs.len() > paired,
                    "a row of {} matches none of the rows that led to it",
                    self.target.tree.tables[table].label
                );
            }
            self.graph.batches.push(rows);
        }
        Ok(pairs)
    }

    fn identity(&self, table: usize, row: Row<'_>) -> u128 {
        self.target.shapes[table].keys([row].into_iter()).row(0).hash(table)
    }

    /// The node of a row in the batch that is about to be added.
    fn node_for(&mut self, table: usize, row: Row<'_>, index: usize) -> u32 {
        let new = self.graph.nodes.len() as u32;
        let node = if self.target.is_plain {
            new
        } else {
            *self.known.entry(self.identity(table, row)).or_insert(new)
        };
        if node == new {
            let hash = self.target.shapes[table].archived(row).hash(table);
            let member = Member { table, hash, batch: self.graph.batches.len() as u32, row: index as u32 };
            self.graph.nodes.push(Node { member, leaves: false, climbed: false, stay: None });
        }
        node
    }

    fn admit_root(&mut self, node: u32) {
        match (self.screen)(self.graph.nodes[node as usize].member.hash) {
            Some(stay) => self.hold(node, stay),
            None => self.admit(node),
        }
    }

    fn admit(&mut self, number: u32) {
        let node = &mut self.graph.nodes[number as usize];
        if !std::mem::replace(&mut node.leaves, true) {
            self.downward[node.member.table].push(number);
            self.climb(number);
        }
    }

    fn climb(&mut self, number: u32) {
        let node = &mut self.graph.nodes[number as usize];
        if self.climbs && !std::mem::replace(&mut node.climbed, true) {
            self.upward[node.member.table].push(number);
        }
    }

    fn hold(&mut self, node: u32, stay: Stay) {
        let node = &mut self.graph.nodes[node as usize];
        node.stay = node.stay.max(Some(stay));
    }
}
