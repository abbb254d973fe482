//! Where requests go and where objects come from.

use super::{
    cluster::ClusterName,
    endpoint::{Endpoint, EndpointKind},
    resource::Resource,
};
use std::{
    fmt,
    hash::{BuildHasher, Hash, Hasher, RandomState},
    sync::{Arc, LazyLock},
};

/// One cluster behind an endpoint, or all of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClusterScope {
    pub(crate) endpoint: Endpoint,
    /// `None` is the wildcard.
    pub(crate) cluster: Option<ClusterName>,
}

impl ClusterScope {
    pub(crate) fn wildcard(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            cluster: None,
        }
    }

    pub(crate) fn single(endpoint: Endpoint, cluster: ClusterName) -> Self {
        Self {
            endpoint,
            cluster: Some(cluster),
        }
    }

    pub(crate) fn is_path(&self) -> bool {
        self.cluster.as_ref().is_some_and(ClusterName::is_path)
    }

    /// Whether this is a shard's `/clusters/*`, whose discovery knows only built-ins.
    pub(crate) fn is_shard_wildcard(&self) -> bool {
        self.cluster.is_none() && self.endpoint.kind() == EndpointKind::Server
    }
}

impl fmt::Display for ClusterScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cluster {
            None => write!(f, "all workspaces of {}", self.endpoint),
            Some(cluster) if cluster.is_implicit() => write!(f, "{}", self.endpoint),
            Some(cluster) => write!(f, "workspace {cluster}"),
        }
    }
}

/// The key of the discovery map: an API group as one scope serves it. It is hashed once, and
/// clones compare by address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupKey {
    pub(crate) hash: u64,
    place: Arc<(ClusterScope, Box<str>)>,
}

impl GroupKey {
    pub(crate) fn new(scope: &ClusterScope, group: &str) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let scope = match scope.endpoint.kind() {
            EndpointKind::Export => ClusterScope::wildcard(scope.endpoint.clone()),
            _ => scope.clone(),
        };
        Self {
            hash: HASHER.hash_one((&scope, group)),
            place: Arc::new((scope, group.into())),
        }
    }

    pub(crate) fn scope(&self) -> &ClusterScope {
        &self.place.0
    }

    pub(crate) fn group(&self) -> &str {
        &self.place.1
    }
}

impl Hash for GroupKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// What all objects of one resource in one cluster have in common.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ObjectSource {
    pub(crate) endpoint: Endpoint,
    pub(crate) cluster: ClusterName,
    /// With the version that the objects were read at, where that is known.
    pub(crate) resource: Resource,
    pub(crate) group_key: GroupKey,
}

impl ObjectSource {
    pub(crate) fn new(endpoint: Endpoint, cluster: ClusterName, resource: Resource) -> Self {
        let scope = ClusterScope::single(endpoint.clone(), cluster.clone());
        let group_key = GroupKey::new(&scope, resource.group());
        Self {
            endpoint,
            cluster,
            resource,
            group_key,
        }
    }

    /// The same resource in another place.
    pub(crate) fn moved_to(&self, ClusterScope { endpoint, cluster }: ClusterScope) -> Self {
        let cluster = cluster.unwrap_or_else(|| self.cluster.clone());
        Self::new(endpoint, cluster, self.resource.clone())
    }

    pub(crate) fn scope(&self) -> ClusterScope {
        ClusterScope::single(self.endpoint.clone(), self.cluster.clone())
    }
}
