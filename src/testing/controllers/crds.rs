//! Serves what the CRDs of each workspace define.

use std::sync::Arc;

use crate::testing::state::definition::{Definition, Origin};
use crate::testing::state::store::Change;
use crate::testing::state::world::ShardState;

pub(super) fn observe(shard: &mut ShardState, change: &Change) {
    let Some(crd) = change
        .latest()
        .filter(|crd| !crd.key.cluster.starts_with("system:"))
    else {
        return;
    };
    let definition = Definition::from_crd(&crd.value, Origin::Custom);
    match change.new {
        Some(_) => shard.define(&crd.key.cluster, Arc::new(definition)),
        None => shard.undefine(&crd.key.cluster, &definition.resource, ""),
    }
}
