//! What a run on DynamoDB would do and cost, and what stands in its way. Changes nothing.

use anyhow::{Context, Result};
use aws_sdk_dynamodb::types::{MultiRegionConsistency, TableClass};
use drumlin_proto::{Action, Phase, Scope, Tuning};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::keys::KeyFiles;
use super::price::{Comparison, Prices, READ_BYTES, WRITE_BYTES};
use super::sample::{Sample, sample};
use super::scan::lock;
use super::session::Session;
use super::step::Step;
use super::{Strategy, archive, client, twin};
use crate::archiving::Destination;
use crate::fault::nearest;
use crate::job::Job;
use crate::sql::Facts;
use crate::steps::choice::Choice;
use crate::tree::Findings;

#[derive(Default, Serialize)]
pub struct DynamoPlan {
    /// The table's ARN.
    pub table: String,
    pub store: String,
    pub strategy: &'static str,
    pub cutoff: Option<String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    pub is_on_demand: bool,
    pub read_capacity: f64,
    pub write_capacity: f64,
    /// The items that the run deletes, gives a TTL, copies or restores.
    pub estimated_rows: u64,
    pub estimated_dollars: f64,
    /// A restore has neither.
    pub sample: Option<Sample>,
    pub comparison: Option<Comparison>,
    #[serde(flatten)]
    pub findings: Findings,
}

pub async fn plan(job: &Job, action: Action, as_of: Timestamp, scope: &Scope) -> Result<DynamoPlan> {
    make(&Session::open(job, as_of, Tuning::default()).await?, action, scope).await
}

/// The first step of a run.
pub(super) async fn begin(step: &Step<'_>) -> Result<()> {
    let (session, run) = (&step.session, &step.attempt.run);
    let plan = make(session, run.action(), &run.scope.clone().unwrap_or_default()).await?;
    plan.findings.ensure_safe()?;
    let (phase, sequence) = match (run.action(), session.job.policy.dynamo.strategy) {
        (Action::Restore, _) => (Phase::Restore, 0),
        (Action::Archive, _) => (Phase::Archive, archive::sequence(&session.job.archive().await?).await?),
        (_, Strategy::Rows) => (Phase::Delete, 0),
        (_, Strategy::Ttl) if session.table.ttl_attribute(&session.client).await?.is_some() => {
            (Phase::SetTtl, 0)
        }
        (_, Strategy::Ttl) => (Phase::Survey, 0),
        (_, Strategy::Swap) if twin::find(session).await?.is_some_and(|new| new.is_handed_over) => {
            (Phase::CheckFromOld, 0)
        }
        (_, Strategy::Swap) => (Phase::Create, 0),
    };
    let mut sweep = lock(&step.sweep);
    (sweep.first_phase, sweep.sequence, sweep.estimated_rows) = (phase.into(), sequence, plan.estimated_rows);
    sweep.cost.get_or_insert_default().estimated_dollars = plan.estimated_dollars;
    Ok(())
}

async fn make(session: &Session<'_>, action: Action, scope: &Scope) -> Result<DynamoPlan> {
    let (job, table) = (session.job, &session.table);
    let mut plan = DynamoPlan {
        table: table.arn().to_owned(),
        strategy: job.policy.dynamo.strategy.name(),
        is_on_demand: table.is_on_demand(),
        read_capacity: session.reads.cap,
        write_capacity: session.writes.cap,
        findings: check(session, action).await?,
        ..DynamoPlan::default()
    };
    if action != Action::Purge {
        plan.store = job.archive().await?.store.location();
    }
    if action == Action::Restore {
        plan.add_restore(session, scope).await?;
    } else {
        plan.add_sample(session, action).await?;
    }
    plan.findings
        .warnings
        .extend(under_threshold(session, action).map(|why| format!("a new run does nothing: {why}")));
    if let Some(budget) = job.policy.dynamo.budget.filter(|budget| plan.estimated_dollars > *budget) {
        plan.findings
            .warnings
            .push(format!("the run will wait for approval once it has spent its `budget`, ${budget}"));
    }
    let is_standard = table.described.table_class_summary().and_then(|it| it.table_class())
        != Some(&TableClass::StandardInfrequentAccess);
    if job.policy.dynamo.prices == Prices::default()
        && !(is_standard && client::region(&job.source)? == "us-east-1")
    {
        plan.findings.warnings.push(
            "this table's region or class has other prices; give them as the connection's `prices`".into(),
        );
    }
    Ok(plan)
}

