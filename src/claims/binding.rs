//! An APIBinding, reduced to the labels that it asks for.

use super::label::{ClaimIdentity, LABEL_PREFIX, LabelForm, label_key};
use crate::{Binding, Full, Resource, Selector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

/// kcp's admission sets this label, so it is there before the status is.
const EXPORT_HASH: &str = "internal.apis.kcp.io/export";

pub(super) struct ClaimLabels {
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

impl ClaimLabels {
    /// `None` if the claims cannot be read.
    pub(super) fn of(binding: &Full<Binding>) -> Option<Self> {
        let form = if binding.object().resource().version() == Some("v1alpha1") {
            LabelForm::V1alpha1
        } else {
            LabelForm::V1alpha2
        };
        let export = match (binding.export(), binding.object().label(EXPORT_HASH)) {
            _ if binding.is_export_missing() => Export::Missing,
            (None, None) => Export::Unknown,
            (None, Some(hash)) => Export::Found {
                label_key: format!("{LABEL_PREFIX}{hash}"),
            },
            (Some((cluster, name)), _) => Export::Found {
                label_key: label_key(cluster, name),
            },
        };
        let claims: Vec<PermissionClaim> =
            serde_json::from_str(binding.permission_claims()).ok()?;
        let accepted = claims.into_iter().filter(|claim| claim.state == "Accepted");
        let claims = accepted.filter_map(|claim| {
            // A name that is not valid is one that no object has.
            let resource = Resource::new(&claim.identity.group, &claim.identity.resource)
                .ok()
                .filter(is_stored)?;
            let selector = if claim.selector.match_all {
                Some(Selector::default())
            } else {
                Selector::try_from(&claim.selector.labels).ok()
            };
            Some(Claim {
                resource,
                selector,
                label_value: claim.identity.label_value(form),
            })
        });
        Some(Self {
            export,
            claims: claims.collect(),
        })
    }
}

/// The fields that matter, of v1alpha1 and v1alpha2 together.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PermissionClaim {
    #[serde(flatten)]
    identity: ClaimIdentity,
    state: String,
    selector: ClaimSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSelector {
    match_all: bool,
    #[serde(flatten)]
    labels: LabelSelector,
}
