//! Workspace and WorkspaceType objects, and the phases of the logical clusters behind them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::conditions::set_condition;
use super::{cleanup, clusters};
use crate::testing::api::collection::Collection;
use crate::testing::api::delete::{DeleteOptions, delete};
use crate::testing::api::write::Write;
use crate::testing::error::Result;
use crate::testing::json::Json;
use crate::testing::state::builtin::{
    LOGICAL_CLUSTERS, NAMESPACES, Name, WORKSPACE_TYPES, WORKSPACES,
};
use crate::testing::state::definition::GroupResource;
use crate::testing::state::store::{Change, Scope, Stored};
use crate::testing::state::tenancy::{
    CREATOR_ANNOTATION, Hook, PHASE_LABEL, SHARD_ANNOTATION, phase,
};
use crate::testing::state::workspace_types::Blueprint;
use crate::testing::state::world::{ROOT, ShardId, World};

const WORKSPACE_FINALIZER: &str = "core.kcp.io/logicalcluster";
const CLUSTER_FINALIZER: &str = "core.kcp.io/logicalcluster-deletion";

/// Creates the workspace `<parent>:<name>`, and returns its cluster's name and its path.
pub(crate) fn create(
    world: &mut World,
    shard: ShardId,
    parent: &str,
    name: &str,
) -> Result<(String, String)> {
    let (cluster, path) =
        clusters::create_workspace(world, shard, parent, name, &Blueprint::universal())?;
    if let Some(workspaces) = root_api(world, parent, WORKSPACES) {
        Write::new(world, &workspaces).create(json!({
            "apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "Workspace",
            "metadata": {"name": name}, "spec": {"cluster": cluster, "type": {"path": ROOT, "name": "universal"}},
        }))?;
    }
    Ok((cluster, path))
}

/// A strict server only starts the deletion, and the controllers finish it.
pub(crate) fn remove(world: &mut World, cluster: &str) -> Result<()> {
    match workspace_object(world, &world.location(cluster)?.path) {
        Some((workspaces, workspace)) => {
            let options = DeleteOptions::default();
            delete(world, &workspaces, &workspace.key.name, &options).map(drop)
        }
        None => clusters::delete_workspace(world, cluster),
    }
}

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
    let hosted = world.hosts(shard, cluster);
    match (resource.parts(), &change.old, &change.new) {
        // A status that a test wrote by hand stays until the shards change.
        (WORKSPACE_TYPES, None, _) if hosted => publish_urls(world, shard, resource, object),
        (WORKSPACES, None, _) if hosted => schedule(world, shard, resource, object),
        (WORKSPACES, ..) if hosted && is_due_for_deletion(&object.value) => {
            let child = object.value["spec"]["cluster"].text();
            if let Ok(location) = world.location(child) {
                let clusters = Collection::builtin(location.shard, child, LOGICAL_CLUSTERS);
                // It fails only if the LogicalCluster has gone already.
                let _ = delete(world, &clusters, "cluster", &DeleteOptions::default());
            }
        }
        (LOGICAL_CLUSTERS, _, Some(_)) if hosted => reconcile(world, shard, cluster),
        (LOGICAL_CLUSTERS, _, None) => {
            world.shards[shard].set_inactive(cluster, false);
            if hosted {
                clusters::purge(world, cluster);
            }
            let path = object.value["metadata"]["annotations"]["kcp.io/path"].text();
            if !world.paths.contains_key(path)
                && let Some((workspaces, workspace)) = workspace_object(world, path)
            {
                release(world, &workspaces, &workspace, WORKSPACE_FINALIZER);
            }
        }
        _ => {}
    }
    if change.new.is_none() && hosted {
        release_if_empty(world, shard, cluster);
    }
}

