//! Sorts gathered rows into families, and decides which may leave.

use drumlin_proto::{CHANGED, LOCKED, Tree};
use petgraph::unionfind::UnionFind;

use crate::rows::{Row, Rows};
use crate::sql::Budget;

/// Why a family stays. Where several apply, the last in this list is given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Stay {
    /// Its lowest root lies in an earlier chunk, which takes it.
    Elsewhere,
    Changed,
    Locked,
    TooLarge,
    RowTooLarge,
    Unmatched,
    /// By a row of this relation's child.
    Held(u32),
}

impl Stay {
    pub fn reason(self, tree: &Tree) -> Option<String> {
        Some(match self {
            Self::Elsewhere => return None,
            Self::Changed => CHANGED.to_owned(),
            Self::Locked => LOCKED.to_owned(),
            Self::TooLarge => "family is over the size cap (max_family_rows, max_family_bytes)".to_owned(),
            Self::RowTooLarge => "family has a row of over 7 MB, which a document cannot hold".to_owned(),
            Self::Unmatched => {
                format!("family includes a row of {} that does not match the job", tree.root().label)
            }
            Self::Held(relation) => {
                let relation = &tree.relations[relation as usize];
                let child = tree.table(relation.child())?;
                format!("held by {}({})", child.label, relation.child_columns.join(", "))
            }
        })
    }
}

#[derive(Clone, Copy)]
pub struct Member {
    pub table: usize,
    /// Of the archived part of the row.
    pub hash: u128,
    pub(super) batch: u32,
    pub(super) row: u32,
}

pub(super) struct Node {
    pub member: Member,
    /// It is a matching root or descends from one. Other rows are read only to see what they belong to.
    pub leaves: bool,
    /// Its parents have been asked for.
    pub climbed: bool,
    pub stay: Option<Stay>,
}

/// Node numbers of a parent and its child, and their relation's number.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub parent: u32,
    pub child: u32,
    pub relation: u32,
}

#[derive(Default)]
pub(super) struct Graph {
    pub batches: Vec<Rows>,
    /// The roots in the chunk's range come first, in key order.
    pub nodes: Vec<Node>,
    pub roots_in_range: usize,
    pub followed: Vec<Edge>,
    /// Holders that are in the tree, and so may be leaving with the row that they hold.
    pub held: Vec<Edge>,
}

pub struct Family {
    members: std::ops::Range<usize>,
    pub bytes: usize,
    pub roots_in_range: u64,
    pub stay: Option<Stay>,
}

/// In the order of their lowest root in the range.
#[derive(Default)]
pub struct Families {
    batches: Vec<Rows>,
    members: Vec<Member>,
    pub families: Vec<Family>,
}

impl Families {
    /// The first is the family's lowest root in the range.
    pub fn members(&self, family: &Family) -> &[Member] {
        &self.members[family.members.clone()]
    }

    /// The members of each family that may leave.
    pub fn leaving(&self) -> impl Iterator<Item = &[Member]> {
        self.families.iter().filter(|family| family.stay.is_none()).map(|family| self.members(family))
    }

    /// The hashes of the roots in families that are too large.
    pub fn roots_over_the_cap(&self) -> Vec<u128> {
        let families = self.families.iter().filter(|family| family.stay == Some(Stay::TooLarge));
        let members = families.flat_map(|family| self.members(family));
        members.filter(|member| member.table == 0).map(|member| member.hash).collect()
    }

    /// As read: with any cells that only identify it.
    pub fn row(&self, member: &Member) -> Row<'_> {
        self.batches[member.batch as usize].row(member.row as usize)
    }

    pub fn hold_rows_over(&mut self, bytes: usize) {
        for at in 0..self.families.len() {
            let family = &self.families[at];
            if family.bytes > bytes
                && self.members(family).iter().any(|member| self.row(member).0.len() > bytes)
            {
                self.families[at].stay = family.stay.max(Some(Stay::RowTooLarge));
            }
        }
    }

    pub fn rows(&self) -> usize {
        self.members.len()
    }

    pub fn bytes(&self) -> usize {
        self.families.iter().map(|family| family.bytes).sum()
    }
}

impl Graph {
    pub fn row(&self, node: u32) -> Row<'_> {
        let Member { batch, row, .. } = self.nodes[node as usize].member;
        self.batches[batch as usize].row(row as usize)
    }

    /// A parent that descends from no root is no part of any family: it stays, and holds nothing.
    fn components(&self) -> Vec<u32> {
        let mut under_a_root: Vec<_> =
            self.nodes.iter().map(|node| node.leaves || node.member.table == 0).collect();
        let mut open: Vec<_> = self.followed.iter().collect();
        let mut components = UnionFind::<u32>::new(self.nodes.len());
        loop {
            let before = open.len();
            open.retain(|edge| {
                let joins = under_a_root[edge.parent as usize];
                if joins {
                    under_a_root[edge.child as usize] = true;
                    components.union(edge.parent, edge.child);
                }
                !joins
            });
            if open.len() == before {
                return components.into_labeling();
            }
        }
    }

    pub fn into_families(mut self, cap: Budget) -> Families {
        let components = self.components();
        for Edge { parent, child, relation } in std::mem::take(&mut self.held) {
            if components[parent as usize] != components[child as usize] || !self.nodes[child as usize].leaves
            {
                let stay = &mut self.nodes[parent as usize].stay;
                *stay = (*stay).max(Some(Stay::Held(relation)));
            }
        }
        let mut family_of = vec![None; self.nodes.len()];
        let mut families = Vec::new();
        let mut members = Vec::with_capacity(self.nodes.len());
        for (number, node) in self.nodes.iter().enumerate() {
            let in_range = number < self.roots_in_range;
            let slot = &mut family_of[components[number] as usize];
            if in_range && slot.is_none() {
                *slot = Some(families.len() as u32);
                families.push(Family { members: 0..0, bytes: 0, roots_in_range: 0, stay: None });
            }
            let Some(family_number) = *slot else { continue };
            let family = &mut families[family_number as usize];
            family.members.end += 1;
            family.bytes += self.row(number as u32).0.len();
            family.roots_in_range += u64::from(in_range);
            family.stay = family.stay.max(node.stay);
            members.push((family_number, node.member));
        }
        members.sort_by_key(|(family, _)| *family);
        let mut start = 0;
        for family in &mut families {
            let rows = family.members.end;
            if rows as u64 > cap.rows || family.bytes as u64 > cap.bytes {
                family.stay = family.stay.max(Some(Stay::TooLarge));
            }
            family.members = start..start + rows;
            start += rows;
        }
        Families {
            batches: self.batches,
            members: members.into_iter().map(|(_, member)| member).collect(),
            families,
        }
    }
}
