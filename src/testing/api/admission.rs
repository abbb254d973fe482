//! What the server itself puts into an object on its way to storage.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::collection::Collection;
use super::{claims, tenancy};
use crate::testing::error::{Error, Result};
use crate::testing::json::{CLUSTER_ANNOTATION, Json, now};
use crate::testing::state::builtin::{
    BINDINGS, CRDS, EXPORTS, NAMESPACES, SCHEMAS, SECRETS, SLICES, WORKSPACES,
};
use crate::testing::state::exports::export_reference;
use crate::testing::state::world::World;

const PATH: &str = "kcp.io/path";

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

/// Refuses those of kcp's own objects that its admission does not let in.
pub(super) fn check_new(world: &World, collection: &Collection, object: &Value) -> Result<()> {
    let (strict, spec) = (world.settings.strict, &object["spec"]);
    // Without a path, kcp does not look for the export.
    let dangling = |reference: &Value| {
        let (path, name) = (reference["path"].text(), reference["name"].text());
        let kind = &collection.definition.kind;
        (!path.is_empty() && world.export(path, name).is_none()).then(|| {
            format!("unable to create {kind}: no permission to bind to export {path}:{name}")
        })
    };
    let why = match collection.resource().parts() {
        // kcp has this check, but does not switch it on.
        CRDS if !strict && is_bound(world, collection, object) => {
            Some("it overlaps with a resource that an APIBinding binds".into())
        }
        BINDINGS if strict => dangling(export_reference(object)),
        SLICES if strict => dangling(&spec["export"]),
        SCHEMAS if strict && spec["names"]["listKind"].text().is_empty() => {
            Some("[spec.names.listKind: Required value]".into())
        }
        SCHEMAS if strict => {
            let (name, plural) = (object.meta("name"), spec["names"]["plural"].text());
            let group = Some(spec["group"].text()).filter(|group| !group.is_empty());
            let ending = format!(".{plural}.{}", group.unwrap_or("core"));
            let why = format!("[metadata.name: Invalid value: {name:?}: must end in {ending}]");
            (!name.ends_with(&ending)).then_some(why)
        }
        _ => None,
    };
    why.map_or(Ok(()), |why| {
        Err(collection.forbidden(object.meta("name"), &why))
    })
}

/// The defaults of built-ins.
pub(super) fn fill_in(collection: &Collection, old: Option<&Value>, object: &mut Value) {
    match collection.resource().parts() {
        SECRETS => secret(object),
        NAMESPACES => namespace(old, object),
        _ => {}
    }
}

pub(super) fn admit(
    world: &World,
    collection: &Collection,
    old: Option<&Value>,
    object: &mut Value,
    status: bool,
) -> Result<()> {
    object.set(
        &["metadata", "annotations", CLUSTER_ANNOTATION],
        collection.cluster(),
    );
    fill_in(collection, old, object);
    let strict = world.settings.strict;
    let has_claims = collection.is(EXPORTS) || collection.is(BINDINGS);
    if strict && has_claims && collection.version == "v1alpha2" {
        fill_in_claims(object);
    }
    match collection.resource().parts() {
        CRDS => establish(object),
        BINDINGS => label_binding(world, collection, object),
        WORKSPACES if strict && old.is_none() => {
            tenancy::admit_workspace(world, collection, object)?
        }
        SCHEMAS if strict && old.is_some_and(|old| old["spec"] != object["spec"]) => {
            let why = "[spec: Invalid value: is immutable]";
            return Err(collection.forbidden(object.meta("name"), why));
        }
        _ => {}
    }
    let hook = collection
        .forwarded
        .as_ref()
        .and_then(|it| it.hook.as_deref());
    if let (Some((hook, name)), Some(old)) = (hook, old) {
        tenancy::check_release(*hook, name, old, object)?;
    }
    if status {
        return Ok(());
    }
    if (matches!(collection.resource().parts(), EXPORTS | BINDINGS)
        || !object["metadata"]["annotations"][PATH].is_null())
        && let Some(location) = world.clusters.get(collection.cluster())
    {
        object.set(&["metadata", "annotations", PATH], location.path.as_str());
    }
    if let Some(forwarded) = &collection.forwarded {
        for (key, value) in forwarded.claim_selector["matchLabels"]
            .as_object()
            .into_iter()
            .flatten()
        {
            if object["metadata"]["labels"][key].is_null() {
                object.set(&["metadata", "labels", key], value.clone());
            }
        }
        collection.check_claim_selector(object)?;
    }
    if !world.settings.skip_claim_admission {
        claims::relabel(world, collection, object);
    }
    Ok(())
}

fn fill_in_claims(holder: &mut Value) {
    let claims = holder.pointer_mut("/spec/permissionClaims");
    for claim in claims.and_then(Value::as_array_mut).into_iter().flatten() {
        for field in ["group", "identityHash"] {
            if claim[field].is_null() {
                claim.set(&[field], "");
            }
        }
    }
}

fn is_bound(world: &World, crds: &Collection, crd: &Value) -> bool {
    let name = (
        crd["spec"]["group"].text(),
        crd["spec"]["names"]["plural"].text(),
    );
    let mut own = world.shards[crds.shard].catalog.own(crds.cluster());
    own.any(|definition| definition.resource.parts() == name && !definition.identity.is_empty())
}

fn label_binding(world: &World, collection: &Collection, binding: &mut Value) {
    let reference = export_reference(binding);
    if let Some(cluster) = world.referenced_cluster(collection.cluster(), reference) {
        let hash = claims::export_hash(cluster, reference["name"].text());
        binding.set(&["metadata", "labels", claims::EXPORT_LABEL], hash);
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
