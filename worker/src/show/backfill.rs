use std::fmt;

use drumlin_activities::{BackfillPlan, Rejects};
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::plan::closing;
use super::table::{columns, counts, facts};
use super::units::{counted, duration};

#[derive(Serialize)]
pub struct BackfillPlanView<'a> {
    pub job: &'a str,
    #[serde(flatten)]
    pub plan: &'a BackfillPlan,
    /// Before a run, refusals come as its error.
    #[serde(skip)]
    pub in_full: bool,
}

impl fmt::Display for BackfillPlanView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job, plan, in_full } = self;
        write!(f, "{job}: fill about {} of {}", counted(plan.estimated_rows, "row"), plan.table)?;
        let time = match plan.days {
            days @ 2.0.. => format!("{days:.1} days"),
            days => duration(days * 86_400.0),
        };
        let calls = (plan.calls > 0).then(|| ("calls", HumanCount(plan.calls).to_string()));
        let always = [
            ("in", plan.source.clone()),
            ("where", plan.condition.clone()),
            ("with", plan.fill.clone()),
            ("index", plan.index.clone()),
        ];
        facts(
            f,
            always.into_iter().chain(calls).chain([("time", format!("{time}, bound by {}", plan.bound))]),
        )?;
        if !plan.sql.is_empty() {
            write!(f, "\n\nIt runs:\n  {}", plan.sql.join("\n  "))?;
        }
        if !plan.sample.is_empty() {
            write!(f, "\n\nA sample, which was not written:")?;
            let lines = plan.sample.iter().map(|row| {
                let values =
                    row.values.iter().map(|(column, value)| format!("{column} = {value}")).join(", ");
                vec![
                    row.key.join(", "),
                    row.reject.as_ref().map_or(values, |reason| format!("rejected: {reason}")),
                ]
            });
            columns(f, lines, &[])?;
        }
        closing(f, plan.ledger_ddl.as_deref(), &plan.findings, *in_full)
    }
}

#[derive(Serialize)]
pub struct RejectsView<'a> {
    pub job: &'a str,
    #[serde(flatten)]
    pub rejects: &'a Rejects,
}

impl fmt::Display for RejectsView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job, rejects: Rejects { total, reasons, rejects } } = self;
        write!(f, "{job}: {}", counted(*total, "rejected row"))?;
        counts(f, reasons)?;
        if !rejects.is_empty() {
            write!(f, "\n\n{} of them, by key:", rejects.len())?;
            columns(f, rejects.iter().map(|row| vec![row.key.join(", "), row.reason.clone()]), &[])?;
            write!(f, "\n\nTo try them again: drumlin rejects {job} --retry")?;
        }
        Ok(())
    }
}
