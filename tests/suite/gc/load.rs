//! What the collector costs a server, at rest and under load. Every request counts.
//! `KCP_KUBE_GC_FULL=1` chooses the full sizes.

use crate::gc::fixture::{Kind, Running, Stage, Thing, on_all};
use crate::support::{Fault, Request, eventually};
use futures_util::{StreamExt, stream};
use kcp_kube::gc::HoldKind::RemainingDependents;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

on_all!(a_late_dependent_still_holds_a_resting_owner);

/// As `on_all!`, in a workspace of the test's own: what others leave in a shared one costs requests
/// too. The kube-apiservers have no such workspace.
macro_rules! counted {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::{gc::fixture::{SHARED_KCP, Stage}, support::World};

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn embedded() {
                super::$name(Stage::new(World::embedded().await).await).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn kcp() {
                let _turn = SHARED_KCP.lock().await;
                if let Some(world) = World::on_kcp_without_collector().await {
                    super::$name(Stage::in_one_new_workspace(world).await).await;
                }
            }
        }
    )*};
}

counted!(
    a_blocked_owner_rests,
    an_undeletable_dependent_costs_no_scans,
    a_foreground_chain,
    a_foreground_chain_with_leaves,
    an_owner_of_many,
    dependents_of_absent_custom_owners,
    custom_owners_that_go_one_by_one,
);

fn size<T>(small: T, full: T) -> T {
    let is_full = std::env::var_os("KCP_KUBE_GC_FULL").is_some();
    if is_full { full } else { small }
}

/// The requests from now on. The tap's own log is too short.
struct Meter(Arc<Mutex<Vec<Request>>>);

impl Meter {
    fn start(stage: &Stage) -> Self {
        let log = Arc::<Mutex<Vec<Request>>>::default();
        let meter = Self(log.clone());
        stage.world.tap().inject(move |request| {
            log.lock().push(request.clone());
            None
        });
        meter
    }

    fn within(&self, cluster: &str) -> Vec<Request> {
        let mut requests = self.0.lock().clone();
        requests.retain(|it| it.path.contains(cluster));
        requests
    }

    /// The start, the watches and the lists of a whole workspace do not grow with the size. So they
    /// are counted apart and spread over the full size, at which this is simply all requests for each.
    fn assert_at_most(&self, each: f64, count: usize, full: usize, what: &str) {
        let requests = self.0.lock();
        let is_about_objects = |it: &&Request| {
            it.path.contains("/namespaces/") || it.path.contains("/logicalclusters/")
        };
        let about_objects = requests.iter().filter(is_about_objects).count();
        let fixed = requests.len() - about_objects;
        let cost = about_objects as f64 / count as f64 + fixed as f64 / full as f64;
        println!("{count} {what}: {about_objects} + {fixed} requests, {cost:.2} for each");
        assert!(cost <= each, "{cost:.2} requests for each of the {what}");
    }
}

/// A collector with its defaults, once it has made its first lists.
async fn started(stage: &Stage) -> Running {
    let collector = stage.collector().recheck_interval(Duration::from_secs(15));
    let health = collector.health();
    let gc = Running::new(collector);
    eventually("readiness", async || health.get().is_ready().then_some(())).await;
    stage.one.barrier().await;
    gc
}

async fn many<T>(count: usize, make: impl AsyncFn(usize) -> T) -> Vec<T> {
    let all = stream::iter(0..count).map(|index| make(index));
    all.buffered(16).collect().await
}

/// Each has a deadline of its own, so that a long deletion passes as long as it moves.
async fn all_go(things: &[Thing]) {
    for thing in things {
        thing.goes().await;
    }
}

async fn a_blocked_owner_rests(stage: Stage) {
    let (site, recheck) = (
        &stage.one,
        size(Duration::from_millis(200), Duration::from_secs(15)),
    );
    let owner = site.map("owner", &[]).await;
    let pinned = site.pinned("pinned", &[owner.blocking()]).await;
    let gc = Running::new(stage.collector().recheck_interval(recheck));
    site.barrier().await;
    owner.delete("Foreground").await;
    gc.holds(&owner, RemainingDependents, "pinned").await;

    let (meter, since) = (Meter::start(&stage), Instant::now());
    let requests = || meter.within(site.space.cluster());
    let looks = size(4, 2);
    for count in 1..=looks {
        eventually("a look", async || (requests().len() >= count).then_some(())).await;
    }
    let (requests, elapsed) = (requests(), since.elapsed());
    println!("{} requests in {elapsed:?}", requests.len());
    assert!(
        requests.iter().all(|it| it.path.ends_with(&pinned.path)),
        "{requests:?}"
    );
    assert!(
        elapsed >= 4 * recheck * (requests.len() as u32 - 1),
        "{requests:?} in {elapsed:?}"
    );

    // The look is there for a watch that has gone silent.
    stage.world.tap().silence_watches();
    pinned.unpin().await;
    owner.goes().await;
}

