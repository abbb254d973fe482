//! A semaphore for each key, so that one key that hangs holds up no other.

use parking_lot::Mutex;
use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct KeyedPermits<K> {
    per_key: usize,
    /// A semaphore lives as long as somebody holds or awaits one of its permits.
    semaphores: Mutex<HashMap<K, Weak<Semaphore>>>,
}

impl<K: Eq + Hash> KeyedPermits<K> {
    pub(crate) fn new(per_key: usize) -> Self {
        Self {
            per_key: per_key.clamp(1, Semaphore::MAX_PERMITS),
            semaphores: Mutex::default(),
        }
    }

    pub(crate) async fn acquire(&self, key: K) -> Option<OwnedSemaphorePermit> {
        self.semaphore(key).acquire_owned().await.ok()
    }

    fn semaphore(&self, key: K) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock();
        if let Some(semaphore) = semaphores.get(&key).and_then(Weak::upgrade) {
            return semaphore;
        }
        if semaphores.len() == semaphores.capacity() {
            semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
        }
        let semaphore = Arc::new(Semaphore::new(self.per_key));
        semaphores.insert(key, Arc::downgrade(&semaphore));
        semaphore
    }
}
