//! What it takes to know that an object is gone, where no watch has said so.

use crate::{Client, ErrorKind, Informer, Key, Lookup, Object, Resource, Result, Workspace};
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

const BINDINGS: &str = "apibindings.v1alpha1.apis.kcp.io";

/// Reads the source with this key, which `sources` does not hold. `NotVisible` stands for every
/// answer that proves nothing.
///
/// A copy does not say which shard its source is on, so all endpoints are asked.
pub(super) async fn look_up(
    client: &Client,
    sources: &Informer,
    key: &Key,
) -> Result<Lookup<Object>> {
    let status = sources.status();
    let mut answers: FuturesUnordered<_> = status
        .endpoints()
        .map(|(endpoint, _)| client.workspace_at(endpoint, key.cluster().clone()))
        .map(|workspace| look_up_in(workspace, sources.resource(), key))
        .collect();
    let mut verdict = Ok(Lookup::NotVisible);
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(Lookup::NotVisible) => {}
            Ok(_) => return answer,
            Err(_) => verdict = answer,
        }
    }
    verdict
}

async fn look_up_in(
    workspace: Workspace,
    resource: &Resource,
    key: &Key,
) -> Result<Lookup<Object>> {
    let read = workspace.get(resource, key.namespace(), key.name());
    match read.metadata().await {
        Ok(Lookup::Gone) => {}
        Err(error) if error.kind() == ErrorKind::NotServed => {
            if !is_undefined(&workspace, resource).await {
                return Err(error);
            }
        }
        other => return other,
    }
    if workspace.endpoint().is_virtual_workspace() {
        return Ok(Lookup::Gone);
    }
    match workspace.exists().await {
        Ok(true) => Ok(Lookup::Gone),
        Ok(false) => Ok(Lookup::NotVisible),
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(Lookup::Gone),
        Err(error) => Err(error),
    }
}

/// Whether a cluster that does not serve `resource` has no CRD and no APIBinding for it either,
/// and so none of its objects. A CRD whose versions are all switched off still has them.
pub(super) async fn is_undefined(cluster: &Workspace, resource: &Resource) -> bool {
    let (group, plural) = (resource.group(), resource.plural());
    let may_be_built_in = !group.contains('.') || group.ends_with(".k8s.io");
    let (crds, name) = (
        "customresourcedefinitions.apiextensions.k8s.io",
        resource.crd_name(),
    );
    let crd = cluster.get(crds, None, &name).metadata();
    if may_be_built_in || !crd.await.is_ok_and(|crd| crd.is_gone()) {
        return false;
    }
    let binds = |binding: &Value| {
        let bound = binding["status"]["boundResources"].as_array();
        (bound.into_iter().flatten()).any(|it| it["group"] == group && it["resource"] == plural)
    };
    match cluster.list(BINDINGS).await {
        Ok(bindings) => !bindings.iter().any(|binding| binds(binding)),
        Err(error) => error.kind() == ErrorKind::NotServed,
    }
}
