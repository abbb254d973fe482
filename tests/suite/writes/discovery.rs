//! The discovery map, as writes use it.

use crate::support::{DEADLINE, Fault, World, eventually, scenarios};
use crate::writes::scene::{Scene, failure, outcome};
use futures_util::{FutureExt, future::join_all};
use kcp_kube::testing::{Crd, Kcp};
use kcp_kube::{Client, ClientBuilder, ErrorKind, Outcome, RouteReason};
use std::time::Duration;
use tower::ServiceExt;

const HOUR: Duration = Duration::from_secs(3600);

scenarios!(
    a_thousand_writes_cause_one_fetch,
    many_stale_writes_cause_one_more_fetch,
    a_fetch_outlives_its_first_caller,
    a_new_api_is_found_despite_a_warm_entry,
    hanging_discovery_holds_up_only_the_first_write,
);

async fn a_thousand_writes_cause_one_fetch(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    // All miss at once, but share a few sockets: a thousand would pass a common `ulimit -n`.
    let inner = kube::Client::try_from(scene.config()).unwrap();
    let sockets = std::sync::Arc::new(tokio::sync::Semaphore::new(16));
    let narrow = tower::service_fn(move |request| {
        let (inner, sockets) = (inner.clone(), sockets.clone());
        async move {
            let _socket = sockets.acquire().await;
            inner.send(request).await
        }
    });
    let narrow = kube::Client::new(narrow.boxed(), "default");
    let client = Client::builder()
        .timeout(DEADLINE)
        .kube_client(narrow)
        .unwrap();
    let seen = serde_json::json!({"metadata": widget.to_meta()});
    let seen: kube::core::DynamicObject = serde_json::from_value(seen).unwrap();
    let widget = client.adopt(scene.widgets(), &seen).unwrap();

    let label = || outcome(client.edit_metadata(&widget).label("expired", "true"));
    assert_eq!(
        join_all((0..1000).map(|_| label())).await,
        [Outcome::Unchanged; 1000]
    );
    assert_eq!((scene.discoveries(), scene.calls().len()), (1, 1000));
    let stats = client.discovery_stats();
    assert_eq!(
        (stats.fetches, stats.hits + stats.misses, stats.entries),
        (1, 1000, 1)
    );
}

async fn many_stale_writes_cause_one_more_fetch(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    scene.serve(0, "v1", &["v2"]).await;
    let label = |n| {
        outcome(
            scene
                .client
                .edit_metadata(&widget)
                .label(format!("l{n}"), "1"),
        )
    };
    assert_eq!(join_all((0..25).map(label)).await, [Outcome::Updated; 25]);
    assert!(
        scene
            .calls()
            .iter()
            .filter(|call| call.ends_with("404"))
            .count()
            > 1
    );
    assert_eq!(scene.discoveries(), 1);
}

async fn a_fetch_outlives_its_first_caller(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let client = Client::from_config(scene.config()).unwrap();
    let (mut first, mut second) = (
        Box::pin(client.route(&widget)),
        Box::pin(client.route(&widget)),
    );
    scene.strike("GET", Fault::status(429).retry_after(1), 1);
    assert!(first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none());
    drop(first);
    assert_eq!(second.await.unwrap().reason(), RouteReason::Annotation);
    assert_eq!(client.discovery_stats().fetches, 1);
}

async fn a_new_api_is_found_despite_a_warm_entry(world: World) {
    let (scene, _) = Scene::with_widget(world).await;
    scene.serve(0, "v2", &["v1", "v2"]).await;
    let newer = scene.add(0, "v2", "b").await;
    assert_eq!(
        scene.route(&newer).await,
        ("v2".into(), RouteReason::Annotation)
    );
}

async fn hanging_discovery_holds_up_only_the_first_write(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let builder = Client::builder().timeout(Duration::from_secs(1));
    let client = builder
        .discovery_ttl(HOUR, Duration::ZERO)
        .config(scene.config())
        .unwrap();
    scene.break_discovery(Fault::hang());
    assert_eq!(
        client.route(&widget).await.unwrap().reason(),
        RouteReason::Assumed
    );
    let again = client.route(&widget).now_or_never().expect("no waiting");
    assert_eq!(again.unwrap().reason(), RouteReason::Assumed);

    scene.tap().heal();
    let recovered = async || {
        (client.route(&widget).await.ok()?.reason() == RouteReason::Annotation).then_some(())
    };
    eventually("discovery to be used again", recovered).await;
}

