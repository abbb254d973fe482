//! As much OpenAPI as kubectl needs to learn that the server validates fields itself. It holds no schemas.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::testing::json::Json;
use crate::testing::state::definition::Definition;

/// The index at `/openapi/v3` for an empty `path`, else the document of the group version at that path.
pub(super) fn document(served: &[Arc<Definition>], path: &str) -> Value {
    let mut document =
        json!({"openapi": "3.0.0", "info": {"title": "kcp", "version": "embedded"}, "paths": {}});
    for definition in served {
        let (group, plural) = definition.resource.parts();
        for version in definition.served().map(|v| &v.name) {
            let prefix = if group.is_empty() {
                format!("api/{version}")
            } else {
                format!("apis/{group}/{version}")
            };
            if path.is_empty() {
                document.set(
                    &["paths", &prefix, "serverRelativeURL"],
                    format!("/openapi/v3/{prefix}"),
                );
            } else if path == prefix {
                let operation = json!({
                    "x-kubernetes-group-version-kind": {"group": group, "version": version, "kind": definition.kind},
                    "parameters": [{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}],
                });
                document.set(
                    &["paths", &format!("/{prefix}/{plural}/{{name}}"), "patch"],
                    operation,
                );
            }
        }
    }
    document
}
