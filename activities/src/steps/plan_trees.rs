//! The part of a plan that says which rows would leave the source.

use anyhow::Result;
use drumlin_proto::{Action, Engine, FaultKind, KeyRange, Stretch, Table, Tree};
use itertools::Itertools;
use jiff::Timestamp;

use super::conditions::{check_age_unit, check_filter, check_subqueries};
use super::plan::{Plan, RootPlan, TablePlan};
use crate::cutoff::Selection;
use crate::job::{Age, ExistingRows, Job};
use crate::pacing::ailment;
use crate::purge::unlink::Unlinking;
use crate::shelf::is_archive_table;
use crate::sql::{Db, Facts, Purpose, Transaction};
use crate::tree::{Findings, Forest, Surveyed, Target, changed_tables, check_grants, check_tree, groups};
use crate::walk::count_rows;
use crate::whole::Candidate;

impl Plan {
    pub(crate) async fn add_trees(&mut self, db: &mut Db, job: &Job, as_of: Timestamp) -> Result<()> {
        if job.policy.threshold_bytes.is_some() && db.dialect.engine() == Engine::Sqlite {
            return Err(FaultKind::Usage.because("SQLite keeps no table sizes; use `threshold_rows`").into());
        }
        let (mut trees, mut roots, mut last) = (Vec::new(), Vec::new(), None);
        for (number, part) in (0..).zip(job.parts()) {
            db.begin(Transaction::Snapshot).await?;
            let forest = last.insert(Forest::resolve(db, &part).await?);
            for surveyed in forest.trees(db).await? {
                let root = surveyed.facts(surveyed.tree.root().name());
                self.check_overlap(root, &roots);
                roots.push(root.clone());
                trees.push(surveyed.tree.clone());
                self.add_tree(db, &part, number, surveyed, as_of).await?;
            }
        }
        db.commit().await?;
        last.map_or(Ok(()), |forest| forest.ensure_reached(&trees))?;
        holders_first(&mut self.stretches, &trees);
        self.trees = trees;
        self.findings
            .warnings
            .extend(ailment(db, job).await?.map(|reason| format!("for now it would wait: {reason}")));
        Ok(())
    }

    /// A row goes if any condition takes it, so the longer of two retentions would count for nothing.
    fn check_overlap(&mut self, root: &Facts, earlier: &[Facts]) {
        let is_within = |part: &Facts, whole: &Facts| part.wholes.contains(whole.table.name());
        let label = &root.table.label;
        for other in earlier.iter().filter(|other| {
            other.table.name == root.table.name || is_within(root, other) || is_within(other, root)
        }) {
            self.findings.refusals.push(format!(
                "the rows of {label} are listed twice, the other time with {}; list them once, and join the conditions with OR",
                other.table.label
            ));
        }
    }

    async fn add_tree(
        &mut self,
        db: &mut Db,
        job: &Job,
        part: u32,
        mut surveyed: Surveyed,
        as_of: Timestamp,
    ) -> Result<()> {
        let tree = surveyed.tree.clone();
        let root = tree.root();
        let to_add = job.age.as_ref().filter(|age| age.add.is_some() && root.column(&age.column).is_none());
        let as_it_is = Job { age: job.age.clone().filter(|_| to_add.is_none()), ..job.clone() };
        let target =
            Target::new(db.dialect, tree.clone(), Selection::new(db.dialect, &as_it_is, root, as_of)?);

        self.changes.extend(changed_tables(&tree));
        self.changes.extend(to_add.map(|age| format!("{} (given the column {})", root.label, age.column)));
        if job.age.as_ref().is_some_and(|age| age.add == Some(ExistingRows::Expire)) {
            self.dated.push((root.label.clone(), to_add.is_some()));
        }
        let unlinkings = Unlinking::all(db, job, &surveyed, &mut self.findings).await?;
        check_subqueries(job, &tree, &mut self.findings);
        for table in tree.tables.iter().filter(|table| job.to().is_err() && is_archive_table(table)) {
            self.findings.refusals.push(format!(
                "{} is an archive table, whose segments could no longer be verified or restored; \
                 move its rows on with an archive job",
                table.label
            ));
        }
        if job.age.as_ref().map(|age| age.cutoff(as_of)).transpose()?.is_some_and(|cutoff| cutoff > as_of) {
            self.findings
                .warnings
                .push(format!("the cutoff is in the future, so even today's rows of {} go", root.label));
        }

        let mut obstacles = Findings::default();
        let purpose = if job.archiving.copies_only { Purpose::Read } else { Purpose::Archive };
        let leaving = tree.tables.iter().map(|table| (table.name(), purpose));
        let unlinked = tree.relations.iter().filter(|relation| relation.unlink);
        let needs = leaving
            .chain(tree.holders.iter().map(|table| (table.name(), Purpose::Read)))
            .chain(unlinked.map(|relation| (relation.child(), Purpose::Correct)))
            .chain(to_add.map(|_| (root.name(), Purpose::AddColumn)));
        check_grants(db, &needs.collect_vec(), &mut obstacles).await?;
        check_tree(db, job, &surveyed, 0.0, &mut obstacles);
        // The rows can be looked at only if nothing is wrong with their tables.
        let mut share = 0.0;
        if obstacles.refusals.is_empty() {
            check_filter(db, job, root, &db.dialect.aliased(root, &target.selection.alias)).await?;
            check_age_unit(db, &target).await?;
            for table in tree.all_tables() {
                let rows = count_rows(db, surveyed.facts(table.name())).await?;
                surveyed.set_rows(table.name(), rows);
            }
            let facts = surveyed.facts(root.name());
            if let Some(reason) = job.policy.under_threshold(facts) {
                self.skipped.push(reason);
            } else if to_add.map_or(Ok(true), |age| self.add_age_column(db, facts, age, surveyed.is_heir))? {
                let range = target
                    .upper_key(db, facts)
                    .await?
                    .map(|key| KeyRange { after: None, through: Some(key) });
                let stretch = Stretch { table: root.name.clone(), range, part, ..Stretch::default() };
                self.stretches.extend(stretch.range.is_some().then_some(stretch));
                share = target.share_leaving(db, facts.rows).await?;
                let (job, target, facts) = (job.clone(), target.clone(), facts.clone());
                self.candidates.extend(to_add.is_none().then_some(Candidate {
                    job,
                    part,
                    target,
                    facts,
                    share,
                }));
            }
            obstacles = Findings::default();
            check_tree(db, job, &surveyed, share, &mut obstacles);
        }
        self.findings.refusals.extend(obstacles.refusals);
        self.findings.warnings.extend(obstacles.warnings);
        let mut described = describe(job, &target, &surveyed, share)?;
        described.sql.splice(
            1..1,
            unlinkings.iter().map(|unlinking| unlinking.statement(db.dialect, "<it refers to a locked row>")),
        );
        self.add(described);
        Ok(())
    }

