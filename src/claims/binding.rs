//! An APIBinding, reduced to the labels that it asks for.

use super::label::{ClaimIdentity, LABEL_PREFIX, LabelForm, label_key};
use crate::{Resource, Selector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "wire::Binding")]
pub(super) struct Binding {
    pub(super) export: Export,
    /// Only the accepted ones, and only on resources whose objects are stored.
    pub(super) claims: Vec<Claim>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Export {
    Found {
        label_key: String,
    },
    Missing,
    /// kcp has not yet said where the export is.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub(super) struct Claim {
    pub(super) resource: Resource,
    /// `None` for a malformed selector, which matches nothing.
    pub(super) selector: Option<Selector>,
    pub(super) label_value: String,
}

impl Claim {
    /// Events are one set of objects under two names, and only the core name can be claimed.
    pub(super) fn covers(&self, resource: &Resource) -> bool {
        let group = match (resource.group(), resource.plural()) {
            ("events.k8s.io", "events") => "",
            (group, _) => group,
        };
        self.resource.group() == group && self.resource.plural() == resource.plural()
    }
}

/// Reviews are answered and never stored, so a claim on them has nothing to label.
fn is_stored(resource: &Resource) -> bool {
    !matches!(
        (resource.group(), resource.plural()),
        (
            "authentication.k8s.io",
            "tokenreviews" | "selfsubjectreviews"
        ) | (
            "authorization.k8s.io",
            "subjectaccessreviews"
                | "localsubjectaccessreviews"
                | "selfsubjectaccessreviews"
                | "selfsubjectrulesreviews"
        )
    )
}

impl From<wire::Binding> for Binding {
    fn from(binding: wire::Binding) -> Self {
        let wire::Binding {
            api_version,
            metadata,
            spec,
            status,
        } = binding;
        let form = if api_version.ends_with("/v1alpha1") {
            LabelForm::V1alpha1
        } else {
            LabelForm::V1alpha2
        };
        // The cluster name in the status outlives the export; the condition does not.
        let is_missing = status.conditions.iter().any(|condition| {
            condition.kind == "APIExportValid"
                && condition.status == "False"
                && condition.reason == "APIExportNotFound"
        });
        let export = match (
            status.api_export_cluster_name.as_str(),
            metadata.labels.export_hash,
        ) {
            _ if is_missing => Export::Missing,
            ("", None) => Export::Unknown,
            ("", Some(hash)) => Export::Found {
                label_key: format!("{LABEL_PREFIX}{hash}"),
            },
            (cluster, _) => Export::Found {
                label_key: label_key(cluster, &spec.reference.export.name),
            },
        };
        let accepted = spec
            .permission_claims
            .into_iter()
            .filter(|claim| claim.state == "Accepted");
        let claims = accepted.filter_map(|claim| {
            // A name that is not valid is one that no object has.
            let resource = Resource::new(&claim.identity.group, &claim.identity.resource)
                .ok()
                .filter(is_stored)?;
            let selector = match claim.selector.match_all {
                true => Some(Selector::default()),
                false => Selector::try_from(&claim.selector.labels).ok(),
            };
            Some(Claim {
                resource,
                selector,
                label_value: claim.identity.label_value(form),
            })
        });
        Self {
            export,
            claims: claims.collect(),
        }
    }
}

/// The fields that matter, of v1alpha1 and v1alpha2 together.
mod wire {
    use super::{ClaimIdentity, Deserialize, LabelSelector};

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Binding {
        pub(super) api_version: String,
        pub(super) metadata: Metadata,
        pub(super) spec: Spec,
        pub(super) status: Status,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Metadata {
        pub(super) labels: Labels,
    }

    #[derive(Default, Deserialize)]
    pub(super) struct Labels {
        /// kcp's admission sets it, so it is there before the status is.
        #[serde(rename = "internal.apis.kcp.io/export")]
        pub(super) export_hash: Option<String>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Spec {
        pub(super) reference: Reference,
        pub(super) permission_claims: Vec<Claim>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Reference {
        pub(super) export: Named,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Named {
        pub(super) name: String,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Claim {
        #[serde(flatten)]
        pub(super) identity: ClaimIdentity,
        pub(super) state: String,
        pub(super) selector: Selector,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Selector {
        pub(super) match_all: bool,
        #[serde(flatten)]
        pub(super) labels: LabelSelector,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Status {
        pub(super) api_export_cluster_name: String,
        pub(super) conditions: Vec<Condition>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Condition {
        #[serde(rename = "type")]
        pub(super) kind: String,
        pub(super) status: String,
        pub(super) reason: String,
    }
}
