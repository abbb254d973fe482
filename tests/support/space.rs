//! One workspace or plain cluster, as a test arranges and inspects it.

use std::borrow::Borrow;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::polling::{DEADLINE, eventually_ok};
use super::process::scratch;
use super::tasks::unique;
use super::wire::{self, Events, Incoming, JSON, MERGE_PATCH, Reply};

/// Raw access to one cluster. Paths start at `/api` or `/apis`. Nothing sent here is logged or
/// disturbed by a [`Tap`](super::Tap).
#[derive(Clone)]
pub struct Space {
    cluster: String,
    pub(super) path: String,
    config: kube::Config,
    client: kube::Client,
    dir: Arc<TempDir>,
    /// Whether the server takes up a CRD in the background, as the real ones do.
    pub(super) real: bool,
}

impl Space {
    /// Whatever `config` points at, such as a virtual workspace or a [`Tap`](super::Tap).
    pub fn new(config: kube::Config) -> Self {
        let path = config.cluster_url.path().trim_end_matches('/');
        let cluster = path.rsplit_once("/clusters/").map_or("", |(_, name)| name);
        Self {
            cluster: cluster.to_owned(),
            path: cluster.to_owned(),
            client: wire::connect(config.clone()),
            config,
            dir: Arc::new(scratch()),
            real: false,
        }
    }

    /// `/clusters/<cluster>` of the shard that `config` points at.
    pub fn within(config: &kube::Config, cluster: &str) -> Self {
        let mut config = config.clone();
        let base = config.cluster_url.to_string();
        let url = format!("{}/clusters/{cluster}", base.trim_end_matches('/'));
        config.cluster_url = url.parse().expect("a URL");
        Self::new(config)
    }

    pub(super) fn on_real_server(self) -> Self {
        Self { real: true, ..self }
    }

    /// The logical cluster's name. Empty for a bare server.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The workspace's path, such as `root:team`, where it is known. Else the cluster's name.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The URL, with `/clusters/<name>`.
    pub fn url(&self) -> String {
        let url = self.config.cluster_url.to_string();
        url.trim_end_matches('/').to_owned()
    }

    /// The same credentials at another URL, such as one from an endpoint slice.
    pub fn at(&self, url: &str) -> Self {
        let mut config = self.config();
        config.cluster_url = url.parse().expect("a URL");
        Self::new(config)
    }

    /// Settings for a client of this cluster alone.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// A file with [`config`](Self::config). It exists as long as this `Space`.
    pub fn kubeconfig(&self) -> PathBuf {
        write_kubeconfig(&self.config, self.dir.path())
    }

    /// Sends one request. `content_type` and `body` may be `""`.
    pub async fn raw(
        &self,
        method: impl AsRef<str>,
        path: &str,
        content_type: &str,
        body: impl Display,
    ) -> Reply {
        let headers = [("content-type", content_type)];
        let body = body.to_string();
        self.send(method.as_ref(), path, &headers, body).await
    }

    /// Sends a GET with this `Accept` header.
    pub async fn read(&self, path: &str, accept: &str) -> Reply {
        let headers = [("accept", accept)];
        self.send("GET", path, &headers, String::new()).await
    }

