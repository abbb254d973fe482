//! Finds where a request goes: to which shard, and at which version.

use super::storage::StorageVersions;
use crate::{
    model::{ClusterName, ClusterScope, Error, ErrorKind, Object, ObjectSource, Result},
    routing::{
        absence::Prover,
        discovery::{CachedGroup, Discovery, Freshness},
        route::{Annotation, Route, RouteQuery, RouteReason},
    },
    wire::{backoff, transport::Transport},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use lru::LruCache;
use parking_lot::Mutex;
use std::{num::NonZeroUsize, sync::Arc, time::Duration};
use tokio::time::Instant;

const REMEMBERED_HOSTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Long enough for a burst of requests to share one read. A workspace can go at any time.
const HOST_LIFETIME: Duration = Duration::from_secs(2);

/// Where each workspace was last found, and until when that is believed.
type Hosts = LruCache<ClusterScope, (Option<ClusterScope>, Instant)>;

/// What every request of one client shares.
#[derive(Clone)]
pub(crate) struct Router {
    pub(crate) transport: Arc<Transport>,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) field_manager: String,
    /// The client's own URL.
    pub(crate) home: ClusterScope,
    /// Where the Shards are listed, if the source is all shards.
    shard_list: Option<ClusterScope>,
    hosts: Arc<Mutex<Hosts>>,
    storage: Arc<StorageVersions>,
}

impl Router {
    pub(crate) fn new(
        transport: Arc<Transport>,
        discovery: Arc<Discovery>,
        field_manager: String,
        home: ClusterScope,
    ) -> Self {
        Self {
            storage: Arc::new(StorageVersions::new(
                transport.clone(),
                home.endpoint.clone(),
            )),
            transport,
            discovery,
            field_manager,
            home,
            shard_list: None,
            hosts: Arc::new(Mutex::new(LruCache::sparse(REMEMBERED_HOSTS))),
        }
    }

    pub(crate) fn across_shards(&self, shard_list: Option<ClusterScope>) -> Self {
        Self {
            shard_list,
            hosts: Arc::new(Mutex::new(LruCache::sparse(REMEMBERED_HOSTS))),
            ..self.clone()
        }
    }

