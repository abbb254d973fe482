//! Deletion: preconditions, propagation finalizers and the wait for finalizers.

use std::sync::Arc;

use serde_json::Value;

use super::collection::Collection;
use super::conversion::convert;
use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::{Json, now};
use crate::testing::state::builtin::{CRDS, NAMESPACES};
use crate::testing::state::store::Stored;
use crate::testing::state::world::World;

pub(crate) const CRD_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
pub(crate) const BINDING_FINALIZER: &str = "apis.kcp.io/apibinding-finalizer";

#[derive(Default)]
pub(crate) struct DeleteOptions {
    pub(crate) uid: Option<String>,
    pub(crate) resource_version: Option<String>,
    pub(crate) propagation: Option<String>,
    pub(crate) dry_run: bool,
}

pub(crate) enum Deletion {
    Gone(Arc<Stored>),
    /// Marked for deletion, and held by finalizers.
    Pending(Arc<Stored>),
}

/// Whether a finalizer keeps the object from going away.
pub(super) fn is_held(collection: &Collection, object: &Value) -> bool {
    !object.finalizers().is_empty()
        || collection.is(NAMESPACES) && !object["spec"]["finalizers"].items().is_empty()
}

pub(crate) fn delete(
    world: &mut World,
    collection: &Collection,
    name: &str,
    options: &DeleteOptions,
) -> Result<Deletion> {
    let wanted = match options.propagation.as_deref() {
        Some("Orphan") => Some("orphan"),
        Some("Foreground") => Some("foregroundDeletion"),
        Some("Background") | None => None,
        Some(other) => {
            let cause = Cause::new(
                "FieldValueNotSupported",
                "propagationPolicy",
                format!("Unsupported value: {other:?}"),
            );
            return Err(Error::invalid("meta.k8s.io", "DeleteOptions", "", &[cause]));
        }
    };
    if collection.is(NAMESPACES) && matches!(name, "default" | "kube-system" | "kube-public") {
        return Err(collection.forbidden(name, "this namespace may not be deleted"));
    }
    if let Some(object) = collection.find(world, name) {
        collection.check_claim_selector(&object.value)?;
    }
    let old = collection.get(world, name)?;
    for (title, field, expected) in [
        ("UID", "uid", &options.uid),
        (
            "ResourceVersion",
            "resourceVersion",
            &options.resource_version,
        ),
    ] {
        let actual = old.value.meta(field);
        if let Some(expected) = expected.as_ref().filter(|expected| *expected != actual) {
            let why = format!(
                "the {title} in the precondition ({expected}) does not match the {title} in record ({actual})"
            );
            // The real server names the kind here, not the plural.
            return Err(Error::conflict(
                &collection.resource().group,
                &collection.definition.kind,
                name,
                &why,
            ));
        }
    }

    let mut finalizers = old.value.finalizers().to_vec();
    if options.propagation.is_some() {
        finalizers.retain(|f| {
            Some(f.text()) == wanted || !matches!(f.text(), "orphan" | "foregroundDeletion")
        });
    }
    let cleanup = (collection.is(CRDS) && !old.value.is_deleting()).then_some(CRD_FINALIZER);
    for finalizer in wanted.into_iter().chain(cleanup).map(Value::from) {
        if !finalizers.contains(&finalizer) {
            finalizers.push(finalizer);
        }
    }
    let mut value = old.value.clone();
    value.set_or_omit(&["metadata", "finalizers"], finalizers);
    let store = &mut world.shards[collection.shard].store;
    if !is_held(collection, &value) {
        if !options.dry_run {
            store.remove(collection.resource(), &old.key);
        }
        return Ok(Deletion::Gone(old));
    }
    if !value.is_deleting() {
        mark(collection, &mut value);
    }
    if world.settings.strict && value != old.value {
        // This is a write like any other: it passes through the URL's version and the storage version.
        let definition = &collection.definition;
        value = convert(value, definition, &collection.version);
        value = convert(value, definition, &definition.storage);
    }
    let new = old.with(value);
    let unwritten = options.dry_run || new.value == old.value;
    Ok(Deletion::Pending(if unwritten {
        Arc::new(new)
    } else {
        store.put(collection.resource(), new)
    }))
}

fn mark(collection: &Collection, object: &mut Value) {
    object.set(&["metadata", "deletionTimestamp"], now());
    object.set(&["metadata", "deletionGracePeriodSeconds"], 0);
    if let Some(generation) = object["metadata"]["generation"].as_i64() {
        object.set(&["metadata", "generation"], generation + 1);
    }
    if collection.is(NAMESPACES) {
        object.set(&["status", "phase"], "Terminating");
    }
}
