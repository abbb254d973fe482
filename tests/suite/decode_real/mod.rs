//! The decoders, on the bytes of a real kube-apiserver.

use crate::support::{Bare, eventually_ok, widget_crd};
use http_body_util::BodyExt;
use kcp_kube::{
    ClusterName, Limits,
    internals::{Seen, Wire},
};
use kube::{client::Body, core::ObjectMeta};
use serde_json::json;

const WIDGETS: &str = "/apis/example.io/v1/namespaces/default/widgets";

fn wire() -> Wire {
    Wire::new(Some(ClusterName::implicit()), Limits::default(), &[])
}

/// The content type and body of a list or watch of widgets' metadata in `format`.
async fn read(server: &Bare, format: &str, query: &str) -> (String, Vec<u8>) {
    let suffix = if query.contains("watch=") { "" } else { "List" };
    let request = http::Request::get(format!("{WIDGETS}?{query}")).header(
        "accept",
        format!("{format};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1"),
    );
    let client = kube::Client::try_from(server.config()).unwrap();
    let reply = client
        .send(request.body(Body::empty()).unwrap())
        .await
        .unwrap();
    let content_type = reply.headers()["content-type"].to_str().unwrap().to_owned();
    assert!(
        reply.status() == 200 && content_type.starts_with(format),
        "{reply:?}"
    );
    (
        content_type,
        reply.into_body().collect().await.unwrap().to_bytes().into(),
    )
}

async fn list(server: &Bare, format: &str, query: &str) -> (Vec<Seen>, String, String) {
    let ((content_type, body), mut seen) = (read(server, format, query).await, Vec::new());
    let end = wire()
        .list(&content_type, body.chunks(100), |item, _| seen.push(item))
        .unwrap();
    (seen, end.0, end.1)
}

/// All frames of a watch. One that times out on a slow server before `least` frames is repeated.
async fn watch(server: &Bare, format: &str, query: &str, least: usize) -> Vec<Seen> {
    let query = format!("watch=true&timeoutSeconds=3&{query}");
    eventually_ok(async || {
        let ((content_type, body), mut seen) = (read(server, format, &query).await, Vec::new());
        wire()
            .watch(&content_type, body.chunks(100), |frame| seen.push(frame))
            .unwrap();
        if seen.len() < least {
            return Err(format!("{least} frames, not {seen:?}"));
        }
        Ok(seen)
    })
    .await
}

fn meta(seen: &Seen) -> ObjectMeta {
    match seen {
        Seen::Object(object) => object.to_meta(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn both_formats_say_what_the_server_stored() {
    // Without its watch cache, this server offers streaming lists on any etcd.
    let Some(server) = Bare::private(&["--watch-cache=false"]).await else {
        return;
    };
    server
        .install(widget_crd("example.io", "v1", &["v1"]))
        .await;
    let (_, before, _) = list(&server, "application/json", "").await;
    let owner = json!({"apiVersion": "v1", "kind": "K", "name": "o", "uid": "u", "controller": true, "blockOwnerDeletion": false});
    let rich = json!({
        "name": "a", "generateName": "g-", "labels": {"b": "", "a": "1"}, "ownerReferences": [owner],
        "annotations": {"note": "<\"é🦀\\\n\u{2028}>".repeat(50)}, "finalizers": ["example.io/z", "example.io/a"],
    });
    for metadata in [rich, json!({"name": "b"}), json!({"name": "c"})] {
        let widget = json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}});
        server.create(WIDGETS, widget).await;
    }
    server.delete(&format!("{WIDGETS}/a")).await;
    server.delete(&format!("{WIDGETS}/c")).await;
    let mut stored = Vec::new();
    for name in ["a", "b"] {
        let widget = server.get(&format!("{WIDGETS}/{name}")).await.unwrap();
        let meta = serde_json::from_value(widget["metadata"].clone()).unwrap();
        stored.push(ObjectMeta {
            managed_fields: None,
            ..meta
        });
    }
    assert!(stored[0].deletion_timestamp.is_some());

    let formats = ["application/json", "application/vnd.kubernetes.protobuf"];
    for format in formats {
        let (first, version, token) = list(&server, format, "limit=1").await;
        let (second, same_version, end) = list(&server, format, &format!("continue={token}")).await;
        assert_eq!(
            [first, second]
                .concat()
                .iter()
                .map(meta)
                .collect::<Vec<_>>(),
            stored
        );
        assert_eq!((same_version, end), (version, String::new()));
        assert_eq!(list(&server, format, "labelSelector=none").await.0, []);

        let (since, streamed) = (
            format!("resourceVersion={before}"),
            "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true",
        );
        let (events, initial) = tokio::join!(
            watch(&server, format, &since, 5),
            watch(&server, format, streamed, 3)
        );
        let [_, b, _, a, Seen::Deleted(c)] = &events[..] else {
            panic!("{events:?}")
        };
        assert_eq!([meta(a), meta(b)], stored[..]);
        assert_eq!(meta(c).name.unwrap(), "c");
        assert!(
            matches!(
                initial[2],
                Seen::Bookmark {
                    initial_events_end: true,
                    ..
                }
            ),
            "{initial:?}"
        );
    }

    server.compact().await;
    for format in formats {
        let events = watch(&server, format, &format!("resourceVersion={before}"), 1).await;
        let [Seen::Error(status)] = &events[..] else {
            panic!("{events:?}")
        };
        assert_eq!((status.code, status.reason.as_str()), (410, "Expired"));
    }
}
