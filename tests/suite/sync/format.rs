//! Copies that the first release made, in format 1.

use crate::support::*;
use crate::sync::{
    provider::*,
    rig::{hashed, start, uid},
};
use serde_json::{Value, json};

kcp_scenarios!(format_1_is_taken_over_in_place);

/// Writes a consumer's namespace and copy with exactly the marks of the first release.
async fn released_copy(provider: &Provider, index: usize, source: &Value) -> Value {
    let (cluster, name) = (
        provider.tenants[index].cluster(),
        text(&source["metadata"]["name"]),
    );
    let (target, namespace) = (
        Space::new(provider.target.root().config()),
        hashed(&format!("id/{cluster}/default")),
    );
    let labels = json!({"kcp-kube.io/syncer": "id"});
    let mut annotations =
        json!({"kcp-kube.io/source-cluster": cluster, "kcp-kube.io/source-namespace": "default"});
    let metadata = json!({"name": namespace, "labels": labels, "annotations": annotations});
    let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    target
        .create("/api/v1/namespaces?fieldManager=kcp-kube-sync-id", body)
        .await;

    annotations["kcp-kube.io/source-name"] = name.into();
    annotations["kcp-kube.io/source-uid"] = uid(source).into();
    let mut body = json!({
        "apiVersion": "example.io/v1", "kind": "Widget", "spec": source["spec"],
        "metadata": {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations},
    });
    body.sort_all_objects();
    body["metadata"]["annotations"]["kcp-kube.io/digest"] = hashed(&body.to_string())[4..].into();
    let path = format!(
        "/apis/example.io/v1/namespaces/{namespace}/widgets/{name}?fieldManager=kcp-kube-sync-id"
    );
    target.raw("PATCH", &path, APPLY, &body).await.ok();
    provider.downstream(WIDGETS, index, name).unwrap()
}

async fn format_1_is_taken_over_in_place(world: World) {
    let provider = Provider::start(world).await;
    let (tenant, held) = (
        &provider.tenants[0],
        json!({"metadata": {"finalizers": ["kcp-kube.io/sync-id"]}}),
    );
    let source = tenant.patch(WIDGETS, "a", held).await;
    let before = released_copy(&provider, 0, &source).await;
    let mut unknown = widget("unknown");
    unknown["metadata"]["uid"] = "of-another-identity".into();
    let orphan = released_copy(&provider, 1, &unknown).await;

    let running = start(provider.syncer());
    let after = provider
        .until(WIDGETS, 0, "a", |it| {
            it["metadata"]["annotations"]["kcp-kube.io/format"] == "2"
        })
        .await;
    let mut expected = before["metadata"]["annotations"].clone();
    expected["kcp-kube.io/format"] = "2".into();
    expected["kcp-kube.io/source-endpoint"] = provider.export.url(tenant).into();
    expected["kcp-kube.io/source-export"] =
        format!("{}/widgets", provider.export.workspace().cluster()).into();
    expected["kcp-kube.io/source-identity"] = provider.export.identity().into();
    expected["kcp-kube.io/source-path"] = tenant.path().into();
    expected["kcp-kube.io/digest"] = after["metadata"]["annotations"]["kcp-kube.io/digest"].clone();
    assert_eq!(after["metadata"]["annotations"], expected);
    let labels =
        json!({"kcp-kube.io/syncer": "id", "kcp-kube.io/source-cluster": tenant.cluster()});
    assert_eq!(after["metadata"]["labels"], labels);
    for field in ["uid", "generation"] {
        assert_eq!(after["metadata"][field], before["metadata"][field]);
    }
    assert_eq!(tenant.object(WIDGETS, "a").await, Some(source));

    // It does not say where it came from, so nothing proves that its source is gone.
    running.problem("unknown", "format 1").await;
    assert_eq!(provider.downstream(WIDGETS, 1, "unknown"), Some(orphan));
    tenant.remove(WIDGETS, "a").await;
    provider.until(WIDGETS, 0, "a", Value::is_null).await;
}