/// For when a shard comes or goes.
pub(super) fn follow_shards(world: &mut World) {
    for (group, plural) in [WORKSPACE_TYPES, WORKSPACES] {
        let resource = GroupResource::new(group, plural);
        for shard in 0..world.shards.len() {
            let objects = world.shards[shard].store.scan(&resource, Scope::default());
            for object in Vec::from_iter(objects.filter(|_| world.settings.strict).cloned()) {
                if (group, plural) == WORKSPACE_TYPES {
                    publish_urls(world, shard, &resource, &object);
                } else if object.value["spec"]["cluster"].text().is_empty() {
                    schedule(world, shard, &resource, &object);
                }
            }
        }
    }
}

/// kcp keeps the logical cluster for as long as somebody else's finalizer holds the Workspace.
fn is_due_for_deletion(workspace: &Value) -> bool {
    let mut finalizers = workspace.finalizers().iter();
    workspace.is_deleting() && finalizers.all(|name| name == WORKSPACE_FINALIZER)
}

/// One of the resources that `root` exports, in the workspace at `path`. Only a strict server has them.
fn root_api(world: &World, path: &str, (group, plural): Name) -> Option<Collection> {
    let (cluster, location) = world.locate(path).filter(|_| world.settings.strict)?;
    let catalog = &world.shards[location.shard].catalog;
    let definition = catalog.find(cluster, &GroupResource::new(group, plural))?;
    Some(Collection::new(location.shard, cluster, definition))
}

fn workspace_object(world: &World, path: &str) -> Option<(Collection, Arc<Stored>)> {
    let (parent, name) = path.rsplit_once(':')?;
    let workspaces = root_api(world, parent, WORKSPACES)?;
    let workspace = workspaces.find(world, name)?;
    Some((workspaces, workspace))
}

/// Changes an object as it is now, without admission.
fn edit(
    world: &mut World,
    shard: ShardId,
    resource: &GroupResource,
    object: &Stored,
    change: impl FnOnce(&mut Value),
) {
    let store = &mut world.shards[shard].store;
    if let Some(old) = store.get(resource, &object.key).cloned() {
        let mut value = old.value.clone();
        change(&mut value);
        if value != old.value {
            store.put(resource, old.with(value));
        }
    }
}

fn hold(object: &mut Value, finalizer: &str) {
    let mut finalizers = object.finalizers().to_vec();
    if !object.is_deleting() && finalizers.iter().all(|f| f != finalizer) {
        finalizers.push(finalizer.into());
        object.set(&["metadata", "finalizers"], finalizers);
    }
}

fn release(world: &mut World, collection: &Collection, object: &Stored, finalizer: &str) {
    let (shard, resource) = (collection.shard, collection.resource());
    let others = object.value.finalizers().iter().filter(|f| *f != finalizer);
    let others: Vec<_> = others.cloned().collect();
    if others.is_empty() {
        world.shards[shard].store.remove(resource, &object.key);
    } else {
        edit(world, shard, resource, object, |value| {
            value.set(&["metadata", "finalizers"], others);
        });
    }
}

fn publish_urls(world: &mut World, shard: ShardId, resource: &GroupResource, kind: &Stored) {
    let mut urls = Vec::new();
    for shard in world.shards.iter().filter(|shard| !shard.removed) {
        for hook in Hook::ALL {
            let (service, name) = (hook.service(), Hook::name(kind));
            let url = format!("{}/services/{service}/{name}", shard.url);
            urls.push(json!({"type": service.trim_end_matches("workspaces"), "url": url}));
        }
    }
    edit(world, shard, resource, kind, |value| {
        value.set(&["status", "virtualWorkspaces"], urls);
    });
}

/// Gives a new Workspace its logical cluster, or says that no shard can take it.
fn schedule(world: &mut World, shard: ShardId, resource: &GroupResource, workspace: &Stored) {
    let placed = place(world, shard, workspace).unwrap_or_else(|error| {
        tracing::warn!(%error, "the embedded kcp could not schedule a workspace");
        None
    });
    edit(world, shard, resource, workspace, |value| {
        let failure = placed.is_none().then_some("Unschedulable");
        set_condition(value, "WorkspaceScheduled", failure);
        value.set(&["status", "phase"], "Unavailable");
        if let Some((_, cluster)) = &placed {
            value.set(&["spec", "cluster"], cluster.as_str());
            hold(value, WORKSPACE_FINALIZER);
        }
    });
    if let Some((target, cluster)) = placed {
        reconcile(world, target, &cluster);
    }
}

