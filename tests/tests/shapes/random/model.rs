//! Tables as a graph of rows, and which of them the rules of families let go.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use itertools::Itertools;

/// Table 0 is the job's.
pub struct Model {
    pub tables: Vec<Table>,
    pub is_old: Vec<bool>,
}

pub struct Table {
    pub rows: usize,
    pub references: Vec<Reference>,
}

pub struct Reference {
    pub parent: usize,
    /// `None` for a link, which has no foreign key.
    pub on_delete: Option<&'static str>,
    /// For each row, the parent's row that it refers to.
    pub targets: Vec<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub table: usize,
    pub n: usize,
}

impl Reference {
    fn follows(&self) -> bool {
        self.on_delete != Some("SET NULL")
    }
}

impl Model {
    pub fn random(rng: &mut Rng) -> Self {
        let sizes =
            (0..rng.usize(1..=6)).map(|table| rng.usize(if table == 0 { 400..1400 } else { 20..500 }));
        let mut tables = sizes.map(|rows| Table { rows, references: Vec::new() }).collect_vec();
        // A tree whose rows mostly refer to something; then rarer references, which make diamonds and cycles.
        let mut edges = (1..tables.len()).map(|child| (child, rng.usize(..child), 0.9)).collect_vec();
        for _ in 0..rng.usize(0..=4) {
            edges.push((rng.usize(..tables.len()), rng.usize(..tables.len()), rng.f64() * 0.2));
        }
        for (child, parent, share) in edges {
            let rules = ["CASCADE", "CASCADE", "RESTRICT", "NO ACTION", "SET NULL"];
            // A link must lead to a table whose rows leave.
            let on_delete = rng.choice(rules).filter(|_| parent > 0 || rng.f64() < 0.8);
            let target = |_| (rng.f64() < share).then(|| rng.usize(..tables[parent].rows));
            let targets = (0..tables[child].rows).map(target).collect();
            tables[child].references.push(Reference { parent, on_delete, targets });
        }
        let is_old = (0..tables[0].rows).map(|_| rng.f64() < 0.8).collect();
        Self { tables, is_old }
    }

    pub fn old_roots(&self) -> usize {
        self.is_old.iter().filter(|is_old| **is_old).count()
    }

    pub fn job(&self) -> String {
        let mut links = Vec::new();
        for (child, table) in self.tables.iter().enumerate() {
            for number in table.references.iter().positions(|reference| reference.on_delete.is_none()) {
                links.push(format!("t{child}(r{number}_0, r{number}_1) -> t0(k0, k1)"));
            }
        }
        format!("table = 't0'\nage_column = 'made'\nbefore = 2024-01-01\nlinks = {links:?}")
    }

    /// Pairs of a parent and its child.
    fn edges(&self, followed: bool) -> Vec<(Row, Row)> {
        let mut edges = Vec::new();
        for (table, Table { references, .. }) in self.tables.iter().enumerate() {
            for reference in references.iter().filter(|reference| reference.follows() == followed) {
                edges.extend(reference.targets.iter().enumerate().filter_map(|(n, target)| {
                    Some((Row { table: reference.parent, n: (*target)? }, Row { table, n }))
                }));
            }
        }
        edges
    }

    /// Each root and each descendant of one, with the lowest root of its family.
    fn families(&self) -> BTreeMap<Row, usize> {
        let mut families: BTreeMap<_, _> = (0..self.is_old.len()).map(|n| (Row { table: 0, n }, n)).collect();
        let edges = self.edges(true);
        loop {
            let before = families.clone();
            for (parent, child) in &edges {
                let Some(&family) = families.get(parent) else { continue };
                let lowest = family.min(*families.get(child).unwrap_or(&family));
                families.extend([(*parent, lowest), (*child, lowest)]);
            }
            if families == before {
                return families;
            }
        }
    }

    /// What has left once a run finds nothing more to take.
    pub fn leaving(&self) -> BTreeSet<Row> {
        let (families, holds) = (self.families(), self.edges(false));
        let young = self.is_old.iter().positions(|is_old| !is_old).map(|n| families[&Row { table: 0, n }]);
        let young: BTreeSet<_> = young.collect();
        let mut gone = BTreeSet::new();
        loop {
            let held: BTreeSet<_> = holds
                .iter()
                .filter(|(parent, holder)| {
                    !gone.contains(holder) && families.get(parent) != families.get(holder)
                })
                .filter_map(|(parent, _)| families.get(parent))
                .collect();
            let free =
                families.iter().filter(|(_, family)| !young.contains(family) && !held.contains(family));
            let free: BTreeSet<_> = free.map(|(row, _)| *row).collect();
            if free == gone {
                return gone;
            }
            gone = free;
        }
    }
}
