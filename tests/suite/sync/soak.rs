//! Kills kcp, the target and the syncer's process, and deletes and restores the export, while
//! tenants make, change and delete widgets. Each living source must keep its first copy.
//!
//! `KCP_KUBE_SOAK_ROUNDS` is how often each of these happens; `KCP_KUBE_SOAK_SEED` orders them.

use crate::support::*;
use crate::sync::{provider::*, rig::uid};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn embedded() {
    soak(World::empty_embedded().await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn kcp() {
    if let Some(world) = World::private_kcp(2).await {
        soak(world).await;
    }
}

#[derive(Clone, Copy, Debug)]
enum Outage {
    Shard(usize),
    Target,
    Export,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

async fn begin(provider: &Provider, outage: Outage) {
    match (outage, provider.world.real_kcp()) {
        (Outage::Shard(index), Some(kcp)) => kcp.shards()[index].kill().unwrap(),
        (Outage::Shard(index), None) => provider.world.embedded_shard(index).await.kill(),
        (Outage::Target, _) => provider.target.root_shard().kill(),
        (Outage::Export, _) => provider.delete_export().await,
    }
}

async fn end(provider: &Provider, outage: Outage) {
    let restart = async |shard: kcp_kube::testing::Shard| {
        shard.restart();
        give_it_time().await;
        shard.finish_startup();
    };
    match (outage, provider.world.real_kcp()) {
        (Outage::Shard(index), Some(kcp)) => kcp.shards()[index].restart().await.unwrap(),
        (Outage::Shard(index), None) => restart(provider.world.embedded_shard(index).await).await,
        (Outage::Target, _) => restart(provider.target.root_shard()).await,
        (Outage::Export, _) => drop(provider.restore_export().await),
    }
    for tenant in &provider.tenants {
        eventually("the API to be served", async || {
            tenant
                .read("/apis/example.io/v1/widgets", JSON)
                .await
                .status
                .eq(&200)
                .then_some(())
        })
        .await;
    }
}

/// The copies' specs by their sources' UIDs. `first` has the UID of each source's first copy.
fn first_copies(
    provider: &Provider,
    first: &mut BTreeMap<String, String>,
) -> BTreeMap<String, Value> {
    let mut specs = BTreeMap::new();
    for copy in provider.target.root().list(WIDGETS).unwrap() {
        let source = text(&copy["metadata"]["annotations"]["kcp-kube.io/source-uid"]);
        let first = first
            .entry(source.into())
            .or_insert_with(|| uid(&copy).into());
        assert_eq!(first, uid(&copy), "a copy was made anew");
        specs.insert(source.to_owned(), copy["spec"].clone());
    }
    specs
}

/// Waits until the copies are exactly those of the sources.
async fn converge(provider: &Provider, first: &mut BTreeMap<String, String>) {
    eventually("a copy of each source, and no other", async || {
        let mut wanted = BTreeMap::new();
        for tenant in &provider.tenants {
            for source in tenant.objects(WIDGETS).await {
                wanted.insert(uid(&source).to_owned(), source["spec"].clone());
            }
        }
        (first_copies(provider, first) == wanted).then_some(())
    })
    .await;
}

async fn soak(world: World) {
    let mut random = fastrand::Rng::with_seed(setting("KCP_KUBE_SOAK_SEED", 0));
    let provider = Provider::start(world).await;
    // The brake would hide a wrong deletion.
    let spawn = || {
        provider
            .program()
            .arg("--brake-percent=100")
            .env("RUST_LOG", "error")
            .spawn()
            .unwrap()
    };
    let (mut syncer, mut first, mut step) = (spawn(), BTreeMap::new(), 0);
    converge(&provider, &mut first).await;
    for _ in 0..setting("KCP_KUBE_SOAK_ROUNDS", 1) {
        let mut outages = [
            Outage::Shard(0),
            Outage::Shard(1),
            Outage::Target,
            Outage::Export,
        ];
        random.shuffle(&mut outages);
        for outage in outages {
            step += 1;
            println!("step {step}: {outage:?}");
            for tenant in &provider.tenants {
                tenant.add(widget(&format!("w{step}"))).await;
                tenant
                    .patch(WIDGETS, "a", json!({"spec": {"size": step}}))
                    .await;
                if step > 1 && random.bool() {
                    tenant.remove(WIDGETS, &format!("w{}", step - 1)).await;
                }
            }
            // One process lives into the outage, and its successor starts in the midst of it.
            first_copies(&provider, &mut first);
            begin(&provider, outage).await;
            give_it_time().await;
            syncer.kill().await.unwrap();
            first_copies(&provider, &mut first);
            syncer = spawn();
            give_it_time().await;
            end(&provider, outage).await;
            // As a supervisor would, if its first list was refused.
            let has_ended = tokio::select! {
                biased;
                _ = syncer.wait() => true,
                () = converge(&provider, &mut first) => false,
            };
            if has_ended {
                syncer = spawn();
                converge(&provider, &mut first).await;
            }
        }
    }
}
