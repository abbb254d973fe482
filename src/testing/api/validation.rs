//! The checks that make a write 422 Invalid.

use serde_json::Value;

use super::collection::Collection;
use super::schema::{self, Rules};
use crate::testing::error::{Cause, Result};
use crate::testing::json::Json;
use crate::testing::names::*;
use crate::testing::state::builtin::{BINDINGS, CRDS, NAMESPACES, RBAC, SCHEMAS, SLICES};
use crate::testing::state::exports::BOUND_CRDS;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const SUBDOMAIN_RULE: &str = "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, \
    '-' or '.', and must start and end with an alphanumeric character (e.g. 'example.com', regex used for validation \
    is '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";

pub(super) fn validate(
    collection: &Collection,
    old: Option<&Value>,
    new: &Value,
    strict: bool,
) -> Result<()> {
    let mut causes = Vec::new();
    name(collection, new.meta("name"), strict, &mut causes);
    metadata(&new["metadata"], &mut causes);
    if let Some(old) = old {
        transition(collection, old, new, &mut causes);
    }
    kcp_object(collection, old, new, &mut causes);
    if collection.is(CRDS) && collection.cluster() != BOUND_CRDS {
        crd(old, new, &mut causes);
    } else if let Some(version) = collection.definition.version(&collection.version) {
        let rules = Rules {
            strict,
            unchanged: old.filter(|_| strict),
        };
        schema::validate(new, &version.schema, "", rules, &mut causes);
    }
    if causes.is_empty() {
        Ok(())
    } else {
        Err(collection.invalid(new.meta("name"), &causes))
    }
}

fn name(collection: &Collection, name: &str, strict: bool, causes: &mut Vec<Cause>) {
    let (valid, rule) = match collection.resource().parts() {
        NAMESPACES => (is_dns_label(name), "must be a lowercase RFC 1123 label"),
        (RBAC | "certificates.k8s.io", _) | ("", "events") => {
            (is_path_segment(name), "may not contain '/' or '%'")
        }
        _ if strict => (is_dns_subdomain(name), SUBDOMAIN_RULE),
        _ => (
            is_dns_subdomain(name),
            "must be a lowercase RFC 1123 subdomain",
        ),
    };
    if name.is_empty() {
        causes.push(Cause::required("metadata.name"));
    } else if !valid {
        causes.push(Cause::invalid(
            "metadata.name",
            &format!("{name:?}: {rule}"),
        ));
    }
}

fn metadata(metadata: &Value, causes: &mut Vec<Cause>) {
    let entries = |field: &str| metadata[field].as_object().into_iter().flatten();
    for (key, _) in entries("labels")
        .filter(|(key, value)| !is_qualified_name(key) || !is_label_value(value.text()))
    {
        causes.push(Cause::invalid(
            "metadata.labels",
            &format!("the label {key:?} has a malformed key or value"),
        ));
    }
    for (key, _) in
        entries("annotations").filter(|(key, _)| !is_qualified_name(&key.to_lowercase()))
    {
        causes.push(Cause::invalid(
            "metadata.annotations",
            &format!("{key:?}: not a qualified name"),
        ));
    }
    if entries("annotations")
        .map(|(key, value)| key.len() + value.text().len())
        .sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        let message = format!("Too long: may not be more than {MAX_ANNOTATION_BYTES} bytes");
        causes.push(Cause::new(
            "FieldValueTooLong",
            "metadata.annotations",
            message,
        ));
    }
    let finalizers = metadata["finalizers"].items();
    for finalizer in finalizers.iter().filter(|f| !is_qualified_name(f.text())) {
        causes.push(Cause::invalid(
            "metadata.finalizers",
            &format!("{finalizer}: not a qualified name"),
        ));
    }
    if ["orphan", "foregroundDeletion"]
        .iter()
        .all(|policy| finalizers.iter().any(|f| f == policy))
    {
        causes.push(Cause::invalid(
            "metadata.finalizers",
            "orphan and foregroundDeletion cannot be both set",
        ));
    }
    let owners = metadata["ownerReferences"].items();
    for field in ["apiVersion", "kind", "name", "uid"] {
        if owners.iter().any(|owner| owner[field].text().is_empty()) {
            causes.push(Cause::invalid(
                &format!("metadata.ownerReferences.{field}"),
                "must not be empty",
            ));
        }
    }
    if owners
        .iter()
        .filter(|owner| owner["controller"] == true)
        .count()
        > 1
    {
        causes.push(Cause::invalid(
            "metadata.ownerReferences",
            "Only one reference can have Controller set to true",
        ));
    }
}

