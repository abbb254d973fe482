//! The real kcp that the environment asks for.

use std::sync::Arc;
use std::{env, io};

use tokio::sync::OnceCell;

use super::kcp::RealKcp;

pub(crate) const KUBECONFIG: &str = "KCP_KUBE_TEST_KUBECONFIG";
const SHARDS: &str = "KCP_KUBE_TEST_SHARDS";

impl RealKcp {
    /// The one kcp that all tests of this process share, and that none of them should kill.
    ///
    /// It is the running one whose `admin.kubeconfig` is named by `KCP_KUBE_TEST_KUBECONFIG`.
    /// Otherwise the first call starts one, with two shards if `KCP_KUBE_TEST_SHARDS` is `2`, and
    /// it ends with the process. If that call fails, so do all later ones.
    pub async fn shared() -> io::Result<Arc<Self>> {
        static SHARED: OnceCell<io::Result<Arc<RealKcp>>> = OnceCell::const_new();
        let shared = SHARED.get_or_init(|| async { from_environment().await.map(Arc::new) });
        let shared = shared.await.as_ref().cloned();
        shared.map_err(|error| io::Error::new(error.kind(), error.to_string()))
    }
}

async fn from_environment() -> io::Result<RealKcp> {
    if let Some(path) = env::var_os(KUBECONFIG).filter(|path| !path.is_empty()) {
        return RealKcp::attach(path).await;
    }
    match variable(SHARDS).as_deref() {
        None | Some("1") => RealKcp::start().await,
        Some("2") => RealKcp::start_sharded().await,
        Some(other) => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("{SHARDS} is {other:?}, and has to be 1 or 2"),
        )),
    }
}

/// An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into())
}
