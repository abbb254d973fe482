use super::{conflicts::ByResource, definitions::Definitions};
use crate::model::ClusterScope;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

/// An endpoint and its scope, with what all informers of a client share there.
#[derive(Clone, Debug)]
pub(crate) struct WatchTarget {
    pub(crate) scope: ClusterScope,
    pub(super) list_permits: Arc<Semaphore>,
    /// `None` until the definitions have been read, or have proved unreadable.
    pub(crate) conflicts: Arc<SharedValue<Option<ByResource>>>,
    pub(crate) definitions: Arc<SharedValue<Definitions>>,
}

impl WatchTarget {
    pub(crate) fn new(scope: ClusterScope, concurrent_lists: usize) -> Self {
        Self {
            scope,
            list_permits: Arc::new(Semaphore::new(concurrent_lists)),
            conflicts: Arc::default(),
            definitions: Arc::default(),
        }
    }
}

/// A value that one task keeps current, for as long as somebody subscribes to it.
#[derive(Debug, Default)]
pub(crate) struct SharedValue<V>(Mutex<(watch::Sender<V>, Weak<AbortOnDropHandle<()>>)>);

pub(crate) struct Subscription<V> {
    pub(crate) value: watch::Receiver<V>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl<V: Default> SharedValue<V> {
    pub(crate) fn subscribe<F>(&self, run: impl FnOnce(watch::Sender<V>) -> F) -> Subscription<V>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (sender, running) = &mut *self.0.lock();
        let task = running.upgrade().unwrap_or_else(|| {
            *sender = watch::Sender::default();
            Arc::new(AbortOnDropHandle::new(tokio::spawn(run(sender.clone()))))
        });
        *running = Arc::downgrade(&task);
        Subscription {
            value: sender.subscribe(),
            _task: task,
        }
    }
}