    pub(crate) fn prover(&self) -> Prover<'_> {
        Prover::new(&self.transport, &self.discovery).across_shards(self.shard_list.as_ref())
    }

    /// Where a request by name has to go instead of `scope`, if anywhere: a workspace that the user
    /// opened under a source of all shards may be on any of them.
    pub(crate) async fn host(
        &self,
        scope: &ClusterScope,
        is_named_by_user: bool,
    ) -> Result<Option<ClusterScope>> {
        if !is_named_by_user || self.shard_list.is_none() {
            return Ok(None);
        }
        let host = self.locate(scope).await?;
        Ok(host.filter(|host| host.endpoint != scope.endpoint))
    }

    /// Fails if `scope` names a cluster that its shard does not have. To its admin, the shard would
    /// list that as empty, and create objects in it that nobody finds.
    pub(crate) async fn expect_hosted(&self, scope: &ClusterScope) -> Result<()> {
        // A shard does not resolve the path of such a cluster.
        if scope.is_path() {
            return Ok(());
        }
        match self.locate(scope).await? {
            Some(host) if host.endpoint != scope.endpoint => Err(Error::new(
                ErrorKind::NotFound,
                format!("{scope} is on the shard {}", host.endpoint),
            )),
            _ => Ok(()),
        }
    }

    /// `None` where there is no shard to choose, or the server checks the caller's choice itself.
    async fn locate(&self, scope: &ClusterScope) -> Result<Option<ClusterScope>> {
        if scope.endpoint.is_virtual_workspace()
            || scope.cluster.as_ref().is_none_or(ClusterName::is_implicit)
        {
            return Ok(None);
        }
        let last = self.hosts.lock().get(scope).cloned();
        let start = match last {
            Some((host, until)) if Instant::now() < until => return Ok(host),
            // A path may have passed to a new cluster.
            Some((Some(host), _)) if !scope.is_path() => host,
            _ => scope.clone(),
        };
        let host = match Box::pin(self.prover().locate(&start)).await {
            Ok(Some(host)) => Ok(Some(host)),
            Ok(None) => Err(deleted(scope)),
            Err(error) if matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::NotServed) => {
                Ok(None)
            }
            Err(error) => Err(error),
        };
        let mut hosts = self.hosts.lock();
        match &host {
            Ok(host) => hosts.put(scope.clone(), (host.clone(), backoff::after(HOST_LIFETIME))),
            Err(_) => hosts.pop(scope),
        };
        host
    }

    pub(crate) async fn route(
        &self,
        object: &Object,
        accepted_versions: &[String],
    ) -> Result<Route> {
        let source = object.source();
        let annotation = Annotation::read(object.original_api_version(), source.resource.group());
        if annotation == Annotation::Ignored {
            self.discovery.count_ignored_annotation();
            tracing::warn!(object = %object.key(), "ignoring kcp.io/original-api-version, which is malformed or names another group");
        }
        let namespaced = Some(object.namespace().is_some());
        self.decide(source, annotation, namespaced, accepted_versions)
            .await
    }

    pub(crate) async fn owner_ref(&self, owner: &Object) -> Result<OwnerReference> {
        let reference = async {
            let route = self.route(owner, &[]).await?;
            let kind = route.kind().ok_or_else(|| {
                let why = "its kind is unknown, since discovery is refused or down";
                Error::new(ErrorKind::Unavailable, why)
            })?;
            Ok::<_, Error>(OwnerReference {
                api_version: route.api_version(),
                kind: kind.to_owned(),
                name: owner.name().to_owned(),
                uid: owner.uid().to_owned(),
                ..OwnerReference::default()
            })
        };
        let reference = reference.await;
        reference.map_err(|error| error.context(format_args!("refer to {}", owner.key())))
    }

    /// The route for a delete or a metadata edit, which any version can carry out, but only the
    /// storage version without loss.
    pub(crate) async fn route_to_storage(&self, object: &Object) -> Result<Route> {
        let (route, source) = (self.route(object, &[]).await?, object.source());
        let annotation = Annotation::read(object.original_api_version(), source.resource.group());
        // A virtual workspace's annotation only repeats the version of the URL.
        let is_authoritative =
            matches!(annotation, Annotation::Version(_)) && !source.endpoint.is_virtual_workspace();
        let is_only_version = route.is_only_version() && !source.endpoint.proxies(&source.resource);
        if is_authoritative || is_only_version {
            return Ok(route);
        }
        let storage = Box::pin(self.storage.of(object)).await;
        let Some(storage) = storage.filter(|storage| storage != route.version()) else {
            return Ok(route);
        };
        let namespaced = Some(object.namespace().is_some());
        let accepted_versions = [storage];
        let stored = self.decide(source, Annotation::Absent, namespaced, &accepted_versions);
        // The storage version need not be served.
        Ok((stored.await).map_or(route, |route| route.because(RouteReason::Storage)))
    }

    /// The route for a request that is not about an observed object.
    pub(crate) async fn route_by_name(
        &self,
        source: &ObjectSource,
        namespaced: Option<bool>,
        accepted_versions: &[String],
    ) -> Result<Route> {
        self.decide(source, Annotation::Absent, namespaced, accepted_versions)
            .await
    }

    async fn decide(
        &self,
        source: &ObjectSource,
        annotation: Annotation<'_>,
        namespaced: Option<bool>,
        accepted_versions: &[String],
    ) -> Result<Route> {
        let query = RouteQuery {
            resource: &source.resource,
            annotation,
            namespaced,
            accepted_versions,
        };
        if source.endpoint.proxies(&source.resource) {
            return query.guess();
        }
        let decide = |cached: &CachedGroup| -> (Result<Route>, Freshness) { query.decide(cached) };
        match self.discovery.ask(&source.group_key, query, decide).await {
            Err(error) if error.kind() == ErrorKind::NotServed => {
                Err(Box::pin(self.suggest(source, error)).await)
            }
            route => route,
        }
    }

    async fn suggest(&self, source: &ObjectSource, error: Error) -> Error {
        let (scope, resource) = (source.scope(), &source.resource);
        match self
            .discovery
            .did_you_mean(&self.transport, &scope, resource)
            .await
        {
            Some(suggestion) => error.hint(suggestion),
            None => error,
        }
    }
}

/// The error for a request that needs a workspace which is proven gone.
pub(crate) fn deleted(scope: &ClusterScope) -> Error {
    let message = format!("{scope} is not found: it has been deleted, or its name is misspelt");
    Error::new(ErrorKind::NotFound, message)
}
