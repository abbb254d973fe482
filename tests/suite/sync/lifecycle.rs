//! Stopping, leases and health.

use crate::support::*;
use crate::sync::rig::*;
use kcp_kube::{Client, controller::Health, lease::Election};
use serde_json::json;

#[tokio::test]
async fn only_the_holder_of_the_lease_writes() {
    let rig = Rig::new(World::embedded().await).await;
    let root = rig
        .world
        .kcp()
        .unwrap()
        .client()
        .unwrap()
        .workspace("root")
        .unwrap();
    let stand = || Election::new(&root, "default", "sync").start().unwrap();
    let (first, source) = (stand(), rig.source("a"));
    drop(first.lead().await.unwrap());
    let _former = start(rig.syncer().ownership(first.ownership()));
    rig.synced(0, "a", json!({"size": 1})).await;

    let second = stand();
    first.step_down().await.unwrap();
    drop(second.lead().await.unwrap());
    rig.world
        .workspace(0)
        .merge(&source, json!({"spec": {"size": 2}}))
        .await;
    rig.settle().await;
    assert_eq!(
        present(&rig.target, &rig.copy(0, "a")).await["spec"]["size"],
        1
    );

    let _next = start(rig.syncer().ownership(second.ownership()));
    until(&rig.target, &rig.copy(0, "a"), |it| it["spec"]["size"] == 2).await;
}

#[tokio::test]
async fn a_graceful_shutdown_finishes_the_object_in_hand() {
    let rig = Rig::new(World::embedded().await).await;
    let stop = tokio_util::sync::CancellationToken::new();
    let syncer = rig
        .syncer()
        .graceful_shutdown_on(stop.clone().cancelled_owned());
    // The signal comes with the first write, that of the namespace.
    rig.tap.inject(move |request| {
        if request.method == "POST" {
            stop.cancel();
        }
        None
    });
    create(
        rig.world.workspace(0),
        &rig.source("a"),
        json!({"spec": {}}),
    )
    .await;
    let health = syncer.health();
    syncer.run().await.unwrap();
    assert!(rig.target.get(&rig.copy(0, "a")).await.is_some());
    assert!(matches!(health.get(), Health::Stopped));
}

#[tokio::test]
async fn health_follows_both_sides_and_a_failed_start() {
    let rig = Rig::new(World::embedded().await).await;
    let syncer = rig.syncer();
    let (health, _running) = (syncer.health(), start(syncer));
    let becomes = async |word: &str| {
        let check = async || health.get().to_string().starts_with(word).then_some(());
        eventually(word, check).await;
    };
    for tap in [rig.world.tap(), &rig.tap] {
        becomes("running").await;
        tap.inject(|_| Some(Fault::status(500)));
        tap.cut_watches();
        becomes("broken").await;
        tap.heal();
    }

    let client = Client::from_config(rig.world.config()).unwrap();
    let idle = kcp_kube::sync::Syncer::new("idle", &client, &client);
    let health = idle.health();
    idle.run().await.unwrap_err();
    assert!(!health.get().is_alive());
}
