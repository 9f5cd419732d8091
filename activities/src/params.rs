//! The values that one run gives for each `:name` in its job's `where`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use drumlin_proto::FaultKind;
use itertools::Itertools;

use crate::job::{Job, Work};
use crate::sql::{Dialect, replace_parameters};

pub type Params = BTreeMap<String, String>;

/// Names and values together. They go into the workflow id, which Temporal limits.
const MOST_BYTES: usize = 300;
const AMBIGUOUS: &str =
    "a `where` with parameters cannot hold $, #, a nested comment, or a backslash before a quote";

impl Job {
    /// Fails if the SQL does not show plainly which they are.
    pub fn parameters(&self) -> Result<BTreeSet<String>, &'static str> {
        let mut names = BTreeSet::new();
        for filter in self.parts().into_iter().filter_map(|part| part.filter) {
            let note = |name: &str| names.replace(name.to_owned()).unwrap_or_default();
            replace_parameters(&filter, note).ok_or(AMBIGUOUS)?;
        }
        match self.work {
            Work::Backfill(_) if !names.is_empty() => Err("a backfill takes no parameters"),
            _ => Ok(names),
        }
    }

    /// Fails unless these are exactly the job's parameters. A function is given any.
    pub fn with_params(&self, params: Params) -> Result<Self> {
        let wanted = self.parameters().map_err(|message| FaultKind::Usage.because(message))?;
        let unknown = params.keys().find(|name| !wanted.contains(*name) && self.function().is_none());
        let mistake = if let Some(name) = unknown {
            let known = if wanted.is_empty() { "none".to_owned() } else { wanted.iter().join(", ") };
            format!("has no parameter `{name}` (it has: {known})")
        } else if let Some(name) = wanted.iter().find(|name| params.get(*name).is_none_or(String::is_empty)) {
            format!("needs a value for `:{name}`; give it as --param {name}=VALUE")
        } else if params.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MOST_BYTES {
            format!("was given over {MOST_BYTES} bytes of parameters")
        } else if params.values().any(|value| value.contains(char::is_control)) {
            "was given a parameter with a control character".to_owned()
        } else {
            return Ok(Self { params, ..self.clone() });
        };
        Err(FaultKind::Input.because(format!("job `{}` {mistake}", self.name)).into())
    }

    /// The job's `where`, with each parameter as a literal.
    pub(crate) fn bound_filter(&self, dialect: &dyn Dialect) -> Result<Option<String>> {
        let literal =
            |name: &str| self.params.get(name).map_or(format!(":{name}"), |value| dialect.text(value));
        self.filter.as_ref().map(|filter| replace_parameters(filter, literal).context(AMBIGUOUS)).transpose()
    }
}
