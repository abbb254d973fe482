use super::{
    events::{EventSource, Events},
    registry::Registry,
    status::Status,
};
use crate::{
    cache::store::{Cache, Event, EventQueue, Store},
    model::{Endpoint, Item, Key, Object, Resource, Result},
};
use futures_util::{Stream, StreamExt, stream, stream::BoxStream};
use std::{sync::Arc, task::Poll, time::Duration};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;

/// A new workspace, a kcp that has only just started, and a shard that new rights have not yet
/// reached refuse for a moment.
const REFUSAL_GRACE: Duration = Duration::from_secs(5);

/// One resource, watched across a source's workspaces into a [`Store`].
///
/// Informers that one client makes with the same resource, filters and item type share one watch
/// per endpoint and one store. The watch stops when the last informer, store and event stream is
/// dropped.
///
/// **It guarantees** that the store ends in the server's state, and that one object's events come
/// in order. States in between may be skipped, and there is no order across endpoints.
///
/// **It assumes** a tokio runtime, and the rights to list and watch the resource.
///
/// **On a failure** it keeps its last known objects and tries again, for ever: read the cause from
/// [`status`](Self::status). No wait here has a deadline, so wrap it in [`tokio::time::timeout`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # kcp.create_workspace("team")?;
/// use futures_util::StreamExt;
/// use kcp_kube::Event;
///
/// let informer = client.informer("namespaces").start()?;
/// informer.synced().await?;
/// let mut events = informer.subscribe();
/// while let Some(Event::Added(namespace)) = events.next().await {
///     println!("{} is in {}", namespace.name(), namespace.cluster());
/// }
/// assert!(!informer.store().is_empty());
/// # Ok(()) }
/// ```
///
/// # Waiting for it
///
/// | Wait | Returns | A shard that is down | A shard that answers 401 or 403 |
/// | --- | --- | --- | --- |
/// | `synced()` | once every endpoint has been tried, and one has been listed | is left out | is an error |
/// | `synced_any()` | as `synced()` does, which suits a service | is left out | is left out, unless all answer so for 5 s |
/// | `synced_all()` | once every endpoint is followed, or proven to lack the API | is waited for | is an error |
/// | `settled()` | after the first attempt and the check for conflicts, which suits a one-off tool | is in the status | is in the status |
///
/// The first three wait through outages and missing APIs. kcp refuses some requests while it
/// starts, so a 401 or 403 from a server whose `/readyz` fails counts as an outage. After an error
/// the informer goes on with the other shards.
///
/// An informer whose API is missing looks for it with the backoff, so at least every 15 s. Across
/// workspaces it also follows the endpoint's APIBindings, and on a shard the CRDs, and looks again
/// at once when they change. While a shard has no definition of the resource, the informer sends it
/// no request for it.
///
/// # How it recovers
///
/// | The server | The informer |
/// | --- | --- |
/// | closes or cuts the watch | resumes from the last resourceVersion |
/// | goes silent | replaces the connection 5 s after the watch's timeout, which is 60 to 120 s |
/// | answers 410, or that the resourceVersion is too large | lists again |
/// | fails or closes three watches in a row without progress | lists again |
/// | keeps failing | backs off from 200 ms to 15 s, jittered, plus `Retry-After`; a healthy stretch or the end of an outage resets that |
/// | has no streaming lists | lists by pages, or whole under a shard's wildcard |
/// | sends too large a page | asks for a smaller one |
/// | keeps expiring the continue token | lists once without pages |
/// | sends an undecodable object, or one on which your `Deserialize` panics | keeps its last state, and names it in `Status::undecodable` |
/// | answers 404 after a first list | tries another version; else waits with a stale store, and empties it once a ready server has twice proven that the API or the workspace is gone |
/// | lists nothing for a workspace that it does not host | keeps the store, and is `Failing` |
///
/// [`WatchOptions`](crate::WatchOptions) sets the timeout, backoff, page size and the number of
/// lists at once.
///
/// A server restored to an earlier revision accepts a watch from its future and says nothing. So
/// after a failed connection or a watch without news, the informer compares resourceVersions and
/// lists again if the server is behind. That misses a server that has already caught up, so bump
/// the revision when restoring etcd, as for any client.
#[derive(Clone)]
pub struct Informer<T = Object>(pub(super) Arc<InformerInner<T>>);

pub(super) struct InformerInner<T> {
    pub(super) registry: Arc<Registry>,
    pub(super) resource: Resource,
    pub(super) cache: Arc<Cache<T>>,
    pub(super) status: watch::Sender<Status>,
    pub(super) _supervisor: AbortOnDropHandle<()>,
}

impl<T: Item> EventSource<T> for InformerInner<T> {
    fn resync(&self, queue: &EventQueue<T>) {
        self.cache.resync(queue);
    }
}

impl EventSource<Object> for Cache<Object> {
    fn resync(&self, queue: &EventQueue<Object>) {
        Cache::resync(self, queue);
    }
}

impl<T: Item> Informer<T> {
    /// The resource, as it was asked for.
    pub fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// The objects.
    pub fn store(&self) -> Store<T> {
        Store::new(self.0.cache.clone(), self.0.clone())
    }

    /// The current state as `Added` events, and then every change. A slow subscriber holds up
    /// nobody else.
    pub fn subscribe(&self) -> Events<T> {
        Events::new(self.0.cache.subscribe(), self.0.clone())
    }

    /// How the informer is doing now.
    pub fn status(&self) -> Status {
        self.0.status.borrow().clone()
    }

