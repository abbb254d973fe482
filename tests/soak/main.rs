//! Constant writes under constant faults: no update is lost or doubled, none reaches a wrong
//! object, the informer misses no final state, and memory, tasks and sockets stay flat.
//!
//! A kcp, embedded or real, is also killed and restarted once in each round. Each server is
//! soaked over HTTP/1.1 and over HTTP/2.
//!
//! `KCP_KUBE_SOAK_FAULTS` is the least number of faults on each backend; `KCP_KUBE_SOAK_SEED` picks them.

#[path = "../suite/informers/replay.rs"]
mod replay;
#[path = "../support/mod.rs"]
mod support;

mod findings;
mod mischief;
mod usage;
mod widgets;
mod writer;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use kcp_kube::{Client, WatchOptions};
use tokio::sync::Mutex;

use mischief::Mischief;
use replay::{Replay, snapshot};
use support::{Fault, Protocol, TlsFront, World, eventually};
use usage::Usage;
use widgets::Widgets;
use writer::Writer;

const WRITERS: usize = 24;
/// After each round the faults stop, and everything is checked.
const ROUNDS: RangeInclusive<u64> = 2..=10;

/// Memory and sockets are counted for the whole process.
static ALONE: Mutex<()> = Mutex::const_new(());

macro_rules! soaks {
    ($($server:ident: $world:expr),*) => {$(
        mod $server {
            use super::*;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn http1() {
                let _alone = ALONE.lock().await;
                if let Some(world) = $world {
                    soak(&world, world.config()).await;
                }
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn http2() {
                let _alone = ALONE.lock().await;
                if let Some(world) = $world {
                    // Fewer streams than writers, so that they need several connections.
                    let front = TlsFront::new(world.config(), Protocol::Http2(10));
                    soak(&world, front.config()).await;
                }
            }
        }
    )*};
}

soaks!(
    embedded: Some(World::embedded().await),
    real: World::private(2).await,
    kcp: World::on_private_kcp().await
);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

async fn soak(world: &World, config: kube::Config) {
    let (faults, started) = (setting("KCP_KUBE_SOAK_FAULTS", 300), Instant::now());
    let mut random = Rng::with_seed(setting("KCP_KUBE_SOAK_SEED", 0));
    let widgets = Widgets::install(world).await;
    let options = WatchOptions::default()
        .page_size(10)
        .timeout(Duration::from_secs(1));
    let options = options.backoff(Duration::from_millis(5), Duration::from_millis(50));
    let client = Client::builder()
        .timeout(Duration::from_secs(2))
        .watch_options(options);
    let client = client.config(config).unwrap();
    let informer = client.informer(world.widgets().as_str()).start().unwrap();
    informer.synced().await.unwrap();
    let mut subscriber = Replay::new(informer.subscribe());
    let new_writer = |index| Writer::new(index, &client, informer.store(), random.fork());
    let mut writers = Vec::from_iter((0..WRITERS).map(new_writer));
    let mischief = Arc::new(Mischief::default());

    let mut usages = Vec::new();
    let rounds = (faults / 500).clamp(*ROUNDS.start(), *ROUNDS.end());
    for round in 1..=rounds {
        mischief.plan_restart(world);
        let goes_on = || {
            mischief.total() < faults * round / rounds
                || mischief.owes_a_restart()
                || (round == rounds && mischief.lacks_a_kind())
        };
        mischief.strike_requests(world, random.fork());
        let listen = async {
            while goes_on() {
                while let Some(event) = subscriber.step() {
                    event.object().into_iter().for_each(writer::check_addressee);
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::join!(
            join_all(writers.iter_mut().map(|writer| writer.run(&goes_on))),
            mischief.break_watches(world, random.fork(), &goes_on),
            mischief.change_objects(&widgets, &client, informer.store(), random.fork(), &goes_on),
            listen,
        );
        world.tap().heal();

        let objects = eventually("the store and the replay to equal the server", async || {
            let (objects, expected) = widgets.read_all().await;
            subscriber.drain();
            let is_equal =
                snapshot(informer.store().list()) == expected && subscriber.state == expected;
            is_equal.then_some(objects)
        })
        .await;
        objects.iter().for_each(writer::check_object);
        writers
            .iter_mut()
            .for_each(|writer| writer.check_counts(&objects));

        shed_history(world).await;
        usages.push(Usage::now());
        println!(
            "round {round}: {} faults, {}",
            mischief.total(),
            usages[usages.len() - 1]
        );
    }
    println!("faults: {mischief}");
    let outcomes = writer::outcomes(&writers);
    println!("writes in {:.0?}: {outcomes:?}", started.elapsed());
    assert!(outcomes.contains_key("updated"));
    usage::assert_flat(&usages, WRITERS);
}

/// The servers' logs and history live in this process too, and would pass for a leak.
async fn shed_history(world: &World) {
    world.clear_requests();
    if world.real_kcp().is_some() {
        return;
    }
    let Some(kcp) = world.kcp() else {
        world.shard().forget_history();
        return world.shard().compact().await;
    };
    world.tap().inject(|_| Some(Fault::disconnect()));
    eventually("no watch to hold the history", async || {
        world.tap().cut_watches();
        (kcp.open_watches() == 0).then_some(())
    })
    .await;
    kcp.clear_requests();
    kcp.compact();
    world.tap().heal();
}
