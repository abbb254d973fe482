//! Stopping, leases and health.

use crate::support::*;
use crate::sync::{provider::give_it_time, rig::*};
use kcp_kube::{Client, controller::Health, lease::Election};
use serde_json::json;

scenarios!(a_new_leader_deletes_the_orphans_that_it_saw_as_a_standby);

async fn a_new_leader_deletes_the_orphans_that_it_saw_as_a_standby(world: World) {
    let rig = Rig::new(world).await;
    let home = Client::from_config(rig.upstream(0).config()).unwrap();
    let home = home.own_workspace().unwrap();
    let stand = || {
        Election::new(&home, rig.world.namespace(), "sync")
            .start()
            .unwrap()
    };
    let first = stand();
    drop(first.lead().await.unwrap());
    let leader = start(rig.syncer().ownership(first.ownership()));
    let kept = rig.synced(0, "kept", json!({})).await;
    rig.synced(0, "orphan", json!({})).await;
    rig.world.clear_requests();
    let second = stand();
    let _standby = start(rig.syncer().ownership(second.ownership()));
    let watch = |it: &Request| it.is_watch() && it.path.ends_with("/widgets") && it.status == 200;
    eventually("the standby's watch", async || {
        rig.world.requests().into_iter().find(watch)
    })
    .await;
    give_it_time().await;

    // The leader has the lease, and has stopped working.
    drop(leader);
    force_delete(rig.upstream(0), &rig.source("orphan")).await;
    give_it_time().await;
    assert!(rig.target.get(&rig.copy(0, "orphan")).await.is_some());
    first.step_down().await.unwrap();
    gone(&rig.target, &rig.copy(0, "orphan")).await;
    assert_eq!(rig.target.get(&rig.copy(0, "kept")).await, Some(kept));
}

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
