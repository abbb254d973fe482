//! The reading side of a store.

use super::{
    cache::Cache,
    index::{IndexEntries, IndexId, Indexer},
};
use crate::model::{ClusterName, Endpoint, Item, Key, Object, Selector};
use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

/// An informer's objects, by cluster, namespace and name.
///
/// A list's additions and removals take effect at once, so no call sees a half-filled store.
/// Objects come in no particular order. No call fails or does I/O, and a store keeps its informer
/// running.
///
/// It trails the server, is empty before the first sync, and keeps its last known objects through
/// an outage. So a missing object is no proof of deletion: only a live read is.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # let cluster = kcp.create_workspace("team")?.cluster().parse()?;
/// let informer = client.informer("namespaces").start()?;
/// informer.synced().await?;
/// let store = informer.store();
/// assert!(store.find(&cluster, None, "default").is_some());
///
/// let by_name = store.index(|namespace| [namespace.name().to_owned()]);
/// assert!(by_name.get("default").iter().any(|found| *found.cluster() == cluster));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Store<T = Object> {
    cache: Arc<Cache<T>>,
    /// A store that outlived its watch would go stale unnoticed.
    _watch: Arc<dyn Any + Send + Sync>,
}

impl<T: Item> Store<T> {
    pub(crate) fn new(cache: Arc<Cache<T>>, watch: Arc<dyn Any + Send + Sync>) -> Self {
        Self {
            cache,
            _watch: watch,
        }
    }

    /// The object with this key. A key of another resource finds nothing.
    pub fn get(&self, key: &Key) -> Option<T> {
        let found = self.find(key.cluster(), key.namespace(), key.name());
        found.filter(|item| item.as_ref().resource().same_group_resource(key.resource()))
    }

    /// The object with this cluster, namespace and name.
    pub fn find(&self, cluster: &ClusterName, namespace: Option<&str>, name: &str) -> Option<T> {
        let contents = self.cache.contents.read();
        contents.table.get(cluster, (namespace, name)).cloned()
    }

    /// How many objects there are.
    pub fn len(&self) -> usize {
        self.cache.contents.read().table.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All objects.
    pub fn list(&self) -> Vec<T> {
        self.cache.contents.read().table.items().cloned().collect()
    }

    /// The objects whose labels match. This scans the store.
    pub fn select(&self, selector: &Selector) -> Vec<T> {
        let contents = self.cache.contents.read();
        contents
            .table
            .items()
            .filter(|item| item.as_ref().matches(selector))
            .cloned()
            .collect()
    }

    /// The clusters that have objects.
    pub fn clusters(&self) -> Vec<ClusterName> {
        Vec::from_iter(self.cache.contents.read().table.clusters().cloned())
    }

    /// The objects of one cluster.
    pub fn in_cluster(&self, cluster: &ClusterName) -> Vec<T> {
        let contents = self.cache.contents.read();
        contents.table.in_cluster(cluster).cloned().collect()
    }

    /// The endpoint that a cluster's objects are seen through, if it has any.
    pub(crate) fn endpoint_of(&self, cluster: &ClusterName) -> Option<Endpoint> {
        let contents = self.cache.contents.read();
        let any = contents.table.in_cluster(cluster).next()?;
        Some(any.as_ref().endpoint().clone())
    }

    /// The objects of one namespace of one cluster. The first call builds an index.
    pub fn in_namespace(&self, cluster: &ClusterName, namespace: &str) -> Vec<T> {
        self.built_in(IndexId::Namespace, cluster, namespace, |object| {
            Vec::from_iter(object.namespace())
        })
    }

    /// The object with this UID. The first call builds an index.
    ///
    /// The cluster is asked for because a workspace restored from a backup repeats UIDs.
    pub fn by_uid(&self, cluster: &ClusterName, uid: &str) -> Option<T> {
        self.built_in(IndexId::Uid, cluster, uid, |object| vec![object.uid()])
            .pop()
    }

    /// The objects of `cluster` with an owner reference to `uid`. The first call builds an index.
    ///
    /// The cluster is asked for because any tenant can write any UID into a reference.
    pub fn owned_by(&self, cluster: &ClusterName, uid: &str) -> Vec<T> {
        self.built_in(IndexId::OwnerUid, cluster, uid, |object| {
            object.owners().map(|owner| owner.uid()).collect()
        })
    }

    /// Indexes all objects, now and later, under the values that `values` gives for each, for as
    /// long as the returned [`Index`] lives.
    ///
    /// `values` runs while the store is locked: it must be quick, must not use the store, and must
    /// always give the same values for the same object.
    pub fn index<V>(&self, values: impl Fn(&T) -> V + Send + Sync + 'static) -> Index<T>
    where
        V: IntoIterator<Item = String>,
    {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = IndexId::Custom(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        self.build(id, Box::new(move |item| values(item).into_iter().collect()));
        Index(Arc::new(Registration {
            store: self.clone(),
            id,
        }))
    }

    fn built_in(
        &self,
        id: IndexId,
        cluster: &ClusterName,
        value: &str,
        values: fn(&Object) -> Vec<&str>,
    ) -> Vec<T> {
        let scoped = |cluster: &ClusterName, value: &str| format!("{cluster}|{value}");
        let value = scoped(cluster, value);
        self.look_up(id, &value).unwrap_or_else(|| {
            let indexer = move |item: &T| {
                let object = item.as_ref();
                values(object)
                    .into_iter()
                    .map(|value| scoped(object.cluster(), value))
                    .collect()
            };
            self.build(id, Box::new(indexer));
            self.look_up(id, &value).unwrap_or_default()
        })
    }

    fn build(&self, id: IndexId, indexer: Indexer<T>) {
        let contents = &mut *self.cache.contents.write();
        contents
            .indexes
            .entry(id)
            .or_insert_with(|| IndexEntries::build(indexer, contents.table.items()));
    }

    fn look_up(&self, id: IndexId, value: &str) -> Option<Vec<T>> {
        let contents = self.cache.contents.read();
        Some(contents.indexes.get(&id)?.get(value).cloned().collect())
    }
}

debug_summary!(Store<T: Item>, |it| len = it.len());

/// A lookup by values of the caller's choosing; see [`Store::index`].
#[derive(Clone)]
pub struct Index<T: Item = Object>(Arc<Registration<T>>);

struct Registration<T: Item> {
    store: Store<T>,
    id: IndexId,
}

impl<T: Item> Index<T> {
    /// The objects, of all clusters, that are indexed under `value`.
    pub fn get(&self, value: &str) -> Vec<T> {
        self.0.store.look_up(self.0.id, value).unwrap_or_default()
    }
}

debug_summary!(Index<T: Item>);

impl<T: Item> Drop for Registration<T> {
    fn drop(&mut self) {
        // Dropped after the lock is released, as the index function may own another `Index`.
        let _entries = self.store.cache.contents.write().indexes.remove(&self.id);
    }
}
