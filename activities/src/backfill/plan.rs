//! What a backfill would do, and what stands in its way. Changes nothing, and calls no API unless asked for a sample.

use anyhow::{Context, Result};
use drumlin_proto::{Engine, Walk};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::Fill;
use super::filling::Filling;
use super::questioner::Questioner;
use super::sample::Sampled;
use super::set::assignments;
use crate::job::Job;
use crate::sql::{Db, Purpose, Transaction, names};
use crate::steps::conditions::{check_age_unit, check_filter};
use crate::steps::plan::check_source;
use crate::tree::{Findings, check_grants};
use crate::walk::{COUNTED_ROWS, count_rows};

/// For a first guess at a `set`; the run soon shows the real figure.
const GUESSED_ROWS_A_SECOND: f64 = 50_000.0;

#[derive(Default, Serialize)]
pub struct BackfillPlan {
    pub source: String,
    pub table: String,
    pub estimated_rows: u64,
    pub condition: String,
    /// Where the values come from.
    pub fill: String,
    pub index: String,
    pub sql: Vec<String>,
    pub calls: u64,
    pub days: f64,
    /// What the days follow from.
    pub bound: String,
    pub ledger_ddl: Option<String>,
    #[serde(flatten)]
    pub findings: Findings,
    pub sample: Vec<Sampled>,
}

/// `afresh` plans a run that ignores what an earlier one left unfinished.
pub async fn plan_backfill(job: &Job, as_of: Timestamp, sample: u64, afresh: bool) -> Result<BackfillPlan> {
    let (filling, mut db) = Filling::open(job, as_of).await?;
    let mut plan = filling.plan(&mut db, afresh).await?;
    if sample > 0 && plan.findings.refusals.is_empty() {
        plan.sample = filling.sample(&mut db, sample).await?;
    }
    Ok(plan)
}

