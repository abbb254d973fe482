//! Configurations, kubeconfigs and in-process clients for the server's URLs.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::testing::wire::server::{Door, Server, boxed};

pub(super) fn config(url: &str, token: Option<&str>) -> kube::Config {
    // Every URL here is made of a socket address and validated names.
    let mut config = kube::Config::new(url.parse().unwrap_or_default());
    config.auth_info.token = token.map(Into::into);
    config
}

/// A client that calls the server directly, with `prefix` before each request's path.
pub(super) fn client(
    server: Arc<Server>,
    door: Arc<Door>,
    prefix: String,
    token: Option<String>,
) -> kube::Client {
    let authorization =
        token.and_then(|token| http::HeaderValue::try_from(format!("Bearer {token}")).ok());
    let service = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        if let Ok(uri) = format!("{prefix}{path}").parse() {
            *request.uri_mut() = uri;
        }
        if let Some(value) = &authorization {
            request
                .headers_mut()
                .entry(http::header::AUTHORIZATION)
                .or_insert(value.clone());
        }
        server.clone().exchange(door.clone(), request.map(boxed))
    });
    kube::Client::new(service, "default")
}

/// A kubeconfig with one context per name and URL. The first is the current one.
pub(crate) fn kubeconfig(contexts: &[(&str, &str)], token: Option<&str>) -> String {
    let each = |entry: fn(&str, &str) -> Value| {
        contexts
            .iter()
            .map(|(name, url)| entry(name, url))
            .collect::<Value>()
    };
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": contexts.first().map(|(name, _)| name),
        "clusters": each(|name, url| json!({"name": name, "cluster": {"server": url}})),
        "contexts": each(|name, _| json!({"name": name, "context": {"cluster": name, "user": "user"}})),
        "users": [{"name": "user", "user": token.map_or(json!({}), |token| json!({"token": token}))}],
    });
    format!("{kubeconfig:#}\n")
}
