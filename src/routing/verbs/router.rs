//! Finds where a request goes: to which shard, and at which version.

use super::storage::StorageVersions;
use crate::{
    model::{ClusterName, Endpoint, Error, ErrorKind, Object, Origin, Result, View},
    routing::{
        absence::Judge,
        discovery::{Discovery, Known, Trust},
        route::{Annotation, Question, Route, RouteReason},
    },
    wire::{backoff, transport::Transport},
};
use lru::LruCache;
use parking_lot::Mutex;
use std::{num::NonZeroUsize, sync::Arc, time::Duration};
use tokio::time::Instant;

const REMEMBERED_HOSTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Long enough for a burst of requests to share one read. A workspace can go at any time.
const HOST_LIFETIME: Duration = Duration::from_secs(2);

/// Where each workspace was last found, and until when that is believed.
type Hosts = LruCache<View, (Option<View>, Instant)>;

/// What every request of one client shares.
#[derive(Clone)]
pub(crate) struct Router {
    pub(crate) transport: Arc<Transport>,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) field_manager: String,
    /// Where the Shards are listed, if the source is all shards.
    shard_list: Option<View>,
    hosts: Arc<Mutex<Hosts>>,
    storage: Arc<StorageVersions>,
}

impl Router {
    pub(crate) fn new(
        transport: Arc<Transport>,
        discovery: Arc<Discovery>,
        field_manager: String,
        home: Endpoint,
    ) -> Self {
        Self {
            storage: Arc::new(StorageVersions::new(transport.clone(), home)),
            transport,
            discovery,
            field_manager,
            shard_list: None,
            hosts: Arc::new(Mutex::new(LruCache::sparse(REMEMBERED_HOSTS))),
        }
    }

    pub(crate) fn across_shards(&self, shard_list: Option<View>) -> Self {
        Self {
            shard_list,
            hosts: Arc::new(Mutex::new(LruCache::sparse(REMEMBERED_HOSTS))),
            ..self.clone()
        }
    }

