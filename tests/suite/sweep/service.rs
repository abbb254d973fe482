//! What an operator who deploys `gc` or `claims` relies on.

use crate::support::{Space, World, eventually, eventually_ok, kcp_scenarios, text};
use crate::sweep::program::{Ran, command};
use kcp_kube::testing::{Fault, Kcp, Verb, Workspace};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{path::Path, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

const LEASES: &str = "leases.coordination.k8s.io";

struct Replica {
    child: Child,
    log: Arc<Mutex<Vec<String>>>,
}

impl Replica {
    fn start(kubeconfig: &Path, line: &str) -> Self {
        let line = format!("--log-format json --listen 127.0.0.1:0 {line} --lease-duration 10");
        let mut child = command(kubeconfig, &line).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = Arc::<Mutex<Vec<String>>>::default();
        let sink = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                sink.lock().push(line);
            }
        });
        Self { child, log }
    }

    /// The lines that have `words`. Every line has to be JSON.
    fn lines(&self, words: &str) -> Vec<Value> {
        let log = self.log.lock();
        let lines = log
            .iter()
            .map(|line| serde_json::from_str(line).expect(line));
        let has_words = |line: &Value| line.to_string().contains(words);
        lines.filter(has_words).collect()
    }

    async fn logs(&self, words: &str) -> Value {
        let missing = || format!("{words:?} in {:#?}", self.log.lock());
        eventually_ok(async || self.lines(words).pop().ok_or_else(missing)).await
    }

    async fn probe(&self, path: &str) -> (u16, String) {
        let url = format!("http://{}", text(&self.logs("/readyz, ").await["address"]));
        let probes = Space::new(kube::Config::new(url.parse().unwrap()));
        let reply = probes.read(path, "*/*").await;
        (reply.status, reply.body)
    }

    async fn reports(&self, health: &str) {
        eventually_ok(async || match self.probe("/readyz").await {
            (200, body) if body.starts_with(health) => Ok(()),
            other => Err(format!("{health}: {other:?} {:#?}", self.log.lock())),
        })
        .await
    }

    async fn stop(self) {
        let ran = Ran::after_signal(self.child, "TERM").await;
        assert_eq!(ran.code, Some(0), "{:#?}", self.log.lock());
    }
}

async fn embedded() -> World {
    let world = World::empty_embedded().await;
    world.kcp().unwrap().set_garbage_collection(false);
    world
}

fn garbage(name: &str) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "ownerReferences": [owner]}})
}

/// Leaves garbage in each workspace, and waits until it is collected.
async fn collected(workspaces: &[Workspace], name: &str) {
    for workspace in workspaces {
        workspace.create(garbage(name)).unwrap();
    }
    let is_gone = |it: &Workspace| it.get("configmaps", &format!("default/{name}")).is_err();
    eventually(name, async || workspaces.iter().all(is_gone).then_some(())).await;
}

fn workspaces(kcp: &Kcp, count: usize) -> Vec<Workspace> {
    Vec::from_iter((0..count).map(|n| kcp.create_workspace(&format!("w{n}")).unwrap()))
}

kcp_scenarios!(a_leader_is_ready_and_releases_its_lease);

