use crate::{
    cache::endpoints::{EndpointSource, Hook},
    model::{ClusterName, ClusterScope, Endpoint, EndpointKind, Error, Result, syntax},
};

/// Where a [`Client`](crate::Client)'s informers find their objects.
///
/// Bad input is reported by [`Client::with_source`](crate::Client::with_source).
///
/// | Source | Needs |
/// | --- | --- |
/// | [`wildcard`](Self::wildcard), [`shards`](Self::shards) | a shard's admin credentials |
/// | [`endpoint_slice`](Self::endpoint_slice), [`virtual_workspace`](Self::virtual_workspace) | rights on `apiexports/content` |
/// | [`initializer`](Self::initializer), [`terminator`](Self::terminator) | the verb `initialize` or `terminate` on the WorkspaceType |
/// | [`workspace`](Self::workspace), [`single`](Self::single) | ordinary RBAC there |
///
/// A slice or a WorkspaceType also takes the rights to list and watch it.
///
/// # Several shards
///
/// Each URL has its own watch and state. A dead shard holds up no other, and its objects stay in
/// the store. The objects of a workspace that moves are `Modified` if the new shard tells first,
/// and otherwise `Deleted` and `Added`. If the old shard reports a moved object last and then dies,
/// that state stays until the shard returns or is withdrawn.
///
/// A URL that a WorkspaceType withdraws is followed for as long as a workspace waits behind it.
///
/// # Endpoint slices
///
/// An outage can empty a slice while all its bindings live on, so a URL that leaves the slice is
/// not simply dropped.
///
/// | The slice | The informer |
/// | --- | --- |
/// | is unreadable or missing, or has a False condition | follows the last known URLs, and is `Failing` with the reason; it is `Waiting` if the slice has had no URL |
/// | withdraws a URL that still shows a binding | follows it on, and names it in `Status::withdrawn` |
/// | withdraws a URL that shows no binding, or where nothing takes a connection | drops it; its objects are `Deleted` |
/// | withdraws a URL that fails or times out | follows it on, and drops it after 5 minutes without an answer, since a retired shard never gives one |
///
/// A process that starts while a URL is missing from the slice cannot know of that URL.
///
/// An export can claim another export's resource that nobody on a shard has bound. kcp then answers
/// with an empty list without a resourceVersion, and a watch would stay silent for ever. The
/// informer is `Synced` and empty, and lists with its backoff until the resource is served.
///
/// kcp gives the same answer while an export changes its schema. So the informer is `Waiting`
/// instead if the export provides the resource or the store holds objects, and a one-off list of a
/// provided resource fails. An informer that starts during a schema change of a claimed resource is
/// empty until that is over.
///
/// # A shard's wildcard
///
/// A shard's metadata informer sees every API of that name, a tenant's own CRD included.
/// `Resource::with_identity` narrows it to the workspaces that have bound one export. It learns of
/// those from the client's APIBindings, so the objects of a brand-new binding may arrive after
/// `Synced`. If an object arrives before its binding, the informer lists just that workspace, and
/// is `Syncing` until it has. It lists the whole shard only if that read fails, or more than 256
/// workspaces need one.
///
/// The wildcard includes kcp's own `system:*` clusters, which `ClusterFilter::without_system`
/// drops. kcp's cached resources (alpha) cannot be read across workspaces at all.
///
/// Wildcard metadata is streamed or listed whole, never in pages: kcp's watch cache and etcd order
/// it differently, and pages lose objects without an error. Built-ins are streamed after failures
/// too, because an ordinary list of their metadata can crash kcp. They are listed only if the
/// server refuses to stream, or leaves three streams in a row unfinished.
///
/// kcp deletes a workspace's CRDs without their objects. Those stay in storage, and the wildcard
/// goes on listing them for as long as the shard has any definition of that name. No event tells of
/// it, and they can be neither read nor written.
///
/// If two workspaces define one plural with different kinds or scopes, the shard shows the objects
/// of the definition that it met first, and hides or merges the others. `Status::conflicts` then
/// names the workspaces of each definition, since kcp does not say which came first; a list in one
/// workspace is still complete. For this check a client watches each shard's CRDs once, for all its
/// informers and factories, and the APIBindings while a bound schema is involved. The check is
/// skipped for the core group and where definitions cannot be read, and it does not see a
/// definition that has been deleted since.
#[derive(Clone, Debug)]
pub struct Source(Result<Kind>);

#[derive(Clone, Debug)]
enum Kind {
    Wildcard,
    Single,
    Workspace(ClusterName),
    Url(ClusterScope),
    EndpointSource(EndpointSource, Option<ClusterName>),
}

/// A source, given the client's own URL.
#[derive(Clone, Debug)]
pub(super) enum Resolved {
    Fixed(ClusterScope),
    /// The slice, the type or the Shards lie in this scope.
    EndpointSource(EndpointSource, ClusterScope),
}

impl Source {
    /// All workspaces behind the client's own URL, through `/clusters/*`. This is the default. The
    /// URL is that of a shard or a virtual workspace; a `/clusters/<x>` at its end is ignored.
    pub fn wildcard() -> Self {
        Self(Ok(Kind::Wildcard))
    }

    /// Just the cluster that the client's URL points at: a workspace or a plain Kubernetes cluster.
    pub fn single() -> Self {
        Self(Ok(Kind::Single))
    }

