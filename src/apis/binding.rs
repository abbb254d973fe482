use super::{
    condition::Condition,
    define::{resource, structs},
    export::{ExportReference, PermissionClaim, PermissionClaimSelector},
};

resource! {
    /// Makes the APIs of an [`APIExport`](super::APIExport) available in a workspace.
    APIBinding("apis.kcp.io", "v1alpha2", "apibindings", APIBindingSpec, APIBindingStatus)
}

structs! {
    /// The spec of an [`APIBinding`].
    pub struct APIBindingSpec {
        /// What it binds.
        pub reference: BindingReference,
        /// The consumer's answers to the export's claims.
        pub permission_claims: Vec<AcceptablePermissionClaim>,
    }

    /// What an [`APIBinding`] binds.
    pub struct BindingReference {
        /// The export.
        pub export: Option<ExportReference>,
    }

    /// The consumer's answer to a [`PermissionClaim`].
    pub struct AcceptablePermissionClaim {
        /// The API group; none or empty for the core group.
        pub group: Option<String>,
        /// The plural name.
        pub resource: String,
        /// The verbs that are granted.
        pub verbs: Vec<String>,
        /// For a resource of another export, that export's identity hash.
        pub identity_hash: Option<String>,
        /// The objects that it covers.
        pub selector: Option<PermissionClaimSelector>,
        /// `Accepted` or `Rejected`.
        pub state: String,
    }

    /// A claim that is in force.
    pub struct ScopedPermissionClaim {
        /// The API group; none or empty for the core group.
        pub group: Option<String>,
        /// The plural name.
        pub resource: String,
        /// The verbs that are granted.
        pub verbs: Vec<String>,
        /// For a resource of another export, that export's identity hash.
        pub identity_hash: Option<String>,
        /// The objects that it covers.
        pub selector: Option<PermissionClaimSelector>,
    }

    /// The status of an [`APIBinding`].
    pub struct APIBindingStatus {
        /// `Binding` or `Bound`. The APIs are served a moment after it is `Bound`.
        pub phase: Option<String>,
        /// The name of the export's logical cluster.
        pub api_export_cluster_name: Option<String>,
        /// The resources that it has bound.
        pub bound_resources: Vec<BoundAPIResource>,
        /// What the export claims.
        pub export_permission_claims: Vec<PermissionClaim>,
        /// The accepted claims whose objects kcp has labelled.
        pub applied_permission_claims: Vec<ScopedPermissionClaim>,
        /// Its conditions, such as `Ready` and `PermissionClaimsApplied`.
        pub conditions: Vec<Condition>,
    }

    /// One resource that an [`APIBinding`] has bound.
    pub struct BoundAPIResource {
        /// The API group.
        pub group: String,
        /// The plural name.
        pub resource: String,
        /// The schema in use.
        pub schema: BoundAPIResourceSchema,
        /// Every version that has been the storage version since the binding was made.
        pub storage_versions: Vec<String>,
    }

    /// The [`APIResourceSchema`](super::APIResourceSchema) of a [`BoundAPIResource`].
    pub struct BoundAPIResourceSchema {
        /// Its name.
        pub name: String,
        /// Its UID.
        #[serde(rename = "UID")]
        pub uid: String,
        /// The identity hash of its export.
        pub identity_hash: String,
    }
}

impl APIBinding {
    /// The resources that it has bound; none before kcp has written its status.
    pub fn bound_resources(&self) -> &[BoundAPIResource] {
        self.status.as_ref().map_or(&[], |it| &it.bound_resources)
    }
}

impl AcceptablePermissionClaim {
    /// Accepts `claim` with all its verbs, for the objects that `selector` chooses.
    pub fn accept(claim: &PermissionClaim, selector: PermissionClaimSelector) -> Self {
        Self {
            group: claim.group.clone(),
            resource: claim.resource.clone(),
            verbs: claim.verbs.clone(),
            identity_hash: claim.identity_hash.clone(),
            selector: Some(selector),
            state: "Accepted".to_owned(),
            ..Self::default()
        }
    }
}
