//! All shards, and the index of the workspaces on them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::catalog::Catalog;
use super::definition::{Definition, GroupResource};
use super::store::{Key, Store};
use super::watchers::{Order, Watchers};
use crate::testing::error::{Error, Result};
use crate::testing::settings::Settings;

/// An index into [`World::shards`], which never shrinks.
pub(crate) type ShardId = usize;

pub(crate) const ROOT_SHARD: ShardId = 0;
pub(crate) const ROOT: &str = "root";

#[derive(Default)]
pub(crate) struct ShardState {
    pub(crate) name: String,
    pub(crate) url: String,
    /// The only admin token that it accepts, if it asks for one.
    pub(crate) token: Option<String>,
    pub(crate) down: bool,
    pub(crate) starting: bool,
    pub(crate) removed: bool,
    /// The clusters that are marked inactive.
    pub(crate) inactive: HashSet<String>,
    /// How many more requests miss a newly bound resource, by cluster.
    pub(crate) late: HashMap<(String, GroupResource), usize>,
    /// Each owner's UID with each of its dependents. `None` is only for starting a range.
    pub(crate) dependents: BTreeSet<(String, Option<(GroupResource, Key)>)>,
    /// By the export's cluster and name.
    pub(crate) bindings_per_export: HashMap<(String, String), usize>,
    /// By the schema's UID.
    pub(crate) bindings_per_schema: HashMap<String, usize>,
    pub(crate) store: Store,
    pub(crate) catalog: Catalog,
    pub(crate) watchers: Watchers,
    /// Per cluster, the namespaces, CRDs and bindings whose deletion waits for their contents.
    pub(crate) draining: HashMap<String, BTreeSet<(GroupResource, Key)>>,
}

impl ShardState {
    pub(crate) fn export_url(&self, cluster: &str, name: &str) -> String {
        format!("{}/services/apiexport/{cluster}/{name}", self.url)
    }

    /// A cluster that turns inactive ends its own watches, and the wildcard ones.
    pub(crate) fn set_inactive(&mut self, cluster: &str, inactive: bool) {
        if !inactive {
            self.inactive.remove(cluster);
        } else if self.inactive.insert(cluster.into()) {
            let close = Order::Close(self.store.revision());
            self.watchers.order(&close, |_, scope| {
                scope
                    .cluster
                    .as_ref()
                    .is_none_or(|watched| watched == cluster)
            });
        }
    }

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

#[derive(Clone)]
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
    pub(crate) paths: BTreeMap<String, String>,
    pub(crate) settings: Settings,
    /// The exports whose slices list no URLs for now, by cluster and name.
    pub(crate) withdrawn: HashSet<(String, String)>,
    /// The change under way comes from a request, and not from a shortcut.
    pub(crate) serving_request: bool,
    /// The latest request came from a shard's admin.
    pub(crate) by_shard_admin: bool,
}

impl World {
    pub(crate) fn hosts(&self, shard: ShardId, cluster: &str) -> bool {
        self.clusters
            .get(cluster)
            .is_some_and(|location| location.shard == shard)
    }

    pub(crate) fn shard_named(&self, name: &str) -> Option<ShardId> {
        self.shards
            .iter()
            .position(|shard| shard.name == name && !shard.removed)
    }

    pub(crate) fn location(&self, cluster: &str) -> Result<&Location> {
        self.clusters
            .get(cluster)
            .ok_or_else(|| Error::not_found("core.kcp.io", "logicalclusters", cluster))
    }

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