fn transition(collection: &Collection, old: &Value, new: &Value, causes: &mut Vec<Cause>) {
    for field in ["uid", "deletionTimestamp"]
        .into_iter()
        .filter(|field| old.meta(field) != new.meta(field))
    {
        causes.push(Cause::invalid(
            &format!("metadata.{field}"),
            &format!("{:?}: field is immutable", new.meta(field)),
        ));
    }
    if old.is_deleting()
        && new
            .finalizers()
            .iter()
            .any(|f| !old.finalizers().contains(f))
    {
        causes.push(Cause::forbidden(
            "metadata.finalizers",
            "no new finalizers can be added if the object is being deleted",
        ));
    }
    if collection.definition.is_builtin() {
        let frozen = ["data", "binaryData", "immutable"]
            .into_iter()
            .filter(|_| old["immutable"] == true);
        for field in frozen.filter(|field| old[field] != new[field]) {
            causes.push(Cause::forbidden(
                field,
                "field is immutable when `immutable` is set",
            ));
        }
    }
}

/// The part of kcp's own objects that must be there and never changes.
fn kcp_object(collection: &Collection, old: Option<&Value>, new: &Value, causes: &mut Vec<Cause>) {
    let (fixed, required) = match collection.resource().parts() {
        BINDINGS => ("/spec/reference", "/spec/reference/export/name"),
        SLICES => ("/spec/export", "/spec/export/name"),
        SCHEMAS => ("/spec", "/spec/names/plural"),
        _ => return,
    };
    let field = |pointer: &str| pointer[1..].replace('/', ".");
    if new
        .pointer(required)
        .is_none_or(|value| value.text().is_empty())
    {
        causes.push(Cause::required(&field(required)));
    } else if old.is_some_and(|old| old.pointer(fixed) != new.pointer(fixed)) {
        causes.push(Cause::invalid(&field(fixed), "field is immutable"));
    }
}

fn crd(old: Option<&Value>, crd: &Value, causes: &mut Vec<Cause>) {
    let (spec, names, versions) = (
        &crd["spec"],
        &crd["spec"]["names"],
        crd["spec"]["versions"].items(),
    );
    let mut require = |holds: bool, field: &str, why: &str| {
        causes.extend((!holds).then(|| Cause::invalid(field, why)))
    };
    let (group, plural) = (spec["group"].text(), names["plural"].text());
    require(
        crd.meta("name") == format!("{plural}.{group}"),
        "metadata.name",
        r#"must be spec.names.plural+"."+spec.group"#,
    );
    require(
        is_dns_subdomain(group) && group.contains('.'),
        "spec.group",
        "should be a domain with at least one dot",
    );
    require(
        is_dns_label(plural),
        "spec.names.plural",
        "must be a DNS label",
    );
    require(
        is_dns_label(&names["kind"].text().to_lowercase()),
        "spec.names.kind",
        "must be a DNS label in mixed case",
    );
    require(
        matches!(spec["scope"].text(), "Namespaced" | "Cluster"),
        "spec.scope",
        "must be Namespaced or Cluster",
    );
    require(
        old.is_none_or(|old| old["spec"]["scope"] == spec["scope"]),
        "spec.scope",
        "field is immutable",
    );
    let stored = versions.iter().filter(|v| v["storage"] == true).count();
    require(
        stored == 1,
        "spec.versions",
        "must have exactly one version marked as storage version",
    );
    for (index, version) in versions.iter().enumerate() {
        let unique = versions[..index]
            .iter()
            .all(|earlier| earlier["name"] != version["name"]);
        require(
            unique && is_dns_label(version["name"].text()),
            &format!("spec.versions[{index}].name"),
            "must be a unique DNS label",
        );
        let field = format!("spec.versions[{index}].schema.openAPIV3Schema");
        require(
            version["schema"]["openAPIV3Schema"].is_object(),
            &field,
            "schemas are required",
        );
    }
    for (index, stored) in crd["status"]["storedVersions"].items().iter().enumerate() {
        let why = format!(
            "{stored}: missing from spec.versions; a version that was once stored can only be retired"
        );
        require(
            versions.iter().any(|v| v["name"] == *stored),
            &format!("status.storedVersions[{index}]"),
            &why,
        );
    }
}
