//! What a workspace serves.

use crate::model::{Resource, syntax};
use std::sync::Arc;

/// One resource at one version, as a workspace's discovery lists it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServedApi(pub(super) Arc<Inner>);

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Inner {
    pub(super) resource: Resource,
    pub(super) kind: String,
    pub(super) namespaced: bool,
    pub(super) verbs: Vec<String>,
    pub(super) subresources: Vec<String>,
}

impl ServedApi {
    /// What is assumed of a versioned `resource` when discovery cannot be asked.
    pub(crate) fn assumed(resource: Resource, namespaced: bool) -> Self {
        Self(Arc::new(Inner {
            resource,
            kind: String::new(),
            namespaced,
            verbs: Vec::new(),
            subresources: Vec::new(),
        }))
    }

    /// Group, version and plural.
    pub fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// The version alone, such as `v2`.
    pub fn version(&self) -> &str {
        self.0.resource.version().unwrap_or_default()
    }

    /// The `apiVersion` of its objects, such as `example.io/v2`.
    pub fn api_version(&self) -> String {
        syntax::join_api_version(self.resource().group(), self.version())
    }

    /// The `kind` of its objects.
    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }

    /// Whether the storage supports `verb`. That says nothing of the caller's rights.
    pub fn supports(&self, verb: &str) -> bool {
        self.0.verbs.iter().any(|cached| cached == verb)
    }

    /// Whether it has this subresource, such as `status`.
    pub fn has_subresource(&self, name: &str) -> bool {
        self.0.subresources.iter().any(|cached| cached == name)
    }
}

/// Everything in one API group: by plural, and then with the preferred version first.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct GroupApi(Vec<(Box<str>, Box<[ServedApi]>)>);

impl GroupApi {
    /// `apis` come in order of preference.
    pub(crate) fn new(mut apis: Vec<ServedApi>) -> Self {
        apis.sort_by(|a, b| a.resource().plural().cmp(b.resource().plural()));
        apis.dedup();
        let by_plural = apis.chunk_by(|a, b| a.resource().plural() == b.resource().plural());
        Self(
            by_plural
                .map(|versions| (versions[0].resource().plural().into(), versions.into()))
                .collect(),
        )
    }

    /// The versions at which `plural` is served, the preferred one first.
    #[inline]
    pub(crate) fn versions(&self, plural: &str) -> &[ServedApi] {
        let found = self
            .0
            .binary_search_by(|(cached, _)| (**cached).cmp(plural));
        found.map_or(&[], |index| &self.0[index].1)
    }

    /// Each resource at its preferred version.
    pub(crate) fn preferred(&self) -> impl Iterator<Item = &ServedApi> {
        self.0.iter().filter_map(|(_, versions)| versions.first())
    }
}