async fn an_undeletable_dependent_costs_no_scans(stage: Stage) {
    let (site, tap) = (&stage.one, stage.world.tap());
    let owner = site.map("owner", &[]).await;
    let stubborn = site.widget("stubborn", &[owner.blocking()]).await;
    let gc = stage.start();
    site.barrier().await;
    tap.inject(|it| (it.method == "DELETE").then_some(Fault::status(403)));
    owner.delete("Foreground").await;
    gc.holds(&owner, RemainingDependents, "403").await;

    tap.clear_requests();
    let count = |check: fn(&Request) -> bool| tap.requests().iter().filter(|it| check(it)).count();
    let has_retried = || count(|it| it.method == "DELETE") >= 3;
    eventually("retries", async || has_retried().then_some(())).await;
    assert_eq!(
        count(|it| !it.is_watch() && it.path.ends_with("/secrets")),
        0
    );
    tap.heal();
    owner.goes().await;
    assert!(stubborn.metadata().await.is_none());
}

/// No event tells of `late`, and the scan that found `pinned` is older.
async fn a_late_dependent_still_holds_a_resting_owner(stage: Stage) {
    let (site, gc) = (&stage.one, stage.start());
    let head = site.map("head", &[]).await;
    let middle = site.map("middle", &[head.blocking()]).await;
    let pinned = site.pinned("pinned", &[middle.blocking()]).await;
    site.barrier().await;
    head.delete("Foreground").await;
    gc.holds(&middle, RemainingDependents, "pinned").await;

    stage.world.tap().silence_watches();
    let late = site.pinned("late", &[head.blocking()]).await;
    pinned.unpin().await;
    middle.goes().await;
    gc.holds(&head, RemainingDependents, "late").await;
    late.unpin().await;
    head.goes().await;
}

async fn chain(stage: &Stage, leaves: bool) {
    let (site, count) = (&stage.one, size(60, 200));
    let mut things = vec![site.widget("link0", &[]).await];
    for index in 1..count {
        let owners = [things[things.len() - 1].blocking()];
        if leaves {
            things.push(site.map(&format!("leaf{index}"), &owners).await);
        }
        things.push(site.widget(&format!("link{index}"), &owners).await);
    }
    let _gc = started(stage).await;
    let meter = Meter::start(stage);
    things[0].delete("Foreground").await;
    things[0].goes().await;
    meter.assert_at_most(10.0, count, 200, "links");
    for thing in &things {
        assert!(thing.metadata().await.is_none(), "{}", thing.path);
    }
}

async fn a_foreground_chain(stage: Stage) {
    chain(&stage, false).await;
}

async fn a_foreground_chain_with_leaves(stage: Stage) {
    chain(&stage, true).await;
}

async fn an_owner_of_many(stage: Stage) {
    let (site, count) = (&stage.one, size(500, 10_000));
    let owner = site.widget("owner", &[]).await;
    let owners = [owner.blocking()];
    let dependents = many(count, async |at| {
        site.map(&format!("d{at:05}"), &owners).await
    })
    .await;
    let _gc = started(&stage).await;
    let meter = Meter::start(&stage);
    owner.delete("Foreground").await;
    all_go(&Vec::from_iter(dependents.into_iter().step_by(100))).await;
    owner.goes().await;
    meter.assert_at_most(1.2, count, 10_000, "dependents");
    let left = site
        .space
        .get(&site.collection(Kind::ConfigMap).1)
        .await
        .unwrap();
    assert!(!left.to_string().contains(owner.uid()));
}

/// The start of the collector counts too.
async fn dependents_of_absent_custom_owners(stage: Stage) {
    let (site, count) = (&stage.one, size(300, 1000));
    let living = site.widget("living", &[]).await;
    let kept = site.map("kept", &[living.reference()]).await;
    let absent = |at: usize| -> Value {
        let mut reference = living.reference();
        (reference["name"], reference["uid"]) = (json!(format!("w{at}")), json!(format!("u{at}")));
        reference
    };
    let dependents = many(count, async |at| {
        site.map(&format!("d{at}"), &[absent(at)]).await
    })
    .await;
    let meter = Meter::start(&stage);
    let _gc = Running::new(stage.collector());
    all_go(&dependents).await;
    meter.assert_at_most(2.2, count, 1000, "dependents");
    kept.is_untouched().await;
}

async fn custom_owners_that_go_one_by_one(stage: Stage) {
    let (site, count) = (&stage.one, size(200, 1000));
    let owners = many(count, async |at| site.widget(&format!("w{at}"), &[]).await).await;
    let make = async |at: usize| site.map(&format!("d{at}"), &[owners[at].reference()]).await;
    let dependents = many(count, make).await;
    let _gc = started(&stage).await;
    let meter = Meter::start(&stage);
    for owner in &owners[1..] {
        owner.delete("Background").await;
    }
    all_go(&dependents[1..]).await;
    meter.assert_at_most(2.2, count - 1, 999, "dependents");
    dependents[0].is_untouched().await;
}
