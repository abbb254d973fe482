//! Restarts, slices that cannot be believed, and shards that refuse.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use kcp_kube::testing::{ExportSpec, Fault, Kcp};
use kcp_kube::{Client, ClusterEvent, Clusters, ErrorKind, Informer, Source};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::informers::endpoints::Service;
use crate::informers::kit::*;
use crate::informers::provider::{bound, by_path, client, create};
use crate::informers::replay::Replay;
use crate::support::{DEADLINE, World, eventually, kcp_scenarios};

kcp_scenarios!(
    a_slice_that_is_invalid_or_missing_keeps_its_urls,
    the_last_unbinding_is_believed
);

const SLICES: &str = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices";

/// A synced informer of one widget, and the one engaged cluster.
async fn follow(client: &Client, resource: &str) -> (Informer, Replay, Clusters) {
    let (informer, clusters) = (
        client.informer(resource).start().unwrap(),
        client.clusters().unwrap(),
    );
    until("the widget", || {
        informer.status().is_complete() && informer.store().len() == 1
    })
    .await;
    until("its cluster", || {
        clusters.is_fresh() && clusters.list().len() == 1
    })
    .await;
    let mut replay = Replay::new(informer.subscribe());
    replay.drain();
    (informer, replay, clusters)
}

async fn says(informer: &Informer, words: &str) {
    until(words, || {
        informer.status().state().to_string().contains(words)
    })
    .await;
}

async fn strict_service() -> Service {
    let kcp = Kcp::start_strict().await.unwrap();
    let provider = kcp.create_workspace("provider").unwrap();
    let export = provider
        .export(ExportSpec::new("widgets").resource(widgets()))
        .unwrap();
    Service { kcp, export }
}

