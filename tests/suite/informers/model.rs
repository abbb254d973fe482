//! Random writes, API changes and faults. Afterwards every store, and the replay of every
//! subscriber's events, equals the server.
//!
//! `KCP_KUBE_MODEL_SEED` is the first seed, `KCP_KUBE_MODEL_RUNS` the number of seeds and `KCP_KUBE_MODEL_STEPS` the length
//! of each run.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use kcp_kube::testing::{Crd, Fault, Verb, Workspace};
use kcp_kube::{Event, Events, Source, WatchOptions};
use serde_json::json;
use tokio::time::sleep;

use crate::informers::kit::*;
use crate::informers::replay::{Replay, Snapshot, snapshot, snapshot_of_json};

const RESOURCES: [(&str, &str); 2] = [("widgets", "Widget"), ("gadgets", "Gadget")];
const GADGETS: &str = "gadgets.example.io";

pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[test]
fn stores_and_subscribers_converge() {
    let first = setting("KCP_KUBE_MODEL_SEED", 0);
    for seed in first..first + setting("KCP_KUBE_MODEL_RUNS", 4) {
        println!("KCP_KUBE_MODEL_SEED={seed}");
        // The client's jitter comes from this thread's generator.
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().start_paused(true).build().unwrap();
        runtime.block_on(run(
            Rng::with_seed(seed),
            setting("KCP_KUBE_MODEL_STEPS", 300),
        ));
    }
}

struct Subscriber {
    replay: Replay,
    /// Which of the run's views it follows.
    view: usize,
    /// The chance that it reads at a step.
    diligence: f64,
    newest: HashMap<String, u64>,
}

impl Subscriber {
    fn new(events: Events, view: usize, diligence: f64) -> Self {
        Self {
            replay: Replay::new(events),
            view,
            diligence,
            newest: HashMap::new(),
        }
    }

    /// `alive` has the UIDs that may not be reported deleted.
    fn read(&mut self, events: usize, alive: &HashSet<String>) {
        for event in std::iter::from_fn(|| self.replay.step()).take(events) {
            let Some(object) = event.object() else {
                continue;
            };
            let version = object.resource_version().parse().unwrap();
            let before = self.newest.insert(object.uid().to_owned(), version);
            assert!(before <= Some(version), "{event:?} goes back in time");
            match &event {
                Event::Modified { .. } => {
                    assert_ne!(before, Some(version), "{event:?} is no change")
                }
                Event::Deleted(_) => {
                    assert!(!alive.contains(object.uid()), "{event:?} is invented")
                }
                _ => {}
            }
        }
    }
}

async fn run(mut random: Rng, steps: u64) {
    const LABELLED: usize = 1;
    let rig = Rig::start().await;
    let workspaces = [
        rig.one.clone(),
        rig.two.clone(),
        rig.kcp.create_workspace("three").unwrap(),
    ];
    let options = WatchOptions::default()
        .streaming_lists(random.bool())
        .page_size(random.usize(1..8));
    let shard = rig.client_with(options.timeout(seconds(random.u64(2..120))));
    let single = shard
        .with_source(Source::workspace(rig.one.cluster()))
        .unwrap();
    let informers = [
        shard.informer(WIDGETS),
        shard.informer(WIDGETS).labels("colour=red"),
        single.informer(WIDGETS),
    ];
    let informers = informers.map(|informer| informer.start().unwrap());
    let factories =
        [&shard, &single].map(|client| client.factory().include("*.example.io").start().unwrap());
    let subscribe = |view: usize| match informers.get(view) {
        Some(informer) => informer.subscribe(),
        None => factories[view - informers.len()].subscribe(),
    };
    let everything = |workspaces: &[Workspace]| {
        Snapshot::from_iter(
            [WIDGETS, GADGETS]
                .into_iter()
                .flat_map(|resource| truth(workspaces, resource)),
        )
    };
    let views = 0..informers.len() + factories.len();
    let mut subscribers = Vec::new();
    for view in views.clone() {
        subscribers.extend(
            [1.0, 0.02, 0.0].map(|diligence| Subscriber::new(subscribe(view), view, diligence)),
        );
    }

    let late = random.u64(..steps);
    for step in 0..steps {
        let workspace = &workspaces[random.usize(..workspaces.len())];
        match random.u32(..100) {
            0..62 => write(&mut random, workspace),
            62..70 => change_api(&mut random, workspace),
            70..84 => disturb(&mut random, &rig),
            84..97 => sleep(Duration::from_millis(random.u64(..800))).await,
            _ => sleep(seconds(random.u64(..40))).await,
        }
        if random.bool() {
            tokio::task::yield_now().await;
        }
        if step == late {
            subscribers.extend(
                views
                    .clone()
                    .map(|view| Subscriber::new(subscribe(view), view, 0.5)),
            );
        }
        let alive = HashSet::from_iter(everything(&workspaces).into_values().map(|(uid, _)| uid));
        let none = HashSet::new();
        for subscriber in &mut subscribers {
            if random.f64() < subscriber.diligence {
                subscriber.read(
                    random.usize(1..20),
                    if subscriber.view == LABELLED {
                        &none
                    } else {
                        &alive
                    },
                );
            }
        }
    }

    rig.kcp.clear_faults();
    for [resource, cluster, _, name] in everything(&workspaces).keys() {
        if CORRUPTIBLE == name {
            let workspace = rig.kcp.workspace(cluster).unwrap();
            workspace.heal(resource, name).unwrap();
        }
    }
    // Enough for a silent watch, a hanging request and the longest backoff.
    sleep(seconds(300)).await;
    let red = workspaces.iter().flat_map(|workspace| {
        let mut objects = workspace.list(WIDGETS).unwrap_or_default();
        objects.retain(|object| object["metadata"]["labels"]["colour"] == "red");
        snapshot_of_json(WIDGETS, workspace.cluster(), &objects)
    });
    let expected = [
        truth(&workspaces, WIDGETS),
        red.collect(),
        truth([&rig.one], WIDGETS),
        everything(&workspaces),
        everything(&workspaces[..1]),
    ];
    let fleets = factories.iter().map(|factory| factory.informers());
    for (view, fleet) in informers
        .iter()
        .map(|one| vec![one.clone()])
        .chain(fleets)
        .enumerate()
    {
        let statuses = Vec::from_iter(fleet.iter().map(|informer| informer.status()));
        let held = snapshot(fleet.iter().flat_map(|informer| informer.store().list()));
        assert_eq!(held, expected[view], "view {view}: {statuses:?}");
        for status in statuses {
            let is_fine = status.state().is_synced() || status.state().is_waiting();
            assert!(
                is_fine && !status.is_stale() && status.undecodable().count() == 0,
                "view {view}: {status:?}"
            );
        }
    }
    for mut subscriber in subscribers {
        subscriber.read(usize::MAX, &HashSet::new());
        assert_eq!(
            subscriber.replay.state, expected[subscriber.view],
            "view {}",
            subscriber.view
        );
    }
}

