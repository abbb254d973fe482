//! What all parts of a running collector share.

use super::{
    cache::Cache,
    node::Node,
    reference::{Address, AllowList},
    source,
};
use crate::{Client, ClusterName, Endpoint, Factory, Object, Result, Workspace};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use std::num::NonZeroUsize;
use tokio::time::Instant;

const REMEMBERED_ABSENCES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(super) struct Context {
    pub(super) client: Client,
    pub(super) factory: Factory,
    pub(super) allowed: AllowList,
    pub(super) cache: RwLock<Cache>,
    /// When a live read last proved an owner absent, for its other dependents.
    pub(super) absences: Mutex<LruCache<(Endpoint, Address), Instant>>,
}

impl Context {
    pub(super) fn start(client: &Client, allowed: &AllowList) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            factory: source::start(client)?,
            allowed: allowed.clone(),
            cache: RwLock::new(Cache::new(allowed)),
            absences: Mutex::new(LruCache::new(REMEMBERED_ABSENCES)),
        })
    }

    pub(super) fn node(&self, object: Object) -> Node {
        Node::new(object, &self.allowed)
    }

    /// A workspace on the allow list, through the endpoint that shows it.
    pub(super) fn allowed_workspace(&self, cluster: &ClusterName) -> Result<Workspace, String> {
        let cache = self.cache.read();
        let landmark = cache.landmark(cluster);
        landmark
            .map(|object| self.client.workspace_of(object))
            .ok_or_else(|| format!("no informer shows the workspace {cluster}"))
    }
}

/// Proves that a workspace is behind its endpoint.
pub(super) async fn confirm_presence(workspace: &Workspace) -> Result<(), String> {
    if workspace.presence().await.is_there() {
        return Ok(());
    }
    Err(format!(
        "nothing shows that {} still has the workspace {}",
        workspace.endpoint(),
        workspace.cluster()
    ))
}
