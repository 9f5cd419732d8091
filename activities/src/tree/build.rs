//! Builds a job's tree from the foreign keys and its links.

use std::collections::HashMap;

use anyhow::Result;
use drumlin_proto::{Action, FaultKind, Relation, Table, TableName, Tree};

use super::exclude::Excluded;
use super::{Names, catalog_stamp};
use crate::job::{ChildPolicy, Job};
use crate::sql::{Db, Facts, Index, Transaction};

const MOST_TABLES: usize = 500;

/// A tree, with what the catalog says of each of its tables.
pub struct Surveyed {
    pub tree: Tree,
    /// Its root inherits from a table that has been looked at.
    pub is_heir: bool,
    facts: HashMap<TableName, Facts>,
}

impl Surveyed {
    pub fn facts(&self, name: &TableName) -> &Facts {
        &self.facts[name]
    }

    pub fn set_rows(&mut self, name: &TableName, rows: u64) {
        self.facts.entry(name.clone()).and_modify(|facts| facts.rows = rows);
    }
}

/// A job's names, resolved. It has one tree for its table, and one for each table that inherits from it.
pub struct Forest {
    pub names: Names,
    pub roots: Vec<TableName>,
    policies: HashMap<TableName, ChildPolicy>,
    links: Vec<Relation>,
    is_purge: bool,
    /// A purge's tables, whose rows go by their own condition.
    listed: Vec<TableName>,
    excluded: Excluded,
    facts: HashMap<TableName, Facts>,
}

impl Forest {
    pub async fn resolve(db: &mut Db, job: &Job) -> Result<Self> {
        let mut names = Names::load(db).await?;
        let root = names.table(db, &job.table, None).await?;
        let mut forest = Self {
            names,
            roots: Vec::new(),
            policies: HashMap::new(),
            links: Vec::new(),
            is_purge: job.action() == Action::Purge,
            listed: Vec::new(),
            excluded: Excluded::by(job),
            facts: HashMap::new(),
        };
        forest.roots = forest.with_heirs(db, &root).await?;
        for written in job.listed_tables() {
            forest.listed.push(forest.names.table(db, written, None).await?);
        }
        for (written, policy) in &job.children {
            let child = forest.names.table(db, written, Some(&root)).await?;
            forest.policies.insert(child, *policy);
        }
        for link in &job.links {
            let child = forest.names.table(db, &link.child, Some(&root)).await?;
            let parent = forest.names.table(db, &link.parent, Some(&root)).await?;
            for (table, columns) in [(&child, &link.child_columns), (&parent, &link.parent_columns)] {
                let table = &forest.describe(db, table).await?.table;
                columns.iter().try_for_each(|column| Names::column(table, column).map(drop))?;
            }
            for parent in forest.with_heirs(db, &parent).await? {
                let (child_columns, parent_columns) =
                    (link.child_columns.clone(), link.parent_columns.clone());
                forest.links.push(Relation {
                    child: Some(child.clone()),
                    parent: Some(parent),
                    child_columns,
                    parent_columns,
                    ..Relation::default()
                });
            }
        }
        Ok(forest)
    }

    pub fn root_facts(&self) -> &Facts {
        &self.facts[&self.roots[0]]
    }

    /// One tree, and a stamp of the catalog that is known to go with it.
    pub async fn stamped_tree(db: &mut Db, job: &Job, root: &TableName) -> Result<(Surveyed, String)> {
        let mut stamped = None::<(Tree, String)>;
        loop {
            db.begin(Transaction::Snapshot).await?;
            let surveyed = Self::resolve(db, job).await?.tree(db, root).await?;
            // The stamp is good only if a tree read after it is the one that it was taken of.
            if let Some((_, stamp)) = stamped.filter(|(tree, _)| *tree == surveyed.tree) {
                db.commit().await?;
                return Ok((surveyed, stamp));
            }
            let stamp = catalog_stamp(db, &surveyed.tree).await?;
            stamped = Some((surveyed.tree, stamp));
        }
    }

    pub async fn trees(&mut self, db: &mut Db) -> Result<Vec<Surveyed>> {
        let mut trees = Vec::new();
        for root in self.roots.clone() {
            trees.push(self.tree(db, &root).await?);
        }
        Ok(trees)
    }

    /// Fails if the job names a table that none of its trees reaches, which would do nothing.
    pub fn ensure_reached(&self, trees: &[Tree]) -> Result<()> {
        let relations = || trees.iter().flat_map(|tree| &tree.relations);
        let unreached = |what: &str, name: &TableName, how: &str| {
            Err(FaultKind::Usage.because(format!("`{what}` names `{}` {how}", self.names.label(name))).into())
        };
        if let Some(child) =
            self.policies.keys().find(|child| relations().all(|relation| relation.child() != *child))
        {
            return unreached(
                "children",
                child,
                "but no foreign key or link leads from it to the job's tables; add it to `links`",
            );
        }
        if let Some(link) =
            self.links.iter().find(|link| relations().all(|relation| relation.parent() != link.parent()))
        {
            return unreached(
                "links",
                link.parent(),
                "as a parent, but its rows do not leave; a link is `child.column -> parent.column`",
            );
        }
        Ok(())
    }

