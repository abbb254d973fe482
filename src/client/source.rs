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
