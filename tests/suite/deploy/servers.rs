//! Whether a server takes the manifests, and the program their arguments.

use super::{manifests::apply, pod::Pod};
use crate::support::*;

kcp_scenarios!(gc_and_claims_get_ready_as_a_shards_admin);

#[tokio::test]
async fn a_kube_apiserver_accepts_every_manifest() {
    let Some(server) = Bare::shared().await else {
        return;
    };
    // Its labels make the server check each pod against the restricted standard.
    apply(&server, "cluster/namespace.yaml", "").await;
    for folder in ["cluster", "kcp"] {
        let files = std::fs::read_dir(format!("{}/deploy/{folder}", env!("CARGO_MANIFEST_DIR")));
        for file in files.unwrap() {
            let file = format!("{folder}/{}", file.unwrap().file_name().display());
            apply(&server, &file, "&dryRun=All").await;
        }
    }
}

/// On a kcp that tests share, only the Lease's holder may act, and so the test holds it.
async fn gc_and_claims_get_ready_as_a_shards_admin(world: World) {
    let (admin, root) = (Space::new(world.shard_config(0).await), world.root());
    for name in ["gc", "claims"] {
        let now = k8s_openapi::jiff::Timestamp::now()
            .strftime("%FT%T.000000Z")
            .to_string();
        let lease = serde_json::json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": format!("kcp-kube-{name}")},
            "spec": {"holderIdentity": "test", "leaseDurationSeconds": 3600, "renewTime": now},
        });
        root.add(lease).await;
        let log = Pod::start(name, &admin, None, "--all-shards").await.log();
        assert!(!log.contains("ERROR"), "{log}");
        root.remove("leases.coordination.k8s.io", &format!("kcp-kube-{name}"))
            .await;
    }
}
