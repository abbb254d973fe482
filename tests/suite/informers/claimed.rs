//! An empty list without a resourceVersion: a claimed resource that nobody has bound, or a schema
//! change that hides the objects.

use kcp_kube::testing::{Claim, Crd, ExportSpec, Kcp};
use kcp_kube::{ErrorKind, Source};
use tokio::time::timeout;

use crate::informers::kit::*;
use crate::informers::provider::{by_path, client, crd, create};
use crate::informers::replay::Replay;
use crate::support::{DEADLINE, World, kcp_scenarios};

kcp_scenarios!(an_unbound_claim_is_empty_until_its_first_object);

async fn an_unbound_claim_is_empty_until_its_first_object(world: World) {
    let (home, consumer) = tokio::join!(world.new_workspace(), world.new_workspace());
    let theirs = home
        .export(ExportSpec::new("theirs").resource(crd(&world)))
        .await;
    let claim = Claim::new(world.group(), "widgets").identity(theirs.identity());
    let gadgets = Crd::new(world.group(), "gadgets", "Gadget");
    let ours = home
        .export(ExportSpec::new("ours").resource(gadgets).claim(claim))
        .await;
    consumer.bind(&ours).await;

    let (client, widgets) = (by_path(&world, &ours, "ours").await, world.widgets());
    let informer = client.informer(widgets.as_str()).start().unwrap();
    let mut replay = Replay::new(informer.subscribe());
    timeout(DEADLINE, informer.synced()).await.unwrap().unwrap();
    let status = informer.status();
    assert!(status.state().is_synced() && status.is_complete());
    let (endpoint, _) = status.endpoints().next().unwrap();
    let workspace = client.workspace_at(endpoint, consumer.cluster().parse().unwrap());
    assert!(workspace.list(widgets.as_str()).await.unwrap().is_empty());

    consumer.bind(&theirs).await;
    for (count, name) in [(1, "first"), (2, "second")] {
        create(&world, &consumer, "Widget", name).await;
        until(name, || informer.store().len() == count).await;
    }
    let mut events = replay.drain();
    // kcp may add the claim's label after the object.
    events.retain(|event| !event.starts_with("modified"));
    assert_eq!(events, ["synced", "added first", "added second"]);
}

#[tokio::test]
async fn the_same_answer_during_a_schema_change_is_unknown() {
    for is_claimed in [false, true] {
        let kcp = Kcp::start_strict().await.unwrap();
        let [home, consumer] = ["home", "consumer"].map(|name| kcp.create_workspace(name).unwrap());
        let provide = |crd| {
            home.export(ExportSpec::new("widgets").resource(crd))
                .unwrap()
        };
        let mut export = provide(widgets());
        consumer.bind(&export).unwrap();
        if is_claimed {
            let claim = Claim::new("example.io", "widgets").identity(export.identity());
            export = home.export(ExportSpec::new("ours").claim(claim)).unwrap();
            consumer.bind(&export).unwrap();
        }
        add(&consumer, "a");
        let client = client(export.config(&kcp.root_shard()), Source::wildcard());
        let informer = client.informer(WIDGETS).start().unwrap();
        converged(&informer, truth([&consumer], WIDGETS)).await;
        let mut replay = Replay::new(informer.subscribe());
        replay.drain();

        kcp.hold_bindings();
        provide(widgets().versions(["v2"]).retired("v1"));
        kcp.close_watches();
        until("waiting", || informer.status().state().is_waiting()).await;
        assert!(informer.status().is_stale() && !informer.status().is_complete());
        if !is_claimed {
            let newcomer = client.informer(WIDGETS).labels("!absent").start().unwrap();
            let status = newcomer.settled().await;
            assert!(!status.has_synced() && !status.is_complete());
            let workspace = client.workspace(consumer.cluster()).unwrap();
            let error = workspace.list(WIDGETS).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotServed);
            assert!(error.to_string().contains("no resourceVersion"), "{error}");
        }
        kcp.release_bindings();
        converged(&informer, truth([&consumer], WIDGETS)).await;
        assert_eq!(replay.drain(), NOTHING);
    }
}
