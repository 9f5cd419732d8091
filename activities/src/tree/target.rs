//! A tree made ready for statements: what to select from each table, and in which order to change them.

use anyhow::{Context, Result};
use drumlin_proto::{Column, FaultKind, Key, KeyRange, Table, Tree};
use itertools::Itertools;
use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use xxhash_rust::xxh3::xxh3_128;

use crate::classify;
use crate::cutoff::Selection;
use crate::fault::Setback;
use crate::rows::{Row, Rows};
use crate::sql::{Db, Dialect, Transaction, key_range};
use crate::value::spell;

/// The cells that are read for each row of a table: its columns, then any that only identify it.
#[derive(Clone)]
pub struct Shape {
    pub columns: Vec<Column>,
    archived: usize,
    /// Tells the row from all others.
    pub key: Vec<Column>,
    pub key_positions: Vec<usize>,
}

impl Shape {
    pub fn new(dialect: &dyn Dialect, table: &Table) -> Self {
        let mut key = table
            .key
            .iter()
            .filter_map(|name| table.column(name))
            .map(|column| dialect.key_column(column))
            .collect_vec();
        if key.is_empty() {
            key = dialect.place_columns(table);
        }
        let mut columns = table.columns.clone();
        columns.extend(key.iter().filter(|column| !table.columns.contains(column)).cloned());
        let key_positions =
            key.iter().filter_map(|wanted| columns.iter().position(|column| column == wanted)).collect();
        Self { columns, archived: table.columns.len(), key, key_positions }
    }

    /// The part of a row that goes to the archive.
    pub fn archived<'a>(&self, row: Row<'a>) -> Row<'a> {
        row.split(self.archived).0
    }

    pub fn keys<'a>(&self, rows: impl Iterator<Item = Row<'a>>) -> Rows {
        let mut keys = Rows::default();
        rows.for_each(|row| keys.push_picked(row, &self.key_positions));
        keys
    }
}

/// Tables that must change together, because they refer to each other.
pub struct Group {
    pub tables: Vec<usize>,
    pub cyclic: bool,
}

/// Children before their parents.
pub fn groups(tree: &Tree) -> Vec<Group> {
    let ends = tree
        .relations
        .iter()
        .filter_map(|relation| tree.position(relation.parent()).zip(tree.position(relation.child())));
    let mut graph = DiGraph::<(), (), usize>::default();
    let nodes = tree.tables.iter().map(|_| graph.add_node(())).collect_vec();
    graph.extend_with_edges(ends.map(|(parent, child)| (nodes[parent], nodes[child])));
    let groups = tarjan_scc(&graph).into_iter().map(|nodes| Group {
        cyclic: nodes.len() > 1 || graph.contains_edge(nodes[0], nodes[0]),
        tables: nodes.into_iter().map(|node| node.index()).collect(),
    });
    groups.collect()
}

pub async fn catalog_stamp(db: &mut Db, tree: &Tree) -> Result<String> {
    let names = tree.tables.iter().map(Table::name).collect_vec();
    let mut lines = db
        .records(&db.dialect.stamp_query(&names))
        .await?
        .into_iter()
        .map(|record| record.join(" "))
        .sorted();
    Ok(format!("{:032x}", xxh3_128(lines.join("\n").as_bytes())))
}

#[derive(Clone)]
pub struct Target {
    pub dialect: &'static dyn Dialect,
    pub tree: Tree,
    pub shapes: Vec<Shape>,
    pub selection: Selection,
    pub is_plain: bool,
}

impl Target {
    pub fn new(dialect: &'static dyn Dialect, tree: Tree, selection: Selection) -> Self {
        let shapes = tree.tables.iter().map(|table| Shape::new(dialect, table)).collect();
        let is_plain = tree.is_plain();
        Self { dialect, tree, shapes, selection, is_plain }
    }

    /// The columns by which the root table is walked: its key, or its rows' place.
    pub fn walk_key(&self) -> &[Column] {
        let key = &self.shapes[0].key;
        key.get(..self.tree.root().key.len().max(1)).unwrap_or(key)
    }

    /// `cells` start with those of the walk's key.
    pub fn spell_key<'a>(&self, cells: impl Iterator<Item = Option<&'a [u8]>>) -> Key {
        Key {
            values: self
                .walk_key()
                .iter()
                .zip(cells)
                .map(|(column, cell)| spell(column, cell.unwrap_or_default()))
                .collect(),
        }
    }

    /// `FROM … WHERE …` for the root rows in a range, whether or not they match the job.
    pub fn rows_in(&self, range: &KeyRange) -> Result<String> {
        let alias = &self.selection.alias;
        let keys =
            key_range(self.dialect, alias, self.walk_key(), range.after.as_ref(), range.through.as_ref())?;
        Ok(format!("FROM {} WHERE {keys}", self.dialect.by_key(self.tree.root(), alias)))
    }

    /// `FROM … WHERE …` for the roots in a range that match the job.
    pub fn roots_in(&self, range: &KeyRange) -> Result<String> {
        Ok(format!("{} AND {}", self.rows_in(range)?, self.selection.matches))
    }

    pub fn order_by(&self, direction: &str) -> String {
        let mut columns = self
            .walk_key()
            .iter()
            .map(|column| self.dialect.reference(&self.selection.alias, &column.name) + direction);
        format!("ORDER BY {}", columns.join(", "))
    }

    /// Fails with [`Setback::CatalogChanged`] unless the catalog is as it was.
    pub async fn check_stamp(&self, db: &mut Db, stamp: &str) -> Result<()> {
        (catalog_stamp(db, &self.tree).await? == stamp).then_some(()).context(Setback::CatalogChanged)
    }

    /// A statement that no longer fits the tables is not the job's fault if they have just changed.
    pub async fn blame_catalog(&self, db: &mut Db, stamp: &str, error: anyhow::Error) -> anyhow::Error {
        if classify(&error).kind() != FaultKind::Usage || db.begin(Transaction::Snapshot).await.is_err() {
            return error;
        }
        self.check_stamp(db, stamp).await.err().unwrap_or(error)
    }
}
