//! Which objects and clusters an informer keeps.

use kcp_kube::testing::{Fault, Verb};
use kcp_kube::{ClusterFilter, ErrorKind, Source};
use serde_json::json;

use crate::informers::kit::*;
use crate::support::{World, scenarios};

scenarios!(filters_hold_across_workspaces_and_within_one);

async fn filters_hold_across_workspaces_and_within_one(world: World) {
    let client = kcp_kube::Client::from_config(world.config()).unwrap();
    let (own, label) = (world.namespace(), world.label());
    let path = |namespace: &str| format!("/api/v1/namespaces/{namespace}/configmaps");
    let create = async |workspace, namespace, name: &str| {
        let metadata = json!({"name": name, "labels": world.labels()});
        world
            .workspace(workspace)
            .create(&path(namespace), json!({"metadata": metadata}))
            .await
    };
    create(0, own, "a").await;
    create(0, "default", own).await;
    let single = client
        .with_source(Source::workspace(world.workspace(0).cluster()))
        .unwrap();
    let maps = |client: &kcp_kube::Client| client.informer("configmaps").labels(label.as_str());
    let informers = [
        maps(&client),
        maps(&client).namespace(own),
        maps(&client).fields(&format!("metadata.namespace={own},metadata.name!=a")),
        maps(&client).name("a"),
        maps(&single).namespace(own),
        maps(&single).name(own),
    ];
    let informers = informers.map(|builder| builder.start().unwrap());
    let cluster_scoped = client.informer("namespaces").name(own).start().unwrap();
    for informer in informers.iter().chain([&cluster_scoped]) {
        informer.synced().await.unwrap();
    }
    assert_eq!(names(cluster_scoped.store().list()), [own, own]);

    create(1, own, "a").await;
    create(1, own, "b").await;
    let expect = async |expected: [&[&str]; 6]| {
        let held = || {
            informers
                .each_ref()
                .map(|informer| names(informer.store().list()))
        };
        until("the filtered names", || held() == expected).await;
    };
    expect([
        &["a", "a", "b", own],
        &["a", "a", "b"],
        &["b"],
        &["a", "a"],
        &["a"],
        &[own],
    ])
    .await;
    let unlabel = json!({"metadata": {"labels": null}});
    world
        .workspace(0)
        .merge(&format!("{}/a", path(own)), unlabel)
        .await;
    expect([&["a", "b", own], &["a", "b"], &["b"], &["a"], &[], &[own]]).await;

    for request in world
        .requests()
        .iter()
        .filter(|r| r.path.starts_with("/clusters/*"))
    {
        let is_narrowed =
            request.path.contains("/namespaces/") || request.query.contains("fieldSelector");
        assert!(
            !is_narrowed,
            "kcp would answer this with nothing: {request:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn bad_filters_are_refused_by_the_client_or_shown_as_the_server_refuses_them() {
    let rig = Rig::start().await;
    let informer = || rig.client().informer(WIDGETS);
    for bad in [
        informer().labels("a in"),
        informer().namespace("../x"),
        informer().fields("a"),
    ] {
        assert_eq!(bad.start().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let unknown_field = informer().fields("spec.nothing=1").start().unwrap();
    assert_eq!(
        unknown_field.synced().await.unwrap_err().kind(),
        ErrorKind::Rejected
    );
}

#[tokio::test(start_paused = true)]
async fn a_cluster_filter_evicts_at_once_and_relists_only_for_what_it_dropped() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let only = |cluster: &str| {
        let cluster = cluster.to_owned();
        move |other: &kcp_kube::ClusterName| other.as_str() == cluster
    };
    let filter = ClusterFilter::new(only(rig.one.cluster()));
    let (informer, mut replay) = rig
        .follow(&rig.client().with_cluster_filter(filter.clone()))
        .await;

    filter.set(|_| true);
    tokio::time::sleep(seconds(1)).await;
    add(&rig.two, "b");
    rig.converge(&informer).await;
    filter.set(only(rig.two.cluster()));
    touch(&rig.one, "a");
    converged(&informer, truth([&rig.two], WIDGETS)).await;
    assert_eq!(rig.lists(), 0);
    replay.drain();

    filter.set(|_| true);
    rig.converge(&informer).await;
    assert_eq!(
        (replay.drain(), rig.lists()),
        (vec!["added a".to_owned()], 1)
    );

    let outage = rig
        .kcp
        .inject(Fault::status(503).on_verbs([Verb::List, Verb::Watch]));
    rig.kcp.cut_watches();
    until("a failure", || informer.status().state().error().is_some()).await;
    filter.set(|_| false);
    within(seconds(1), "eviction during an outage", || {
        informer.store().is_empty()
    })
    .await;
    filter.set(|_| true);
    outage.clear();
    rig.converge(&informer).await;
}

#[tokio::test(start_paused = true)]
async fn a_panicking_cluster_filter_shows_as_failing() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let filter = ClusterFilter::new(|_| panic!("this panic is the test's own"));
    let informer = rig
        .client()
        .with_cluster_filter(filter)
        .informer(WIDGETS)
        .start()
        .unwrap();
    assert_eq!(
        informer.synced().await.unwrap_err().kind(),
        ErrorKind::Callback
    );
}
