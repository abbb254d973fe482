//! What the server itself puts into an object on its way to storage.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::collection::Collection;
use crate::testing::error::{Error, Result};
use crate::testing::json::{CLUSTER_ANNOTATION, Json, now};
use crate::testing::state::builtin::{CRDS, NAMESPACES, SECRETS};
use crate::testing::state::world::World;

/// Refuses a create where nothing can be created.
pub(super) fn check_destination(world: &World, collection: &Collection, name: &str) -> Result<()> {
    let (group, plural) = collection.resource().parts();
    if collection.definition.terminating {
        let message = "create not allowed while custom resource definition is terminating";
        return Err(Error::new(405, message).about(group, plural, ""));
    }
    if collection.definition.namespaced {
        let namespace = &collection.namespace;
        let namespaces = Collection::builtin(collection.shard, collection.cluster(), NAMESPACES);
        if namespaces.get(world, namespace)?.value.is_deleting() {
            let why = format!(
                "unable to create new content in namespace {namespace} because it is being terminated"
            );
            return Err(collection.forbidden(name, &why));
        }
    }
    Ok(())
}

pub(super) fn admit(collection: &Collection, old: Option<&Value>, object: &mut Value) {
    object.set(
        &["metadata", "annotations", CLUSTER_ANNOTATION],
        collection.cluster(),
    );
    match collection.resource().parts() {
        SECRETS => secret(object),
        NAMESPACES => namespace(old, object),
        CRDS => establish(object),
        _ => {}
    }
}

fn secret(secret: &mut Value) {
    if let Some(Value::Object(plain)) = secret.unset(&["stringData"]) {
        for (key, value) in plain {
            secret.set(&["data", &key], STANDARD.encode(value.text()));
        }
    }
    if secret["type"].text().is_empty() {
        secret.set(&["type"], "Opaque");
    }
}

fn namespace(old: Option<&Value>, namespace: &mut Value) {
    let name = namespace.meta("name").to_owned();
    namespace.set(&["metadata", "labels", "kubernetes.io/metadata.name"], name);
    namespace.set(
        &["spec"],
        old.map_or(json!({"finalizers": ["kubernetes"]}), |old| {
            old["spec"].clone()
        }),
    );
    if old.is_none() {
        namespace.set(&["status", "phase"], "Active");
    }
}

/// Fills in a CRD's defaults and status. Here a CRD is established as soon as it exists.
fn establish(crd: &mut Value) {
    let kind = crd["spec"]["names"]["kind"].text().to_owned();
    for (field, default) in [
        ("singular", kind.to_lowercase()),
        ("listKind", format!("{kind}List")),
    ] {
        if crd["spec"]["names"][field].is_null() {
            crd.set(&["spec", "names", field], default);
        }
    }
    if crd["spec"]["conversion"].is_null() {
        crd.set(&["spec", "conversion", "strategy"], "None");
    }
    let mut stored = crd["status"]["storedVersions"].items().to_vec();
    let storage = crd["spec"]["versions"]
        .items()
        .iter()
        .find(|v| v["storage"] == true);
    stored.extend(
        storage
            .map(|v| v["name"].clone())
            .filter(|name| !stored.contains(name)),
    );
    crd.set(&["status", "storedVersions"], stored);
    crd.set(&["status", "acceptedNames"], crd["spec"]["names"].clone());
    if crd["status"]["conditions"].is_null() {
        let holds = |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": now()});
        let conditions = vec![
            holds("NamesAccepted", "NoConflicts"),
            holds("Established", "InitialNamesAccepted"),
        ];
        crd.set(&["status", "conditions"], conditions);
    }
}
