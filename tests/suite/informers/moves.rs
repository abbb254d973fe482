//! A workspace that moves to another shard, whichever shard tells first.

use std::time::Duration;

use kcp_kube::Source;
use kcp_kube::testing::{Fault, Verb};

use crate::informers::endpoints::Service;
use crate::informers::kit::*;
use crate::informers::model::setting;
use crate::informers::replay::Replay;

#[tokio::test]
async fn a_move_ends_behind_the_new_shard_in_either_order() {
    let orders = [
        ("root", &["modified mover"][..]),
        ("far", &["deleted mover", "added mover"]),
    ];
    for (late, expected) in orders {
        let service = Service::start().await;
        let (root, far) = (
            service.kcp.root_shard(),
            service.kcp.add_shard("far").await.unwrap(),
        );
        let workspaces = [(&root, "mover"), (&root, "near"), (&far, "far")];
        let workspaces = workspaces.map(|(shard, name)| service.consumer(shard, name));
        let client = service.provider(Source::endpoint_slice("widgets"));
        let informer = client.informer(WIDGETS).start().unwrap();
        converged(&informer, truth(&workspaces, WIDGETS)).await;
        let mut replay = Replay::new(informer.subscribe());
        replay.drain();

        let delayed = service
            .kcp
            .inject(Fault::status(503).on_resource(WIDGETS).on_shard(late));
        service.kcp.cut_watches();
        until("the late shard", || informer.status().is_stale()).await;
        // News of the old shard that comes after the move must not take the object back.
        touch(&workspaces[0], "mover");
        far.adopt(&workspaces[0]).unwrap();
        let mut events = Vec::new();
        until("the early shard", || {
            events.extend(replay.drain());
            events.contains(&expected[0].to_owned())
        })
        .await;
        delayed.clear();
        add(&workspaces[1], "marker");
        converged(&informer, truth(&workspaces, WIDGETS)).await;
        events.extend(replay.drain());
        events.retain(|event| event.ends_with("mover"));
        assert_eq!(events[usize::from(late == "far")..], *expected);

        let moved = informer
            .store()
            .in_cluster(&workspaces[0].cluster().parse().unwrap())
            .remove(0);
        assert!(moved.endpoint().url().starts_with(&far.url()));
        client.delete(&moved).await.unwrap();
        assert!(workspaces[0].get(WIDGETS, "mover").is_err());
    }
}

#[tokio::test]
async fn random_moves_under_faults_converge() {
    let first = setting("KCP_KUBE_MODEL_SEED", 0);
    for seed in first..first + setting("KCP_KUBE_MODEL_RUNS", 3) {
        println!("KCP_KUBE_MODEL_SEED={seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let service = Service::start().await;
        let kcp = &service.kcp;
        let shards = [
            kcp.root_shard(),
            kcp.add_shard("b").await.unwrap(),
            kcp.add_shard("c").await.unwrap(),
        ];
        let workspaces =
            [0, 1, 2].map(|index| service.consumer(&shards[index], &format!("w{index}")));
        let clients = [
            service.provider(Source::endpoint_slice("widgets")),
            service.admin(Source::shards()),
        ];
        let informers = clients.map(|client| client.informer(WIDGETS).start().unwrap());
        let replays = informers
            .each_ref()
            .map(|informer| Replay::new(informer.subscribe()));
        for _ in 0..150 {
            let (workspace, shard) = (&workspaces[random.usize(..3)], &shards[random.usize(..3)]);
            let name = random.choice(["a", "b"]).unwrap();
            match random.u32(..10) {
                0..2 => drop(shard.adopt(workspace)),
                2..4 => drop(workspace.create(widget(name))),
                4 => drop(workspace.delete(WIDGETS, name)),
                5 => workspace
                    .get(WIDGETS, name)
                    .map_or((), |_| touch(workspace, name)),
                6 => {
                    let lag = Fault::status(503).on_verb(Verb::Watch).on_resource(WIDGETS);
                    kcp.inject(lag.on_shard(shard.name()).times(2));
                    kcp.cut_watches();
                }
                7 if random.bool() => kcp.compact(),
                _ => tokio::time::sleep(Duration::from_millis(random.u64(..60))).await,
            }
        }
        kcp.clear_faults();
        let expected = truth(&workspaces, WIDGETS);
        for (informer, mut replay) in informers.iter().zip(replays) {
            converged(informer, expected.clone()).await;
            until("the replay", || {
                replay.drain();
                replay.state == expected
            })
            .await;
        }
    }
}
