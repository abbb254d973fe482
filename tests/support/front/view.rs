//! Which stored objects a wildcard request sees, and in what form.

use serde_json::{Value, json};

use super::resource::{CLUSTER, Resource};
use super::selector::Selector;
use crate::support::etcd::Entry;
use crate::support::wire::text;

const ORIGINAL_API_VERSION: &str = "kcp.io/original-api-version";

pub struct View {
    pub resource: Resource,
    pub selector: Selector,
    /// The request named a namespace in its URL.
    pub in_namespace: bool,
    pub metadata_only: bool,
}

impl View {
    /// kcp narrows the storage key for these requests, in a way that no object matches.
    fn is_blind(&self) -> bool {
        let shortcut = match self.resource.namespaced {
            true => "metadata.namespace",
            false => "metadata.name",
        };
        self.in_namespace || self.selector.pins(shortcut)
    }

    /// The `apiVersion` and `kind` of each object.
    pub fn type_meta(&self) -> (&str, &str) {
        match self.metadata_only {
            true => ("meta.k8s.io/v1", "PartialObjectMetadata"),
            false => (&self.resource.api_version, &self.resource.kind),
        }
    }

    /// The entry as the client gets it, if it does.
    pub fn show(&self, entry: &Entry) -> Option<Value> {
        let (cluster, rest) = entry.key.strip_prefix('/')?.split_once('/')?;
        let name = rest.strip_prefix(&self.resource.directory)?;
        if !name.starts_with('/') || self.is_blind() {
            return None;
        }
        let mut object: Value = serde_json::from_slice(&entry.value).expect("JSON in etcd");
        if !self.selector.matches(&object["metadata"]) {
            return None;
        }
        object["metadata"]["resourceVersion"] = entry.revision.to_string().into();
        object["metadata"]["annotations"][CLUSTER] = cluster.into();
        if !self.metadata_only {
            self.resource.convert(&mut object);
            return Some(object);
        }

        let mut metadata = object["metadata"].take();
        let original = &mut metadata["annotations"][ORIGINAL_API_VERSION];
        // A decoded built-in has no apiVersion.
        let is_custom = self.resource.crd.is_some();
        let stored = if is_custom {
            text(&object["apiVersion"])
        } else {
            ""
        };
        // Only a conversion overwrites a value that a tenant has stored.
        let converted = is_custom && stored != self.resource.api_version;
        if converted || text(original).is_empty() {
            *original = stored.into();
        }
        let (api_version, kind) = self.type_meta();
        Some(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
    }
}
