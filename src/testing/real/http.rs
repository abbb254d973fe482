//! Plain requests to a real kcp, and waiting for it.

use std::io;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

/// kcp needs half a minute to start on an idle machine, and far longer on a busy one.
const DEADLINE: Duration = Duration::from_secs(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// `config`, with `/clusters/<cluster>` after its URL.
pub(super) fn within(config: &kube::Config, cluster: &str) -> io::Result<kube::Config> {
    at(config, &format!("{}/clusters/{cluster}", url(config)))
}

/// The credentials of `config`, for another URL.
pub(super) fn at(config: &kube::Config, url: &str) -> io::Result<kube::Config> {
    let mut config = config.clone();
    config.cluster_url = url.parse().map_err(io::Error::other)?;
    Ok(config)
}

pub(super) fn url(config: &kube::Config) -> String {
    config.cluster_url.to_string().trim_end_matches('/').into()
}

/// A client belongs to one runtime and a kcp may serve many, so each task makes its own.
pub(super) struct Http(kube::Client);

impl Http {
    pub(super) fn new(config: &kube::Config) -> io::Result<Self> {
        let client = kube::Client::try_from(config.clone());
        client.map(Self).map_err(io::Error::other)
    }

    pub(super) async fn get(&self, path: &str) -> io::Result<Value> {
        self.send("GET", path, Vec::new()).await
    }

    pub(super) async fn post(&self, path: &str, object: &Value) -> io::Result<Value> {
        self.send("POST", path, object.to_string().into()).await
    }

    pub(super) async fn delete(&self, path: &str) -> io::Result<Value> {
        self.send("DELETE", path, Vec::new()).await
    }

    /// The reply, or `null` if it is not JSON.
    async fn send(&self, method: &str, path: &str, body: Vec<u8>) -> io::Result<Value> {
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header(http::header::CONTENT_TYPE, "application/json");
        let request = request.body(body).map_err(io::Error::other)?;
        let reply = timeout(REQUEST_TIMEOUT, self.0.request_text(request)).await?;
        let text = reply.map_err(|error| {
            let kind = match &error {
                kube::Error::Api(status) if status.code == 404 => io::ErrorKind::NotFound,
                _ => io::ErrorKind::Other,
            };
            io::Error::new(kind, format!("{method} {path}: {error}"))
        })?;
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }
}

/// The pauses and the deadline of a polling loop.
pub(super) struct Patience(Instant);

impl Patience {
    pub(super) fn new() -> Self {
        Self(Instant::now() + DEADLINE)
    }

    /// Pauses a little, or fails with `obstacle` once the deadline has passed.
    pub(super) async fn wait(&self, obstacle: impl Into<String>) -> io::Result<()> {
        if Instant::now() > self.0 {
            let message = format!("gave up after {DEADLINE:?}: {}", obstacle.into());
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        sleep(Duration::from_millis(200)).await;
        Ok(())
    }
}
