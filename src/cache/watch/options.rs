use crate::{
    model::{ClusterScope, Item, Resource},
    routing::{absence::Prover, discovery::Discovery, verbs::Router},
    wire::{
        list::{Filter, PAGE_SIZE},
        transport::Transport,
    },
};
use std::{sync::Arc, time::Duration};

/// How informers list and watch. The defaults suit real servers.
///
/// ```
/// use std::time::Duration;
/// let options = kcp_kube::WatchOptions::default().page_size(1000).timeout(Duration::from_secs(60));
/// let builder = kcp_kube::Client::builder().watch_options(options);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct WatchOptions {
    pub(super) page_size: usize,
    pub(super) timeout: Duration,
    pub(crate) first_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(super) streaming_lists: bool,
    pub(super) protobuf: bool,
    pub(crate) concurrent_lists: usize,
}

impl Default for WatchOptions {
    fn default() -> Self {
        Self {
            page_size: PAGE_SIZE,
            timeout: Duration::from_secs(120),
            first_backoff: Duration::from_millis(200),
            max_backoff: Duration::from_secs(15),
            streaming_lists: true,
            protobuf: true,
            concurrent_lists: 8,
        }
    }
}

impl WatchOptions {
    /// Items asked for per page. Default 500. A shard's wildcard metadata is never paged.
    #[must_use]
    pub fn page_size(mut self, items: usize) -> Self {
        self.page_size = items.max(1);
        self
    }

    /// The server is asked to end each watch after half to all of this time, and a connection
    /// that stays silent for longer is replaced. Default 120 s; at least 1 s.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.clamp(Duration::from_secs(1), Duration::from_secs(86_400));
        self
    }

    /// The jittered delay after a failure, a short-lived watch or a look for a missing API doubles
    /// from `first` to `max`. It starts over after a watch has lasted for `max` or to its timeout,
    /// and when an outage ends. Default 200 ms to 15 s.
    #[must_use]
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        self.first_backoff = first.max(Duration::from_millis(1));
        self.max_backoff = max.max(self.first_backoff);
        self
    }

    /// Whether to try a streaming list before an ordinary one. Default true. Leave it on for
    /// built-ins across a shard's workspaces: an ordinary list of their metadata can crash kcp.
    #[must_use]
    pub fn streaming_lists(mut self, enabled: bool) -> Self {
        self.streaming_lists = enabled;
        self
    }

    /// Whether to ask for metadata as protobuf before JSON. Default true.
    #[must_use]
    pub fn protobuf(mut self, enabled: bool) -> Self {
        self.protobuf = enabled;
        self
    }

    /// How many of a client's informers list one endpoint at once. Default 8.
    #[must_use]
    pub fn concurrent_lists(mut self, lists: usize) -> Self {
        self.concurrent_lists = lists.clamp(1, tokio::sync::Semaphore::MAX_PERMITS);
        self
    }
}

/// What all watches and requests of one client share.
#[derive(Clone)]
pub(crate) struct WatchContext {
    pub(crate) transport: Arc<Transport>,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) router: Arc<Router>,
    pub(crate) options: WatchOptions,
}

impl WatchContext {
    pub(crate) fn prover(&self) -> Prover<'_> {
        Prover::new(&self.transport, &self.discovery)
    }
}

/// What one informer watches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WatchSpec {
    pub(crate) resource: Resource,
    pub(crate) filter: Filter,
    /// What to read instead on a server that serves this, and not `resource`.
    pub(crate) fallback: Option<Resource>,
}

impl WatchSpec {
    /// Whether the client has to keep the objects to those of the resource's identity.
    pub(crate) fn is_pinned<T: Item>(&self, scope: &ClusterScope) -> bool {
        !T::FULL && self.resource.identity().is_some() && scope.is_shard_wildcard()
    }

    pub(crate) fn new(resource: Resource, filter: Filter) -> Self {
        Self {
            resource,
            filter,
            fallback: None,
        }
    }
}
