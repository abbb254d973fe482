//! All shards, and the index of the workspaces on them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::catalog::Catalog;
use super::definition::{Definition, GroupResource};
use super::store::{Key, Store};
use super::watchers::{Order, Watchers};

/// An index into [`World::shards`], which never shrinks.
pub(crate) type ShardId = usize;

pub(crate) const ROOT_SHARD: ShardId = 0;
pub(crate) const ROOT: &str = "root";

#[derive(Default)]
pub(crate) struct ShardState {
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) store: Store,
    pub(crate) catalog: Catalog,
    pub(crate) watchers: Watchers,
    /// Per cluster, the namespaces, CRDs and bindings whose deletion waits for their contents.
    pub(crate) draining: HashMap<String, BTreeSet<(GroupResource, Key)>>,
}

impl ShardState {
    /// Serves a definition in `cluster`. As on a real server, a change ends the watches there.
    pub(crate) fn define(&mut self, cluster: &str, definition: Arc<Definition>) {
        let old = self.catalog.insert(cluster, definition.clone());
        if old.is_some_and(|old| {
            old.versions != definition.versions || old.storage != definition.storage
        }) {
            self.close_watches(cluster, &definition.resource);
        }
    }

    pub(crate) fn undefine(&mut self, cluster: &str, resource: &GroupResource, identity: &str) {
        if self.catalog.remove(cluster, resource, identity).is_some() {
            self.close_watches(cluster, resource);
        }
    }

    /// Ends the cluster's watches of a resource, and the wildcard watches that nothing backs any more.
    fn close_watches(&mut self, cluster: &str, resource: &GroupResource) {
        let catalog = &self.catalog;
        self.watchers
            .order(&Order::Close(self.store.revision()), |watched, scope| {
                watched == resource
                    && match &scope.cluster {
                        Some(watched) => watched == cluster,
                        None => catalog
                            .stand_in(resource, scope.identity.as_deref())
                            .is_none(),
                    }
            });
    }
}

pub(crate) struct Location {
    pub(crate) shard: ShardId,
    pub(crate) path: String,
}

#[derive(Default)]
pub(crate) struct World {
    pub(crate) shards: Vec<ShardState>,
    /// By logical cluster name.
    pub(crate) clusters: HashMap<String, Location>,
    /// Canonical path to logical cluster name.
    pub(crate) paths: HashMap<String, String>,
}

impl World {
    /// The name and place of the cluster at a path, which may start at any cluster's name.
    pub(crate) fn locate(&self, path: &str) -> Option<(&str, &Location)> {
        let name = match path.split_once(':') {
            Some((first, rest)) => self
                .paths
                .get(&format!("{}:{rest}", self.clusters.get(first)?.path))?,
            None => path,
        };
        self.clusters
            .get_key_value(name)
            .map(|(name, location)| (name.as_str(), location))
    }
}
