//! Finds the collection that a shortcut's arguments mean.

use serde_json::Value;

use crate::testing::api::collection::Collection;
use crate::testing::error::{Error, Result};
use crate::testing::json::Json;
use crate::testing::state::definition::GroupResource;
use crate::testing::state::world::World;

/// By `<plural>[.<version>][.<group>]`. Without a version: the preferred one, or the stored one if none is served.
pub(super) fn resource(world: &World, cluster: &str, spelling: &str) -> Result<Collection> {
    let shard = world.location(cluster)?.shard;
    let (plural, rest) = spelling.split_once('.').unwrap_or((spelling, ""));
    let (version, group) = rest.split_once('.').unwrap_or((rest, ""));
    let find = |group| {
        world.shards[shard]
            .catalog
            .find(cluster, &GroupResource::new(group, plural))
    };
    let (definition, version) = match (find(rest), find(group)) {
        (Some(definition), _) => (
            definition,
            definition
                .served()
                .next()
                .map_or(&*definition.storage, |v| &v.name),
        ),
        (_, Some(definition)) if definition.serves(version) => (definition, version),
        _ => {
            return Err(Error::new(
                404,
                format!("the workspace does not serve {spelling}"),
            ));
        }
    };
    Ok(Collection {
        version: version.into(),
        ..Collection::new(shard, cluster, definition)
    })
}

/// By an object's apiVersion, kind and namespace.
pub(super) fn object(world: &World, cluster: &str, object: &Value) -> Result<Collection> {
    let shard = world.location(cluster)?.shard;
    let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let definition = world.shards[shard]
        .catalog
        .find_kind(cluster, group, kind)
        .filter(|d| d.serves(version));
    let definition = definition.ok_or_else(|| {
        Error::new(
            404,
            format!("the workspace does not serve kind {kind:?} at {api_version:?}"),
        )
    })?;
    let collection = Collection {
        version: version.into(),
        ..Collection::new(shard, cluster, definition)
    };
    Ok(in_namespace(&collection, object.meta("namespace")))
}

/// By a resource and `[<namespace>/]<name>`.
pub(super) fn named<'a>(
    world: &World,
    cluster: &str,
    spelling: &str,
    key: &'a str,
) -> Result<(Collection, &'a str)> {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    Ok((
        in_namespace(&resource(world, cluster, spelling)?, namespace),
        name,
    ))
}

fn in_namespace(collection: &Collection, namespace: &str) -> Collection {
    collection.in_namespace(match (collection.definition.namespaced, namespace) {
        (false, _) => "",
        (true, "") => "default",
        (true, namespace) => namespace,
    })
}
