//! Bulk writes wait for a server that is down or starting.

use crate::support::{Log, World, eventually};
use futures_util::StreamExt;
use kcp_kube::testing::{Crd, ExportSpec, Kcp};
use kcp_kube::{Bulk, Client, ErrorKind, Object};
use serde_json::json;
use std::time::Duration;

/// Widgets of a bound API, whose discovery a starting kcp denies.
async fn widgets(world: &World, count: usize) -> Vec<Object> {
    let (provider, tenant) = tokio::join!(world.new_workspace(), world.new_workspace());
    let crd = Crd::new(world.group(), "widgets", "Widget");
    tenant
        .bind(
            &provider
                .export(ExportSpec::new("widgets").resource(crd))
                .await,
        )
        .await;
    let path = format!("/apis/{}/v1/namespaces/default/widgets", world.group());
    for n in 0..count {
        let (api_version, name) = (format!("{}/v1", world.group()), format!("w{n}"));
        let widget =
            json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}});
        tenant.create(&path, widget).await;
    }
    let client = Client::from_config(world.shard_config(0).await).unwrap();
    let informer = client.informer(world.widgets()).start().unwrap();
    informer.synced().await.unwrap();
    informer.store().list()
}

async fn probes(kcp: &Kcp, at_least: usize) {
    kcp.clear_requests();
    let count = || {
        kcp.requests()
            .iter()
            .filter(|it| it.path == "/readyz")
            .count()
    };
    eventually("the writes to wait", async || {
        (count() >= at_least).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_restart_fails_no_write() {
    let world = World::empty_embedded().await;
    let (objects, kcp) = (widgets(&world, 40).await, world.kcp().unwrap());
    let (client, shard) = (kcp.client().unwrap(), kcp.root_shard());
    let mut results = Bulk::new(objects)
        .concurrency(4)
        .run(|it| client.delete(it));
    let mut done = Vec::from_iter(results.next().await);
    let log = Log::capture();
    shard.kill();
    let restart = async {
        let paused =
            |line: &str| line.contains("pausing") && line.contains(&format!("={}", shard.url()));
        eventually("a write to use up its own retries", async || {
            log.text().lines().any(paused).then_some(())
        })
        .await;
        shard.restart();
        probes(kcp, 8).await;
        shard.finish_startup();
    };
    done.extend(tokio::join!(results.collect::<Vec<_>>(), restart).0);
    assert_eq!(done.len(), 40);
    for (object, result) in done {
        assert!(result.is_ok(), "{}: {result:?}", object.key());
    }
    let left = client.informer(world.widgets()).start().unwrap();
    left.synced().await.unwrap();
    assert_eq!(left.store().len(), 0);
}

#[tokio::test]
async fn the_pause_has_one_deadline_for_all() {
    let world = World::empty_embedded().await;
    let (objects, kcp) = (widgets(&world, 8).await, world.kcp().unwrap());
    let client = Client::builder().kube_client(kcp.kube_client()).unwrap();
    let workspace = client.workspace(objects[0].cluster()).unwrap();
    kcp.root_shard().restart();
    tokio::time::pause();
    let (started, minute) = (tokio::time::Instant::now(), Duration::from_secs(60));
    let bulk = Bulk::new(objects).concurrency(2).max_pause(minute);
    let read = |it: &Object| workspace.get(world.widgets(), it.namespace(), it.name());
    let results: Vec<_> = bulk.run(read).collect().await;
    assert!((minute..2 * minute).contains(&started.elapsed()));
    for (_, result) in results {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("is starting"), "{error}");
    }
}
