//! The resources that `/clusters/*` serves, and how they lie in etcd.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};

use crate::support::wire::text;

pub const CLUSTER: &str = "kcp.io/cluster";
pub const CRD_DIRECTORY: &str = "apiextensions.k8s.io/customresourcedefinitions";

const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";

/// Group, plural, kind and whether it is namespaced. All are served at `v1`.
#[rustfmt::skip]
pub const BUILT_INS: &[(&str, &str, &str, bool)] = &[
    ("", "configmaps", "ConfigMap", true),
    ("", "events", "Event", true),
    ("", "namespaces", "Namespace", false),
    ("", "resourcequotas", "ResourceQuota", true),
    ("", "secrets", "Secret", true),
    ("", "serviceaccounts", "ServiceAccount", true),
    ("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition", false),
    ("certificates.k8s.io", "certificatesigningrequests", "CertificateSigningRequest", false),
    ("coordination.k8s.io", "leases", "Lease", true),
    ("events.k8s.io", "events", "Event", true),
    (RBAC, "clusterrolebindings", "ClusterRoleBinding", false),
    (RBAC, "clusterroles", "ClusterRole", false),
    (RBAC, "rolebindings", "RoleBinding", true),
    (RBAC, "roles", "Role", true),
    (ADMISSION, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", false),
    (ADMISSION, "validatingadmissionpolicies", "ValidatingAdmissionPolicy", false),
    (ADMISSION, "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding", false),
    (ADMISSION, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration", false),
];

/// Group and plural of the CRDs that kcp itself brings. Here a test has to install them.
pub const SYSTEM_CRDS: &[(&str, &str)] = &[
    ("apis.kcp.io", "apibindings"),
    ("apis.kcp.io", "apiconversions"),
    ("apis.kcp.io", "apiexportendpointslices"),
    ("apis.kcp.io", "apiexports"),
    ("apis.kcp.io", "apiresourceschemas"),
    ("core.kcp.io", "logicalclusters"),
];

pub struct Resource {
    /// The one in the request.
    pub api_version: String,
    pub kind: String,
    pub namespaced: bool,
    /// Its keys are `/<cluster>/<directory>/[<namespace>/]<name>`.
    pub directory: String,
    /// The name of its CRDs, unless it is built in.
    pub crd: Option<String>,
}

impl Resource {
    pub fn built_in(group: &str, plural: &str) -> Option<Self> {
        let &(.., kind, namespaced) = BUILT_INS.iter().find(|r| (r.0, r.1) == (group, plural))?;
        let is_crd = plural == "customresourcedefinitions";
        Some(Self {
            api_version: format!("{group}/v1").trim_start_matches('/').to_owned(),
            kind: kind.to_owned(),
            namespaced,
            directory: if is_crd { CRD_DIRECTORY } else { plural }.to_owned(),
            crd: None,
        })
    }

    pub fn custom(crd: &Value, version: &str) -> Self {
        let (group, names) = (text(&crd["spec"]["group"]), &crd["spec"]["names"]);
        Self {
            api_version: format!("{group}/{version}"),
            kind: text(&names["kind"]).to_owned(),
            namespaced: crd["spec"]["scope"] == "Namespaced",
            directory: format!("{group}/{}", text(&names["plural"])),
            crd: Some(text(&crd["metadata"]["name"]).to_owned()),
        }
    }

    /// Converts a stored object to the version in the request.
    pub fn convert(&self, object: &mut Value) {
        match (text(&object["apiVersion"]), &*self.api_version) {
            ("apiextensions.k8s.io/v1beta1", _) => crd_to_v1(&mut object["spec"]),
            ("v1", "events.k8s.io/v1") => event_from_core(object),
            _ => {}
        }
        object["apiVersion"] = self.api_version.as_str().into();
    }
}

/// CRDs are stored as `v1beta1`, where what all versions share is said once.
fn crd_to_v1(spec: &mut Value) {
    take(spec, "version");
    if spec["preserveUnknownFields"] == false {
        take(spec, "preserveUnknownFields");
    }
    rename(spec, "validation", "schema");
    let shared = [
        "schema",
        "subresources",
        "additionalPrinterColumns",
        "selectableFields",
    ];
    let shared = shared.map(|field| Some((field, take(spec, field)?)));
    for version in spec["versions"].as_array_mut().into_iter().flatten() {
        for (field, value) in shared.iter().flatten() {
            version[field] = value.clone();
        }
        if let Some(Value::Array(columns)) = version.get_mut("additionalPrinterColumns") {
            for column in columns {
                rename(column, "JSONPath", "jsonPath");
            }
        }
    }
    let conversion = &mut spec["conversion"];
    if let Some(config) = take(conversion, "webhookClientConfig") {
        let versions = take(conversion, "conversionReviewVersions");
        conversion["webhook"] =
            json!({"clientConfig": config, "conversionReviewVersions": versions});
    }
}

fn event_from_core(event: &mut Value) {
    for (core, new) in [
        ("involvedObject", "regarding"),
        ("message", "note"),
        ("reportingComponent", "reportingController"),
        ("source", "deprecatedSource"),
        ("count", "deprecatedCount"),
        ("firstTimestamp", "deprecatedFirstTimestamp"),
        ("lastTimestamp", "deprecatedLastTimestamp"),
    ] {
        rename(event, core, new);
    }
}

fn take(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

fn rename(object: &mut Value, from: &str, to: &str) {
    if let Some(value) = take(object, from) {
        object[to] = value;
    }
}

pub fn event_line(kind: &str, object: &Value) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}

pub fn page_not_found() -> Response {
    (StatusCode::NOT_FOUND, "404 page not found\n").into_response()
}
