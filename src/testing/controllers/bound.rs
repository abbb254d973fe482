//! Serves what the status of each binding says is bound, through the CRDs in `system:bound-crds`.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use serde_json::Value;

use super::exports::refresh_slices;
use crate::testing::api::collection::Collection;
use crate::testing::api::write::Write;
use crate::testing::json::Json;
use crate::testing::state::builtin::CRDS;
use crate::testing::state::definition::{Definition, GroupResource};
use crate::testing::state::exports::{BOUND_CRDS, bound_crd, bound_definition, bound_export};
use crate::testing::state::store::{Change, Stored};
use crate::testing::state::world::{ShardId, World};

/// How many requests miss an API after its binding says `Bound`.
const MISSES: usize = 2;

pub(super) fn observe(world: &mut World, shard: ShardId, change: &Change) {
    let Some(cluster) = change.latest().map(|binding| &binding.key.cluster) else {
        return;
    };
    let [old, new] = [&change.old, &change.new]
        .map(|binding| binding.as_ref().map_or(&Value::Null, |b| &b.value));
    let [before, after] = [old, new].map(|binding| binding["status"]["boundResources"].items());
    let name = |entry: &Value| {
        let resource = GroupResource::new(entry["group"].text(), entry["resource"].text());
        (resource, entry["schema"]["identityHash"].text().to_owned())
    };
    let delayed = world.settings.bindings_held || world.settings.strict && world.serving_request;
    for entry in after {
        let (resource, _) = name(entry);
        // On kcp, a ready workspace may not yet serve kcp's own APIs either. Here it does at once.
        if delayed
            && !resource.group.ends_with(".kcp.io")
            && before.iter().all(|old| name(old) != name(entry))
        {
            world.shards[shard]
                .late
                .insert((cluster.clone(), resource), MISSES);
        }
        count_up(
            &mut world.shards[shard].bindings_per_schema,
            entry["schema"]["UID"].text().into(),
        );
        if let Some(crd) = ensure_crd(world, shard, new, &entry["schema"]) {
            let definition = Definition {
                terminating: new.is_deleting(),
                ..bound_definition(&crd.value, &name(entry).1)
            };
            world.shards[shard].define(cluster, Arc::new(definition));
        }
    }
    for entry in before {
        let (state, uid) = (&mut world.shards[shard], entry["schema"]["UID"].text());
        if after.iter().all(|kept| name(kept) != name(entry)) {
            let (resource, identity) = name(entry);
            state.undefine(cluster, &resource, &identity);
            state.late.remove(&(cluster.clone(), resource));
        }
        if count_down(&mut state.bindings_per_schema, uid.into()) {
            let crds = Collection::builtin(shard, BOUND_CRDS, CRDS);
            state.store.remove(crds.resource(), &crds.key(uid));
        }
    }

    if let Some((cluster, name)) = bound_export(new)
        && count_up(
            &mut world.shards[shard].bindings_per_export,
            (cluster.into(), name.into()),
        )
    {
        refresh_slices(world, name);
    }
    if let Some((cluster, name)) = bound_export(old)
        && count_down(
            &mut world.shards[shard].bindings_per_export,
            (cluster.into(), name.into()),
        )
    {
        refresh_slices(world, name);
    }
}

/// A workspace that has moved here may be bound to a schema of which only another shard still has a CRD.
fn ensure_crd(
    world: &mut World,
    shard: ShardId,
    binding: &Value,
    schema: &Value,
) -> Option<Arc<Stored>> {
    let crds = |shard| Collection::builtin(shard, BOUND_CRDS, CRDS);
    let uid = schema["UID"].text();
    if let Some(crd) = crds(shard).find(world, uid) {
        return Some(crd);
    }
    let mut crd = match (0..world.shards.len()).find_map(|other| crds(other).find(world, uid)) {
        Some(crd) => crd.value.clone(),
        None => bound_crd(world.schema(bound_export(binding)?.0, schema["name"].text())?),
    };
    crd.unset(&["metadata", "resourceVersion"]);
    Write::new(world, &crds(shard)).create(crd).ok()
}

/// True for the first.
fn count_up<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K) -> bool {
    let count = counts.entry(key).or_default();
    *count += 1;
    *count == 1
}

/// True for the last.
fn count_down<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K) -> bool {
    let left = counts.remove(&key).unwrap_or_default().saturating_sub(1);
    counts.extend((left > 0).then_some((key, left)));
    left == 0
}
