//! The part of a plan that says what leaves whole, and what stands in the way of that.

use anyhow::Result;
use drumlin_proto::{Engine, Shedding, Tree, Whole};
use itertools::Itertools;

use super::aside::{ensure_job_fits, ensure_still_meant};
use super::partition::{Judge, Verdict, by_rows};
use super::{Strategy, swap};
use crate::job::Job;
use crate::ledger::Ledger;
use crate::sql::{Db, Facts, Transaction, names};
use crate::steps::plan::Plan;
use crate::tree::{Findings, Names, Target};

/// A root table that a run would work on.
pub struct Candidate {
    pub job: Job,
    /// Its place in a purge's list.
    pub part: u32,
    pub target: Target,
    pub facts: Facts,
    /// Of its rows, those that are expected to leave.
    pub share: f64,
}

/// What a strategy would do with one table.
#[derive(Default)]
pub(super) struct Approach {
    pub wholes: Vec<Whole>,
    pub steps: Vec<String>,
    pub findings: Findings,
    pub bytes_needed: u64,
    pub bytes_returned: u64,
}

impl Plan {
    /// Follows `add_trees`.
    pub(crate) async fn add_wholes(&mut self, db: &mut Db, ledger: &Ledger, job: &Job) -> Result<()> {
        if !self.findings.refusals.is_empty() {
            return Ok(());
        }
        if self.ledger_ddl.is_none() {
            self.add_leftovers(db, ledger, job).await?;
        }
        let strategy = job.policy.strategy;
        for candidate in &self.candidates {
            let Approach { wholes, steps, findings, .. } = candidate.approach(db, strategy).await?;
            self.wholes.extend(wholes);
            self.taken_whole.extend(steps);
            self.findings.refusals.extend(findings.refusals);
            self.findings.warnings.extend(findings.warnings);
        }
        if strategy != Strategy::Rows && !self.alterations.is_empty() {
            self.findings
                .refusals
                .push("a table lacks its age column; add it with strategy = \"rows\" first".to_owned());
        }
        Ok(())
    }

    /// Those of other jobs are named too, since such a job may have been renamed or removed.
    async fn add_leftovers(&mut self, db: &mut Db, ledger: &Ledger, job: &Job) -> Result<()> {
        db.begin(Transaction::Snapshot).await?;
        self.has_leftovers = !ledger.peek::<Shedding>(db).await?.run.is_empty();
        for aside in ledger.asides_of_every_job(db).await? {
            self.findings.warnings.push(format!(
                "job `{}` has work under way in {}, for {}, and only a run of a job with that name finishes it",
                aside.job,
                aside.table().name,
                aside.description
            ));
        }
        for aside in ledger.asides(db).await? {
            self.has_leftovers = true;
            self.findings.refuse_if_unsafe(ensure_still_meant(db, job, &aside).await)?;
            if aside.is_for_archive {
                let table = Names::load(db).await?.table(db, &job.table, None).await?;
                self.findings.refuse_if_unsafe(ensure_job_fits(job, &table, &aside))?;
            }
        }
        db.commit().await
    }
}

impl Candidate {
    pub(super) fn leaving(&self) -> u64 {
        (self.facts.rows as f64 * self.share).round() as u64
    }

    pub(super) async fn approach(&self, db: &mut Db, strategy: Strategy) -> Result<Approach> {
        let mut approach = Approach::default();
        if strategy == Strategy::Rows {
            return Ok(approach);
        }
        db.begin(Transaction::Snapshot).await?;
        approach.findings.refusals =
            refusals(db, &self.job, strategy, &self.target.tree, &self.facts).await?;
        db.commit().await?;
        match strategy {
            _ if !approach.findings.refusals.is_empty() => {}
            Strategy::Swap => self.by_swap(&mut approach),
            _ => self.by_partitions(db, &mut approach).await?,
        }
        if !approach.wholes.is_empty() && db.dialect.engine() == Engine::Mysql {
            let label = &self.facts.table.label;
            let note =
                format!("the binary log will hold no deletes for the rows that leave {label} all at once");
            approach.findings.warnings.push(note);
            approach.findings.warnings.push(format!(
                "a transaction that reads {label} just as its lock is asked for, and then writes it, gets a deadlock error; {}",
                match db.sees_table_locks().await {
                    true => "the job asks only when it sees none",
                    false => "GRANT SELECT ON performance_schema.* lets the job wait until it sees none, except on MariaDB",
                }
            ));
        }
        Ok(approach)
    }

