//! What a 404 means.

use futures_util::StreamExt;
use kcp_kube::testing::Fault;
use kcp_kube::{Informer, Source};
use serde_json::Value;
use tokio::time::sleep;

use crate::informers::kit::*;
use crate::informers::replay::Replay;

fn is_waiting<T: kcp_kube::Item>(informer: &Informer<T>) -> bool {
    informer.status().state().is_waiting()
}

#[tokio::test(start_paused = true)]
async fn an_api_is_picked_up_within_seconds_however_long_it_was_missing() {
    let rig = Rig::without_widgets().await;
    let informer = rig.client().informer(WIDGETS).start().unwrap();
    let mut replay = Replay::new(informer.subscribe());
    for first in [true, false] {
        until("waiting", || {
            is_waiting(&informer) && !informer.status().is_stale()
        })
        .await;
        let state = informer.status().state().to_string();
        assert!(
            state.contains(WIDGETS) && state.contains("no CRD or APIBinding"),
            "{state}"
        );
        assert!(informer.store().is_empty());
        rig.kcp.clear_requests();
        sleep(seconds(1000)).await;
        assert!(rig.lists() <= 1010, "{} lists", rig.lists());
        assert_eq!(informer.status().has_synced(), !first);

        rig.one.install(widgets()).unwrap();
        add(&rig.one, "a");
        within(seconds(3), "the first object", || {
            informer.store().len() == 1
        })
        .await;
        // The wait has left no long backoff behind.
        rig.kcp.cut_watches();
        touch(&rig.one, "a");
        within(seconds(1), "resuming", || {
            held(&informer) == truth([&rig.one], WIDGETS)
        })
        .await;
        rig.one.uninstall(widgets()).unwrap();
    }
    until("the deletion", || informer.store().is_empty()).await;
    let expected = [
        "added a",
        "synced",
        "modified a",
        "deleted a",
        "added a",
        "modified a",
        "deleted a",
    ];
    assert_eq!(replay.drain(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_404_alone_keeps_the_store_and_marks_it_stale() {
    let from_a_proxy = Fault::text(404, "default backend");
    for (fault, in_one_workspace) in [
        (Fault::broken_crd(WIDGETS), false),
        (from_a_proxy.clone(), false),
        (from_a_proxy, true),
    ] {
        let rig = Rig::start().await;
        add(&rig.one, "a");
        let source = if in_one_workspace {
            Source::workspace("root:one")
        } else {
            Source::wildcard()
        };
        let (informer, mut replay) = rig.follow(&rig.client().with_source(source).unwrap()).await;
        rig.kcp.inject(fault);
        rig.kcp.cut_watches();
        sleep(seconds(300)).await;
        let status = informer.status();
        assert!(status.is_stale() && status.state().is_waiting());
        assert!(status.state().to_string().contains("its objects are kept"));
        assert_eq!(replay.drain(), NOTHING);

        touch(&rig.one, "a");
        rig.kcp.clear_faults();
        // The longest backoff is 15 s.
        within(seconds(16), "recovery", || !informer.status().is_stale()).await;
        assert_eq!(replay.drain(), ["modified a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn objects_leave_once_the_api_is_confirmed_gone() {
    for source in [Source::wildcard(), Source::workspace("root:one")] {
        let rig = Rig::start().await;
        add(&rig.one, "a");
        let (informer, mut replay) = rig.follow(&rig.client().with_source(source).unwrap()).await;
        let unreadable = rig
            .kcp
            .inject(Fault::status(403).on_verb(kcp_kube::testing::Verb::Discovery));
        rig.kcp.cut_watches();
        rig.one.uninstall(widgets()).unwrap();
        rig.two.uninstall(widgets()).unwrap();
        sleep(seconds(100)).await;
        assert_eq!(replay.drain(), NOTHING, "nothing has confirmed it");

        unreadable.clear();
        within(seconds(25), "the deletion", || informer.store().is_empty()).await;
        assert_eq!(replay.drain(), ["deleted a"]);
        assert!(is_waiting(&informer) && !informer.status().is_stale());
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_workspace_empties_its_informer() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let client = rig
        .client()
        .with_source(Source::workspace("root:one"))
        .unwrap();
    let (informer, mut replay) = rig.follow(&client).await;
    rig.kcp.cut_watches();
    rig.kcp.delete_workspace(&rig.one).unwrap();
    until("the deletion", || informer.store().is_empty()).await;
    assert_eq!(replay.drain(), ["deleted a"]);
    assert!(informer.status().state().to_string().contains("root:one"));
}

#[tokio::test(start_paused = true)]
async fn a_retired_version_is_replaced_without_waiting_or_deletions() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let client = rig
        .client()
        .with_source(Source::workspace(rig.one.cluster()))
        .unwrap();
    let (metadata, mut replay) = rig.follow(&client).await;
    let full = client.informer(WIDGETS).full::<Value>().start().unwrap();
    let pinned = client
        .informer("widgets.v1.example.io")
        .full::<Value>()
        .start()
        .unwrap();
    rig.converge(&full).await;
    rig.converge(&pinned).await;
    let states = tokio::spawn(
        metadata
            .statuses()
            .any(async |status| status.state().is_waiting()),
    );

    rig.one
        .install(widgets().versions(["v2"]).retired("v1"))
        .unwrap();
    rig.kcp.close_watches();
    sleep(seconds(60)).await;
    assert_eq!(full.store().list()[0]["apiVersion"], "example.io/v2");
    assert!(pinned.status().is_stale() && pinned.store().len() == 1);
    touch(&rig.one, "a");
    rig.converge(&metadata).await;
    assert_eq!(replay.drain(), ["modified a"]);
    drop((metadata, replay));
    assert!(!states.await.unwrap(), "it claimed to be waiting");
}

#[tokio::test(start_paused = true)]
async fn a_gap_in_discovery_while_versions_change_deletes_nothing() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let client = rig
        .client()
        .with_source(Source::workspace(rig.one.cluster()))
        .unwrap();
    let factory = client.factory().include(WIDGETS).start().unwrap();
    factory.settled().await;
    let mut replay = Replay::new(factory.subscribe());
    sleep(seconds(60)).await;
    replay.drain();

    let gap = rig.kcp.inject(Fault::broken_discovery("example.io", 404));
    rig.one
        .install(widgets().versions(["v2"]).retired("v1"))
        .unwrap();
    rig.kcp.close_watches();
    until("the gap", || gap.fired() > 0).await;
    sleep(seconds(1) / 3).await;
    gap.clear();
    touch(&rig.one, "a");
    sleep(seconds(60)).await;
    assert_eq!(replay.drain(), ["modified a"]);
}
