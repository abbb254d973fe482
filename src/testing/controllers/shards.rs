//! The life of shards.

use std::sync::Arc;

use serde_json::json;

use super::{clusters, contents, exports, workspaces};
use crate::testing::api::collection::Collection;
use crate::testing::api::write::Write;
use crate::testing::crd::Crd;
use crate::testing::error::{Error, Result};
use crate::testing::json::{Json, new_uid, random_text};
use crate::testing::names::is_dns_label;
use crate::testing::state::builtin::{self, CRDS};
use crate::testing::state::definition::GroupResource;
use crate::testing::state::exports::{BOUND_CRDS, bound_definition};
use crate::testing::state::workspace_types::Blueprint;
use crate::testing::state::world::{ROOT, ROOT_SHARD, ShardId, ShardState, World};

/// Adds a shard with its system CRDs and its Shard object. The first one also gets the workspace `root`.
pub(crate) fn add(world: &mut World, name: &str, url: &str) -> Result<ShardId> {
    if !is_dns_label(name) || world.shard_named(name).is_some() {
        return Err(Error::new(
            422,
            format!("{name:?} is taken, or is not a DNS label as a shard's name must be"),
        ));
    }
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
    if world.settings.strict {
        contents::fill_shard(world, shard)?;
    }
    if shard == ROOT_SHARD {
        clusters::initialize(world, shard, ROOT, ROOT, &Blueprint::universal())?;
        serve_shards(world)?;
    }
    let shards = shard_objects(world)?;
    Write::new(world, &shards).create(json!({
        "apiVersion": "core.kcp.io/v1alpha1", "kind": "Shard",
        "metadata": {"name": name, "labels": {"name": name}},
        "spec": {"baseURL": url, "externalURL": url, "virtualWorkspaceURL": url},
    }))?;
    exports::reconcile_all(world);
    workspaces::follow_shards(world);
    Ok(shard)
}

/// Drops a shard with the workspaces that are still on it.
pub(crate) fn remove(world: &mut World, shard: ShardId) -> Result<()> {
    if shard == ROOT_SHARD || world.shards[shard].removed {
        return Err(Error::new(
            409,
            "the root shard cannot be removed, nor any other twice",
        ));
    }
    let own = world
        .clusters
        .iter()
        .filter(|(_, location)| location.shard == shard);
    for cluster in own.map(|(cluster, _)| cluster.clone()).collect::<Vec<_>>() {
        clusters::purge(world, &cluster);
    }
    world.shards[shard].removed = true;
    let shards = shard_objects(world)?;
    let key = shards.key(&world.shards[shard].name);
    world.shards[ROOT_SHARD]
        .store
        .remove(shards.resource(), &key);
    exports::reconcile_all(world);
    workspaces::follow_shards(world);
    Ok(())
}

/// `shards` is a bound resource in `root`, here without the export and the binding behind it.
fn serve_shards(world: &mut World) -> Result<()> {
    let mut crd = Crd::new("core.kcp.io", "shards", "Shard")
        .versions(["v1alpha1"])
        .cluster_scoped()
        .status()
        .to_json();
    crd.set(
        &["metadata"],
        json!({"name": new_uid(), "annotations": {"apis.kcp.io/bound-crd": ""}}),
    );
    let definition = bound_definition(&crd, &random_text(b"0123456789abcdef", 64));
    world.shards[ROOT_SHARD].define(ROOT, Arc::new(definition));
    Write::new(world, &Collection::builtin(ROOT_SHARD, BOUND_CRDS, CRDS))
        .create(crd)
        .map(drop)
}

fn shard_objects(world: &World) -> Result<Collection> {
    let definition = world.shards[ROOT_SHARD]
        .catalog
        .find(ROOT, &GroupResource::new("core.kcp.io", "shards"));
    Ok(Collection::new(
        ROOT_SHARD,
        ROOT,
        definition.ok_or_else(Error::page_not_found)?,
    ))
}
