use std::collections::BTreeMap;
use std::fmt;

use drumlin_activities::{Findings, Job, Outlook, Plan, RootPlan};
use drumlin_proto::Action;
use itertools::Itertools;
use serde::Serialize;

use super::table::{columns, facts, heading};
use super::units::{counted, duration, size};

#[derive(Serialize)]
pub struct PlanView<'a> {
    job: &'a str,
    safeguards: BTreeMap<String, String>,
    #[serde(flatten)]
    plan: &'a Plan,
    #[serde(skip)]
    action: Action,
    /// Before a run, the SQL is left out and refusals come as its error.
    #[serde(skip)]
    in_full: bool,
}

impl<'a> PlanView<'a> {
    pub fn in_full(job: &'a Job, plan: &'a Plan) -> Self {
        Self { in_full: true, ..Self::brief(job, job.action(), plan) }
    }

    pub fn brief(job: &'a Job, action: Action, plan: &'a Plan) -> Self {
        let mut safeguards = job.policy.safeguards();
        safeguards.retain(|_, value| value != "false" && action != Action::Restore);
        Self { job: &job.name, safeguards, plan, action, in_full: false }
    }

    fn has_one_condition(&self) -> bool {
        self.plan.roots.iter().map(|root| (&root.cutoff, &root.filter)).all_equal()
    }

    fn root(&self, f: &mut fmt::Formatter<'_>, root: &RootPlan) -> fmt::Result {
        let lines = root.tables.iter().map(|table| {
            let name = if table.depth == 0 {
                table.table.clone()
            } else {
                format!("{}└ {}", "  ".repeat(table.depth - 1), table.table)
            };
            let (rows, bytes) = match table.estimated {
                Some((0, _)) => ("0 rows".to_owned(), 0),
                Some((rows, bytes)) => (counted(rows, "row"), bytes),
                None if table.unlinks => ("is unlinked".to_owned(), 0),
                None if table.holds => ("holds".to_owned(), 0),
                None => ("as above".to_owned(), 0),
            };
            vec![
                name,
                rows,
                if bytes == 0 { String::new() } else { size(bytes) },
                if table.via.is_empty() { String::new() } else { format!("by {}", table.via) },
            ]
        });
        writeln!(f)?;
        columns(f, lines, &[1, 2])?;
        if !self.has_one_condition() {
            let own = conditions(root).map(|(name, fact)| format!("{name} {fact}")).join(", ");
            write!(f, "\n    {}", if own.is_empty() { "all rows" } else { &own })?;
        }
        if self.in_full {
            write!(
                f,
                "\n\nEach chunk walks the index {} and runs:\n  {}",
                root.index,
                root.sql.join("\n  ")
            )?;
        }
        Ok(())
    }
}

fn conditions(root: &RootPlan) -> impl Iterator<Item = (&str, String)> {
    let given = [("cutoff", &root.cutoff), ("where", &root.filter)].into_iter();
    given.filter_map(|(name, fact)| Some((name, fact.as_ref()?.replace("\n)", ")"))))
}

fn strategies(f: &mut fmt::Formatter<'_>, outlooks: &[Outlook]) -> fmt::Result {
    if outlooks.is_empty() {
        return Ok(());
    }
    let lines = outlooks.iter().map(|outlook| {
        vec![
            outlook.strategy.name().to_owned(),
            duration(outlook.seconds.ceil()),
            size(outlook.bytes_needed),
            size(outlook.bytes_returned),
            if outlook.is_recommended { "recommended" } else { "" }.to_owned(),
        ]
    });
    writeln!(f)?;
    columns(f, heading(&["strategy", "roughly", "disk needed", "disk returned", ""]).chain(lines), &[1, 2, 3])
}

impl fmt::Display for PlanView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job, plan, .. } = self;
        let (verb, from, to) = match self.action {
            Action::Archive | Action::Backfill => ("archive about", &plan.source, &plan.store),
            Action::Purge => ("delete, with no copy, about", &plan.source, &plan.store),
            Action::Restore => ("restore", &plan.store, &plan.source),
        };
        write!(f, "{job}: {verb} {}", counted(plan.estimated_rows, "row"))?;
        let ends =
            [("from", from.clone()), ("to", to.clone())].into_iter().filter(|(_, end)| !end.is_empty());
        let shared = plan.roots.first().filter(|_| self.has_one_condition()).into_iter().flat_map(conditions);
        let safeguards = self.safeguards.iter().map(|(key, value)| (key.as_str(), value.clone()));
        facts(f, ends.chain(shared).chain(safeguards))?;
        plan.roots.iter().filter(|root| !root.tables.is_empty()).try_for_each(|root| self.root(f, root))?;
        for (title, lines) in [
            ("It first runs", &plan.alterations),
            ("Before any goes by rows", &plan.taken_whole),
            ("Skipped", &plan.skipped),
        ] {
            if !lines.is_empty() {
                write!(f, "\n\n{title}:\n  {}", lines.join("\n  "))?;
            }
        }
        strategies(f, &plan.strategies)?;
        closing(f, plan.ledger_ddl.as_deref(), &plan.findings, self.in_full)
    }
}

/// What every plan ends with.
pub(super) fn closing(
    f: &mut fmt::Formatter<'_>,
    ledger_ddl: Option<&str>,
    findings: &Findings,
    in_full: bool,
) -> fmt::Result {
    match ledger_ddl {
        Some(ddl) if in_full => write!(
            f,
            "\n\nThe first run creates the ledger. A DBA may do that instead, \
             and grant SELECT, INSERT, UPDATE and DELETE on it:\n  {ddl}"
        )?,
        Some(_) => write!(f, "\n\nThe run creates its ledger, one small table, in the source.")?,
        None => {}
    }
    let refusals = if in_full { &findings.refusals[..] } else { &[] };
    for (title, items) in [("Note", &findings.warnings[..]), ("In the way", refusals)] {
        if !items.is_empty() {
            write!(f, "\n\n{title}:\n- {}", items.join("\n- "))?;
        }
    }
    Ok(())
}
