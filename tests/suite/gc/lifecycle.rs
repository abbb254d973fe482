//! Ownership, shutdown and health.

use crate::gc::fixture::{Running, Stage, dangling};
use crate::support::{Fault, World, eventually};
use kcp_kube::{
    Client,
    controller::Health,
    lease::{Election, Timing},
    testing::{self, Verb},
};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_the_leader_collects() {
    let stage = Stage::new(World::embedded().await).await;
    let kcp = stage.world.kcp().unwrap();
    let home = kcp.client().unwrap().workspace("root").unwrap();
    // A shorter Lease shortens the timeout of its release, which is not tried again.
    let timing = Timing::default().handover(Duration::from_secs(4));
    let candidate = || Election::new(&home, "default", "gc").timing(timing);
    let first = candidate().start().unwrap().ownership();
    let _first = Running::new(stage.collector().ownership(first.clone()));
    stage.one.barrier().await;

    // The first one's delete is under way when it loses the Lease, and is not waited for.
    let hang = kcp.inject(testing::Fault::hang().on_verb(Verb::Delete).times(1));
    let stuck = stage.one.map("stuck", &[dangling()]).await;
    eventually("the delete", async || (hang.fired() == 1).then_some(())).await;
    first.release().await.unwrap();
    stage.world.clear_requests();
    let late = stage.one.map("late", &[dangling()]).await;
    let second = crate::gc::fixture::collector(&kcp.client().unwrap());
    let _second = Running::new(second.ownership(candidate().start().unwrap().ownership()));
    stuck.goes().await;
    late.goes().await;
    let requests = stage.world.requests();
    assert!(requests.iter().all(|it| it.method == "GET"), "{requests:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_graceful_shutdown_finishes_the_delete_under_way() {
    let stage = Stage::new(World::embedded().await).await;
    let slow = testing::Fault::delay(Duration::from_secs(1)).on_verb(Verb::Delete);
    let slow = stage.world.kcp().unwrap().inject(slow);
    let garbage = stage.one.map("garbage", &[dangling()]).await;
    let stop = CancellationToken::new();
    let collector = (stage.collector()).graceful_shutdown_on(stop.clone().cancelled_owned());
    let (health, run) = (collector.health(), tokio::spawn(collector.run()));
    eventually("the delete", async || (slow.fired() > 0).then_some(())).await;
    stop.cancel();
    run.await.unwrap().unwrap();
    assert!(garbage.metadata().await.is_none());
    assert!(matches!(health.get(), Health::Stopped), "{health:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn health_follows_the_informers() {
    let stage = Stage::new(World::embedded().await).await;
    let (collector, tap) = (stage.collector(), stage.world.tap());
    let health = collector.health();
    let becomes = async |word: &str| {
        let is_so = || health.get().to_string().starts_with(word);
        eventually(word, async || is_so().then_some(())).await;
    };
    assert!(matches!(health.get(), Health::Starting));
    let _gc = Running::new(collector);
    becomes("running").await;
    tap.inject(|it| it.path.ends_with("/widgets").then_some(Fault::status(403)));
    tap.cut_watches();
    becomes("degraded").await;

    tap.inject(|_| Some(Fault::status(401)));
    let client = Client::from_config(stage.world.config()).unwrap();
    let refused = crate::gc::fixture::collector(&client);
    let health = refused.health();
    refused.run().await.unwrap_err();
    assert!(!health.get().is_alive(), "{health:?}");
}
