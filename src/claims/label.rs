//! kcp's algorithm for permission-claim labels.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha224};

/// What the key of every permission-claim label starts with.
pub const LABEL_PREFIX: &str = "claimed.internal.apis.kcp.io/";

/// The value under which an APIBinding shows itself to its own export.
pub(super) const REFLEXIVE_VALUE: &str = "LstvmbbzVDDOn90ZbhzSQO5U3DMCf88h1pZ";

/// How a claim is hashed into its label's value. The server's release decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LabelForm {
    /// Before kcp 0.28.
    V1alpha1,
    /// From kcp 0.28.
    V1alpha2,
}

impl LabelForm {
    /// APIBindings are read at the version whose claims the form hashes.
    pub(super) fn bindings(self) -> &'static str {
        match self {
            Self::V1alpha1 => "apibindings.v1alpha1.apis.kcp.io",
            Self::V1alpha2 => "apibindings.v1alpha2.apis.kcp.io",
        }
    }
}

/// The fields of a claim that its label's value depends on.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimIdentity {
    pub(super) group: String,
    pub(super) resource: String,
    all: bool,
    resource_selector: Vec<ResourceSelector>,
    identity_hash: String,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct ResourceSelector {
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
}

/// A claim as Go's `encoding/json` writes it, field order included.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hashed<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    group: &'a str,
    resource: &'a str,
    /// `Some(())` is written as `null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    verbs: Option<()>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    all: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    resource_selector: &'a [ResourceSelector],
    #[serde(skip_serializing_if = "str::is_empty")]
    identity_hash: &'a str,
}

impl ClaimIdentity {
    pub(super) fn label_value(&self, form: LabelForm) -> String {
        let is_old = form == LabelForm::V1alpha1;
        let hashed = Hashed {
            group: &self.group,
            resource: &self.resource,
            verbs: (!is_old).then_some(()),
            all: is_old && self.all,
            resource_selector: if is_old { &self.resource_selector } else { &[] },
            identity_hash: &self.identity_hash,
        };
        // Strings and booleans always serialize.
        let mut json = serde_json::to_string(&hashed).unwrap_or_default();
        for special in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
            json = json.replace(special, &format!("\\u{:04x}", u32::from(special)));
        }
        hash(&json)
    }
}

/// The key of the label by which an APIExport finds the objects that it has claimed.
/// `export_cluster` is a cluster's name, never its path.
///
/// ```
/// assert_eq!(
///     kcp_kube::claims::label_key("root", "tenancy.kcp.io"),
///     "claimed.internal.apis.kcp.io/bmCdly9xXiUpEHe3ypvDwvXMTfoVZUE92mqAQf",
/// );
/// ```
pub fn label_key(export_cluster: &str, export_name: &str) -> String {
    format!(
        "{LABEL_PREFIX}{}",
        hash(&format!("{export_cluster}:{export_name}"))
    )
}

/// SHA-224 as one big-endian number in base 62, without padding.
fn hash(text: &str) -> String {
    const DIGITS: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let mut number = Sha224::digest(text);
    let mut digits = Vec::new();
    while number.iter().any(|byte| *byte != 0) {
        let mut remainder = 0;
        for byte in number.iter_mut() {
            let dividend = remainder * 256 + usize::from(*byte);
            (*byte, remainder) = ((dividend / 62) as u8, dividend % 62);
        }
        digits.push(char::from(DIGITS[remainder]));
    }
    digits.into_iter().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::{LabelForm::*, *};
    use serde_json::json;

    #[test]
    fn keys_match_kcp_at_every_length() {
        for (cluster, name, expected) in [
            (
                "root",
                "tenancy.kcp.io",
                "bmCdly9xXiUpEHe3ypvDwvXMTfoVZUE92mqAQf",
            ),
            (
                "abcd1234",
                "my-export",
                "phGj1BkmdNY3LKTrtFc1KGLYTBs8Nt50p8PIU",
            ),
            ("root", "e235", "nivGvpADVOkiy8byOFiWNJtFS83Q2BZ7MJRW"),
        ] {
            assert_eq!(
                label_key(cluster, name),
                format!("{LABEL_PREFIX}{expected}")
            );
        }
    }

    #[test]
    fn values_match_kcp_in_both_forms() {
        let maps = json!({"resource": "configmaps", "all": true, "verbs": ["get"]});
        let apps = json!({"group": "apps", "resource": "deployments", "all": true, "identityHash": "deadbeef"});
        let named = json!({"resource": "configmaps", "resourceSelector": [{"namespace": "b", "name": "a"}]});
        for (claim, form, expected) in [
            (&maps, V1alpha2, "3QVjs6pfBjMpLEVYYhysJnroYGsQGlWm05E4qe"),
            (&named, V1alpha2, "3QVjs6pfBjMpLEVYYhysJnroYGsQGlWm05E4qe"),
            (&apps, V1alpha2, "4CpOMiJ5JL9ZC4cG8ne7nGNQbSOEUiwZ89KHal"),
            (
                &json!({"resource": "secrets"}),
                V1alpha2,
                "ctwrJRvMX7cX8wwk40Lz00UjJhYxPWE3TpN1lu",
            ),
            (&maps, V1alpha1, "b4Kg2cKyX1dvWWHXUOcqu8F80KpNo21FI5jWLW"),
            (&apps, V1alpha1, "7XggH3MXyijgN6j4CSVJwNyW1IXlInPf07rJTL"),
            (&named, V1alpha1, "8g0Uv952X6gx9R3sIFwne8XbaM2ZSS5A13hD25"),
        ] {
            assert_eq!(
                ClaimIdentity::deserialize(claim).unwrap().label_value(form),
                expected
            );
        }
    }

    #[test]
    fn escapes_as_go_does() {
        let claim = ClaimIdentity {
            resource: "a<b>&".into(),
            ..ClaimIdentity::default()
        };
        assert_eq!(
            claim.label_value(V1alpha1),
            hash(r#"{"resource":"a\u003cb\u003e\u0026"}"#)
        );
    }
}