    pub async fn tree(&mut self, db: &mut Db, root: &TableName) -> Result<Surveyed> {
        let mut tree = Tree { engine: db.dialect.engine().into(), ..Tree::default() };
        tree.tables.push(self.describe(db, root).await?.table.clone());
        if tree.root().record_key().is_empty() {
            tree.tables[0].known_by = self.root_facts().table.record_key().to_vec();
        }
        let mut next = 0;
        while let Some(parent) = tree.tables.get(next).map(|table| table.name().clone()) {
            for relation in self.relations_to(db, &parent, root).await? {
                if relation.follow && tree.position(relation.child()).is_none() {
                    tree.tables.push(self.describe(db, relation.child()).await?.table.clone());
                }
                tree.relations.push(relation);
            }
            if tree.tables.len() > MOST_TABLES {
                let advice = "set some children to \"hold\", or start from a table further down";
                return Err(FaultKind::Unsafe
                    .because(format!("the tree has over {MOST_TABLES} tables; {advice}"))
                    .into());
            }
            next += 1;
        }
        for child in tree.relations.iter().map(|relation| relation.child().clone()).collect::<Vec<_>>() {
            if tree.table(&child).is_none() {
                tree.holders.push(self.describe(db, &child).await?.table.clone());
            }
        }
        self.excluded.take_out_of(&mut tree, *root == self.roots[0])?;
        let is_heir = self.facts.values().any(|facts| facts.heirs.contains(root));
        let facts =
            tree.all_tables().map(|table| (table.name().clone(), self.facts[table.name()].clone())).collect();
        Ok(Surveyed { tree, is_heir, facts })
    }

    async fn relations_to(
        &mut self,
        db: &mut Db,
        parent: &TableName,
        root: &TableName,
    ) -> Result<Vec<Relation>> {
        let mut declared = db.dialect.foreign_keys(db, parent).await?;
        declared.extend(self.links.iter().cloned());
        let mut relations = Vec::<Relation>::new();
        for mut declared in declared.into_iter().filter(|relation| relation.parent() == parent) {
            declared.parent_columns = referred_columns(&self.facts[parent].table, &declared)?;
            let unique_indexes = self.facts[parent].indexes.iter().filter(|index| index.unique);
            let single_parent = unique_indexes
                .into_iter()
                .any(|index| index.columns.iter().all(|column| declared.parent_columns.contains(column)));
            // A table inherits its parent's columns, but not its foreign keys.
            for child in self.with_heirs(db, declared.child()).await? {
                let policy = self.policies.get(&child).or(self.policies.get(declared.child()));
                let follow = policy.map_or(self.follows_by_default(&declared, root), |policy| *policy == ChildPolicy::Follow)
                    // Another root's rows leave only by matching the job themselves.
                    && (child == *root || !self.roots.contains(&child));
                let enforced = declared.enforced && child == *declared.child();
                let unlink = policy == Some(&ChildPolicy::Unlink);
                let relation = Relation {
                    child: Some(child),
                    follow,
                    unlink,
                    enforced,
                    single_parent,
                    ..declared.clone()
                };
                match relations.iter_mut().find(|known| same_columns(known, &relation)) {
                    Some(known) => {
                        (known.follow, known.enforced) = (known.follow && follow, known.enforced || enforced)
                    }
                    None => relations.push(relation),
                }
            }
        }
        Ok(relations)
    }

    fn follows_by_default(&self, relation: &Relation, root: &TableName) -> bool {
        match relation.on_delete.as_str() {
            // A rule that the account cannot see is refused later, and should not draw tables in meanwhile.
            "SET NULL" | "SET DEFAULT" | "UNKNOWN" => false,
            _ if relation.child() != root && self.listed.contains(relation.child()) => false,
            "CASCADE" | "" => true,
            // A purge keeps no copy. Rows of its own table go only if they have expired too.
            _ => !self.is_purge || relation.child() == root,
        }
    }

    async fn with_heirs(&mut self, db: &mut Db, name: &TableName) -> Result<Vec<TableName>> {
        Ok([name].into_iter().chain(&self.describe(db, name).await?.heirs).cloned().collect())
    }

    async fn describe(&mut self, db: &mut Db, name: &TableName) -> Result<&Facts> {
        if !self.facts.contains_key(name) {
            let facts = labelled(db.dialect.describe(db, name).await?, &self.names);
            self.facts.insert(name.clone(), facts);
        }
        Ok(&self.facts[name])
    }
}

/// Gives a table its label and its key.
pub fn labelled(mut facts: Facts, names: &Names) -> Facts {
    facts.table.label = names.label(facts.table.name());
    if let Some(Index { name, columns, .. }) = key_of(&facts.table, &facts.indexes).cloned() {
        (facts.table.key_index, facts.table.key) = (name, columns);
    } else if let Some(index) = facts.indexes.iter().find(|index| index.unique) {
        facts.table.known_by = index.columns.clone();
    }
    facts
}

/// MySQL keeps the names as the foreign key spelled them, and SQLite lets it name what is not there.
fn referred_columns(parent: &Table, relation: &Relation) -> Result<Vec<String>> {
    let own_name = |typed: &String| {
        let in_any_case =
            || parent.columns.iter().find(|column| column.name.to_lowercase() == typed.to_lowercase());
        Some(parent.column(typed).or_else(in_any_case)?.name.clone())
    };
    let names: Option<_> = relation.parent_columns.iter().map(own_name).collect();
    let (child, parent) = (&relation.child().name, &parent.label);
    let advice = "mend the key, or grant SELECT on the whole table";
    Ok(names.ok_or_else(|| {
        FaultKind::Unsafe
            .because(format!("{child} refers to a column that is not found in {parent}; {advice}"))
    })?)
}

fn same_columns(a: &Relation, b: &Relation) -> bool {
    (a.child(), &a.child_columns, &a.parent_columns) == (b.child(), &b.child_columns, &b.parent_columns)
}

/// The primary key, or else the first unique index without NULLs.
fn key_of<'a>(table: &Table, indexes: &'a [Index]) -> Option<&'a Index> {
    let never_null = |name: &String| table.column(name).is_some_and(|column| !column.nullable);
    indexes.iter().find(|index| index.unique && index.columns.iter().all(never_null))
}
