//! A handle on one logical cluster.

use super::handle::Client;
use crate::{
    cache::{
        informer::{InformerBuilder, Registry},
        watch::WatchContext,
    },
    model::{
        BoxError, ClusterName, ClusterScope, Endpoint, Error, ErrorKind, GroupKey, Object,
        ObjectSource, Resource, Result,
    },
    routing::{
        absence::{self, Presence},
        discovery::{self, CachedGroup, Freshness, ServedApi},
        route::Route,
        verbs::{
            self, Create, CreateOrUpdate, Get, List, ObjectRef, PatchRequest, RequestBuilder,
            Router,
        },
    },
};
use serde::{Serialize, de::DeserializeOwned};

/// One logical cluster, reached through one endpoint: for whatever starts from a name instead of
/// an observed object. It is cheap to make and to clone.
///
/// What it reads carries the cluster's name, also if it was opened by path, so the keys are those
/// of a wildcard informer. Its own [`informer`](Self::informer) keeps the path in its keys.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # kcp.create_workspace("team")?;
/// use serde_json::json;
///
/// let team = client.workspace("root:team")?;
/// team.create("configmaps", &json!({
///     "apiVersion": "v1", "kind": "ConfigMap",
///     "metadata": {"namespace": "default", "name": "settings"},
///     "data": {"colour": "red"},
/// })).await?;
/// let settings = team.get("configmaps", Some("default"), "settings").await?.found();
/// assert_eq!(settings.unwrap()["data"]["colour"], "red");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Workspace {
    pub(crate) context: WatchContext,
    pub(crate) endpoint: Endpoint,
    pub(crate) cluster: ClusterName,
    /// Whether the user named it. One that comes from an object keeps that object's endpoint and
    /// its spelling of the cluster, so that what it reads has the keys of the same store.
    pub(crate) is_named_by_user: bool,
}

impl Workspace {
    /// The cluster.
    pub fn cluster(&self) -> &ClusterName {
        &self.cluster
    }

    /// The endpoint that requests go through.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Reads the object that has this name now; `namespace` is `None` for a cluster-scoped one.
    /// If `resource` names a version, a full object is read at that version or not at all.
    pub fn get(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        namespace: Option<&str>,
        name: &str,
    ) -> Get {
        Get::new(self.request(resource.try_into().map_err(Into::into), namespace, name))
    }

    fn request(
        &self,
        resource: Result<Resource>,
        namespace: Option<&str>,
        name: &str,
    ) -> RequestBuilder {
        let named = resource.and_then(|resource| self.source(resource));
        let named = named.map(|source| ObjectRef::Named {
            source: source.into(),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        });
        RequestBuilder::new(&self.context.router, named).named_by_user(self.is_named_by_user)
    }

    /// Lists a resource.
    pub fn list(&self, resource: impl TryInto<Resource, Error: Into<Error>>) -> List {
        List::new(
            &self.context.router,
            self.source(resource),
            self.is_named_by_user,
        )
    }

    /// Creates `body`, a whole object with its `apiVersion`, `kind` and `metadata`.
    pub fn create(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        body: &impl Serialize,
    ) -> Create {
        Create::new(
            &self.context.router,
            self.source(resource),
            self.is_named_by_user,
            body,
        )
    }

    /// Applies `body` on the server to whichever object has its name, and creates one if none has.
    /// For an object that was observed, [`Client::patch`](crate::Client::patch) is safer.
    pub fn apply(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        body: &impl Serialize,
    ) -> PatchRequest {
        verbs::apply(
            &self.context.router,
            self.source(resource),
            self.is_named_by_user,
            body,
        )
    }

