//! Which real kcp a test gets, and the workspaces that it leaves there.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::{env, io};

use kcp_kube::testing::{RealKcp, RealWorkspace, TestKcp, process::on_path};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::programs::announce;
use super::tasks::{BACKGROUND, unique};

const SHARDS: &str = "KCP_KUBE_TEST_SHARDS";
const REQUIRE: &str = "KCP_KUBE_TEST_REQUIRE_KCP";

/// kcp can only be told which controllers to run, not which to leave out.
const ALL_BUT_THE_COLLECTOR: &str = "workspace-scheduler,apibinding,apiexport,apibinder,\
    apiexportendpointslice,defaultapibindinglifecycle,partition,quota,dynamicrestmapper,cache,\
    apisreplicateclusterrole,apisreplicateclusterrolebinding,apisreplicatelogicalcluster,\
    corereplicateclusterrole,corereplicateclusterrolebinding,tenancyreplicatelogicalcluster,\
    tenancyreplicateclusterrole,tenancyreplicationclusterrolebinding";

/// One test's use of a real kcp.
pub struct Tenancy {
    pub kcp: Arc<RealKcp>,
    host: Arc<Host>,
    own: Workspaces,
    pair: OnceCell<Arc<Workspaces>>,
    _turn: Option<SemaphorePermit<'static>>,
}

struct Host {
    kcp: Arc<RealKcp>,
    /// Making a workspace costs kcp seconds, so scenarios share two.
    pair: tokio::sync::Mutex<Weak<Workspaces>>,
    /// Keeps the pair between tests. On an attached kcp the last test has to delete it instead.
    keeper: OnceCell<Arc<Workspaces>>,
}

type Shared = OnceCell<io::Result<Arc<Host>>>;

impl Host {
    fn new(kcp: impl Into<Arc<RealKcp>>) -> Arc<Self> {
        Arc::new(Self {
            kcp: kcp.into(),
            pair: Default::default(),
            keeper: OnceCell::new(),
        })
    }

    fn workspaces(&self) -> Workspaces {
        Workspaces {
            list: Mutex::default(),
            to_clean: self.kcp.is_attached().then(|| self.kcp.clone()),
        }
    }

    async fn pair(&self, second_shard: usize) -> Arc<Workspaces> {
        // Tokio's lock, since the others are meant to wait here.
        let mut current = self.pair.lock().await;
        if let Some(pair) = current.upgrade() {
            return pair;
        }
        let pair = Arc::new(self.workspaces());
        let (first, second) = tokio::join!(
            pair.create(&self.kcp, 0),
            pair.create(&self.kcp, second_shard)
        );
        let mut list = vec![first, second];
        if second_shard == 0 {
            // Wildcard lists go by cluster name: make that the order of the workspaces.
            list.sort_by(|a, b| a.cluster().cmp(b.cluster()));
        }
        *pair.list.lock() = list;
        *current = Arc::downgrade(&pair);
        if !self.kcp.is_attached() {
            let _ = self.keeper.set(pair.clone());
        }
        pair
    }
}

impl Tenancy {
    /// The kcp that the environment names, or else one that runs as long as this test binary.
    pub async fn shared() -> Option<Self> {
        static SHARED: Shared = OnceCell::const_new();
        let shared = SHARED.get_or_init(async || RealKcp::shared().await.map(Host::new));
        Self::new(shared.await, None)
    }

    /// A kcp whose garbage collector is off, and that runs as long as this test binary.
    pub async fn without_collector() -> Option<Self> {
        static SHARED: Shared = OnceCell::const_new();
        let shared = SHARED.get_or_init(async || {
            let only = format!("--unsupported-run-individual-controllers={ALL_BUT_THE_COLLECTOR}");
            start(shard_count(), &["--run-controllers=false", &only]).await
        });
        Self::new(shared.await, None)
    }

    /// A kcp for one test alone. Only one runs at a time, since each takes a core and a gigabyte.
    pub async fn private(shards: usize) -> Option<Self> {
        static TURN: Semaphore = Semaphore::const_new(1);
        let turn = TURN.acquire().await.expect("an open semaphore");
        Self::new(&start(shards, &[]).await, Some(turn))
    }

    fn new(host: &io::Result<Arc<Host>>, turn: Option<SemaphorePermit<'static>>) -> Option<Self> {
        let host = or_skip(host.as_ref())?.clone();
        Some(Self {
            kcp: host.kcp.clone(),
            own: host.workspaces(),
            pair: OnceCell::new(),
            host,
            _turn: turn,
        })
    }

    pub async fn create_workspace(&self, shard: usize) -> RealWorkspace {
        self.own.create(&self.kcp, shard).await
    }

    /// Two workspaces that other tests use too, the first on the root shard. All tests of one kcp
    /// have to ask for the same `second_shard`.
    pub async fn two_workspaces(&self, second_shard: usize) -> Vec<kube::Config> {
        let pair = self.pair.get_or_init(|| self.host.pair(second_shard)).await;
        pair.list.lock().iter().map(RealWorkspace::config).collect()
    }
}

/// Workspaces that are deleted on drop, if their kcp outlives the tests.
struct Workspaces {
    list: Mutex<Vec<RealWorkspace>>,
    to_clean: Option<Arc<RealKcp>>,
}

impl Workspaces {
    async fn create(&self, kcp: &RealKcp, shard: usize) -> RealWorkspace {
        let name = unique("kcp-kube-");
        let workspace = kcp.shards()[shard].create_workspace(&name).await;
        let workspace = workspace.expect("a workspace");
        self.list.lock().push(workspace.clone());
        workspace
    }
}

impl Drop for Workspaces {
    fn drop(&mut self) {
        let (Some(kcp), workspaces) = (&self.to_clean, self.list.get_mut()) else {
            return;
        };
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

/// The shared kcp, as a user's test gets it. `None`: the test has been reported as skipped.
pub async fn real_test_kcp() -> Option<TestKcp> {
    or_skip(TestKcp::real().await.as_ref()).cloned()
}

/// The program `kcp`, for a test that starts it by itself. `None`: the test has been reported as skipped.
pub fn kcp_program() -> Option<PathBuf> {
    let found = variable("KCP_BIN")
        .map(PathBuf::from)
        .or_else(|| on_path("kcp"));
    let missing = io::Error::new(
        io::ErrorKind::NotFound,
        "kcp is not in PATH, and KCP_BIN is not set",
    );
    let found = or_skip(found.ok_or(&missing))?;
    Some(std::path::absolute(found).expect("the program's path"))
}

fn shard_count() -> usize {
    variable(SHARDS).map_or(1, |count| count.parse().expect(SHARDS))
}

async fn start(shards: usize, flags: &[&str]) -> io::Result<Arc<Host>> {
    let flags = flags.iter().copied();
    let kcp = match shards {
        1 => RealKcp::start_with_flags(flags).await?,
        2 => RealKcp::start_sharded_with_flags(flags).await?,
        _ => panic!("a real kcp has one shard or two, not {shards}"),
    };
    Ok(Host::new(kcp))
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
