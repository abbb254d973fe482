//! Serves a workload under `/json`, `/protobuf` and `/whole`, with discovery and writes that succeed.
//!
//! The measured client says when the next [`Phase`] begins, so that each is measured on its own.

use super::workload::{Encoding, VERSIONS, Workload};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Path, Query, Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    convert::Infallible,
    iter,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};
use tokio::sync::watch;

/// Events are sent in pieces of about this size, as by a server that has a backlog.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// The first list is served, and watches are silent.
    Sync,
    Events,
    Churn,
    /// The watch expires, and a list is served in which one object in 20 has changed.
    Relist,
    /// The same, but all have.
    RelistAll,
}

struct Server {
    workload: Workload,
    phase: watch::Sender<Phase>,
    requests: AtomicUsize,
    /// For each encoding; rendered when a phase first needs it.
    rendered: [Rendered; 3],
}

#[derive(Default)]
struct Rendered {
    list: OnceLock<Vec<Vec<u8>>>,
    events: OnceLock<Vec<Bytes>>,
}

type Shared = State<Arc<Server>>;

pub(crate) fn router(workload: Workload) -> Router {
    let server = Arc::new(Server {
        workload,
        phase: watch::Sender::new(Phase::Sync),
        requests: AtomicUsize::new(0),
        rendered: Default::default(),
    });
    let under = |rest| format!("/{{encoding}}/clusters/{{cluster}}/apis/example.io{rest}");
    Router::new()
        .route(&under(""), get(group))
        .route(&under("/{version}"), get(resources))
        .route(&under("/{version}/widgets"), get(widgets))
        .route(
            &under("/{version}/namespaces/{namespace}/widgets/{name}"),
            any(write),
        )
        .fallback(StatusCode::NOT_FOUND)
        .layer(middleware::from_fn_with_state(server.clone(), count))
        .route("/phase/{phase}", get(begin))
        .with_state(server)
}

async fn count(State(server): Shared, request: Request, next: Next) -> Response {
    server.requests.fetch_add(1, Ordering::Relaxed);
    next.run(request).await
}

/// Begins a phase, and answers how many requests the last one had.
async fn begin(State(server): Shared, Path(phase): Path<Phase>) -> String {
    server.phase.send_replace(phase);
    server.requests.swap(0, Ordering::Relaxed).to_string()
}

fn reply(value: Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

async fn group() -> Response {
    let versions =
        VERSIONS.map(|v| json!({"groupVersion": format!("example.io/{v}"), "version": v}));
    reply(
        json!({"kind": "APIGroup", "name": "example.io", "preferredVersion": versions[0], "versions": versions}),
    )
}

async fn resources(Path((_, _, version)): Path<(String, String, String)>) -> Response {
    let verbs = [
        "create", "delete", "get", "list", "patch", "update", "watch",
    ];
    reply(json!({
        "kind": "APIResourceList",
        "groupVersion": format!("example.io/{version}"),
        "resources": [{"name": "widgets", "kind": "Widget", "namespaced": true, "verbs": verbs}],
    }))
}

async fn write(Path(path): Path<[String; 5]>, _body: Bytes) -> Response {
    let [_, _, version, namespace, name] = path;
    let metadata = json!({"namespace": namespace, "name": name, "resourceVersion": "1"});
    reply(
        json!({"apiVersion": format!("example.io/{version}"), "kind": "Widget", "metadata": metadata}),
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    limit: Option<usize>,
    r#continue: Option<usize>,
    watch: Option<String>,
    resource_version: Option<String>,
    send_initial_events: Option<String>,
}

async fn widgets(
    State(server): Shared,
    Path((encoding, _, _)): Path<(Encoding, String, String)>,
    Query(options): Query<Options>,
) -> Response {
    let body = if options.send_initial_events.is_some() {
        let status =
            json!({"kind": "Status", "status": "Failure", "reason": "Invalid", "code": 422});
        return (StatusCode::UNPROCESSABLE_ENTITY, reply(status)).into_response();
    } else if options.watch.is_none() {
        server.page(encoding, &options).into()
    } else if options.resource_version == Some(server.workload.listed_at().to_string()) {
        server.watch(encoding)
    } else {
        Body::from_stream(stream::pending::<Result<Bytes, Infallible>>())
    };
    ([(CONTENT_TYPE, encoding.content_type())], body).into_response()
}

impl Server {
    fn page(&self, encoding: Encoding, options: &Options) -> Vec<u8> {
        let workload = self.workload;
        let render = || {
            (0..workload.objects)
                .map(|index| workload.listed(index).encode(encoding))
                .collect()
        };
        let items = self.rendered[encoding as usize].list.get_or_init(render);
        let start = options.r#continue.unwrap_or(0);
        let end = options
            .limit
            .map_or(items.len(), |limit| items.len().min(start + limit));
        let token = if end < items.len() {
            end.to_string()
        } else {
            String::new()
        };
        let every = match *self.phase.borrow() {
            Phase::Relist => 20,
            Phase::RelistAll => 1,
            _ => return encoding.list(workload.listed_at(), &token, &items[start..end]),
        };
        let item = |index: usize| match workload.relisted(index, every) {
            Some(changed) => changed.encode(encoding),
            None => items[index].clone(),
        };
        encoding.list(
            workload.relisted_at(),
            &token,
            &Vec::from_iter((start..end).map(item)),
        )
    }

    fn watch(self: Arc<Self>, encoding: Encoding) -> Body {
        let phases = stream::unfold(self.phase.subscribe(), async |mut phases| {
            phases.changed().await.ok()?;
            let phase = *phases.borrow();
            Some((phase, phases))
        });
        // The phase may have begun before the watch did.
        let current = *self.phase.borrow();
        let chunks = stream::iter([current])
            .chain(phases)
            .flat_map(move |phase| stream::iter(self.chunks(phase, encoding)));
        Body::from_stream(chunks.map(Ok::<_, Infallible>))
    }

    fn chunks(&self, phase: Phase, encoding: Encoding) -> Box<dyn Iterator<Item = Bytes> + Send> {
        let workload = self.workload;
        match phase {
            Phase::Sync => Box::new(iter::empty()),
            Phase::Events => {
                let event = |number| encoding.event("MODIFIED", &workload.modified(number));
                let render = || in_chunks((0..workload.events).map(event)).collect();
                Box::new(
                    self.rendered[encoding as usize]
                        .events
                        .get_or_init(render)
                        .clone()
                        .into_iter(),
                )
            }
            Phase::Churn => Box::new(in_chunks((0..2 * workload.churn).map(move |number| {
                let (kind, widget) = workload.churned(number);
                encoding.event(kind, &widget)
            }))),
            Phase::Relist | Phase::RelistAll => Box::new(iter::once(encoding.expired().into())),
        }
    }
}

fn in_chunks(mut events: impl Iterator<Item = Vec<u8>>) -> impl Iterator<Item = Bytes> {
    iter::from_fn(move || {
        let mut chunk = events.next()?;
        while chunk.len() < CHUNK_BYTES
            && let Some(event) = events.next()
        {
            chunk.extend(event);
        }
        Some(chunk.into())
    })
}
