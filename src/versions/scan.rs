//! Finds the workspaces that have a resource, and what may be missing from them.

use super::{
    api::{ApiReader, BINDINGS, BindingFields, Bound, CRDS, WorkspaceApi},
    exports::Exports,
    settle::{failure, gaps, settle},
    stored::{ObjectState, StoredVersions},
};
use crate::{Client, ClusterFilter, Error, ErrorKind, Result, Status};
use serde_json::Value;
use std::collections::BTreeMap;

pub(super) const WORKSPACES_AT_ONCE: usize = 8;
const SHARDS: &str = "shards.v1alpha1.core.kcp.io";

pub(super) struct Scan {
    pub(super) reader: ApiReader,
    pub(super) apis: Vec<WorkspaceApi>,
    /// Why workspaces may be missing.
    pub(super) gaps: Vec<Error>,
    /// Why an export may have consumers that the source does not cover.
    pub(super) beyond_source: Option<String>,
    pub(super) exports: Exports,
    pub(super) stored: StoredVersions,
}

impl Scan {
    pub(super) async fn start(reader: &ApiReader) -> Result<Self> {
        let mut scan = Self::of_definitions(reader).await?;
        if (scan.apis.iter()).any(|api| !api.workspace.endpoint().is_virtual_workspace()) {
            scan.stored = StoredVersions::start(&fresh(reader), &reader.resource).await?;
        }
        Ok(scan)
    }

    /// Without the stored versions.
    pub(super) async fn of_definitions(reader: &ApiReader) -> Result<Self> {
        let client = fresh(reader);
        let bindings = client.informer(BINDINGS).drop_annotations(["kubectl.*"]);
        let bindings = bindings.full::<BindingFields>().start()?;
        let status = settle(&bindings).await;
        let (mut apis, mut missing) = (BTreeMap::new(), gaps(&status));
        let is_provider = status.endpoints().all(|(it, _)| it.is_virtual_workspace());
        if !is_provider && reader.resource.identity().is_none() {
            let crds = client.informer(CRDS).name(&reader.resource.crd_name());
            let crds = crds.full::<Value>().start()?;
            let status = settle(&crds).await;
            // A shard that is down is one gap, and not two.
            if missing.is_empty() {
                missing = gaps(&status);
            }
            if missing.is_empty() && !status.has_synced() {
                missing.push(failure(status.state()));
            }
            for crd in crds.store().list() {
                apis.insert(crd.object().cluster().clone(), reader.of_crd(&crd));
            }
        }
        for binding in bindings.store().list() {
            let api = reader.of_binding(&binding).await.filter(is_of_endpoint);
            apis.extend(api.map(|api| (api.cluster().clone(), api)));
        }
        let apis = Vec::from_iter(apis.into_values());
        if apis.is_empty() {
            let resource = &reader.resource;
            let why = format!("no APIBinding or CRD defines {resource} in this source");
            let unserved = || Error::new(ErrorKind::NotServed, why);
            return Err(missing.pop().unwrap_or_else(unserved));
        }
        let mut beyond = None;
        if apis.iter().any(|api| api.bound.is_some()) {
            beyond = beyond_source(&client, &status, is_provider).await;
        }
        Ok(Self {
            reader: reader.clone(),
            gaps: missing,
            beyond_source: beyond,
            exports: Exports::read(reader, &apis).await,
            stored: StoredVersions::default(),
            apis,
        })
    }

    /// A live list of the workspace's objects, with what the shard says of each.
    pub(super) async fn objects(&self, api: &WorkspaceApi) -> Result<Vec<ObjectState>> {
        let is_served = |version: &&str| api.definition().is_ok_and(|it| it.serves(version));
        let resource = match api.storage().filter(is_served) {
            Some(storage) => self.reader.at(storage)?,
            None => self.reader.resource.group_resource(),
        };
        match (api.workspace.list(resource).full().await, api.dropped()) {
            (Ok(listed), _) => Ok(self.stored.of(listed).await),
            (Err(error), None) => Err(error),
            (Err(error), Some(version)) => Err(error.context(format_args!(
                "{version} was dropped while on record, and an object that is stored at it breaks lists; put {version} back"
            ))),
        }
    }
}

/// A client with informers of its own, so that their lists begin now.
fn fresh(reader: &ApiReader) -> Client {
    (reader.client).with_cluster_filter(ClusterFilter::without_system())
}

/// A claim on `apibindings` makes a virtual workspace show those of other exports too.
fn is_of_endpoint(api: &WorkspaceApi) -> bool {
    let endpoint = api.workspace.endpoint();
    let is_export = |it: &Bound| {
        endpoint
            .url()
            .ends_with(&format!("/{}/{}", it.export_cluster, it.export))
    };
    !endpoint.is_virtual_workspace() || api.bound.as_ref().is_some_and(is_export)
}

async fn beyond_source(client: &Client, bindings: &Status, is_provider: bool) -> Option<String> {
    if client.source_workspace().is_some() {
        return Some("only one workspace was looked at".to_owned());
    }
    let root = client.workspace("root").ok()?;
    // A slice lies in a workspace, and lists the URLs of all shards.
    if is_provider {
        let is_one_url = root.endpoint().is_virtual_workspace();
        return is_one_url.then(|| "only one shard's virtual workspace was looked at".to_owned());
    }
    let seen = bindings.endpoints().count();
    match root.list(SHARDS).metadata().await {
        Ok(shards) if shards.len() <= seen => None,
        Ok(shards) => Some(format!(
            "the source has only {seen} of {} shards",
            shards.len()
        )),
        Err(_) => Some("the other shards, which the workspace root lists, are unknown".to_owned()),
    }
}