    /// [`Status::covers`], without a copy of the status.
    pub(crate) fn covers(&self, endpoint: Option<&Endpoint>) -> bool {
        self.0.status.borrow().covers(endpoint)
    }

    /// The status now, and again after changes; a slow reader gets only the latest. This stream
    /// does not keep the informer running, and ends when it has stopped.
    pub fn statuses(&self) -> impl Stream<Item = Status> + Send + Unpin + use<T> {
        WatchStream::new(self.0.status.subscribe())
    }

    /// Waits for the [first sync](Status::has_synced), through outages and for as long as the API
    /// does not exist. Fails on what waiting cannot cure, such as 401 and 403, even if only one of
    /// several endpoints answers so; the informer goes on with the others.
    ///
    /// It does not wait for a shard that is down once another has been listed, so the store may
    /// lack that shard. [`synced_all`](Self::synced_all) does.
    pub async fn synced(&self) -> Result<()> {
        let is_over = |status: &Status| {
            status.has_synced() || (status.is_settled() && status.refusal().is_some())
        };
        let status = self.status_when(is_over).await;
        status.refusal().cloned().map_or(Ok(()), Err)
    }

    /// As [`synced`](Self::synced), but fails only if all endpoints refuse for 5 s, so that one
    /// shard's refusal or a passing one does not end a service. A controller waits in this way.
    pub async fn synced_any(&self) -> Result<()> {
        let is_refused = |status: &Status| status.total_refusal().is_some();
        loop {
            self.status_when(|status| status.has_synced() || is_refused(status))
                .await;
            let passed = self.status_when(|status| !is_refused(status));
            let _ = tokio::time::timeout(REFUSAL_GRACE, passed).await;
            let status = self.status();
            if status.has_synced() || is_refused(&status) {
                return status.total_refusal().cloned().map_or(Ok(()), Err);
            }
        }
    }

    /// Waits for the first sync, and until every endpoint is known, and is followed or proven to
    /// lack the API. Fails on what waiting cannot cure.
    ///
    /// Before taking the store for all that exists, also check [`Status::is_complete`]: a server
    /// may hide objects, and some may be undecodable.
    pub async fn synced_all(&self) -> Result<()> {
        let is_over = |status: &Status| {
            (status.has_synced() && status.follows_all()) || status.incurable().is_some()
        };
        let status = self.status_when(is_over).await;
        status.incurable().cloned().map_or(Ok(()), Err)
    }

    /// Waits until every endpoint has been tried and none is listing, whatever came of it. This
    /// suits a one-off tool, which should not wait for an API to appear.
    pub async fn settled(&self) -> Status {
        self.status_when(Status::is_at_rest).await
    }

    /// Waits until the store reflects the write that returned `written`, or something later.
    ///
    /// If the informer's filters hide that write, this lasts until the server's next event or
    /// bookmark. After a deletion, use [`wait_for`](Self::wait_for).
    pub async fn caught_up(&self, written: &Object) {
        let (cache, store, key) = (&self.0.cache, self.store(), written.key());
        let has_reached =
            |seen: &Object| cache.has_reached(seen.endpoint(), written.resource_version());
        // A write through the front proxy names another endpoint than the one being watched.
        let check = || {
            has_reached(written)
                .or_else(|| has_reached(store.get(&key)?.as_ref()))
                .unwrap_or(false)
        };
        cache.until(|| check().then_some(())).await;
    }

    /// Waits until `check` passes on what the store holds under `key`, and returns that. It may
    /// not see every state in between, and before the first sync the store is empty.
    pub async fn wait_for(
        &self,
        key: &Key,
        mut check: impl FnMut(Option<&T>) -> bool,
    ) -> Option<T> {
        let store = self.store();
        self.0
            .cache
            .until(|| Some(store.get(key)).filter(|held| check(held.as_ref())))
            .await
    }

    /// Yields after changes of the store or the status. Each status covers no event that is unread.
    pub(crate) fn batches(&self) -> BoxStream<'static, (Status, Vec<Event<T>>)> {
        let (informer, mut events, mut statuses) =
            (self.clone(), self.subscribe(), self.statuses());
        let next = stream::poll_fn(move |task| {
            let is_news = statuses.poll_next_unpin(task).is_ready();
            let (status, mut batch) = (informer.status(), Vec::new());
            while let Poll::Ready(Some(event)) = events.poll_next_unpin(task) {
                batch.push(event);
            }
            if is_news || !batch.is_empty() {
                Poll::Ready(Some((status, batch)))
            } else {
                Poll::Pending
            }
        });
        next.boxed()
    }

    pub(crate) fn registry(&self) -> &Arc<Registry> {
        &self.0.registry
    }

    pub(crate) fn cache(&self) -> &Cache<T> {
        &self.0.cache
    }

    /// The metadata of the objects whose bodies cannot be decoded as `T`.
    pub(crate) fn undecodable(&self) -> Option<Store<Object>> {
        let cache = self.0.cache.undecodable.clone()?;
        Some(Store::new(cache, self.0.clone()))
    }

    pub(crate) fn subscribe_undecodable(&self) -> Option<Events<Object>> {
        let cache = self.0.cache.undecodable.clone()?;
        Some(Events::new(cache.subscribe(), cache))
    }

    pub(crate) async fn status_when(&self, check: impl FnMut(&Status) -> bool) -> Status {
        // This informer owns a sender, so the channel cannot close.
        let mut statuses = self.0.status.subscribe();
        let passed = statuses.wait_for(check).await;
        passed.map_or_else(|_| self.status(), |status| status.clone())
    }
}

debug_summary!(Informer<T: Item>, |it| resource = it.resource(), state = it.status().state());
