//! kcp's controllers. They run to completion after every write, so a test never waits for them.

pub(crate) mod bindings;
mod bound;
mod claim_labels;
mod cleanup;
pub(crate) mod clusters;
mod conditions;
mod contents;
mod crds;
pub(crate) mod exports;
mod garbage;
mod identity;
pub(crate) mod shards;
pub(crate) mod workspaces;

use super::json::Json;
use super::state::builtin::{BINDINGS, CRDS, EXPORTS, NAMESPACES, PARTITIONS, SCHEMAS, SLICES};
use super::state::definition::GroupResource;
use super::state::store::Change;
use super::state::world::{ShardId, World};

/// Reacts to every change that has not been seen yet, including those that this causes.
pub(crate) fn settle(world: &mut World) {
    while let Some((shard, (resource, change))) = (world.shards.iter_mut().enumerate())
        .find_map(|(id, shard)| Some((id, shard.store.unseen.pop_front()?)))
    {
        observe(world, shard, &resource, &change);
        cleanup::observe(world, shard, &resource, &change);
        if world.settings.strict {
            workspaces::observe(world, shard, &resource, &change);
        }
        garbage::observe(world, shard, &resource, &change);
    }
}

fn observe(world: &mut World, shard: ShardId, resource: &GroupResource, change: &Change) {
    let Some(object) = change.latest() else {
        return;
    };
    let (created, removed) = (change.old.is_none(), change.new.is_none());
    let strict = world.settings.strict;
    match resource.parts() {
        CRDS => crds::observe(&mut world.shards[shard], change),
        NAMESPACES if created && strict => contents::fill_namespace(world, shard, &object.key),
        PARTITIONS if strict => exports::refresh_all_slices(world),
        SCHEMAS if created => {
            let exports = world
                .everywhere(EXPORTS)
                .filter(|(_, export)| export.key.cluster == object.key.cluster);
            let names: Vec<_> = exports.map(|(_, export)| export.key.name.clone()).collect();
            bindings::reconcile_by_export(world, |name| names.iter().any(|n| n == name));
        }
        EXPORTS => {
            exports::observe(world, shard, change);
            bindings::reconcile_by_export(world, |name| name == object.key.name);
        }
        SLICES
            if change
                .old
                .as_ref()
                .is_none_or(|old| old.value["spec"] != object.value["spec"]) =>
        {
            exports::refresh_slices(world, object.value["spec"]["export"]["name"].text())
        }
        BINDINGS => {
            bound::observe(world, shard, change);
            if strict {
                claim_labels::observe(world, shard, change);
            }
            // A status that a test wrote by hand stays until the spec or the export changes.
            if change
                .old
                .as_ref()
                .is_none_or(|old| old.value["spec"] != object.value["spec"])
            {
                bindings::reconcile(world, shard, &object.key);
            }
        }
        _ => {}
    }
    if removed && matches!(resource.parts(), CRDS | BINDINGS) {
        bindings::reconcile_cluster(world, shard, &object.key.cluster);
    }
}