impl Filling<'_> {
    pub(super) async fn plan(&self, db: &mut Db, afresh: bool) -> Result<BackfillPlan> {
        let (table, target) = (&self.facts.table, &self.target);
        let mut plan = BackfillPlan {
            source: db.source.address.clone(),
            table: table.label.clone(),
            condition: target.selection.matches.replace("\n)", ")"),
            fill: self.backfill.definition().1,
            index: format!("{} ({})", table.key_index, table.key.join(", ")),
            sql: self.add_column_statements(),
            ..BackfillPlan::default()
        };
        let has_ledger = check_source(db, &self.ledger, &mut plan.findings).await?;
        plan.ledger_ddl = (!has_ledger).then(|| self.ledger.ddl());
        db.begin(Transaction::Snapshot).await?;
        self.check(db, &mut plan.findings).await?;
        if plan.findings.refusals.is_empty() {
            plan.estimated_rows = self.estimate(db).await?;
            if has_ledger {
                self.note_earlier_run(db, &mut plan, afresh).await?;
            }
        }
        db.commit().await?;

        let rows_a_second = match &self.backfill.fill {
            Fill::Set(expressions) => {
                plan.sql.push(
                    self.update(
                        &assignments(expressions),
                        &format!("<a range of keys> AND {}", plan.condition),
                        None,
                    )
                    .replace("\n)", ")"),
                );
                plan.bound = format!("the database, guessed at {GUESSED_ROWS_A_SECOND} rows a second");
                GUESSED_ROWS_A_SECOND
            }
            Fill::Fetch(fetch) => {
                Questioner::new(self)?;
                plan.calls = plan.estimated_rows.div_ceil(fetch.rows_a_call() as u64);
                plan.bound = format!("the rate of `{}`, {}", fetch.api.connection.name, fetch.api.rate);
                fetch.api.rate.a_second() * fetch.rows_a_call() as f64
            }
        };
        plan.days = plan.estimated_rows as f64 / rows_a_second / 86_400.0;
        Ok(plan)
    }

    async fn check(&self, db: &mut Db, findings: &mut Findings) -> Result<()> {
        let (table, label) = (&self.facts.table, &self.facts.table.label);
        let purpose =
            if self.missing_columns().next().is_some() { Purpose::AddColumn } else { Purpose::Backfill };
        check_grants(db, &[(table.name(), purpose)], findings).await?;
        findings.refusals.extend(self.facts.refusals.iter().map(|refusal| format!("{label}: {refusal}")));
        if table.key.is_empty() {
            findings.refusals.push(format!("{label} has no primary key and no unique index on NOT NULL columns, so an updated row could be met twice; add one"));
        }
        for name in table.key.iter().filter(|name| table.column(name).is_some_and(|column| column.nullable)) {
            let (from, column) = (db.dialect.rows_of(table), db.dialect.quote(name));
            if db.number(&format!("SELECT 1 FROM {from} WHERE {column} IS NULL LIMIT 1")).await? == 1 {
                findings
                    .refusals
                    .push(format!("some rows of {label} have NULL in the key's {name}; give them a value"));
            }
        }
        if !self.facts.heirs.is_empty() {
            findings.warnings.push(format!(
                "only the rows of {label} itself are filled; give each table that inherits from it a job"
            ));
        }
        for column in
            self.targets.iter().filter(|column| column.generated || table.key.contains(&column.name))
        {
            findings.refusals.push(format!(
                "{label}.{} is generated or part of the key, which a backfill must not change",
                column.name
            ));
        }
        for (name, sql_type) in self.missing_columns() {
            findings.refusals.extend(
                db.dialect
                    .rewrites_table(db, sql_type)
                    .await?
                    .then(|| format!("adding {name} as {sql_type} could rewrite {label}; give a plain type")),
            );
        }
        if let (Fill::Set(expressions), Engine::Mysql) = (&self.backfill.fill, db.dialect.engine()) {
            for [(earlier, _), (later, _)] in
                expressions.iter().array_combinations().filter(|[(earlier, _), (_, sql)]| names(sql, earlier))
            {
                findings.refusals.push(format!(
                    "MySQL would compute {later} from the new {earlier}, not the old; fill them in two jobs"
                ));
            }
        }
        if self.backfill.fetch().is_some() && !self.filling_unmatches() {
            findings.warnings.push("the answers replace the values that these rows have; to keep those, add `… IS NULL` to `where`".into());
        }
        let triggers = self.facts.update_triggers.iter();
        findings
            .warnings
            .extend(triggers.map(|trigger| format!("each update of {label} sets off `{trigger}`")));
        Ok(())
    }

    /// The table as it will be once its columns have been added, under its alias.
    pub(super) fn table_to_be(&self) -> String {
        let (dialect, alias) = (self.target.dialect, &self.target.selection.alias);
        let added = self
            .missing_columns()
            .map(|(name, sql_type)| format!(", {} AS {}", dialect.null_of(sql_type), dialect.quote(name)))
            .join("");
        if added.is_empty() {
            return dialect.aliased(&self.facts.table, alias);
        }
        let columns = self.facts.table.columns.iter().map(|column| dialect.quote(&column.name)).join(", ");
        format!(
            "(SELECT {columns}{added} FROM {}) AS {}",
            dialect.rows_of(&self.facts.table),
            dialect.quote(alias)
        )
    }

    /// Tries the job's SQL, too.
    async fn estimate(&self, db: &mut Db) -> Result<u64> {
        let from = self.table_to_be();
        check_filter(db, self.job, &self.facts.table, &from).await?;
        if let Fill::Set(expressions) = &self.backfill.fill {
            for (column, sql) in expressions {
                // Bare and in brackets, as with `where`.
                let tried = db.records(&format!("SELECT {sql}\n, ({sql}\n) FROM {from} WHERE 1 = 0")).await;
                tried.with_context(|| format!("the job's SQL for `{column}` is wrong"))?;
            }
        }
        check_age_unit(db, &self.target).await?;
        let rows = count_rows(db, &self.facts).await?;
        let needs_new_column =
            self.missing_columns().any(|(name, _)| names(&self.target.selection.matches, name));
        Ok(if needs_new_column && rows < COUNTED_ROWS {
            db.number(&format!("SELECT count(*) FROM {from} WHERE {}", self.target.selection.matches)).await?
        } else if needs_new_column {
            rows
        } else {
            (rows as f64 * self.target.share_leaving(db, rows).await?).round() as u64
        })
    }

    async fn note_earlier_run(&self, db: &mut Db, plan: &mut BackfillPlan, afresh: bool) -> Result<()> {
        let walk: Walk = self.ledger.peek(db).await?;
        let (taken, warnings) = (walk.taken_in_all, &mut plan.findings.warnings);
        if !afresh && self.goes_on_with(db, &walk).await? {
            warnings.push(format!("this goes on after the {taken} rows that were dealt with before; --restart would start from the first row"));
            if self.written(db, &walk).await?.still_matches {
                plan.estimated_rows = plan.estimated_rows.saturating_sub(taken);
            }
        } else if taken > 0 && self.backfill.builds_on_itself() {
            let risk = format!("filled {taken} rows, which a run from the first row may change again");
            match walk.is_closed || afresh {
                true => warnings.push(format!("an earlier run {risk}")),
                false => plan.findings.refusals.push(format!(
                    "the job has changed since an unfinished run {risk}; change it back, or use --restart"
                )),
            }
        }
        Ok(())
    }
}
