//! What a syncer may delete or overwrite, and what it may not.

use crate::support::*;
use crate::sync::rig::*;
use kcp_kube::ErrorKind;
use serde_json::json;
use std::time::Duration;

scenarios!(
    foreign_objects_stay_as_they_are,
    a_foreign_namespace_gets_no_copies,
    empty_namespaces_go_and_come_back,
    only_a_live_read_condemns_a_copy,
);

async fn foreign_objects_stay_as_they_are(world: World) {
    let rig = Rig::new(world).await;
    let running = start(rig.syncer());
    let first = rig.synced(0, "first", json!({})).await;
    let (marks, path) = (&first["metadata"], rig.copy(0, "a"));
    let clone =
        json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}});
    let clone = create(&rig.target, &rig.copy(0, "clone"), clone).await;

    // The read finds nothing, and somebody else gets there before the syncer's write.
    let (arrived, mut has_arrived) = tokio::sync::mpsc::unbounded_channel();
    let (resume, is_resumed) = std::sync::mpsc::channel::<()>();
    rig.tap.inject(move |request| {
        if request.method != "GET" && arrived.send(()).is_ok() {
            tokio::task::block_in_place(|| is_resumed.recv().ok());
        }
        None
    });
    create(
        rig.upstream(0),
        &rig.source("a"),
        json!({"spec": {"size": 1}}),
    )
    .await;
    has_arrived.recv().await;
    let foreign = create(&rig.target, &path, json!({"spec": {"size": 9}})).await;
    drop(resume);
    assert_eq!(
        running.problem("a", "not this syncer's own").await.kind(),
        ErrorKind::AlreadyExists
    );

    for name in ["a", "first"] {
        rig.upstream(0).delete(&rig.source(name)).await;
        gone(rig.upstream(0), &rig.source(name)).await;
    }
    rig.settle().await;
    assert_eq!(rig.copies().await, [foreign, clone]);
}

async fn a_foreign_namespace_gets_no_copies(world: World) {
    let rig = Rig::new(world).await;
    rig.target
        .create_namespace(&rig.downstream_namespace(0))
        .await;
    let running = start(rig.syncer().grace_period(Duration::ZERO));
    create(rig.upstream(0), &rig.source("a"), json!({})).await;
    running.problem("a", "not this syncer's own").await;
    rig.upstream(0).delete(&rig.source("a")).await;
    gone(rig.upstream(0), &rig.source("a")).await;
    rig.settle().await;
    assert!(
        rig.tap
            .requests()
            .iter()
            .all(|request| request.method == "GET")
    );
}

async fn empty_namespaces_go_and_come_back(world: World) {
    let rig = Rig::new(world).await;
    let (mut running, source) = (start(rig.syncer()), rig.source("a"));
    let namespace = |index| format!("/api/v1/namespaces/{}", rig.downstream_namespace(index));
    for index in 0..2 {
        rig.synced(index, "a", json!({})).await;
        rig.upstream(index).delete(&source).await;
        gone(rig.upstream(index), &source).await;
    }
    let foreign = rig.secret(1, "foreign").1;
    create(&rig.target, &foreign, json!({})).await;
    drop(running);
    running = start(rig.syncer().grace_period(Duration::from_secs(1)));
    gone(&rig.target, &namespace(0)).await;
    rig.answered(&format!("{}/secrets", namespace(1)), 200)
        .await;

    create(rig.upstream(0), &source, json!({})).await;
    present(&rig.target, &rig.copy(0, "a")).await;
    assert!(present(&rig.target, &namespace(1)).await["metadata"]["deletionTimestamp"].is_null());
    rig.target.delete(&foreign).await;
    gone(&rig.target, &namespace(1)).await;
    drop(running);
}

async fn only_a_live_read_condemns_a_copy(world: World) {
    let rig = Rig::new(world).await;
    let running = start(rig.syncer());
    let old = rig.synced(0, "again", json!({"size": 1})).await;
    let status = json!({"status": {"phase": "Old"}});
    rig.target
        .merge(&format!("{}/status", rig.copy(0, "again")), status)
        .await;
    rig.synced(1, "vanishes", json!({})).await;
    drop(running);

    force_delete(rig.upstream(0), &rig.source("again")).await;
    force_delete(rig.upstream(1), &rig.source("vanishes")).await;
    // As restored from a backup, with the finalizer.
    let metadata = json!({"finalizers": [format!("kcp-kube.io/sync-{}", rig.id())]});
    create(
        rig.upstream(0),
        &rig.source("again"),
        json!({"metadata": metadata, "spec": {"size": 2}}),
    )
    .await;

    for code in [403, 404, 500] {
        rig.world.tap().inject(move |it| {
            it.path
                .ends_with("/vanishes")
                .then_some(Fault::status(code))
        });
        rig.world.clear_requests();
        let _running = start(rig.syncer().grace_period(Duration::ZERO));
        eventually("the read to be tried again", async || {
            let reads = rig
                .world
                .requests()
                .into_iter()
                .filter(|it| it.status == code && it.path.ends_with("/vanishes"));
            (reads.count() >= 5).then_some(())
        })
        .await;
        assert!(
            rig.target.get(&rig.copy(1, "vanishes")).await.is_some(),
            "{code}"
        );
    }
    rig.world.tap().heal();
    let running = start(rig.syncer());
    gone(&rig.target, &rig.copy(1, "vanishes")).await;
    let new = until(&rig.target, &rig.copy(0, "again"), |it| {
        it["spec"]["size"] == 2
    })
    .await;
    assert_ne!(uid(&new), uid(&old));
    rig.synced(1, "loses-its-crd", json!({})).await;
    assert!(present(rig.upstream(0), &rig.source("again")).await["status"].is_null());

    drop(running);
    force_delete(rig.upstream(1), &rig.source("loses-its-crd")).await;
    rig.upstream(1).uninstall(&rig.world.widgets()).await;
    let _running = start(rig.syncer());
    gone(&rig.target, &rig.copy(1, "loses-its-crd")).await;
}
