//! Puts a row's values into a path or a JSON body, escaped for where they go.

use std::fmt;

use drumlin_proto::{Column, Encoding};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::Question;
use crate::value::{Dynamic, float, integer, spell};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone)]
pub struct Input {
    pub text: String,
    /// A number or a boolean, which JSON does not quote.
    is_bare: bool,
}

impl Input {
    pub fn new(column: &Column, cell: &[u8]) -> Self {
        use Encoding::*;
        let text = |bytes: &[u8]| (String::from_utf8_lossy(bytes).into_owned(), false);
        let (text, is_bare) = match (column.encoding(), Dynamic::read(cell)) {
            (Text | DateText | DatetimeText, _) => text(cell),
            (Bytes, _) => (hex::encode(cell), false),
            (Bool, _) => ((integer(cell) != 0).to_string(), true),
            (Float32, _) => ((float(cell) as f32).to_string(), true),
            (Float64, _) => (float(cell).to_string(), true),
            (Int16 | Int32 | Int64 | IntegerText | DecimalText, _) => (spell(column, cell), true),
            (Micros, _) if column.zoned => (spell(column, cell) + "Z", false),
            (Uuid | Days | Micros, _) => (spell(column, cell), false),
            (_, Dynamic::Integer(value)) => (value.to_string(), true),
            (_, Dynamic::Real(value)) => (value.to_string(), true),
            (_, Dynamic::Text(bytes)) => text(bytes),
            (_, Dynamic::Blob(bytes)) => (hex::encode(bytes), false),
        };
        // NaN and infinity are no JSON numbers.
        Self { is_bare: is_bare && serde_json::from_str::<Value>(&text).is_ok(), text }
    }

    fn json(input: Option<&Self>) -> String {
        match input {
            None => "null".to_owned(),
            Some(Self { text, is_bare: true }) => text.clone(),
            Some(Self { text, .. }) => Value::from(text.as_str()).to_string(),
        }
    }
}

/// Text with `{column}` in it.
#[derive(Clone, Default)]
pub struct Template(pub String);

impl Template {
    /// Plain text, each with the name of the column that follows it, if one does.
    fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.split_inclusive('}').map(|part| {
            match part.strip_suffix('}').and_then(|part| part.rsplit_once('{')) {
                Some((text, column)) => (text, Some(column)),
                None => (part, None),
            }
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.parts().filter_map(|(_, column)| column)
    }

    pub fn columns_in(body: &Value) -> Vec<String> {
        match body {
            Value::String(text) => Self(text.clone()).columns().map(str::to_owned).collect(),
            Value::Array(items) => items.iter().flat_map(Self::columns_in).collect(),
            Value::Object(fields) => fields.values().flat_map(Self::columns_in).collect(),
            _ => Vec::new(),
        }
    }

    fn fill(&self, value_of: impl Fn(&str) -> String) -> String {
        self.parts()
            .map(|(text, column)| text.to_owned() + &column.map(&value_of).unwrap_or_default())
            .collect()
    }

    /// An empty segment, or one of dots, would make the URL name something else; no escaping prevents that.
    pub(super) fn objection(
        &self,
        names: &[String],
        inputs: &[Option<Input>],
        is_batch: bool,
    ) -> Option<String> {
        let in_path = Self(self.0.split('?').next().unwrap_or_default().to_owned());
        names.iter().zip(inputs).find_map(|(name, input)| match input {
            None if is_batch || self.columns().contains(name.as_str()) => Some(format!("{name} is NULL")),
            Some(Input { text, .. })
                if ["", ".", ".."].contains(&text.as_str()) && in_path.columns().contains(name.as_str()) =>
            {
                Some(format!("{name} cannot be part of a URL's path"))
            }
            _ => None,
        })
    }

    pub(super) fn url_part(&self, names: &[String], questions: &[Question]) -> String {
        self.fill(|column| {
            values(names, questions, column)
                .flatten()
                .map(|input| utf8_percent_encode(&input.text, RESERVED))
                .join(",")
        })
    }
}

fn values<'a>(
    names: &[String],
    questions: &'a [Question],
    column: &str,
) -> impl Iterator<Item = Option<&'a Input>> + use<'a> {
    let position = names.iter().position(|name| name == column);
    questions.iter().map(move |question| question.inputs[position?].as_ref())
}

/// A string that is exactly `{column}` becomes the value itself or, in a batch, an array of them.
pub(super) fn json_body(body: &Value, names: &[String], questions: &[Question], is_batch: bool) -> String {
    let render = |value| json_body(value, names, questions, is_batch);
    match body {
        Value::String(text) => {
            let template = Template(text.clone());
            let Ok(("", Some(column))) = template.parts().exactly_one() else {
                return Value::from(template.fill(|column| {
                    values(names, questions, column).flatten().map(|input| &input.text).join(",")
                }))
                .to_string();
            };
            let list = values(names, questions, column).map(Input::json).join(",");
            if is_batch { format!("[{list}]") } else { list }
        }
        Value::Array(items) => format!("[{}]", items.iter().map(render).join(",")),
        Value::Object(fields) => format!(
            "{{{}}}",
            fields
                .iter()
                .map(|(name, value)| format!("{}:{}", Value::from(name.as_str()), render(value)))
                .join(",")
        ),
        plain => plain.to_string(),
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
