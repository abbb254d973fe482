//! A handle on one logical cluster.

use crate::{
    discovery::{self, Known, ServedApi, Trust},
    error::{Error, Result},
    informer::{InformerBuilder, Registry},
    name::{ClusterName, Endpoint, GroupKey, Origin, Resource, View},
    object::Object,
    route::Route,
    watch::Context,
    write::{self, Create, Get, List, PatchRequest, Router, Subject, Target},
};
use serde::Serialize;
use std::{fmt, sync::Arc};

/// One logical cluster, reached through one endpoint: for whatever starts from a name instead of
/// an observed object. It is cheap to make and to clone.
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
    pub(crate) router: Arc<Router>,
    pub(crate) context: Context,
    pub(crate) endpoint: Endpoint,
    pub(crate) cluster: ClusterName,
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
        let subject = self.origin(resource).map(|origin| Subject::Named {
            origin: origin.into(),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        });
        Get::new(Target::new(&self.router, subject))
    }

    /// Lists a resource.
    pub fn list(&self, resource: impl TryInto<Resource, Error: Into<Error>>) -> List {
        List::new(&self.router, self.origin(resource))
    }

    /// Creates `body`, a whole object with its `apiVersion`, `kind` and `metadata`.
    pub fn create(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        body: &impl Serialize,
    ) -> Create {
        Create::new(&self.router, self.origin(resource), body)
    }

    /// Applies `body` on the server to whichever object has its name, and creates one if none has.
    /// For an object that was observed, [`Client::patch`](crate::Client::patch) is safer.
    pub fn apply(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        body: &impl Serialize,
    ) -> PatchRequest {
        write::apply(&self.router, self.origin(resource), body)
    }

    /// An informer on this workspace alone. It shares its watch with no other.
    pub fn informer(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
    ) -> InformerBuilder {
        let registry = Registry::for_view(self.context.clone(), self.view());
        InformerBuilder::new(&registry, resource.try_into().map_err(Into::into))
    }

    /// Makes an object that plain kube-rs fetched from this workspace routable.
    pub fn adopt(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        object: &impl kube::Resource,
    ) -> Result<Object> {
        Object::from_meta(self.origin(resource)?, object.meta())
    }

    /// Where requests by name go: to the resource's version if it names one that is served, and
    /// otherwise to the preferred one.
    pub async fn route(
        &self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
    ) -> Result<Route> {
        let origin = self.origin(resource)?;
        let route = self.router.route_by_name(&origin, None, &[]).await;
        route.map_err(|error| {
            error.context(format_args!("route {} in {}", origin.resource, self.view()))
        })
    }

    /// The resource behind an owner reference's group and kind, at its preferred version; `None`
    /// if the workspace serves no such kind.
    pub async fn resolve_kind(&self, group: &str, kind: &str) -> Result<Option<ServedApi>> {
        let judge = |known: &Known| {
            let found = known
                .api
                .as_ref()
                .and_then(|api| api.preferred().find(|api| api.kind() == kind));
            match (found, &known.failure) {
                (Some(api), _) => (Ok(Some(api.clone())), Trust::Full),
                (None, Some(failure)) => (Err(failure.clone()), Trust::Negative),
                (None, None) => (Ok(None), Trust::Negative),
            }
        };
        self.context
            .discovery
            .ask(&GroupKey::new(&self.view(), group), kind, judge)
            .await
    }

    /// The API groups that the workspace serves now, the core group as `""`. Not cached.
    pub async fn groups(&self) -> Result<Vec<String>> {
        discovery::group_names(&self.context.transport, &self.view()).await
    }

    /// The resources that the workspace serves now in `group`, each at its preferred version.
    /// This asks the server, and refreshes the discovery map with the answer.
    pub async fn apis(&self, group: &str) -> Result<Vec<ServedApi>> {
        let api = self
            .context
            .discovery
            .fresh(&GroupKey::new(&self.view(), group))
            .await?;
        Ok(api.preferred().cloned().collect())
    }

    /// Whether the workspace lies behind this endpoint. To its admin, a shard that does not have
    /// a workspace answers as if that were empty, so there "not found" alone proves nothing.
    pub async fn exists(&self) -> Result<bool> {
        let has = async |resource, name| {
            Ok(self
                .get(resource, None, name)
                .metadata()
                .await?
                .found()
                .is_some())
        };
        // A plain cluster has only the first, a bare workspace type only the second, and a virtual
        // workspace shows only the third.
        let has_default = has("namespaces", "default").await;
        if matches!(has_default, Ok(true))
            || matches!(
                has("logicalclusters.core.kcp.io", "cluster").await,
                Ok(true)
            )
            || self
                .list("apibindings.apis.kcp.io")
                .metadata()
                .await
                .is_ok_and(|all| !all.is_empty())
        {
            return Ok(true);
        }
        has_default
    }

    /// A plain kube-rs client for this workspace, on the same connections and credentials.
    ///
    /// # Panics
    /// Outside a tokio runtime, as [`kube::Client::new`] does.
    pub fn kube_client(&self) -> Result<kube::Client> {
        self.context.transport.kube_client(&self.view())
    }

    pub(crate) fn view(&self) -> View {
        View::single(self.endpoint.clone(), self.cluster.clone())
    }

    fn origin(&self, resource: impl TryInto<Resource, Error: Into<Error>>) -> Result<Origin> {
        Ok(Origin::new(
            self.endpoint.clone(),
            self.cluster.clone(),
            resource.try_into().map_err(Into::into)?,
        ))
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace")
            .field("endpoint", &self.endpoint)
            .field("cluster", &self.cluster)
            .finish()
    }
}
