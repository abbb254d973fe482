//! The workspace paths that a client has come across, for messages.

use crate::model::{ClusterName, Error};
use lru::LruCache;
use parking_lot::Mutex;

const CAPACITY: usize = 16_384;

/// Only for people to read: no request is ever routed by it.
pub(crate) struct WorkspacePaths(Mutex<LruCache<ClusterName, ClusterName>>);

impl Default for WorkspacePaths {
    fn default() -> Self {
        // A bounded one would take all its memory at once.
        Self(Mutex::new(LruCache::unbounded()))
    }
}

impl WorkspacePaths {
    /// Notes that the cluster `name` is the workspace at `path`, unless that is no path.
    pub(crate) fn record(&self, name: &ClusterName, path: &str) {
        let path = ClusterName::from_server(path).ok();
        if let Some(path) = path.filter(|path| path.is_path() && !name.is_path()) {
            let mut paths = self.0.lock();
            paths.put(name.clone(), path);
            if paths.len() > CAPACITY {
                paths.pop_lru();
            }
        }
    }

    /// Puts `workspace <name> (<path>)` before `error`, if the path is known.
    pub(crate) fn locate(&self, cluster: Option<&ClusterName>, error: Error) -> Error {
        let path = cluster.and_then(|name| self.0.lock().get(name).cloned());
        match cluster.zip(path) {
            Some((name, path)) => error.context(format_args!("workspace {name} ({path})")),
            None => error,
        }
    }
}
