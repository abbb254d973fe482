//! Writing a controller's findings into an object's status.

use serde_json::{Value, json};

use crate::testing::api::collection::Collection;
use crate::testing::api::write::Write;
use crate::testing::json::{Json, now};
use crate::testing::state::builtin::Name;
use crate::testing::state::store::Stored;
use crate::testing::state::world::{ShardId, World};

/// Sets a condition to true, or to false with a reason. Like kcp's, it has no `observedGeneration`.
pub(super) fn set_condition(object: &mut Value, kind: &str, failure: Option<&str>) {
    let mut new = match failure {
        None => json!({"type": kind, "status": "True"}),
        Some(reason) => {
            json!({"type": kind, "status": "False", "severity": "Error", "reason": reason})
        }
    };
    let mut conditions = object["status"]["conditions"].items().to_vec();
    let position = conditions
        .iter()
        .position(|condition| condition["type"] == kind);
    let unchanged = position
        .map(|index| &conditions[index])
        .filter(|old| old["status"] == new["status"]);
    new["lastTransitionTime"] =
        unchanged.map_or_else(|| now().into(), |old| old["lastTransitionTime"].clone());
    match position {
        Some(index) => conditions[index] = new,
        None => conditions.push(new),
    }
    object.set(&["status", "conditions"], conditions);
}

pub(super) fn save_status(
    world: &mut World,
    shard: ShardId,
    resource: Name,
    old: &Stored,
    new: Value,
) {
    if new["status"] != old.value["status"] {
        let collection = Collection::builtin(shard, &old.key.cluster, resource);
        if let Err(error) = Write::new(world, &collection)
            .status()
            .update(&old.key.name, new)
        {
            tracing::warn!(
                code = error.code(),
                name = old.key.name,
                "the embedded kcp could not write a status"
            );
        }
    }
}
