//! kcp's garbage collector: dependents follow their owners, within one workspace.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::testing::api::collection::Collection;
use crate::testing::api::delete::{DeleteOptions, delete};
use crate::testing::api::patch::PatchKind;
use crate::testing::api::write::Write;
use crate::testing::json::Json;
use crate::testing::state::definition::GroupResource;
use crate::testing::state::store::{Change, Key, Stored};
use crate::testing::state::world::{ShardId, World};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

struct Object {
    collection: Collection,
    stored: Arc<Stored>,
}

enum Owner {
    There(Object),
    Gone,
    UnknownKind,
}

pub(super) fn observe(
    world: &mut World,
    shard: ShardId,
    resource: &GroupResource,
    change: &Change,
) {
    index(world, shard, resource, change);
    let Some(latest) = change.latest().filter(|_| world.settings.collect_garbage) else {
        return;
    };
    if change.new.is_none() {
        for dependent in dependents(world, shard, latest) {
            collect(world, &dependent);
        }
    } else if let Some(object) = Object::find(world, shard, resource, &latest.key) {
        collect(world, &object);
        finalize(world, &object);
    }
    // An owner in foreground deletion may have been waiting for this dependent.
    for reference in change.old.iter().flat_map(|old| references(old)) {
        if let Owner::There(owner) = owner(world, shard, &latest.key, reference)
            && owner.is_held_by(FOREGROUND)
        {
            release_if_unblocked(world, &owner);
        }
    }
}

fn index(world: &mut World, shard: ShardId, resource: &GroupResource, change: &Change) {
    let index = &mut world.shards[shard].dependents;
    let entry = |reference: &Value, object: &Stored| {
        let owner = reference["uid"].text().to_owned();
        (owner, Some((resource.clone(), object.key.clone())))
    };
    if let Some(old) = &change.old {
        for reference in references(old) {
            index.remove(&entry(reference, old));
        }
    }
    if let Some(new) = &change.new {
        index.extend(references(new).iter().map(|r| entry(r, new)));
    }
}

fn references(object: &Stored) -> &[Value] {
    object.value["metadata"]["ownerReferences"].items()
}

fn dependents(world: &World, shard: ShardId, owner: &Stored) -> Vec<Object> {
    let uid = owner.value.meta("uid");
    (world.shards[shard].dependents)
        .range((uid.to_owned(), None)..)
        .take_while(|(owner, _)| owner == uid)
        .filter_map(|(_, dependent)| dependent.as_ref())
        .filter(|(_, key)| key.cluster == owner.key.cluster)
        .filter_map(|(resource, key)| Object::find(world, shard, resource, key))
        .collect()
}

fn owner(world: &World, shard: ShardId, dependent: &Key, reference: &Value) -> Owner {
    let api_version = reference["apiVersion"].text();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let definition = world.shards[shard]
        .catalog
        .find_kind(&dependent.cluster, group, reference["kind"].text())
        .filter(|d| d.serves(version) && !(d.namespaced && dependent.namespace.is_empty()));
    let Some(definition) = definition else {
        return Owner::UnknownKind;
    };
    let mut collection = Collection::new(shard, &dependent.cluster, definition);
    if definition.namespaced {
        collection = collection.in_namespace(&dependent.namespace);
    }
    collection
        .find(world, reference["name"].text())
        .filter(|stored| reference["uid"] == stored.value.meta("uid"))
        .map_or(Owner::Gone, |stored| {
            Owner::There(Object { collection, stored })
        })
}

/// Deletes an object that has no owner left, or else drops its references to those that have gone.
fn collect(world: &mut World, object: &Object) {
    let Object { collection, stored } = object;
    let (mut kept, mut awaited) = (Vec::new(), false);
    for reference in references(stored) {
        match owner(world, collection.shard, &stored.key, reference) {
            Owner::Gone => {}
            Owner::There(owner) if owner.is_held_by(FOREGROUND) => awaited = true,
            Owner::There(_) | Owner::UnknownKind => kept.push(reference),
        }
    }
    if stored.value.is_deleting() || kept.len() == references(stored).len() {
        return;
    }
    if !kept.is_empty() {
        return object.set(world, "ownerReferences", json!(kept));
    }
    let foreground = awaited && !dependents(world, collection.shard, stored).is_empty();
    let options = DeleteOptions {
        propagation: foreground.then(|| "Foreground".into()),
        ..DeleteOptions::default()
    };
    // It fails only for what may not be deleted, such as the namespace `default`.
    let _ = delete(world, collection, &stored.key.name, &options);
}

/// Does what the finalizers `orphan` and `foregroundDeletion` ask for.
fn finalize(world: &mut World, owner: &Object) {
    let shard = owner.collection.shard;
    if owner.is_held_by(ORPHAN) {
        for dependent in dependents(world, shard, &owner.stored) {
            let others = references(&dependent.stored)
                .iter()
                .filter(|reference| reference["uid"] != owner.stored.value.meta("uid"));
            dependent.set(world, "ownerReferences", others.cloned().collect());
        }
        owner.release(world, ORPHAN);
    } else if owner.is_held_by(FOREGROUND) {
        for dependent in dependents(world, shard, &owner.stored) {
            collect(world, &dependent);
        }
        release_if_unblocked(world, owner);
    }
}

fn release_if_unblocked(world: &mut World, owner: &Object) {
    let blocks = |reference: &Value| {
        reference["uid"] == owner.stored.value.meta("uid")
            && reference["blockOwnerDeletion"] == true
    };
    let blocked = dependents(world, owner.collection.shard, &owner.stored)
        .iter()
        .any(|dependent| references(&dependent.stored).iter().any(blocks));
    if !blocked {
        owner.release(world, FOREGROUND);
    }
}

impl Object {
    fn find(world: &World, shard: ShardId, resource: &GroupResource, key: &Key) -> Option<Self> {
        let definition = world.shards[shard].catalog.find(&key.cluster, resource)?;
        let collection =
            Collection::new(shard, &key.cluster, definition).in_namespace(&key.namespace);
        let stored = collection.find(world, &key.name)?;
        Some(Self { collection, stored })
    }

    fn is_held_by(&self, finalizer: &str) -> bool {
        let value = &self.stored.value;
        value.is_deleting() && value.finalizers().iter().any(|f| f == finalizer)
    }

    fn release(&self, world: &mut World, finalizer: &str) {
        let others = self.stored.value.finalizers().iter();
        let others = others.filter(|f| *f != finalizer).cloned().collect();
        self.set(world, "finalizers", others);
    }

    fn set(&self, world: &mut World, field: &str, value: Value) {
        let patch = json!({"metadata": {field: value}});
        // It fails only if the object has gone meanwhile.
        let _ = Write::new(world, &self.collection).patch(
            &self.stored.key.name,
            PatchKind::Merge,
            patch,
        );
    }
}
