//! The kinds of object that list URLs.

use super::EndpointSource;
use crate::apis::{APIExportEndpointSlice, Condition, Shard, WorkspaceType};
use serde::de::DeserializeOwned;

/// The two controllers that a WorkspaceType can make its workspaces wait for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Hook {
    Initializer,
    Terminator,
}

pub(super) trait UrlList: DeserializeOwned + Send + Sync + 'static {
    const RESOURCE: &str;

    fn urls(&self, source: &EndpointSource) -> Vec<&str>;

    /// While one of these is false, the URLs may be incomplete.
    fn conditions(&self) -> &[Condition] {
        &[]
    }

    /// Why its URLs will stay quiet although they work.
    fn mistake(&self, _: &EndpointSource) -> Option<&'static str> {
        None
    }
}

impl UrlList for APIExportEndpointSlice {
    const RESOURCE: &str = "apiexportendpointslices.v1alpha1.apis.kcp.io";

    fn urls(&self, _: &EndpointSource) -> Vec<&str> {
        let endpoints = self.status.iter().flat_map(|status| &status.endpoints);
        endpoints.map(|endpoint| endpoint.url.as_str()).collect()
    }

    /// kcp empties a slice whose export or partition is missing, while the bindings live on.
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |it| &it.conditions)
    }
}

impl UrlList for Shard {
    const RESOURCE: &str = "shards.v1alpha1.core.kcp.io";

    /// `externalURL` may be a front proxy, which refuses wildcards.
    fn urls(&self, _: &EndpointSource) -> Vec<&str> {
        vec![&self.spec.base_url]
    }
}

impl UrlList for WorkspaceType {
    const RESOURCE: &str = "workspacetypes.v1alpha1.tenancy.kcp.io";

    fn urls(&self, source: &EndpointSource) -> Vec<&str> {
        // Before kcp had terminators, an entry had no type.
        let wanted = |kind: Option<&str>| match source {
            EndpointSource::Type(_, Hook::Terminator) => kind == Some("terminating"),
            _ => kind.is_none_or(|kind| kind == "initializing"),
        };
        let all = self.status.iter().flat_map(|it| &it.virtual_workspaces);
        let own = all.filter(|it| wanted(it.type_.as_deref()));
        own.map(|it| it.url.as_str()).collect()
    }

    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |it| &it.conditions)
    }

    fn mistake(&self, source: &EndpointSource) -> Option<&'static str> {
        let (flag, mistake) = match source {
            EndpointSource::Type(_, Hook::Terminator) => (
                self.spec.terminator,
                "lacks `terminator: true`, so new workspaces will not wait for a terminator",
            ),
            _ => (
                self.spec.initializer,
                "lacks `initializer: true`, so new workspaces will not wait for an initializer",
            ),
        };
        (flag != Some(true)).then_some(mistake)
    }
}
