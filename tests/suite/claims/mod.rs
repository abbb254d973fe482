//! The permission-claim reconciler.

mod admission;
mod embedded;
mod lifecycle;
mod scenarios;

use kcp_kube::claims::{Claims, LABEL_PREFIX};
use serde_json::Value;
use std::collections::BTreeMap;
use tokio_util::task::AbortOnDropHandle;

/// Repairs until the handle is dropped, which stops it abruptly.
fn repair(claims: &Claims) -> AbortOnDropHandle<kcp_kube::Result<()>> {
    AbortOnDropHandle::new(tokio::spawn(claims.run()))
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