fn widgets(version: &str) -> Crd {
    Crd::new("example.io", "widgets", "Widget").versions([version])
}

/// A client without sockets, for paused time.
fn in_process(kcp: &Kcp, builder: ClientBuilder) -> Client {
    builder.kube_client(kcp.kube_client()).unwrap()
}

async fn version(client: &Client, cluster: &str) -> kcp_kube::Result<String> {
    let route = client
        .workspace(cluster)?
        .route("widgets.example.io")
        .await?;
    Ok(route.version().to_owned())
}

#[tokio::test(start_paused = true)]
async fn an_old_entry_is_refreshed_in_the_background() {
    let kcp = Kcp::start_strict().await.unwrap();
    kcp.root().install(widgets("v1")).unwrap();
    let client = in_process(&kcp, Client::builder().discovery_ttl(HOUR, HOUR));
    assert_eq!(version(&client, "root").await.unwrap(), "v1");
    kcp.root().install(widgets("v2").retired("v1")).unwrap();
    let cached = || {
        version(&client, "root")
            .now_or_never()
            .expect("no waiting")
            .unwrap()
    };

    tokio::time::advance(HOUR / 3).await;
    assert_eq!(
        (cached(), client.discovery_stats().fetches),
        ("v1".into(), 1)
    );
    tokio::time::advance(HOUR).await;
    assert_eq!(
        (cached(), client.discovery_stats().fetches),
        ("v1".into(), 2)
    );
    eventually("the refresh", async || (cached() == "v2").then_some(())).await;
    assert_eq!(client.discovery_stats().misses, 1);
}

#[tokio::test(start_paused = true)]
async fn not_served_is_believed_only_briefly() {
    let kcp = Kcp::start_strict().await.unwrap();
    let client = in_process(&kcp, Client::builder());
    for _ in 0..10 {
        assert_eq!(
            failure(version(&client, "root")).await.kind(),
            ErrorKind::NotServed
        );
    }
    assert_eq!(client.discovery_stats().fetches, 1);
    kcp.root().install(widgets("v1")).unwrap();
    tokio::time::advance(Duration::from_secs(3)).await;
    assert_eq!(version(&client, "root").await.unwrap(), "v1");
}

#[tokio::test]
async fn the_least_recently_used_workspace_is_evicted() {
    let kcp = Kcp::start_strict().await.unwrap();
    for (name, version) in [("a", "v1"), ("b", "v2"), ("c", "v3")] {
        kcp.create_workspace(name)
            .unwrap()
            .install(widgets(version))
            .unwrap();
    }
    let client = in_process(&kcp, Client::builder().discovery_capacity(2));
    for (name, expected, fetches) in [
        ("a", "v1", 1),
        ("b", "v2", 2),
        ("a", "v1", 2),
        ("c", "v3", 3),
        ("a", "v1", 3),
        ("b", "v2", 4),
    ] {
        assert_eq!(
            version(&client, &format!("root:{name}")).await.unwrap(),
            expected
        );
        assert_eq!(client.discovery_stats().fetches, fetches);
    }
    let stats = client.discovery_stats();
    assert_eq!((stats.entries, stats.capacity, stats.evictions), (2, 2, 2));
}

#[tokio::test(start_paused = true)]
async fn fetches_in_flight_are_capped() {
    let kcp = Kcp::start_strict().await.unwrap();
    let clusters = ["a", "b", "c", "d", "e"]
        .map(|name| kcp.create_workspace(name).unwrap().cluster().to_owned());
    kcp.inject(Fault::hang());
    let client = in_process(&kcp, Client::builder().discovery_concurrency(2));
    let all = join_all(clusters.iter().map(|cluster| version(&client, cluster)));
    assert!(
        tokio::time::timeout(Duration::from_secs(10), all)
            .await
            .is_err()
    );
    assert_eq!(kcp.requests().len(), 2);
}
