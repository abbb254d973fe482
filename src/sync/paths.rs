//! The paths of workspaces whose APIBindings do not tell them.

use super::{format::KCP_PATH, problems::is_outage};
use crate::{Client, ClusterName, Object, Result};
use lru::LruCache;
use parking_lot::Mutex;
use std::num::NonZeroUsize;

const LOGICAL_CLUSTERS: &str = "logicalclusters.core.kcp.io";
const CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub(super) struct WorkspacePaths(Mutex<LruCache<ClusterName, Option<String>>>);

impl WorkspacePaths {
    pub(super) fn new() -> Self {
        Self(Mutex::new(LruCache::new(CAPACITY)))
    }

    /// What the LogicalCluster beside `source` says; `None` if the client cannot read one.
    pub(super) async fn of(&self, client: &Client, source: &Object) -> Result<Option<String>> {
        let cluster = source.cluster();
        if cluster.is_path() {
            return Ok(Some(cluster.to_string()));
        }
        if cluster.is_implicit() || source.endpoint().is_virtual_workspace() {
            return Ok(None);
        }
        if let Some(known) = self.0.lock().get(cluster) {
            return Ok(known.clone());
        }
        let read = client
            .workspace_of(source)
            .get(LOGICAL_CLUSTERS, None, "cluster");
        let found = match read.metadata().await {
            Ok(lookup) => lookup.found(),
            Err(error) if is_outage(&error) => return Err(error),
            Err(_) => None,
        };
        let path = found.and_then(|it| it.annotation(KCP_PATH).map(str::to_owned));
        self.0.lock().put(cluster.clone(), path.clone());
        Ok(path)
    }
}
