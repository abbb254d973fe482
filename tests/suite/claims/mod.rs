//! The permission-claim reconciler.

mod admission;
mod embedded;
mod lifecycle;
mod scenarios;

use crate::support::{MERGE_PATCH, Space, eventually_ok};
use kcp_kube::claims::{Claims, LABEL_PREFIX};
use serde_json::Value;
use std::collections::BTreeMap;
use tokio_util::task::AbortOnDropHandle;

/// Repairs until the handle is dropped, which stops it abruptly.
fn repair(claims: &Claims) -> AbortOnDropHandle<kcp_kube::Result<()>> {
    AbortOnDropHandle::new(tokio::spawn(claims.run()))
}

/// Sends a merge patch just after a change of claims. kcp answers 403 if it learns of that change
/// between setting and checking claim labels.
async fn merge_admitted(space: &Space, path: &str, patch: Value) {
    eventually_ok(async || {
        let reply = space.raw("PATCH", path, MERGE_PATCH, &patch).await;
        if reply.status == 403 {
            return Err(format!("{path} to be admitted: {}", reply.body));
        }
        Ok(reply.ok())
    })
    .await;
}

fn claim_labels(object: &Value) -> BTreeMap<String, String> {
    let labels = object["metadata"]["labels"]
        .as_object()
        .into_iter()
        .flatten();
    let labels = labels.filter(|(key, _)| key.starts_with(LABEL_PREFIX));
    labels
        .map(|(key, value)| (key.clone(), crate::support::text(value).to_owned()))
        .collect()
}
