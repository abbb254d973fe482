//! Builders for APIExports and their permission claims.

use std::borrow::Borrow;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::crd::Crd;
use super::json::{Json, hex};

pub(crate) const SKIP_SLICE_ANNOTATION: &str = "apiexports.apis.kcp.io/skip-endpointslice";

/// An APIExport and its schemas, for [`Workspace::export`](super::Workspace::export).
#[derive(Clone, Debug)]
#[must_use]
pub struct ExportSpec {
    name: String,
    resources: Vec<Crd>,
    claims: Vec<Claim>,
    slice: bool,
}

impl ExportSpec {
    /// An export of this name, with nothing in it yet.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            resources: Vec::new(),
            claims: Vec::new(),
            slice: true,
        }
    }

    /// Exports the resource that `crd` defines.
    pub fn resource(mut self, crd: impl Borrow<Crd>) -> Self {
        self.resources.push(crd.borrow().clone());
        self
    }

    /// Asks consumers for access to one of their resources.
    pub fn claim(mut self, claim: Claim) -> Self {
        self.claims.push(claim);
        self
    }

    /// Keeps kcp from creating an endpoint slice for the export.
    pub fn without_slice(self) -> Self {
        Self {
            slice: false,
            ..self
        }
    }

    /// The APIResourceSchemas, and last the APIExport.
    pub fn to_json(&self) -> Vec<Value> {
        let mut objects: Vec<_> = self.resources.iter().map(schema).collect();
        let resource = |schema: &Value| {
            let spec = &schema["spec"];
            json!({"group": spec["group"], "name": spec["names"]["plural"], "schema": schema.meta("name"), "storage": {"crd": {}}})
        };
        let mut export = json!({"apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIExport", "metadata": {"name": self.name}, "spec": {}});
        export.set_or_omit(
            &["spec", "resources"],
            objects.iter().map(resource).collect::<Value>(),
        );
        export.set_or_omit(
            &["spec", "permissionClaims"],
            self.claims.iter().map(Claim::asked).collect::<Value>(),
        );
        if !self.slice {
            export.set(&["metadata", "annotations", SKIP_SLICE_ANNOTATION], "true");
        }
        objects.push(export);
        objects
    }
}

/// Schemas are immutable, so the name depends on the content.
fn schema(crd: &Crd) -> Value {
    let mut spec = crd.to_json()["spec"].take();
    for version in spec["versions"].as_array_mut().into_iter().flatten() {
        version["schema"] = version["schema"]["openAPIV3Schema"].take();
    }
    spec["conversion"] = json!({"strategy": "None"});
    let name = format!(
        "v{:.8}.{}",
        hex(&Sha256::digest(spec.to_string())),
        crd.name()
    );
    json!({"apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIResourceSchema", "metadata": {"name": name}, "spec": spec})
}

/// A permission claim, as an export asks it or as a binding answers it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Claim(Value);

impl Claim {
    /// A claim on all objects of a resource, for all verbs. The core group is `""`.
    pub fn new(group: &str, resource: &str) -> Self {
        Self::accepting(json!({"group": group, "resource": resource, "verbs": ["*"]}))
    }

    pub(crate) fn accepting(mut asked: Value) -> Self {
        asked.set(&["state"], "Accepted");
        asked.set(&["selector"], json!({"matchAll": true}));
        Self(asked)
    }

    /// The identity hash of the export that the claimed resource comes from.
    pub fn identity(self, hash: &str) -> Self {
        self.with("identityHash", hash.into())
    }

    /// Only these verbs.
    pub fn verbs(self, verbs: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(
            "verbs",
            verbs
                .into_iter()
                .map(|verb| Value::from(verb.as_ref()))
                .collect(),
        )
    }

    /// In a binding: only objects that match this label selector, such as `{"matchLabels": {"a": "b"}}`.
    pub fn selector(self, selector: Value) -> Self {
        self.with("selector", selector)
    }

    /// In a binding: rejects the claim.
    pub fn rejected(self) -> Self {
        self.with("state", "Rejected".into())
    }

    /// The entry for a v1alpha2 APIBinding's `spec.permissionClaims`.
    pub fn to_json(&self) -> Value {
        self.0.clone()
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.0.set(&[field], value);
        self
    }

    fn asked(&self) -> Value {
        let mut claim = self.to_json();
        claim.unset(&["state"]);
        claim.unset(&["selector"]);
        claim
    }
}
