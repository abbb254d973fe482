//! The resources that every workspace serves: Kubernetes' built-ins and kcp's system CRDs.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value, json};

use super::definition::{Definition, GroupResource, Origin, Version};
use crate::testing::crd::Crd;

/// A group and a plural.
pub(crate) type Name = (&'static str, &'static str);

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io";

pub(crate) const NAMESPACES: Name = ("", "namespaces");
pub(crate) const SECRETS: Name = ("", "secrets");
pub(crate) const CRDS: Name = ("apiextensions.k8s.io", "customresourcedefinitions");
pub(crate) const EXPORTS: Name = ("apis.kcp.io", "apiexports");
pub(crate) const BINDINGS: Name = ("apis.kcp.io", "apibindings");
pub(crate) const SCHEMAS: Name = ("apis.kcp.io", "apiresourceschemas");
pub(crate) const SLICES: Name = ("apis.kcp.io", "apiexportendpointslices");
pub(crate) const LOGICAL_CLUSTERS: Name = ("core.kcp.io", "logicalclusters");

// Exported by `root` on a strict server, so `definition` does not know them.
pub(crate) const WORKSPACES: Name = ("tenancy.kcp.io", "workspaces");
pub(crate) const WORKSPACE_TYPES: Name = ("tenancy.kcp.io", "workspacetypes");
pub(crate) const PARTITIONS: Name = ("topology.kcp.io", "partitions");

const CORE_EVENT: &str = "action count eventTime firstTimestamp involvedObject lastTimestamp message reason related \
    reportingComponent reportingInstance series source type";
const EVENT: &str = "action deprecatedCount deprecatedFirstTimestamp deprecatedLastTimestamp deprecatedSource eventTime \
    note reason regarding related reportingController reportingInstance series type";

/// Name, kind, short name, whether namespaced, and top-level fields.
#[rustfmt::skip]
const BUILTINS: &[(Name, &str, &str, bool, &str)] = &[
    (("", "configmaps"), "ConfigMap", "cm", true, "data binaryData immutable"),
    (("", "events"), "Event", "ev", true, CORE_EVENT),
    (NAMESPACES, "Namespace", "ns", false, "spec status"),
    (("", "resourcequotas"), "ResourceQuota", "quota", true, "spec status"),
    (SECRETS, "Secret", "", true, "data stringData immutable type"),
    (("", "serviceaccounts"), "ServiceAccount", "sa", true, "automountServiceAccountToken imagePullSecrets secrets"),
    (("certificates.k8s.io", "certificatesigningrequests"), "CertificateSigningRequest", "csr", false, "spec status"),
    (("coordination.k8s.io", "leases"), "Lease", "", true, "spec"),
    (("events.k8s.io", "events"), "Event", "ev", true, EVENT),
    ((RBAC, "clusterrolebindings"), "ClusterRoleBinding", "", false, "roleRef subjects"),
    ((RBAC, "clusterroles"), "ClusterRole", "", false, "aggregationRule rules"),
    ((RBAC, "rolebindings"), "RoleBinding", "", true, "roleRef subjects"),
    ((RBAC, "roles"), "Role", "", true, "rules"),
    ((ADMISSION, "mutatingwebhookconfigurations"), "MutatingWebhookConfiguration", "", false, "webhooks"),
    ((ADMISSION, "validatingwebhookconfigurations"), "ValidatingWebhookConfiguration", "", false, "webhooks"),
    ((ADMISSION, "validatingadmissionpolicies"), "ValidatingAdmissionPolicy", "", false, "spec status"),
    ((ADMISSION, "validatingadmissionpolicybindings"), "ValidatingAdmissionPolicyBinding", "", false, "spec"),
    (CRDS, "CustomResourceDefinition", "crd", false, "spec status"),
];

static EVERYWHERE: LazyLock<BTreeMap<GroupResource, Arc<Definition>>> = LazyLock::new(|| {
    let system = system_crds().map(|crd| Definition::from_crd(&crd.to_json(), Origin::System));
    BUILTINS
        .iter()
        .map(builtin)
        .chain(system)
        .map(|d| (d.resource.clone(), Arc::new(d)))
        .collect()
});

fn builtin(
    &((group, plural), kind, short_name, namespaced, fields): &(Name, &str, &str, bool, &str),
) -> Definition {
    let field_schema = |field: &str| match field {
        "data" | "binaryData" | "stringData" => {
            json!({"type": "object", "additionalProperties": {"type": "string"}})
        }
        _ => json!({"x-kubernetes-preserve-unknown-fields": true}),
    };
    let properties: Map<String, Value> = fields
        .split_whitespace()
        .map(|f| (f.into(), field_schema(f)))
        .collect();
    Definition {
        resource: GroupResource::new(group, plural),
        kind: kind.into(),
        singular: kind.to_lowercase(),
        short_names: short_name.split_whitespace().map(Value::from).collect(),
        namespaced,
        versions: vec![Version {
            name: "v1".into(),
            served: true,
            deprecation: None,
            status: properties.contains_key("status"),
            schema: json!({"type": "object", "properties": properties}),
        }],
        storage: "v1".into(),
        origin: Origin::Builtin,
        identity: String::new(),
        terminating: false,
    }
}

pub(crate) fn system_crds() -> [Crd; 5] {
    let crd = |(group, plural): Name, kind| {
        Crd::new(group, plural, kind)
            .cluster_scoped()
            .versions(["v1alpha1"])
    };
    [
        crd(EXPORTS, "APIExport")
            .versions(["v1alpha2", "v1alpha1"])
            .status(),
        crd(BINDINGS, "APIBinding")
            .versions(["v1alpha2", "v1alpha1"])
            .status(),
        crd(SCHEMAS, "APIResourceSchema"),
        crd(SLICES, "APIExportEndpointSlice").status(),
        crd(LOGICAL_CLUSTERS, "LogicalCluster").status(),
    ]
}

pub(crate) fn all() -> impl Iterator<Item = &'static Arc<Definition>> {
    EVERYWHERE.values()
}

pub(crate) fn find(resource: &GroupResource) -> Option<&'static Arc<Definition>> {
    EVERYWHERE.get(resource)
}

/// The definition behind one of this module's constants.
pub(crate) fn definition((group, plural): Name) -> &'static Arc<Definition> {
    &EVERYWHERE[&GroupResource::new(group, plural)]
}

pub(crate) fn is_builtin_group(group: &str) -> bool {
    BUILTINS.iter().any(|((g, _), ..)| *g == group)
}
