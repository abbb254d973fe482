//! Pruning, defaulting and validation by a structural OpenAPI schema.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::testing::error::Cause;
use crate::testing::json::Json;

/// Fields that every object has, whatever its schema says.
const TYPE_AND_METADATA: [&str; 3] = ["apiVersion", "kind", "metadata"];

pub(super) static METADATA: LazyLock<Value> = LazyLock::new(|| {
    let (text, integer, flag) = (
        json!({"type": "string"}),
        json!({"type": "integer"}),
        json!({"type": "boolean"}),
    );
    let texts = json!({"type": "object", "additionalProperties": text});
    let owner = json!({"type": "object", "properties": {
        "apiVersion": text, "kind": text, "name": text, "uid": text, "controller": flag, "blockOwnerDeletion": flag,
    }});
    json!({"type": "object", "properties": {
        "name": text, "generateName": text, "namespace": text, "uid": text, "resourceVersion": text, "selfLink": text,
        "creationTimestamp": text, "deletionTimestamp": text, "generation": integer, "deletionGracePeriodSeconds": integer,
        "labels": texts, "annotations": texts,
        "finalizers": {"type": "array", "items": text},
        "ownerReferences": {"type": "array", "items": owner},
        "managedFields": {"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    }})
});

fn child(path: &str, field: &str) -> String {
    if path.is_empty() {
        field.into()
    } else {
        format!("{path}.{field}")
    }
}

fn field_schema<'a>(schema: &'a Value, field: &str) -> Option<&'a Value> {
    schema["properties"]
        .get(field)
        .or(schema.get("additionalProperties").filter(|s| s.is_object()))
}

/// Drops nulls and unknown fields, naming the latter in `unknown`, and fills in defaults. The root's `path` is empty.
pub(super) fn prune(value: &mut Value, schema: &Value, path: &str, unknown: &mut Vec<String>) {
    let keeps_unknown = schema["x-kubernetes-preserve-unknown-fields"] == true
        || schema["additionalProperties"] == true;
    let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
    match value {
        Value::Object(fields) => {
            fields.retain(|field, value| match field_schema(schema, field) {
                _ if is_resource && TYPE_AND_METADATA.contains(&field.as_str()) => true,
                Some(schema) if value.is_null() => schema["nullable"] == true,
                Some(schema) => {
                    if value.is_object() || value.is_array() {
                        prune(value, schema, &child(path, field), unknown);
                    }
                    true
                }
                None if keeps_unknown => true,
                None => {
                    unknown.push(child(path, field));
                    false
                }
            });
            for (field, schema) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = schema.get("default") {
                    fields.entry(field).or_insert_with(|| default.clone());
                }
            }
        }
        Value::Array(items) if schema["items"].is_object() => {
            for (index, item) in items.iter_mut().enumerate() {
                prune(item, &schema["items"], &format!("{path}[{index}]"), unknown);
            }
        }
        _ => {}
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Rules<'a> {
    /// Checks patterns too, and words its findings as kcp does, with the value in them.
    pub(super) strict: bool,
    /// The value before an update. What is still the same is let through, valid or not.
    pub(super) unchanged: Option<&'a Value>,
}

/// Checks types, `required`, `enum`, `minimum`, `maximum` and perhaps `pattern`.
pub(super) fn validate(
    value: &Value,
    schema: &Value,
    path: &str,
    rules: Rules,
    causes: &mut Vec<Cause>,
) {
    if rules.unchanged == Some(value) {
        return;
    }
    let expected = schema["type"].text();
    let fits = match expected {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|n| n.fract() == 0.0),
        _ => true,
    };
    if value.is_null() && schema["nullable"] == true {
        return;
    }
    if !fits {
        let rule = format!("{path} in body must be of type {expected}");
        let message = if rules.strict {
            let found = type_name(value);
            format!("Invalid value: {found:?}: {rule}: {found:?}")
        } else {
            format!("Invalid value: {rule}")
        };
        return causes.push(Cause::new("FieldValueTypeInvalid", path, message));
    }
    if schema["enum"]
        .as_array()
        .is_some_and(|allowed| !allowed.contains(value))
    {
        let message = if rules.strict {
            let allowed: Vec<_> = schema["enum"]
                .items()
                .iter()
                .map(Value::to_string)
                .collect();
            format!(
                "Unsupported value: {value}: supported values: {}",
                allowed.join(", ")
            )
        } else {
            format!("Unsupported value: supported values: {}", schema["enum"])
        };
        causes.push(Cause::new("FieldValueNotSupported", path, message));
    }
    match value {
        Value::String(text) if rules.strict => {
            if let Some(pattern) = schema["pattern"].as_str()
                && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
            {
                let why = format!("{value}: {path} in body should match '{pattern}'");
                causes.push(Cause::invalid(path, &why));
            }
        }
        Value::Number(number) => {
            let (number, bound) = (number.as_f64(), |name: &str| schema[name].as_f64());
            if number < bound("minimum") || bound("maximum").is_some_and(|max| number > Some(max)) {
                let why = if !rules.strict {
                    "outside the schema's minimum and maximum".into()
                } else if number < bound("minimum") {
                    format!(
                        "{value}: {path} in body should be greater than or equal to {}",
                        schema["minimum"]
                    )
                } else {
                    format!(
                        "{value}: {path} in body should be less than or equal to {}",
                        schema["maximum"]
                    )
                };
                causes.push(Cause::invalid(path, &why));
            }
        }
        Value::Object(fields) => {
            let missing = schema["required"]
                .items()
                .iter()
                .filter(|f| !fields.contains_key(f.text()));
            causes.extend(missing.map(|field| Cause::required(&child(path, field.text()))));
            for (field, value) in fields {
                if let Some(schema) = field_schema(schema, field) {
                    let unchanged = rules.unchanged.and_then(|old| old.get(field));
                    validate(
                        value,
                        schema,
                        &child(path, field),
                        Rules { unchanged, ..rules },
                        causes,
                    );
                }
            }
        }
        Value::Array(items) if schema["items"].is_object() => {
            for (index, item) in items.iter().enumerate() {
                let rules = Rules {
                    unchanged: None,
                    ..rules
                };
                validate(
                    item,
                    &schema["items"],
                    &format!("{path}[{index}]"),
                    rules,
                    causes,
                );
            }
        }
        _ => {}
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
