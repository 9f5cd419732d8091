//! The keys of a job on DynamoDB.

use std::collections::BTreeMap;

use drumlin_activities::dynamo::{Options, Strategy};
use drumlin_activities::{AgeLimit, Job, Work};
use toml::Spanned;

use super::job::{JobTable, Kind};
use super::policy::read;
use super::{Defined, Mistake};

impl JobTable {
    pub fn dynamo(&self, source: Option<&Defined>) -> Result<Options, Mistake> {
        let text = |key: &Option<String>| key.as_ref().map(|text| text.trim().to_owned());
        let budget = self
            .budget
            .as_ref()
            .map(|budget| Spanned::new(budget.span(), super::times::text(budget.get_ref())));
        Ok(Options {
            strategy: self.strategy.unwrap_or_default(),
            ttl_attribute: text(&self.ttl_attribute).unwrap_or_default(),
            to_table: text(&self.to_table).unwrap_or_default(),
            version_attribute: text(&self.version_attribute),
            keys_from_index: text(&self.keys_from_index),
            keys_from: self
                .keys_from
                .as_ref()
                .zip(source)
                .map(|(path, source)| source.connection.base.join(path)),
            names: unmarked(&self.names, '#'),
            values: unmarked(&self.values, ':'),
            read_capacity: self.read_capacity.map(u32::from),
            write_capacity: self.write_capacity.map(u32::from),
            budget: read(&budget, dollars)?,
            prices: source.and_then(|source| source.table.prices).unwrap_or_default(),
        })
    }

    /// Each key that depends on whether the source is DynamoDB: whether it is given, and whether this job takes it.
    pub fn keys_by_source(&self, is_dynamo: bool) -> Vec<(&'static str, bool, bool)> {
        let strategy = self.strategy.unwrap_or_default();
        let (is_archive, is_swap) = (is_dynamo && self.kind == Kind::Archive, strategy == Strategy::Swap);
        let purges = |by| is_dynamo && self.kind == Kind::Purge && strategy == by;
        vec![
            ("strategy = \"ttl\"", strategy == Strategy::Ttl, purges(Strategy::Ttl)),
            ("strategy = \"swap\"", is_swap, purges(Strategy::Swap)),
            ("ttl_attribute", self.ttl_attribute.is_some(), purges(Strategy::Ttl)),
            ("to_table", self.to_table.is_some(), purges(Strategy::Swap)),
            ("keys_from", self.keys_from.is_some(), purges(Strategy::Rows)),
            ("keys_from_index", self.keys_from_index.is_some(), purges(Strategy::Rows)),
            ("version_attribute", self.version_attribute.is_some(), is_archive),
            ("immutable", self.immutable, is_archive),
            ("names", !self.names.is_empty(), is_dynamo),
            ("values", !self.values.is_empty(), is_dynamo),
            ("read_capacity", self.read_capacity.is_some(), is_dynamo),
            ("write_capacity", self.write_capacity.is_some(), is_dynamo),
            ("budget", self.budget.is_some(), is_dynamo),
            // Runs with other values go side by side, and would share an archive or a table's settings.
            ("params", !self.params.is_empty(), !is_dynamo || purges(Strategy::Rows)),
            ("schedule", self.schedule.is_some(), !is_swap),
            ("max_rows", self.max_rows.is_some(), !is_swap),
            ("approval", self.approval, !is_swap),
            ("health_query", self.health_query.is_some(), !is_dynamo),
            ("chunk_time", self.chunk_time.is_some(), !is_dynamo),
        ]
    }

    pub fn has_dynamo_keys(&self) -> bool {
        let mut keys = self.keys_by_source(false).into_iter().zip(self.keys_by_source(true));
        keys.any(|((_, is_given, by_sql), (.., by_dynamo))| is_given && by_dynamo && !by_sql)
    }

    /// What a job on DynamoDB lacks.
    pub fn check_dynamo(&self, job: &Job) -> Result<(), String> {
        let options = &job.policy.dynamo;
        let has_period = job.age.as_ref().is_some_and(|age| matches!(age.limit, AgeLimit::OlderThan(_)));
        let mistake = match (&job.work, options.strategy) {
            (Work::Backfill(_), _) => "is a backfill, which needs a SQL source",
            (Work::Archive { .. }, _) if options.version_attribute.is_some() == self.immutable => {
                "needs either a `version_attribute` that every write changes, or `immutable = true`, \
                 since no condition in DynamoDB sees an added attribute"
            }
            (_, Strategy::Ttl) if options.ttl_attribute.is_empty() || !has_period => {
                "needs a `ttl_attribute`, and an `age_column` with `older_than`"
            }
            (_, Strategy::Swap) if options.to_table.is_empty() || options.to_table == job.table => {
                "needs a `to_table`, the name of the new table"
            }
            _ if options.keys_from.is_some() && options.keys_from_index.is_some() => {
                "has both `keys_from` and `keys_from_index`; keep one"
            }
            _ => return job.check_condition(),
        };
        Err(format!("job `{}` {mistake}", job.name))
    }
}

/// A placeholder may be written with its mark or without.
fn unmarked<T: Clone>(written: &BTreeMap<String, T>, mark: char) -> BTreeMap<String, T> {
    written.iter().map(|(name, value)| (name.trim_start_matches(mark).to_owned(), value.clone())).collect()
}

fn dollars(text: &str) -> Result<f64, String> {
    let dollars = text
        .trim_start_matches('$')
        .parse()
        .ok()
        .filter(|dollars: &f64| *dollars > 0.0 && dollars.is_finite());
    dollars.ok_or(format!("`{text}` is no budget; write a number of dollars, such as 500"))
}
