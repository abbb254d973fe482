//! What an informer costs while its API is not served.

use kcp_kube::testing::{Crd, ExportSpec, Fault};
use kcp_kube::{Client, Factory, Source};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::json;
use tokio::time::sleep;

use crate::informers::kit::*;
use crate::support::World;

/// On one thread, so that the metrics are those of this client alone.
mod a_factory_asks_nothing_of_a_shard_that_lacks_the_definitions {
    use super::*;

    #[tokio::test]
    async fn embedded() {
        run(World::empty_embedded().await).await;
    }

    #[tokio::test]
    async fn kcp() {
        let world = World::empty_on_kcp().await;
        if let Some(world) = world.filter(|world| world.shard_count() == 2) {
            run(world).await;
        }
    }

    async fn run(world: World) {
        let recorder = PrometheusBuilder::new().build_recorder();
        let _recording = metrics::set_default_local_recorder(&recorder);
        let not_found = || {
            let text = recorder.handle().render();
            let line = text.lines().find(|line| line.contains(r#"code="404""#));
            line.expect("a first 404").to_owned()
        };
        let crd = |n| Crd::new(world.group(), &format!("thing{n}s"), &format!("Thing{n}"));
        let thing = |n| json!({"apiVersion": format!("{}/v1", world.group()), "kind": format!("Thing{n}"), "metadata": {"name": "a"}});
        let (near, far) = tokio::join!(world.new_workspace_on(0), world.new_workspace_on(1));
        for n in 0..10 {
            near.install(crd(n).to_json()).await;
        }
        let client = Client::builder()
            .watch_options(brisk())
            .config(world.shard_config(0).await);
        let client = client.unwrap().with_source(Source::shards()).unwrap();
        let factory = client
            .factory()
            .include(&format!("*.{}", world.group()))
            .start()
            .unwrap();
        until("ten complete informers", || complete(&factory) == 10).await;

        sleep(seconds(2)).await;
        let before = not_found();
        sleep(seconds(5)).await;
        assert_eq!(not_found(), before);

        // Both ways to define a resource end the rest.
        far.install(crd(0).to_json()).await;
        let export = near
            .export(ExportSpec::new("things").resource(crd(1)))
            .await;
        far.bind(&export).await;
        for n in 0..2 {
            far.add(thing(n)).await;
        }
        let objects = || {
            factory
                .informers()
                .iter()
                .map(|it| it.store().len())
                .sum::<usize>()
        };
        until("the other shard's objects", || objects() == 2).await;
    }

    fn complete(factory: &Factory) -> usize {
        let informers = factory.informers().into_iter().map(|it| it.status());
        informers
            .filter(|it| it.is_complete() && it.endpoints().count() == 2)
            .count()
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_informer_reads_a_shards_definitions_once_and_notices_its_outage() {
    let rig = Rig::without_widgets().await;
    let client = rig.client();
    let informers = Vec::from_iter((0..20).map(|n| {
        client
            .informer(format!("thing{n}s.example.io").as_str())
            .start()
            .unwrap()
    }));
    sleep(seconds(10)).await;
    assert!(informers.iter().all(|it| it.status().is_complete()));
    let mut reads = rig.kcp.requests();
    reads.retain(|it| it.path.ends_with("/customresourcedefinitions"));
    assert_eq!(reads.len(), 1, "{reads:?}");

    rig.kcp.clear_requests();
    sleep(seconds(3600)).await;
    let mut others = rig.kcp.requests();
    others.retain(|it| {
        !it.path.ends_with("/customresourcedefinitions") && !it.path.ends_with("/apibindings")
    });
    assert!(others.is_empty(), "{others:?}");

    rig.kcp.inject(Fault::status(503));
    rig.kcp.cut_watches();
    until("a failure", || {
        informers[0].status().state().error().is_some()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn other_waits_back_off() {
    let rig = Rig::without_widgets().await;
    let within_one = |name| rig.client().with_source(Source::workspace(name)).unwrap();
    let informer = within_one("root:one").informer(WIDGETS).start().unwrap();
    let _factory = within_one("root:missing").factory().start().unwrap();
    sleep(seconds(100)).await;
    rig.kcp.clear_requests();
    sleep(seconds(750)).await;
    // The jittered backoff is at least 7.5 s long.
    assert!(rig.lists() <= 101, "{} lists", rig.lists());
    let mut polls = rig.kcp.requests();
    polls.retain(|it| it.path.contains("root:missing") && it.path.ends_with("/apis"));
    assert!(polls.len() <= 101, "{} polls", polls.len());

    rig.one.install(widgets()).unwrap();
    add(&rig.one, "a");
    within(seconds(16), "the object", || informer.store().len() == 1).await;
}

#[tokio::test]
async fn a_binding_ends_the_backoff_of_a_virtual_workspaces_informer() {
    let world = World::empty_embedded().await;
    let (home, tenant) = (world.new_workspace().await, world.new_workspace().await);
    let export = home
        .export(ExportSpec::new("widgets").resource(widgets()))
        .await;
    let options = brisk().backoff(seconds(3600), seconds(3600));
    let client = Client::builder()
        .watch_options(options)
        .config(world.shard_config(0).await);
    let source = Source::virtual_workspace(&export.url(&tenant));
    let informer = client
        .unwrap()
        .with_source(source)
        .unwrap()
        .informer(WIDGETS)
        .start()
        .unwrap();
    assert!(informer.settled().await.state().is_waiting());
    tenant.bind(&export).await;
    tenant.add(widget("a")).await;
    until("the object", || informer.store().len() == 1).await;
}
