//! A builder for CustomResourceDefinitions.

use serde_json::{Value, json};

/// A CustomResourceDefinition, valid on a real API server as well.
///
/// It starts out namespaced, with the one version `v1` and a schema that keeps every field.
///
/// ```
/// use kcp_kube::testing::Crd;
///
/// let crd = Crd::new("example.io", "widgets", "Widget").versions(["v2"]).retired("v1").status();
/// assert_eq!(crd.to_json()["spec"]["versions"][1]["served"], false);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Crd {
    group: String,
    plural: String,
    kind: String,
    served: Vec<String>,
    retired: Vec<String>,
    storage: Option<String>,
    schemas: Vec<(String, Value)>,
    namespaced: bool,
    status: bool,
}

impl Crd {
    /// Defines the resource `<plural>.<group>`.
    pub fn new(group: &str, plural: &str, kind: &str) -> Self {
        Self {
            group: group.into(),
            plural: plural.into(),
            kind: kind.into(),
            served: vec!["v1".into()],
            retired: Vec::new(),
            storage: None,
            schemas: Vec::new(),
            namespaced: true,
            status: false,
        }
    }

    /// Serves exactly these versions. The first is stored, unless [`storage`](Self::storage) names another.
    pub fn versions(mut self, versions: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.served = versions.into_iter().map(|v| v.as_ref().into()).collect();
        self.retired.retain(|v| !self.served.contains(v));
        self
    }

    /// Keeps `version` in the definition with `served: false`.
    pub fn retired(mut self, version: &str) -> Self {
        self.served.retain(|v| v != version);
        self.retired.retain(|v| v != version);
        self.retired.push(version.into());
        self
    }

    /// Stores objects at `version`, which must be served or retired.
    pub fn storage(mut self, version: &str) -> Self {
        self.storage = Some(version.into());
        self
    }

    /// Makes the resource cluster-scoped.
    pub fn cluster_scoped(mut self) -> Self {
        self.namespaced = false;
        self
    }

    /// Gives every version the `status` subresource.
    pub fn status(mut self) -> Self {
        self.status = true;
        self
    }

    /// Sets the `openAPIV3Schema` of one version. Fields that it lacks are pruned.
    pub fn schema(mut self, version: &str, schema: Value) -> Self {
        self.schemas.retain(|(v, _)| v != version);
        self.schemas.push((version.into(), schema));
        self
    }

    /// The definition's name, `<plural>.<group>`.
    pub fn name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    /// The `apiextensions.k8s.io/v1` object.
    pub fn to_json(&self) -> Value {
        let all = || self.served.iter().chain(&self.retired);
        let storage = self.storage.as_ref().or(all().next());
        let version = |name: &String| {
            let schema = match self.schemas.iter().find(|(v, _)| v == name) {
                Some((_, schema)) => schema.clone(),
                None => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
            };
            let mut version = json!({
                "name": name, "served": self.served.contains(name), "storage": Some(name) == storage,
                "schema": {"openAPIV3Schema": schema},
            });
            if self.status {
                version["subresources"] = json!({"status": {}});
            }
            version
        };
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name()},
            "spec": {
                "group": self.group,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {
                    "plural": self.plural, "singular": self.kind.to_lowercase(),
                    "kind": self.kind, "listKind": format!("{}List", self.kind),
                },
                "versions": all().map(version).collect::<Vec<_>>(),
            },
        })
    }
}