const CORRUPTIBLE: &str = "a";

/// A write that the server refuses, say to a missing object, is simply a step without effect.
fn write(random: &mut Rng, workspace: &Workspace) {
    let (plural, kind) = RESOURCES[random.usize(..3) / 2];
    let resource = format!("{plural}.example.io");
    let name = random.choice([CORRUPTIBLE, "b", "c", "d", "e"]).unwrap();
    let labels =
        json!({"colour": random.choice(["red", "blue"]), "nonce": random.u32(..).to_string()});
    let object = json!({"kind": kind, "metadata": {"name": name, "labels": labels}});
    let create = || {
        for version in ["v1", "v2", "v3"] {
            let mut object = object.clone();
            object["apiVersion"] = format!("example.io/{version}").into();
            let _ = workspace.create(object);
        }
    };
    match random.u32(..20) {
        0..6 => create(),
        6..14 => drop(workspace.patch(&resource, name, object)),
        14..17 => drop(workspace.delete(&resource, name)),
        17..19 => workspace.delete(&resource, name).map_or((), |()| create()),
        _ => drop(workspace.corrupt(&resource, CORRUPTIBLE)),
    }
}

fn change_api(random: &mut Rng, workspace: &Workspace) {
    let (plural, kind) = random.choice(RESOURCES).unwrap();
    let crd = Crd::new("example.io", plural, kind)
        .retired("v1")
        .retired("v2")
        .retired("v3");
    let served: [&[&str]; 4] = [&["v1"], &["v2"], &["v3", "v1"], &["v2", "v3"]];
    match served.get(random.usize(..7)) {
        Some(served) => drop(workspace.install(crd.versions(*served)).unwrap()),
        None => drop(workspace.uninstall(crd)),
    }
}

fn disturb(random: &mut Rng, rig: &Rig) {
    let kcp = &rig.kcp;
    let fault = match random.u32(..26) {
        0..3 => return kcp.cut_watches(),
        3 => return kcp.close_watches(),
        4 => return kcp.silence_watches(),
        5 => return kcp.fail_watches(random.choice([410, 500]).unwrap()),
        6..9 => return kcp.compact(),
        9 => return kcp.send_bookmarks(),
        10 => return kcp.clear_faults(),
        11 => Fault::status(random.choice([401, 403, 410, 500, 503]).unwrap()),
        12 => Fault::status(429).retry_after(random.u32(1..5)),
        13 => Fault::delay(Duration::from_millis(random.u64(..3000))),
        14 => Fault::delay(seconds(1)).on_query("continue="),
        15 => Fault::hang(),
        16 => Fault::disconnect(),
        17 => Fault::closed_watch(),
        18 => Fault::silent_watch(),
        19 => Fault::watch_error(random.choice([410, 500]).unwrap()),
        20 => Fault::expired_continue(),
        21 => Fault::too_large_resource_version(),
        22 => Fault::streaming_list_refused(),
        23 => Fault::broken_crd(WIDGETS),
        24 => Fault::broken_discovery("example.io", 503),
        _ => Fault::raw(200, r#"{"type":"ADDED","object":{"meta"#)
            .on_verbs([Verb::List, Verb::Watch]),
    };
    kcp.inject(
        fault
            .sometimes(0.7, random.u64(..))
            .times(random.usize(1..12)),
    );
}
