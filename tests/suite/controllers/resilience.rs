//! What must neither end a controller nor hold it up.

use crate::controllers::fixture::*;
use crate::support::{World, eventually, kcp_scenarios};
use kcp_kube::{
    ErrorKind, Source,
    controller::{Action, Controller, Finalize, Health, finalizer},
    testing::{Claim, Crd, ExportSpec, Fault, Kcp},
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use std::time::Duration;

kcp_scenarios!(
    an_object_whose_deserialize_panics_is_finalized,
    an_unbound_claim_holds_nobody_up
);

const HOLD: &str = "example.io/hold";

/// Panics on an object with the label `bad`.
struct Touchy;

impl<'de> Deserialize<'de> for Touchy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        assert!(object["metadata"]["labels"]["bad"].is_null(), "on purpose");
        Ok(Self)
    }
}

async fn an_object_whose_deserialize_panics_is_finalized(world: World) {
    let space = world.new_workspace().await;
    let maps = format!("/api/v1/namespaces/{}/configmaps", world.namespace());
    let create = async |name: &str, labels: Value| {
        let metadata = json!({"name": name, "labels": labels, "finalizers": [HOLD]});
        space
            .create(
                &maps,
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
            )
            .await
    };
    create("listed", json!({"bad": "yes"})).await;
    create("spoilt", json!({})).await;
    let client = connect(space.config())
        .with_source(Source::single())
        .unwrap();
    let informer = client
        .informer("configmaps")
        .namespace(world.namespace())
        .full::<Touchy>()
        .start()
        .unwrap();
    let (controller, log) = (Controller::new(&informer), Log::default());
    let (handle, seen) = (controller.handle(), log.clone());
    tokio::spawn(controller.run(move |request| {
        let (client, log) = (client.clone(), seen.clone());
        async move {
            let name = request.key().name();
            let Some(metadata) = request.undecodable() else {
                return log
                    .done(format!("{name}: {}", request.object().is_some()))
                    .await;
            };
            finalizer(&client, HOLD, metadata, |step: Finalize| {
                log.done(format!("{name}: {step:?}"))
            })
            .await
        }
    }));
    log.sees("listed: Apply", 1).await;
    log.sees("spoilt: true", 1).await;
    create("watched", json!({"bad": "yes"})).await;
    let label = |value: Value| json!({"metadata": {"labels": {"bad": value}}});
    space
        .merge(&format!("{maps}/spoilt"), label("yes".into()))
        .await;
    log.sees("watched: Apply", 1).await;
    log.sees("spoilt: Apply", 1).await;
    // The status follows the store.
    until("a status that names all three", || {
        informer.status().undecodable().count() >= 3
    })
    .await;
    let status = informer.status();
    assert!(status.state().is_synced() && !status.is_complete() && handle.health().is_ready());
    assert_eq!(
        status
            .undecodable()
            .filter(|(_, error)| error.kind() == ErrorKind::Decode)
            .count(),
        3
    );

    space
        .merge(&format!("{maps}/watched"), label(Value::Null))
        .await;
    log.sees("watched: true", 1).await;
    for name in ["listed", "spoilt"] {
        let path = format!("{maps}/{name}");
        space.delete(&path).await;
        log.sees(&format!("{name}: Cleanup"), 1).await;
        eventually("its end", async || {
            space.get(&path).await.is_none().then_some(())
        })
        .await;
        log.sees(&format!("{name}: false"), 1).await;
    }
    until("no problem", || informer.status().is_complete()).await;
}

#[tokio::test]
async fn more_undecodable_objects_than_the_status_names_are_all_reconciled() {
    let (kcp, log) = (Kcp::start_strict().await.unwrap(), Log::default());
    for number in 0..150 {
        let metadata = json!({"name": format!("m{number}"), "labels": {"bad": "yes"}});
        kcp.root()
            .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
            .unwrap();
    }
    let informer = kcp
        .client()
        .unwrap()
        .informer("configmaps")
        .labels("bad")
        .full::<u8>()
        .start()
        .unwrap();
    let seen = log.clone();
    tokio::spawn(
        Controller::new(informer)
            .run(move |request| seen.done(request.undecodable().unwrap().label("bad").unwrap())),
    );
    log.sees("yes", 150).await;
}

async fn an_unbound_claim_holds_nobody_up(world: World) {
    let (home, consumer) = tokio::join!(world.new_workspace(), world.new_workspace());
    let group = world.group();
    let theirs = home
        .export(ExportSpec::new("theirs").resource(Crd::new(group, "parts", "Part")))
        .await;
    let ours = ExportSpec::new("ours")
        .resource(Crd::new(group, "widgets", "Widget"))
        .claim(Claim::new(group, "parts").identity(theirs.identity()));
    consumer.bind(&home.export(ours).await).await;
    let widget =
        json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "a"}});
    consumer
        .create(
            &format!("/apis/{group}/v1/namespaces/default/widgets"),
            widget,
        )
        .await;

    let client = connect(world.provider_config(&home).await);
    let client = client.with_source(Source::endpoint_slice("ours")).unwrap();
    let start = |plural| {
        client
            .informer(format!("{plural}.{group}").as_str())
            .start()
            .unwrap()
    };
    let log = Log::default();
    let (controller, seen) = (
        Controller::new(start("widgets")).owns(start("parts")),
        log.clone(),
    );
    tokio::spawn(controller.run(move |request| seen.done(request.key().name())));
    log.sees("a", 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_passing_403_ends_no_controller_and_a_lasting_one_does() {
    for times in [3, usize::MAX] {
        let kcp = Kcp::start_strict().await.unwrap();
        kcp.inject(Fault::status(403).on_resource("namespaces").times(times));
        let client = kcp_kube::Client::from_kube_client(kcp.kube_client()).unwrap();
        let controller = Controller::new(client.informer("namespaces").start().unwrap());
        let handle = controller.handle();
        let run = controller.run(|_| async { Ok(Action::await_change()) });
        let mut run = std::pin::pin!(run);
        let ended = tokio::time::timeout(Duration::from_secs(60), &mut run).await;
        if times == usize::MAX {
            assert_eq!(ended.unwrap().unwrap_err().kind(), ErrorKind::Forbidden);
        } else {
            assert!(ended.is_err() && matches!(handle.health(), Health::Running));
        }
    }
}

#[tokio::test]
async fn a_refusing_shard_leaves_the_other_served() {
    let (provider, log) = (Provider::start().await, Log::default());
    let second = provider.kcp.add_shard("second").await.unwrap();
    let near = provider.consumer(&provider.kcp.root_shard(), "near");
    provider.consumer(&second, "far");
    let refusal = provider.kcp.inject(Fault::status(403).on_shard("second"));
    let (controller, seen) = (provider.controller(), log.clone());
    let handle = controller.handle();
    let mut run = tokio::spawn(controller.run(move |request| seen.done(request.key().name())));
    log.sees("near", 1).await;
    // Longer than a refusal is given to pass.
    assert!(
        tokio::time::timeout(Duration::from_secs(6), &mut run)
            .await
            .is_err()
    );
    add_widget(&near, "later");
    log.sees("later", 1).await;
    assert!(matches!(handle.health(), Health::Degraded(_)));
    refusal.clear();
    log.sees("far", 1).await;
}
