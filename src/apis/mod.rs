//! kcp's own types, as kube-rs resources.
//!
//! Each type keeps the fields that it does not know in `extra`, and phases and states are text, so
//! an object of a later kcp survives being read and written back. An empty list is left out.
//!
//! ```
//! use kcp_kube::apis::{APIBinding, ExportReference};
//!
//! let mut binding = APIBinding::new("databases");
//! binding.spec.reference.export = Some(ExportReference::new("root:provider", "databases"));
//! let json = serde_json::to_value(&binding)?;
//! assert_eq!(json["apiVersion"], "apis.kcp.io/v1alpha2");
//! assert_eq!(json["spec"]["reference"]["export"]["path"], "root:provider");
//! # Ok::<(), serde_json::Error>(())
//! ```

mod binding;
mod condition;
mod define;
mod export;
mod schema;
mod tenancy;
mod topology;

pub use binding::{
    APIBinding, APIBindingSpec, APIBindingStatus, AcceptablePermissionClaim, BindingReference,
    BoundAPIResource, BoundAPIResourceSchema, ScopedPermissionClaim,
};
pub use condition::Condition;
pub use export::{
    APIExport, APIExportEndpoint, APIExportEndpointSlice, APIExportEndpointSliceSpec,
    APIExportEndpointSliceStatus, APIExportSpec, APIExportStatus, ExportReference, Identity,
    PermissionClaim, PermissionClaimSelector, ResourceSchema,
};
pub use schema::{APIResourceSchema, APIResourceSchemaSpec, APIResourceVersion};
pub use tenancy::{
    DefaultAPIBinding, VirtualWorkspace, Workspace, WorkspaceLocation, WorkspaceSpec,
    WorkspaceStatus, WorkspaceType, WorkspaceTypeExtension, WorkspaceTypeReference,
    WorkspaceTypeSelector, WorkspaceTypeSpec, WorkspaceTypeStatus,
};
pub use topology::{
    LogicalCluster, LogicalClusterOwner, LogicalClusterSpec, LogicalClusterStatus, Shard,
    ShardSpec, ShardStatus,
};
