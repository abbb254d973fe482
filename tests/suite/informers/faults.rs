//! Watches that break, go silent or are refused.

use std::time::Duration;

use kcp_kube::ErrorKind;
use kcp_kube::testing::{Fault, Verb};
use tokio::time::{Instant, sleep, timeout};

use crate::informers::kit::*;

#[tokio::test(start_paused = true)]
async fn a_closed_or_cut_watch_resumes_without_a_list() {
    let rig = Rig::start().await;
    let (informer, mut replay) = rig.follow(&rig.client()).await;
    add(&rig.one, "a");
    rig.kcp.close_watches();
    touch(&rig.one, "a");
    rig.converge(&informer).await;
    rig.kcp.cut_watches();
    add(&rig.two, "brief");
    rig.two.delete(WIDGETS, "brief").unwrap();
    touch(&rig.one, "a");
    rig.converge(&informer).await;
    assert_eq!(
        replay.drain(),
        [
            "added a",
            "modified a",
            "added brief",
            "deleted brief",
            "modified a"
        ]
    );
    assert_eq!((rig.lists(), rig.requests(Verb::Watch).len()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn bookmarks_carry_a_quiet_watch_past_a_compaction_and_through_hours() {
    let rig = Rig::start().await;
    let (informer, mut replay) = rig.follow(&rig.client()).await;
    for round in 0..60 {
        rig.one.create_namespace(&format!("n{round}")).unwrap();
        rig.kcp.compact();
        rig.kcp.send_bookmarks();
        sleep(seconds(200)).await;
        assert!(informer.status().state().is_synced());
    }
    assert_eq!((rig.lists(), replay.drain().len()), (0, 0));
}

/// `lose_history` acts while no watch is open.
async fn relists_and_emits_exactly_the_differences(lose_history: impl Fn(&Rig)) {
    for options in [Default::default(), paged().page_size(2)] {
        let rig = Rig::start().await;
        for name in ["same", "edited", "gone", "namesake"] {
            add(&rig.one, name);
        }
        let (informer, mut replay) = rig.follow(&rig.client_with(options)).await;
        rig.kcp.cut_watches();
        touch(&rig.one, "edited");
        touch(&rig.one, "edited");
        rig.one.delete(WIDGETS, "gone").unwrap();
        rig.one.delete(WIDGETS, "namesake").unwrap();
        add(&rig.one, "namesake");
        add(&rig.two, "same");
        lose_history(&rig);
        rig.converge(&informer).await;
        let differences = [
            "added namesake",
            "added same",
            "deleted gone",
            "deleted namesake",
            "modified edited",
        ];
        assert_eq!(sorted(replay.drain()), differences);
        assert!(rig.lists() > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_410_event_causes_a_relist() {
    relists_and_emits_exactly_the_differences(|rig| rig.kcp.compact()).await;
}

#[tokio::test(start_paused = true)]
async fn a_410_status_causes_a_relist() {
    let fault = Fault::status(410)
        .on_verb(Verb::Watch)
        .on_resource(WIDGETS)
        .times(1);
    relists_and_emits_exactly_the_differences(|rig| drop(rig.kcp.inject(fault.clone()))).await;
}

#[tokio::test(start_paused = true)]
async fn a_resource_version_that_is_too_large_causes_a_relist() {
    let fault = Fault::too_large_resource_version()
        .on_resource(WIDGETS)
        .times(1);
    relists_and_emits_exactly_the_differences(|rig| drop(rig.kcp.inject(fault.clone()))).await;
}

#[tokio::test(start_paused = true)]
async fn a_garbled_watch_causes_a_relist() {
    let fault = Fault::raw(200, "<html>")
        .on_verb(Verb::Watch)
        .on_resource(WIDGETS)
        .times(1);
    relists_and_emits_exactly_the_differences(|rig| drop(rig.kcp.inject(fault.clone()))).await;
}

#[tokio::test(start_paused = true)]
async fn an_event_that_the_server_cannot_send_is_passed_by_a_relist() {
    for fault in [Fault::watch_error(500), Fault::closed_watch()] {
        relists_and_emits_exactly_the_differences(|rig| {
            let oldest = rig.one.get(WIDGETS, "same").unwrap();
            let first: u64 = oldest["metadata"]["resourceVersion"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap();
            // The informer has the four widgets, and resumes after the last.
            rig.kcp.inject(
                fault
                    .clone()
                    .on_query(&format!("resourceVersion={}", first + 3)),
            );
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_replaced() {
    let rig = Rig::start().await;
    let (informer, mut replay) = rig.follow(&rig.client()).await;
    rig.kcp.silence_watches();
    rig.kcp.inject(
        Fault::hang()
            .on_verb(Verb::Watch)
            .on_resource(WIDGETS)
            .times(1),
    );
    add(&rig.one, "a");
    within(seconds(126), "noticing", || informer.status().is_stale()).await;
    within(seconds(35), "the event", || informer.store().len() == 1).await;
    rig.converge(&informer).await;
    assert_eq!(replay.drain(), ["added a"]);
    assert_eq!((rig.kcp.open_watches_of(WIDGETS), rig.lists()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_server_restored_to_an_older_state_is_listed_again() {
    let (newer, restored) = (Rig::start().await, Rig::start().await);
    add(&newer.one, "lost");
    (0..100).for_each(|_| touch(&newer.one, "lost"));
    add(&restored.one, "kept");
    let server = std::sync::Arc::new(parking_lot::Mutex::new(newer.kcp.kube_client()));
    let current = server.clone();
    let proxy = tower::service_fn(move |request| {
        let server = current.lock().clone();
        async move { server.send(request).await }
    });
    let client = kcp_kube::Client::from_kube_client(kube::Client::new(proxy, "default")).unwrap();
    let (informer, mut replay) = newer.follow(&client).await;

    *server.lock() = restored.kcp.kube_client();
    newer.kcp.cut_watches();
    let is_restored = || names(informer.store().list()) == ["kept"];
    within(seconds(130), "the restored state", is_restored).await;
    assert_eq!(sorted(replay.drain()), ["added kept", "deleted lost"]);
}

#[tokio::test(start_paused = true)]
async fn no_lasting_fault_causes_a_hot_loop_or_goes_unreported() {
    let bookmark = r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1"}}}"#;
    let faults = [
        ("closed at once", Fault::closed_watch(), true),
        ("error event", Fault::watch_error(500), true),
        (
            "403 on watch alone",
            Fault::status(403).on_verb(Verb::Watch),
            true,
        ),
        (
            "405 on watch alone",
            Fault::status(405).on_verb(Verb::Watch),
            true,
        ),
        ("refused", Fault::disconnect(), true),
        ("garbage", Fault::raw(200, "<html>"), true),
        ("410 on everything", Fault::status(410), true),
        ("410 after each list", Fault::watch_error(410), false),
        (
            "a bookmark, then closed",
            Fault::raw(200, bookmark).on_verb(Verb::Watch),
            false,
        ),
    ];
    for (name, fault, is_failure) in faults {
        let rig = Rig::start().await;
        let (informer, _) = rig.follow(&rig.client()).await;
        rig.kcp.inject(fault);
        rig.kcp.cut_watches();
        sleep(seconds(60)).await;
        rig.kcp.clear_requests();
        for _ in 0..600 {
            sleep(seconds(1)).await;
            let status = informer.status();
            assert!(
                !is_failure || status.state().error().is_some(),
                "{name}: {}",
                status.state()
            );
        }
        // At the longest backoff that is 80 rounds, and a refused page is tried four times.
        let requests = rig.requests(Verb::Watch).len() + rig.requests(Verb::List).len();
        assert!(
            (40..=320).contains(&requests),
            "{name}: {requests} requests"
        );
        rig.kcp.clear_faults();
        add(&rig.one, "a");
        rig.converge(&informer).await;
    }
}

/// Cuts the watch, and measures how long the next takes to come.
async fn gap(rig: &Rig) -> Duration {
    let start = Instant::now();
    rig.kcp.cut_watches();
    until("the next watch", || rig.kcp.open_watches_of(WIDGETS) == 1).await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn the_backoff_is_jittered_and_resets_only_after_a_healthy_stretch() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    let (informer, _) = rig.follow(&rig.client()).await;
    let mut gaps = Vec::new();
    for _ in 0..20 {
        touch(&rig.one, "a");
        rig.converge(&informer).await;
        gaps.push(gap(&rig).await);
    }
    assert!(gaps[0] < seconds(1), "{gaps:?}");
    assert!(
        gaps[8..]
            .iter()
            .all(|gap| (seconds(7)..seconds(16)).contains(gap)),
        "{gaps:?}"
    );
    assert!(
        gaps[8..]
            .iter()
            .any(|gap| gap.abs_diff(gaps[8]) > seconds(1) / 2),
        "{gaps:?}"
    );

    sleep(seconds(16)).await;
    assert!(gap(&rig).await + gap(&rig).await < seconds(1));
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_cuts_watches_every_few_seconds_leaves_only_short_gaps() {
    let rig = Rig::start().await;
    let _following = rig.follow(&rig.client()).await;
    for _ in 0..20 {
        sleep(seconds(12)).await;
        assert!(gap(&rig).await < seconds(4));
    }
    assert_eq!(rig.lists(), 0);
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_by_watches_and_lists() {
    for (options, relist) in [
        (paged(), false),
        (paged(), true),
        (Default::default(), true),
    ] {
        let rig = Rig::start().await;
        let (informer, _) = rig.follow(&rig.client_with(options)).await;
        if relist {
            rig.kcp.fail_watches(410);
        } else {
            rig.kcp.cut_watches();
        }
        let throttle = rig.kcp.inject(
            Fault::status(429)
                .retry_after(20)
                .on_resource(WIDGETS)
                .times(1),
        );
        until("the 429", || throttle.fired() == 1).await;
        rig.kcp.clear_requests();
        add(&rig.one, "a");
        sleep(seconds(19)).await;
        assert!(rig.requests(Verb::Watch).is_empty() && rig.requests(Verb::List).is_empty());
        within(seconds(3), "the retry", || informer.store().len() == 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn refused_credentials_and_rights_show_at_once_and_heal() {
    for (code, kind) in [(401, ErrorKind::Unauthorized), (403, ErrorKind::Forbidden)] {
        let rig = Rig::start().await;
        add(&rig.one, "a");
        rig.kcp.inject(Fault::status(code));
        let informer = rig.client().informer(WIDGETS).start().unwrap();
        let refused = timeout(Duration::from_millis(50), informer.synced()).await;
        assert_eq!(refused.unwrap().unwrap_err().kind(), kind);
        assert!(!informer.status().has_synced());
        rig.kcp.clear_faults();
        rig.converge(&informer).await;

        sleep(seconds(20)).await;
        rig.kcp.inject(Fault::status(code));
        rig.kcp.cut_watches();
        let shown = || informer.status().state().error().map(|error| error.kind());
        within(Duration::from_millis(50), "the refusal", || {
            shown() == Some(kind)
        })
        .await;
        assert!(informer.status().is_stale() && informer.store().len() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_sync_is_awaited_through_an_outage() {
    let rig = Rig::start().await;
    rig.kcp.inject(Fault::status(503));
    let informer = rig.client().informer(WIDGETS).start().unwrap();
    assert_eq!(informer.status().state().to_string(), "syncing");
    assert!(timeout(seconds(100), informer.synced()).await.is_err());
    assert_eq!(
        informer
            .settled()
            .await
            .state()
            .error()
            .unwrap()
            .status_code(),
        Some(503)
    );
    rig.kcp.clear_faults();
    timeout(seconds(20), informer.synced())
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_undecodable_object_is_reported_and_keeps_its_last_state() {
    let rig = Rig::start().await;
    add(&rig.one, "bad");
    let (informer, mut replay) = rig.follow(&rig.client()).await;
    let reported = || {
        Vec::from_iter(
            informer
                .status()
                .undecodable()
                .map(|(key, _)| key.unwrap().name().to_owned()),
        )
    };
    rig.one.corrupt(WIDGETS, "bad").unwrap();
    add(&rig.two, "watched");
    until("the others go on", || informer.store().len() == 2).await;
    assert_eq!(reported(), ["bad"]);

    rig.kcp.cut_watches();
    add(&rig.two, "listed");
    rig.kcp.compact();
    until("the relist", || informer.store().len() == 3).await;
    assert_eq!(replay.drain(), ["added watched", "added listed"]);
    assert_eq!(reported(), ["bad"]);

    rig.one.heal(WIDGETS, "bad").unwrap();
    rig.converge(&informer).await;
    assert_eq!(replay.drain(), ["modified bad"]);
    assert_eq!(reported(), NOTHING);
}
