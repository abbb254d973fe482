//! The life of logical clusters.

use std::sync::Arc;

use serde_json::json;

use super::contents;
use crate::testing::api::collection::Collection;
use crate::testing::api::write::Write;
use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::{Json, random_text};
use crate::testing::names::is_dns_label;
use crate::testing::state::builtin::{self, LOGICAL_CLUSTERS, NAMESPACES};
use crate::testing::state::definition::GroupResource;
use crate::testing::state::store::Stored;
use crate::testing::state::world::{Location, ROOT, ShardId, World};

/// Creates the workspace `<parent>:<name>`, and returns its cluster's name and its path.
pub(super) fn create_workspace(
    world: &mut World,
    shard: ShardId,
    parent: &str,
    name: &str,
) -> Result<(String, String)> {
    let path = format!("{parent}:{name}");
    if !is_dns_label(name) {
        let cause = Cause::invalid("metadata.name", "must be a lowercase RFC 1123 label");
        return Err(Error::invalid(
            "tenancy.kcp.io",
            "Workspace",
            name,
            &[cause],
        ));
    }
    if world.paths.contains_key(&path) {
        return Err(Error::new(409, format!("workspace {path} already exists"))
            .with_reason("AlreadyExists"));
    }
    let cluster = random_text(b"0123456789abcdefghijklmnopqrstuvwxyz", 16);
    initialize(world, shard, &cluster, &path)?;
    Ok((cluster, path))
}

pub(super) fn initialize(
    world: &mut World,
    shard: ShardId,
    cluster: &str,
    path: &str,
) -> Result<()> {
    world.clusters.insert(
        cluster.into(),
        Location {
            shard,
            path: path.into(),
        },
    );
    world.paths.insert(path.into(), cluster.into());
    let logical_clusters = Collection::builtin(shard, cluster, LOGICAL_CLUSTERS);
    let mut logical_cluster = json!({
        "apiVersion": "core.kcp.io/v1alpha1", "kind": "LogicalCluster",
        "metadata": {"name": "cluster", "annotations": {"kcp.io/path": path}}, "spec": {},
    });
    logical_cluster = Write::new(world, &logical_clusters)
        .create(logical_cluster)?
        .value
        .clone();
    logical_cluster["status"] =
        json!({"phase": "Ready", "URL": format!("{}/clusters/{cluster}", world.shards[shard].url)});
    Write::new(world, &logical_clusters)
        .status()
        .update("cluster", logical_cluster)?;
    let namespaces = Collection::builtin(shard, cluster, NAMESPACES);
    Write::new(world, &namespaces).create(json!({"metadata": {"name": "default"}}))?;
    if world.settings.strict {
        if cluster == ROOT {
            contents::export_root_apis(world)?;
        }
        contents::fill_workspace(world, shard, cluster)?;
    }
    Ok(())
}

/// Removes a workspace and those below it at once, whatever finalizers their objects have.
pub(super) fn delete_workspace(world: &mut World, cluster: &str) -> Result<()> {
    if cluster == ROOT {
        return Err(Error::new(403, "the root workspace cannot be deleted"));
    }
    let prefix = format!("{}:", world.location(cluster)?.path);
    let below = world
        .paths
        .range(prefix.clone()..)
        .take_while(|(path, _)| path.starts_with(&prefix));
    for cluster in below
        .map(|(_, cluster)| cluster.clone())
        .chain([cluster.into()])
        .collect::<Vec<_>>()
    {
        purge(world, &cluster);
    }
    Ok(())
}

pub(super) fn purge(world: &mut World, cluster: &str) {
    if let Some(location) = world.clusters.remove(cluster) {
        world.paths.remove(&location.path);
        vacate(world, location.shard, cluster);
    }
}

/// The first half of a move: the objects appear on `target`, with their UIDs. Returns the shard to [`vacate`].
pub(crate) fn copy_to(world: &mut World, cluster: &str, target: ShardId) -> Result<ShardId> {
    let Location {
        shard: source,
        path,
    } = world.location(cluster)?.clone();
    if cluster == ROOT || source == target {
        return Err(Error::new(
            409,
            "the root workspace cannot move, nor any other to its own shard",
        ));
    }
    world.clusters.insert(
        cluster.into(),
        Location {
            shard: target,
            path,
        },
    );
    for (resource, object) in objects(world, source, cluster) {
        let mut value = object.value.clone();
        if resource.parts() == LOGICAL_CLUSTERS {
            value.set(
                &["status", "URL"],
                format!("{}/clusters/{cluster}", world.shards[target].url),
            );
        }
        world.shards[target]
            .store
            .put(&resource, object.with(value));
    }
    Ok(source)
}

/// Removes a cluster's objects from a shard.
pub(crate) fn vacate(world: &mut World, shard: ShardId, cluster: &str) {
    for (resource, object) in objects(world, shard, cluster) {
        world.shards[shard].store.remove(&resource, &object.key);
    }
}

fn objects(world: &World, shard: ShardId, cluster: &str) -> Vec<(GroupResource, Arc<Stored>)> {
    let mut objects = Vec::new();
    for definition in world.shards[shard]
        .catalog
        .own(cluster)
        .cloned()
        .chain(builtin::all().cloned())
    {
        let own = Collection::new(shard, cluster, &definition).objects(world);
        objects.extend(own.map(|object| (definition.resource.clone(), object.clone())));
    }
    objects
}
