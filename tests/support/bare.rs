//! A kube-apiserver with nothing of ours in between.

use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::apiserver::{ApiServer, Tokens};
use super::etcd::{Etcd, Gateway};
use super::polling::eventually_ok;
use super::process::{Process, scratch};
use super::programs::program;
use super::space::Space;
use super::tasks::unique;

/// A plain Kubernetes API server. It dereferences to its admin's [`Space`].
pub struct Bare {
    servers: Arc<(ApiServer, Etcd)>,
    space: Space,
    private: bool,
}

impl Bare {
    /// The server that all tests of this binary share: use [`unique`] names on it.
    /// `None` means that the test has been reported as skipped.
    pub async fn shared() -> Option<Self> {
        static SHARED: OnceCell<Arc<(ApiServer, Etcd)>> = OnceCell::const_new();
        let servers = SHARED.get_or_try_init(async || start(&[]).await.ok_or(()));
        Some(Self::new(servers.await.ok()?.clone(), false))
    }

    /// A server for this test alone, with more flags such as `--watch-cache=false`.
    pub async fn private(flags: &[&str]) -> Option<Self> {
        Some(Self::new(start(flags).await?, true))
    }

    fn new(servers: Arc<(ApiServer, Etcd)>, private: bool) -> Self {
        let config = servers.0.config(Some(&servers.0.tokens().admin));
        Self {
            space: Space::new(config).on_real_server(),
            servers,
            private,
        }
    }

    /// The server as its admin sees it.
    pub fn space(&self) -> &Space {
        &self.space
    }

    /// The server as the user `nobody` sees it, who has no rights until the test grants some.
    pub fn unprivileged(&self) -> Space {
        let server = &self.servers.0;
        Space::new(server.config(Some(&server.tokens().nobody))).on_real_server()
    }

    /// The objects of a custom resource, as they lie in etcd.
    pub async fn stored(&self, group: &str, plural: &str) -> Vec<Value> {
        let (etcd, prefix) = (
            Gateway::new(self.servers.1.url()),
            format!("/registry/{group}/{plural}"),
        );
        // `0` follows `/`, and the revision 0 is the newest.
        let entries = etcd
            .range(&format!("{prefix}/"), &format!("{prefix}0"), 0, 0)
            .await;
        let entries = entries.expect("etcd's answer").into_iter();
        entries
            .map(|entry| serde_json::from_slice(&entry.value).expect("JSON"))
            .collect()
    }

    /// Ends the kube-apiserver abruptly. Its etcd keeps running.
    pub fn kill(&self) {
        self.own().0.kill();
    }

    /// Starts it again on the same port, and waits until it is ready.
    pub async fn restart(&self) {
        self.own().0.restart().await;
    }

    /// Compacts etcd. A watch cache remembers its own history until the server restarts.
    pub async fn compact(&self) {
        self.own().1.compact().await;
    }

    fn own(&self) -> &(ApiServer, Etcd) {
        assert!(
            self.private,
            "other tests use this server: take a private one"
        );
        &self.servers
    }

    /// Runs Kubernetes' own garbage collector, and waits until it collects.
    /// Install CRDs first: it looks for new ones only every 30 seconds.
    pub async fn garbage_collector(&self) -> Option<GarbageCollector> {
        self.own();
        let args = [
            &format!("--kubeconfig={}", self.kubeconfig().display()),
            "--controllers=garbagecollector",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        ];
        let (program, dir) = (program("kube-controller-manager")?, scratch());
        let mut process =
            Process::spawn(&program, &args.map(String::from), dir.path()).expect("a process");

        let (maps, name) = ("/api/v1/namespaces/default/configmaps", unique("garbage-"));
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"});
        let garbage = json!({"metadata": {"name": name, "ownerReferences": [owner]}});
        self.create(maps, garbage).await;
        eventually_ok(async || {
            if self.get(&format!("{maps}/{name}")).await.is_none() {
                return Ok(());
            }
            let what = format!("the garbage collector:\n{}", process.last_words());
            assert!(!process.has_exited(), "lost {what}");
            Err(what)
        })
        .await;
        Some(GarbageCollector(process, dir))
    }
}

impl std::ops::Deref for Bare {
    type Target = Space;

    fn deref(&self) -> &Space {
        &self.space
    }
}

/// A kube-controller-manager that only collects garbage. It runs until dropped.
#[must_use]
pub struct GarbageCollector(Process, TempDir);

async fn start(flags: &[&str]) -> Option<Arc<(ApiServer, Etcd)>> {
    let (etcd, apiserver) = (program("etcd")?, program("kube-apiserver")?);
    let etcd = Etcd::start(&etcd).await;
    let server = ApiServer::start(&apiserver, &etcd, "registry", &Tokens::new(), flags).await;
    Some(Arc::new((server, etcd)))
}
