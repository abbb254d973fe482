use std::time::Duration;

use kcp_kube::testing::{Fault, Verb};
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::embedded::raw::*;

#[tokio::test]
async fn a_fault_strikes_what_it_matches_as_often_as_it_says() {
    let (kcp, team, raw) = setup(&["a"]).await;
    let fault = kcp.inject(
        Fault::status(429)
            .retry_after(2)
            .on_verb(Verb::List)
            .on_resource(RESOURCE)
            .after(1)
            .times(2),
    );
    team.list(RESOURCE).unwrap();
    raw.get(&format!("{WIDGETS}/a")).await.expect(200);
    raw.get("/api/v1/secrets").await.expect(200);
    raw.get(WIDGETS).await.expect(200);
    assert_eq!(raw.get(WIDGETS).await.headers["retry-after"], "2");
    assert_eq!(
        raw.get(WIDGETS).await.expect(429)["reason"],
        "TooManyRequests"
    );
    raw.get(&format!("{WIDGETS}?limit=1")).await.expect(200);
    assert_eq!((fault.fired(), kcp.faults_fired()), (2, 2));
    let log = kcp.requests();
    assert_eq!(
        log.iter().map(|request| request.status).collect::<Vec<_>>(),
        [200, 200, 200, 429, 429, 200]
    );
    assert_eq!(
        log[5].to_string(),
        format!("GET /clusters/{}{WIDGETS}?limit=1 200", team.cluster())
    );
    kcp.clear_requests();
    assert!(kcp.requests().is_empty());
}

#[tokio::test]
async fn each_refusal_spares_the_neighbouring_request() {
    let (kcp, _, _) = setup(&["a"]).await;
    let shard = Raw(kcp.kube_client());
    let (own, secrets) = (
        &*format!("/clusters/root:team{WIDGETS}"),
        "/clusters/root/api/v1/secrets",
    );
    for (fault, struck, code, spared) in [
        (
            Fault::text(503, "Not available.").on_cluster("root"),
            secrets.into(),
            503,
            own,
        ),
        (
            Fault::raw(418, "{").on_path("secrets"),
            secrets.into(),
            418,
            own,
        ),
        (
            Fault::status(401).on_query("limit"),
            format!("{own}?limit=1"),
            401,
            own,
        ),
        (
            Fault::expired_continue(),
            format!("{own}?continue=x"),
            410,
            own,
        ),
        (
            Fault::too_large_resource_version(),
            format!("{own}?resourceVersion=1"),
            504,
            own,
        ),
        (
            Fault::streaming_list_refused(),
            format!("{own}?watch=1&sendInitialEvents=true"),
            422,
            own,
        ),
        (Fault::broken_crd(RESOURCE), ALL_WIDGETS.into(), 404, own),
        (
            Fault::broken_discovery("example.io", 403),
            "/clusters/root:team/apis/example.io/v1".into(),
            403,
            own,
        ),
    ] {
        let fault = kcp.inject(fault);
        shard.get_as(&struck, METADATA_LIST).await.expect(code);
        shard.get(spared).await.expect(200);
        assert_eq!(fault.fired(), 1, "{struck}");
        fault.clear();
    }
}

#[tokio::test]
async fn only_a_lost_reply_lets_the_write_through() {
    let (kcp, team, in_process) = setup(&[]).await;
    for raw in [in_process, Raw::over_tcp(team.config())] {
        for (fault, written) in [(Fault::disconnect(), false), (Fault::lost_reply(), true)] {
            kcp.inject(fault.times(1));
            assert!(
                raw.try_send("POST", WIDGETS, "application/json", widget("a"))
                    .await
                    .is_err()
            );
            assert_eq!(team.delete(RESOURCE, "a").is_ok(), written);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn delays_and_hangs() {
    let (kcp, _, raw) = setup(&[]).await;
    let started = Instant::now();
    kcp.inject(Fault::delay(Duration::from_secs(7)).times(1));
    kcp.inject(Fault::hang());
    raw.get(WIDGETS).await.expect(200);
    assert_eq!(started.elapsed().as_secs(), 7);
    assert!(
        timeout(Duration::from_secs(3600), raw.get(WIDGETS))
            .await
            .is_err()
    );
    kcp.clear_faults();
    raw.get(WIDGETS).await.expect(200);
}

#[tokio::test(start_paused = true)]
async fn new_and_open_watches_go_wrong() {
    let (kcp, team, raw) = setup(&["a"]).await;
    let streaming = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&timeoutSeconds=1";
    for (fault, outcome) in [
        (Fault::closed_watch(), "end"),
        (Fault::silent_watch(), "silence"),
        (Fault::watch_error(410), "ERROR 410"),
        (Fault::streaming_list_error(), "ERROR 500"),
    ] {
        kcp.inject(fault.times(1));
        raw.watch(WIDGETS, streaming).await.expect(&[outcome]).await;
    }
    let actions: [(&dyn Fn(), _); 4] = [
        (&|| kcp.cut_watches(), "cut"),
        (&|| kcp.close_watches(), "end"),
        (&|| kcp.silence_watches(), "silence"),
        (&|| kcp.fail_watches(500), "ERROR 500"),
    ];
    for (size, (action, outcome)) in actions.into_iter().enumerate() {
        let mut events = raw.watch(WIDGETS, "").await;
        events.expect(&["ADDED a"]).await;
        action();
        team.patch(RESOURCE, "a", json!({"spec": {"size": 10 + size}}))
            .unwrap();
        events.expect(&[outcome]).await;
    }
}

#[tokio::test]
async fn an_object_is_corrupted_and_healed() {
    let (_kcp, team, raw) = setup(&["a"]).await;
    let mut events = raw.watch(WIDGETS, "").await;
    team.corrupt(RESOURCE, "a").unwrap();
    team.patch(RESOURCE, "a", json!({"spec": {"size": 2}}))
        .unwrap();
    team.heal(RESOURCE, "a").unwrap();
    for corrupt in [false, true, true, false] {
        assert_eq!(
            events.next().await["object"]["metadata"]["labels"].is_array(),
            corrupt
        );
    }
}
