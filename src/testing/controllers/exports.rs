//! APIExports and their endpoint slices.

use std::sync::Arc;

use serde_json::{Value, json};

use super::conditions::{save_status, set_condition};
use super::identity;
use crate::testing::api::collection::Collection;
use crate::testing::api::delete::{DeleteOptions, delete};
use crate::testing::api::write::Write;
use crate::testing::export_spec::SKIP_SLICE_ANNOTATION;
use crate::testing::json::{Json, random_text};
use crate::testing::state::builtin::{EXPORTS, PARTITIONS, SLICES};
use crate::testing::state::definition::GroupResource;
use crate::testing::state::store::{Change, Stored};
use crate::testing::state::world::{ShardId, World};

pub(super) fn observe(world: &mut World, shard: ShardId, change: &Change) {
    let Some(export) = change.latest() else {
        return;
    };
    let (slices, name) = (
        Collection::builtin(shard, &export.key.cluster, SLICES),
        &export.key.name,
    );
    let skips_slice = !export.value["metadata"]["annotations"][SKIP_SLICE_ANNOTATION].is_null();
    // Either write fails only if the slice is already as it should be.
    if change.old.is_none() && !skips_slice && !world.settings.legacy_export_urls {
        let owner = json!({"apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIExport", "name": name, "uid": export.value.meta("uid")});
        let _ = Write::new(world, &slices).create(json!({
            "apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIExportEndpointSlice",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"export": {"name": name, "path": export.value["metadata"]["annotations"]["kcp.io/path"]}},
        }));
    } else if change.new.is_none()
        && let Some(slice) = slices.find(world, name)
        && slice.value["metadata"]["ownerReferences"][0]["uid"] == export.value.meta("uid")
    {
        let _ = delete(world, &slices, name, &DeleteOptions::default());
    }
    if let Some(export) = Collection::builtin(shard, &export.key.cluster, EXPORTS).find(world, name)
    {
        reconcile(world, shard, &export);
    }
    if change.old.is_none() || change.new.is_none() {
        refresh_slices(world, name);
    }
}

/// For when the shards or the settings change.
pub(crate) fn reconcile_all(world: &mut World) {
    let exports: Vec<_> = world
        .everywhere(EXPORTS)
        .map(|(shard, export)| (shard, export.clone()))
        .collect();
    for (shard, export) in exports {
        reconcile(world, shard, &export);
    }
}

fn reconcile(world: &mut World, shard: ShardId, export: &Stored) {
    let mut new = export.value.clone();
    if new["status"]["identityHash"].text().is_empty() {
        let hash = if world.settings.strict {
            identity::hash(world, shard, export)
        } else {
            Some(random_text(b"0123456789abcdef", 64))
        };
        new.set_or_omit(&["status", "identityHash"], hash);
    }
    let unknown = new["status"]["identityHash"].is_null();
    set_condition(
        &mut new,
        "IdentityValid",
        unknown.then_some("IdentityVerificationFailed"),
    );
    let listed = world
        .shards
        .iter()
        .filter(|shard| world.settings.legacy_export_urls && !shard.removed);
    let urls: Value = listed
        .map(|shard| json!({"url": shard.export_url(&export.key.cluster, &export.key.name)}))
        .collect();
    new.set_or_omit(&["status", "virtualWorkspaces"], urls);
    save_status(world, shard, EXPORTS, export, new);
}

/// Brings the slices of every export of this name up to date.
pub(crate) fn refresh_slices(world: &mut World, export: &str) {
    refresh(world, |name| name == export);
}

pub(super) fn refresh_all_slices(world: &mut World) {
    refresh(world, |_| true);
}

fn refresh(world: &mut World, wanted: impl Fn(&str) -> bool) {
    let slices = world
        .everywhere(SLICES)
        .filter(|(_, slice)| wanted(slice.value["spec"]["export"]["name"].text()));
    let slices: Vec<(_, Arc<_>)> = slices
        .map(|(shard, slice)| (shard, slice.clone()))
        .collect();
    for (shard, slice) in slices {
        reconcile_slice(world, shard, &slice);
    }
}

/// Each shard adds and withdraws its own URL, and leaves all others alone.
fn reconcile_slice(world: &mut World, shard: ShardId, slice: &Stored) {
    let export = world.referenced_export(&slice.key.cluster, &slice.value["spec"]["export"]);
    let mut endpoints = Vec::new();
    let unpartitioned = world.settings.strict && lacks_partition(world, shard, slice);
    if let Some(export) = export.filter(|_| !unpartitioned) {
        endpoints = slice.value["status"]["endpoints"].items().to_vec();
        let name = (export.key.cluster.clone(), export.key.name.clone());
        for shard in &world.shards {
            let url = shard.export_url(&name.0, &name.1);
            if !shard.bindings_per_export.contains_key(&name) || world.withdrawn.contains(&name) {
                endpoints.retain(|endpoint| endpoint["url"] != url);
            } else if endpoints.iter().all(|endpoint| endpoint["url"] != url) {
                endpoints.push(json!({"url": url}));
            }
        }
    }
    let mut new = slice.value.clone();
    new.set_or_omit(&["status", "endpoints"], endpoints);
    set_condition(
        &mut new,
        "APIExportValid",
        export.is_none().then_some("APIExportNotFound"),
    );
    set_condition(
        &mut new,
        "PartitionValid",
        unpartitioned.then_some("PartitionInvalidReference"),
    );
    save_status(world, shard, SLICES, slice, new);
}

/// A partition that exists takes in every shard, whatever its selector.
fn lacks_partition(world: &World, shard: ShardId, slice: &Stored) -> bool {
    let (cluster, name) = (&slice.key.cluster, slice.value["spec"]["partition"].text());
    let resource = GroupResource::new(PARTITIONS.0, PARTITIONS.1);
    let definition = world.shards[shard].catalog.find(cluster, &resource);
    let partition = definition.and_then(|d| Collection::new(shard, cluster, d).find(world, name));
    !name.is_empty() && partition.is_none()
}
