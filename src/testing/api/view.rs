//! How a stored object is shown to a reader.

use serde_json::{Value, json};

use super::collection::Collection;
use super::conversion::convert;
use crate::testing::json::Json;
use crate::testing::state::store::Stored;

const ORIGINAL_API_VERSION: &str = "kcp.io/original-api-version";

#[derive(Clone)]
pub(crate) struct View {
    pub(crate) collection: Collection,
    /// The `meta.k8s.io` apiVersion, when only metadata is shown.
    pub(crate) partial: Option<&'static str>,
}

/// The whole object at the collection's version.
pub(crate) fn full(collection: &Collection, object: &Stored) -> Value {
    convert(
        object.value.clone(),
        &collection.definition,
        &collection.version,
    )
}

impl View {
    pub(crate) fn show(&self, object: &Stored) -> Value {
        let mut shown = match self.partial {
            Some(_) => self.with_metadata(object.value["metadata"].clone()),
            None => full(&self.collection, object),
        };
        if self.partial.is_some() && self.collection.cluster.is_none() {
            self.annotate(&mut shown, object.value["apiVersion"].text());
        }
        if object.corrupt {
            shown.set(&["metadata", "labels"], json!(["not", "a", "map"]));
        }
        shown
    }

    /// kcp's two steps. A value that a tenant stored survives unless the first one runs.
    fn annotate(&self, shown: &mut Value, stored: &str) {
        let path = ["metadata", "annotations", ORIGINAL_API_VERSION];
        let requested = self.collection.api_version();
        if self.collection.mixed && stored != requested {
            shown.set(&path, stored);
        } else if shown["metadata"]["annotations"][ORIGINAL_API_VERSION]
            .text()
            .is_empty()
        {
            // A decoded built-in has no apiVersion.
            let typed =
                self.collection.definition.is_builtin() && self.collection.forwarded.is_none();
            shown.set(&path, if typed { "" } else { &requested });
        }
    }

    /// An object of the shown type that has nothing but this metadata.
    pub(crate) fn with_metadata(&self, metadata: Value) -> Value {
        let (api_version, kind) = self.type_names();
        let mut object = json!({"apiVersion": api_version, "kind": kind});
        object["metadata"] = metadata;
        object
    }

    fn type_names(&self) -> (String, &str) {
        match self.partial {
            Some(api_version) => (api_version.into(), "PartialObjectMetadata"),
            None => (
                self.collection.api_version(),
                &self.collection.definition.kind,
            ),
        }
    }

    /// A list's JSON, written item by item so that only one converted copy exists at a time.
    pub(crate) fn list<'a>(
        &self,
        metadata: &Value,
        items: impl Iterator<Item = &'a Stored>,
    ) -> Vec<u8> {
        let (api_version, kind) = self.type_names();
        let (api_version, kind) = (json!(api_version), json!(format!("{kind}List")));
        let metadata = if metadata.is_null() {
            String::new()
        } else {
            format!(r#""metadata":{metadata},"#)
        };
        let mut body = format!(r#"{{"kind":{kind},"apiVersion":{api_version},{metadata}"items":["#)
            .into_bytes();
        for (index, item) in items.enumerate() {
            let mut item = self.show(item);
            if self.partial.is_none() && self.collection.definition.is_builtin() {
                item.unset(&["apiVersion"]);
                item.unset(&["kind"]);
            }
            if index > 0 {
                body.push(b',');
            }
            append(&mut body, &item);
        }
        body.extend(b"]}\n");
        body
    }
}

pub(super) fn append(body: &mut Vec<u8>, value: &Value) {
    // Writing a `Value` to memory cannot fail.
    let _ = serde_json::to_writer(body, value);
}
