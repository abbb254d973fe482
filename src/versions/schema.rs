//! Which fields a server prunes when it takes an object from one structural schema to another.

use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::LazyLock};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
/// The server keeps these of a resource, whatever its schema says.
pub(super) const ALWAYS_KEPT: [&str; 3] = ["apiVersion", "kind", "metadata"];

pub(super) static ANYTHING: LazyLock<Value> = LazyLock::new(|| json!({PRESERVE: true}));
static SCALAR: LazyLock<Value> = LazyLock::new(|| json!({}));

/// The fields that `from` allows and `to` does not, such as `spec.ports[].name`; with an `object`,
/// only those that it has. A `*` stands for keys that `from` does not name, which are tenants' text.
pub(super) fn pruned(from: &Value, to: &Value, object: Option<&Value>) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    if to.is_object() {
        let from = if from.is_object() { from } else { &ANYTHING };
        walk(from, to, object, "", &mut paths);
    }
    paths
}

fn walk(from: &Value, to: &Value, value: Option<&Value>, path: &str, paths: &mut BTreeSet<String>) {
    if let Some(to_items) = to.get("items") {
        let from_items = from.get("items").or_else(|| other_keys(from));
        let items = match value {
            Some(value) => Vec::from_iter(value.as_array().into_iter().flatten().map(Some)),
            None => vec![None],
        };
        for (from_items, item) in from_items
            .iter()
            .flat_map(|it| items.iter().map(move |item| (it, item)))
        {
            walk(from_items, to_items, *item, &format!("{path}[]"), paths);
        }
        return;
    }
    let is_resource = path.is_empty() || to["x-kubernetes-embedded-resource"] == true;
    for (key, child) in fields(from, value) {
        if is_resource && ALWAYS_KEPT.contains(&key) {
            continue;
        }
        let named = from["properties"].get(key);
        let label = if named.is_some() { key } else { "*" };
        let path = if path.is_empty() {
            label.to_owned()
        } else {
            format!("{path}.{label}")
        };
        match to["properties"].get(key).or_else(|| map_values(to)) {
            Some(to) => {
                let from = named.or_else(|| other_keys(from)).unwrap_or(&ANYTHING);
                walk(from, to, child, &path, paths);
            }
            None if to[PRESERVE] == true => {}
            None => drop(paths.insert(path)),
        }
    }
}

/// The fields of `value`, or without one all that `schema` allows.
fn fields<'a>(schema: &'a Value, value: Option<&'a Value>) -> Vec<(&'a str, Option<&'a Value>)> {
    let entries = |map: &'a Value| map.as_object().into_iter().flatten();
    match value {
        Some(value) => entries(value)
            .map(|(key, child)| (&**key, Some(child)))
            .collect(),
        None => {
            let named = entries(&schema["properties"]).map(|(key, _)| (&**key, None));
            named
                .chain(other_keys(schema).map(|_| ("*", None)))
                .collect()
        }
    }
}

fn map_values(schema: &Value) -> Option<&Value> {
    match &schema["additionalProperties"] {
        // The keys stay, and objects below them are emptied.
        Value::Bool(true) => Some(&SCALAR),
        values => values.is_object().then_some(values),
    }
}

/// The schema of the keys that `schema` allows without naming them.
fn other_keys(schema: &Value) -> Option<&Value> {
    map_values(schema).or_else(|| (schema[PRESERVE] == true).then_some(&ANYTHING))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(properties: Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    #[test]
    fn finds_what_the_new_schema_lacks() {
        let (text, open) = (json!({"type": "string"}), json!({PRESERVE: true}));
        let (a, ab) = (
            object(json!({"a": text})),
            object(json!({"a": text, "b": text})),
        );
        let list = |items: &Value| json!({"type": "array", "items": items});
        let map = |values: &Value| json!({"type": "object", "additionalProperties": values});
        let both = json!({"a": "1", "b": "2"});
        for (from, to, value, lost) in [
            (&ab, &a, &both, vec!["spec.b"]),
            (&a, &ab, &json!({"a": "1"}), vec![]),
            (&ab, &open, &both, vec![]),
            (&ab, &map(&text), &both, vec![]),
            (&open, &a, &both, vec!["spec.*"]),
            (&open, &open, &both, vec![]),
            (&ab, &map(&json!(true)), &both, vec![]),
            (
                &map(&a),
                &map(&json!(true)),
                &json!({"key": {"a": "1"}}),
                vec!["spec.*.a"],
            ),
            (&map(&text), &a, &both, vec!["spec.*"]),
            (
                &list(&ab),
                &list(&a),
                &json!([{"a": "1"}, both]),
                vec!["spec[].b"],
            ),
            (&list(&ab), &open, &json!([both]), vec![]),
            (
                &map(&ab),
                &map(&a),
                &json!({"secret": both}),
                vec!["spec.*.b"],
            ),
        ] {
            let [from, to] = [from, to].map(|spec| object(json!({"spec": spec})));
            let value = json!({"kind": "Widget", "metadata": {"name": "a"}, "spec": value});
            for value in [None, Some(&value)] {
                assert_eq!(
                    Vec::from_iter(pruned(&from, &to, value)),
                    lost,
                    "{from} to {to}"
                );
            }
            assert!(pruned(&from, &to, Some(&json!({"spec": {}}))).is_empty());
        }
    }
}
