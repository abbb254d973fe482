//! One watch for many subscribers, and what each of them hears.

use futures_util::{FutureExt, StreamExt};
use kcp_kube::Event;
use kcp_kube::testing::{Fault, Verb};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::informers::kit::*;
use crate::informers::replay::Replay;

#[tokio::test(start_paused = true)]
async fn equal_informers_share_one_watch_and_a_late_subscriber_gets_the_state_first() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let client = rig.client();
    let mut early = Replay::new(client.informer(WIDGETS).watch().unwrap());
    let informer = client.clone().informer(WIDGETS).start().unwrap();
    rig.converge(&informer).await;
    touch(&rig.one, "a");
    rig.converge(&informer).await;

    let mut late = Replay::new(client.informer(WIDGETS).watch().unwrap());
    add(&rig.two, "b");
    rig.converge(&informer).await;
    assert_eq!(
        early.drain(),
        ["added a", "synced", "modified a", "added b"]
    );
    assert_eq!(late.drain(), ["added a", "synced", "added b"]);
    assert_eq!(late.state, early.state);
    assert_eq!((rig.kcp.open_watches_of(WIDGETS), rig.lists()), (1, 1));

    let filtered = client.informer(WIDGETS).labels("a=b").start().unwrap();
    filtered.synced().await.unwrap();
    assert_eq!(rig.kcp.open_watches_of(WIDGETS), 2);
}

#[tokio::test(start_paused = true)]
async fn the_last_user_ends_every_task_and_watch() {
    let rig = Rig::start().await;
    let client = rig.client();
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let idle = tasks();
    let (informer, subscriber) = rig.follow(&client).await;
    let (store, mut statuses) = (informer.store(), informer.statuses());
    drop((informer, subscriber));
    add(&rig.one, "a");
    until("a store keeps the watch", || store.len() == 1).await;

    let factory = client.factory().start().unwrap();
    factory.settled().await;
    let waiting = client.informer("gadgets.example.io").start().unwrap();
    waiting.settled().await;
    drop((store, factory, waiting));
    until("the end", || (tasks(), rig.kcp.open_watches()) == (idle, 0)).await;
    while statuses.next().await.is_some() {}
    rig.kcp.clear_requests();
    sleep(seconds(600)).await;
    assert!(rig.kcp.requests().is_empty());

    rig.converge(&client.informer(WIDGETS).start().unwrap())
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_stalls_nobody_stays_bounded_and_ends_in_the_final_state() {
    let rig = Rig::start().await;
    for name in ["edited", "leaves", "namesake"] {
        add(&rig.one, name);
        label(&rig.one, name, json!({"in": "yes"}));
    }
    let informer = rig
        .client()
        .informer(WIDGETS)
        .labels("in!=no")
        .start()
        .unwrap();
    informer.synced().await.unwrap();
    let [mut quick, mut slow] = [(); 2].map(|()| Replay::new(informer.subscribe()));
    slow.drain();
    quick.drain();
    const ROUNDS: usize = 2600;
    let mut heard = 0;
    for round in 1..=ROUNDS {
        touch(&rig.one, "edited");
        label(&rig.one, "leaves", json!({"in": "no"}));
        label(&rig.one, "leaves", json!({"in": "yes"}));
        rig.one.delete(WIDGETS, "namesake").unwrap();
        add(&rig.one, "namesake");
        if round % 100 == 0 {
            rig.converge(&informer).await;
            heard += quick.drain().len();
        }
    }
    assert_eq!(heard, 5 * ROUNDS);
    let backlog = slow.drain().len();
    assert!(backlog <= 2 * 4096 + 512, "{backlog} events were kept");
    assert_eq!(slow.state, truth([&rig.one], WIDGETS));
}

#[tokio::test(start_paused = true)]
async fn events_carry_the_old_and_the_last_state() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    label(&rig.one, "a", json!({"size": "1"}));
    let (informer, mut replay) = rig.follow(&rig.client()).await;
    label(&rig.one, "a", json!({"size": "2"}));
    rig.one.delete(WIDGETS, "a").unwrap();
    rig.converge(&informer).await;

    let Some(Event::Modified { old, new }) = replay.step() else {
        panic!("no modification")
    };
    assert_eq!(
        (old.label("size"), new.label("size")),
        (Some("1"), Some("2"))
    );
    let Some(Event::Deleted(last)) = replay.step() else {
        panic!("no deletion")
    };
    assert_eq!(last.label("size"), Some("2"));
}

#[tokio::test(start_paused = true)]
async fn resync_repeats_the_store_to_one_subscriber_without_a_request() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let (informer, mut other) = rig.follow(&rig.client()).await;
    let mut replay = Replay::new(informer.subscribe().resync(seconds(10)));
    assert_eq!(replay.drain(), ["added a", "synced"]);
    for _ in 0..2 {
        sleep(seconds(9)).await;
        assert_eq!(replay.drain(), NOTHING);
        sleep(seconds(2)).await;
        assert_eq!(replay.drain(), ["resync a"]);
    }
    assert_eq!(other.drain(), NOTHING);
    assert!(rig.kcp.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_caller_can_await_its_own_write() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let client = rig.client();
    let (informer, _) = rig.follow(&client).await;
    let seen = informer.store().list().remove(0);
    let outage = rig.kcp.inject(Fault::status(503).on_verb(Verb::Watch));
    rig.kcp.cut_watches();
    let written = client
        .edit_metadata(&seen)
        .label("mine", "yes")
        .await
        .unwrap();
    let written = written.object().unwrap();
    assert!(
        timeout(seconds(5), informer.caught_up(written))
            .await
            .is_err()
    );

    touch(&rig.one, "a");
    outage.clear();
    timeout(seconds(30), informer.caught_up(written))
        .await
        .unwrap();
    assert_eq!(
        informer.store().get(&seen.key()).unwrap().label("mine"),
        Some("yes")
    );

    client.delete(&seen).await.unwrap();
    let key = seen.key();
    let gone = informer.wait_for(&key, |held| held.is_none());
    assert!(timeout(seconds(5), gone).await.unwrap().is_none());
    assert_eq!(informer.caught_up(written).now_or_never(), Some(()));
}