/// The workspace's shard and cluster. Unless it names a shard, it gets its parent's.
fn place(
    world: &mut World,
    shard: ShardId,
    workspace: &Stored,
) -> Result<Option<(ShardId, String)>> {
    let spec = &workspace.value["spec"];
    if let Some(cluster) = spec["cluster"].as_str().filter(|name| !name.is_empty()) {
        return Ok(Some((world.location(cluster)?.shard, cluster.into())));
    }
    let named = spec["location"]["selector"]["matchLabels"]["name"].as_str();
    let Some(target) = named.map_or(Some(shard), |name| world.shard_named(name)) else {
        return Ok(None);
    };
    let creator = workspace.value["metadata"]["annotations"][CREATOR_ANNOTATION].as_str();
    let blueprint = Blueprint {
        types: world.type_lineage(&spec["type"]),
        creator: creator.map(Into::into),
    };
    let parent = world.location(&workspace.key.cluster)?.path.clone();
    let name = &workspace.key.name;
    let (cluster, _) = clusters::create_workspace(world, target, &parent, name, &blueprint)?;
    Ok(Some((target, cluster)))
}

/// Sets a LogicalCluster's phase and labels, shows them on its Workspace, and empties it once it is being deleted.
fn reconcile(world: &mut World, shard: ShardId, cluster: &str) {
    let clusters = Collection::builtin(shard, cluster, LOGICAL_CLUSTERS);
    let Some(object) = clusters.find(world, "cluster") else {
        return;
    };
    let phase = phase(&object.value);
    world.shards[shard].set_inactive(cluster, phase == "Inactive");
    edit(world, shard, clusters.resource(), &object, |value| {
        hold(value, CLUSTER_FINALIZER);
        value.set(&["status", "phase"], phase);
        value.set(&["metadata", "labels", PHASE_LABEL], phase);
        Hook::ALL.iter().for_each(|hook| hook.relabel(value));
    });
    let path = object.value["metadata"]["annotations"]["kcp.io/path"].text();
    if let Some((workspaces, workspace)) = workspace_object(world, path) {
        let url = format!("{}/clusters/{path}", world.shards[shard].url);
        let host = world.shards[shard].name.clone();
        let show = |value: &mut Value| {
            value.set(&["metadata", "annotations", SHARD_ANNOTATION], host);
            value.set(&["spec", "URL"], url);
            value.set(&["status", "phase"], phase);
            for list in Hook::ALL.map(Hook::list) {
                value.set_or_omit(&["status", list], object.value["status"][list].clone());
            }
        };
        edit(
            world,
            workspaces.shard,
            workspaces.resource(),
            &workspace,
            show,
        );
    }
    if phase == "Deleting" {
        for collection in content(world, shard, cluster) {
            cleanup::delete_all(world, &collection);
        }
        release_if_empty(world, shard, cluster);
    }
}

/// What has to be gone before the workspace may go.
fn content(world: &World, shard: ShardId, cluster: &str) -> Vec<Collection> {
    let served = world.shards[shard].catalog.served(cluster);
    (served.iter())
        .filter(|d| !matches!(d.resource.parts(), LOGICAL_CLUSTERS | NAMESPACES))
        .map(|definition| Collection::new(shard, cluster, definition))
        .collect()
}

fn release_if_empty(world: &mut World, shard: ShardId, cluster: &str) {
    let clusters = Collection::builtin(shard, cluster, LOGICAL_CLUSTERS);
    if let Some(object) = clusters.find(world, "cluster")
        && phase(&object.value) == "Deleting"
        && (content(world, shard, cluster).iter()).all(|c| c.objects(world).next().is_none())
    {
        release(world, &clusters, &object, CLUSTER_FINALIZER);
    }
}