    pub(crate) fn judge(&self) -> Judge<'_> {
        Judge::new(&self.transport, &self.discovery).across_shards(self.shard_list.as_ref())
    }

    /// Where a request by name has to go instead of `view`, if anywhere: a workspace that the user
    /// opened under a source of all shards may be on any of them.
    pub(crate) async fn host(&self, view: &View, is_opened: bool) -> Result<Option<View>> {
        if !is_opened || self.shard_list.is_none() {
            return Ok(None);
        }
        let host = self.locate(view).await?;
        Ok(host.filter(|host| host.endpoint != view.endpoint))
    }

    /// Fails if `view` names a cluster that its shard does not have. To its admin, the shard would
    /// list that as empty, and create objects in it that nobody finds.
    pub(crate) async fn expect_hosted(&self, view: &View) -> Result<()> {
        // A shard does not resolve the path of such a cluster.
        if view.is_path() {
            return Ok(());
        }
        match self.locate(view).await? {
            Some(host) if host.endpoint != view.endpoint => Err(Error::new(
                ErrorKind::NotFound,
                format!("{view} is on the shard {}", host.endpoint),
            )),
            _ => Ok(()),
        }
    }

    /// `None` where there is no shard to choose, or the server checks the caller's choice itself.
    async fn locate(&self, view: &View) -> Result<Option<View>> {
        if view.endpoint.is_virtual_workspace()
            || view.cluster.as_ref().is_none_or(ClusterName::is_implicit)
        {
            return Ok(None);
        }
        let last = self.hosts.lock().get(view).cloned();
        let start = match last {
            Some((host, until)) if Instant::now() < until => return Ok(host),
            // A path may have passed to a new cluster.
            Some((Some(host), _)) if !view.is_path() => host,
            _ => view.clone(),
        };
        let host = match Box::pin(self.judge().locate(&start)).await {
            Ok(Some(host)) => Ok(Some(host)),
            Ok(None) => Err(deleted(view)),
            Err(error) if matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::NotServed) => {
                Ok(None)
            }
            Err(error) => Err(error),
        };
        let mut hosts = self.hosts.lock();
        match &host {
            Ok(host) => hosts.put(view.clone(), (host.clone(), backoff::after(HOST_LIFETIME))),
            Err(_) => hosts.pop(view),
        };
        host
    }

    /// The route, if it is cached and takes no judgement.
    #[inline]
    pub(crate) fn direct(&self, object: &Object) -> Option<Route> {
        let (origin, annotation) = (object.origin(), object.original_api_version());
        let namespaced = object.namespace().is_some();
        self.discovery.peek(&origin.group_key, |api| {
            Route::direct(api, &origin.resource, annotation, namespaced)
        })
    }

    pub(crate) async fn route(&self, object: &Object, handles: &[String]) -> Result<Route> {
        if let Some(route) = handles.is_empty().then(|| self.direct(object)).flatten() {
            return Ok(route);
        }
        let origin = object.origin();
        let annotation = Annotation::read(object.original_api_version(), origin.resource.group());
        if annotation == Annotation::Ignored {
            self.discovery.count_ignored_annotation();
            tracing::warn!(object = %object.key(), "ignoring kcp.io/original-api-version, which is malformed or names another group");
        }
        let namespaced = Some(object.namespace().is_some());
        self.decide(origin, annotation, namespaced, handles).await
    }

    /// The route for a delete or a metadata edit, which any version can carry out, but only the
    /// storage version without loss.
    pub(crate) async fn route_to_storage(&self, object: &Object) -> Result<Route> {
        let (route, origin) = (self.route(object, &[]).await?, object.origin());
        let annotation = Annotation::read(object.original_api_version(), origin.resource.group());
        // A virtual workspace's annotation only repeats the version of the URL.
        let is_telling =
            matches!(annotation, Annotation::Version(_)) && !origin.endpoint.is_virtual_workspace();
        let is_only_version = route.is_only_version() && !origin.endpoint.proxies(&origin.resource);
        if is_telling || is_only_version {
            return Ok(route);
        }
        let storage = Box::pin(self.storage.of(object)).await;
        let Some(storage) = storage.filter(|storage| storage != route.version()) else {
            return Ok(route);
        };
        let namespaced = Some(object.namespace().is_some());
        let handles = [storage];
        let stored = self.decide(origin, Annotation::Absent, namespaced, &handles);
        // The storage version need not be served.
        Ok((stored.await).map_or(route, |route| route.because(RouteReason::Storage)))
    }

    /// The route for a request that is not about an observed object.
    pub(crate) async fn route_by_name(
        &self,
        origin: &Origin,
        namespaced: Option<bool>,
        handles: &[String],
    ) -> Result<Route> {
        self.decide(origin, Annotation::Absent, namespaced, handles)
            .await
    }

    async fn decide(
        &self,
        origin: &Origin,
        annotation: Annotation<'_>,
        namespaced: Option<bool>,
        handles: &[String],
    ) -> Result<Route> {
        let question = Question {
            resource: &origin.resource,
            annotation,
            namespaced,
            handles,
        };
        if origin.endpoint.proxies(&origin.resource) {
            return question.guess();
        }
        let decide = |known: &Known| -> (Result<Route>, Trust) { question.decide(known) };
        match self
            .discovery
            .ask(&origin.group_key, question, decide)
            .await
        {
            Err(error) if error.kind() == ErrorKind::NotServed => {
                Err(Box::pin(self.suggest(origin, error)).await)
            }
            route => route,
        }
    }

    async fn suggest(&self, origin: &Origin, error: Error) -> Error {
        let (view, resource) = (origin.view(), &origin.resource);
        match self
            .discovery
            .did_you_mean(&self.transport, &view, resource)
            .await
        {
            Some(suggestion) => error.hint(suggestion),
            None => error,
        }
    }
}

/// The error for a request that needs a workspace which is proven gone.
pub(crate) fn deleted(view: &View) -> Error {
    let message = format!("{view} is not found: it has been deleted, or its name is misspelt");
    Error::new(ErrorKind::NotFound, message)
}
