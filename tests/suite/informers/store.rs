//! Lookups, indexes and full objects.

use kcp_kube::{ClusterName, ErrorKind, Key, Source};
use serde::Deserialize;
use serde_json::json;

use crate::informers::kit::*;
use crate::informers::replay::Replay;

#[tokio::test(start_paused = true)]
async fn lookups_stay_within_their_cluster_and_follow_changes() {
    let rig = Rig::start().await;
    // The children name an owner in another namespace, which makes them garbage.
    rig.kcp.set_garbage_collection(false);
    let owner = add(&rig.one, "a");
    let uid = owner["metadata"]["uid"].as_str().unwrap();
    add(&rig.two, "a");
    for workspace in [&rig.one, &rig.two] {
        workspace.create_namespace("other").unwrap();
        let mut child = widget("child");
        child["metadata"] = json!({
            "name": "child", "namespace": "other", "labels": {"tier": "low"},
            "ownerReferences": [{"apiVersion": "example.io/v1", "kind": "Widget", "name": "a", "uid": uid}],
        });
        workspace.create(child).unwrap();
    }
    let (informer, _) = rig.follow(&rig.client()).await;
    let store = informer.store();
    let [one, two]: [ClusterName; 2] = [&rig.one, &rig.two].map(|w| w.cluster().parse().unwrap());
    let key = |resource: &str| Key::new(&resource.parse().unwrap(), &one, Some("default"), "a");

    assert_eq!((store.len(), store.clusters().len()), (4, 2));
    assert_eq!(store.get(&key("widgets.v9.example.io")).unwrap().uid(), uid);
    assert!(store.get(&key("configmaps")).is_none());
    assert_ne!(store.find(&two, Some("default"), "a").unwrap().uid(), uid);
    assert_eq!(names(store.in_cluster(&one)), ["a", "child"]);
    assert_eq!(names(store.in_namespace(&one, "other")), ["child"]);
    assert_eq!(store.by_uid(&one, uid).unwrap().name(), "a");
    assert!(store.by_uid(&two, uid).is_none());
    assert_eq!(names(store.owned_by(&one, uid)), ["child"]);
    assert_eq!(
        names(store.select(&"tier in (low)".parse().unwrap())),
        ["child", "child"]
    );
    let by_tier = store.index(|widget| widget.label("tier").map(String::from));
    assert_eq!(by_tier.get("low").len(), 2);

    let edit = json!({"metadata": {"ownerReferences": null, "labels": {"tier": "high"}}});
    rig.one.patch(WIDGETS, "other/child", edit).unwrap();
    rig.one.delete(WIDGETS, "a").unwrap();
    rig.kcp.delete_workspace(&rig.two).unwrap();
    rig.converge(&informer).await;
    assert!(store.owned_by(&one, uid).is_empty() && store.by_uid(&one, uid).is_none());
    assert_eq!(
        store.in_namespace(&one, "other")[0].label("tier"),
        Some("high")
    );
    assert_eq!(
        (by_tier.get("low").len(), by_tier.get("high").len()),
        (0, 1)
    );
    assert_eq!(store.clusters(), [one]);
}

#[tokio::test(start_paused = true)]
async fn a_panicking_index_loses_one_object_and_a_dropped_one_is_not_called() {
    let rig = Rig::start().await;
    let (informer, _) = rig.follow(&rig.client()).await;
    let (called, calls) = std::sync::mpsc::channel();
    let index = informer.store().index(move |widget| {
        called.send(()).unwrap();
        assert_ne!(widget.name(), "bad", "this panic is the test's own");
        ["all".to_owned()]
    });
    add(&rig.one, "bad");
    add(&rig.one, "good");
    rig.converge(&informer).await;
    assert_eq!(names(index.get("all")), ["good"]);

    drop(index);
    add(&rig.one, "later");
    rig.converge(&informer).await;
    assert_eq!(calls.try_iter().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_does_not_fit_the_type_is_reported_and_keeps_its_state() {
    #[derive(Deserialize)]
    struct Sized {
        size: u8,
    }
    let rig = Rig::start().await;
    let resize = |size| rig.one.patch(WIDGETS, "a", json!({"size": size})).unwrap();
    add(&rig.one, "a");
    resize(json!(1));
    let client = rig
        .client()
        .with_source(Source::workspace(rig.one.cluster()))
        .unwrap();
    let informer = client.informer(WIDGETS).full::<Sized>().start().unwrap();
    informer.synced().await.unwrap();
    let mut replay = Replay::new(informer.subscribe());

    resize(json!("hunter2"));
    until("a report", || informer.status().undecodable().count() == 1).await;
    let status = informer.status();
    let (key, error) = status.undecodable().next().unwrap();
    assert_eq!(
        (key.unwrap().name(), error.kind()),
        ("a", ErrorKind::Decode)
    );
    assert!(error.to_string().contains("size") && !error.to_string().contains("hunter2"));
    assert_eq!(informer.store().list()[0].size, 1);

    rig.one.delete(WIDGETS, "a").unwrap();
    rig.converge(&informer).await;
    assert_eq!(replay.drain(), ["added a", "synced", "deleted a"]);
    assert_eq!(informer.status().undecodable().count(), 0);
}
