//! Requests that hang do not hold up other workspaces.

use crate::gc::fixture::{Running, Stage, dangling, on_all};
use crate::support::eventually;
use kcp_kube::{
    Client, Source,
    gc::Collector,
    testing::{Fault, Kcp, Verb, Workspace},
};
use serde_json::json;
use std::time::Duration;

on_all!(writes_hang_and_then_their_whole_shard);

async fn writes_hang_and_then_their_whole_shard(stage: Stage) {
    let (healthy, stuck, tap) = (&stage.one, &stage.two, stage.world.tap());
    let mut litter = vec![stuck.map("waiting", &[]).await];
    litter[0].delete("Orphan").await;
    for index in 0..20 {
        litter.push(stuck.map(&format!("garbage{index}"), &[dangling()]).await);
    }
    let cluster = stuck.space.cluster().to_owned();
    tap.inject(move |it| (it.method != "GET" && it.path.contains(&cluster)).then(Fault::hang));
    let patient = stage.client(Client::builder().timeout(Duration::from_secs(600)));
    let gc = Running::new(Collector::new(&patient));
    eventually("both queues to hang", async || {
        let mut hung = tap.requests();
        hung.retain(|it| it.method != "GET" && it.status == 0);
        (hung.len() > 16).then_some(())
    })
    .await;

    let cluster = stuck.space.cluster().to_owned();
    tap.inject(move |it| (it.shard == 1 || it.path.contains(&cluster)).then(Fault::hang));
    tap.cut_watches();
    let waiting = healthy.map("waiting", &[]).await;
    waiting.delete("Orphan").await;
    waiting.goes().await;
    healthy.barrier().await;

    drop(gc);
    tap.heal();
    let _gc = stage.start();
    for thing in &litter {
        thing.goes().await;
    }
}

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
