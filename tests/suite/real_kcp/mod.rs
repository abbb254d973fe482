//! `RealKcp`, and the helpers that make a scenario run on it.

mod choice;

use crate::support::{JSON, Space, World, elements, eventually, kcp_scenarios};
use kcp_kube::testing::{Claim, Crd, ExportSpec, RealKcp};
use serde_json::json;

kcp_scenarios!(a_provider_reaches_its_consumers_and_nothing_else);

async fn a_provider_reaches_its_consumers_and_nothing_else(world: World) {
    let (home, consumer) = tokio::join!(world.new_workspace(), world.new_workspace_on(1));
    let spec = ExportSpec::new("widgets").resource(Crd::new(world.group(), "widgets", "Widget"));
    let export = home.export(spec.claim(Claim::new("", "configmaps"))).await;
    consumer.bind(&export).await;
    assert_eq!(export.urls().await, [export.url(&consumer)]);

    let version = format!("{}/v1", world.group());
    let widget = json!({"apiVersion": version, "kind": "Widget", "metadata": {"name": "a"}});
    let widgets = format!("/apis/{version}/namespaces/default/widgets");
    consumer.create(&widgets, widget).await;

    let provider = Space::new(world.provider_config(&home).await);
    let all = format!("/clusters/*/apis/{version}/widgets");
    let through = provider.at(&export.url(&consumer));
    let list = eventually("the provider's rights on that shard", async || {
        let reply = through.read(&all, JSON).await;
        (reply.status == 200).then(|| reply.json())
    });
    assert_eq!(elements(&list.await["items"]).len(), 1);
    let direct = provider.at(&consumer.url()).read(&widgets, JSON).await;
    assert_eq!(direct.status, 403, "{}", direct.body);

    consumer.unbind(&export).await;
    world.delete_workspace(&consumer).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn data_and_credentials_outlive_a_kill_of_each_shard() {
    let Some(world) = World::private_kcp(2).await else {
        return;
    };
    let kcp = world.real_kcp().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("admin.kubeconfig");
    kcp.write_kubeconfig(&file).unwrap();
    let attached = RealKcp::attach(&file).await.unwrap();
    let names: Vec<_> = attached.shards().iter().map(|s| s.name()).collect();
    assert_eq!(names, ["root", "shard-1"]);
    assert!(attached.root_shard().kill().is_err());

    let namespace = format!("/api/v1/namespaces/{}", world.namespace());
    let mut spaces = Vec::new();
    for (index, shard) in kcp.shards().iter().enumerate() {
        let space = world.new_workspace_on(index).await;
        assert!(space.url().starts_with(&shard.url()));
        let before = space.get(&namespace).await.unwrap();
        shard.kill().unwrap();
        assert!(
            space
                .try_send("GET", "/api", &[], String::new())
                .await
                .is_err()
        );
        shard.restart().await.unwrap();
        spaces.push((space, before));
    }
    for (space, before) in &spaces {
        let front = Space::within(&attached.workspace_admin_config(), space.path());
        let after = eventually("the front proxy to find the workspace", async || {
            let reply = front.read(&namespace, JSON).await;
            (reply.status == 200).then(|| reply.json())
        });
        assert_eq!(after.await["metadata"]["uid"], before["metadata"]["uid"]);
    }

    let address = kcp.root_shard().url().replace("https://", "");
    drop(world);
    assert!(std::net::TcpStream::connect(address).is_err());
}
