//! Empties namespaces, CRDs and APIBindings that are being deleted, and lets them go once they are empty.

use std::sync::Arc;

use serde_json::Value;

use super::bindings;
use crate::testing::api::collection::Collection;
use crate::testing::api::delete::{BINDING_FINALIZER, CRD_FINALIZER, DeleteOptions, delete};
use crate::testing::json::Json;
use crate::testing::state::builtin::{self, BINDINGS, CRDS, NAMESPACES};
use crate::testing::state::definition::{Definition, GroupResource, Origin};
use crate::testing::state::store::{Change, Stored};
use crate::testing::state::world::{ShardId, World};

pub(super) fn observe(
    world: &mut World,
    shard: ShardId,
    resource: &GroupResource,
    change: &Change,
) {
    let Some(object) = change.latest() else {
        return;
    };
    let cluster = &object.key.cluster;
    let was_deleting = change
        .old
        .as_ref()
        .is_some_and(|old| old.value.is_deleting());
    // A binding may have waited for its `storageVersions` to be trimmed.
    if change.new.is_some() && !(was_deleting && resource.parts() == BINDINGS) {
        if was_deleting
            || !matches!(resource.parts(), NAMESPACES | CRDS | BINDINGS)
            || !object.value.is_deleting()
        {
            return;
        }
        for collection in contents(world, shard, resource, object) {
            delete_all(world, &collection);
        }
        world.shards[shard]
            .draining
            .entry(cluster.clone())
            .or_default()
            .insert((resource.clone(), object.key.clone()));
    }
    let mut draining = world.shards[shard]
        .draining
        .remove(cluster)
        .unwrap_or_default();
    draining.retain(|(resource, key)| {
        let Some(holder) = world.shards[shard]
            .store
            .get(resource, key)
            .filter(|o| o.value.is_deleting())
            .cloned()
        else {
            return false;
        };
        let occupied = contents(world, shard, resource, &holder)
            .iter()
            .any(|c| c.objects(world).next().is_some())
            || resource.parts() == BINDINGS && bindings::cannot_be_emptied(world, shard, &holder);
        if !occupied {
            release(world, shard, resource, &holder);
        }
        occupied
    });
    if !draining.is_empty() {
        world.shards[shard]
            .draining
            .insert(cluster.clone(), draining);
    }
}

/// What has to be gone before `holder` may go.
fn contents(
    world: &World,
    shard: ShardId,
    resource: &GroupResource,
    holder: &Stored,
) -> Vec<Collection> {
    let collection = |definition| Collection::new(shard, &holder.key.cluster, definition);
    match resource.parts() {
        NAMESPACES => {
            let all = world.shards[shard]
                .catalog
                .own(&holder.key.cluster)
                .chain(builtin::all().map(|d| d as &Arc<_>));
            all.filter(|d| d.namespaced)
                .map(|d| collection(d).in_namespace(&holder.key.name))
                .collect()
        }
        BINDINGS => {
            let bound = holder.value["status"]["boundResources"].items();
            let binds = |entry: &Value, definition: &Definition| {
                (entry["group"].text(), entry["resource"].text()) == definition.resource.parts()
                    && entry["schema"]["identityHash"] == definition.identity
            };
            let own = world.shards[shard].catalog.own(&holder.key.cluster);
            own.filter(|d| bound.iter().any(|entry| binds(entry, d)))
                .map(collection)
                .collect()
        }
        _ => vec![collection(&Arc::new(Definition::from_crd(
            &holder.value,
            Origin::Custom,
        )))],
    }
}

pub(super) fn delete_all(world: &mut World, collection: &Collection) {
    let keys: Vec<_> = collection
        .objects(world)
        .map(|object| object.key.clone())
        .collect();
    for key in keys {
        // Without preconditions, deleting an object that exists does not fail.
        let _ = delete(
            world,
            &collection.in_namespace(&key.namespace),
            &key.name,
            &DeleteOptions::default(),
        );
    }
}

/// Takes the server's own finalizer off.
fn release(world: &mut World, shard: ShardId, resource: &GroupResource, holder: &Stored) {
    let mut value = holder.value.clone();
    let others: Vec<Value> = value
        .finalizers()
        .iter()
        .filter(|f| *f != CRD_FINALIZER && *f != BINDING_FINALIZER)
        .cloned()
        .collect();
    let store = &mut world.shards[shard].store;
    if others.is_empty() {
        return store.remove(resource, &holder.key);
    }
    value.set(&["metadata", "finalizers"], others);
    if resource.parts() == NAMESPACES {
        value.unset(&["spec", "finalizers"]);
    }
    store.put(resource, holder.with(value));
}
