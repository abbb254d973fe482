//! Raw HTTP, for both ends of a connection.

use std::io;
use std::net::{Ipv4Addr, TcpListener};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::polling::DEADLINE;
use super::tasks::BACKGROUND;

/// The content type of objects.
pub const JSON: &str = "application/json";
/// The content type of a merge patch.
pub const MERGE_PATCH: &str = "application/merge-patch+json";
/// The content type of a JSON patch.
pub const JSON_PATCH: &str = "application/json-patch+json";
/// The content type of server-side apply.
pub const APPLY: &str = "application/apply-patch+yaml";

pub type Incoming = http::Response<kube::client::Body>;

/// A client that sends each request once. It belongs to the current runtime.
pub fn connect(mut config: kube::Config) -> kube::Client {
    config.default_retry = false;
    if config.cluster_url.scheme_str() == Some("http") {
        // Loading the system's certificates is slow, and of no use here.
        config.root_cert = Some(Vec::new());
    }
    kube::Client::try_from(config).expect("a client")
}

pub fn local_config(url: &str, token: Option<&str>) -> kube::Config {
    let mut config = kube::Config::new(url.parse().expect("a URL"));
    config.auth_info.token = token.map(Into::into);
    config
}

pub async fn send(
    client: &kube::Client,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: String,
) -> kube::Result<Incoming> {
    let mut request = http::Request::builder().method(method).uri(path);
    for (name, value) in headers.iter().filter(|(_, value)| !value.is_empty()) {
        request = request.header(*name, *value);
    }
    let request = request.body(body.into_bytes().into());
    client.send(request.expect("a well-formed request")).await
}

/// Passes on a request that one of our servers received.
pub async fn forward(
    client: &kube::Client,
    mut parts: Parts,
    body: Bytes,
) -> kube::Result<Incoming> {
    parts.extensions.clear();
    for name in ["host", "content-length", "transfer-encoding"] {
        parts.headers.remove(name);
    }
    let request = http::Request::from_parts(parts, body.into());
    client.send(request).await
}

/// A whole reply.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub async fn read(response: Incoming) -> kube::Result<Self> {
        let (parts, body) = response.into_parts();
        Ok(Self {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body: String::from_utf8_lossy(&body.collect_bytes().await?).into_owned(),
        })
    }

    /// The body, or `null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The body of a reply that has to be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.status < 300, "status {}: {}", self.status, self.body);
        self.json()
    }

    /// The header's value, or `""`.
    pub fn header(&self, name: &str) -> &str {
        header_text(&self.headers, name)
    }
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

/// A streamed reply with one JSON value on each line, such as a watch.
pub struct Events {
    body: kube::client::Body,
    buffer: bytes::BytesMut,
}

impl Events {
    pub fn new(body: kube::client::Body) -> Self {
        let buffer = Default::default();
        Self { body, buffer }
    }

    /// The next event, or `None` once the stream has ended or broken. Panics after the deadline.
    pub async fn next(&mut self) -> Option<Value> {
        let event = tokio::time::timeout(DEADLINE, self.try_next()).await;
        event.expect("an event or the end of the watch").ok()?
    }

    /// The next event, however long it takes.
    pub async fn try_next(&mut self) -> io::Result<Option<Value>> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                return Ok(serde_json::from_slice(&self.buffer.split_to(end + 1))?);
            }
            let Some(frame) = self.body.frame().await else {
                return Ok(None);
            };
            let data = frame.map_err(io::Error::other)?.into_data();
            self.buffer.extend_from_slice(&data.unwrap_or_default());
        }
    }
}

/// The decoded value of a query parameter, or `""`.
pub fn parameter(query: &str, name: &str) -> String {
    form_urlencoded::parse(query.as_bytes())
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
        .unwrap_or_default()
}

pub fn is_watch(query: &str) -> bool {
    matches!(&*parameter(query, "watch"), "true" | "1")
}

/// Answers requests on a new loopback port until `stop` is cancelled, and returns the URL.
pub fn serve(
    stop: CancellationToken,
    answer: impl Fn(Parts, Bytes) -> BoxFuture<'static, Response> + Clone + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
    listener.set_nonblocking(true).expect("a listener");
    let url = format!("http://{}", listener.local_addr().expect("an address"));
    let router = axum::Router::new().fallback(move |request: axum::extract::Request| async move {
        let (parts, body) = request.into_parts();
        match axum::body::to_bytes(body, 64 << 20).await {
            Ok(body) => answer(parts, body).await,
            Err(_) => hang_up(),
        }
    });
    BACKGROUND.spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let server = axum::serve(listener, router);
        server.with_graceful_shutdown(stop.cancelled_owned()).await
    });
    url
}

/// Closes the connection without a reply: a body that fails at once takes its head with it.
pub fn hang_up() -> Response {
    let broken = stream::iter([Err::<Bytes, _>(io::Error::other("hung up"))]);
    (StatusCode::BAD_GATEWAY, Body::from_stream(broken)).into_response()
}

pub fn json_response(code: u16, body: &Value) -> Response {
    let code = StatusCode::from_u16(code).expect("an HTTP status");
    (code, [(header::CONTENT_TYPE, JSON)], body.to_string()).into_response()
}

/// A Kubernetes `Status` for a failure.
pub fn status(code: u16, message: &str) -> Value {
    let reason = match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        406 => "NotAcceptable",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": message,
    })
}

/// The string in `value`, or `""`.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The array in `value`, or an empty one.
pub fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
