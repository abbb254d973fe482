//! Which clusters a watch keeps objects of.

use crate::model::{ClusterName, Error};
use futures_util::future::select_all;
use hashbrown::HashSet;
use std::sync::Arc;
use tokio::sync::watch;

pub(crate) type Predicate = Arc<dyn Fn(&ClusterName) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) enum FilterState {
    /// Not known yet, or not at all because of this error.
    Unknown(Option<Error>),
    /// The same predicate is sent again only if it keeps all that it kept before.
    Keep(Predicate),
}

/// A choice of clusters that can change while informers run; see
/// [`Client::with_cluster_filter`](crate::Client::with_cluster_filter).
///
/// Objects of other clusters are dropped as they arrive and take no memory.
#[derive(Clone)]
pub struct ClusterFilter(watch::Sender<FilterState>);

impl ClusterFilter {
    /// Keeps the clusters for which `keep` is true. It is called for every event, so keep it quick.
    pub fn new(keep: impl Fn(&ClusterName) -> bool + Send + Sync + 'static) -> Self {
        Self(watch::Sender::new(FilterState::Keep(Arc::new(keep))))
    }

    /// Keeps all clusters but kcp's own, whose names start with `system:`. A shard's wildcard
    /// includes those.
    pub fn without_system() -> Self {
        Self::new(|cluster| !cluster.as_str().starts_with("system:"))
    }

    /// Changes the choice. Objects of clusters no longer kept leave the stores with `Deleted`
    /// events; if objects of a newly kept cluster were dropped, the informer lists again.
    pub fn set(&self, keep: impl Fn(&ClusterName) -> bool + Send + Sync + 'static) {
        self.0.send_replace(FilterState::Keep(Arc::new(keep)));
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<FilterState> {
        self.0.subscribe()
    }
}

debug_summary!(ClusterFilter);

/// All filters for one watch, and the clusters that they have kept out.
pub(super) struct ClusterFilters {
    filters: Vec<watch::Receiver<FilterState>>,
    /// The last known choice of each filter.
    predicates: Vec<Option<Predicate>>,
    /// Set while a filter is unknown, to the error that is the cause, if there is one.
    unknown: Option<Option<Error>>,
    /// Clusters with objects that the store lacks. Only admitting one of these needs a relist.
    skipped: HashSet<ClusterName>,
}

/// Past this many skipped clusters no more are remembered, and every change of filters relists.
const MAX_SKIPPED: usize = 1 << 18;

impl ClusterFilters {
    pub(super) fn new(filters: Vec<watch::Receiver<FilterState>>) -> Self {
        Self {
            predicates: vec![None; filters.len()],
            filters,
            unknown: None,
            skipped: HashSet::new(),
        }
    }

    /// Takes up the current filters. One that is unknown keeps its former choice. Returns whether
    /// fewer clusters may be kept now.
    pub(super) fn refresh(&mut self) -> bool {
        let mut may_keep_fewer = false;
        self.unknown = None;
        for (filter, predicate) in self.filters.iter_mut().zip(&mut self.predicates) {
            match filter.borrow_and_update().clone() {
                FilterState::Keep(keep) => {
                    let former = predicate.replace(keep.clone());
                    may_keep_fewer |= former.is_none_or(|former| !Arc::ptr_eq(&former, &keep));
                }
                FilterState::Unknown(error) => self.unknown = Some(error),
            }
        }
        may_keep_fewer
    }

    pub(super) fn unknown(&self) -> Option<Option<&Error>> {
        self.unknown.as_ref().map(Option::as_ref)
    }

    pub(super) fn has_filters(&self) -> bool {
        !self.filters.is_empty()
    }

    /// Cancel-safe.
    pub(super) async fn changed(&mut self) {
        let changes = self.filters.iter_mut().map(|filter| {
            Box::pin(async {
                if filter.changed().await.is_err() {
                    std::future::pending::<()>().await;
                }
            })
        });
        match changes.len() {
            0 => std::future::pending().await,
            _ => drop(select_all(changes).await),
        }
    }

    /// Whether objects of `cluster` are kept. If not, that is remembered.
    pub(super) fn admit(&mut self, cluster: &ClusterName) -> bool {
        let admitted = self.allows(cluster);
        if !admitted && self.skipped.len() < MAX_SKIPPED {
            self.skipped.get_or_insert_with(cluster, ClusterName::clone);
        }
        admitted
    }

    pub(super) fn allows(&self, cluster: &ClusterName) -> bool {
        self.predicates.iter().flatten().all(|keep| keep(cluster))
    }

    /// The clusters that are kept now, and whose objects were dropped; `None` if that is unknown.
    pub(super) fn missed(&self) -> Option<Vec<ClusterName>> {
        let missed = self.skipped.iter().filter(|cluster| self.allows(cluster));
        (self.skipped.len() < MAX_SKIPPED).then(|| missed.cloned().collect())
    }

    pub(super) fn forget(&mut self, cluster: &ClusterName) {
        self.skipped.remove(cluster);
    }

    pub(super) fn skipped(&self) -> &HashSet<ClusterName> {
        &self.skipped
    }

    pub(super) fn forget_skipped(&mut self) {
        self.skipped = HashSet::new();
    }
}
