use super::conflicts::Conflicts;
use crate::model::ClusterScope;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use tokio::sync::Semaphore;

/// An endpoint and its scope, with what all informers of a client share there.
#[derive(Clone, Debug)]
pub(crate) struct WatchTarget {
    pub(crate) scope: ClusterScope,
    pub(super) list_permits: Arc<Semaphore>,
    /// The watch on the shard's definitions, while an informer needs it.
    pub(crate) conflicts: Arc<Mutex<Weak<Conflicts>>>,
}

impl WatchTarget {
    pub(crate) fn new(scope: ClusterScope, concurrent_lists: usize) -> Self {
        Self {
            scope,
            list_permits: Arc::new(Semaphore::new(concurrent_lists)),
            conflicts: Arc::default(),
        }
    }
}
