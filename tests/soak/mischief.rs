//! The faults, and how many of each kind have struck.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use kcp_kube::{Client, Outcome, Store};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::support::{Fault, World};
use crate::widgets::{PER_WORKSPACE, Widgets};
use crate::writer::check_object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    CutStream,
    SilentStream,
    Expired,
    Throttled,
    ServerError,
    Disconnect,
    LostReply,
    SilentRequest,
    VersionChange,
    Namesake,
}

const KINDS: usize = Kind::Namesake as usize + 1;

#[derive(Default)]
pub(crate) struct Mischief {
    struck: Mutex<BTreeMap<Kind, u64>>,
    /// Whether a watch was let through since the last was broken. Else breaking counts for nothing.
    has_watch: AtomicBool,
    owes_a_restart: AtomicBool,
    restarts: AtomicU64,
}

impl Mischief {
    pub(crate) fn total(&self) -> u64 {
        self.struck.lock().values().sum()
    }

    pub(crate) fn lacks_a_kind(&self) -> bool {
        self.struck.lock().len() < KINDS
    }

    /// The kube-apiservers have no start-up phase like kcp's, and `--test suite informers::` restarts them.
    pub(crate) fn plan_restart(&self, world: &World) {
        self.owes_a_restart
            .store(world.kcp().is_some() || world.real_kcp().is_some(), SeqCst);
    }

    pub(crate) fn owes_a_restart(&self) -> bool {
        self.owes_a_restart.load(SeqCst)
    }

    /// The sleeps give the writers time in each phase; they wait for nothing.
    async fn restart(&self, widgets: &Widgets<'_>) {
        let phase = Duration::from_secs(1);
        if let Some(kcp) = widgets.world.real_kcp() {
            kcp.root_shard().kill().unwrap();
            sleep(phase).await;
            kcp.root_shard().restart().await.unwrap();
        } else {
            let shard = widgets.world.embedded_shard(0).await;
            shard.kill();
            sleep(phase).await;
            shard.restart();
            sleep(phase).await;
            shard.finish_startup();
        }
        widgets.await_service().await;
        sleep(phase).await;
        self.restarts.fetch_add(1, SeqCst);
        self.owes_a_restart.store(false, SeqCst);
    }

    fn count(&self, kind: Kind) {
        *self.struck.lock().entry(kind).or_default() += 1;
    }

    pub(crate) fn strike_requests(self: &Arc<Self>, world: &World, mut random: Rng) {
        let mischief = self.clone();
        world.tap().inject(move |request| {
            let can_expire = request.is_watch() || request.query.contains("continue=");
            let (kind, fault) = match random.u32(..1000) {
                0..4 => (Kind::SilentRequest, Fault::hang()),
                4..14 => (Kind::Throttled, Fault::status(429).retry_after(1)),
                14..200 => (
                    Kind::ServerError,
                    Fault::status(random.choice([500, 502, 503, 504])?),
                ),
                200..280 => (Kind::Disconnect, Fault::disconnect()),
                280..480 if request.method != "GET" => (Kind::LostReply, Fault::lost_reply()),
                280..480 if can_expire => (Kind::Expired, Fault::status(410)),
                _ => {
                    mischief.has_watch.fetch_or(request.is_watch(), SeqCst);
                    return None;
                }
            };
            mischief.count(kind);
            Some(fault)
        });
    }

    pub(crate) async fn break_watches(
        &self,
        world: &World,
        mut random: Rng,
        goes_on: impl Fn() -> bool,
    ) {
        while goes_on() {
            sleep(Duration::from_millis(random.u64(..100))).await;
            if !self.has_watch.swap(false, SeqCst) {
                continue;
            }
            if random.u32(..12) == 0 {
                self.count(Kind::SilentStream);
                world.tap().silence_watches();
            } else {
                self.count(Kind::CutStream);
                world.tap().cut_watches();
            }
        }
    }

    pub(crate) async fn change_objects(
        &self,
        widgets: &Widgets<'_>,
        client: &Client,
        store: Store,
        mut random: Rng,
        goes_on: impl Fn() -> bool,
    ) {
        while goes_on() {
            sleep(Duration::from_millis(random.u64(..100))).await;
            // This task does it, since its own requests have to succeed.
            if self.owes_a_restart() && random.u32(..8) == 0 {
                self.restart(widgets).await;
            }
            let workspace = random.usize(..2);
            if random.u32(..6) == 0 {
                let is_v1 = widgets.version(workspace).await == "v1";
                widgets
                    .serve(workspace, if is_v1 { "v2" } else { "v1" })
                    .await;
                self.count(Kind::VersionChange);
                continue;
            }
            let space = widgets.world.workspace(workspace);
            let name = format!("w{}", random.usize(..PER_WORKSPACE));
            let path = format!("{}/{name}", widgets.path(workspace).await);
            let former = store.find(&space.cluster().parse().unwrap(), Some("default"), &name);
            check_object(&space.get(&path).await.expect("only this task deletes"));
            space.delete(&path).await;
            widgets.create(workspace, &name).await;
            self.count(Kind::Namesake);

            if let Some(former) = former {
                if let Ok(written) = client.delete(&former).await {
                    assert_eq!(written.outcome(), Outcome::Replaced);
                }
                assert!(space.get(&path).await.is_some(), "a namesake was deleted");
            }
        }
    }
}

impl fmt::Display for Mischief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let struck = self.struck.lock().clone();
        let restarts = self.restarts.load(SeqCst);
        write!(f, "{} {struck:?}, and {restarts} restarts", self.total())
    }
}
