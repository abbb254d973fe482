//! What all parts of a running collector share.

use super::{
    cache::GraphCache,
    node::Node,
    reference::{AllowList, OwnerAddress},
    source,
};
use crate::{Client, ClusterName, Endpoint, Error, ErrorKind, Factory, Object, Result, Workspace};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use std::num::NonZeroUsize;
use tokio::time::Instant;

const REMEMBERED_ABSENCES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(super) struct GcContext {
    pub(super) client: Client,
    pub(super) factory: Factory,
    pub(super) allowed: AllowList,
    pub(super) cache: RwLock<GraphCache>,
    /// When a live read last proved an owner absent, for its other dependents.
    pub(super) absent_owners: Mutex<LruCache<(Endpoint, OwnerAddress), Instant>>,
}

impl GcContext {
    pub(super) fn start(client: &Client, allowed: &AllowList) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            factory: source::start(client)?,
            allowed: allowed.clone(),
            cache: RwLock::new(GraphCache::new(allowed)),
            absent_owners: Mutex::new(LruCache::new(REMEMBERED_ABSENCES)),
        })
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

/// Proves that a workspace is behind its endpoint.
pub(super) async fn confirm_presence(workspace: &Workspace) -> Result<()> {
    if workspace.presence().await.is_there() {
        return Ok(());
    }
    let (endpoint, cluster) = (workspace.endpoint(), workspace.cluster());
    Err(unseen(format!(
        "nothing shows that {endpoint} still has the workspace {cluster}"
    )))
}

/// Something is not shown, which is no proof that it is gone.
pub(super) fn unseen(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::NotFound, why)
}
