//! What decoding does to a written object: it checks its type and address, and prunes it.

use serde_json::{Value, json};

use super::collection::Collection;
use super::schema::{self, Rules};
use crate::testing::error::{Error, Result};
use crate::testing::json::{Json, is_empty};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

pub(super) fn undecodable(collection: &Collection, why: &str) -> Error {
    let (kind, version) = (&collection.definition.kind, &collection.version);
    Error::new(
        400,
        format!("{kind} in version {version:?} cannot be handled as a {kind}: {why}"),
    )
}

/// A built-in may leave its type out.
pub(super) fn check_type(collection: &Collection, object: &Value) -> Result<(), String> {
    if !object.is_object() {
        return Err("the body is not a JSON object".into());
    }
    let definition = &collection.definition;
    for (field, expected) in [
        ("apiVersion", &collection.api_version()),
        ("kind", &definition.kind),
    ] {
        let found = object[field].text();
        if found != expected && !(found.is_empty() && definition.is_builtin()) {
            return Err(format!(
                "the {field} in the data ({found}) does not match the expected {field} ({expected})"
            ));
        }
    }
    Ok(())
}

/// Returns the warnings, or why the object is refused. The status code of that depends on the verb.
pub(super) fn decode(
    collection: &Collection,
    object: &mut Value,
    validation: FieldValidation,
) -> Result<Vec<String>, String> {
    check_type(collection, object)?;
    let definition = &collection.definition;
    object.set(&["apiVersion"], collection.api_version());
    object.set(&["kind"], definition.kind.as_str());
    let (mut unknown, mut mistyped) = (Vec::new(), Vec::new());
    let mut metadata = object
        .unset(&["metadata"])
        .filter(|m| !m.is_null())
        .unwrap_or_else(|| json!({}));
    schema::prune(&mut metadata, &schema::METADATA, "metadata", &mut unknown);
    schema::validate(
        &metadata,
        &schema::METADATA,
        "metadata",
        Rules::default(),
        &mut mistyped,
    );
    if let Some(version) = definition.version(&collection.version) {
        schema::prune(object, &version.schema, "", &mut unknown);
        if definition.is_builtin() {
            schema::validate(object, &version.schema, "", Rules::default(), &mut mistyped);
            omit_empty(object);
        }
    }
    omit_empty(&mut metadata);
    object.set(&["metadata"], metadata);
    if let Some(cause) = mistyped.pop() {
        return Err(cause.message);
    }
    let unknown: Vec<_> = unknown
        .iter()
        .map(|field| format!("unknown field {field:?}"))
        .collect();
    match validation {
        FieldValidation::Strict if !unknown.is_empty() => {
            Err(format!("strict decoding error: {}", unknown.join(", ")))
        }
        FieldValidation::Ignore => Ok(Vec::new()),
        _ => Ok(unknown),
    }
}

/// Holds the object's name and namespace to those of the URL.
pub(super) fn check_address(collection: &Collection, name: &str, object: &mut Value) -> Result<()> {
    let (found, namespace) = (object.meta("name"), collection.namespace.as_str());
    if found != name {
        return Err(Error::new(
            400,
            format!("the name of the object ({found}) does not match the name on the URL ({name})"),
        ));
    }
    if !namespace.is_empty() && ![namespace, ""].contains(&object.meta("namespace")) {
        return Err(Error::new(
            400,
            "the namespace of the provided object does not match the namespace sent on the request",
        ));
    }
    object.set_or_omit(
        &["metadata", "namespace"],
        (!namespace.is_empty()).then_some(namespace),
    );
    Ok(())
}

/// Go's typed objects do not keep empty strings, maps and lists.
fn omit_empty(object: &mut Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|field, value| field == "spec" || !is_empty(value) && *value != "");
    }
}
