//! What a run is confirmed against, and how a job file can come to differ from it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use drumlin_proto::{FaultKind, agree};
use itertools::Itertools;

use crate::backfill::Backfill;
use crate::dynamo;
use crate::job::{AgeLimit, Job, Link, Work};
use crate::sql::Source;

impl Job {
    /// Everything that decides which rows leave and where they go, without secrets.
    pub fn definition(&self) -> Result<BTreeMap<String, String>> {
        let mut parts = vec![
            ("source", self.source_address()?),
            match &self.work {
                Work::Archive { .. } if self.archives_in_place() => ("to", "each shard".to_owned()),
                Work::Archive { .. } => ("to", self.destination()?.address()),
                Work::Backfill(backfill) => backfill.definition(),
                Work::Purge(purge) => ("kind", purge.definition().to_owned()),
            },
            (
                "children",
                self.children.iter().map(|(table, policy)| format!("{table}: {policy:?}")).join(", "),
            ),
            ("links", self.links.iter().map(Link::to_string).sorted().join(", ")),
        ];
        parts.extend(self.archiving.definition());
        parts.push(self.policy.strategy.definition());
        parts.extend(self.policy.dynamo.definition());
        parts.extend(
            self.backfill()
                .ok()
                .and_then(Backfill::fetch)
                .map(|fetch| anyhow::Ok(("api", fetch.address()?)))
                .transpose()?,
        );
        parts.push((
            "params",
            self.param_types.iter().map(|(name, kind)| format!("{name}: {kind:?}")).join(", "),
        ));
        match &self.parts()[..] {
            [only] => parts.extend(only.selection()),
            list => {
                let describe = |part: &Job| {
                    let given = part.selection().into_iter().filter(|(_, value)| !value.is_empty());
                    given.map(|(key, value)| format!("{key} = {value}")).join(", ")
                };
                parts.push(("tables", list.iter().map(describe).join("; ")));
            }
        }
        Ok(parts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key.into(), value))
            .chain(self.fleet_definition())
            .collect())
    }

    /// Fails unless the job is still the one that a run was confirmed with, if it was.
    pub(crate) fn ensure_defined_as(&self, confirmed: &BTreeMap<String, String>) -> Result<()> {
        let changes = differences(confirmed, &self.definition()?);
        if !confirmed.is_empty() && !changes.is_empty() {
            let (job, changes) = (&self.name, changes.join("; "));
            let advice = format!(
                "restart the worker with the right file, or start anew with `drumlin run {job} --restart`, \
                 and use `drumlin schedule apply` if the job has a schedule"
            );
            return Err(FaultKind::Unsafe
                .because(format!("the worker's job file differs from the run: {changes}; {advice}"))
                .into());
        }
        Ok(())
    }

    fn source_address(&self) -> Result<String> {
        match () {
            () if !self.has_source() || self.fleet().is_some() => Ok(String::new()),
            () if self.is_on_dynamodb() => dynamo::address(&self.source),
            () => Ok(Source::resolve(&self.source)?.address),
        }
    }

    fn selection(&self) -> Vec<(&'static str, String)> {
        let mut parts =
            vec![("table", self.table.clone()), ("where", self.filter.clone().unwrap_or_default())];
        if self.all_rows && self.backfill().is_ok() {
            parts.push(("all_rows", "true".to_owned()));
        }
        if let Some(age) = &self.age {
            parts.extend([
                ("age_column", age.column.clone()),
                ("age_unit", age.unit.map(|unit| format!("{unit:?}")).unwrap_or_default()),
                ("add_age_column", age.add.map(|rows| format!("{rows:?}")).unwrap_or_default()),
                ("time_zone", age.zone_name().to_owned()),
                match &age.limit {
                    AgeLimit::OlderThan(span) => ("older_than", format!("{span:#}")),
                    AgeLimit::Before(instant) => ("before", instant.to_string()),
                },
            ]);
        }
        parts
    }
}

/// One line for each part of a definition that has changed.
pub fn differences(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<String> {
    let show = |value: Option<&String>| value.map_or("unset".to_owned(), |value| format!("`{value}`"));
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = keys.into_iter().filter(|key| !agree(key, old, new));
    changed
        .map(|key| format!("{key} was {}, and is now {}", show(old.get(key)), show(new.get(key))))
        .collect()
}
