//! Wildcard watches.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use super::history::Change;
use super::resource::{CRD_DIRECTORY, event_line};
use super::storage::Storage;
use super::view::View;
use crate::support::etcd::is_compacted;
use crate::support::wire::{JSON, json_response, parameter, status};

/// A real server waits a minute, which no test would.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(1);

/// Answers a watch that arrived when etcd was at the revision `now`. It breaks when `up` ends.
pub fn answer(
    storage: Arc<Storage>,
    view: View,
    query: &str,
    now: u64,
    up: CancellationToken,
) -> Response {
    if !parameter(query, "sendInitialEvents").is_empty() {
        let message =
            "sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled";
        return json_response(422, &status(422, message));
    }
    let seconds = parameter(query, "timeoutSeconds").parse().ok();
    let (lines, mut receiver) = mpsc::channel(16);
    let watch = Watch {
        storage,
        view,
        lines: lines.clone(),
        position: parameter(query, "resourceVersion").parse().unwrap_or(0),
        opened_at: now,
        bookmarks: parameter(query, "allowWatchBookmarks") == "true",
        timeout: Duration::from_secs(seconds.filter(|&s| s > 0).unwrap_or(1800)),
    };
    tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            () = up.cancelled() => Err(io::Error::other("the shard is down")),
            () = lines.closed() => Ok(()),
            outcome = watch.run() => outcome,
        };
        if let Err(error) = outcome {
            let _ = lines.send(Err(error)).await;
        }
    });
    let body = Body::from_stream(stream::poll_fn(move |cx| receiver.poll_recv(cx)));
    ([("content-type", JSON)], body).into_response()
}

struct Watch {
    storage: Arc<Storage>,
    view: View,
    lines: mpsc::Sender<io::Result<String>>,
    /// The client has had every change up to this revision.
    position: u64,
    opened_at: u64,
    bookmarks: bool,
    timeout: Duration,
}

impl Watch {
    async fn run(mut self) -> io::Result<()> {
        if self.position == 0 {
            self.position = self.opened_at;
            let (objects, _) = self.storage.page(&self.view, self.position, "", 0).await?;
            for object in objects {
                self.send("ADDED", &object).await?;
            }
        } else if self.position < self.opened_at {
            match self.storage.etcd.range("/", "", self.position + 1, 1).await {
                Err(error) if is_compacted(&error) => return self.expire().await,
                other => other?,
            };
        }

        let mut history = self.storage.history.subscribe();
        let mut ticks = interval_at(Instant::now() + BOOKMARK_PERIOD, BOOKMARK_PERIOD);
        let mut timeout = std::pin::pin!(sleep(self.timeout));
        loop {
            let changes = history.borrow_and_update().since(self.position);
            let Some(changes) = changes else {
                return self.expire().await;
            };
            for change in changes {
                self.report(&change).await?;
                self.position = change.revision;
                if self.removes_last_crd(&change).await? {
                    return Ok(());
                }
            }
            tokio::select! {
                _ = history.changed() => {}
                _ = ticks.tick() => self.bookmark().await?,
                () = &mut timeout => return self.bookmark().await,
            }
        }
    }

    async fn report(&self, change: &Change) -> io::Result<()> {
        let before = change.before.as_ref().and_then(|e| self.view.show(e));
        let after = change.after.as_ref().and_then(|e| self.view.show(e));
        match (before, after) {
            (None, None) => Ok(()),
            (None, Some(object)) => self.send("ADDED", &object).await,
            (Some(_), Some(object)) => self.send("MODIFIED", &object).await,
            (Some(mut object), None) => {
                object["metadata"]["resourceVersion"] = change.revision.to_string().into();
                self.send("DELETED", &object).await
            }
        }
    }

    async fn removes_last_crd(&self, change: &Change) -> io::Result<bool> {
        let (Some(name), Some(deleted), None) =
            (&self.view.resource.crd, &change.before, &change.after)
        else {
            return Ok(false);
        };
        Ok(change.revision > self.opened_at
            && deleted.key.ends_with(&format!("/{CRD_DIRECTORY}/{name}"))
            && self.storage.any_crd(name, change.revision).await?.is_none())
    }

    async fn bookmark(&self) -> io::Result<()> {
        if !self.bookmarks {
            return Ok(());
        }
        let (api_version, kind) = self.view.type_meta();
        let metadata = json!({"resourceVersion": self.position.to_string()});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        self.send("BOOKMARK", &object).await
    }

    async fn expire(&self) -> io::Result<()> {
        let message = format!("too old resource version: {}", self.position);
        self.send("ERROR", &status(410, &message)).await
    }

    async fn send(&self, kind: &str, object: &Value) -> io::Result<()> {
        let sent = self.lines.send(Ok(event_line(kind, object))).await;
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
