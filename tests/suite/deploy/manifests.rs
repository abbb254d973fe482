//! Reading and applying the manifests.

use crate::support::*;
use serde_json::{Value, json};

/// The documents of a file under `deploy/`.
pub(super) fn read(file: &str) -> Vec<Value> {
    let path = format!("{}/deploy/{file}", env!("CARGO_MANIFEST_DIR"));
    serde_saphyr::from_multiple(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// Applies each document with `query`, and fails on a refusal or a warning.
pub(super) async fn apply(space: &Space, file: &str, query: &str) {
    for object in read(file) {
        let (version, metadata) = (text(&object["apiVersion"]), &object["metadata"]);
        let root = if version.contains('/') { "apis" } else { "api" };
        let namespace = metadata["namespace"].as_str();
        let path = format!(
            "/{root}/{version}{}/{}s/{}?fieldManager=test&fieldValidation=Strict{query}",
            namespace.map_or(String::new(), |it| format!("/namespaces/{it}")),
            text(&object["kind"]).to_lowercase(),
            text(&metadata["name"]),
        );
        let reply = space.raw("PATCH", &path, APPLY, &object).await;
        reply.ok();
        assert_eq!(reply.header("warning"), "", "{path}");
    }
}

/// `space` as one of its service accounts sees it, once that may read `allowed`.
pub(super) async fn as_account(space: &Space, namespace: &str, name: &str, allowed: &str) -> Space {
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
    let reply = space.create(&path, json!({"spec": {}})).await;
    let mut config = space.config();
    config.auth_info = Default::default();
    config.auth_info.token = Some(text(&reply["status"]["token"]).into());
    let account = Space::new(config);
    let may_read =
        async || matches!(account.read(allowed, JSON).await.status, 200 | 404).then_some(());
    eventually("the account's rights", may_read).await;
    account
}
