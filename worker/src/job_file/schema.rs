//! The job file's JSON Schema, for editors. The comments on the keys are its descriptions.

use std::any::type_name;
use std::borrow::Cow;
use std::marker::PhantomData;

use drumlin_activities::dynamo::Prices;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde_aux::serde_introspection::serde_introspect;
use serde_json::{Map, Value, json};

use super::Document;

/// In draft 7, which every TOML editor reads.
pub fn schema() -> Schema {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(for_toml)).into_generator().into_root_schema_for::<Document>()
}

/// TOML has no null, and validators know no `format` for Rust's integers.
fn for_toml(schema: &mut Schema) {
    schema.remove("format");
    for (keyword, null) in
        [("type", json!("null")), ("enum", Value::Null), ("anyOf", json!({ "type": "null" }))]
    {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| *choice != null);
        }
    }
    if let Some([only]) = schema.get("type").and_then(Value::as_array).map(Vec::as_slice) {
        schema.insert("type".into(), only.clone());
    }
}

/// The words that serde takes for an enum of another crate.
pub(super) struct Words<T>(PhantomData<T>);

impl<T: DeserializeOwned> JsonSchema for Words<T> {
    fn schema_name() -> Cow<'static, str> {
        type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "enum": serde_introspect::<T>() })
    }
}

pub(super) struct PriceList;

impl JsonSchema for PriceList {
    fn schema_name() -> Cow<'static, str> {
        "Prices".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let defaults = json!(Prices::default());
        let price = |name: &&str| {
            let description = format!("Dollars for each {}.", name.replace('_', " "));
            (
                name.to_string(),
                json!({ "description": description, "type": "number", "default": defaults[name] }),
            )
        };
        let prices: Map<_, _> = serde_introspect::<Prices>().iter().map(price).collect();
        json_schema!({ "type": "object", "properties": prices, "additionalProperties": false })
    }
}
