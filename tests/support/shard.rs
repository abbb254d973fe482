//! A stand-in for a kcp shard: one etcd, a kube-apiserver for each workspace, and the front.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::OnceCell;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::apiserver::{ApiServer, Tokens};
use super::etcd::Etcd;
use super::front::Front;
use super::programs::program;
use super::tasks::{in_background, unique};
use super::wire;

/// Real servers that behave as one shard.
pub struct Shard {
    _stop: DropGuard,
    front: Arc<Front>,
    url: String,
    tokens: Tokens,
    clusters: Vec<String>,
    servers: Vec<ApiServer>,
    etcd: Etcd,
}

impl Shard {
    pub(super) async fn shared() -> Option<Arc<Self>> {
        static SHARED: OnceCell<Arc<Shard>> = OnceCell::const_new();
        let shard = SHARED.get_or_try_init(async || Self::start(2).await.ok_or(()));
        shard.await.ok().cloned()
    }

    pub(super) async fn start(workspaces: usize) -> Option<Arc<Self>> {
        let (etcd, apiserver) = (program("etcd")?, program("kube-apiserver")?);
        let start = async move || {
            let (etcd, tokens) = (Etcd::start(&etcd).await, Tokens::new());
            // Wildcard lists go by cluster name: make that the order of the workspaces.
            let name = |index| unique(&format!("ws{index:04}"));
            let clusters: Vec<_> = (0..workspaces).map(name).collect();
            let mut starting = Vec::new();
            for cluster in &clusters {
                starting.push(ApiServer::start(&apiserver, &etcd, cluster, &tokens, &[]));
            }
            let servers = join_all(starting).await;

            let configs = servers.iter().map(|server| server.config(None));
            let upstreams = clusters.iter().cloned().zip(configs).collect();
            let stop = CancellationToken::new();
            let (front, url) = Front::start(etcd.url(), upstreams, &tokens, &stop).await;
            Arc::new(Self {
                _stop: stop.drop_guard(),
                front,
                url,
                tokens,
                clusters,
                servers,
                etcd,
            })
        };
        Some(in_background(start).await)
    }

    pub(super) fn clusters(&self) -> &[String] {
        &self.clusters
    }

    pub(super) fn config(&self) -> kube::Config {
        wire::local_config(&self.url, Some(&self.tokens.admin))
    }

    /// Settings for the user `nobody`, who has no rights until the test grants some.
    pub fn unprivileged(&self) -> kube::Config {
        wire::local_config(&self.url, Some(&self.tokens.nobody))
    }

    /// Ends every kube-apiserver abruptly. Watches break, and requests get no reply.
    pub fn kill(&self) {
        self.front.go_down();
        self.servers.iter().for_each(ApiServer::kill);
    }

    /// Starts them again, and waits until they are ready.
    pub async fn restart(&self) {
        self.kill();
        join_all(self.servers.iter().map(ApiServer::restart)).await;
        self.front.come_up();
    }

    /// Compacts etcd: wildcard watches and continue tokens from before get 410. Within one
    /// workspace the watch cache remembers its own history until the server restarts.
    pub async fn compact(&self) {
        self.etcd.compact().await;
    }

    /// Frees the changes that the front keeps for wildcard watches. One that needs them gets 410.
    pub fn forget_history(&self) {
        self.front.forget_history();
    }
}
