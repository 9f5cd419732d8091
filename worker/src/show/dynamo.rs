//! A plan for a DynamoDB table, and the prices of the ways to clean it.

use std::fmt;

use drumlin_activities::Job;
use drumlin_activities::dynamo::{Bill, Comparison, DynamoPlan, Outlook, Prices, Strategy};
use drumlin_proto::Action;
use indicatif::HumanCount;
use serde::Serialize;

use super::plan::closing;
use super::table::{columns, facts, heading};
use super::units::{count, dollars, duration};

fn capacity(reads: f64, writes: f64) -> String {
    let units = |units: f64| if units < 10.0 { units.to_string() } else { count(units).to_string() };
    format!("{} read and {} write units a second", units(reads), units(writes))
}

pub struct ComparisonView<'a>(pub &'a Comparison);

impl ComparisonView<'_> {
    fn table(
        &self,
        f: &mut fmt::Formatter<'_>,
        title: &str,
        bill: impl Fn(&Outlook) -> &Bill,
    ) -> fmt::Result {
        let line = |outlook: &Outlook| {
            let Bill { reads, writes, guards, up_front, at_6_months, at_3_years, break_even_months } =
                *bill(outlook);
            let costs =
                [reads, writes, guards, up_front, outlook.monthly, at_6_months, at_3_years].map(dollars);
            let times = match (outlook.strategy, break_even_months) {
                ("nothing", _) => Default::default(),
                (_, months) => [
                    months.map_or("never".to_owned(), |months| format!("{months:.1} months")),
                    duration(outlook.seconds.min(1e12).trunc()),
                ],
            };
            [outlook.strategy.to_owned()].into_iter().chain(costs).chain(times).collect()
        };
        let titles = [
            title,
            "reads",
            "writes",
            "guards",
            "up front",
            "then a month",
            "6 months",
            "3 years",
            "pays off in",
            "takes",
        ];
        writeln!(f)?;
        columns(f, heading(&titles).chain(self.0.outlooks.iter().map(line)), &Vec::from_iter(1..10))
    }
}

impl fmt::Display for ComparisonView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Comparison { contents, prices, read_capacity, write_capacity, .. } = self.0;
        let (items, bytes, percent) =
            (count(contents.items), count(contents.item_bytes), contents.expired * 100.0);
        write!(f, "{items} items of {bytes} bytes, of which {percent:.1}% can go")?;
        match contents.indexes.len() {
            0 => {}
            1 => write!(f, ", with 1 index")?,
            indexes => write!(f, ", with {indexes} indexes")?,
        }
        write!(f, "; point-in-time recovery is {}.", if contents.has_recovery { "on" } else { "off" })?;
        self.table(f, "provisioned", |outlook| &outlook.provisioned)?;
        self.table(f, "on demand", |outlook| &outlook.on_demand)?;
        let prices = if *prices == Prices::default() { Prices::DEFAULTS } else { "the prices given" };
        write!(f, "\n\nAt {}, and {prices}.", capacity(*read_capacity, *write_capacity))?;
        write!(f, "\nGuards are what a swap's transactions add, so that it brings back no deleted item.")
    }
}

#[derive(Serialize)]
pub struct DynamoPlanView<'a> {
    #[serde(serialize_with = "name")]
    pub job: &'a Job,
    #[serde(flatten)]
    pub plan: &'a DynamoPlan,
    #[serde(skip)]
    pub action: Action,
    /// Before a run, the comparison is left out and refusals come as its error.
    #[serde(skip)]
    pub in_full: bool,
}

fn name<S: serde::Serializer>(job: &Job, out: S) -> Result<S::Ok, S::Error> {
    job.name.serialize(out)
}

impl fmt::Display for DynamoPlanView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { job, plan, .. }, options) = (self, &self.job.policy.dynamo);
        let items = format!("about {} items", HumanCount(plan.estimated_rows));
        let work = match (self.action, options.strategy) {
            (Action::Restore, _) => format!("restore {items}"),
            (Action::Archive, _) => format!("archive {items}"),
            (_, Strategy::Rows) => format!("delete, with no copy, {items}"),
            (_, Strategy::Ttl) => format!("turn TTL on, and set `{}` on {items}", options.ttl_attribute),
            (_, Strategy::Swap) => {
                format!("copy {items} that stay to {}, and later delete the old table", options.to_table)
            }
        };
        write!(f, "{}: {work}", job.name)?;
        let sampled = plan.sample.as_ref().zip(plan.comparison.as_ref()).map(|(sample, comparison)| {
            let (percent, error) = (comparison.contents.expired * 100.0, sample.error * 100.0);
            let (items, units, cost) =
                (HumanCount(sample.items), count(sample.read_units), dollars(sample.dollars));
            format!(
                "{percent:.1}% ± {error:.1} can go, by {items} items that took {units} read units ({cost})"
            )
        });
        let billing = if plan.is_on_demand { "on demand" } else { "provisioned" };
        let known = [
            ("table", Some(plan.table.clone())),
            ("archive", Some(plan.store.clone()).filter(|store| !store.is_empty())),
            (
                "keys",
                options
                    .keys_from
                    .as_ref()
                    .map(|path| path.display().to_string())
                    .or(options.keys_from_index.clone()),
            ),
            ("cutoff", plan.cutoff.clone()),
            ("where", plan.filter.clone()),
            ("sample", sampled),
            ("cap", Some(capacity(plan.read_capacity, plan.write_capacity))),
            ("cost", Some(format!("{}, {billing}", dollars(plan.estimated_dollars)))),
        ];
        facts(f, known.into_iter().filter_map(|(name, fact)| Some((name, fact?))))?;
        if let Some(comparison) = plan.comparison.as_ref().filter(|_| self.in_full) {
            write!(f, "\n\n{}", ComparisonView(comparison))?;
        }
        closing(f, None, &plan.findings, self.in_full)
    }
}
