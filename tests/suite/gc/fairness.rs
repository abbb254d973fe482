//! Requests that hang do not hold up other workspaces.

use crate::gc::fixture::{Running, dangling};
use crate::support::eventually;
use kcp_kube::{
    Client, Source,
    gc::Collector,
    testing::{Fault, Kcp, Verb, Workspace},
};
use serde_json::json;
use std::time::Duration;

/// Work for both of the collector's queues.
fn litter(workspace: &Workspace, garbage: usize) {
    let create = |metadata| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        workspace.create(map).unwrap();
    };
    for index in 0..garbage {
        create(json!({"name": format!("garbage{index}"), "ownerReferences": [dangling()]}));
    }
    create(json!({"name": "waiting", "finalizers": ["orphan"]}));
    workspace.delete("configmaps", "default/waiting").unwrap();
}

/// No request ends by itself within the test's deadline.
async fn others_are_served(workspaces: usize, garbage: usize) {
    let kcp = Kcp::start_strict().await.unwrap();
    kcp.set_garbage_collection(false);
    let shard = kcp.add_shard("second").await.unwrap();
    let hang = Fault::hang().on_verbs([Verb::Delete, Verb::Patch]);
    let hang = kcp.inject(hang.on_shard("second"));
    for index in 0..workspaces {
        litter(
            &shard.create_workspace(&format!("w{index}")).unwrap(),
            garbage,
        );
    }
    let client = Client::builder().endpoint_config(shard.config());
    let client = client
        .timeout(Duration::from_secs(600))
        .config(kcp.config());
    let client = client.unwrap().with_source(Source::shards()).unwrap();
    let _gc = Running::new(Collector::new(&client));
    let stuck = 16 + workspaces.min(16);
    eventually("requests to hang", async || {
        (hang.fired() >= stuck).then_some(())
    })
    .await;

    let healthy = kcp.create_workspace("healthy").unwrap();
    litter(&healthy, 1);
    for key in ["default/garbage0", "default/waiting"] {
        eventually(key, async || healthy.get("configmaps", key).err()).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_workspace_hangs() {
    others_are_served(1, 300).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_shard_hangs() {
    others_are_served(40, 20).await;
}
