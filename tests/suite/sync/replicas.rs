//! Two `sync` processes, with a leader that gets SIGKILL under load, or with a split.

use crate::support::*;
use crate::sync::{provider::*, rig::uid};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};
use tokio_util::task::AbortOnDropHandle;

kcp_scenarios!(
    a_killed_leader_loses_and_doubles_nothing,
    the_survivor_of_a_split_serves_all_tenants
);

const CONFIG: &str = "{id: id, namespaceTemplate: '{cluster}-{namespace}', brake: {percent: 100}, resources: [{resource: widgets.example.io}]}";
const LEASES: &str = "leases.coordination.k8s.io";
/// The tenants pause once they are this many rounds ahead of the copies.
const BACKLOG: usize = 15;

fn source_uid(copy: &Value) -> String {
    text(&copy["metadata"]["annotations"]["kcp-kube.io/source-uid"]).to_owned()
}

/// The sources' UIDs of all copies that the target has ever made or deleted.
#[derive(Default)]
struct History {
    made: Vec<String>,
    deleted: BTreeSet<String>,
}

async fn record(target: &Space) -> (Arc<Mutex<History>>, AbortOnDropHandle<()>) {
    let path = "/apis/example.io/v1/widgets?watch=true&resourceVersion=0";
    let (mut events, history) = (
        target.watch(path, "").await,
        Arc::<Mutex<History>>::default(),
    );
    let noted = history.clone();
    let task = tokio::spawn(async move {
        while let Some(event) = events.try_next().await.unwrap() {
            let source = source_uid(&event["object"]);
            match text(&event["type"]) {
                "ADDED" => noted.lock().made.push(source),
                "DELETED" => _ = noted.lock().deleted.insert(source),
                _ => {}
            }
        }
    });
    (history, AbortOnDropHandle::new(task))
}

async fn a_killed_leader_loses_and_doubles_nothing(world: World) {
    let provider = Provider::start(world).await;
    let (root, home) = (provider.target.root(), provider.export.workspace());
    let (history, _watch) = record(&Space::new(root.config())).await;
    let replica = |port: u16| {
        let mut command = provider.configured(CONFIG);
        command.args(["--leader-elect", "--lease-duration=10"]);
        command
            .arg(format!("--listen=127.0.0.1:{port}"))
            .spawn()
            .unwrap()
    };
    let holder = async || {
        home.object(LEASES, "kcp-kube-sync-id").await.unwrap()["spec"]["holderIdentity"].take()
    };
    let mut leader = replica(free_port());
    provider.copies(2).await;
    let (first_holder, port) = (holder().await, free_port());
    let mut standby = replica(port);
    until_probe_passes(port, "/readyz").await;

    let (is_over, mut removed) = (Cell::new(false), BTreeSet::new());
    let made = || history.lock().made.len();
    let load = async {
        for round in 0.. {
            let may_go_on = async || (is_over.get() || round < made() / 2 + BACKLOG).then_some(());
            eventually("the copies to follow", may_go_on).await;
            if is_over.get() {
                break;
            }
            for tenant in &provider.tenants {
                tenant.add(widget(&format!("w{round}"))).await;
                let change = json!({"spec": {"size": round}});
                tenant
                    .patch(WIDGETS, &format!("w{}", round / 3 * 3), change)
                    .await;
                if round % 6 == 5 {
                    let name = format!("w{}", round - 4);
                    let source = uid(&tenant.object(WIDGETS, &name).await.unwrap()).to_owned();
                    // A slow syncer might otherwise never have a copy to delete.
                    if removed.is_empty() {
                        let is_made = async || history.lock().made.contains(&source).then_some(());
                        eventually("a copy to delete", is_made).await;
                    }
                    removed.insert(source);
                    tenant.remove(WIDGETS, &name).await;
                }
            }
        }
    };
    let kill = async {
        let grow_to =
            async |count| eventually("more copies", async || (made() >= count).then_some(())).await;
        grow_to(20).await;
        assert_eq!(holder().await, first_holder);
        leader.kill().await.unwrap();
        grow_to(made() + 2 * BACKLOG + 10).await;
        is_over.set(true);
    };
    tokio::join!(load, kill);

    let living = eventually("a copy of each source, and no other", async || {
        let mut sources = BTreeMap::new();
        for tenant in &provider.tenants {
            let all = tenant.objects(WIDGETS).await.into_iter();
            sources.extend(all.map(|it| (uid(&it).to_owned(), it["spec"].clone())));
        }
        let copies = root.list(WIDGETS).unwrap();
        let specs = copies.iter().map(|it| (source_uid(it), it["spec"].clone()));
        let history = history.lock();
        let is_settled = sources.keys().all(|it| !removed.contains(it))
            && sources.keys().all(|it| history.made.contains(it))
            && history.made.len() - history.deleted.len() == copies.len();
        (is_settled && copies.len() == sources.len() && BTreeMap::from_iter(specs) == sources)
            .then_some(sources)
    })
    .await;
    assert_ne!(holder().await, first_holder);
    assert!(standby.try_wait().unwrap().is_none());
    let history = history.lock();
    let once = BTreeSet::from_iter(&history.made);
    assert_eq!(once.len(), history.made.len(), "a source got a second copy");
    assert!(living.keys().all(|source| once.contains(source)));
    assert!(!history.deleted.is_empty() && history.deleted.is_subset(&removed));
}

async fn the_survivor_of_a_split_serves_all_tenants(world: World) {
    let provider = Provider::start(world).await;
    let replica = || {
        let mut command = provider.configured(CONFIG);
        command
            .args(["--split", "--lease-duration=4"])
            .spawn()
            .unwrap()
    };
    let (mut first, _second) = (replica(), replica());
    provider.copies(2).await;
    first.kill().await.unwrap();
    for tenant in &provider.tenants {
        tenant.add(widget("late")).await;
    }
    provider.copies(4).await;
    let leases = provider.export.workspace().objects(LEASES).await;
    assert!(leases.len() > 1, "a split has a Lease for each slot");
}
