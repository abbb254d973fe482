//! What kcp itself puts into a shard, a workspace and a namespace.

use std::collections::BTreeSet;

use serde_json::json;

use crate::testing::api::collection::Collection;
use crate::testing::api::write::Write;
use crate::testing::crd::Crd;
use crate::testing::error::Result;
use crate::testing::export_spec::ExportSpec;
use crate::testing::json::random_text;
use crate::testing::state::builtin::{
    BINDINGS, EXPORTS, LOGICAL_CLUSTERS, NAMESPACES, Name, PARTITIONS, SCHEMAS, WORKSPACE_TYPES,
    WORKSPACES,
};
use crate::testing::state::store::Key;
use crate::testing::state::workspace_types::Blueprint;
use crate::testing::state::world::{ROOT, ROOT_SHARD, ShardId, World};

/// The exports of `root` that the type `universal` binds, each named after its group.
const ROOT_APIS: [&[(Name, &str)]; 2] = [
    &[
        (WORKSPACES, "Workspace"),
        (WORKSPACE_TYPES, "WorkspaceType"),
    ],
    &[(PARTITIONS, "Partition")],
];

pub(super) fn export_root_apis(world: &mut World) -> Result<()> {
    for resources in ROOT_APIS {
        let mut spec = ExportSpec::new(resources[0].0.0);
        for &((group, plural), kind) in resources {
            let crd = Crd::new(group, plural, kind).versions(["v1alpha1"]);
            spec = spec.resource(crd.cluster_scoped().status());
        }
        for object in spec.to_json() {
            let is_export = object["kind"] == "APIExport";
            let resource = if is_export { EXPORTS } else { SCHEMAS };
            Write::new(world, &Collection::builtin(ROOT_SHARD, ROOT, resource)).create(object)?;
        }
    }
    Ok(())
}

/// `system:shard` is no workspace, but a shard's wildcards show its objects.
pub(super) fn fill_shard(world: &mut World, shard: ShardId) -> Result<()> {
    let collection = |resource| Collection::builtin(shard, "system:shard", resource);
    Write::new(world, &collection(LOGICAL_CLUSTERS)).create(json!({
        "apiVersion": "core.kcp.io/v1alpha1", "kind": "LogicalCluster",
        "metadata": {"name": "cluster"}, "spec": {},
    }))?;
    Write::new(world, &collection(NAMESPACES)).create(json!({"metadata": {"name": "default"}}))?;
    Ok(())
}

pub(super) fn fill_workspace(
    world: &mut World,
    shard: ShardId,
    cluster: &str,
    blueprint: &Blueprint,
) -> Result<()> {
    if blueprint.is_universal() {
        let namespaces = Collection::builtin(shard, cluster, NAMESPACES);
        Write::new(world, &namespaces).create(json!({"metadata": {"name": "kube-system"}}))?;
    }
    for (path, export) in BTreeSet::from_iter(blueprint.exports()) {
        let suffix = random_text(b"0123456789abcdefghijklmnopqrstuvwxyz", 5);
        Write::new(world, &Collection::builtin(shard, cluster, BINDINGS)).create(json!({
            "apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIBinding",
            "metadata": {"name": format!("{export}-{suffix}")},
            "spec": {"reference": {"export": {"path": path, "name": export}}},
        }))?;
    }
    Ok(())
}

pub(super) fn fill_namespace(world: &mut World, shard: ShardId, namespace: &Key) {
    let authority = json!({"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": ""}});
    let account = json!({"metadata": {"name": "default"}});
    for (plural, object) in [("configmaps", authority), ("serviceaccounts", account)] {
        let collection = Collection::builtin(shard, &namespace.cluster, ("", plural));
        // A namespace that has moved here from another shard has both already.
        let _ = Write::new(world, &collection.in_namespace(&namespace.name)).create(object);
    }
}
