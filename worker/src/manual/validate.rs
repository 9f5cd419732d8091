//! Checks a value against the few keywords that the job file's schema has, and panics at any other.

use serde_json::Value;

fn list(value: &Value) -> Vec<&Value> {
    value.as_array().map_or(vec![value], |items| items.iter().collect())
}

fn has_type(value: &Value, name: &Value) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || name == "integer" && !number.is_f64(),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

pub fn is_valid(value: &Value, schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return *schema == true };
    let entries = || value.as_object().into_iter().flatten();
    keywords.iter().all(|(keyword, rule)| match keyword.as_str() {
        "$schema" | "title" | "description" | "default" => true,
        "type" => list(rule).iter().any(|name| has_type(value, name)),
        "enum" => list(rule).contains(&value),
        "anyOf" => list(rule).iter().any(|choice| is_valid(value, choice)),
        "minimum" => value.as_f64() >= rule.as_f64(),
        "maximum" => value.as_f64() <= rule.as_f64(),
        "items" => list(value).iter().all(|item| is_valid(item, rule)),
        "required" => list(rule).iter().all(|key| entries().any(|(given, _)| *key == given)),
        "properties" => entries().all(|(key, value)| rule.get(key).is_none_or(|rule| is_valid(value, rule))),
        "additionalProperties" => {
            entries().all(|(key, value)| schema["properties"].get(key).is_some() || is_valid(value, rule))
        }
        other => panic!("the schema has the keyword `{other}`"),
    })
}
