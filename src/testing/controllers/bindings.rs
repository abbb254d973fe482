//! Binds APIBindings to their exports, and says so in their status.

use serde_json::{Value, json};

use super::conditions::{save_status, set_condition};
use crate::testing::api::collection::Collection;
use crate::testing::api::conversion::same_claim;
use crate::testing::api::delete::BINDING_FINALIZER;
use crate::testing::api::patch::PatchKind;
use crate::testing::api::write::Write;
use crate::testing::json::Json;
use crate::testing::state::builtin::BINDINGS;
use crate::testing::state::definition::GroupResource;
use crate::testing::state::exports::export_reference;
use crate::testing::state::store::{Key, Stored};
use crate::testing::state::world::{ShardId, World};

/// Reconciles the bindings, on all shards, whose reference has an export name that `wanted` accepts.
pub(super) fn reconcile_by_export(world: &mut World, wanted: impl Fn(&str) -> bool) {
    if world.settings.bindings_held {
        return;
    }
    let bindings = world
        .everywhere(BINDINGS)
        .filter(|(_, binding)| wanted(export_reference(&binding.value)["name"].text()));
    for (shard, key) in bindings
        .map(|(shard, binding)| (shard, binding.key.clone()))
        .collect::<Vec<_>>()
    {
        reconcile(world, shard, &key);
    }
}

/// Ends a hold: every bound API is served, and every binding catches up with its export.
pub(crate) fn release(world: &mut World) {
    world.settings.bindings_held = false;
    world.shards.iter_mut().for_each(|shard| shard.late.clear());
    reconcile_by_export(world, |_| true);
}

/// For when a name that a binding may be waiting for becomes free.
pub(super) fn reconcile_cluster(world: &mut World, shard: ShardId, cluster: &str) {
    for key in world
        .bindings(shard, cluster)
        .map(|binding| binding.key.clone())
        .collect::<Vec<_>>()
    {
        reconcile(world, shard, &key);
    }
}

/// kcp empties a binding at each version in its `storageVersions`, and never gets past one that is not served.
pub(super) fn cannot_be_emptied(world: &World, shard: ShardId, binding: &Stored) -> bool {
    let is_stuck = |entry: &Value| {
        let resource = GroupResource::new(entry["group"].text(), entry["resource"].text());
        let definition = world.shards[shard]
            .catalog
            .find(&binding.key.cluster, &resource);
        let mut versions = entry["storageVersions"].items().iter();
        definition
            .is_some_and(|definition| versions.any(|version| !definition.serves(version.text())))
    };
    world.settings.strict
        && binding.value["status"]["boundResources"]
            .items()
            .iter()
            .any(is_stuck)
}

pub(super) fn reconcile(world: &mut World, shard: ShardId, key: &Key) {
    let bindings = Collection::builtin(shard, &key.cluster, BINDINGS);
    let Some(mut binding) = bindings
        .find(world, &key.name)
        .filter(|binding| !binding.value.is_deleting())
    else {
        return;
    };
    let export = world
        .referenced_export(&key.cluster, export_reference(&binding.value))
        .cloned();
    let mut finalizers = binding.value.finalizers().to_vec();
    let unprotected = !finalizers.contains(&BINDING_FINALIZER.into());
    // The first write after the export is found also gets the binding its labels.
    if unprotected || export.is_some() && binding.value["status"]["apiExportClusterName"].is_null()
    {
        finalizers.extend(unprotected.then(|| BINDING_FINALIZER.into()));
        let patch = json!({"metadata": {"finalizers": finalizers}});
        binding = Write::new(world, &bindings)
            .patch(&key.name, PatchKind::Merge, patch)
            .unwrap_or(binding);
    }

    let mut new = binding.value.clone();
    let failure = match &export {
        Some(export) => {
            record_claims(&mut new, &export.value);
            new.set(
                &["status", "apiExportClusterName"],
                export.key.cluster.as_str(),
            );
            bind(world, shard, &key.cluster, export, &mut new)
        }
        None => Some("APIExportNotFound"),
    };
    set_condition(
        &mut new,
        "APIExportValid",
        failure.filter(|reason| *reason != "NamingConflicts"),
    );
    set_condition(&mut new, "BindingUpToDate", failure);
    // Neither `Bound` nor `Ready` ever goes back.
    let failure = failure.filter(|_| new["status"]["phase"] != "Bound");
    new.set(
        &["status", "phase"],
        if failure.is_none() {
            "Bound"
        } else {
            "Binding"
        },
    );
    set_condition(&mut new, "InitialBindingCompleted", failure);
    set_condition(&mut new, "Ready", failure);
    save_status(world, shard, BINDINGS, &binding, new);
}

/// Fills in `boundResources`, and returns the reason if some resource could not be bound.
fn bind(
    world: &World,
    shard: ShardId,
    cluster: &str,
    export: &Stored,
    binding: &mut Value,
) -> Option<&'static str> {
    let identity = export.value["status"]["identityHash"].text();
    if identity.is_empty() {
        return Some("MissingIdentityHash");
    }
    let (mut bound, mut failure) = (binding["status"]["boundResources"].items().to_vec(), None);
    for resource in export.value["spec"]["resources"].items() {
        let Some(schema) = world.schema(&export.key.cluster, resource["schema"].text()) else {
            failure = Some("InternalError");
            continue;
        };
        let spec = &schema.value["spec"];
        let (group, plural) = (spec["group"].text(), spec["names"]["plural"].text());
        let same = |entry: &Value| entry["group"] == group && entry["resource"] == plural;
        let position = bound.iter().position(same);
        let taken = world.shards[shard]
            .catalog
            .find(cluster, &GroupResource::new(group, plural))
            .is_some()
            || world.bindings(shard, cluster).any(|other| {
                other.value["status"]["boundResources"]
                    .items()
                    .iter()
                    .any(same)
            });
        if position.is_none() && taken {
            failure = Some("NamingConflicts");
            continue;
        }
        let mut versions = position.map_or(Vec::new(), |index| {
            bound[index]["storageVersions"].items().to_vec()
        });
        let storage = spec["versions"]
            .items()
            .iter()
            .find(|version| version["storage"] == true);
        versions.extend(
            storage
                .map(|version| version["name"].clone())
                .filter(|name| !versions.contains(name)),
        );
        let entry = json!({
            "group": group, "resource": plural, "storageVersions": versions,
            "schema": {"name": schema.key.name, "UID": schema.value.meta("uid"), "identityHash": identity},
        });
        match position {
            Some(index) => bound[index] = entry,
            None => bound.push(entry),
        }
    }
    binding.set_or_omit(&["status", "boundResources"], bound);
    failure
}

fn record_claims(binding: &mut Value, export: &Value) {
    let asked = export["spec"]["permissionClaims"].items();
    let accepted = binding["spec"]["permissionClaims"]
        .items()
        .iter()
        .filter(|claim| claim["state"] == "Accepted");
    let (mut applied, unasked): (Vec<_>, Vec<_>) = accepted
        .cloned()
        .partition(|claim| asked.iter().any(|a| same_claim(a, claim)));
    applied
        .iter_mut()
        .for_each(|claim| drop(claim.unset(&["state"])));
    binding.set_or_omit(&["status", "exportPermissionClaims"], asked);
    binding.set_or_omit(&["status", "appliedPermissionClaims"], applied);
    set_condition(
        binding,
        "PermissionClaimsValid",
        (!unasked.is_empty()).then_some("InvalidPermissionClaims"),
    );
    set_condition(binding, "PermissionClaimsApplied", None);
}
