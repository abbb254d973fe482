//! The handle to a real kcp.

use std::path::Path;
use std::{fmt, fs, io};

use kube::config::Kubeconfig;

use super::http::{Http, at};
use super::launch::{self, Launched, context};
use super::server::Server;
use super::shard::RealShard;
use super::workspace::RealWorkspace;
use crate::testing::json::Json;

const SHARDS: &str = "/clusters/root/apis/core.kcp.io/v1alpha1/shards";

/// A real kcp for tests, as envtest gives a real API server to Go programs.
///
/// It runs the program that `KCP_BIN` names, or else `kcp` from `PATH`, on free ports of
/// 127.0.0.1 and in a temporary folder. The processes end and the folder goes when this is
/// dropped, and also when the test process is killed. It needs a Unix shell and a TLS feature.
///
/// A start takes far longer than most tests, so let them share one: it is tied to no runtime.
///
/// ```no_run
/// use kcp_kube::{Client, testing::RealKcp};
///
/// # async fn test() -> Result<(), Box<dyn std::error::Error>> {
/// let kcp = RealKcp::start().await?;
/// let team = kcp.create_workspace("team").await?;
/// let client = Client::from_config(team.config())?;
///
/// // The workspace and the client's credentials outlive this.
/// kcp.root_shard().restart().await?;
/// # Ok(()) }
/// ```
pub struct RealKcp {
    /// Never empty, and `root` comes first.
    shards: Vec<RealShard>,
    pub(crate) kubeconfig: Kubeconfig,
    _others: Vec<Server>,
}

impl RealKcp {
    /// Starts one shard, `root`, and waits until it is ready.
    ///
    /// The error's kind is [`NotFound`](io::ErrorKind::NotFound) if this machine has no kcp.
    pub async fn start() -> io::Result<Self> {
        Self::start_with_flags([""; 0]).await
    }

    /// Like [`start`](Self::start), with more flags for `kcp start`, such as `--feature-gates=…`.
    pub async fn start_with_flags(
        flags: impl IntoIterator<Item = impl Into<String>>,
    ) -> io::Result<Self> {
        let flags = flags.into_iter().map(Into::into).collect();
        Self::new(launch::one_shard(flags).await?).await
    }

    /// Starts the shards `root` and `shard-1`, with a cache server and behind a front proxy.
    ///
    /// `cache-server` and `kcp-front-proxy` have to lie beside `kcp` or in `PATH`. Otherwise the
    /// error's kind is [`NotFound`](io::ErrorKind::NotFound).
    pub async fn start_sharded() -> io::Result<Self> {
        Self::start_sharded_with_flags([""; 0]).await
    }

    /// Like [`start_sharded`](Self::start_sharded), with more flags for each shard's `kcp start`.
    pub async fn start_sharded_with_flags(
        flags: impl IntoIterator<Item = impl Into<String>>,
    ) -> io::Result<Self> {
        let flags = flags.into_iter().map(Into::into).collect();
        Self::new(launch::two_shards(flags).await?).await
    }

    /// Uses a kcp that runs already, and leaves it running.
    ///
    /// The file needs two contexts of kcp's `admin.kubeconfig`, both without `/clusters` in their
    /// URLs: `base` for an admin of `root`, at the front proxy if there is one, and `shard-base`
    /// for the root shard's admin. Other shards have to accept the latter's credentials too.
    pub async fn attach(kubeconfig: impl AsRef<Path>) -> io::Result<Self> {
        Self::new(Launched {
            kubeconfig: Kubeconfig::read_from(kubeconfig).map_err(io::Error::other)?,
            shards: Vec::new(),
            others: Vec::new(),
        })
        .await
    }

    async fn new(mut launched: Launched) -> io::Result<Self> {
        let admin = context(&launched.kubeconfig, "base").await?;
        let shard_admin = context(&launched.kubeconfig, "shard-base").await?;
        let mut shard = |name: &str, config| {
            let index = launched.shards.iter().position(|shard| shard.0 == name);
            RealShard {
                name: name.into(),
                config,
                workspace_admin: admin.clone(),
                server: index.map(|index| launched.shards.remove(index).1),
            }
        };
        let mut shards = vec![shard("root", shard_admin.clone())];
        let listed = Http::new(&shard_admin)?.get(SHARDS).await;
        for item in listed.map_err(io::Error::other)?["items"].items() {
            if item.meta("name") != "root" {
                let config = at(&shard_admin, item["spec"]["baseURL"].text())?;
                shards.push(shard(item.meta("name"), config));
            }
        }
        if let Some((name, _)) = launched.shards.first() {
            return Err(io::Error::other(format!("{name} has no Shard object")));
        }
        Ok(Self {
            shards,
            kubeconfig: launched.kubeconfig,
            _others: launched.others,
        })
    }

    /// The root shard's admin, who may use `/clusters/*`. The URL has no `/clusters`.
    pub fn config(&self) -> kube::Config {
        self.root_shard().config()
    }

    /// `kcp-admin`, an ordinary user who is admin of all workspaces, at the front proxy if there
    /// is one. The URL has no `/clusters`.
    pub fn workspace_admin_config(&self) -> kube::Config {
        self.root_shard().workspace_admin.clone()
    }

    /// Writes a kubeconfig like kcp's own. The current context `root` is that workspace, `base` is
    /// [`workspace_admin_config`](Self::workspace_admin_config), and `shard-base` is
    /// [`config`](Self::config).
    pub fn write_kubeconfig(&self, path: impl AsRef<Path>) -> io::Result<()> {
        fs::write(path, serde_json::to_vec_pretty(&self.kubeconfig)?)
    }

    /// Whether it was [attached](Self::attach), and so outlives the tests with all that they leave.
    #[doc(hidden)]
    pub fn is_attached(&self) -> bool {
        self.root_shard().server.is_none()
    }

    /// The shard `root`.
    pub fn root_shard(&self) -> &RealShard {
        &self.shards[0]
    }

    /// All shards, `root` first.
    pub fn shards(&self) -> &[RealShard] {
        &self.shards
    }

    /// Creates the workspace `root:<name>` on the root shard, and waits until it can be used.
    pub async fn create_workspace(&self, name: &str) -> io::Result<RealWorkspace> {
        self.root_shard().create_workspace(name).await
    }

    /// Asks for a workspace's deletion. kcp empties it in the background, and waits for finalizers.
    pub async fn delete_workspace(&self, workspace: &RealWorkspace) -> io::Result<()> {
        workspace.delete(&self.root_shard().workspace_admin).await
    }
}

impl fmt::Debug for RealKcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RealKcp")
            .field("shards", &self.shards)
            .finish_non_exhaustive()
    }
}
