//! Streaming, paged and unpaged lists.

use kcp_kube::testing::{Fault, Verb};
use kcp_kube::{Client, Limits, Source};
use serde_json::json;
use tokio::time::sleep;

use crate::informers::kit::*;

async fn rig_with(widgets: usize) -> Rig {
    let rig = Rig::start().await;
    for number in 0..widgets {
        add([&rig.one, &rig.two][number % 2], &format!("w{number:02}"));
    }
    rig
}

/// A shard's wildcard metadata is never paged, so these widgets are all in `rig.one`.
async fn rig_with_pages(widgets: usize) -> Rig {
    let rig = Rig::start().await;
    for number in 0..widgets {
        add(&rig.one, &format!("w{number:02}"));
    }
    rig
}

fn in_one(rig: &Rig, client: Client) -> Client {
    client
        .with_source(Source::workspace(rig.one.cluster()))
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_is_one_request_that_goes_on_as_the_watch() {
    let rig = rig_with(300).await;
    let informer = rig.client().informer(WIDGETS).start().unwrap();
    rig.converge(&informer).await;
    add(&rig.one, "later");
    rig.converge(&informer).await;
    assert_eq!(
        (
            rig.streaming_lists(),
            rig.requests(Verb::Watch).len(),
            rig.lists()
        ),
        (1, 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_without_streaming_lists_is_paged() {
    let streaming = |fault: Fault| fault.on_query("sendInitialEvents");
    let lagging = Fault::watch_error(504)
        .message("Too large resource version")
        .retry_after(1);
    let faults = [
        (Fault::streaming_list_refused(), 1),
        (Fault::streaming_list_error(), 1),
        (streaming(Fault::silent_watch()), 1),
        (streaming(Fault::closed_watch()), 2),
        (streaming(lagging), 2),
    ];
    for (fault, attempts) in faults {
        let rig = rig_with_pages(5).await;
        rig.kcp.inject(fault);
        let informer = in_one(&rig, rig.client_with(brisk().page_size(2)))
            .informer(WIDGETS)
            .start()
            .unwrap();
        assert!(informer.settled().await.state().is_synced());
        rig.converge(&informer).await;
        assert_eq!(rig.requests(Verb::List).len(), 3);

        sleep(seconds(1)).await;
        rig.kcp.cut_watches();
        add(&rig.one, "later");
        rig.kcp.compact();
        rig.converge(&informer).await;
        assert_eq!(rig.streaming_lists(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn readers_never_see_a_part_of_a_list() {
    let rig = rig_with_pages(10).await;
    rig.kcp
        .inject(Fault::delay(seconds(1)).on_query("continue="));
    let informer = in_one(&rig, rig.client_with(paged().page_size(2)))
        .informer(WIDGETS)
        .start()
        .unwrap();
    for _ in 0..2 {
        let (before, after) = (held(&informer), truth([&rig.one, &rig.two], WIDGETS));
        until("the list", || {
            let now = held(&informer);
            assert!(now == before || now == after, "{now:?}");
            now == after
        })
        .await;
        rig.kcp.cut_watches();
        for object in rig.one.list(WIDGETS).unwrap().iter().skip(2).step_by(2) {
            rig.one
                .delete(WIDGETS, object["metadata"]["name"].as_str().unwrap())
                .unwrap();
        }
        touch(&rig.one, "w01");
        touch(&rig.one, "w00");
        rig.kcp.compact();
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_fails_halfway_changes_nothing() {
    let rig = rig_with_pages(6).await;
    let (informer, mut replay) = rig
        .follow(&in_one(&rig, rig.client_with(paged().page_size(2))))
        .await;
    let broken = rig.kcp.inject(Fault::status(500).on_query("continue="));
    rig.kcp.cut_watches();
    touch(&rig.one, "w00");
    rig.one.delete(WIDGETS, "w01").unwrap();
    rig.kcp.compact();
    sleep(seconds(30)).await;
    assert!(informer.status().is_stale() && informer.status().state().error().is_some());
    assert_eq!(replay.drain(), NOTHING);
    broken.clear();
    rig.converge(&informer).await;
    assert_eq!(sorted(replay.drain()), ["deleted w01", "modified w00"]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_token_starts_the_list_over_and_at_last_without_pages() {
    for (expiries, is_last_paged) in [(1, true), (usize::MAX, false)] {
        let rig = rig_with_pages(5).await;
        rig.kcp.inject(Fault::expired_continue().times(expiries));
        let informer = in_one(&rig, rig.client_with(paged().page_size(2)))
            .informer(WIDGETS)
            .start()
            .unwrap();
        assert!(informer.settled().await.state().is_synced());
        rig.converge(&informer).await;
        let lists = rig.requests(Verb::List);
        assert_eq!(
            (lists.len(), lists[4].query.contains("limit=")),
            (5, is_last_paged)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_from_an_abandoned_page_does_not_survive() {
    let rig = rig_with_pages(0).await;
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| drop(add(&rig.one, name)));
    let slow = rig
        .kcp
        .inject(Fault::delay(seconds(1)).on_query("continue=").times(1));
    let informer = in_one(&rig, rig.client_with(paged().page_size(1)))
        .informer(WIDGETS)
        .start()
        .unwrap();
    until("the second page", || slow.fired() == 1).await;
    rig.one.delete(WIDGETS, "a").unwrap();
    rig.kcp.compact();
    informer.synced().await.unwrap();
    assert_eq!(names(informer.store().list()), ["b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn an_oversized_page_is_fetched_again_smaller() {
    let rig = rig_with_pages(40).await;
    for name in ["w00", "w02", "w04", "w06"] {
        let bulky = json!({"metadata": {"annotations": {"bulk": "x".repeat(40_000)}}});
        rig.one.patch(WIDGETS, name, bulky).unwrap();
    }
    let builder = Client::builder()
        .watch_options(paged())
        .limits(Limits::default().page_bytes(100_000));
    let informer = in_one(&rig, rig.build(builder))
        .informer(WIDGETS)
        .start()
        .unwrap();
    assert!(informer.settled().await.state().is_synced());
    rig.converge(&informer).await;
    assert!(
        rig.requests(Verb::List)
            .iter()
            .any(|list| list.query.contains("limit=2"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_protobuf_gets_json() {
    let rig = rig_with(1).await;
    rig.kcp
        .inject(Fault::status(406).on_verb(Verb::List).times(1));
    let informer = rig.client_with(paged()).informer(WIDGETS).start().unwrap();
    informer.synced().await.unwrap();
    rig.converge(&informer).await;
}
