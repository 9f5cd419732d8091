//! The values that one run gives for each `:name` in its job's `where`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use drumlin_proto::{Engine, FaultKind, Table};
use itertools::Itertools;
use jiff::civil::DateTime;
use serde::Deserialize;

use crate::job::{Job, Work};
use crate::sql::{Dialect, compared_column, replace_parameters};

pub type Params = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ParamType {
    Integer,
    Number,
    /// `2025-01-31` or `2025-01-31 18:00:00`.
    Time,
    Text,
}

/// Names and values together. They go into the workflow id, which Temporal limits.
const MOST_BYTES: usize = 300;
const AMBIGUOUS: &str =
    "a `where` with parameters cannot hold $, #, a nested comment, or a backslash before a quote";

impl Job {
    /// Fails if the SQL does not show plainly which they are.
    pub fn parameters(&self) -> Result<BTreeSet<String>, &'static str> {
        let mut names = BTreeSet::new();
        // In a condition expression, `:name` is one of the job's `values` unless `params` gives its type.
        if self.is_on_dynamodb() || !self.policy.dynamo.values.is_empty() {
            return Ok(self.param_types.keys().cloned().collect());
        }
        for filter in self.parts().into_iter().filter_map(|part| part.filter) {
            let note = |name: &str, _: &str| names.replace(name.to_owned()).unwrap_or_default();
            replace_parameters(&filter, note).ok_or(AMBIGUOUS)?;
        }
        match self.work {
            Work::Backfill(_) if !names.is_empty() => Err("a backfill takes no parameters"),
            _ if self.param_types.keys().any(|name| !names.contains(name)) => {
                Err("`params` gives the type of a name that no `where` has")
            }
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

    /// The job's `where`, with each parameter as a literal of its type.
    pub(crate) fn bound_filter(&self, dialect: &dyn Dialect, root: &Table) -> Result<Option<String>> {
        let (Some(filter), mut mistake) = (&self.filter, None) else { return Ok(None) };
        let bound = replace_parameters(filter, |name, before| {
            let Some(value) = self.params.get(name) else { return format!(":{name}") };
            let kind = self.param_types.get(name).copied().or_else(|| type_beside(dialect, root, before));
            let unknown = || {
                let advice =
                    format!("params = {{ {name} = \"integer\" }}, or \"number\", \"time\" or \"text\"");
                FaultKind::Usage
                    .because(format!("the type of `:{name}` is not plain to see; add to the job: {advice}"))
            };
            let unfit = |kind| {
                FaultKind::Input.because(format!("the parameter `{name}` does not fit its type, {kind:?}"))
            };
            let literal = kind
                .ok_or_else(unknown)
                .and_then(|kind| kind.literal(dialect, value).ok_or_else(|| unfit(kind)));
            literal.map_err(|fault| mistake = Some(fault)).unwrap_or_default()
        });
        mistake.map_or_else(|| bound.context(AMBIGUOUS).map(Some), |fault| Err(fault.into()))
    }
}

/// PostgreSQL gives a quoted value the type that it needs, or refuses it. The others compare anything with
/// anything, and would take `'abc'` for 0 or for more than any number.
fn type_beside(dialect: &dyn Dialect, root: &Table, before: &str) -> Option<ParamType> {
    if dialect.engine() == Engine::Postgres {
        return Some(ParamType::Text);
    }
    let (_, name) =
        compared_column(before).filter(|(table, _)| table.is_none_or(|table| table == root.name().name))?;
    let column = root.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))?;
    let declared = column.sql_type.to_lowercase();
    let declares = |words: &[&str]| {
        words.iter().any(|word| declared.split('(').next().unwrap_or_default().contains(word))
    };
    match () {
        () if declares(&["date", "timestamp"]) => Some(ParamType::Time),
        () if declares(&["char", "text", "clob", "enum", "uuid"]) => Some(ParamType::Text),
        () if declares(&["int", "bool", "year"]) => Some(ParamType::Integer),
        () if declares(&["dec", "num", "real", "floa", "doub"]) => Some(ParamType::Number),
        () => None,
    }
}

impl ParamType {
    fn literal(self, dialect: &dyn Dialect, value: &str) -> Option<String> {
        let unsigned = value.strip_prefix('-').unwrap_or(value);
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        match self {
            Self::Text => Some(dialect.text(value)),
            // SQLite compares times as text, so they have one spelling.
            Self::Time => {
                let spelled = |format| Some(value.parse::<DateTime>().ok()?.strftime(format).to_string());
                let is_plain = ["%F", "%F %T%.f"]
                    .into_iter()
                    .any(|format| spelled(format).is_some_and(|same| same == value));
                is_plain.then(|| dialect.text(value))
            }
            // After a minus sign, another would start a comment.
            Self::Integer | Self::Number => {
                let parts = if matches!(self, Self::Number) { 2 } else { 1 };
                unsigned.splitn(parts, '.').all(is_digits).then(|| format!(" {value}"))
            }
        }
    }
}
