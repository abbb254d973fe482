//! The discovery map under more workspaces than it holds, and beside ones that hang.

use crate::support::{World, eventually};
use futures_util::future::join_all;
use kcp_kube::testing::{Crd, ExportSpec, Fault, Kcp};
use kcp_kube::{Client, RouteReason, Source, Workspace};
use serde_json::json;
use std::time::Duration;

/// The embedded server has the test below, at its full size.
mod a_round_over_slightly_more_groups_than_fit_mostly_hits {
    use crate::support::{World, scenario};

    scenario!(
        a_round_over_slightly_more_groups_than_fit_mostly_hits,
        kcp,
        World::empty_on_kcp().await
    );
}

/// The map has an entry for each group of each workspace, and a real kcp makes groups faster.
async fn a_round_over_slightly_more_groups_than_fit_mostly_hits(world: World) {
    let world = world.with_all_shards_tapped().await;
    let groups = Vec::from_iter((0..25).map(|n| format!("g{n}.{}", world.group())));
    let spec = groups.iter().fold(ExportSpec::new("many"), |spec, group| {
        spec.resource(Crd::new(group, "widgets", "Widget"))
    });
    let spaces = join_all([0, 0, 1, 1].map(|shard| world.new_workspace_on(shard))).await;
    let export = spaces[0].export(spec).await;
    for space in &spaces {
        space.bind(&export).await;
        for group in &groups {
            let api_version = format!("{group}/v1");
            space
                .add(
                    json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": "a"}}),
                )
                .await;
        }
    }
    let second = world.tap().through(&world.shard_config(1).await);
    let connect = || {
        let client = Client::builder()
            .discovery_capacity(99)
            .endpoint_config(second.clone());
        let client = client.config(world.config()).unwrap();
        client.with_source(Source::shards()).unwrap()
    };
    // The informers get a map of their own, since their wildcards would take room.
    let (reader, client) = (connect(), connect());
    let informers = Vec::from_iter(groups.iter().map(|group| {
        reader
            .informer(format!("widgets.{group}").as_str())
            .start()
            .unwrap()
    }));
    let widgets = eventually("all widgets", async || {
        let all = informers.iter().flat_map(|it| it.store().list());
        Some(Vec::from_iter(all)).filter(|all| all.len() == 100)
    })
    .await;
    drop((reader, informers));
    for round in 0..4 {
        world.clear_requests();
        for widget in &widgets {
            let label = client
                .edit_metadata(widget)
                .label("round", round.to_string());
            label.await.unwrap();
        }
        let requests = world.requests().len();
        println!("round {round}: {requests} requests for 100 writes");
        assert!(
            round == 0 || (100..=120).contains(&requests),
            "round {round}: {requests}"
        );
    }
}

#[tokio::test]
async fn a_round_over_slightly_more_workspaces_than_fit_mostly_hits() {
    const WORKSPACES: usize = 1000;
    let kcp = Kcp::start().await.unwrap();
    for n in 0..WORKSPACES {
        let workspace = kcp.create_workspace(&format!("w{n}")).unwrap();
        workspace
            .install(Crd::new("example.io", "widgets", "Widget"))
            .unwrap();
        let widget =
            json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}});
        workspace.create(widget).unwrap();
    }
    let client = Client::builder().discovery_capacity(990);
    let client = client.kube_client(kcp.kube_client()).unwrap();
    let informer = client.informer("widgets.example.io").start().unwrap();
    informer.synced().await.unwrap();
    let widgets = informer.store().list();
    assert_eq!(widgets.len(), WORKSPACES);
    for round in 0..4 {
        kcp.clear_requests();
        for widget in &widgets {
            let label = client
                .edit_metadata(widget)
                .label("round", round.to_string());
            label.await.unwrap();
        }
        let requests = kcp.requests().len();
        assert!(
            round == 0 || requests <= WORKSPACES * 12 / 10,
            "round {round}: {requests}"
        );
    }
}

/// Starts all the fetches that it can where they hang, and then routes in `root`.
async fn routes_beside(kcp: &Kcp, client: &Client, hang: Fault, stuck: Vec<(Workspace, String)>) {
    let hung = kcp.inject(hang);
    let fetches = join_all(stuck.iter().map(|(workspace, group)| workspace.apis(group)));
    let route = async {
        eventually("fetches to hang", async || {
            (hung.fired() >= 8).then_some(())
        })
        .await;
        let healthy = client.workspace("root").unwrap();
        healthy.route("configmaps").await.unwrap()
    };
    tokio::select! {
        _ = fetches => panic!("the fetches were meant to hang"),
        route = route => assert_eq!(route.reason(), RouteReason::Preferred),
    }
}

fn patient(kcp: &Kcp) -> Client {
    let builder = Client::builder().timeout(Duration::MAX);
    builder.config(kcp.config()).unwrap()
}

#[tokio::test]
async fn a_workspace_that_hangs_leaves_fetches_for_the_others() {
    let kcp = Kcp::start_strict().await.unwrap();
    let (client, slow) = (patient(&kcp), kcp.create_workspace("slow").unwrap());
    let workspace = client.workspace(slow.cluster()).unwrap();
    let stuck = (0..40).map(|n| (workspace.clone(), format!("g{n}.example.io")));
    let served = routes_beside(
        &kcp,
        &client,
        Fault::hang().on_cluster(slow.cluster()),
        stuck.collect(),
    );
    tokio::time::timeout(crate::support::DEADLINE, served)
        .await
        .unwrap();
}

#[tokio::test]
async fn an_endpoint_that_hangs_leaves_fetches_for_the_others() {
    let kcp = Kcp::start_strict().await.unwrap();
    let (client, shard) = (patient(&kcp), kcp.add_shard("slow").await.unwrap());
    let there = Client::from_config(shard.config()).unwrap();
    let endpoint = there.workspace("root").unwrap().endpoint().clone();
    let at = |n| client.workspace_at(&endpoint, format!("w{n}").parse().unwrap());
    let stuck = (0..40).map(|n: u32| (at(n), "example.io".to_owned()));
    let served = routes_beside(
        &kcp,
        &client,
        Fault::hang().on_shard("slow"),
        stuck.collect(),
    );
    tokio::time::timeout(crate::support::DEADLINE, served)
        .await
        .unwrap();
}