async fn a_leader_is_ready_and_releases_its_lease(world: World) {
    let admin = Space::new(world.shard_config(0).await);
    let home = world.new_workspace_on(1).await;
    // On a shared kcp, the collector is kept to this test's own API group.
    let line = format!(
        "gc --include *.{} --all-shards --leader-elect --qps 500 --lease-workspace {} --lease-namespace {}",
        world.group(),
        home.path(),
        world.namespace()
    );
    home.install(crate::support::widget_crd(world.group(), "v1", &["v1"]))
        .await;
    let leader = Replica::start(&admin.kubeconfig(), &line);
    leader.reports("running").await;
    leader.logs("acquired").await;
    assert_eq!(leader.probe("/livez").await.0, 200);
    // It is logged before it is counted.
    eventually_ok(async || match leader.probe("/metrics").await {
        (200, metrics) if metrics.contains("kcp_kube_lease_acquisitions_total") => Ok(()),
        other => Err(format!("the count of acquisitions: {other:?}")),
    })
    .await;
    let key = format!("{}/kcp-kube-gc", world.namespace());
    let holder =
        async || home.object(LEASES, &key).await.unwrap()["spec"]["holderIdentity"].clone();
    assert_ne!(holder().await.as_str().unwrap_or_default(), "");
    leader.stop().await;
    assert_eq!(holder().await.as_str().unwrap_or_default(), "");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_the_leader_collects_until_it_is_killed() {
    let world = embedded().await;
    let workspaces = workspaces(world.kcp().unwrap(), 2);
    let mut leader = Replica::start(&world.kubeconfig(), "gc --leader-elect");
    leader.logs("acquired").await;
    let standby = Replica::start(&world.kubeconfig(), "gc --leader-elect");
    standby.reports("running").await;
    collected(&workspaces, "first").await;
    leader.child.kill().await.unwrap();
    collected(&workspaces, "second").await;
    standby.logs("default/second: deleted").await;
    assert_eq!(standby.lines("default/first"), [Value::Null; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_split_gives_each_replica_a_share() {
    let world = embedded().await;
    let workspaces = workspaces(world.kcp().unwrap(), 24);
    let replicas = [(); 2].map(|()| Replica::start(&world.kubeconfig(), "gc --split"));
    let mut round = 0;
    eventually("a round in which both have worked", async || {
        round += 1;
        collected(&workspaces, &format!("r{round}")).await;
        let words = format!("default/r{round}: deleted");
        (replicas.iter().all(|it| !it.lines(&words).is_empty())).then_some(())
    })
    .await;
    let [first, _second] = replicas;
    first.stop().await;
    collected(&workspaces, "last").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn claims_is_alive_while_it_starts_and_leads_once_it_may() {
    let world = embedded().await;
    let (kcp, root) = (world.kcp().unwrap(), world.kcp().unwrap().root_shard());
    root.kill();
    let admin = Space::new(kcp.config());
    let claims = Replica::start(&admin.kubeconfig(), "claims --all-shards --leader-elect");
    claims.logs("waiting for the server").await;
    assert_eq!(claims.probe("/readyz").await, (503, "starting".into()));
    assert_eq!(claims.probe("/livez").await.0, 200);
    root.revive();
    claims.reports("running").await;
    assert_eq!(claims.logs("acquired").await["lease"], "kcp-kube-claims");
    claims.stop().await;

    kcp.inject(Fault::status(403).on_resource(LEASES));
    let mut refused = Replica::start(&admin.kubeconfig(), "claims --leader-elect");
    assert!(text(&refused.logs("ERROR").await["message"]).contains("403"));
    assert_eq!(refused.child.wait().await.unwrap().code(), Some(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_rate_limit_spares_the_lease() {
    let world = embedded().await;
    let line = "gc --leader-elect --qps 1 --burst 1";
    let (since, gc) = (
        std::time::Instant::now(),
        Replica::start(&world.kubeconfig(), line),
    );
    gc.logs("acquired").await;
    let requests = world.requests();
    let limited = requests.iter().filter(|it| it.path.contains('*')).count();
    assert!(
        limited as u64 <= since.elapsed().as_secs() + 1,
        "{requests:#?}"
    );
}

/// Kills the second shard under a running collector, and brings it back.
async fn outage(world: &World, kill: impl FnOnce(), revive: impl Future<Output = ()>) {
    let (admin, second) = (world.shard_config(0).await, world.shard_config(1).await);
    let (admin, url) = (Space::new(admin), Space::new(second).url());
    let gc = Replica::start(&admin.kubeconfig(), "gc --all-shards");
    gc.reports("running").await;
    gc.logs("the first lists are in").await;
    let before = gc.lines("WARN").len();
    kill();
    assert_eq!(gc.logs("is down").await["shard"], "shard-1");
    gc.reports("degraded").await;
    revive.await;
    assert_eq!(gc.logs("is back").await["shard"], "shard-1");
    gc.reports("running").await;
    let warnings = gc.lines("WARN").split_off(before);
    let about_it = warnings.iter().filter(|it| it.to_string().contains(&url));
    assert_eq!(about_it.count(), 1, "{warnings:#?}");
    assert_eq!(gc.lines("connection failed").len(), 1, "{warnings:#?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dead_shard_is_one_line() {
    let world = embedded().await;
    let (near, second) = (
        workspaces(world.kcp().unwrap(), 1),
        world.embedded_shard(1).await,
    );
    second.create_workspace("far").unwrap();
    let revive = async {
        collected(&near, "meanwhile").await;
        // As after a long outage, the informers return one by one, and well after the shard.
        let late = Fault::delay(Duration::from_secs(3)).on_verb(Verb::Watch);
        world.kcp().unwrap().inject(late.on_shard("shard-1"));
        second.revive();
    };
    outage(&world, || second.kill(), revive).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dead_shard_is_one_line_on_kcp() {
    let Some(world) = World::private_kcp(2).await else {
        return;
    };
    let second = &world.real_kcp().unwrap().shards()[1];
    let revive = async { second.restart().await.unwrap() };
    outage(&world, || second.kill().unwrap(), revive).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn warnings_about_a_live_shard_are_kept() {
    let world = embedded().await;
    (world.kcp().unwrap()).inject(Fault::status(500).on_resource("secrets"));
    let gc = Replica::start(&world.kubeconfig(), "gc");
    gc.logs("watch secrets").await;
    assert_eq!(gc.lines("is down"), [Value::Null; 0]);
}
