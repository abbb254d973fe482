//! An export's identity: the hash of a Secret, which outlives the export.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::testing::api::collection::Collection;
use crate::testing::api::write::Write;
use crate::testing::json::{Json, hex, new_uid};
use crate::testing::state::builtin::{NAMESPACES, SECRETS};
use crate::testing::state::store::Stored;
use crate::testing::state::world::{ShardId, World};

const NAMESPACE: &str = "kcp-system";

/// `None` if the export names a Secret that is not there. One that names none gets its own.
pub(super) fn hash(world: &mut World, shard: ShardId, export: &Stored) -> Option<String> {
    let collection = |resource| Collection::builtin(shard, &export.key.cluster, resource);
    let reference = &export.value["spec"]["identity"]["secretRef"];
    let secrets =
        collection(SECRETS).in_namespace(reference["namespace"].as_str().unwrap_or(NAMESPACE));
    let name = reference["name"].as_str().unwrap_or(&export.key.name);
    if reference.is_null() {
        // Either may be there already.
        let namespace = json!({"metadata": {"name": NAMESPACE}});
        let _ = Write::new(world, &collection(NAMESPACES)).create(namespace);
        let secret = json!({"metadata": {"name": name}, "stringData": {"key": new_uid()}});
        let _ = Write::new(world, &secrets).create(secret);
    }
    let secret = secrets.find(world, name)?;
    let key = STANDARD.decode(secret.value["data"]["key"].text()).ok()?;
    Some(hex(&Sha256::digest(key)))
}
