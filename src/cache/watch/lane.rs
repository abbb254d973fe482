use super::conflicts::Conflicts;
use crate::model::View;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use tokio::sync::Semaphore;

/// A view, with what all informers of a client share there.
#[derive(Clone, Debug)]
pub(crate) struct Lane {
    pub(crate) view: View,
    pub(super) list_permits: Arc<Semaphore>,
    /// The watch on the shard's definitions, while an informer needs it.
    pub(super) conflicts: Arc<Mutex<Weak<Conflicts>>>,
}

impl Lane {
    pub(crate) fn new(view: View, concurrent_lists: usize) -> Self {
        Self {
            view,
            list_permits: Arc::new(Semaphore::new(concurrent_lists)),
            conflicts: Arc::default(),
        }
    }
}
