//! Syncers that are stopped abruptly, at seeded random requests, while tenants keep working.

use crate::support::*;
use crate::sync::{related::syncer, rig::*};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};
use tokio::sync::Notify;

scenarios!(abrupt_stops_lose_and_leak_nothing);

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Runs a syncer until its nth write, which either takes effect unheard or is never sent.
async fn run_and_crash(rig: &Rig, random: &mut fastrand::Rng) {
    let (left, crashed) = (
        Arc::new(AtomicI64::new(random.i64(0..7))),
        Arc::new(Notify::new()),
    );
    let last = if random.bool() {
        Fault::lost_reply()
    } else {
        Fault::disconnect()
    };
    for tap in [rig.world.tap(), &rig.tap] {
        let (left, crashed, last) = (left.clone(), crashed.clone(), last.clone());
        tap.inject(move |request| {
            let left = left.fetch_sub(i64::from(request.method != "GET"), Ordering::SeqCst);
            let is_over = request.method != "GET" && left <= 0;
            is_over.then(|| {
                crashed.notify_one();
                if left == 0 {
                    last.clone()
                } else {
                    Fault::disconnect()
                }
            })
        });
    }
    let _running = start(syncer(rig));
    // It may have fewer writes to make.
    let _ = tokio::time::timeout(Duration::from_millis(700), crashed.notified()).await;
}

async fn disturb(rig: &Rig, random: &mut fastrand::Rng) {
    let (index, name) = (random.usize(0..2), NAMES[random.usize(0..3)]);
    let (space, path) = (rig.upstream(index), rig.source(name));
    let spec = json!({"spec": {"size": random.u8(..), "secrets": [NAMES[random.usize(0..3)]]}});
    // The last syncer's last write may still take effect, so any object may be gone by now.
    let merge = async |space: &Space, path: &str, patch: Value| {
        drop(space.raw("PATCH", path, MERGE_PATCH, patch).await)
    };
    if space.get(&path).await.is_none() {
        create(space, &path, spec).await;
        return;
    }
    let copy = rig.copy(index, name);
    match random.u8(0..7) {
        0 => space.delete(&path).await,
        1 => {
            merge(space, &path, json!({"metadata": {"finalizers": null}})).await;
            space.delete(&path).await;
        }
        2 => rig.target.delete(&copy).await,
        3 => merge(&rig.target, &copy, spec).await,
        4 => {
            merge(
                &rig.target,
                &format!("{copy}/status"),
                json!({"status": {"n": random.u8(..)}}),
            )
            .await
        }
        _ => merge(space, &path, spec).await,
    }
}

/// What still differs from the one right state.
async fn flaws(rig: &Rig) -> Vec<String> {
    let mut flaws = Vec::new();
    for index in 0..2 {
        let mut named = Vec::new();
        for name in NAMES {
            let source = rig.upstream(index).get(&rig.source(name)).await;
            let copy = rig.target.get(&rig.copy(index, name)).await;
            let is_right = match (&source, &copy) {
                (Some(source), Some(copy)) => {
                    named.push(source["spec"]["secrets"][0].clone());
                    ["spec", "status"]
                        .iter()
                        .all(|field| source[field] == copy[field])
                        && copy["metadata"]["annotations"]["kcp-kube.io/source-uid"] == uid(source)
                        && source["metadata"]["deletionTimestamp"].is_null()
                        && elements(&source["metadata"]["finalizers"]).len() == 1
                }
                (source, copy) => source == copy,
            };
            flaws.extend((!is_right).then(|| format!("{source:?} has {copy:?}")));
        }
        for name in NAMES {
            let is_downstream = rig.target.get(&rig.secret(index, name).1).await.is_some();
            flaws.extend(
                (is_downstream != named.contains(&name.into()))
                    .then(|| format!("secret {index} {name}")),
            );
        }
    }
    flaws
}

async fn abrupt_stops_lose_and_leak_nothing(world: World) {
    let rig = Rig::new(world).await;
    let mut bystanders = BTreeMap::new();
    let running = start(syncer(&rig));
    for index in 0..2 {
        for name in NAMES.into_iter().chain(["kept"]) {
            create(rig.upstream(index), &rig.secret(index, name).0, json!({})).await;
        }
        let copy = rig
            .synced(index, "kept", json!({"secrets": ["kept"]}))
            .await;
        bystanders.insert(rig.copy(index, "kept"), copy);
        let (secret, foreign) = (rig.secret(index, "kept").1, rig.copy(index, "foreign"));
        bystanders.insert(secret.clone(), present(&rig.target, &secret).await);
        bystanders.insert(
            foreign.clone(),
            create(&rig.target, &foreign, json!({})).await,
        );
    }
    drop(running);

    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..12 {
            for _ in 0..3 {
                disturb(&rig, &mut random).await;
            }
            run_and_crash(&rig, &mut random).await;
        }
        rig.world.tap().heal();
        rig.tap.heal();
        // Sources go behind their finalizers' back here, which the brake is there to stop.
        let _running =
            start(syncer(&rig).brake(kcp_kube::sync::DeletionBrake::default().percent(100)));
        let mut last = Vec::new();
        eventually(&format!("seed {seed} to converge"), async || {
            let now = flaws(&rig).await;
            if std::mem::replace(&mut last, now) != last {
                println!("seed {seed}: {last:#?}");
            }
            last.is_empty().then_some(())
        })
        .await;
        for (path, before) in &bystanders {
            let now = rig.target.get(path).await.unwrap_or_default();
            assert_eq!(
                (uid(&now), &now["spec"]),
                (uid(before), &before["spec"]),
                "{path}"
            );
        }
    }
}
