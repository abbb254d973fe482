//! The life of shards and logical clusters.

use serde_json::json;

use crate::testing::api::collection::Collection;
use crate::testing::api::write::Write;
use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::random_text;
use crate::testing::names::is_dns_label;
use crate::testing::state::builtin::{self, CRDS, LOGICAL_CLUSTERS, NAMESPACES};
use crate::testing::state::world::{Location, ROOT, ROOT_SHARD, ShardId, ShardState, World};

/// Adds a shard with its system CRDs. The first one also gets the workspace `root`.
pub(crate) fn add_shard(world: &mut World, name: &str, url: &str) -> Result<ShardId> {
    let shard = world.shards.len();
    world.shards.push(ShardState {
        name: name.into(),
        url: url.into(),
        ..ShardState::default()
    });
    let crds = Collection::builtin(shard, "system:system-crds", CRDS);
    for crd in builtin::system_crds() {
        Write::new(world, &crds).create(crd.to_json())?;
    }
    if shard == ROOT_SHARD {
        initialize(world, shard, ROOT, ROOT)?;
    }
    Ok(shard)
}

/// Creates the workspace `<parent>:<name>`, and returns its cluster's name and its path.
pub(crate) fn create_workspace(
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

fn initialize(world: &mut World, shard: ShardId, cluster: &str, path: &str) -> Result<()> {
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
    Ok(())
}
