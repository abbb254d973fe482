//! Objects by resource and key, spelled as for the embedded server's shortcuts.

use serde_json::Value;

use super::space::Space;
use super::wire::{elements, text};

/// A `resource` is `configmaps` or `widgets.example.io`, and is used at its preferred version.
/// A `key` is `<namespace>/<name>` or `<name>`; a missing namespace is `default`.
impl Space {
    /// Creates an object, of the resource that its `apiVersion` and `kind` name.
    pub async fn add(&self, object: Value) -> Value {
        let base = base(text(&object["apiVersion"]));
        let entry = self.entry(&base, "kind", text(&object["kind"])).await;
        let entry = entry.unwrap_or_else(|| panic!("{base} to serve {}", object["kind"]));
        let namespace = object["metadata"]["namespace"].as_str();
        self.create(&collection(&base, &entry, namespace), object)
            .await
    }

    pub async fn object(&self, resource: &str, key: &str) -> Option<Value> {
        self.get(&self.locate(resource, key).await?).await
    }

    /// The objects of all namespaces. There are none if the resource is not served.
    pub async fn objects(&self, resource: &str) -> Vec<Value> {
        let Some((base, entry)) = self.discover(resource).await else {
            return Vec::new();
        };
        let list = self.get(&format!("{base}/{}", text(&entry["name"]))).await;
        elements(&list.unwrap_or_default()["items"]).to_vec()
    }

    /// Sends a merge patch.
    pub async fn patch(&self, resource: &str, key: &str, patch: Value) -> Value {
        self.merge(&self.locate(resource, key).await.expect(resource), patch)
            .await
    }

    /// Asks for an object's deletion, and does not wait for it.
    pub async fn remove(&self, resource: &str, key: &str) {
        self.delete(&self.locate(resource, key).await.expect(resource))
            .await;
    }

    async fn locate(&self, resource: &str, key: &str) -> Option<String> {
        let (base, entry) = self.discover(resource).await?;
        let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
        Some(format!(
            "{}/{name}",
            collection(&base, &entry, Some(namespace))
        ))
    }

    async fn discover(&self, resource: &str) -> Option<(String, Value)> {
        let Some((plural, group)) = resource.split_once('.') else {
            return Some((base("v1"), self.entry(&base("v1"), "name", resource).await?));
        };
        // The preferred version comes first.
        let group = self.get(&format!("/apis/{group}")).await?;
        for version in elements(&group["versions"]) {
            let base = base(text(&version["groupVersion"]));
            if let Some(entry) = self.entry(&base, "name", plural).await {
                return Some((base, entry));
            }
        }
        None
    }

    async fn entry(&self, base: &str, field: &str, value: &str) -> Option<Value> {
        let list = self.get(base).await?;
        let is_it = |entry: &&Value| entry[field] == value && !text(&entry["name"]).contains('/');
        elements(&list["resources"]).iter().find(is_it).cloned()
    }
}

fn base(api_version: &str) -> String {
    let root = if api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    format!("/{root}/{api_version}")
}

fn collection(base: &str, entry: &Value, namespace: Option<&str>) -> String {
    let plural = text(&entry["name"]);
    if entry["namespaced"] == true {
        format!(
            "{base}/namespaces/{}/{plural}",
            namespace.unwrap_or("default")
        )
    } else {
        format!("{base}/{plural}")
    }
}