    /// One workspace, by cluster name or path, behind the client's own URL.
    pub fn workspace(cluster: impl TryInto<ClusterName, Error: Into<Error>>) -> Self {
        Self(cluster.try_into().map(Kind::Workspace).map_err(Into::into))
    }

    /// All workspaces behind one virtual workspace URL, or just the one that the URL ends in.
    pub fn virtual_workspace(url: &str) -> Self {
        Self(
            Endpoint::parse(url).and_then(|(endpoint, cluster)| match endpoint.kind() {
                EndpointKind::Server => Err(Error::invalid(format!(
                    "{endpoint} is not a virtual workspace's URL, which has /services/ in its path"
                ))),
                _ => Ok(Kind::Url(ClusterScope { endpoint, cluster })),
            }),
        )
    }

    /// All consumers of an APIExport, on all shards, through the URLs in the APIExportEndpointSlice
    /// of this name in the client's own workspace. Informers wait while it has none.
    pub fn endpoint_slice(name: &str) -> Self {
        Self::slice(Ok(None), name)
    }

    /// As [`endpoint_slice`](Self::endpoint_slice), for a slice in another workspace.
    pub fn endpoint_slice_in(
        workspace: impl TryInto<ClusterName, Error: Into<Error>>,
        name: &str,
    ) -> Self {
        Self::slice(workspace.try_into().map(Some).map_err(Into::into), name)
    }

    /// The new workspaces, on all shards, that wait for the initializer of the WorkspaceType of this
    /// name in the client's own workspace. Informers can watch only their
    /// `logicalclusters.core.kcp.io`, and wait while the type is missing.
    pub fn initializer(workspace_type: &str) -> Self {
        Self::hook(Ok(None), workspace_type, Hook::Initializer)
    }

    /// As [`initializer`](Self::initializer), for a type in another workspace.
    pub fn initializer_in(
        workspace: impl TryInto<ClusterName, Error: Into<Error>>,
        workspace_type: &str,
    ) -> Self {
        let workspace = workspace.try_into().map(Some).map_err(Into::into);
        Self::hook(workspace, workspace_type, Hook::Initializer)
    }

    /// As [`initializer`](Self::initializer), for the workspaces whose deletion waits for the
    /// type's terminator.
    pub fn terminator(workspace_type: &str) -> Self {
        Self::hook(Ok(None), workspace_type, Hook::Terminator)
    }

    /// As [`terminator`](Self::terminator), for a type in another workspace.
    pub fn terminator_in(
        workspace: impl TryInto<ClusterName, Error: Into<Error>>,
        workspace_type: &str,
    ) -> Self {
        let workspace = workspace.try_into().map(Some).map_err(Into::into);
        Self::hook(workspace, workspace_type, Hook::Terminator)
    }

    /// All workspaces of all Shards listed in `root`. Give each shard's own credentials to
    /// [`ClientBuilder::endpoint_config`](crate::ClientBuilder::endpoint_config).
    pub fn shards() -> Self {
        Self(
            "root"
                .parse()
                .map(|root| Kind::EndpointSource(EndpointSource::Shards, Some(root))),
        )
    }

    fn slice(workspace: Result<Option<ClusterName>>, name: &str) -> Self {
        if !syntax::is_dns_subdomain(name) {
            return Self(Err(Error::invalid(format!(
                "{name:?} is not the name of an APIExportEndpointSlice"
            ))));
        }
        Self(workspace.map(|workspace| {
            Kind::EndpointSource(
                EndpointSource::Slice {
                    name: name.to_owned(),
                },
                workspace,
            )
        }))
    }

    fn hook(workspace: Result<Option<ClusterName>>, name: &str, hook: Hook) -> Self {
        if !syntax::is_dns_subdomain(name) {
            let message = format!("{name:?} is not the name of a WorkspaceType");
            return Self(Err(Error::invalid(message)));
        }
        let source = EndpointSource::Type(name.to_owned(), hook);
        Self(workspace.map(|workspace| Kind::EndpointSource(source, workspace)))
    }

    /// `home` is the client's own URL; it has no cluster if the URL ends in `/clusters/*`.
    pub(super) fn resolve(self, home: &ClusterScope) -> Result<Resolved> {
        let within = |cluster| ClusterScope::single(home.endpoint.clone(), cluster);
        Ok(match self.0? {
            Kind::Wildcard => Resolved::Fixed(ClusterScope::wildcard(home.endpoint.clone())),
            Kind::Single => Resolved::Fixed(within(own_cluster(home)?)),
            Kind::Workspace(cluster) => Resolved::Fixed(within(cluster)),
            Kind::Url(scope) => Resolved::Fixed(scope),
            Kind::EndpointSource(source, Some(cluster)) => {
                Resolved::EndpointSource(source, within(cluster))
            }
            Kind::EndpointSource(source, None) => {
                Resolved::EndpointSource(source, within(own_cluster(home)?))
            }
        })
    }
}

pub(super) fn own_cluster(home: &ClusterScope) -> Result<ClusterName> {
    let cluster = home.cluster.clone();
    cluster.ok_or_else(|| {
        Error::config("the server URL ends in /clusters/*, so it names no single cluster")
    })
}
