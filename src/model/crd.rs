//! The little of a CustomResourceDefinition that the client itself reads.

use crate::model::{Resource, Result};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Crd {
    pub(crate) spec: CrdSpec,
}

#[derive(Deserialize)]
pub(crate) struct CrdSpec {
    #[serde(default)]
    pub(crate) group: String,
    pub(crate) scope: String,
    pub(crate) names: CrdNames,
}

#[derive(Deserialize)]
pub(crate) struct CrdNames {
    pub(crate) plural: String,
    pub(crate) kind: String,
}

impl Crd {
    /// The resource of CRDs themselves.
    pub(crate) fn api() -> Result<Resource> {
        "customresourcedefinitions.v1.apiextensions.k8s.io".parse()
    }

    /// From the spec, because a bound CRD is named after its schema's UID.
    pub(crate) fn resource(&self) -> Option<Resource> {
        Resource::new(&self.spec.group, &self.spec.names.plural).ok()
    }
}
