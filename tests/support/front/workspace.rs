//! `/clusters/<name>`: a proxy to that workspace's kube-apiserver.

use std::io;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;
use http::{Method, header};
use serde_json::{Value, json};

use super::resource::{CLUSTER, event_line};
use crate::support::wire::{self, Events, Incoming, JSON, JSON_PATCH, Reply, header_text, text};

const ANNOTATIONS: &str = "/metadata/annotations";

pub struct Workspace {
    cluster: String,
    client: kube::Client,
}

impl Workspace {
    pub fn new(cluster: String, config: kube::Config) -> Self {
        let client = wire::connect(config);
        Self { cluster, client }
    }

    pub async fn answer(&self, parts: Parts, body: Bytes) -> Response {
        let response = self.proxy(parts, body).await;
        response.unwrap_or_else(|_| wire::hang_up())
    }

    /// A GET on behalf of the sender of `parts`.
    pub async fn read(&self, parts: &Parts) -> kube::Result<Reply> {
        let credentials = header_text(&parts.headers, "authorization");
        let headers = [("authorization", credentials)];
        let response = wire::send(&self.client, "GET", parts.uri.path(), &headers, "".into());
        Reply::read(response.await?).await
    }

    async fn proxy(&self, mut parts: Parts, body: Bytes) -> kube::Result<Response> {
        let uri = parts.uri.clone();
        if !uri.path().starts_with("/api") {
            let response = wire::forward(&self.client, parts, body).await?;
            return Ok(response.map(Body::new));
        }
        negotiate_json(&mut parts);
        let response = self.write_without_cluster(parts, body).await?;
        if let Some(empty) = empty_version(uri.path()).filter(|_| response.status() == 404) {
            return Ok(wire::json_response(200, &empty));
        }

        let (mut head, body) = response.into_parts();
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.remove(header::TRANSFER_ENCODING);
        let body = if head.status == 200 && wire::is_watch(uri.query().unwrap_or_default()) {
            annotate_events(Events::new(body), self.cluster.clone())
        } else {
            let bytes = body.collect_bytes().await?;
            match serde_json::from_slice(&bytes) {
                Ok(mut value) if head.status.is_success() => {
                    annotate(&mut value, &self.cluster);
                    value.to_string().into()
                }
                _ => bytes.into(),
            }
        };
        Ok(Response::from_parts(head, body))
    }

    /// Forwards the request so that the annotation stays out of storage.
    async fn write_without_cluster(&self, parts: Parts, body: Bytes) -> kube::Result<Incoming> {
        let is_json_patch = header_text(&parts.headers, "content-type") == JSON_PATCH;
        let body = match serde_json::from_slice(&body) {
            Ok(Value::Array(operations)) if is_json_patch && parts.method == Method::PATCH => {
                return self.json_patch(parts, operations).await;
            }
            Ok(mut object) => match remove_cluster(Value::pointer_mut(&mut object, ANNOTATIONS)) {
                true => object.to_string().into(),
                false => body,
            },
            Err(_) => body,
        };
        wire::forward(&self.client, parts, body).await
    }

    /// On kcp every object has annotations, and a JSON patch may rely on that.
    async fn json_patch(&self, parts: Parts, mut operations: Vec<Value>) -> kube::Result<Incoming> {
        let mut needs_map = false;
        for operation in &mut operations {
            needs_map |= text(&operation["path"]).starts_with(ANNOTATIONS);
            if operation["path"] == ANNOTATIONS {
                remove_cluster(operation.get_mut("value"));
            }
        }
        let send = |operations: &[Value]| {
            let body = json!(operations).to_string();
            wire::forward(&self.client, parts.clone(), body.into())
        };
        if needs_map {
            // The test fails, and nothing is written, if the object has annotations of its own.
            let mut with_map = vec![
                json!({"op": "test", "path": ANNOTATIONS, "value": null}),
                json!({"op": "add", "path": ANNOTATIONS, "value": {}}),
            ];
            with_map.extend_from_slice(&operations);
            let response = send(&with_map).await?;
            if response.status() != 422 {
                return Ok(response);
            }
        }
        send(&operations).await
    }
}

/// Leaves the JSON clauses of `Accept`, except aggregated discovery, which kcp lacks.
fn negotiate_json(parts: &mut Parts) {
    let clauses: Vec<_> = header_text(&parts.headers, "accept")
        .split(',')
        .filter(|clause| clause.trim().starts_with(JSON) && !clause.contains("apidiscovery"))
        .collect();
    let accept = clauses.join(",").parse().expect("part of a header");
    parts.headers.insert(header::ACCEPT, accept);
    parts.headers.remove(header::ACCEPT_ENCODING);
}

/// What kcp answers at `/apis/<group>/<version>` when nothing is served there.
pub fn empty_version(path: &str) -> Option<Value> {
    let group_version = path.strip_prefix("/apis/")?.trim_end_matches('/');
    let (group, version) = group_version.split_once('/')?;
    let reserved = group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io");
    (!reserved && !version.contains('/')).then(|| {
        json!({
            "kind": "APIResourceList", "apiVersion": "v1",
            "groupVersion": group_version, "resources": [],
        })
    })
}

fn remove_cluster(annotations: Option<&mut Value>) -> bool {
    let annotations = annotations.and_then(Value::as_object_mut);
    annotations.is_some_and(|map| map.remove(CLUSTER).is_some())
}

/// Annotates an object, or the items of a list.
fn annotate(value: &mut Value, cluster: &str) {
    if value["metadata"]["uid"].is_string() {
        value["metadata"]["annotations"][CLUSTER] = cluster.into();
    } else if let Some(Value::Array(items)) = value.get_mut("items") {
        items.iter_mut().for_each(|item| annotate(item, cluster));
    }
}

fn annotate_events(events: Events, cluster: String) -> Body {
    let lines = stream::try_unfold((events, cluster), |(mut events, cluster)| async {
        let Some(mut event) = events.try_next().await? else {
            return io::Result::Ok(None);
        };
        annotate(&mut event["object"], &cluster);
        let line = event_line(text(&event["type"]), &event["object"]);
        Ok(Some((line, (events, cluster))))
    });
    Body::from_stream(lines)
}
