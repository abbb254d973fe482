use super::{
    condition::Condition,
    define::{resource, structs},
};
use k8s_openapi::{api::rbac::v1::PolicyRule, apimachinery::pkg::apis::meta::v1::LabelSelector};
use serde_json::Value;
use std::collections::BTreeMap;

resource! {
    /// A child of the workspace that holds this object. To work inside one, see
    /// [`kcp_kube::Workspace`](crate::Workspace).
    Workspace("tenancy.kcp.io", "v1alpha1", "workspaces", WorkspaceSpec, WorkspaceStatus)
}

resource! {
    /// Says how workspaces are set up and taken down, and where they may be made.
    WorkspaceType(
        "tenancy.kcp.io", "v1alpha1", "workspacetypes", WorkspaceTypeSpec, WorkspaceTypeStatus
    )
}

structs! {
    /// The spec of a [`Workspace`].
    pub struct WorkspaceSpec {
        /// Its type. The default is the one that its parent's type names.
        #[serde(rename = "type")]
        pub type_: Option<WorkspaceTypeReference>,
        /// The shards that it may be put on.
        pub location: Option<WorkspaceLocation>,
        /// The name of its logical cluster, which kcp fills in.
        pub cluster: Option<String>,
        /// Its address, which kcp fills in.
        #[serde(rename = "URL")]
        pub url: Option<String>,
        /// The `ref` to an object that serves it in place of a logical cluster.
        pub mount: Option<Value>,
    }

    /// The shards that a [`Workspace`] may be put on.
    pub struct WorkspaceLocation {
        /// Chooses among the labels of [`Shard`](super::Shard)s.
        pub selector: Option<LabelSelector>,
    }

    /// The status of a [`Workspace`].
    pub struct WorkspaceStatus {
        /// Such as `Scheduling`, `Initializing`, `Ready` or `Terminating`.
        pub phase: Option<String>,
        /// The initializers that have yet to release it.
        pub initializers: Vec<String>,
        /// The terminators that have yet to release it.
        pub terminators: Vec<String>,
        /// Its conditions, such as `WorkspaceScheduled`.
        pub conditions: Vec<Condition>,
    }

    /// Names a [`WorkspaceType`].
    pub struct WorkspaceTypeReference {
        /// The path of the workspace that holds it.
        pub path: Option<String>,
        /// Its name.
        pub name: String,
    }

    /// The spec of a [`WorkspaceType`].
    pub struct WorkspaceTypeSpec {
        /// Whether a new workspace waits for this type's initializer.
        pub initializer: Option<bool>,
        /// What that initializer may do inside the workspace.
        pub initializer_permissions: Vec<PolicyRule>,
        /// Whether a workspace's deletion waits for this type's terminator.
        pub terminator: Option<bool>,
        /// What that terminator may do inside the workspace.
        pub terminator_permissions: Vec<PolicyRule>,
        /// The types whose initializers and terminators apply as well.
        pub extend: Option<WorkspaceTypeExtension>,
        /// Labels for each workspace of this type.
        pub additional_workspace_labels: BTreeMap<String, String>,
        /// The exports that each workspace of this type binds.
        #[serde(rename = "defaultAPIBindings")]
        pub default_api_bindings: Vec<DefaultAPIBinding>,
        /// Whether kcp keeps those bindings up: `InitializeOnly` or `Maintain`.
        #[serde(rename = "defaultAPIBindingLifecycle")]
        pub default_api_binding_lifecycle: Option<String>,
        /// The type of a child that names none.
        pub default_child_workspace_type: Option<WorkspaceTypeReference>,
        /// The types that its children may have.
        pub limit_allowed_children: Option<WorkspaceTypeSelector>,
        /// The types that its parent may have.
        pub limit_allowed_parents: Option<WorkspaceTypeSelector>,
        /// The `name` of each WorkspaceAuthenticationConfiguration that applies.
        pub authentication_configurations: Vec<Value>,
    }

    /// The types that a [`WorkspaceType`] builds on.
    pub struct WorkspaceTypeExtension {
        /// Those types.
        pub with: Vec<WorkspaceTypeReference>,
    }

    /// A set of [`WorkspaceType`]s.
    pub struct WorkspaceTypeSelector {
        /// No type at all.
        pub none: Option<bool>,
        /// These types, and those that extend them.
        pub types: Vec<WorkspaceTypeReference>,
    }

    /// An export that the workspaces of a [`WorkspaceType`] bind.
    pub struct DefaultAPIBinding {
        /// The path of the export's workspace.
        pub path: Option<String>,
        /// The export's name.
        pub export: String,
    }

    /// The status of a [`WorkspaceType`].
    pub struct WorkspaceTypeStatus {
        /// The URLs for its initializer and terminator, on each shard.
        pub virtual_workspaces: Vec<VirtualWorkspace>,
        /// Its conditions.
        pub conditions: Vec<Condition>,
    }

    /// One URL of a [`WorkspaceType`].
    pub struct VirtualWorkspace {
        /// `initializing` or `terminating`.
        #[serde(rename = "type")]
        pub type_: Option<String>,
        /// The virtual workspace's URL.
        pub url: String,
    }
}

impl WorkspaceTypeReference {
    /// The type `name` in the workspace with this path.
    pub fn new(path: &str, name: &str) -> Self {
        Self {
            path: Some(path.to_owned()),
            name: name.to_owned(),
            ..Self::default()
        }
    }
}
