//! What of an object may cross between a tenant and the target.

use serde_json::{Map, Value, json};

/// Holds a whole earlier body, with whatever was dropped from this one.
pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Everything but metadata and status.
pub(super) fn content(object: &Value) -> Map<String, Value> {
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(|(field, _)| !matches!(field.as_str(), "metadata" | "status"))
        .map(|(field, value)| (field.clone(), without_marks(value)))
        .collect()
}

/// The content, and of the metadata only the tenant's own labels and annotations.
pub(super) fn for_target(object: &Value) -> Value {
    let own = |map: &str| -> Map<String, Value> {
        let entries = object["metadata"][map].as_object().into_iter().flatten();
        entries
            .filter(|(key, _)| !is_mark(key) && !is_under(key, "kcp.io") && *key != LAST_APPLIED)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let mut body = content(object);
    let metadata = json!({"labels": own("labels"), "annotations": own("annotations")});
    body.insert("metadata".into(), metadata);
    body.into()
}

/// Drops `kcp-kube.io/*` keys at any depth: controllers hand a template's labels on to what they
/// create, and echo annotations in a status.
pub(super) fn without_marks(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !is_mark(key))
            .map(|(key, value)| (key.clone(), without_marks(value)))
            .collect(),
        Value::Array(items) => items.iter().map(without_marks).collect(),
        scalar => scalar.clone(),
    }
}

fn is_mark(key: &str) -> bool {
    is_under(key, "kcp-kube.io")
}

fn is_under(key: &str, domain: &str) -> bool {
    key.split_once('/')
        .and_then(|(prefix, _)| prefix.strip_suffix(domain))
        .is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
}
