use super::source::{Resolved, Source, own_cluster};
use crate::{
    cache::{
        endpoints::EndpointSource,
        factory::FactoryBuilder,
        informer::{Informer, InformerBuilder, Registry},
        watch::ClusterFilter,
    },
    client::{Clusters, Workspace},
    model::{Binding, BoxError, ClusterName, Endpoint, Error, Full, Object, Resource, Result},
    routing::{
        discovery::DiscoveryStats,
        route::Route,
        verbs::{
            Delete, EditMetadata, Get, NewCondition, ObjectRef, Patch, PatchRequest,
            RequestBuilder, Router, Update,
        },
    },
    wire::readiness::Readiness,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::sync::Arc;

/// The entry point: informers over a [`Source`], and writes to the objects that they show.
///
/// Every write goes to the object's own workspace, through the endpoint that it was seen through,
/// at a version that this workspace serves, and is guarded by its UID. Clones are cheap and share
/// connections, the discovery map and informers.
///
/// # Guarantees
/// - No write touches a namesake that has replaced the object, or brings a deleted one back.
/// - A write that finds nothing to write to is `Ok`, with an [`Outcome`](crate::Outcome) that says
///   why. Look at it, or call [`or_error`](crate::Written::or_error).
/// - Only what is safe to repeat is retried.
///
/// # Assumptions
/// It is used inside a tokio runtime, and its credentials suit the [`Source`]. Without
/// `if_unchanged`, a write goes through even if the object has changed since it was observed.
///
/// # Errors
/// Nothing is sent before the first request, so wrong credentials show only then. After an error
/// that [may have taken effect](Error::may_have_taken_effect), read the object before going on.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # let team = kcp.create_workspace("team")?;
/// # client.workspace(team.cluster())?.create("configmaps", &serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap",
/// #     "metadata": {"namespace": "default", "name": "a", "labels": {"expired": "true"}}})).await?;
/// use kcp_kube::Outcome;
///
/// let expired = client.informer("configmaps").labels("expired=true").start()?;
/// expired.synced().await?;
/// # assert_eq!(expired.store().len(), 1);
/// for object in expired.store().list() {
///     let written = client.delete(&object).if_unchanged().await?;
///     assert_eq!(written.outcome(), Outcome::Deleted);
/// }
/// # Ok(()) }
/// ```
///
/// # What a write keeps
///
/// - The UID guards each write to an observed object. On a subresource the guard is a
///   resourceVersion that was read with that UID. [`Workspace::create`] and [`Workspace::apply`] go
///   by name, and have no such guard.
/// - An update keeps unknown fields and 64-bit integers, also when it is typed.
/// - An edit of labels, annotations, finalizers or owners keeps what other writers have added.
/// - A field that the version lacks is an error, and is not dropped.
/// - `kcp.io/original-api-version` is never written back.
///
/// [`Route`] says at which version a request is made, and when kcp prunes fields.
///
/// # Retries
///
/// Requests are retried with jittered backoff within the client's
/// [timeout](crate::ClientBuilder::timeout). They get 4 attempts, or 10 while the server throttles,
/// and honour `Retry-After`. After a lost reply or a 5xx, a write may have taken effect:
///
/// | Write | Then |
/// | --- | --- |
/// | delete, merge and strategic patch, apply, metadata edit | It is sent again. A delete may then report `Gone`, though it was this call that deleted. |
/// | update; a patch or metadata edit with `if_unchanged` | It is sent again under its resourceVersion. If that fails, the error is `Uncertain`. |
/// | create, any other JSON patch | It is not sent again. The error is `Uncertain`. |
#[derive(Clone)]
pub struct Client {
    pub(crate) registry: Arc<Registry>,
}

impl Client {
    pub(crate) fn new(registry: Arc<Registry>) -> Self {
        Self { registry }
    }

    fn router(&self) -> &Arc<Router> {
        &self.registry.context.router
    }

    /// A client whose informers watch `source`. It shares connections and the discovery map with
    /// this one, but has informers of its own and no cluster filter.
    pub fn with_source(&self, source: Source) -> Result<Self> {
        let source = source.resolve(&self.router().home)?;
        let shard_list = match &source {
            Resolved::EndpointSource(EndpointSource::Shards, root) => Some(root.clone()),
            _ => None,
        };
        let mut context = self.registry.context.clone();
        context.router = self.router().across_shards(shard_list).into();
        Ok(Self::new(match source {
            Resolved::Fixed(scope) => Registry::for_scope(context, scope),
            Resolved::EndpointSource(source, scope) => {
                Registry::following(context, scope, move |context, scope| {
                    source.clone().follow(context, scope)
                })
            }
        }))
    }

    /// A client whose informers hold only the clusters that `filter` keeps.
    pub fn with_cluster_filter(&self, filter: ClusterFilter) -> Self {
        Self::new(self.registry.filtered(filter))
    }

    /// An informer for `resource`, such as `"widgets.example.io"`, over this client's source.
    pub fn informer(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
    ) -> InformerBuilder {
        InformerBuilder::new(&self.registry, resource.try_into().map_err(Into::into))
    }

    /// An informer of whole objects, as `K` and at `K`'s version; see [`InformerBuilder::typed`].
    pub fn informer_for<K>(&self) -> InformerBuilder<Full<K>>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        InformerBuilder::new(&self.registry, Resource::of::<K>())
    }

    /// Informers for every resource of this client's source, as APIs come and go.
    pub fn factory(&self) -> FactoryBuilder {
        FactoryBuilder::new(&self.registry)
    }

    /// The APIBindings of this client's source, at the newest version that each endpoint serves.
    /// [`clusters`](Self::clusters), factories and pinned informers read this same informer.
    ///
    /// So a client watches them once for each endpoint, and once more for each cluster filter that
    /// `clusters` or the claims reconciler runs under.
    pub fn bindings(&self) -> Result<Informer<Full<Binding>>> {
        self.registry.bindings()
    }

    /// The clusters of this client's source that have a ready APIBinding, as they come and go.
    pub fn clusters(&self) -> Result<Clusters> {
        let client = self.clone();
        Clusters::start(&self.registry, move |binding| client.workspace_of(binding))
    }

    /// The workspace with this cluster name or path: through the source's URL if it has just one,
    /// and otherwise through the client's own. For a consumer behind an endpoint slice, use
    /// [`workspace_of`](Self::workspace_of). Under [`Source::shards`], its reads and writes find
    /// the shard that hosts it.
    pub fn workspace(
        &self,
        cluster: impl TryInto<ClusterName, Error: Into<Error>>,
    ) -> Result<Workspace> {
        let cluster = cluster.try_into().map_err(Into::into)?;
        Ok(self.open(&self.registry.scope.endpoint, cluster))
    }

    /// The workspace of `object`, through the endpoint that it was seen through.
    pub fn workspace_of(&self, object: &impl AsRef<Object>) -> Workspace {
        self.workspace_at(
            object.as_ref().endpoint(),
            object.as_ref().cluster().clone(),
        )
    }

    /// The workspace, or plain cluster, that the client's own URL points at.
    pub fn own_workspace(&self) -> Result<Workspace> {
        let home = &self.router().home;
        Ok(self.open(&home.endpoint, own_cluster(home)?))
    }

    fn open(&self, endpoint: &Endpoint, cluster: ClusterName) -> Workspace {
        Workspace {
            is_named_by_user: true,
            ..self.workspace_at(endpoint, cluster)
        }
    }

    /// The one workspace, or plain cluster, that the source consists of; `None` if it covers many.
    pub fn source_workspace(&self) -> Option<Workspace> {
        let scope = self.registry.fixed_scope()?;
        Some(self.workspace_at(&scope.endpoint, scope.cluster.clone()?))
    }

    /// Makes an object that plain kube-rs fetched from this client's source routable, so that an
    /// existing controller can use the writes alone. Name the version that it was fetched at.
    ///
    /// The source must be one URL. Where that covers all workspaces, the object's
    /// `kcp.io/cluster` annotation names its cluster.
    pub fn adopt(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        object: &impl kube::Resource,
    ) -> Result<Object> {
        let Some(scope) = self.registry.fixed_scope() else {
            return Err(Error::invalid(
                "this source has several URLs; adopt with the source that the object came from",
            ));
        };
        let annotated = || object.meta().annotations.as_ref()?.get("kcp.io/cluster");
        let cluster = match (&scope.cluster, annotated()) {
            (Some(cluster), _) => cluster.clone(),
            (None, Some(cluster)) => ClusterName::from_server(cluster)?,
            (None, None) => {
                return Err(Error::invalid(
                    "an object from a wildcard source needs its kcp.io/cluster annotation",
                ));
            }
        };
        self.workspace_at(&scope.endpoint, cluster)
            .adopt(resource, object)
    }

    /// Where requests for `object` go, and why. With the answer cached, this does no I/O. A delete
    /// or a metadata edit may go to the [storage version](crate::RouteReason::Storage) instead.
    pub async fn route(&self, object: &impl AsRef<Object>) -> Result<Route> {
        let object = object.as_ref();
        self.router()
            .route(object, &[])
            .await
            .map_err(|error| error.context(format_args!("route {}", object.key())))
    }

    /// Reads `object` as it is now, in full.
    pub fn get(&self, object: &impl AsRef<Object>) -> Get {
        Get::new(self.request(object))
    }

    /// Reads `object` in full, runs `edit` on its JSON, and puts it back. `edit` is also given
    /// the version, such as `v2`, which differs from workspace to workspace.
    ///
    /// ```
    /// # async fn resize(client: kcp_kube::Client, widget: kcp_kube::Object) -> kcp_kube::Result<()> {
    /// client.update(&widget, |json, version| {
    ///     let field = if version == "v1" { "size" } else { "replicas" };
    ///     json["spec"][field] = 3.into();
    ///     Ok(())
    /// }).await?;
    /// # Ok(()) }
    /// ```
    pub fn update<'a>(
        &self,
        object: &impl AsRef<Object>,
        edit: impl FnMut(&mut Value, &str) -> Result<(), BoxError> + Send + 'a,
    ) -> Update<'a> {
        Update::new(self.request(object), edit)
    }

    /// As [`update`](Self::update), on a `K` and at `K`'s version. Fields that `K` does not know
    /// survive.
    pub fn update_typed<'a, K>(
        &self,
        object: &impl AsRef<Object>,
        edit: impl FnMut(&mut K) -> Result<(), BoxError> + Send + 'a,
    ) -> Update<'a>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned + Serialize,
    {
        Update::typed(self.request(object), edit)
    }

    /// Patches or applies to `object`, at a version that `patch` was written for.
    pub fn patch(&self, object: &impl AsRef<Object>, patch: Patch) -> PatchRequest {
        PatchRequest::new(self.request(object), patch)
    }

    /// Sets one of `status.conditions`, through the status subresource. A `status` of `None` is
    /// `Unknown`. Nothing is written if the condition is as wanted already.
    ///
    /// `observedGeneration` is that of `object` as it was observed, and a condition that speaks of a
    /// later generation is left alone. `lastTransitionTime` moves only when the status does.
    ///
    /// ```
    /// # async fn done(client: kcp_kube::Client, widget: kcp_kube::Object) -> kcp_kube::Result<()> {
    /// client.set_condition(&widget, "Ready", true, "Provisioned", "It can be used.").await?;
    /// # Ok(()) }
    /// ```
    pub fn set_condition(
        &self,
        object: &impl AsRef<Object>,
        condition: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) -> Update<'static> {
        let generation = object.as_ref().generation();
        let wanted = NewCondition::new(condition, status.into(), reason, message, generation);
        self.update(object, move |json, _| Ok(wanted.set_in(json)?))
            .status()
    }

    /// Changes labels, annotations, finalizers or owners of `object`, at whichever version it has.
    pub fn edit_metadata(&self, object: &impl AsRef<Object>) -> EditMetadata {
        EditMetadata::new(self.request(object))
    }

    /// Deletes `object`, at whichever version it has.
    pub fn delete(&self, object: &impl AsRef<Object>) -> Delete {
        Delete::new(self.request(object))
    }

    /// Asks `/readyz` of the server at `url`, such as a shard, once and past the rate limit.
    ///
    /// Fails if the server cannot be reached, is starting or unhealthy, or does not know this
    /// client's credentials. A server that does not let the question through counts as ready.
    pub async fn check_ready(&self, url: &str) -> Result<()> {
        let (endpoint, _) = Endpoint::parse(url)?;
        match Readiness::of(&self.registry.context.transport, &endpoint).await {
            Readiness::Unauthorized(error) => Err(error),
            readiness => readiness.or_error(),
        }
    }

    /// How the discovery map is doing.
    pub fn discovery_stats(&self) -> DiscoveryStats {
        self.router().discovery.stats()
    }

    fn request(&self, object: &impl AsRef<Object>) -> RequestBuilder {
        RequestBuilder::new(
            self.router(),
            Ok(ObjectRef::Observed(object.as_ref().clone())),
        )
    }

    /// A workspace through one of the source's [endpoints](crate::Status::endpoints), for when no
    /// object of it is at hand. Its requests go to this endpoint alone, and what it reads carries
    /// `cluster` as given, as the keys of an informer do.
    pub fn workspace_at(&self, endpoint: &Endpoint, cluster: ClusterName) -> Workspace {
        Workspace {
            context: self.registry.context.clone(),
            endpoint: endpoint.clone(),
            cluster,
            is_named_by_user: false,
        }
    }
}

impl Object {
    /// A reference that makes this object an owner, for [`EditMetadata::add_owner`] or a new
    /// object's metadata. An object does not know its kind, so `client` looks that up, without I/O
    /// once its discovery map has the answer.
    ///
    /// ```
    /// # async fn own(client: kcp_kube::Client, widget: kcp_kube::Object, secret: kcp_kube::Object) -> kcp_kube::Result<()> {
    /// client.edit_metadata(&secret).add_owner(widget.owner_ref(&client).await?).await?;
    /// # Ok(()) }
    /// ```
    pub async fn owner_ref(&self, client: &Client) -> Result<OwnerReference> {
        client.router().owner_ref(self).await
    }
}

debug_summary!(Client, |it| scope = it.registry.scope);
