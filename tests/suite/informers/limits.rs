//! Replies without end, read by a child process that has little memory.

use std::convert::Infallible;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use kcp_kube::{Client, ErrorKind, Limits, Source};
use serde_json::json;

use crate::informers::kit::*;

const MIB: usize = 1 << 20;
const MEMORY_CAP: usize = 256 * MIB;
const EMPTY_LIST: &str = r#"{"kind":"List","metadata":{"resourceVersion":"1"},"items":[]}"#;

#[test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "needs Linux's limit on a process's data"
)]
fn endless_replies_are_refused_under_a_memory_cap() {
    let capped = format!(r#"ulimit -d {} && exec "$0" "$@""#, MEMORY_CAP / 1024);
    let child = Command::new("sh")
        .args(["-c", &capped])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "informers::limits::under_the_cap"])
        .env("MEMORY_IS_CAPPED", "1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&child.stdout) + String::from_utf8_lossy(&child.stderr);
    assert!(
        child.status.success() && said.contains("1 passed"),
        "{said}"
    );
}

/// A body: its beginning, and then, unless that is empty, one piece over and over.
struct Reply(u16, String, String);

fn once(body: impl ToString) -> Reply {
    Reply(200, body.to_string(), String::new())
}

fn endless(beginning: &str, piece: &str) -> Reply {
    Reply(200, beginning.into(), piece.repeat(65_536 / piece.len()))
}