impl DynamoPlan {
    async fn add_restore(&mut self, session: &Session<'_>, scope: &Scope) -> Result<()> {
        let sizes = Choice::new(session.job, scope)?.estimate(&session.job.archive().await?).await?;
        let (rows, bytes) = sizes.values().fold((0, 0), |all, (rows, bytes)| (all.0 + rows, all.1 + bytes));
        let units = (bytes as f64 / rows.max(1) as f64 / WRITE_BYTES).ceil()
            * (1 + session.table.indexes().count()) as f64;
        self.estimated_rows = rows;
        self.estimated_dollars =
            session.job.policy.dynamo.prices.of(0.0, rows as f64 * units, self.is_on_demand);
        self.findings.warnings.extend((rows == 0).then(|| "the archive has no such items".to_owned()));
        if let Some(attribute) = session.table.ttl_attribute(&session.client).await? {
            self.findings.warnings.push(format!(
                "TTL is on, so items whose `{attribute}` has passed stay in the archive, and the others expire in their time"
            ));
        }
        Ok(())
    }

    async fn add_sample(&mut self, session: &Session<'_>, action: Action) -> Result<()> {
        let (job, options, selection) = (session.job, &session.job.policy.dynamo, &session.selection);
        let (sample, contents) = sample(session).await?;
        let share = match options.strategy {
            Strategy::Rows => contents.expired,
            Strategy::Ttl => contents.dated,
            Strategy::Swap => 1.0 - contents.expired,
        };
        let comparison = contents.clone().compare(options.prices, self.read_capacity, self.write_capacity);
        let own = comparison
            .outlooks
            .iter()
            .find(|outlook| outlook.strategy == self.strategy)
            .context("a known strategy")?;
        let (mut rows, mut reads, mut writes) = (contents.items * share, own.read_units, own.write_units);
        if let Some(path) = &options.keys_from {
            let listed = KeyFiles::open(path, &session.table)?.estimate()?;
            let taken = listed.min(rows);
            (reads, writes) =
                (listed * (contents.item_bytes / READ_BYTES).ceil() / 2.0, writes * taken / rows.max(1.0));
            rows = taken;
        } else if let Some(name) = &options.keys_from_index {
            let scanned =
                session.table.indexes().zip(&contents.indexes).find(|(index, _)| index.name == name);
            reads = scanned.map_or(reads, |(_, index)| {
                contents.items * index.share * index.entry_bytes / READ_BYTES / 2.0
            });
        } else if action == Action::Archive {
            // It scans consistently, and reads each item again before its delete.
            reads = 2.0 * reads + rows * (contents.item_bytes / READ_BYTES).ceil();
        } else if options.strategy == Strategy::Ttl {
            // It looks for surprises first.
            reads *= 3.0;
        }
        self.estimated_rows = rows.round() as u64;
        self.estimated_dollars = sample.dollars + options.prices.of(reads, writes, self.is_on_demand);

        let (Findings { refusals, warnings }, age) =
            (&mut self.findings, selection.age_name().unwrap_or_default());
        let of_sample = |count| format!("{count} of the {} items sampled", sample.items);
        if sample.numbers > 0 && job.age.as_ref().is_some_and(|age| age.unit.is_none()) {
            refusals.push(format!(
                "`{age}` holds numbers; say what they count: age_unit = \"seconds\" or \"milliseconds\""
            ));
        } else if sample.undated > 0 {
            warnings
                .push(format!("{} have no time in `{age}`, and such items stay", of_sample(sample.undated)));
        }
        if sample.unversioned > 0 {
            warnings.push(format!(
                "{} lack the `version_attribute`, and such items stay",
                of_sample(sample.unversioned)
            ));
        }
        (self.cutoff, self.filter) = (selection.cutoff(), job.filter.clone());
        (self.sample, self.comparison) = (Some(sample), Some(comparison));
        Ok(())
    }
}

