use crate::{Error, Key};
use parking_lot::Mutex;
use std::{collections::HashMap, fmt, sync::Arc};

/// The objects that a [`Syncer`](super::Syncer) currently fails on, each with its latest error.
///
/// An entry goes once its object syncs or no longer matters. Sources and related objects are
/// listed under their upstream key, namespaces under their downstream name.
#[derive(Clone, Default)]
pub struct Problems(Arc<Mutex<HashMap<Key, Error>>>);

impl Problems {
    /// The error of one object.
    pub fn get(&self, key: &Key) -> Option<Error> {
        self.0.lock().get(key).cloned()
    }

    /// All of them, in no particular order.
    pub fn list(&self) -> Vec<(Key, Error)> {
        self.0.lock().clone().into_iter().collect()
    }

    pub(super) fn record(&self, key: &Key, error: &Error) {
        self.0.lock().insert(key.clone(), error.clone());
    }

    pub(super) fn resolve(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

impl fmt::Debug for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.list()).finish()
    }
}
