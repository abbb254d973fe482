//! Converting an object between the versions of its resource.

use serde_json::Value;

use super::schema;
use crate::testing::json::Json;
use crate::testing::state::definition::Definition;

/// Conversion strategy `None`: the apiVersion changes, and what the target's schema lacks is pruned.
pub(super) fn convert(mut object: Value, definition: &Definition, version: &str) -> Value {
    if definition.is_builtin() {
        return object;
    }
    object.set(&["apiVersion"], definition.api_version(version));
    if let Some(version) = definition.version(version) {
        schema::prune(&mut object, &version.schema, "", &mut Vec::new());
    }
    object
}
