use kcp_kube::testing::{ExportSpec, Kcp};
use serde_json::Value;

use crate::embedded::raw::*;

#[tokio::test]
async fn a_shard_is_added_killed_revived_and_removed() {
    let kcp = Kcp::start().await.unwrap();
    let export = kcp
        .root()
        .export(ExportSpec::new("e").resource(crd()))
        .unwrap();
    let shard = kcp.add_shard("second").await.unwrap();
    assert!(kcp.add_shard("second").await.is_err());
    let anonymous = Raw::over_tcp(shard.config());
    shard.require_token("secret");
    anonymous.get("/clusters/*/api").await.expect(401);
    assert_eq!(
        kcp.root().get("shards.core.kcp.io", "second").unwrap()["spec"]["baseURL"],
        shard.url()
    );

    let far = shard.create_workspace("far").unwrap();
    far.bind(&export).unwrap();
    far.create(widget("a")).unwrap();
    assert_eq!(export.urls(), [export.url(&shard)]);
    let (proxy, path) = (
        Raw::over_tcp(kcp.front_proxy_config()),
        format!("/clusters/root:far{WIDGETS}"),
    );
    assert_eq!(proxy.get(&path).await.names(), ["a"]);
    proxy.get("/clusters/*/api/v1/secrets").await.expect(403);
    proxy.get("/clusters/root:nowhere/api").await.expect(403);
    assert_eq!(
        Raw(kcp.kube_client()).get(&path).await.expect(429),
        "Not found on this shard"
    );

    for raw in [Raw::over_tcp(shard.config()), Raw(shard.kube_client())] {
        let mut events = raw.watch(ALL_WIDGETS, "").await;
        events.expect(&["ADDED a"]).await;
        shard.kill();
        events.expect(&["cut"]).await;
        assert!(raw.try_send("GET", &path, "", Value::Null).await.is_err());
        proxy.get(&path).await.expect(502);
        assert_eq!(export.urls().len(), 1);
        shard.revive();
        assert_eq!(raw.get(&path).await.names(), ["a"]);
    }
    shard.remove().unwrap();
    assert!(
        export.urls().is_empty()
            && far.list("secrets").is_err()
            && shard.create_workspace("late").is_err()
    );
    assert_eq!(kcp.root().list("shards.core.kcp.io").unwrap().len(), 1);
    assert!(kcp.root_shard().remove().is_err());
}

#[tokio::test]
async fn consumers_and_providers_move_between_shards() {
    let kcp = Kcp::start().await.unwrap();
    let (first, second) = (kcp.root_shard(), kcp.add_shard("second").await.unwrap());
    let export = kcp
        .create_workspace("provider")
        .unwrap()
        .export(ExportSpec::new("e").resource(crd()))
        .unwrap();
    let consumer = kcp.create_workspace("consumer").unwrap();
    consumer.bind(&export).unwrap();
    let created = consumer.create(widget("a")).unwrap();
    let mut events = Raw::over_tcp(export.config(&first))
        .watch(ALL_WIDGETS, "")
        .await;
    second.adopt(&consumer).unwrap();
    events.expect(&["ADDED a", "DELETED a", "end"]).await;
    second.adopt(export.workspace()).unwrap();
    assert_eq!(export.urls(), [export.url(&second)]);
    let moved = Raw::over_tcp(export.config(&second))
        .get(ALL_WIDGETS)
        .await
        .expect(200);
    assert_eq!(
        moved["items"][0]["metadata"]["uid"],
        created["metadata"]["uid"]
    );
    assert!(consumer.url().starts_with(&second.url()) && second.adopt(&consumer).is_err());
}

#[tokio::test]
async fn a_deleted_workspace_takes_its_children_and_frees_its_path() {
    let (kcp, team, _) = setup(&["a"]).await;
    let (child, neighbour) = (
        team.create_workspace("child").unwrap(),
        kcp.create_workspace("team2").unwrap(),
    );
    let mut events = Raw(kcp.kube_client()).watch(ALL_WIDGETS, "").await;
    kcp.delete_workspace(&team).unwrap();
    events.expect(&["ADDED a", "DELETED a", "end"]).await;
    assert!(child.list("secrets").is_err() && neighbour.list("secrets").is_ok());
    assert_ne!(
        kcp.create_workspace("team").unwrap().cluster(),
        team.cluster()
    );
}