#[tokio::test]
async fn objects_stay_while_kcp_starts() {
    let service = strict_service().await;
    let shard = service.kcp.root_shard();
    let consumer = service.consumer(&shard, "a");
    let mut config = service.kcp.config();
    config.cluster_url = format!("{}/clusters/root:provider", service.kcp.url())
        .parse()
        .unwrap();
    let client = client(config, Source::endpoint_slice("widgets"));
    let (informer, mut replay, clusters) = follow(&client, WIDGETS).await;

    shard.kill();
    until("stale objects", || informer.status().is_stale()).await;
    shard.restart();
    // Longer than it takes to ask twice whether the workspace is gone.
    sleep(seconds(4)).await;
    assert_eq!(replay.drain(), NOTHING);
    let status = informer.status();
    assert!(
        !status.is_complete() && !status.state().is_synced(),
        "{}",
        status.state()
    );
    assert!(clusters.list().len() == 1 && !clusters.is_fresh());

    shard.finish_startup();
    add(&consumer, "b");
    converged(&informer, truth([&consumer], WIDGETS)).await;
    assert_eq!(replay.drain(), ["added b"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn objects_stay_through_a_restart_of_kcp() {
    let Some(world) = World::private_kcp(1).await else {
        return;
    };
    let (export, consumer) = bound(&world).await;
    let client = by_path(&world, &export, "widgets").await;
    let (informer, mut replay, clusters) = follow(&client, &world.widgets()).await;
    let mut events = clusters.subscribe();
    assert!(matches!(
        events.next().await,
        Some(ClusterEvent::Engaged(_))
    ));

    let shard = world.real_kcp().unwrap().root_shard();
    shard.kill().unwrap();
    until("stale objects", || informer.status().is_stale()).await;
    let newcomer = client
        .informer(world.widgets().as_str())
        .labels("!absent")
        .start()
        .unwrap();
    let (restarted, synced) =
        tokio::join!(shard.restart(), timeout(2 * DEADLINE, newcomer.synced()));
    restarted.unwrap();
    synced.unwrap().unwrap();
    create(&world, &consumer, "Widget", "b").await;
    until("the next widget", || {
        informer.status().is_complete() && informer.store().len() == 2
    })
    .await;
    assert_eq!(replay.drain(), ["added b"]);
    assert!(events.next().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn the_backoff_is_paid_once_after_an_outage() {
    // What a server that is back may answer first.
    for first in [410, 403, 429, 500] {
        let rig = Rig::start().await;
        let (informer, _) = rig.follow(&rig.client()).await;
        let outage = rig.kcp.inject(Fault::disconnect());
        rig.kcp.cut_watches();
        sleep(seconds(120)).await;
        add(&rig.one, "a");
        rig.kcp.compact();
        let refusal = rig
            .kcp
            .inject(Fault::status(first).on_resource(WIDGETS).times(1));
        outage.clear();
        within(seconds(16), "the first answer", || refusal.fired() == 1).await;
        within(seconds(2), "the relist", || informer.store().len() == 1).await;
    }
}

#[tokio::test]
async fn a_refusal_while_kcp_starts_is_waited_out() {
    let service = strict_service().await;
    let shard = service.kcp.root_shard();
    service.consumer(&shard, "a");
    shard.restart();
    let client = service.provider(Source::virtual_workspace(&service.export.url(&shard)));
    let informer = client.informer(WIDGETS).start().unwrap();
    let status = informer.settled().await;
    let error = status.state().error().unwrap();
    assert!(
        error.status_code() == Some(403) && error.is_retryable(),
        "{error}"
    );
    assert!(informer.synced().now_or_never().is_none());
    shard.finish_startup();
    informer.synced().await.unwrap();
}

async fn a_slice_that_is_invalid_or_missing_keeps_its_urls(world: World) {
    let (export, consumer) = bound(&world).await;
    let home = export.workspace();
    let slice = json!({
        "apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIExportEndpointSlice",
        "metadata": {"name": "own"}, "spec": {"export": {"name": "widgets"}},
    });
    home.create(SLICES, slice).await;
    let client = by_path(&world, &export, "own").await;
    let (informer, mut replay, clusters) = follow(&client, &world.widgets()).await;

    let path = format!("{SLICES}/own");
    home.merge(&path, json!({"spec": {"partition": "missing"}}))
        .await;
    says(&informer, "False condition").await;
    create(&world, &consumer, "Widget", "b").await;
    until("the next widget", || informer.store().len() == 2).await;
    home.delete(&path).await;
    says(&informer, "does not exist").await;
    create(&world, &consumer, "Widget", "c").await;
    until("the next widget", || informer.store().len() == 3).await;
    assert_eq!(replay.drain(), ["added b", "added c"]);
    assert!(!informer.status().is_complete() && !clusters.is_fresh());
    assert_eq!(clusters.list().len(), 1);
}

async fn the_last_unbinding_is_believed(world: World) {
    let (export, consumer) = bound(&world).await;
    let client = by_path(&world, &export, "widgets").await;
    let (informer, mut replay, clusters) = follow(&client, &world.widgets()).await;
    consumer.unbind(&export).await;
    let name = consumer.cluster().parse().unwrap();
    eventually("the URL to go", async || {
        export.urls().await.is_empty().then_some(())
    })
    .await;
    says(&informer, "has no URLs").await;
    until("unbound", || clusters.is_unbound(&name)).await;
    assert_eq!(replay.drain().last().unwrap(), "deleted a");
}

#[tokio::test]
async fn an_unreadable_slice_keeps_its_urls() {
    for code in [403, 404, 503] {
        let service = strict_service().await;
        let consumer = service.consumer(&service.kcp.root_shard(), "a");
        let client = service.provider(Source::endpoint_slice("widgets"));
        let (informer, mut replay, clusters) = follow(&client, WIDGETS).await;
        let fault = Fault::status(code).on_resource("apiexportendpointslices");
        let unreadable = service.kcp.inject(fault);
        service.kcp.cut_watches();
        says(&informer, "apiexportendpointslices").await;
        until("several proofs", || unreadable.fired() > 20).await;
        add(&consumer, "b");
        until("the next widget", || informer.store().len() == 2).await;
        assert_eq!(replay.drain(), ["added b"]);
        assert!(!informer.status().is_complete() && clusters.list().len() == 1);
    }
}

#[tokio::test]
async fn a_withdrawn_url_is_followed_while_it_shows_a_binding() {
    let service = strict_service().await;
    let shard = service.kcp.root_shard();
    let consumer = service.consumer(&shard, "a");
    let client = service.provider(Source::endpoint_slice("widgets"));
    let (informer, mut replay, clusters) = follow(&client, WIDGETS).await;
    let withdrawn = || Vec::from_iter(informer.status().withdrawn().map(ToString::to_string));

    // Its first answer proves nothing.
    let fault = Fault::status(503)
        .on_path("/services/")
        .on_resource("apibindings");
    let failing = service.kcp.inject(fault);
    service.export.withdraw_urls();
    until("the withdrawal", || {
        withdrawn() == [service.export.url(&shard)]
    })
    .await;
    until("several questions", || failing.fired() > 4).await;
    failing.clear();
    service.kcp.clear_requests();
    let asked = || {
        service
            .kcp
            .requests()
            .iter()
            .filter(|it| it.path.ends_with("/apibindings"))
            .count()
    };
    until("two answers", || asked() >= 2).await;
    add(&consumer, "b");
    converged(&informer, truth([&consumer], WIDGETS)).await;
    assert_eq!(
        (replay.drain(), clusters.list().len()),
        (vec!["added b".into()], 1)
    );

    // A client that has never seen the URL knows nothing.
    let late = service
        .provider(Source::endpoint_slice("widgets"))
        .clusters()
        .unwrap();
    until("no URLs", || late.status().state().is_waiting()).await;
    sleep(Duration::from_millis(100)).await;
    assert!(!late.is_fresh() && !late.is_unbound(&consumer.cluster().parse().unwrap()));

    service.export.restore_urls();
    until("its return", || withdrawn().is_empty()).await;
    service.export.withdraw_urls();
    until("the withdrawal", || withdrawn().len() == 1).await;
    consumer.unbind(&service.export).unwrap();
    until("the URL to go", || {
        informer.status().endpoints().count() == 0
    })
    .await;
    assert_eq!(sorted(replay.drain()), ["deleted a", "deleted b"]);
}

#[tokio::test]
async fn a_cluster_in_no_list_stays_while_the_confirming_read_fails() {
    let service = strict_service().await;
    let shard = service.kcp.root_shard();
    let (_stays, leaves) = (
        service.consumer(&shard, "stays"),
        service.consumer(&shard, "leaves"),
    );
    let clusters = service
        .provider(Source::endpoint_slice("widgets"))
        .clusters()
        .unwrap();
    until("both", || clusters.list().len() == 2).await;

    let failing = service
        .kcp
        .inject(Fault::status(500).on_cluster(leaves.cluster()));
    service.kcp.cut_watches();
    leaves.unbind(&service.export).unwrap();
    service.kcp.compact();
    until("a verdict", || {
        clusters.unconfirmed().len() == 1 || clusters.list().len() == 1
    })
    .await;
    assert_eq!(clusters.list().len(), 2);
    assert_eq!(clusters.unconfirmed()[0].1.status_code(), Some(500));
    failing.clear();
    until("its departure", || clusters.list().len() == 1).await;
    assert!(clusters.unconfirmed().is_empty());
}

#[tokio::test]
async fn one_refusing_shard_fails_the_wait_and_not_the_informer() {
    for (code, kind) in [
        (401, ErrorKind::Unauthorized),
        (403, ErrorKind::Forbidden),
        (503, ErrorKind::Unavailable),
    ] {
        let service = strict_service().await;
        let shard = service.kcp.add_shard("far").await.unwrap();
        let near = service.consumer(&service.kcp.root_shard(), "near");
        let far = service.consumer(&shard, "far");
        let refusal = service.kcp.inject(Fault::status(code).on_shard("far"));
        let informer = service
            .admin(Source::shards())
            .informer(WIDGETS)
            .start()
            .unwrap();
        let synced = informer.synced().await;
        if code == 503 {
            synced.unwrap();
            assert!(informer.synced_all().now_or_never().is_none());
        } else {
            assert_eq!(synced.unwrap_err().kind(), kind);
            assert_eq!(informer.synced_all().await.unwrap_err().kind(), kind);
        }
        assert!(informer.status().has_synced() && !informer.status().is_complete());
        assert_eq!(held(&informer), truth([&near], WIDGETS));

        refusal.clear();
        until("both shards", || informer.status().is_complete()).await;
        informer.synced_all().await.unwrap();
        assert_eq!(held(&informer), truth([&near, &far], WIDGETS));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_refusing_shard_of_a_real_kcp_fails_the_wait() {
    let Some(world) = World::private_kcp(2).await else {
        return;
    };
    let (root, mut far) = (world.shard_config(0).await, world.shard_config(1).await);
    let start = |far| {
        let client = Client::builder().endpoint_config(far).config(root.clone());
        let client = client.unwrap().with_source(Source::shards()).unwrap();
        client.informer("namespaces").start().unwrap()
    };
    let both = start(far.clone());
    both.synced_all().await.unwrap();
    assert!(both.status().is_complete() && both.status().endpoints().count() == 2);

    far.auth_info = Default::default();
    far.auth_info.token = Some("outdated".into());
    let one = start(far);
    assert_eq!(
        one.synced().await.unwrap_err().kind(),
        ErrorKind::Unauthorized
    );
    assert!(!one.store().is_empty() && !one.status().is_complete());
}

#[tokio::test]
async fn a_shard_that_is_proven_to_lack_the_api_is_no_gap() {
    let service = strict_service().await;
    service.kcp.add_shard("far").await.unwrap();
    service.consumer(&service.kcp.root_shard(), "near");
    let fault = Fault::status(500)
        .on_shard("far")
        .on_resource("apibindings");
    let unproven = service.kcp.inject(fault);
    let informer = service
        .admin(Source::shards())
        .informer(WIDGETS)
        .start()
        .unwrap();
    assert!(!informer.settled().await.is_complete());
    unproven.clear();
    timeout(DEADLINE, informer.synced_all())
        .await
        .unwrap()
        .unwrap();
    assert!(informer.status().is_complete());
}

#[tokio::test(start_paused = true)]
async fn a_factory_keeps_what_the_discovery_of_a_starting_kcp_lacks() {
    let service = strict_service().await;
    let shard = service.kcp.root_shard();
    let consumer = service.consumer(&shard, "a");
    let client = Client::from_kube_client(service.kcp.kube_client()).unwrap();
    let client = client
        .with_source(Source::workspace(consumer.cluster()))
        .unwrap();
    let factory = client.factory().include(WIDGETS).start().unwrap();
    factory.settled().await;
    let mut replay = Replay::new(factory.subscribe());
    assert_eq!(replay.drain(), ["added a", "synced"]);

    shard.restart();
    sleep(seconds(600)).await;
    assert_eq!(replay.drain(), NOTHING);
    shard.finish_startup();
    consumer.unbind(&service.export).unwrap();
    within(seconds(600), "its end", || factory.informers().is_empty()).await;
}
