//! The handle to whichever server a test runs on.

use std::sync::Arc;
use std::{fmt, io};

use kube::config::Kubeconfig;

use super::workspace::TestWorkspace;
use crate::testing::handles::connect;
use crate::testing::real::{KUBECONFIG, variable};
use crate::testing::wire::auth::WORKSPACE_ADMIN_TOKEN;
use crate::testing::{Kcp, RealKcp};

const SERVER: &str = "KCP_KUBE_TEST_SERVER";

/// The server of a test that is written once, for the embedded kcp and for a real one.
///
/// The test gets fresh workspaces, and does all else through the API, as `kcp-admin` and at the
/// front proxy if there is one. On a real kcp it has to wait for what it expects.
///
/// ```
/// use k8s_openapi::api::core::v1::Namespace;
/// use kcp_kube::testing::TestKcp;
///
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// let kcp = TestKcp::start().await?;
/// let team = kcp.create_workspace().await?;
/// let default = team.workspace().get("namespaces", None, "default").typed::<Namespace>();
/// assert!(default.await?.found().is_some());
///
/// let mut program = std::process::Command::new("my-controller");
/// program.arg("--kubeconfig").arg(team.kubeconfig());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TestKcp {
    server: Server,
    shards: Vec<String>,
}

#[derive(Clone, Debug)]
enum Server {
    Embedded(Kcp),
    Real(Arc<RealKcp>),
}

impl TestKcp {
    /// The server that `KCP_KUBE_TEST_SERVER` names: [`embedded`](Self::embedded), or `kcp` for a
    /// [real](Self::real) one. The default is `embedded`, unless `KCP_KUBE_TEST_KUBECONFIG` is set.
    ///
    /// A real kcp that was asked for and cannot be had is an error.
    pub async fn start() -> io::Result<Self> {
        match variable(SERVER).as_deref() {
            Some("kcp") => Self::real().await,
            None if variable(KUBECONFIG).is_some() => Self::real().await,
            Some("embedded") | None => Self::embedded().await,
            Some(other) => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!(r#"{SERVER} is {other:?}, and has to be "embedded" or "kcp""#),
            )),
        }
    }

    /// A strict embedded server for this test alone, with the shards `root` and `shard-1`.
    pub async fn embedded() -> io::Result<Self> {
        let kcp = Kcp::start_strict().await?;
        let shards = [kcp.root_shard(), kcp.add_shard("shard-1").await?];
        Ok(Self {
            shards: shards.map(|shard| shard.name().to_owned()).into(),
            server: Server::Embedded(kcp),
        })
    }

    /// The real kcp that the tests of this process [share](RealKcp::shared).
    pub async fn real() -> io::Result<Self> {
        let kcp = RealKcp::shared().await?;
        Ok(Self {
            shards: kcp.shards().iter().map(|it| it.name().into()).collect(),
            server: Server::Real(kcp),
        })
    }

    /// The names of the shards, `root` first.
    pub fn shards(&self) -> &[String] {
        &self.shards
    }

    /// Creates a workspace below `root` and on the root shard, and waits until it can be used.
    pub async fn create_workspace(&self) -> io::Result<TestWorkspace> {
        self.create_workspace_on(0).await
    }

    /// The same on the shard with this index. The count wraps around, so that a test for two
    /// shards also runs on one.
    pub async fn create_workspace_on(&self, shard: usize) -> io::Result<TestWorkspace> {
        TestWorkspace::create(self, &self.shards[shard % self.shards.len()]).await
    }

    /// The embedded server, for what only it can do, such as faults. `None` on a real kcp.
    pub fn as_embedded(&self) -> Option<&Kcp> {
        match &self.server {
            Server::Embedded(kcp) => Some(kcp),
            Server::Real(_) => None,
        }
    }

    pub(super) fn outlives_the_tests(&self) -> bool {
        matches!(&self.server, Server::Real(kcp) if kcp.is_attached())
    }

    /// Its context `base` is `kcp-admin`, at a URL without `/clusters`.
    pub(super) fn kubeconfig(&self) -> io::Result<Kubeconfig> {
        match &self.server {
            Server::Real(kcp) => Ok(kcp.kubeconfig.clone()),
            Server::Embedded(kcp) => {
                let url = kcp.front_proxy_url();
                let text = connect::kubeconfig(&[("base", &url)], Some(WORKSPACE_ADMIN_TOKEN));
                Ok(serde_json::from_str(&text)?)
            }
        }
    }
}

impl fmt::Debug for TestKcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestKcp").field(&self.server).finish()
    }
}
