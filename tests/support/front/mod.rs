//! What kcp adds to Kubernetes, in front of real kube-apiservers: `/clusters/<name>` with the
//! `kcp.io/cluster` annotation, and `/clusters/*`, which like kcp's is read straight from etcd.
//!
//! Unlike kcp, it speaks only JSON, refuses streaming lists under `*`, knows no workspace paths
//! and no identities, and answers 403 for an unknown cluster name even to the admin.

mod discovery;
mod history;
mod list;
mod resource;
mod selector;
mod storage;
mod view;
mod watch;
mod wildcard;
mod workspace;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use futures_util::FutureExt;
use http::request::Parts;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::storage::Storage;
use self::workspace::Workspace;
use super::apiserver::Tokens;
use super::wire::{self, header_text, json_response, status};

pub struct Front {
    workspaces: BTreeMap<String, Workspace>,
    storage: Arc<Storage>,
    tokens: Tokens,
    stop: CancellationToken,
    /// Cancelled while the shard is down.
    up: Mutex<CancellationToken>,
}

impl Front {
    /// Serves until `stop` is cancelled, and returns the URL. Each workspace's server has to keep
    /// its objects under `/<cluster>/` in the etcd.
    pub async fn start(
        etcd_url: &str,
        servers: BTreeMap<String, kube::Config>,
        tokens: &Tokens,
        stop: &CancellationToken,
    ) -> (Arc<Self>, String) {
        let storage = Storage::open(etcd_url, servers.keys().cloned().collect(), stop).await;
        let connect = |(name, config): (String, _)| (name.clone(), Workspace::new(name, config));
        let front = Arc::new(Self {
            workspaces: servers.into_iter().map(connect).collect(),
            storage,
            tokens: tokens.clone(),
            stop: stop.clone(),
            up: Mutex::new(stop.child_token()),
        });
        let serving = front.clone();
        let url = wire::serve(stop.clone(), move |parts, body| {
            serving.clone().answer(parts, body).boxed()
        });
        (front, url)
    }

    pub fn forget_history(&self) {
        self.storage.history.send_modify(history::History::forget);
    }

    pub fn go_down(&self) {
        self.up.lock().cancel();
    }

    pub fn come_up(&self) {
        *self.up.lock() = self.stop.child_token();
    }

    async fn answer(self: Arc<Self>, mut parts: Parts, body: Bytes) -> Response {
        let up = self.up.lock().clone();
        if up.is_cancelled() {
            return wire::hang_up();
        }
        let any = self.workspaces.values().next().expect("a workspace");
        let target = parts.uri.to_string();
        let Some(rest) = target.strip_prefix("/clusters/") else {
            return match target.starts_with("/api") {
                true => resource::page_not_found(),
                false => any.answer(parts, body).await,
            };
        };
        let (cluster, rest) = rest.split_once('/').unwrap_or((rest, ""));
        parts.uri = format!("/{rest}").parse().expect("the rest of a URL");

        if matches!(cluster, "*" | "%2A" | "%2a") {
            if let Some(refusal) = self.refuse_wildcard(&parts) {
                return refusal;
            }
            return wildcard::answer(&self.storage, any, parts, up).await;
        }
        match self.workspaces.get(cluster) {
            Some(workspace) => workspace.answer(parts, body).await,
            None => json_response(403, &status(403, "forbidden: access denied")),
        }
    }

    fn refuse_wildcard(&self, parts: &Parts) -> Option<Response> {
        let (code, message) = match header_text(&parts.headers, "authorization").split_once(' ') {
            Some((_, token)) if token == self.tokens.admin => return None,
            Some((_, token)) if token != self.tokens.nobody => (401, "Unauthorized"),
            _ => (403, "forbidden: access denied"),
        };
        Some(json_response(code, &status(code, message)))
    }
}
