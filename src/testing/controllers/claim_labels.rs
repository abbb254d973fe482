//! Labels the objects that were there before a binding's claims changed.

use serde_json::Value;

use crate::testing::api::claims::{covers, relabel};
use crate::testing::api::collection::Collection;
use crate::testing::json::Json;
use crate::testing::state::store::Change;
use crate::testing::state::world::{ShardId, World};

pub(super) fn observe(world: &mut World, shard: ShardId, change: &Change) {
    let [before, after] = [&change.old, &change.new].map(|binding| {
        let binding = binding.as_ref().map_or(&Value::Null, |b| &b.value);
        binding["status"]["appliedPermissionClaims"].items()
    });
    // kcp's controller only touches the objects, and leaves the labels to admission.
    let acts = before != after && !world.settings.skip_claim_admission;
    // It does nothing about a binding that has gone.
    let Some(cluster) = change.new.as_ref().filter(|_| acts).map(|b| &b.key.cluster) else {
        return;
    };
    for definition in world.shards[shard].catalog.served(cluster) {
        if !(before.iter().chain(after)).any(|claim| covers(claim, &definition.resource)) {
            continue;
        }
        let collection = Collection::new(shard, cluster, &definition);
        for object in collection.objects(world).cloned().collect::<Vec<_>>() {
            let mut value = object.value.clone();
            relabel(world, &collection, &mut value);
            if value != object.value {
                let store = &mut world.shards[shard].store;
                store.put(&definition.resource, object.with(value));
            }
        }
    }
}
