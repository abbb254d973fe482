//! The life of logical clusters.

use std::sync::Arc;

use serde_json::{Value, json};

use super::contents;
use crate::testing::api::collection::Collection;
use crate::testing::api::tenancy::check_workspace_name;
use crate::testing::api::write::Write;
use crate::testing::error::{Error, Result};
use crate::testing::json::{Json, random_text};
use crate::testing::state::builtin::{self, LOGICAL_CLUSTERS, NAMESPACES};
use crate::testing::state::definition::GroupResource;
use crate::testing::state::store::Stored;
use crate::testing::state::tenancy::{Hook, SHARD_ANNOTATION, TYPE_ANNOTATION, phase};
use crate::testing::state::workspace_types::Blueprint;
use crate::testing::state::world::{Location, ROOT, ShardId, World};

/// Creates the workspace `<parent>:<name>`, and returns its cluster's name and its path.
pub(super) fn create_workspace(
    world: &mut World,
    shard: ShardId,
    parent: &str,
    name: &str,
    blueprint: &Blueprint,
) -> Result<(String, String)> {
    let path = format!("{parent}:{name}");
    check_workspace_name(name)?;
    if world.paths.contains_key(&path) {
        return Err(Error::new(409, format!("workspace {path} already exists"))
            .with_reason("AlreadyExists"));
    }
    let cluster = random_text(b"0123456789abcdefghijklmnopqrstuvwxyz", 16);
    initialize(world, shard, &cluster, &path, blueprint)?;
    Ok((cluster, path))
}

pub(super) fn initialize(
    world: &mut World,
    shard: ShardId,
    cluster: &str,
    path: &str,
    blueprint: &Blueprint,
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
    if world.settings.strict {
        describe(&mut logical_cluster, &world.shards[shard].name, blueprint);
        if cluster == ROOT {
            logical_cluster.unset(&["metadata", "annotations", "kcp.io/path"]);
        }
    }
    logical_cluster = Write::new(world, &logical_clusters)
        .create(logical_cluster)?
        .value
        .clone();
    logical_cluster["status"] =
        json!({"URL": format!("{}/clusters/{cluster}", world.shards[shard].url)});
    for list in Hook::ALL.map(Hook::list) {
        let names = logical_cluster["spec"][list].clone();
        logical_cluster.set_or_omit(&["status", list], names);
    }
    logical_cluster["status"]["phase"] = phase(&logical_cluster).into();
    Write::new(world, &logical_clusters)
        .status()
        .update("cluster", logical_cluster)?;
    if blueprint.is_universal() {
        let namespaces = Collection::builtin(shard, cluster, NAMESPACES);
        Write::new(world, &namespaces).create(json!({"metadata": {"name": "default"}}))?;
    }
    if world.settings.strict {
        if cluster == ROOT {
            contents::export_root_apis(world)?;
        }
        contents::fill_workspace(world, shard, cluster, blueprint)?;
    }
    Ok(())
}

fn describe(cluster: &mut Value, shard: &str, blueprint: &Blueprint) {
    cluster.set(&["metadata", "annotations", SHARD_ANNOTATION], shard);
    cluster.set(
        &["metadata", "annotations", TYPE_ANNOTATION],
        blueprint.type_id(),
    );
    let creator = blueprint.creator.as_deref().unwrap_or_default();
    let creator: Value = serde_json::from_str(creator).unwrap_or_default();
    cluster.set_or_omit(&["spec", "createdBy"], creator);
    for hook in Hook::ALL {
        cluster.set_or_omit(&["spec", hook.list()], blueprint.hooks(hook));
    }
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
            if let Some(shard) = value["metadata"]["annotations"].get_mut(SHARD_ANNOTATION) {
                *shard = world.shards[target].name.as_str().into();
            }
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
