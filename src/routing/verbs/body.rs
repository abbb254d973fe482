//! Checks and completes the JSON that callers hand in.

use super::builder::ObjectRef;
use crate::model::{Error, Result, syntax};
use serde::Serialize;
use serde_json::{Map, Value};

pub(super) const ORIGINAL_API_VERSION: &str = "kcp.io/original-api-version";

pub(super) fn to_json(body: &impl Serialize) -> Result<Value> {
    serde_json::to_value(body).map_err(|error| {
        Error::invalid(format!(
            "the body cannot be written as JSON: {}",
            crate::model::redact::server_message(&error.to_string(), "")
        ))
    })
}

/// The body's `metadata`, added if it has none.
pub(super) fn metadata(body: &mut Value) -> Result<&mut Map<String, Value>> {
    let body = body
        .as_object_mut()
        .ok_or_else(|| Error::invalid("the body is not a JSON object"))?;
    let metadata = body.entry("metadata").or_insert_with(|| Map::new().into());
    metadata
        .as_object_mut()
        .ok_or_else(|| Error::invalid("the body's metadata is not a JSON object"))
}

/// A persisted copy of the annotation would mislead later routing. A `null` removes one, and stays.
pub(super) fn drop_original_version(annotations: Option<&mut Value>) {
    if let Some(Value::Object(annotations)) = annotations
        && annotations
            .get(ORIGINAL_API_VERSION)
            .is_some_and(|value| !value.is_null())
    {
        annotations.remove(ORIGINAL_API_VERSION);
    }
}

/// Refuses a body that describes some other object than `object_ref`.
pub(super) fn check_identity(metadata: &Map<String, Value>, object_ref: &ObjectRef) -> Result<()> {
    let uid = object_ref.observed().map(|object| object.uid());
    let namespace = object_ref.namespace().unwrap_or_default();
    for (field, expected) in [
        ("name", Some(object_ref.name())),
        ("namespace", Some(namespace)),
        ("uid", uid),
    ] {
        if let (Some(given), Some(expected)) = (metadata.get(field), expected)
            && given != expected
        {
            return Err(Error::invalid(format!(
                "the body's metadata.{field} is not that of the object"
            )));
        }
    }
    Ok(())
}

/// The version that a whole object's `apiVersion` names.
pub(super) fn version_of(body: &Value, object_ref: &ObjectRef) -> Result<String> {
    let (Some(api_version), Some(kind)) = (body["apiVersion"].as_str(), body["kind"].as_str())
    else {
        return Err(Error::invalid("the body needs an apiVersion and a kind"));
    };
    let (group, version) = syntax::split_api_version(api_version);
    if group != object_ref.source().resource.group() {
        return Err(Error::invalid(format!(
            "the body is a {kind:?} of {api_version:?}, which is another API group"
        )));
    }
    Ok(syntax::dns_label("API version", version)?.to_owned())
}
