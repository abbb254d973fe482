//! What a scenario runs in, whichever server is behind it.

use std::path::PathBuf;
use std::sync::Arc;

use kcp_kube::testing::{Kcp, RealKcp};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::process::scratch;
use super::real_kcp::Tenancy;
use super::shard::Shard;
use super::space::{Space, write_kubeconfig};
use super::tap::{Request, Tap};
use super::tasks::unique;

/// A shard with two workspaces, or in `kcp_scenarios!` with those that the test makes.
///
/// Other tests may be using the same workspaces. Keep to this world's [`group`](Self::group),
/// and for built-in resources to its [`namespace`](Self::namespace) or [`label`](Self::label).
pub struct World {
    tap: Tap,
    workspaces: Vec<Space>,
    wildcard: Space,
    name: String,
    group: String,
    dir: TempDir,
    pub(super) server: Server,
}

pub(super) enum Server {
    Embedded(Kcp, OnceCell<kcp_kube::testing::Shard>),
    Shared(Arc<Shard>),
    Private(Arc<Shard>),
    Kcp(Box<Tenancy>),
}

impl World {
    /// A world on a strict embedded server of its own.
    pub async fn embedded() -> Self {
        let kcp = Kcp::start_strict().await.expect("an embedded server");
        let workspaces =
            ["one", "two"].map(|name| kcp.create_workspace(name).expect("a workspace"));
        let clusters = workspaces.map(|workspace| workspace.cluster().to_owned());
        Self::new(
            kcp.config(),
            within(&kcp.config(), &clusters),
            Server::Embedded(kcp, OnceCell::new()),
        )
        .await
    }

    /// The same without workspaces.
    pub async fn empty_embedded() -> Self {
        let kcp = Kcp::start_strict().await.expect("an embedded server");
        Self::new(
            kcp.config(),
            Vec::new(),
            Server::Embedded(kcp, OnceCell::new()),
        )
        .await
    }

    /// A world on the real kcp that all tests of this binary share. `None`: the test has been
    /// reported as skipped.
    pub async fn on_kcp() -> Option<Self> {
        Some(Self::with_two_workspaces(Tenancy::shared().await?, 0).await)
    }

    /// The same without workspaces.
    pub async fn empty_on_kcp() -> Option<Self> {
        Some(Self::on_tenancy(Tenancy::shared().await?, Vec::new()).await)
    }

    /// A world without workspaces on a real kcp of its own, with one shard or two, which it may
    /// kill and restart: see [`real_kcp`](Self::real_kcp).
    pub async fn private_kcp(shards: usize) -> Option<Self> {
        Some(Self::on_tenancy(Tenancy::private(shards).await?, Vec::new()).await)
    }

    /// A world on a real kcp that collects no garbage, so that ours has to. With two shards, it has
    /// a workspace on each, and [both are tapped](Self::with_all_shards_tapped).
    pub async fn on_kcp_without_collector() -> Option<Self> {
        let tenancy = Tenancy::without_collector().await?;
        let last = tenancy.kcp.shards().len() - 1;
        let world = Self::with_two_workspaces(tenancy, last).await;
        Some(world.with_all_shards_tapped().await)
    }

    /// A world with two workspaces on a real kcp of its own, which it may kill and restart.
    pub async fn on_private_kcp() -> Option<Self> {
        Some(Self::with_two_workspaces(Tenancy::private(1).await?, 0).await)
    }

    /// Puts the [`tap`](Self::tap) in front of all shards: see [`Tap::over_shards`].
    pub async fn with_all_shards_tapped(mut self) -> Self {
        let mut shards = Vec::new();
        for shard in 0..self.shard_count() {
            shards.push(self.shard_config(shard).await);
        }
        self.tap = Tap::over_shards(shards);
        self
    }

    async fn with_two_workspaces(tenancy: Tenancy, second_shard: usize) -> Self {
        let configs = tenancy.two_workspaces(second_shard).await;
        Self::on_tenancy(tenancy, configs.into_iter().map(Space::new).collect()).await
    }

