//! Deletes the expired families of one window, inside the caller's transaction.

use std::collections::HashSet;

use anyhow::{Context, Result};
use drumlin_proto::{LOCKED, Table, Tally, Tree, add_counts};
use jiff::Timestamp;

use super::unlink::Unlinking;
use crate::cursor::Window;
use crate::cutoff::Selection;
use crate::family::{Families, Gatherer, Locking, Stay, TooLarge};
use crate::fault::{Setback, setback};
use crate::job::Job;
use crate::pacer::MOST_WEIGHT;
use crate::rows::Rows;
use crate::sql::{Budget, Db, Transaction};
use crate::steps::delete::delete_locked;
use crate::tree::{Findings, Surveyed, Target};
use crate::walk::UNDATED;

#[derive(Clone, Copy)]
pub(super) enum Way {
    /// One DELETE, for a table that nothing refers to.
    Directly,
    Gather(Locking),
}

pub(super) struct Eraser {
    /// With only the columns that identify and relate rows, and without the relations that are unlinked.
    pub target: Target,
    pub may_seek: bool,
    unlinked: Vec<Unlinking>,
    may_be_undated: bool,
    stamp: String,
    cap: Budget,
    too_large: TooLarge,
}

impl Eraser {
    pub async fn new(
        db: &mut Db,
        job: &Job,
        as_of: Timestamp,
        surveyed: &Surveyed,
        stamp: String,
    ) -> Result<Self> {
        let (whole, root) = (&surveyed.tree, surveyed.facts(surveyed.tree.root().name()));
        let mut findings = Findings::default();
        db.begin(Transaction::Snapshot).await?;
        let unlinked = Unlinking::all(db, job, surveyed, &mut findings).await?;
        db.commit().await?;
        findings.ensure_safe()?;
        let relations = whole.relations.iter().filter(|relation| !relation.unlink).cloned().collect();
        let tables = whole.tables.iter().map(|table| slim(whole, table)).collect();
        let selection = Selection::new(db.dialect, job, whole.root(), as_of)?;
        let target = Target::new(db.dialect, Tree { tables, relations, ..whole.clone() }, selection);
        let may_be_undated = target.may_be_undated(db, root).await?;
        Ok(Self {
            // Rows without an age are counted by the walk.
            may_seek: !may_be_undated && target.may_be_sought(root),
            unlinked,
            target,
            may_be_undated,
            stamp,
            cap: job.family_cap(),
            too_large: TooLarge::default(),
        })
    }

    pub fn first_way(&self) -> Way {
        let tree = &self.target.tree;
        let is_alone =
            tree.relations.is_empty() && self.unlinked.is_empty() && tree.root().delete_triggers.is_empty();
        match is_alone && !self.target.dialect.waits_for_rows() {
            true => Way::Directly,
            false => Way::Gather(Locking::AllOrNothing),
        }
    }

    pub fn too_large(&self) -> String {
        Stay::TooLarge.reason(&self.target.tree).unwrap_or_default()
    }

    pub async fn erase(&self, db: &mut Db, window: &Window, way: Way) -> Result<Tally> {
        let (target, mut tally) = (&self.target, Tally::default());
        if self.may_be_undated {
            add_counts(
                &mut tally.stayed,
                [(UNDATED.to_owned(), target.count_undated(db, &window.range).await?)],
            );
        }
        let roots = target.roots_in(&window.range)? + &window.among;
        match way {
            Way::Directly => {
                let deleted = db.execute(&format!("DELETE {roots}")).await?;
                add_counts(&mut tally.rows, [(target.tree.root().label.clone(), deleted)]);
            }
            Way::Gather(locking) => {
                let families = self.gather(db, window, locking).await?;
                // Locked roots were skipped unseen.
                let seen: u64 = families.families.iter().map(|family| family.roots_in_range).sum();
                let locked = db.number(&format!("SELECT count(*) {roots}")).await?.saturating_sub(seen);
                let held = families
                    .families
                    .iter()
                    .filter_map(|family| Some((family.stay?.reason(&target.tree)?, family.roots_in_range)));
                add_counts(&mut tally.stayed, held.chain([(LOCKED.to_owned(), locked)]));
                self.delete(db, &families, &mut tally).await?;
            }
        }
        // The deletes now block any change to the catalog, such as a new child that would cascade.
        if !tally.rows.is_empty() {
            target.check_stamp(db, &self.stamp).await?;
        }
        Ok(tally)
    }

    async fn gather(&self, db: &mut Db, window: &Window, locking: Locking) -> Result<Families> {
        let screen = |hash| self.too_large.screen(hash);
        // A row is read once for each path that leads to it.
        let rows =
            if window.rows == 1 { self.cap.rows.max(MOST_WEIGHT) } else { MOST_WEIGHT }.saturating_mul(3);
        let budget = Budget { rows, bytes: self.cap.bytes.saturating_mul(2) };
        let mut gatherer = Gatherer::new(&self.target, locking, budget, &screen).among(&window.among);
        let families = gatherer.gather(db, &window.range, self.cap).await;
        match &families {
            Ok(families) => self.too_large.remember(families.roots_over_the_cap()),
            Err(error) if window.rows == 1 && setback(error) == Some(&Setback::Overflow) => {
                self.too_large.remember(gatherer.root_hashes());
            }
            Err(_) => {}
        }
        families
    }

    async fn delete(&self, db: &mut Db, families: &Families, tally: &mut Tally) -> Result<()> {
        let (Target { tree, shapes, .. }, mut budget) = (&self.target, self.cap);
        for unlinking in &self.unlinked {
            let parent =
                tree.position(unlinking.relation.parent()).context("a relation's parent is in the tree")?;
            let leaving = families.leaving().flatten().filter(|member| member.table == parent);
            let leaving: Vec<_> = leaving.map(|member| families.row(member)).collect();
            let count = unlinking.unlink(db, &tree.tables[parent], &leaving, &mut budget).await?;
            add_counts(&mut tally.unlinked, [(unlinking.child.label.clone(), count)]);
        }
        let mut keys = vec![Rows::default(); shapes.len()];
        for member in families.leaving().flatten() {
            keys[member.table].push_picked(families.row(member), &shapes[member.table].key_positions);
        }
        delete_locked(db, &self.target, &keys).await?;
        add_counts(
            &mut tally.rows,
            tree.tables.iter().zip(keys).map(|(table, keys)| (table.label.clone(), keys.len() as u64)),
        );
        Ok(())
    }

    /// A new foreign key shows as a refused delete.
    pub async fn blame_catalog(&self, db: &mut Db, error: anyhow::Error) -> anyhow::Error {
        if !matches!(setback(&error), Some(Setback::Conflict(_)))
            || db.begin(Transaction::Snapshot).await.is_err()
        {
            return self.target.blame_catalog(db, &self.stamp, error).await;
        }
        self.target.check_stamp(db, &self.stamp).await.err().unwrap_or(error)
    }
}

fn slim(tree: &Tree, table: &Table) -> Table {
    let related = tree.relations.iter().flat_map(|relation| {
        let ends =
            [(relation.parent(), &relation.parent_columns), (relation.child(), &relation.child_columns)];
        ends.into_iter().filter(|(name, _)| *name == table.name()).flat_map(|(_, columns)| columns)
    });
    let needed: HashSet<_> = related.chain(&table.key).collect();
    let columns = table.columns.iter().filter(|column| needed.contains(&column.name)).cloned().collect();
    Table { columns, ..table.clone() }
}
