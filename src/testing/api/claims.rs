//! Permission-claim labels: how they are computed, and which ones an object must have.

use serde_json::{Value, json};
use sha2::{Digest, Sha224};

use super::collection::Collection;
use super::conversion::v1alpha1_claim;
use super::selector::Selector;
use crate::testing::json::Json;
use crate::testing::settings::ClaimLabelForm;
use crate::testing::state::builtin::BINDINGS;
use crate::testing::state::definition::GroupResource;
use crate::testing::state::exports::export_reference;
use crate::testing::state::store::Stored;
use crate::testing::state::world::World;

const PREFIX: &str = "claimed.internal.apis.kcp.io/";
/// The value that a binding gets under its own export's key.
pub(crate) const REFLEXIVE: &str = "LstvmbbzVDDOn90ZbhzSQO5U3DMCf88h1pZ";
/// On every binding, with its export's hash as the value.
pub(crate) const EXPORT_LABEL: &str = "internal.apis.kcp.io/export";

/// SHA-224 as one big-endian number in base 62, without padding.
fn hash(text: &str) -> String {
    const DIGITS: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let (mut number, mut digits) = (Sha224::digest(text).to_vec(), Vec::new());
    while number.iter().any(|&byte| byte != 0) {
        let mut remainder = 0;
        for byte in &mut number {
            let value = remainder << 8 | usize::from(*byte);
            (*byte, remainder) = ((value / 62) as u8, value % 62);
        }
        digits.push(char::from(DIGITS[remainder]));
    }
    digits.iter().rev().collect()
}

pub(crate) fn export_hash(cluster: &str, name: &str) -> String {
    hash(&format!("{cluster}:{name}"))
}

pub(crate) fn label_key(export: &Stored) -> String {
    format!(
        "{PREFIX}{}",
        export_hash(&export.key.cluster, &export.key.name)
    )
}

/// The label's value for a claim in the spec of `holder`, an export or a binding.
pub(crate) fn label_value(form: ClaimLabelForm, holder: &Value, claim: &Value) -> String {
    let text = |of: &Value, field: &str| {
        (!of[field].text().is_empty()).then(|| format!("\"{field}\":{}", of[field]))
    };
    let object = |fields: &[Option<String>]| {
        format!(
            "{{{}}}",
            fields
                .iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join(",")
        )
    };
    let (all, selection) = match form {
        ClaimLabelForm::V1alpha2 => (None, Some(r#""verbs":null"#.into())),
        ClaimLabelForm::V1alpha1 => {
            let old = v1alpha1_claim(holder, claim);
            let selectors = old["resourceSelector"].items().iter();
            let selectors: Vec<_> = selectors
                .map(|s| object(&[text(s, "name"), text(s, "namespace")]))
                .collect();
            let selection = (!selectors.is_empty())
                .then(|| format!(r#""resourceSelector":[{}]"#, selectors.join(",")));
            (
                (old["all"] == true).then(|| r#""all":true"#.into()),
                selection,
            )
        }
    };
    let json = object(&[
        text(claim, "group"),
        text(claim, "resource"),
        all,
        selection,
        text(claim, "identityHash"),
    ]);
    // Go's encoder escapes these three.
    hash(
        &json
            .replace('<', r"\u003c")
            .replace('>', r"\u003e")
            .replace('&', r"\u0026"),
    )
}

/// Events of `events.k8s.io` fall under the claim on core events.
pub(crate) fn covers(claim: &Value, resource: &GroupResource) -> bool {
    let group = if resource.parts() == ("events.k8s.io", "events") {
        ""
    } else {
        &resource.group
    };
    claim["group"].text() == group && claim["resource"] == resource.plural
}

/// The binding's accepted claims on a resource.
pub(crate) fn accepted<'a>(
    binding: &'a Value,
    resource: &'a GroupResource,
) -> impl Iterator<Item = &'a Value> {
    binding["spec"]["permissionClaims"]
        .items()
        .iter()
        .filter(|claim| claim["state"] == "Accepted" && covers(claim, resource))
}

/// Gives the object exactly the claim labels that the bindings of its cluster call for.
pub(crate) fn relabel(world: &World, collection: &Collection, object: &mut Value) {
    let mut labels = object
        .unset(&["metadata", "labels"])
        .unwrap_or_else(|| json!({}));
    if let Some(labels) = labels.as_object_mut() {
        labels.retain(|key, _| !key.starts_with(PREFIX));
    }
    object.set_or_omit(&["metadata", "labels"], labels);
    for binding in world.bindings(collection.shard, collection.cluster()) {
        let Some(export) =
            world.referenced_export(collection.cluster(), export_reference(&binding.value))
        else {
            continue;
        };
        if collection.is(BINDINGS) && binding.key.name == object.meta("name") {
            let key = label_key(export);
            if object["metadata"]["labels"][&key].is_null() {
                object.set(&["metadata", "labels", &key], REFLEXIVE);
            }
        }
        for claim in accepted(&binding.value, collection.resource()) {
            if Selector::of_claim(&claim["selector"])
                .is_some_and(|selector| selector.matches(object))
            {
                let value = label_value(world.settings.claim_label_form, &binding.value, claim);
                object.set(&["metadata", "labels", &label_key(export)], value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_kcp() {
        assert_eq!(
            export_hash("root", "tenancy.kcp.io"),
            "bmCdly9xXiUpEHe3ypvDwvXMTfoVZUE92mqAQf"
        );
        assert_eq!(
            export_hash("abcd1234", "my-export"),
            "phGj1BkmdNY3LKTrtFc1KGLYTBs8Nt50p8PIU"
        );
        assert_eq!(
            export_hash("root", "e235"),
            "nivGvpADVOkiy8byOFiWNJtFS83Q2BZ7MJRW"
        );
        let maps = json!({"group": "", "resource": "configmaps", "verbs": ["get"]});
        let deployments =
            json!({"group": "apps", "resource": "deployments", "identityHash": "deadbeef"});
        for (form, claim, expected) in [
            (
                ClaimLabelForm::V1alpha2,
                &maps,
                "3QVjs6pfBjMpLEVYYhysJnroYGsQGlWm05E4qe",
            ),
            (
                ClaimLabelForm::V1alpha2,
                &deployments,
                "4CpOMiJ5JL9ZC4cG8ne7nGNQbSOEUiwZ89KHal",
            ),
            (
                ClaimLabelForm::V1alpha1,
                &maps,
                "b4Kg2cKyX1dvWWHXUOcqu8F80KpNo21FI5jWLW",
            ),
            (
                ClaimLabelForm::V1alpha1,
                &deployments,
                "7XggH3MXyijgN6j4CSVJwNyW1IXlInPf07rJTL",
            ),
        ] {
            assert_eq!(label_value(form, &Value::Null, claim), expected);
        }
    }
}
