//! Conditions, with every name and value behind a placeholder.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::AttributeValue;
use itertools::Itertools;
use serde_json::Value;

use super::Options;
use super::item::Item;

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

    /// Adds a job's `where`, in which `#status` is the attribute `status` unless `names` says otherwise.
    pub fn and_filter(mut self, filter: &str, options: &Options) -> Result<Self, String> {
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
            let value = match options.values.get(word) {
                Some(Value::String(text)) => AttributeValue::S(text.clone()),
                Some(Value::Number(number)) => AttributeValue::N(number.to_string()),
                Some(Value::Bool(truth)) => AttributeValue::Bool(*truth),
                _ => return Err(format!("`:{word}` needs a string, a number or a boolean in `values`")),
            };
            self.values.insert(format!(":{word}"), value);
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
