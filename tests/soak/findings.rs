//! Runs of faults that are too rare for a short soak.

use kcp_kube::testing::{Fault, Kcp, Verb};
use kcp_kube::{Client, Outcome};
use serde_json::json;

#[tokio::test(start_paused = true)]
async fn a_refusal_that_an_outage_leaves_unexplained_can_be_retried() {
    let kcp = Kcp::start_strict().await.unwrap();
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    kcp.root().create(map.clone()).unwrap();
    let client = Client::from_kube_client(kcp.kube_client()).unwrap();
    let root = client.workspace("root").unwrap();
    let seen = root
        .get("configmaps", Some("default"), "a")
        .await
        .unwrap()
        .found()
        .unwrap();
    kcp.root().delete("configmaps", "a").unwrap();
    kcp.root().create(map).unwrap();

    let outage = kcp.inject(Fault::status(503).on_verb(Verb::Get));
    let edit = || client.edit_metadata(&seen).label("a", "b");
    assert!(edit().await.unwrap_err().is_retryable());
    outage.clear();
    assert_eq!(edit().await.unwrap().outcome(), Outcome::Replaced);
}
