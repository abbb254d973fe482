//! What all parts of a running collector share.

use super::{
    cache::GraphCache,
    node::Node,
    reader::{OwnerReader, unseen},
    reference::{AllowList, ObjectId},
    source::{self, ResourceFilter},
};
use crate::{Client, ClusterName, Factory, Object, Result, Workspace};
use parking_lot::RwLock;
use std::time::Duration;

pub(super) struct GcContext {
    pub(super) client: Client,
    pub(super) factory: Factory,
    pub(super) allowed: AllowList,
    pub(super) cache: RwLock<GraphCache>,
    pub(super) reader: OwnerReader,
    pub(super) recheck: Duration,
    is_filtered: bool,
}

impl GcContext {
    pub(super) fn start(
        client: &Client,
        allowed: &AllowList,
        filter: &ResourceFilter,
        recheck: Duration,
    ) -> Result<Self> {
        let factory = source::start(client, filter)?;
        Ok(Self {
            client: client.clone(),
            allowed: allowed.clone(),
            cache: RwLock::new(GraphCache::new(allowed)),
            reader: OwnerReader::new(factory.clone()),
            is_filtered: !filter.include.is_empty() || !filter.exclude.is_empty(),
            factory,
            recheck,
        })
    }

    /// Whether the collector may write to the object. The factory applies the filter.
    pub(super) fn is_selected(&self, object: &Object) -> bool {
        !self.is_filtered || self.factory.informer(object.resource()).is_some()
    }

    /// The object as the cache has it, if an event will tell when it changes.
    pub(super) fn watched(&self, object: &Object) -> Option<Object> {
        let cache = self.cache.read();
        cache.watched(&object.key(), &ObjectId::of(object)).cloned()
    }

    /// Whether the object's API or workspace is proven gone. A shard's wildcard goes on showing
    /// what a CRD has left in storage, though nobody can read or write it.
    pub(super) async fn is_stranded(&self, object: &Object) -> bool {
        let workspace = self.client.workspace_of(object);
        let versions = workspace.versions(object.resource()).await;
        versions.is_ok_and(|it| it.is_empty())
            && self
                .client
                .get(object)
                .metadata()
                .presence()
                .await
                .is_gone()
    }

    pub(super) fn node(&self, object: Object) -> Node {
        Node::new(object, &self.allowed)
    }

    /// A workspace on the allow list, through the endpoint that shows it.
    pub(super) fn allowed_workspace(&self, cluster: &ClusterName) -> Result<Workspace> {
        let cache = self.cache.read();
        let unknown = || unseen(format!("no informer shows the workspace {cluster}"));
        let known = cache.known_object(cluster).ok_or_else(unknown)?;
        Ok(self.client.workspace_of(known))
    }
}
