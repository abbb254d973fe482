//! Converts a stored object in the client, where no webhook does.

use super::{definition::Definition, schema::ALWAYS_KEPT};
use crate::{Client, Object, Patch, Result, Written};
use serde_json::{Map, Value, json};

/// The merge patch that changes the content of `before` into that of `after`.
pub(super) fn content_patch(before: &Value, after: &Value) -> Value {
    let mut patch = diff(before, after);
    if let Some(patch) = patch.as_object_mut() {
        patch.retain(|key, _| !ALWAYS_KEPT.contains(&key.as_str()));
    }
    patch
}

/// It sets all of `after`, since the server may have pruned what `before` shows.
fn diff(before: &Value, after: &Value) -> Value {
    let (Some(before), Some(after)) = (before.as_object(), after.as_object()) else {
        return after.clone();
    };
    let removed = before.keys().filter(|key| !after.contains_key(*key));
    let mut patch = Map::from_iter(removed.map(|key| (key.clone(), Value::Null)));
    for (key, new) in after {
        patch.insert(
            key.clone(),
            diff(before.get(key).unwrap_or(&Value::Null), new),
        );
    }
    patch.into()
}

/// Whether the merge patch `patch` would leave `value` as it is.
fn is_no_change(patch: &Value, value: &Value) -> bool {
    match patch.as_object() {
        Some(fields) => fields.iter().all(|(key, it)| is_no_change(it, &value[key])),
        None => patch == value,
    }
}

/// Sends `patch` at the storage version, if `object` is unchanged.
///
/// The first write prunes what only the old version has, so this has to be the first. A status
/// subresource ignores it, and gets its part in a second write, if that changes anything.
pub(super) async fn write(
    client: &Client,
    definition: &Definition,
    object: &Object,
    mut patch: Value,
    dry_run: bool,
) -> Result<Written> {
    let storage = &definition.storage;
    let status = patch
        .as_object_mut()
        .filter(|_| definition.has_status(storage));
    let status = status.and_then(|patch| patch.remove("status"));
    let mut request = client
        .patch(object, Patch::merge(storage, patch))
        .if_unchanged();
    if dry_run {
        request = request.dry_run();
    }
    let written = request.await?;
    let (Some(status), Some(now)) = (status, written.object()) else {
        return Ok(written);
    };
    if dry_run || is_no_change(&status, &written.parse::<Value>()?["status"]) {
        return Ok(written);
    }
    let patch = Patch::merge(storage, json!({"status": status}));
    let written = client.patch(now, patch).status().await;
    written.map_err(|error| error.context("the object is converted, but its old status is lost"))
}