/// Why a run that starts now leaves the table alone, by DynamoDB's own counts.
pub(super) fn under_threshold(session: &Session<'_>, action: Action) -> Option<String> {
    let table = &session.table.described;
    let global = table.global_secondary_indexes().iter().map(|index| index.index_size_bytes);
    let local = table.local_secondary_indexes().iter().map(|index| index.index_size_bytes);
    let mut facts = Facts {
        rows: table.item_count.unwrap_or(0) as u64,
        bytes: global.chain(local).chain([table.table_size_bytes]).flatten().sum::<i64>() as u64,
        ..Facts::default()
    };
    facts.table.label = session.table.name.clone();
    session.job.policy.under_threshold(&facts).filter(|_| action != Action::Restore)
}

/// The checks that read no item. Each spell of work repeats them.
pub(super) async fn check(session: &Session<'_>, action: Action) -> Result<Findings> {
    let (job, table, options) = (session.job, &session.table, &session.job.policy.dynamo);
    let mut findings = Findings::default();
    if action != Action::Purge {
        if !matches!(job.destination()?, Destination::Store(_)) {
            return Err(job
                .to()?
                .wrong("is not S3 or a folder, which is where DynamoDB's items are archived")
                .into());
        }
        let archive = job.archive().await?;
        if let Some(owner) = archive.source().await.context(format!("connection `{}`", job.to()?.name))? {
            findings.refuse_if_unsafe(archive::check_owner(session, &archive, &owner))?;
        }
    }
    if options.strategy == Strategy::Swap {
        findings.refuse_if_unsafe(twin::find(session).await.map(drop))?;
        findings.warnings.push("auto scaling, alarms, policies, backups and stream consumers are not carried over to the new table".into());
        findings.refusals.extend(
            (!table.described.vector_indexes().is_empty())
                .then(|| "a swap cannot copy a vector index".to_owned()),
        );
    }
    if !table.described.replicas().is_empty()
        && table.described.multi_region_consistency != Some(MultiRegionConsistency::Strong)
    {
        findings.refusals.push(format!(
            "{} is a global table, where no condition sees a write that another region has just taken",
            table.name
        ));
    }
    if let Some(name) =
        options.version_attribute.as_ref().filter(|name| table.key_names().contains(&name.as_str()))
    {
        findings.refusals.push(format!("`{name}` is in the table's key, so no write changes it; name another `version_attribute`, or say `immutable = true`"));
    }
    if let Some(name) = &options.keys_from_index {
        match (table.indexes().find(|index| index.name == name), session.selection.age_name()) {
            (None, _) => findings.refusals.push(format!(
                "{} has no index `{name}`{}",
                table.name,
                nearest(name, table.indexes().map(|index| index.name))
            )),
            (Some(index), Some(age)) if !index.projects(table, age) => {
                findings.refusals.push(format!(
                    "the index {name} does not project `{age}`; use another, or leave out `keys_from_index`"
                ));
            }
            _ => findings.warnings.push(format!("only items that are in the index {name} are deleted")),
        }
    }
    if options.strategy == Strategy::Ttl {
        let attribute = &options.ttl_attribute;
        if let Some(other) = table.ttl_attribute(&session.client).await?.filter(|other| other != attribute) {
            findings
                .refusals
                .push(format!("TTL is already on for `{other}`, and a table has only one such attribute"));
        }
        if session.attributes(&[]).contains(attribute) {
            findings.refusals.push(format!("`{attribute}` is the table's key or the job's age, so TTL would delete every item; name a new attribute"));
        }
        findings.warnings.push(format!("the application must write `{attribute}` whenever it writes an item's age, or the item expires by its old one"));
        let unmatched = format!(
            "the application must remove `{attribute}` from an item that stops matching `where`, or it still expires"
        );
        findings.warnings.extend(session.job.filter.as_ref().map(|_| unmatched));
    }
    Ok(findings)
}
