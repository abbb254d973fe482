//! The versions that `managedFields` refer to, and moving their entries to another.

use super::definition::version_of;
use serde::Deserialize;
use serde_json::{Value, json};

/// Of a whole object, only the versions of its `managedFields`.
#[derive(Deserialize)]
pub(super) struct ManagedAt {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    managed_fields: Option<Box<[Entry]>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    api_version: Option<Box<str>>,
}

impl ManagedAt {
    /// One for each entry, such as `v1`.
    pub(super) fn versions(&self) -> impl Iterator<Item = &str> {
        let entries = self.metadata.managed_fields.iter().flatten();
        entries.filter_map(|entry| entry.api_version.as_deref().map(version_of))
    }
}

/// The entries of `object`, with the outdated ones at its own version; `None` if none is outdated.
pub(super) fn relabel(object: &Value, is_outdated: impl Fn(&str) -> bool) -> Option<Vec<Value>> {
    let (mut relabelled, mut has_changed) = (Vec::<Value>::new(), false);
    for mut entry in object["metadata"]["managedFields"].as_array()?.clone() {
        let version = entry["apiVersion"].as_str().map(version_of);
        if version.is_some_and(&is_outdated) {
            entry["apiVersion"] = object["apiVersion"].clone();
            has_changed = true;
        }
        // Of two entries with one identity, the server would keep only the last.
        let identity = ["manager", "operation", "apiVersion", "subresource"];
        let is_twin = |other: &&mut Value| identity.iter().all(|key| other[key] == entry[key]);
        let twin = relabelled.iter_mut().find(is_twin);
        match twin.and_then(|twin| twin.get_mut("fieldsV1")) {
            Some(fields) => union(fields, &entry["fieldsV1"]),
            None => relabelled.push(entry),
        }
    }
    has_changed.then_some(relabelled)
}

fn union(fields: &mut Value, more: &Value) {
    if let (Some(fields), Some(more)) = (fields.as_object_mut(), more.as_object()) {
        for (key, more) in more {
            union(fields.entry(key).or_insert_with(|| json!({})), more);
        }
    }
}
