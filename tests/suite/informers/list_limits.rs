//! Lists that are too slow, or too large over all their pages.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use kcp_kube::{Client, Error, ErrorKind, Limits, Source, WatchOptions};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::informers::kit::*;
use crate::support::{DEADLINE, World, kcp_scenarios};

kcp_scenarios!(a_list_is_limited_in_bytes_over_all_its_pages);

async fn a_list_is_limited_in_bytes_over_all_its_pages(world: World) {
    let space = world.new_workspace().await;
    for number in 0..12 {
        let (metadata, data) = (
            json!({"name": format!("m{number}")}),
            json!({"a": "x".repeat(10_000)}),
        );
        space.add(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await;
    }
    for options in [paged().page_size(2), WatchOptions::default()] {
        for (bytes, fits) in [(100_000, false), (200_000, true)] {
            let builder = Client::builder().limits(Limits::default().list_bytes(bytes));
            let client = builder
                .watch_options(options)
                .config(world.shard_config(0).await);
            let client = client
                .unwrap()
                .with_source(Source::workspace(space.cluster()))
                .unwrap();
            let informer = client
                .informer("configmaps")
                .full::<Value>()
                .start()
                .unwrap();
            let synced = timeout(DEADLINE, informer.synced()).await.unwrap();
            let workspace = client.workspace(space.cluster()).unwrap();
            let listed = workspace.list("configmaps").full::<Value>().await;
            for result in [synced, listed.map(drop)] {
                assert_eq!(result.is_ok(), fits, "{bytes} bytes: {result:?}");
                if let Err(error) = result {
                    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
                    assert!(error.to_string().contains("Limits::list_bytes"), "{error}");
                }
            }
            assert_eq!(informer.store().is_empty(), !fits);
        }
    }
}

const LIST: &str = r#"{"kind":"List","items":["#;
const ITEM: &str = r#"{"metadata":{"name":"a","uid":"u","resourceVersion":"1"}}"#;

/// A client whose every list and stream of widgets is `beginning`, and then `piece` after each `gap`.
fn dripping(
    options: WatchOptions,
    beginning: &'static str,
    piece: String,
    gap: Duration,
) -> Client {
    let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let is_list = request.uri().path().ends_with("/widgets");
        let pieces = stream::repeat(Bytes::from(piece.clone())).then(move |piece| async move {
            sleep(gap).await;
            piece
        });
        let pieces = stream::iter([Bytes::from(beginning)]).chain(pieces);
        let frames = pieces
            .take(if is_list { usize::MAX } else { 0 })
            .map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
        let reply = http::Response::builder().status(if is_list { 200 } else { 404 });
        std::future::ready(reply.body(StreamBody::new(frames.boxed())))
    });
    let builder = Client::builder()
        .timeout(seconds(30))
        .watch_options(options);
    builder
        .kube_client(kube::Client::new(server, "default"))
        .unwrap()
}

/// An informer's first failure, and the whole minutes until then.
async fn failure(client: Client, source: Source, resource: &str) -> (Error, u64) {
    let (started, client) = (Instant::now(), client.with_source(source).unwrap());
    let informer = client.informer(resource).start().unwrap();
    let mut failures = informer
        .statuses()
        .filter_map(|it| std::future::ready(it.state().error().cloned()));
    let error = timeout(seconds(7200), failures.next())
        .await
        .expect("a failure");
    (error.unwrap(), started.elapsed().as_secs() / 60)
}

#[tokio::test(start_paused = true)]
async fn bytes_that_add_up_to_no_object_end_with_the_request_timeout() {
    let patient = WatchOptions::default().timeout(seconds(86_400));
    for (options, beginning, gap, source) in [
        (paged(), LIST, 5, Source::single()),
        (paged(), LIST, 5, Source::wildcard()),
        (patient, "", 4, Source::wildcard()),
    ] {
        let client = dripping(options, beginning, " ".into(), seconds(gap));
        // Of a built-in, a wildcard has nothing but streams.
        let (error, minutes) = failure(client, source, "widgets").await;
        assert_eq!((error.kind(), minutes), (ErrorKind::Timeout, 0), "{error}");
        assert!(
            error.to_string().contains("no whole object for 30s"),
            "{error}"
        );
    }
    let client = dripping(paged(), LIST, " ".into(), seconds(5));
    let workspace = client.own_workspace().unwrap();
    let listed = timeout(
        seconds(60),
        workspace.list("widgets.v1.example.io").into_future(),
    )
    .await;
    assert!(listed.expect("an end").is_err());
}

#[tokio::test(start_paused = true)]
async fn objects_that_drip_without_end_meet_the_limit_in_time() {
    let patient = WatchOptions::default().timeout(seconds(86_400));
    let event = format!(r#"{{"type":"ADDED","object":{ITEM}}}"#);
    for (options, beginning, piece) in [(paged(), LIST, format!("{ITEM},")), (patient, "", event)] {
        let client = dripping(options, beginning, piece, seconds(4));
        let (error, minutes) = failure(client, Source::single(), WIDGETS).await;
        assert_eq!(
            (error.kind(), minutes),
            (ErrorKind::LimitExceeded, 30),
            "{error}"
        );
        assert!(error.to_string().contains("Limits::list_time"), "{error}");
    }
}
