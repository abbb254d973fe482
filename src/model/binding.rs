//! The little of an APIBinding that the client itself reads, at either API version.

use crate::model::{Resource, Result};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The few fields of an APIBinding that [`Client::bindings`](crate::Client::bindings) keeps.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Binding {
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    reference: Reference,
    #[serde(deserialize_with = "json_text")]
    permission_claims: Option<Box<str>>,
}

fn json_text<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Box<str>>, D::Error> {
    Ok(Option::<Box<RawValue>>::deserialize(json)?.map(Box::from))
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Reference {
    export: Export,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Export {
    name: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    api_export_cluster_name: String,
    bound_resources: Option<Vec<BoundResource>>,
    export_permission_claims: Option<Vec<Claim>>,
    #[serde(rename = "conditions", deserialize_with = "export_not_found")]
    is_export_missing: bool,
}

fn export_not_found<'de, D: Deserializer<'de>>(json: D) -> Result<bool, D::Error> {
    let conditions = Option::<Vec<serde_json::Value>>::deserialize(json)?;
    Ok(conditions.iter().flatten().any(|it| {
        it["type"] == "APIExportValid"
            && it["status"] == "False"
            && it["reason"] == "APIExportNotFound"
    }))
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Claim {
    group: String,
    resource: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BoundResource {
    group: String,
    resource: String,
    pub(crate) schema: Schema,
    /// Every version that has been the storage version since the binding was made.
    pub(crate) storage_versions: Option<Vec<String>>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Schema {
    pub(crate) name: String,
    #[serde(rename = "UID")]
    pub(crate) uid: String,
    identity_hash: String,
}

impl Binding {
    /// The cluster name and the name of its APIExport, once kcp has found that.
    pub fn export(&self) -> Option<(&str, &str)> {
        let cluster = self.export_cluster();
        (!cluster.is_empty()).then_some((cluster, &self.spec.reference.export.name))
    }

    /// Whether kcp says that the APIExport does not exist. [`export`](Self::export) outlives it.
    #[doc(hidden)]
    pub fn is_export_missing(&self) -> bool {
        self.status.is_export_missing
    }

    /// `spec.permissionClaims` as JSON, in the form of the version that the binding was read at.
    #[doc(hidden)]
    pub fn permission_claims(&self) -> &str {
        self.spec.permission_claims.as_deref().unwrap_or("[]")
    }

    /// The identity hash under which this binds `resource`; `None` if it does not bind it.
    pub fn identity_of(&self, resource: &Resource) -> Option<&str> {
        Some(&self.bound(resource)?.schema.identity_hash)
    }

    /// At the version that every kcp release serves.
    pub(crate) fn resource() -> Result<Resource> {
        Resource::new("apis.kcp.io", "apibindings")?.with_version("v1alpha1")
    }

    /// The resources that this binds, without version or identity.
    pub(crate) fn resources(&self) -> impl Iterator<Item = Resource> {
        let bound = self.status.bound_resources.iter().flatten();
        bound.filter_map(|bound| Resource::new(&bound.group, &bound.resource).ok())
    }

    /// Whether this binds `resource`, and from the pinned identity if it has one.
    pub(crate) fn binds(&self, resource: &Resource) -> bool {
        self.bound(resource).is_some()
    }

    pub(crate) fn export_cluster(&self) -> &str {
        &self.status.api_export_cluster_name
    }

    pub(crate) fn bound(&self, resource: &Resource) -> Option<&BoundResource> {
        self.status.bound_resources.iter().flatten().find(|bound| {
            bound.group == resource.group()
                && bound.resource == resource.plural()
                && resource
                    .identity()
                    .is_none_or(|hash| hash == bound.schema.identity_hash)
        })
    }

    /// Whether this binding's export claims `resource`, be that accepted or not.
    pub(crate) fn claims(&self, resource: &Resource) -> bool {
        let mut claims = self.status.export_permission_claims.iter().flatten();
        claims.any(|claim| claim.group == resource.group() && claim.resource == resource.plural())
    }

    /// The UIDs of the bound schemas, which are the names of their CRDs in `system:bound-crds`.
    pub(crate) fn schema_uids(&self) -> impl Iterator<Item = &str> {
        let bound = self.status.bound_resources.iter().flatten();
        bound.map(|bound| bound.schema.uid.as_str())
    }

    /// kcp sets the phase together with the `Ready` condition, and takes neither back.
    pub(crate) fn is_ready(&self) -> bool {
        self.status.phase == "Bound"
    }

    /// Whether this refers to the APIExport with this cluster and name.
    pub(crate) fn is_to(&self, export: (&str, &str)) -> bool {
        self.export() == Some(export)
    }
}
