use super::{
    condition::Condition,
    define::{resource, structs},
};
use k8s_openapi::{
    api::core::v1::SecretReference, apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement,
};
use serde_json::Value;
use std::collections::BTreeMap;

resource! {
    /// Offers APIs to other workspaces, and claims access to resources of theirs.
    APIExport("apis.kcp.io", "v1alpha2", "apiexports", APIExportSpec, APIExportStatus)
}

resource! {
    /// The URLs of an [`APIExport`]'s virtual workspace, one for each shard that has a consumer.
    APIExportEndpointSlice(
        "apis.kcp.io", "v1alpha1", "apiexportendpointslices",
        APIExportEndpointSliceSpec, APIExportEndpointSliceStatus
    )
}

structs! {
    /// The spec of an [`APIExport`].
    pub struct APIExportSpec {
        /// The resources that it offers.
        pub resources: Vec<ResourceSchema>,
        /// What it asks of each consumer.
        pub permission_claims: Vec<PermissionClaim>,
        /// The key that tells its objects from those of namesakes. kcp makes one if there is none.
        pub identity: Option<Identity>,
        /// `{"local": {}}` lets the RBAC of the export's workspace cap what consumers may do.
        pub maximal_permission_policy: Option<Value>,
    }

    /// The status of an [`APIExport`].
    pub struct APIExportStatus {
        /// The hash of its identity; see [`Resource::with_identity`](crate::Resource::with_identity).
        pub identity_hash: Option<String>,
        /// Its conditions, such as `IdentityValid`.
        pub conditions: Vec<Condition>,
    }

    /// One resource of an [`APIExport`].
    pub struct ResourceSchema {
        /// The API group.
        pub group: String,
        /// The plural name.
        pub name: String,
        /// The name of an [`APIResourceSchema`](super::APIResourceSchema) in the same workspace.
        pub schema: String,
        /// Where its objects are kept. The default is `{"crd": {}}`, in kcp itself.
        pub storage: Option<Value>,
    }

    /// Where an [`APIExport`]'s identity is kept.
    pub struct Identity {
        /// A Secret in the export's workspace.
        pub secret_ref: Option<SecretReference>,
    }

    /// Access to a resource of the consumer's workspace.
    pub struct PermissionClaim {
        /// The API group; none or empty for the core group.
        pub group: Option<String>,
        /// The plural name.
        pub resource: String,
        /// The verbs that the provider may use, or `*`.
        pub verbs: Vec<String>,
        /// For a resource of another export, that export's identity hash.
        pub identity_hash: Option<String>,
        /// The objects that it covers where kcp accepts the claim for a workspace's type.
        pub default_selector: Option<PermissionClaimSelector>,
    }

    /// Which objects an accepted claim covers.
    pub struct PermissionClaimSelector {
        /// All of them. This excludes the other two fields.
        pub match_all: Option<bool>,
        /// Those with these labels.
        pub match_labels: BTreeMap<String, String>,
        /// Those whose labels meet these requirements.
        pub match_expressions: Vec<LabelSelectorRequirement>,
    }

    /// Names an [`APIExport`].
    pub struct ExportReference {
        /// Its workspace's path or cluster name; none for the workspace of whatever refers to it.
        pub path: Option<String>,
        /// Its name.
        pub name: String,
    }

    /// The spec of an [`APIExportEndpointSlice`].
    pub struct APIExportEndpointSliceSpec {
        /// The export.
        pub export: ExportReference,
        /// The name of a Partition that narrows the shards.
        pub partition: Option<String>,
    }

    /// The status of an [`APIExportEndpointSlice`].
    pub struct APIExportEndpointSliceStatus {
        /// The URLs. An outage can empty this list, so it proves nothing about consumers.
        pub endpoints: Vec<APIExportEndpoint>,
        /// The label selector that the partition makes for shards.
        pub shard_selector: Option<String>,
        /// Its conditions, such as `APIExportValid`.
        pub conditions: Vec<Condition>,
    }

    /// One URL of an [`APIExportEndpointSlice`].
    pub struct APIExportEndpoint {
        /// The virtual workspace's URL.
        pub url: String,
        /// The shards that it serves.
        pub shards: Option<Value>,
    }
}

impl ResourceSchema {
    /// Offers the resource of this group and plural name, as `schema` describes it.
    pub fn new(group: &str, plural: &str, schema: &str) -> Self {
        Self {
            group: group.to_owned(),
            name: plural.to_owned(),
            schema: schema.to_owned(),
            ..Self::default()
        }
    }
}

impl PermissionClaim {
    /// A claim on the resource of this group and plural name. The core group is `""`.
    pub fn new(group: &str, plural: &str, verbs: &[&str]) -> Self {
        Self {
            group: Some(group.to_owned()),
            resource: plural.to_owned(),
            verbs: verbs.iter().map(|&verb| verb.to_owned()).collect(),
            ..Self::default()
        }
    }
}

impl PermissionClaimSelector {
    /// Every object of the resource.
    pub fn all() -> Self {
        Self {
            match_all: Some(true),
            ..Self::default()
        }
    }
}

impl ExportReference {
    /// The export `name` in the workspace with this path or cluster name.
    pub fn new(path: &str, name: &str) -> Self {
        Self {
            path: Some(path.to_owned()),
            name: name.to_owned(),
            ..Self::default()
        }
    }
}