    /// Makes the `K` of this name look as `edit` wants it: creates it from `K::default()` if there
    /// is none, and otherwise updates it. `namespace` is `None` for a cluster-scoped one.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
    /// # let kcp = kcp_kube::testing::Kcp::start_strict().await?;
    /// # let workspace = kcp.client()?.workspace("root")?;
    /// # let owner = workspace.get("namespaces", None, "default").await?.found().unwrap();
    /// use k8s_openapi::api::core::v1::ConfigMap;
    /// use kcp_kube::Outcome;
    ///
    /// for expected in [Outcome::Created, Outcome::Unchanged] {
    ///     let settings = workspace.create_or_update(Some("default"), "settings", |map: &mut ConfigMap| {
    ///         map.data.get_or_insert_default().insert("colour".into(), "red".into());
    ///         Ok(())
    ///     });
    ///     assert_eq!(settings.owner(&owner).await?.outcome(), expected);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn create_or_update<'a, K>(
        &self,
        namespace: Option<&str>,
        name: &str,
        edit: impl FnMut(&mut K) -> Result<(), BoxError> + Send + 'a,
    ) -> CreateOrUpdate<'a>
    where
        K: kube::Resource<DynamicType = ()> + Default + DeserializeOwned + Serialize,
    {
        CreateOrUpdate::new(self.request(Resource::of::<K>(), namespace, name), edit)
    }

    /// A client whose own workspace, and whose source, is this one. It shares connections and the
    /// discovery map with the client that this came from.
    pub fn client(&self) -> Client {
        let (mut context, mut router) = (self.context.clone(), Router::clone(&self.context.router));
        router.home = self.scope();
        context.router = router.into();
        Client::new(Registry::for_scope(context, self.scope()))
    }

    /// An informer on this workspace alone. It shares its watch with no other.
    pub fn informer(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
    ) -> InformerBuilder {
        let registry = Registry::for_scope(self.context.clone(), self.scope());
        InformerBuilder::new(&registry, resource.try_into().map_err(Into::into))
    }

    /// Makes an object that plain kube-rs fetched from this workspace routable.
    pub fn adopt(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        object: &impl kube::Resource,
    ) -> Result<Object> {
        Object::from_meta(self.source(resource)?, object.meta()).map(|object| self.own(object))
    }

    /// Where requests by name go: to the resource's version if it names one that is served, and
    /// otherwise to the preferred one.
    pub async fn route(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
    ) -> Result<Route> {
        let resource: Resource = resource.try_into().map_err(Into::into)?;
        let route = async {
            let source = self.hosted().await?.source(&resource)?;
            self.context.router.route_by_name(&source, None, &[]).await
        };
        let route = route.await;
        route.map_err(|error| error.context(format_args!("route {resource} in {}", self.scope())))
    }

    /// The resource behind an owner reference's group and kind, at its preferred version; `None`
    /// if the workspace serves no such kind.
    pub async fn resolve_kind(&self, group: &str, kind: &str) -> Result<Option<ServedApi>> {
        let judge = |known: &CachedGroup| {
            let found = known
                .api
                .as_ref()
                .and_then(|api| api.preferred().find(|api| api.kind() == kind));
            match (found, &known.failure) {
                (Some(api), _) => (Ok(Some(api.clone())), Freshness::Full),
                (None, Some(failure)) => (Err(failure.clone()), Freshness::Negative),
                (None, None) => (Ok(None), Freshness::Negative),
            }
        };
        let key = GroupKey::new(&self.hosted().await?.scope(), group);
        self.context.discovery.ask(&key, kind, judge).await
    }

    /// The versions at which the workspace serves `resource`, the preferred one first. They come
    /// from the discovery map, and there are none if it is not served.
    pub async fn versions(&self, resource: &Resource) -> Result<Vec<String>> {
        let judge = |known: &CachedGroup| {
            let served = known.versions(resource.plural()).iter();
            let versions = Vec::from_iter(served.map(|api| api.version().to_owned()));
            match &known.failure {
                _ if !versions.is_empty() => (Ok(versions), Freshness::Full),
                Some(failure) => (Err(failure.clone()), Freshness::Negative),
                None => (Ok(versions), Freshness::Negative),
            }
        };
        let key = GroupKey::new(&self.hosted().await?.scope(), resource.group());
        self.context
            .discovery
            .ask(&key, resource.plural(), judge)
            .await
    }

    /// The API groups that the workspace serves now, the core group as `""`. Not cached.
    pub async fn groups(&self) -> Result<Vec<String>> {
        discovery::group_names(&self.context.transport, &self.hosted().await?.scope()).await
    }

    /// The resources that the workspace serves now in `group`, each at its preferred version.
    /// This asks the server, and refreshes the discovery map with the answer.
    pub async fn apis(&self, group: &str) -> Result<Vec<ServedApi>> {
        let key = GroupKey::new(&self.hosted().await?.scope(), group);
        let api = self.context.discovery.fresh(&key).await?;
        Ok(api.preferred().cloned().collect())
    }

    /// Whether the workspace lies behind this endpoint, or under
    /// [`Source::shards`](crate::Source::shards) on any shard. It may live on another shard although
    /// this is false; [`presence`](Self::presence) tells that from a deletion.
    ///
    /// # Errors
    /// Where the server gives the same answer for a deleted workspace as for a forbidden one, or as
    /// for a path on another shard.
    pub async fn exists(&self) -> Result<bool> {
        match self.presence().await {
            Presence::Unknown(why)
                if why.kind() == ErrorKind::NotFound && !self.cluster.is_path() =>
            {
                Ok(false)
            }
            presence => Ok(presence.known()?.is_some()),
        }
    }

    /// Whether the workspace exists. It is proven gone if its parent lacks it, or if every shard does.
    pub async fn presence(&self) -> Presence {
        let scope = self.hosted().await.as_ref().unwrap_or(self).scope();
        let workspace = absence::Subject::Workspace(&scope);
        self.context.router.prover().presence(workspace).await
    }

    /// Whether the workspace serves `resource`. An API is proven gone only if no CRD and no
    /// APIBinding defines it, since one that is merely not served still has its objects.
    pub async fn api_presence(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
    ) -> Presence {
        let resource = match resource.try_into().map_err(Into::into) {
            Ok(resource) => resource,
            Err(error) => return Presence::Unknown(error),
        };
        let scope = self.hosted().await.as_ref().unwrap_or(self).scope();
        let api = absence::Subject::Api(&scope, &resource);
        self.context.router.prover().presence(api).await
    }

    /// The same workspace by its cluster's name, and under
    /// [`Source::shards`](crate::Source::shards) through the shard that hosts it. Call this before
    /// [`informer`](Self::informer) or [`kube_client`](Self::kube_client), which do not look.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
    /// # let kcp = kcp_kube::testing::Kcp::start().await?;
    /// # let (client, made) = (kcp.client()?, kcp.create_workspace("team")?);
    /// let team = client.workspace("root:team")?.resolve().await?;
    /// assert!(!team.cluster().is_path());
    /// # assert_eq!(team.cluster(), made.cluster());
    /// # Ok(()) }
    /// ```
    pub async fn resolve(&self) -> Result<Self> {
        let scope = self.scope();
        let host = self.context.router.prover().locate(&scope).await;
        let host = host.and_then(|host| host.ok_or_else(|| verbs::deleted(&scope)));
        let host = host.map_err(|error| error.context(format_args!("resolve {scope}")))?;
        if host.is_path() {
            let message = format!("resolving {scope} needs the right to get its LogicalCluster");
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok(self.at(host))
    }

    /// The workspace through the shard that requests have to go to.
    pub(crate) async fn hosted(&self) -> Result<Self> {
        let host = self
            .context
            .router
            .host(&self.scope(), self.is_named_by_user)
            .await?;
        Ok(host.map_or_else(|| self.clone(), |host| self.at(host)))
    }

    fn at(&self, ClusterScope { endpoint, cluster }: ClusterScope) -> Self {
        Self {
            endpoint,
            cluster: cluster.unwrap_or_else(|| self.cluster.clone()),
            ..self.clone()
        }
    }

    /// An object as this workspace hands it out.
    pub(crate) fn own(&self, object: Object) -> Object {
        if self.is_named_by_user {
            object.by_cluster_name()
        } else {
            object
        }
    }

    /// A plain kube-rs client for this workspace, on the same connections and credentials.
    ///
    /// # Panics
    /// Outside a tokio runtime, as [`kube::Client::new`] does.
    pub fn kube_client(&self) -> Result<kube::Client> {
        self.context.transport.kube_client(&self.scope())
    }

    pub(crate) fn scope(&self) -> ClusterScope {
        ClusterScope::single(self.endpoint.clone(), self.cluster.clone())
    }

    fn source(&self, resource: impl TryInto<Resource, Error: Into<Error>>) -> Result<ObjectSource> {
        Ok(ObjectSource::new(
            self.endpoint.clone(),
            self.cluster.clone(),
            resource.try_into().map_err(Into::into)?,
        ))
    }
}

debug_summary!(Workspace, |it| endpoint = it.endpoint, cluster = it.cluster);
