use super::{
    informer_set::InformerSet, reconciler::FactoryReconciler, selection::ResourceSelection,
    status::FactoryStatus,
};
use crate::{
    cache::{
        informer::{EventSource, Events, Informer, Registry},
        store::EventQueue,
    },
    model::{Key, Object, Resource, Result},
};
use futures_util::Stream;
use parking_lot::RwLock;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;

/// One metadata informer for each resource that a source can list and watch, started and stopped
/// as APIs come and go.
///
/// On a shard the resources are the built-ins and those of all CRDs and APIBindings; elsewhere
/// they come from discovery. It stops when its last clone and event stream are dropped.
///
/// **It guarantees** for each resource what an [`Informer`] does, and stops an informer only when
/// its API is known to be gone or [too many](crate::FactoryBuilder::max_informers) would run.
///
/// **It assumes** the right to read discovery, and on a shard to watch all CRDs and APIBindings.
///
/// **On a failure** of one group, definition or informer the others go on, and it tries again:
/// read the cause from [`status`](Self::status).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # kcp.create_workspace("team")?.install(kcp_kube::testing::Crd::new("example.io", "widgets", "Widget"))?;
/// let factory = client.factory().exclude("events").exclude("*.events.k8s.io").start()?;
/// let status = factory.settled().await;
/// assert!(status.problems().is_empty());
/// assert!(factory.informer(&"widgets.example.io".parse()?).is_some());
/// for informer in factory.informers() {
///     println!("{}: {} objects", informer.resource(), informer.store().len());
/// }
/// # Ok(()) }
/// ```
///
/// # When APIs change
///
/// A change of a CRD or an APIBinding also refreshes the client's routes. A resource that discovery
/// no longer lists keeps its informer while it is unknown whether the API is gone. Over several
/// shards, an informer asks each one once, and then runs only where its resource is defined.
#[derive(Clone)]
pub struct Factory(Arc<FactoryInner>);

struct FactoryInner {
    informers: Arc<RwLock<InformerSet>>,
    status: watch::Sender<FactoryStatus>,
    _reconciler: AbortOnDropHandle<()>,
}

impl EventSource<Object> for FactoryInner {
    fn resync(&self, queue: &EventQueue<Object>) {
        for informer in self.informers.read().by_resource.values() {
            informer.cache().resync(queue);
        }
    }
}

impl Factory {
    pub(super) fn start(registry: Arc<Registry>, selection: ResourceSelection) -> Result<Self> {
        let endpoints = registry.endpoints()?;
        let (informers, status) = (
            Arc::<RwLock<InformerSet>>::default(),
            watch::Sender::default(),
        );
        let reconciler =
            FactoryReconciler::new(registry, selection, informers.clone(), status.clone());
        Ok(Self(Arc::new(FactoryInner {
            informers,
            status,
            _reconciler: AbortOnDropHandle::new(tokio::spawn(reconciler.run(endpoints))),
        })))
    }

    /// The informers that run now, ordered by group and plural.
    pub fn informers(&self) -> Vec<Informer> {
        Vec::from_iter(self.0.informers.read().by_resource.values().cloned())
    }

    /// The informer of this resource, at whichever version.
    pub fn informer(&self, resource: &Resource) -> Option<Informer> {
        let informers = self.0.informers.read();
        informers
            .by_resource
            .get(&resource.group_resource())
            .cloned()
    }

    /// The object with this key, from its resource's store.
    pub fn get(&self, key: &Key) -> Option<Object> {
        self.informer(key.resource())?.store().get(key)
    }

    /// The events of all informers, present and future, beginning with the current state.
    ///
    /// `Synced` comes once, when the factory has [settled](FactoryStatus::has_settled). When an
    /// informer stops, its remaining objects are `Deleted` here.
    pub fn subscribe(&self) -> Events {
        Events::new(self.0.informers.write().subscribe(), self.0.clone())
    }

    /// How the factory and its informers are doing.
    pub fn status(&self) -> FactoryStatus {
        self.0.status.borrow().clone()
    }

    /// The status now, and again after changes; a slow reader gets only the latest. This stream
    /// does not keep the factory running, and ends when it has stopped.
    pub fn statuses(&self) -> impl Stream<Item = FactoryStatus> + Send + Unpin + use<> {
        WatchStream::new(self.0.status.subscribe())
    }

    /// Waits until the factory has [settled](FactoryStatus::has_settled). The status says what
    /// came of it.
    pub async fn settled(&self) -> FactoryStatus {
        // This factory owns a sender, so the channel cannot close.
        let mut statuses = self.0.status.subscribe();
        let settled = statuses.wait_for(FactoryStatus::has_settled).await;
        settled.map_or_else(|_| self.status(), |status| status.clone())
    }
}

debug_summary!(Factory, |it| informers =
    it.0.informers.read().by_resource.len());
