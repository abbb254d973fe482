//! Whether an API is gone. That it is not served is no proof: it may be a retired version, one
//! tenant's broken CRD, or a server that is starting. Its definition has to be gone too.

use super::{
    presence::Gone,
    prover::{Prover, Verdict},
    workspace::LOGICAL_CLUSTERS,
};
use crate::{
    model::{
        Binding, ClusterName, ClusterScope, Endpoint, EndpointKind, Error, ErrorKind,
        FieldSelector, Full, GroupKey, Resource, Result,
    },
    routing::discovery,
    wire::list::{self, Encoding, Query},
};
use serde::de::IgnoredAny;

const CRDS: &str = "customresourcedefinitions.v1.apiextensions.k8s.io";

impl Prover<'_> {
    pub(super) async fn api(&self, scope: &ClusterScope, resource: &Resource) -> Verdict {
        self.expect_ready(&scope.endpoint).await?;
        if let Some(gone) = self.host_of_denied(scope).await? {
            return Ok(Some(gone));
        }
        // A proxy without its backend answers 404 to everything, which says nothing of this API.
        discovery::group_names(self.transport, scope).await?;
        let key = GroupKey::new(scope, resource.group());
        let group = self.discovery.fresh(&key).await?;
        let is_listed = !group.versions(resource.plural()).is_empty();
        let unserved = |why: &str| {
            let message = format!("{resource} is not served in {scope}, but {why}");
            Err(Error::new(ErrorKind::NotServed, message))
        };
        match (scope.endpoint.kind(), is_listed) {
            // It lists the export's resources whether or not anybody has bound them.
            (EndpointKind::Export, true) if scope.cluster.is_none() => {
                Ok(self.bindings(scope).await?.is_empty().then_some(Gone::Api))
            }
            (EndpointKind::Server, _) if resource.identity().is_some() => {
                Ok((!self.is_bound(scope, resource).await?).then_some(Gone::Api))
            }
            (_, true) => Ok(None),
            (EndpointKind::Export | EndpointKind::Virtual, false) if scope.cluster.is_some() => {
                unserved("a virtual workspace shows only a part of each workspace")
            }
            (EndpointKind::Virtual, false) => Ok(Some(Gone::Api)),
            // A shard's wildcard discovery lacks all custom resources.
            (_, false) if scope.is_shard_wildcard() => {
                let is_defined =
                    self.has_crd(scope, resource).await? || self.is_bound(scope, resource).await?;
                Ok((!is_defined).then_some(Gone::Api))
            }
            _ if self.is_bound(scope, resource).await? => unserved("an APIBinding still binds it"),
            (EndpointKind::Export, false) => Ok(Some(Gone::Api)),
            _ if self.has_crd(scope, resource).await? => unserved("its CRD still exists"),
            _ if may_be_switched_off(scope, resource) => {
                unserved("it may be a built-in or aggregated API that is switched off")
            }
            _ => Ok(Some(Gone::Api)),
        }
    }

    pub(super) async fn endpoint(&self, endpoint: &Endpoint) -> Verdict {
        self.expect_ready(endpoint).await?;
        let scope = ClusterScope::wildcard(endpoint.clone());
        if endpoint.is_lifecycle() {
            let query = Query::all(&scope, LOGICAL_CLUSTERS.parse()?, Encoding::Full);
            let waiting = list::list_all::<Full<IgnoredAny>>(self.transport, &query).await?;
            return Ok(waiting.is_empty().then_some(Gone::Api));
        }
        let bindings = self.bindings(&scope).await?;
        // A claim on `apibindings` shows those of other exports too.
        let is_ours = |it: &Full<Binding>| endpoint.export().is_none_or(|export| it.is_to(export));
        Ok((!bindings.iter().any(is_ours)).then_some(Gone::Api))
    }

    async fn is_bound(&self, scope: &ClusterScope, resource: &Resource) -> Result<bool> {
        let query = Query::all(scope, Binding::resource()?, Encoding::Full);
        let bindings = self.list_if_served::<Full<Binding>>(&query).await?;
        Ok(bindings.iter().any(|binding| binding.binds(resource)))
    }

    async fn has_crd(&self, scope: &ClusterScope, resource: &Resource) -> Result<bool> {
        let name = resource.crd_name();
        if scope.cluster.is_some() {
            return Ok(self.metadata(scope, CRDS, &name).await?.is_some());
        }
        // A wildcard list of a built-in's metadata can crash kcp.
        let mut query = Query::all(scope, CRDS.parse()?, Encoding::Full);
        query.filter.add_fields(FieldSelector::name(&name));
        Ok(!self
            .list_if_served::<Full<IgnoredAny>>(&query)
            .await?
            .is_empty())
    }
}

/// Plain Kubernetes can stop serving such a group while its objects stay in etcd.
fn may_be_switched_off(scope: &ClusterScope, resource: &Resource) -> bool {
    let group = resource.group();
    scope.cluster.as_ref().is_some_and(ClusterName::is_implicit)
        && (!group.contains('.') || group.ends_with(".k8s.io"))
}