    /// Returns whether the table's rows will have expired.
    fn add_age_column(&mut self, db: &Db, facts: &Facts, age: &Age, is_heir: bool) -> Result<bool> {
        let (root, expired) = (&facts.table, age.add == Some(ExistingRows::Expire));
        let cannot =
            || FaultKind::Usage.because("SQLite cannot add a column that defaults to the present time");
        let statement =
            db.dialect.add_age_column_statement(root.name(), &age.column, expired).ok_or_else(cannot)?;
        // A table that inherits gets the column from its parent.
        self.alterations.extend((!is_heir).then_some(statement));
        let when = if expired { "at once" } else { "one period from now" };
        self.findings
            .warnings
            .push(format!("{} gets the column {}; its rows expire {when}", root.label, age.column));
        Ok(expired)
    }
}

/// A table whose rows hold another's goes first, so that one run clears both.
fn holders_first(stretches: &mut Vec<Stretch>, trees: &[Tree]) {
    let holds = |holder: &Stretch, held: &Stretch| {
        let trees = trees.iter().filter(|tree| tree.root().name == held.table);
        holder.table != held.table
            && trees.flat_map(|tree| &tree.holders).any(|table| table.name == holder.table)
    };
    let mut rest = std::mem::take(stretches);
    while !rest.is_empty() {
        let free = rest.iter().position(|held| !rest.iter().any(|holder| holds(holder, held)));
        stretches.push(rest.remove(free.unwrap_or(0)));
    }
}

fn describe(job: &Job, target: &Target, surveyed: &Surveyed, share: f64) -> Result<RootPlan> {
    let (tree, dialect) = (&target.tree, target.dialect);
    let mut tables = Vec::<TablePlan>::new();
    let mut stack = vec![(tree.root(), TablePlan::default())];
    while let Some((table, mut line)) = stack.pop() {
        line.table = table.label.clone();
        if !line.holds && !tables.iter().any(|listed| listed.table == line.table && !listed.holds) {
            let facts = surveyed.facts(table.name());
            line.estimated =
                Some(((facts.rows as f64 * share).round() as u64, (facts.bytes as f64 * share) as u64));
            for relation in tree.relations.iter().rev().filter(|relation| relation.parent() == table.name()) {
                let how = if relation.on_delete.is_empty() { "link" } else { &relation.on_delete };
                let via = format!("{}, {how}", relation.child_columns.join(", "));
                let child = TablePlan {
                    depth: line.depth + 1,
                    via,
                    holds: !relation.follow,
                    unlinks: relation.unlink,
                    ..TablePlan::default()
                };
                stack.extend(tree.table(relation.child()).map(|table| (table, child)));
            }
        }
        tables.push(line);
    }
    let key =
        |table: &Table| if table.key.is_empty() { "row's place".to_owned() } else { table.key.join(", ") };
    let roots = target.roots_in(&KeyRange::default())?.replacen(
        "1 = 1",
        &format!("<a range of {}>", key(tree.root())),
        1,
    );
    let read = if job.action() == Action::Purge { key(tree.root()) } else { "*".to_owned() };
    let deletes = groups(tree).into_iter().flat_map(|group| group.tables).map(|table| &tree.tables[table]);
    let deletes = deletes.map(|table| {
        let rows = if job.action() == Action::Purge { "locked" } else { "verified" };
        format!("DELETE FROM {} WHERE <{} of {rows} rows>", dialect.rows_of(table), key(table))
    });
    Ok(RootPlan {
        cutoff: target.selection.age.as_ref().map(|age| age.description.clone()),
        filter: job.bound_filter(dialect, tree.root())?,
        index: format!("{} ({})", tree.root().key_index, key(tree.root())).trim().to_owned(),
        sql: [format!("SELECT {read} {}", roots.replace("\n)", ")"))].into_iter().chain(deletes).collect(),
        tables,
    })
}