    /// Sends one request with these headers.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Reply {
        let reply = self.try_send(method, path, headers, body).await;
        reply.unwrap_or_else(|error| panic!("{method} {path}: {error:?}"))
    }

    /// Like [`send`](Self::send), for a connection that may fail.
    pub async fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> kube::Result<Reply> {
        let exchange = async {
            let response = wire::send(&self.client, method, path, headers, body).await?;
            Reply::read(response).await
        };
        let reply = tokio::time::timeout(DEADLINE, exchange).await;
        reply.unwrap_or_else(|_| panic!("{method} {path}: no reply"))
    }

    /// Opens a watch that has to be accepted. `path` includes `?watch=true`; `accept` may be `""`.
    ///
    /// Give it a `resourceVersion`, if only 0: on an old etcd a real watch cache cannot tell that
    /// it is up to date, and fails a watch that has none.
    pub async fn watch(&self, path: &str, accept: &str) -> Events {
        let headers = [("accept", accept)];
        let response = wire::send(&self.client, "GET", path, &headers, String::new()).await;
        let response = response.expect("a reply to the watch");
        if response.status() != 200 {
            panic!("watch {path}: {:?}", Reply::read(response).await);
        }
        Events::new(response.into_body())
    }

    /// Creates an object in the collection at `path`, and returns it as stored.
    pub async fn create(&self, path: &str, object: impl Borrow<Value>) -> Value {
        self.succeed("POST", path, JSON, object.borrow()).await
    }

    /// The object or list at `path`, or `None` on a 404.
    pub async fn get(&self, path: &str) -> Option<Value> {
        let reply = self.read(path, JSON).await;
        (reply.status != 404).then(|| success("GET", path, &reply))
    }

    /// Sends a merge patch, and returns the object as stored.
    pub async fn merge(&self, path: &str, patch: impl Borrow<Value>) -> Value {
        self.succeed("PATCH", path, MERGE_PATCH, patch.borrow())
            .await
    }

    /// As [`merge`](Self::merge), just after a change of claims. kcp answers 403 if it learns of
    /// that change between setting and checking claim labels.
    pub async fn merge_admitted(&self, path: &str, patch: Value) -> Value {
        eventually_ok(async || {
            let reply = self.raw("PATCH", path, MERGE_PATCH, &patch).await;
            if reply.status == 403 {
                return Err(format!("{path} to be admitted: {}", reply.body));
            }
            Ok(reply.ok())
        })
        .await
    }

    /// Asks for an object's deletion, unless it is gone already.
    pub async fn delete(&self, path: &str) {
        let reply = self.raw("DELETE", path, "", "").await;
        if reply.status != 404 {
            success("DELETE", path, &reply);
        }
    }

    pub async fn create_namespace(&self, name: &str) {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.create("/api/v1/namespaces", namespace).await;
    }

    async fn succeed(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Value {
        let reply = self.raw(method, path, content_type, body).await;
        success(method, path, &reply)
    }
}

/// Keeps a client of a shared shard to these workspaces.
pub fn only<'a>(spaces: impl IntoIterator<Item = &'a Space>) -> kcp_kube::ClusterFilter {
    let clusters = Vec::from_iter(spaces.into_iter().map(|space| space.cluster.clone()));
    kcp_kube::ClusterFilter::new(move |cluster| clusters.iter().any(|it| it == cluster.as_str()))
}

fn success(method: &str, path: &str, reply: &Reply) -> Value {
    let Reply { status, body, .. } = reply;
    assert!(*status < 300, "{method} {path}: {status} {body}");
    reply.json()
}

/// Writes `config` to a new file in `dir`.
pub fn write_kubeconfig(config: &kube::Config, dir: &Path) -> PathBuf {
    let server = config.cluster_url.to_string();
    let mut cluster = json!({"server": server.trim_end_matches('/')});
    if let Some(certificates) = &config.root_cert {
        let blocks = certificates.iter().map(|der| {
            let lines: Vec<_> = der.chunks(48).map(|c| BASE64_STANDARD.encode(c)).collect();
            let lines = lines.join("\n");
            format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n")
        });
        let pem: String = blocks.collect();
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
    }
    if config.accept_invalid_certs {
        cluster["insecure-skip-tls-verify"] = true.into();
    }
    if let Some(name) = &config.tls_server_name {
        cluster["tls-server-name"] = name.as_str().into();
    }
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": config.auth_info}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    let path = dir.join(unique("kubeconfig-"));
    std::fs::write(&path, format!("{kubeconfig:#}\n")).expect("a kubeconfig file");
    path
}
