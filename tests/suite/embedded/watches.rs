use serde_json::json;

use crate::embedded::raw::*;
use crate::support::{DEADLINE, holds_within};

#[tokio::test]
async fn a_watch_resumes_and_follows_its_selector() {
    let (kcp, team, raw) = setup(&["a"]).await;
    let start = raw.get(WIDGETS).await.expect(200)["metadata"]["resourceVersion"].take();
    let label = |value| {
        team.patch(RESOURCE, "a", json!({"metadata": {"labels": {"x": value}}}))
            .unwrap()
    };
    label("1");
    let query = format!(
        "labelSelector=x in (1,2)&resourceVersion={}",
        start.as_str().unwrap()
    )
    .replace(' ', "+");
    let mut events = Raw::over_tcp(kcp.config()).watch(ALL_WIDGETS, &query).await;
    label("2");
    label("2");
    let left = label("3");
    events.expect(&["ADDED a", "MODIFIED a"]).await;
    let deleted = events.next().await;
    assert_eq!(deleted["type"], "DELETED");
    assert_eq!(deleted["object"]["metadata"]["labels"]["x"], "2");
    assert_eq!(
        deleted["object"]["metadata"]["resourceVersion"],
        left["metadata"]["resourceVersion"]
    );
    kcp.compact();
    raw.watch(WIDGETS, &query)
        .await
        .expect(&["ERROR 410", "end"])
        .await;
    label("1");
    team.uninstall(crd()).unwrap();
    events.expect(&["ADDED a", "DELETED a", "end"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_ends_with_a_bookmark_and_times_out() {
    let (kcp, _, raw) = setup(&["a", "b"]).await;
    let query = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=90";
    let (started, mut events) = (tokio::time::Instant::now(), raw.watch(WIDGETS, query).await);
    events.expect(&["ADDED a", "ADDED b"]).await;
    assert_eq!(
        events.next().await["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"],
        "true"
    );
    kcp.send_bookmarks();
    for seconds in [0, 60, 90] {
        events.expect(&["BOOKMARK"]).await;
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
    events.expect(&["end"]).await;
    raw.get(&format!("{WIDGETS}?watch=true&sendInitialEvents=true"))
        .await
        .expect(422);
}

#[tokio::test(start_paused = true)]
async fn a_watch_from_the_future_is_silent() {
    let (_kcp, team, raw) = setup(&[]).await;
    let mut events = raw
        .watch(
            WIDGETS,
            "resourceVersion=99999&allowWatchBookmarks=true&timeoutSeconds=90",
        )
        .await;
    team.create(widget("a")).unwrap();
    events.expect(&["end"]).await;
}

#[tokio::test]
async fn a_watch_that_falls_out_of_the_history_expires() {
    let (_kcp, team, raw) = setup(&[]).await;
    let mut events = raw.watch("/api/v1/configmaps", "").await;
    for _ in 0..5001 {
        team.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))
            .unwrap();
        team.delete("configmaps", "a").unwrap();
    }
    events.expect(&["ERROR 410", "end"]).await;
}

#[tokio::test]
async fn watches_and_connections_are_counted_and_end_with_the_server() {
    let (kcp, team, in_process) = setup(&[]).await;
    let (config, tasks) = (team.config(), || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    });
    let events = Raw::over_tcp(config.clone()).watch(WIDGETS, "").await;
    assert_eq!(
        (
            kcp.open_watches(),
            kcp.open_watches_of(RESOURCE),
            kcp.open_connections()
        ),
        (1, 1, 1)
    );
    drop(events);
    assert!(
        holds_within(DEADLINE, || kcp.open_watches() + kcp.open_connections()
            == 0)
        .await
    );

    let raw = Raw::over_tcp(config);
    let watches = [
        raw.watch(WIDGETS, "").await,
        in_process.watch(WIDGETS, "").await,
    ];
    drop((kcp, team));
    for (mut events, raw) in watches.into_iter().zip([raw, in_process]) {
        events.expect(&["cut"]).await;
        assert!(raw.try_send("GET", WIDGETS, "", json!(null)).await.is_err());
    }
    assert!(holds_within(DEADLINE, || tasks() == 0).await);
}
