use super::define::{Omit, resource, structs};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinitionNames, CustomResourceSubresources,
    SelectableField,
};
use serde_json::Value;

resource! {
    /// Describes a resource for an [`APIExport`](super::APIExport), as a CRD would. It cannot be
    /// changed, and its name is `<prefix>.<plural>.<group>`.
    APIResourceSchema("apis.kcp.io", "v1alpha1", "apiresourceschemas", APIResourceSchemaSpec)
}

impl Omit for CustomResourceDefinitionNames {}
impl Omit for Value {}

structs! {
    /// The spec of an [`APIResourceSchema`].
    pub struct APIResourceSchemaSpec {
        /// The API group.
        pub group: String,
        /// The kind, the plural and so on. kcp requires `list_kind` and `singular`.
        pub names: CustomResourceDefinitionNames,
        /// `Namespaced` or `Cluster`.
        pub scope: String,
        /// The versions, of which exactly one is the storage version.
        pub versions: Vec<APIResourceVersion>,
        /// The `strategy`, `None` or `Webhook`, and the `webhook`. Several versions need it.
        pub conversion: Option<Value>,
        /// What an object's name may be: `DNS1123Subdomain` or `PathSegmentName`.
        pub name_validation: Option<String>,
    }

    /// One version of an [`APIResourceSchema`].
    pub struct APIResourceVersion {
        /// Such as `v1`.
        pub name: String,
        /// Whether it can be read and written.
        pub served: bool,
        /// Whether writes are stored at it.
        pub storage: bool,
        /// The OpenAPI v3 schema, which a CRD has under `schema.openAPIV3Schema`.
        pub schema: Value,
        /// `status` and `scale`.
        pub subresources: Option<CustomResourceSubresources>,
        /// The columns of `kubectl get`.
        pub additional_printer_columns: Vec<CustomResourceColumnDefinition>,
        /// The fields that a field selector may name.
        pub selectable_fields: Vec<SelectableField>,
        /// Whether a request at this version gets a warning.
        pub deprecated: Option<bool>,
        /// The text of that warning.
        pub deprecation_warning: Option<String>,
    }
}