    fn whole(&self, estimated_rows: u64) -> Whole {
        Whole { table: self.facts.table.name.clone(), part: self.part, partition: None, estimated_rows }
    }

    async fn by_partitions(&self, db: &mut Db, approach: &mut Approach) -> Result<()> {
        let (label, mut drops) = (&self.facts.table.label, false);
        for (partition, verdict) in Judge::new(&self.target, &self.facts)?.survey(db).await? {
            match verdict {
                Verdict::Leaves { is_spent } => {
                    let fate = if is_spent { "dropped" } else { "emptied" };
                    approach.steps.push(format!("partition {} of {label} is {fate}", partition.name.name));
                    approach
                        .wholes
                        .push(Whole { partition: Some(partition.name), ..self.whole(partition.rows) });
                    approach.bytes_returned += partition.bytes;
                    drops |= is_spent;
                }
                Verdict::Hindered(reason) => {
                    approach.findings.warnings.push(by_rows(&self.facts, &partition, &reason))
                }
                Verdict::Stays => {}
            }
        }
        if drops && db.dialect.engine() == Engine::Postgres {
            approach.findings.warnings.push(format!(
                "a late or restored row for a dropped partition needs a DEFAULT partition of {label}, or its insert fails"
            ));
        }
        Ok(())
    }

    fn by_swap(&self, approach: &mut Approach) {
        let (leaving, Facts { table, rows, bytes, .. }) = (self.leaving(), &self.facts);
        if leaving == 0 {
            return;
        }
        approach.wholes.push(self.whole(leaving));
        approach.steps.push(format!(
            "{} is replaced by a twin that holds the rows that stay, about {}",
            table.label,
            rows.saturating_sub(leaving)
        ));
        approach.findings.warnings.push(format!(
            "until the swap, triggers repeat each write to {} in its twin; the twin's foreign keys and checks get new names",
            table.label
        ));
        approach.bytes_returned = (*bytes as f64 * self.share) as u64;
        approach.bytes_needed = bytes.saturating_sub(approach.bytes_returned);
    }
}

/// Why the table's rows cannot leave by the strategy. Runs inside a transaction.
pub(super) async fn refusals(
    db: &mut Db,
    job: &Job,
    strategy: Strategy,
    tree: &Tree,
    facts: &Facts,
) -> Result<Vec<String>> {
    let (root, filter) = (tree.root(), job.filter.as_deref().unwrap_or_default());
    let mut causes = match (strategy, db.dialect.partitions()) {
        (Strategy::Swap, _) => swap::refusals(db, facts, filter).await?,
        (_, Some(partitions)) if !partitions.list(db, root.name()).await?.is_empty() || root.partitioned => {
            partitions.refusals(db, root.name()).await?
        }
        _ => vec!["it has no partitions".to_owned()],
    };
    let children = tree.relations.iter().filter_map(|relation| tree.table(relation.child()));
    causes.extend(children.map(|child| format!("rows of {} refer to it", child.label)).unique());
    causes.extend(
        root.delete_triggers.iter().map(|trigger| format!("its trigger or rule `{trigger}` would not fire")),
    );
    let others = [
        (
            names(filter, "select") || names(filter, "table"),
            "the job's `where` has a subquery, whose answer could change unseen",
        ),
        (!job.params.is_empty(), "the job has parameters"),
        (job.archiving.copies_only, "the job deletes nothing"),
        (crate::shelf::is_archive_table(root), "it is an archive table"),
    ];
    causes.extend(others.into_iter().filter(|(holds, _)| *holds).map(|(_, cause)| cause.to_owned()));
    let refusal = |cause| {
        format!(
            "{} cannot go by `{}`: {cause}; strategy = \"rows\" needs no change",
            root.label,
            strategy.name()
        )
    };
    Ok(causes.into_iter().map(refusal).collect())
}
