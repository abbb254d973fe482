//! Random graphs: beside Kubernetes' own collector, beside the dry run, and with abrupt stops.

use crate::gc::{
    fixture::{Running, Site, Stage, collector, on_all},
    graphs::{Batch, Graph, WAVES},
};
use crate::support::{Bare, Fault, World, eventually};
use kcp_kube::{Client, Source, gc::Effect};
use std::sync::Arc;
use tokio::sync::Notify;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

fn graphs(count: u64) -> Vec<Graph> {
    let first = setting("KCP_KUBE_GC_SEED", 0);
    (first..first + count).map(Graph::new).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn same_survivors_as_kube_controller_manager() {
    let (Some(ours), Some(theirs)) = tokio::join!(Bare::private(&[]), Bare::private(&[])) else {
        return;
    };
    let site = async |bare: &Bare| {
        bare.create_namespace("trial").await;
        Site::new(bare, "example.io", "v1", "trial").await
    };
    let sites = tokio::join!(site(&ours), site(&theirs));
    let graphs = graphs(setting("KCP_KUBE_GC_GRAPHS", 24));
    let batches = tokio::join!(
        Batch::build(&sites.0, &graphs),
        Batch::build(&sites.1, &graphs)
    );

    let client = Client::from_config(ours.config()).unwrap();
    let _gc = Running::new(collector(&client.with_source(Source::single()).unwrap()));
    let mut counts = vec![batches.0.len()];
    for wave in 0..=WAVES + 1 {
        // A new one for each wave, as it goes on taking a released object for one that waits.
        let Some(_stock) = theirs.garbage_collector().await else {
            return;
        };
        tokio::join!(batches.0.disturb(wave), batches.1.disturb(wave));
        let (ours, theirs) = tokio::join!(
            batches.0.survivors("our"),
            batches.1.survivors("Kubernetes'")
        );
        batches.0.assert_same(wave, &ours, &theirs);
        println!("wave {wave}: the same {} survivors", ours.len());
        counts.push(ours.len());
    }
    println!(
        "{} graphs; objects at first and after each wave: {counts:?}",
        graphs.len()
    );
    assert!((1..counts[0]).contains(&counts[WAVES + 2]), "{counts:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_plan_foretells_the_run() {
    let stage = Stage::new(World::embedded().await).await;
    let graphs = graphs(40);
    let batch = Batch::build(&stage.two, &graphs).await;
    for wave in 0..=WAVES + 1 {
        batch.disturb(wave).await;
        let before = batch.names().await;
        let plan = stage.collector().plan().await.unwrap();
        let gc = stage.start();
        batch.survivors("our").await;
        drop(gc);
        let after = batch.names().await;
        for name in before {
            let mut own = plan.entries().iter().filter(|it| it.key().name() == name);
            let goes = own.next_back().is_some_and(|last| {
                matches!(last.effect(), Effect::Delete | Effect::Release)
                    && !last.reason().contains("still wait")
            });
            assert_eq!(
                goes,
                !after.contains(&name),
                "{name} in wave {wave}:\n{plan}"
            );
        }
    }
}

on_all!(abrupt_stops_change_nothing);

/// Each collector is dropped at a random write, which may or may not have taken effect.
async fn abrupt_stops_change_nothing(stage: Stage) {
    let graphs = graphs(12);
    let calm = Stage::new(World::embedded().await).await;
    let (expected, _calm_gc) = (Batch::build(&calm.one, &graphs).await, calm.start());
    let batches = tokio::join!(
        Batch::build(&stage.one, &graphs),
        Batch::build(&stage.two, &graphs)
    );
    let (mut random, mut stops) = (fastrand::Rng::with_seed(setting("KCP_KUBE_GC_SEED", 0)), 0);

    for wave in 0..=WAVES + 1 {
        tokio::join!(
            expected.disturb(wave),
            batches.0.disturb(wave),
            batches.1.disturb(wave)
        );
        let survivors = loop {
            let (mut writes, stop) = (random.usize(2..30), Arc::new(Notify::new()));
            let fault = [Fault::lost_reply(), Fault::disconnect()][random.usize(..2)].clone();
            let signal = stop.clone();
            stage.world.tap().inject(move |request| {
                writes = writes.saturating_sub(usize::from(request.method != "GET"));
                (writes == 0)
                    .then(|| signal.notify_one())
                    .map(|()| fault.clone())
            });
            let _gc = stage.start();
            let at_rest = eventually("rest", async || {
                Some([batches.0.at_rest().await?, batches.1.at_rest().await?])
            });
            tokio::select! {
                () = stop.notified() => stops += 1,
                survivors = at_rest => break survivors,
            }
        };
        let expected = expected.survivors("our").await;
        for survivors in &survivors {
            batches.0.assert_same(wave, survivors, &expected);
        }
    }
    assert!(stops >= 3, "{stops}");
}
