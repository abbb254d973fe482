//! What one JSON object has that another lacks. Null counts as absent, and a list as one value.

use super::schema::ALWAYS_KEPT;
use serde_json::{Map, Value};

/// The content of `whole` that `part` lacks or has otherwise.
pub(super) fn remainder(whole: &Value, part: &Value) -> Option<Value> {
    let mut rest = difference(whole, part)?;
    let fields = rest.as_object_mut()?;
    fields.retain(|key, _| !ALWAYS_KEPT.contains(&key.as_str()));
    (!fields.is_empty()).then_some(rest)
}

fn difference(whole: &Value, part: &Value) -> Option<Value> {
    let differs = match (whole, part) {
        (Value::Object(fields), _) => {
            let rest = fields
                .iter()
                .filter_map(|(key, it)| Some((key.clone(), difference(it, &part[key])?)));
            let rest = Map::from_iter(rest);
            return (!rest.is_empty()).then_some(rest.into());
        }
        (Value::Array(items), Value::Array(others)) => {
            items.len() != others.len()
                || (items.iter().zip(others)).any(|(a, b)| difference(a, b).is_some())
        }
        (Value::Array(items), Value::Null) => !items.is_empty(),
        _ => !whole.is_null() && whole != part,
    };
    differs.then(|| whole.clone())
}

/// The part of `value` that the merge patch `patch` would replace by something else.
pub(super) fn overwritten(value: &Value, patch: &Value) -> Option<Value> {
    match (value, patch) {
        (_, Value::Null) => None,
        (Value::Object(fields), Value::Object(_)) => {
            let lost = fields
                .iter()
                .filter_map(|(key, it)| Some((key.clone(), overwritten(it, &patch[key])?)));
            let lost = Map::from_iter(lost);
            (!lost.is_empty()).then_some(lost.into())
        }
        _ => difference(value, patch),
    }
}

/// `value` as a merge patch that removes nothing.
pub(super) fn without_nulls(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, it| !it.is_null());
        (fields.values_mut()).for_each(|it| *it = without_nulls(it.take()));
    }
    value
}

/// The path to the first field of `value`, such as `spec.size`.
pub(super) fn first_path(value: &Value) -> String {
    fn first(value: &Value) -> Option<(&String, &Value)> {
        value.as_object()?.iter().next()
    }
    let steps = std::iter::successors(first(value), |(_, value)| first(value));
    let path = Vec::from_iter(steps.map(|(key, _)| key.as_str())).join(".");
    path.escape_debug().to_string()
}
