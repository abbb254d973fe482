//! Converting an object between the versions of its resource.

use serde_json::{Value, json};

use super::schema;
use crate::testing::json::Json;
use crate::testing::state::builtin::{BINDINGS, EXPORTS};
use crate::testing::state::definition::Definition;

/// Where v1alpha2 hides a v1alpha1 claim's `resourceSelector`.
const V1ALPHA1_CLAIMS: &str = "apis.v1alpha2.kcp.io/v1alpha1-permission-claims";

/// A list of claims: where it lies, where v1alpha1 hides its verbs and selectors, and whether it has selectors.
type ClaimList = ([&'static str; 2], &'static str, bool);

const EXPORT_CLAIMS: &[ClaimList] = &[(
    ["spec", "permissionClaims"],
    "apis.v1alpha2.kcp.io/permission-claims",
    false,
)];
const BINDING_CLAIMS: &[ClaimList] = &[
    (
        ["spec", "permissionClaims"],
        "apis.v1alpha2.kcp.io/acceptable-permission-claims",
        true,
    ),
    (
        ["status", "appliedPermissionClaims"],
        "apis.v1alpha2.kcp.io/status-applied-permission-claims",
        true,
    ),
    (
        ["status", "exportPermissionClaims"],
        "apis.v1alpha2.kcp.io/status-export-permission-claims",
        false,
    ),
];

/// Exports and bindings are really converted. All else has the strategy `None`: the apiVersion changes, and what the
/// target's schema lacks is pruned.
pub(super) fn convert(mut object: Value, definition: &Definition, version: &str) -> Value {
    if definition.is_builtin() {
        return object;
    }
    let target = definition.api_version(version);
    if object["apiVersion"] != target {
        let up = version == "v1alpha2";
        match definition.resource.parts() {
            EXPORTS => {
                convert_schemas(&mut object, up);
                convert_claims(&mut object, EXPORT_CLAIMS, up);
            }
            BINDINGS => convert_claims(&mut object, BINDING_CLAIMS, up),
            _ => {}
        }
        object.set(&["apiVersion"], target);
    }
    if let Some(version) = definition.version(version) {
        schema::prune(&mut object, &version.schema, "", &mut Vec::new());
    }
    object
}

/// Whether two claims name the same group, resource and identity.
pub(crate) fn same_claim(a: &Value, b: &Value) -> bool {
    ["group", "resource", "identityHash"]
        .iter()
        .all(|field| a[field].text() == b[field].text())
}

fn convert_schemas(export: &mut Value, up: bool) {
    let (from, to) = if up {
        ("latestResourceSchemas", "resources")
    } else {
        ("resources", "latestResourceSchemas")
    };
    let resource = |schema: &Value| {
        let mut parts = schema.text().splitn(3, '.').skip(1);
        let (plural, group) = (parts.next(), parts.next().filter(|group| *group != "core"));
        json!({"name": plural.unwrap_or(""), "group": group.unwrap_or(""), "schema": schema, "storage": {"crd": {}}})
    };
    let old = export.unset(&["spec", from]).unwrap_or_default();
    let new = old.items().iter().map(|item| {
        if up {
            resource(item)
        } else {
            item["schema"].clone()
        }
    });
    export.set_or_omit(&["spec", to], new.collect::<Value>());
}

fn convert_claims(object: &mut Value, lists: &[ClaimList], up: bool) {
    for &(path, v1alpha2_claims, selectors) in lists {
        let v1alpha1_claims = (path[0] == "spec").then_some(V1ALPHA1_CLAIMS);
        let (restore, hide) = if up {
            (Some(v1alpha2_claims), v1alpha1_claims)
        } else {
            (v1alpha1_claims, Some(v1alpha2_claims))
        };
        let hidden = restore
            .and_then(|key| object.unset(&["metadata", "annotations", key]))
            .unwrap_or_default();
        let hidden: Value = serde_json::from_str(hidden.text()).unwrap_or_default();
        let old = object.unset(&path).unwrap_or_default();
        let convert = |claim: &Value| {
            let mut new = hidden
                .items()
                .iter()
                .find(|h| same_claim(h, claim))
                .cloned()
                .unwrap_or_else(|| plain_claim(claim, up, selectors));
            new.set_or_omit(&["state"], claim["state"].clone());
            new
        };
        object.set_or_omit(&path, old.items().iter().map(convert).collect::<Value>());
        let lossy = old
            .items()
            .iter()
            .any(|claim| *claim != plain_claim(claim, !up, selectors));
        if let Some(key) = hide.filter(|_| lossy) {
            object.set(&["metadata", "annotations", key], old.to_string());
        }
    }
}

/// The claim on all objects and for all verbs, as v1alpha2 or v1alpha1 writes it.
fn plain_claim(claim: &Value, v1alpha2: bool, selector: bool) -> Value {
    let mut plain = match (v1alpha2, selector) {
        (true, true) => json!({"verbs": ["*"], "selector": {"matchAll": true}}),
        (true, false) => json!({"verbs": ["*"]}),
        (false, _) => json!({"all": true}),
    };
    for field in ["group", "resource", "identityHash", "state"] {
        plain.set_or_omit(&[field], claim[field].clone());
    }
    plain
}

/// A claim in the spec of `holder`, a stored export or binding, as v1alpha1 has it.
pub(super) fn v1alpha1_claim(holder: &Value, claim: &Value) -> Value {
    let hidden: Value =
        serde_json::from_str(holder["metadata"]["annotations"][V1ALPHA1_CLAIMS].text())
            .unwrap_or_default();
    hidden
        .items()
        .iter()
        .find(|h| same_claim(h, claim))
        .cloned()
        .unwrap_or_else(|| plain_claim(claim, false, false))
}
