//! The keys of a job on DynamoDB.

use std::collections::BTreeMap;

use drumlin_activities::dynamo::{Options, Strategy};
use drumlin_activities::{AgeLimit, Job, Work};
use toml::Spanned;

use super::connection::Defined;
use super::keys::JobTable;
use super::mistake::{Mistake, read};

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
