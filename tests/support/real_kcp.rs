//! Which real kcp a test gets, and the workspaces that it leaves there.

use std::sync::Arc;
use std::{env, io};

use kcp_kube::testing::{RealKcp, RealWorkspace};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::programs::announce;
use super::tasks::{BACKGROUND, unique};

const KUBECONFIG: &str = "KCP_KUBE_TEST_KUBECONFIG";
const SHARDS: &str = "KCP_KUBE_TEST_SHARDS";
const REQUIRE: &str = "KCP_KUBE_TEST_REQUIRE_KCP";

/// kcp can only be told which controllers to run, not which to leave out.
const ALL_BUT_THE_COLLECTOR: &str = "workspace-scheduler,apibinding,apiexport,apibinder,\
    apiexportendpointslice,defaultapibindinglifecycle,partition,quota,dynamicrestmapper,cache,\
    apisreplicateclusterrole,apisreplicateclusterrolebinding,apisreplicatelogicalcluster,\
    corereplicateclusterrole,corereplicateclusterrolebinding,tenancyreplicatelogicalcluster,\
    tenancyreplicateclusterrole,tenancyreplicationclusterrolebinding";

/// One test's use of a real kcp. The workspaces that it made are deleted when this is dropped.
pub struct Tenancy {
    pub kcp: Arc<RealKcp>,
    workspaces: Mutex<Vec<RealWorkspace>>,
    /// Held by a private kcp.
    turn: Option<SemaphorePermit<'static>>,
}

impl Tenancy {
    /// The kcp that the environment names, or else one that runs as long as this test binary.
    pub async fn shared() -> Option<Self> {
        static SHARED: OnceCell<io::Result<Arc<RealKcp>>> = OnceCell::const_new();
        let shared = SHARED.get_or_init(async || {
            let kcp = match (variable(KUBECONFIG), variable(SHARDS).as_deref()) {
                (Some(path), _) => RealKcp::attach(path).await,
                (None, None | Some("1")) => RealKcp::start().await,
                (None, Some("2")) => RealKcp::start_sharded().await,
                (None, Some(other)) => panic!("{SHARDS} must be 1 or 2, not {other:?}"),
            };
            kcp.map(Arc::new)
        });
        Some(Self::new(or_skip(shared.await.as_ref())?.clone(), None))
    }

    /// A kcp whose garbage collector is off, and that runs as long as this test binary.
    pub async fn without_collector() -> Option<Self> {
        static SHARED: OnceCell<io::Result<Arc<RealKcp>>> = OnceCell::const_new();
        let shared = SHARED.get_or_init(async || {
            let only = format!("--unsupported-run-individual-controllers={ALL_BUT_THE_COLLECTOR}");
            let flags = ["--run-controllers=false", &only];
            RealKcp::start_with_flags(flags).await.map(Arc::new)
        });
        Some(Self::new(or_skip(shared.await.as_ref())?.clone(), None))
    }

    /// A kcp for one test alone. Only one runs at a time, since each takes a core and a gigabyte.
    pub async fn private(shards: usize) -> Option<Self> {
        static TURN: Semaphore = Semaphore::const_new(1);
        let turn = TURN.acquire().await.expect("an open semaphore");
        let kcp = match shards {
            1 => RealKcp::start().await,
            2 => RealKcp::start_sharded().await,
            _ => panic!("a real kcp has one shard or two"),
        };
        let kcp = kcp.map(Arc::new);
        Some(Self::new(or_skip(kcp.as_ref())?.clone(), Some(turn)))
    }

    fn new(kcp: Arc<RealKcp>, turn: Option<SemaphorePermit<'static>>) -> Self {
        let workspaces = Mutex::default();
        Self {
            kcp,
            workspaces,
            turn,
        }
    }

    pub async fn create_workspace(&self, shard: usize) -> RealWorkspace {
        let workspace = create_workspace(&self.kcp, shard).await;
        self.workspaces.lock().push(workspace.clone());
        workspace
    }

    /// Two workspaces of the root shard, for this test alone.
    pub async fn two_clusters(&self) -> [String; 2] {
        let (one, two) = tokio::join!(self.create_workspace(0), self.create_workspace(0));
        // Wildcard lists go by cluster name: make that the order of the workspaces.
        let mut clusters = [one, two].map(|workspace| workspace.cluster().to_owned());
        clusters.sort();
        clusters
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        if self.turn.is_some() {
            return;
        }
        let (kcp, workspaces) = (&self.kcp, self.workspaces.get_mut());
        // The process may end right after this test, so wait, on a thread that may block.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for workspace in workspaces.iter().rev() {
                    if let Err(error) = BACKGROUND.block_on(kcp.delete_workspace(workspace)) {
                        announce(&format!("{workspace:?} is left behind: {error}"));
                    }
                }
            });
        });
    }
}

async fn create_workspace(kcp: &RealKcp, shard: usize) -> RealWorkspace {
    let name = unique("kcp-kube-");
    let workspace = kcp.shards()[shard].create_workspace(&name).await;
    workspace.expect("a workspace")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Only a missing program is a reason to skip.
fn or_skip<T>(kcp: Result<T, &io::Error>) -> Option<T> {
    let error = match kcp {
        Ok(kcp) => return Some(kcp),
        Err(error) => error,
    };
    assert!(error.kind() == io::ErrorKind::NotFound, "no kcp: {error}");
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let required = variable(REQUIRE).is_some();
    assert!(
        !required,
        "{REQUIRE} is set, so {test} may not be skipped: {error}"
    );
    announce(&format!("*** SKIPPED {test}: {error}"));
    None
}
