use super::{
    cluster::{Cluster, ClusterEvent},
    tracker::{Tracker, track},
};
use crate::{
    cache::informer::{Informer, Registry, Status},
    client::Workspace,
    model::{Binding, ClusterName, Error, Full, Object, Result},
};
use futures_util::{Stream, stream};
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;

/// The engaged clusters of a source, from [`Client::clusters`](crate::Client::clusters).
///
/// A cluster is engaged once an APIBinding in it is ready. Through a virtual workspace, only
/// bindings of that export count. It stays engaged while its binding is being deleted, so that
/// finalizers can be released, and while its shard is dead or it moves to another one.
///
/// It is disengaged when its last binding is gone: at once if that was seen being deleted, and
/// otherwise after a few seconds, when all other endpoints are being followed, none shows the
/// cluster, and a live read does not find the binding. While that read fails, the cluster stays
/// engaged, and is [`unconfirmed`](Self::unconfirmed).
///
/// It assumes the right to watch and get APIBindings. If that watch fails, the last known clusters
/// stay and it tries again: see [`status`](Self::status) and [`is_fresh`](Self::is_fresh).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # use kcp_kube::testing::{Crd, ExportSpec, Kcp};
/// # let kcp = Kcp::start().await?;
/// # let export = kcp.root().export(ExportSpec::new("widgets").resource(Crd::new("example.io", "widgets", "Widget")))?;
/// # kcp.create_workspace("team")?.bind(&export)?;
/// # let client = kcp.client()?;
/// use futures_util::StreamExt;
/// use kcp_kube::{ClusterEvent, Source};
///
/// let consumers = client.with_source(Source::endpoint_slice_in("root", "widgets"))?;
/// let mut events = consumers.clusters()?.subscribe();
/// let Some(ClusterEvent::Engaged(cluster)) = events.next().await else { unreachable!() };
/// assert_eq!(cluster.path(), Some("root:team"));
/// # Ok(()) }
/// ```
///
/// # Events
///
/// | What happens | Event |
/// | --- | --- |
/// | the first binding is ready | `Engaged` |
/// | the binding is being deleted, or its shard is dead | none |
/// | the workspace appears on another shard | `Changed` |
/// | the last binding's deletion ends | `Disengaged` |
/// | the last binding vanishes otherwise | `Disengaged` after 3 s or more, once all other endpoints are followed and a live read does not find it |
/// | that read fails, or the slice cannot be believed | none; `Clusters::unconfirmed` or the status says why |
/// | another replica takes the cluster over | `Released` |
///
/// The clusters of a shard that was taken away stay engaged until the process restarts, since
/// nothing can confirm that they have left.
#[derive(Clone)]
pub struct Clusters {
    tracker: Arc<Tracker>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl Clusters {
    pub(crate) fn start(
        registry: &Arc<Registry>,
        workspace_of: impl Fn(&Object) -> Workspace + Send + Sync + 'static,
    ) -> Result<Self> {
        let tracker = Arc::new(Tracker {
            context: registry.context.clone(),
            bindings: registry.bindings()?,
            endpoints: registry.endpoints()?,
            workspace_of: Box::new(workspace_of),
            engaged: Default::default(),
        });
        Ok(Self {
            _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(track(tracker.clone())))),
            tracker,
        })
    }

    /// The engaged clusters, ordered by name.
    pub fn list(&self) -> Vec<Cluster> {
        Vec::from_iter(self.tracker.engaged.lock().by_name.values().cloned())
    }

    /// The cluster of this name, if it is engaged.
    pub fn get(&self, name: &ClusterName) -> Option<Cluster> {
        self.tracker.engaged.lock().by_name.get(name).cloned()
    }

    /// The engaged cluster whose workspace has this path, such as `root:org:team`. This looks at
    /// every engaged cluster.
    pub fn find(&self, path: &str) -> Option<Cluster> {
        let engaged = self.tracker.engaged.lock();
        let mut clusters = engaged.by_name.values();
        clusters.find(|it| it.path() == Some(path)).cloned()
    }

    /// The engaged clusters as `Engaged` events, and then every change. A slow subscriber does not
    /// hear of a cluster that came and went meanwhile. The stream never ends.
    pub fn subscribe(&self) -> impl Stream<Item = ClusterEvent> + Send + Unpin + use<> {
        let clusters = self.clone();
        let queue = self.tracker.engaged.lock().subscribe();
        stream::poll_fn(move |context| {
            let _keeps_tracking = &clusters;
            queue.poll_next(context).map(Some)
        })
    }

    /// Whether [`list`](Self::list) rests on a current list of bindings from every endpoint. No
    /// list at all is not a current one: an outage can empty a slice, so one without URLs counts
    /// only if its last URL has itself shown that no binding is left.
    pub fn is_fresh(&self) -> bool {
        self.tracker.follows_all(None) && self.tracker.engaged.lock().is_fresh
    }

    /// Whether the lists are [fresh](Self::is_fresh) and show no binding in `cluster`, ready or
    /// not. This is false for a cluster that the client's filter hides.
    pub fn is_unbound(&self, cluster: &ClusterName) -> bool {
        self.is_fresh()
            && !self.tracker.bindings.cache().filters_out(cluster)
            && self.tracker.bindings_of(cluster).is_empty()
            && self.get(cluster).is_none()
    }

    /// The engaged clusters that are in no list any more, each with the failure of the read that
    /// would confirm that it has left.
    pub fn unconfirmed(&self) -> Vec<(ClusterName, Error)> {
        Vec::from_iter(self.tracker.engaged.lock().unconfirmed.clone())
    }

    /// How the watch on APIBindings is doing.
    pub fn status(&self) -> Status {
        self.tracker.bindings.status()
    }

    pub(crate) fn bindings(&self) -> &Informer<Full<Binding>> {
        &self.tracker.bindings
    }
}

debug_summary!(Clusters, |it| state = it.status().state());
