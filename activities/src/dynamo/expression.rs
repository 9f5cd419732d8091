//! Conditions, with every name and value behind a placeholder.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::{AttributeValue, ScalarAttributeType};
use itertools::Itertools;
use serde_json::Value;

use super::item::Item;
use super::keys::typed;
use crate::job::Job;
use crate::params::ParamType;

const OURS: &str = "drumlin";
/// More would pass DynamoDB's limit of 4 KB for an expression.
const MOST_COMPARED: usize = 100;

/// DynamoDB refuses placeholders that are not used, so each request has its own.
#[derive(Clone, Default)]
pub struct Expression {
    terms: Vec<String>,
    names: HashMap<String, String>,
    values: Item,
}

impl Expression {
    pub fn name(&mut self, name: &str) -> String {
        let mark = format!("#{OURS}{}", self.names.len());
        self.names.insert(mark.clone(), name.to_owned());
        mark
    }

    pub fn value(&mut self, value: AttributeValue) -> String {
        let mark = format!(":{OURS}{}", self.values.len());
        self.values.insert(mark.clone(), value);
        mark
    }

    pub fn and_has(mut self, name: &str) -> Self {
        let term = format!("attribute_exists({})", self.name(name));
        self.terms.push(term);
        self
    }

    /// The attribute has this value, or is absent.
    pub fn and_is(mut self, name: &str, value: Option<&AttributeValue>) -> Self {
        let name = self.name(name);
        let term = match value {
            Some(value) => format!("{name} = {}", self.value(value.clone())),
            None => format!("attribute_not_exists({name})"),
        };
        self.terms.push(term);
        self
    }

    /// The item is as it was seen, or is still absent. An added attribute shows only if `other` has it.
    pub fn as_seen(key: &str, seen: Option<&Item>, other: Option<&Item>) -> Self {
        let Some(seen) = seen else { return Self::default().and_is(key, None) };
        let names = seen.keys().chain(other.into_iter().flat_map(Item::keys)).unique();
        let differing_first =
            names.sorted_by_key(|name| other.and_then(|other| other.get(*name)) == seen.get(*name));
        differing_first
            .take(MOST_COMPARED)
            .fold(Self::default().and_has(key), |all, name| all.and_is(name, seen.get(name)))
    }

    /// A job's `where`, in which `#status` is the attribute `status` unless `names` says otherwise.
    pub fn of_filter(job: &Job) -> Result<Self, String> {
        let all = job.filter.iter().try_fold(Self::default(), |all, filter| all.and_filter(filter, job))?;
        match job.param_types.keys().find(|name| !all.values.contains_key(&format!(":{name}"))) {
            Some(name) => Err(format!("`params` gives the type of `:{name}`, which `where` does not have")),
            None => Ok(all),
        }
    }

    fn and_filter(mut self, filter: &str, job: &Job) -> Result<Self, String> {
        let options = &job.policy.dynamo;
        if filter.contains(['\'', '"']) {
            return Err("a DynamoDB `where` has no quotes; write `:name`, and give it in `values`".to_owned());
        }
        for (at, sign) in filter.match_indices(['#', ':']) {
            let word = filter[at + 1..]
                .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
                .next();
            let word = word.unwrap_or_default();
            if word.starts_with(OURS) {
                return Err(format!(
                    "`{sign}{word}` is kept for Drumlin's own use; choose another placeholder"
                ));
            } else if sign == "#" {
                self.names.insert(
                    format!("#{word}"),
                    options.names.get(word).map_or(word, String::as_str).to_owned(),
                );
                continue;
            }
            self.values.insert(format!(":{word}"), value_of(job, word)?);
        }
        let depths = filter.chars().scan(0, |depth, letter| {
            *depth += i32::from(letter == '(') - i32::from(letter == ')');
            Some(*depth)
        });
        let depths = depths.collect_vec();
        if depths.iter().any(|depth| *depth < 0) || depths.last() != Some(&0) {
            return Err("the parentheses in `where` do not match".to_owned());
        }
        // DynamoDB refuses a second pair around the first.
        let is_enclosed = !depths[..depths.len() - 1].contains(&0);
        self.terms.push(if is_enclosed { filter.to_owned() } else { format!("({filter})") });
        Ok(self)
    }

    pub fn text(&self) -> Option<String> {
        (!self.terms.is_empty()).then(|| self.terms.join(" AND "))
    }

    pub fn names(&self) -> Option<HashMap<String, String>> {
        (!self.names.is_empty()).then(|| self.names.clone())
    }

    pub fn values(&self) -> Option<Item> {
        (!self.values.is_empty()).then(|| self.values.clone())
    }
}

/// A parameter's type is never guessed: `<>` is true of every item if the types differ.
fn value_of(job: &Job, name: &str) -> Result<AttributeValue, String> {
    let given = job.params.get(name).map_or("", String::as_str);
    match (job.policy.dynamo.values.get(name), job.param_types.get(name)) {
        (Some(_), Some(_)) => Err(format!("`:{name}` is in both `values` and `params`; keep one")),
        (Some(Value::String(text)), _) => Ok(AttributeValue::S(text.clone())),
        (Some(Value::Number(number)), _) => Ok(AttributeValue::N(number.to_string())),
        (Some(Value::Bool(truth)), _) => Ok(AttributeValue::Bool(*truth)),
        (_, Some(ParamType::Text)) => Ok(AttributeValue::S(given.to_owned())),
        (_, Some(ParamType::Time)) => {
            Err(format!("DynamoDB has no times; make `:{name}` \"text\" or \"number\", as it is stored"))
        }
        (_, Some(kind)) => typed(&ScalarAttributeType::N, given)
            .filter(|_| matches!(kind, ParamType::Number) || !given.contains('.'))
            .ok_or(format!("the parameter `{name}` does not fit its type, {kind:?}")),
        _ => {
            Err(format!("`:{name}` needs a string, a number or a boolean in `values`, or a type in `params`"))
        }
    }
}
