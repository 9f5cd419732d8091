//! What stands in the way of archiving a tree, and what its owner should know.

use anyhow::{Context, Result};
use drumlin_proto::{Engine, FaultKind, Relation, Stretch, Table, TableName, Tree};
use itertools::Itertools;
use serde::Serialize;

use super::{Forest, Surveyed};
use crate::classify;
use crate::format::{EXACT_COLUMN, FAMILY_COLUMN, MONTH, YEAR};
use crate::job::Job;
use crate::sql::{Db, Purpose};

/// Parent rows times child rows past which a missing index would keep the server scanning for many minutes.
const MOST_SCANNED_PAIRS: f64 = 2e10;

#[derive(Default, Serialize)]
pub struct Findings {
    /// Each of these stops the job, and says how to mend it.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

impl Findings {
    /// Notes a check that has failed as unsafe. Any other error is passed on.
    pub(crate) fn refuse_if_unsafe(&mut self, checked: Result<()>) -> Result<()> {
        match checked {
            Err(error) if classify(&error).kind() == FaultKind::Unsafe => {
                self.refusals.push(error.to_string())
            }
            checked => checked?,
        }
        Ok(())
    }

    pub fn ensure_safe(&self) -> Result<()> {
        match &self.refusals[..] {
            [] => Ok(()),
            [only] => Err(FaultKind::Unsafe.because(only).into()),
            all => Err(FaultKind::Unsafe
                .because(format!("{} things stand in the way:\n- {}", all.len(), all.join("\n- ")))
                .into()),
        }
    }
}

pub async fn check_grants(
    db: &mut Db,
    needs: &[(&TableName, Purpose)],
    findings: &mut Findings,
) -> Result<()> {
    for (name, purpose) in needs {
        let grants = db.dialect.missing_grants(db, name, *purpose).await?;
        findings
            .refusals
            .extend(grants.into_iter().map(|grant| format!("the account lacks a grant: {grant}")));
    }
    Ok(())
}

/// The tables that a person accepts changes to, each with the root that leads there.
pub fn changed_tables(tree: &Tree) -> Vec<String> {
    let root = &tree.root().label;
    let followers = tree.tables[1..].iter().map(|table| format!("{} (with {root})", table.label));
    let unlinked = tree.relations.iter().filter(|relation| relation.unlink);
    let unlinked = unlinked.filter_map(|relation| {
        Some(format!("{} (unlinked from {root})", tree.table(relation.child())?.label))
    });
    [root.clone()].into_iter().chain(followers).chain(unlinked).unique().collect()
}

/// The stretch's tree as it is now, and its stamp. New columns are simply taken; new tables need a person.
pub async fn approved_tree(
    db: &mut Db,
    job: &Job,
    stretch: &Stretch,
    approved: &[String],
) -> Result<(Surveyed, String)> {
    let root = stretch.table.as_ref().context("a stretch needs a table")?;
    let (surveyed, stamp) = Forest::stamped_tree(db, job, root).await?;
    let new = changed_tables(&surveyed.tree).into_iter().filter(|table| !approved.contains(table)).join(", ");
    if !new.is_empty() {
        let advice = format!("see the new plan and go on with `drumlin run {}`", job.name);
        let cause = format!("the tree has grown since the run was confirmed, by {new}; {advice}");
        return Err(FaultKind::Unsafe.because(cause).into());
    }
    let mut findings = Findings::default();
    check_tree(db, job, &surveyed, 0.0, &mut findings);
    findings.ensure_safe()?;
    Ok((surveyed, stamp))
}

/// `leaving` is the share of the tree's rows that is expected to go.
pub fn check_tree(db: &Db, job: &Job, surveyed: &Surveyed, leaving: f64, findings: &mut Findings) {
    let tree = &surveyed.tree;
    for table in tree.all_tables() {
        let refusals = surveyed.facts(table.name()).refusals.iter();
        findings.refusals.extend(refusals.map(|refusal| format!("{}: {refusal}", table.label)));
    }
    for table in &tree.tables {
        check_table(db, job, table, findings);
        let facts = surveyed.facts(table.name());
        findings.warnings.extend(facts.unvalidated.iter().map(|constraint| {
            format!("in {}, rows that break the NOT VALID constraint {constraint} cannot be restored while it stands", table.label)
        }));
        for whole in facts.wholes.iter().filter_map(|whole| tree.position(whole)) {
            let (part, whole) = (&table.label, &tree.tables[whole].label);
            findings.refusals.push(format!(
                "{part} is a partition of {whole}, and the tree has both; make {whole} the job's table, or set it to \"hold\""
            ));
        }
    }
    for relation in &tree.relations {
        check_relation(db, surveyed, relation, leaving, findings);
    }
}

fn check_table(db: &Db, job: &Job, table: &Table, findings: &mut Findings) {
    let label = &table.label;
    if table.key.is_empty() && db.dialect.place_columns(table).is_empty() {
        findings.refusals.push(format!(
            "{label} has no primary key and no unique index on whole NOT NULL columns, so its rows cannot be told apart; add one: \
             ALTER TABLE {} ADD COLUMN row_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE UNIQUE",
            db.dialect.qualified(table.name())
        ));
    }
    let ours = [FAMILY_COLUMN, EXACT_COLUMN, YEAR, MONTH];
    let is_ours = |name: &str| job.to().is_ok() && ours.contains(&name.to_lowercase().as_str());
    for column in table.columns.iter().filter(|column| is_ours(&column.name)) {
        findings.refusals.push(format!(
            "{label} has a column `{}`, a name that the archive uses itself; rename it",
            column.name
        ));
    }
    for trigger in table.delete_triggers.iter().filter(|_| !job.archiving.copies_only) {
        let fires = format!("each delete from {label} sets off the trigger or rule `{trigger}`");
        if job.allow_triggers.contains(trigger) {
            findings.warnings.push(fires);
        } else {
            findings
                .refusals
                .push(format!("{fires}; if that is right, add to the job: allow_triggers = [{trigger:?}]"));
        }
    }
}

/// MySQL's catalog leaves out the tables, columns and rules that an account has no grant for, and a record would lack them.
pub async fn ensure_in_sight(db: &mut Db, surveyed: &Surveyed) -> Result<()> {
    if db.dialect.engine() != Engine::Mysql {
        return Ok(());
    }
    let (Tree { tables, relations, .. }, mut findings) = (&surveyed.tree, Findings::default());
    findings
        .refusals
        .extend(tables.iter().filter_map(|table| surveyed.facts(table.name()).hidden_children.clone()));
    findings.refusals.extend(relations.iter().filter_map(|relation| unseen_rule(db, surveyed, relation)));
    check_grants(db, &tables.iter().map(|table| (table.name(), Purpose::Read)).collect_vec(), &mut findings)
        .await?;
    findings.ensure_safe()
}

fn unseen_rule(db: &Db, surveyed: &Surveyed, relation: &Relation) -> Option<String> {
    (relation.on_delete == "UNKNOWN").then(|| {
        format!(
            "this account cannot see what the foreign key on {}({}) does on delete; GRANT REFERENCES ON {}.* to it",
            surveyed.facts(relation.child()).table.label,
            relation.child_columns.join(", "),
            db.dialect.quote(&relation.child().schema)
        )
    })
}

fn check_relation(db: &Db, surveyed: &Surveyed, relation: &Relation, leaving: f64, findings: &mut Findings) {
    let (child, parent) = (surveyed.facts(relation.child()), surveyed.facts(relation.parent()));
    let named = format!("{}({})", child.table.label, relation.child_columns.join(", "));
    findings.refusals.extend(unseen_rule(db, surveyed, relation));
    if !relation.enforced {
        findings.warnings.push(format!(
            "no foreign key covers all of {named}, so a row inserted after its parent in {} has left will be an orphan",
            parent.table.label
        ));
    }
    let indexed = relation.child_columns.iter().any(|column| child.has_index_on(column));
    if !indexed {
        let columns = relation.child_columns.iter().map(|column| db.dialect.quote(column)).join(", ");
        let index =
            db.dialect.quote(&format!("{}_{}", relation.child().name, relation.child_columns.join("_")));
        let advice = format!(
            "{named} has no index, so the table is scanned again and again; add one: CREATE INDEX {index} ON {} ({columns})",
            db.dialect.qualified(relation.child())
        );
        let too_slow = parent.rows as f64 * leaving * child.rows as f64 > MOST_SCANNED_PAIRS;
        if too_slow { &mut findings.refusals } else { &mut findings.warnings }.push(advice);
    }
}