fn page(token: usize, items: usize) -> Reply {
    let item = |number| json!({"metadata": {"name": format!("w{token}-{number}"), "uid": "u", "resourceVersion": "1"}});
    let metadata = json!({"resourceVersion": "1", "continue": format!("t{token}")});
    once(
        json!({"kind": "List", "metadata": metadata, "items": Vec::from_iter((0..items).map(item))}),
    )
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Asked {
    Discovery,
    Page,
    /// The fallback after expired tokens.
    WholeList,
    StreamingList,
    Watch,
}

/// Runs an informer against a server that gives `reply` to the requests of one kind, numbered
/// from 0. Checks that it fails with `words`, having been sent at most `max_bytes`.
async fn refuses(
    (target, limits): (Asked, Limits),
    reply: impl Fn(usize) -> Reply + Send + 'static,
    (words, max_bytes): (&str, usize),
) {
    let sent = Arc::new(AtomicUsize::new(0));
    let (counter, mut numbers) = (sent.clone(), 0..);
    let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let has = |part| request.uri().to_string().contains(part);
        let asked = match () {
            () if !has("widgets") => Asked::Discovery,
            () if has("sendInitialEvents") => Asked::StreamingList,
            () if has("watch=") => Asked::Watch,
            () if has("limit=") => Asked::Page,
            () => Asked::WholeList,
        };
        let Reply(code, beginning, piece) = match asked {
            _ if asked == target => reply(numbers.next().unwrap()),
            Asked::Page if target == Asked::WholeList => Reply(410, String::new(), String::new()),
            Asked::Page if target == Asked::Watch => once(EMPTY_LIST),
            Asked::Page => Reply(500, String::new(), String::new()),
            _ => Reply(404, String::new(), String::new()),
        };
        let counter = counter.clone();
        let pieces = stream::repeat(Bytes::from(piece))
            .take_while(|piece| std::future::ready(!piece.is_empty()));
        let frames = stream::iter([Bytes::from(beginning)])
            .chain(pieces)
            .then(move |piece| {
                counter.fetch_add(piece.len(), SeqCst);
                async {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    Ok::<_, Infallible>(Frame::data(piece))
                }
            });
        std::future::ready(
            http::Response::builder()
                .status(code)
                .body(StreamBody::new(frames.boxed())),
        )
    });
    let options = brisk().timeout(seconds(5)).backoff(seconds(1), seconds(1));
    let builder = Client::builder().limits(limits).watch_options(options);
    let client = builder
        .kube_client(kube::Client::new(server, "default"))
        .unwrap();
    let informer = client
        .with_source(Source::single())
        .unwrap()
        .informer(WIDGETS)
        .start()
        .unwrap();
    let failure = || informer.status().state().error().cloned();
    within(seconds(2000), words, || failure().is_some()).await;
    let (error, sent) = (failure().unwrap(), sent.load(SeqCst));
    assert!(error.to_string().contains(words), "{target:?}: {error}");
    assert_eq!(
        error.kind() == ErrorKind::LimitExceeded,
        !words.contains("500") && !words.contains("silent"),
        "{error}"
    );
    assert!(
        sent <= max_bytes,
        "{target:?}: {error}: only after {sent} bytes"
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "run by endless_replies_are_refused_under_a_memory_cap"]
async fn under_the_cap() {
    use Asked::*;
    if std::env::var_os("MEMORY_IS_CAPPED").is_some() {
        let mut probe = Vec::<u8>::new();
        assert!(
            probe.try_reserve(MEMORY_CAP).is_err(),
            "the cap has no effect"
        );
        std::hint::black_box(probe);
    }
    let stock = Limits::default();
    let small = stock
        .object_bytes(MIB)
        .page_bytes(MIB)
        .list_objects(20_000)
        .list_pages(1000);
    let (event, list) = (
        r#"{"type":"ADDED","object":{"metadata":{"name":"a"},"spec":"#,
        r#"{"kind":"List","items":["#,
    );
    let item = r#"{"metadata":{"name":"a","uid":"u","resourceVersion":"1"}}"#;
    let (items, events) = (
        format!("{item},"),
        format!(r#"{{"type":"ADDED","object":{item}}}"#),
    );
    let body = |beginning: &str, piece: &str| {
        let (beginning, piece) = (beginning.to_owned(), piece.to_owned());
        move |_| endless(&beginning, &piece)
    };

    let too_large = "Limits::object_bytes";
    refuses(
        (Watch, stock),
        body(&format!("{event}\""), "x"),
        (too_large, 17 * MIB),
    )
    .await;
    refuses(
        (StreamingList, small),
        body(&format!("{event}\""), "x"),
        (too_large, 2 * MIB),
    )
    .await;
    refuses(
        (Page, small.page_bytes(8 * MIB)),
        body(&format!("{list}{{\"a\":\""), "x"),
        (too_large, 2 * MIB),
    )
    .await;
    refuses(
        (Discovery, stock),
        body(r#"{"name":""#, "x"),
        ("8388608 bytes", 9 * MIB),
    )
    .await;
    refuses((Watch, stock), body(event, "["), ("Limits::nesting", MIB)).await;
    refuses(
        (Page, stock),
        body(&format!("{list}{{\"a\":"), r#"{"a":"#),
        ("Limits::nesting", MIB),
    )
    .await;

    let (page_size, count) = ("1048576 bytes", "20000 objects");
    refuses((Page, small), body(list, &items), (page_size, 7 * MIB)).await;
    refuses((Page, small), body(list, " "), (page_size, 7 * MIB)).await;
    refuses((WholeList, small), body(list, " "), (page_size, 2 * MIB)).await;
    refuses((WholeList, small), body(list, &items), (count, 2 * MIB)).await;
    refuses((StreamingList, small), body("", &events), (count, 2 * MIB)).await;

    refuses(
        (Page, stock),
        |_| page(0, 10),
        ("repeats its continue token", 2000),
    )
    .await;
    refuses(
        (Page, stock),
        |number| page(number % 7, 10),
        ("repeats its continue token", 20_000),
    )
    .await;
    refuses((Page, small), |number| page(number, 0), ("1000 pages", MIB)).await;
    refuses((Page, small), |number| page(number, 100), (count, 2 * MIB)).await;

    // These hold no memory, and end by the clock.
    refuses((Watch, stock), body("", " "), ("went silent", 70 * MIB)).await;
    refuses(
        (StreamingList, stock),
        body("", " "),
        ("answered 500", 70 * MIB),
    )
    .await;
    let endless_refusal = |_| Reply(500, String::new(), "x".repeat(65_536));
    refuses((Watch, small), endless_refusal, ("answered 500", 2 * MIB)).await;
}