    async fn on_tenancy(tenancy: Tenancy, workspaces: Vec<Space>) -> Self {
        let config = tenancy.kcp.config();
        Self::new(config, workspaces, Server::Kcp(Box::new(tenancy))).await
    }

    /// A world on the kube-apiservers that all tests of this binary share. `None`: the test has
    /// been reported as skipped.
    pub async fn real() -> Option<Self> {
        let shard = Shard::shared().await?;
        let server = Server::Shared(shard.clone());
        Some(
            Self::new(
                shard.config(),
                within(&shard.config(), shard.clusters()),
                server,
            )
            .await,
        )
    }

    /// A world on real servers of its own, with this many workspaces: see [`shard`](Self::shard).
    pub async fn private(workspaces: usize) -> Option<Self> {
        let shard = Shard::start(workspaces).await?;
        let server = Server::Private(shard.clone());
        Some(
            Self::new(
                shard.config(),
                within(&shard.config(), shard.clusters()),
                server,
            )
            .await,
        )
    }

    async fn new(config: kube::Config, mut workspaces: Vec<Space>, server: Server) -> Self {
        let name = unique("t");
        for space in &mut workspaces {
            space.real = !matches!(server, Server::Embedded(..));
            space.create_namespace(&name).await;
        }
        Self {
            wildcard: Space::within(&config, "*"),
            tap: Tap::new(config),
            workspaces,
            group: format!("{name}.example.io"),
            name,
            dir: scratch(),
            server,
        }
    }

    /// The shard's admin, at a URL without `/clusters`. Its requests pass the [`tap`](Self::tap).
    pub fn config(&self) -> kube::Config {
        self.tap.config()
    }

    /// A file with [`config`](Self::config).
    pub fn kubeconfig(&self) -> PathBuf {
        write_kubeconfig(&self.config(), self.dir.path())
    }

    /// An API group that no other world uses.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// `widgets.<group>`.
    pub fn widgets(&self) -> String {
        format!("widgets.{}", self.group)
    }

    /// A namespace that exists in each workspace, and that no other world uses.
    pub fn namespace(&self) -> &str {
        &self.name
    }

    /// A selector, `world=<unique>`, that matches [`labels`](Self::labels).
    pub fn label(&self) -> String {
        format!("world={}", self.name)
    }

    /// A value for `metadata.labels` that no other world uses.
    pub fn labels(&self) -> Value {
        json!({"world": self.name})
    }

    /// Workspace 0 or 1.
    pub fn workspace(&self, index: usize) -> &Space {
        &self.workspaces[index]
    }

    /// Raw access to `/clusters/*`.
    pub fn wildcard(&self) -> &Space {
        &self.wildcard
    }

    /// What clients made from [`config`](Self::config) have sent to its URL. Requests to a URL
    /// that the server published, such as a virtual workspace's, come this way only
    /// [with all shards tapped](Self::with_all_shards_tapped).
    pub fn requests(&self) -> Vec<Request> {
        self.tap.requests()
    }

    pub fn clear_requests(&self) {
        self.tap.clear_requests();
    }

    /// Injects faults into those requests, and into no other world's.
    pub fn tap(&self) -> &Tap {
        &self.tap
    }

    /// The embedded server, if this world is on one.
    pub fn kcp(&self) -> Option<&Kcp> {
        match &self.server {
            Server::Embedded(kcp, _) => Some(kcp),
            _ => None,
        }
    }

    /// The real kcp, if this world is on one. Kill only a [`private_kcp`](Self::private_kcp).
    pub fn real_kcp(&self) -> Option<&RealKcp> {
        match &self.server {
            Server::Kcp(tenancy) => Some(&tenancy.kcp),
            _ => None,
        }
    }

    /// The servers of a [`private`](Self::private) world, to kill, restart or compact.
    pub fn shard(&self) -> &Shard {
        match &self.server {
            Server::Private(shard) => shard,
            _ => panic!("only World::private has a shard of its own"),
        }
    }
}

fn within(shard: &kube::Config, clusters: &[String]) -> Vec<Space> {
    Vec::from_iter(clusters.iter().map(|it| Space::within(shard, it)))
}
