//! An informer that is pinned to an identity, and hears of an object before its binding.

use kcp_kube::testing::{Crd, ExportSpec, Fault, Verb};
use kcp_kube::{Client, Informer, Resource};
use serde_json::json;
use tokio::time::sleep;

use crate::informers::kit::*;
use crate::informers::replay::Replay;
use crate::support::{World, kcp_scenarios};

kcp_scenarios!(only_the_new_workspace_is_read);

async fn only_the_new_workspace_is_read(world: World) {
    let (old, new) = tokio::join!(world.new_workspace(), world.new_workspace());
    let crd = Crd::new(world.group(), "widgets", "Widget");
    let export = old.export(ExportSpec::new("widgets").resource(crd)).await;
    let named = |name| json!({"apiVersion": format!("{}/v1", world.group()), "kind": "Widget", "metadata": {"name": name}});
    old.bind(&export).await;
    let client = Client::builder()
        .watch_options(brisk())
        .config(world.config())
        .unwrap();
    let resource = world.widgets().parse::<Resource>().unwrap();
    let informer = client
        .informer(resource.with_identity(export.identity()).unwrap())
        .start()
        .unwrap();
    informer.synced().await.unwrap();

    world.tap().inject(|it| {
        it.path
            .ends_with("/apibindings")
            .then_some(Fault::status(503))
    });
    world.tap().cut_watches();
    until("the outage", || {
        client.bindings().unwrap().status().is_stale()
    })
    .await;
    new.bind(&export).await;
    new.add(named("early")).await;
    old.add(named("later")).await;
    until("the later one", || {
        names(informer.store().list()) == ["later"]
    })
    .await;
    world.clear_requests();
    world.tap().heal();
    until("both", || {
        informer.store().len() == 2 && informer.status().state().is_synced()
    })
    .await;

    let mut lists = world.requests();
    lists.retain(|it| {
        it.path.contains("/widgets") && (!it.is_watch() || it.query.contains("sendInitialEvents"))
    });
    assert!(
        lists.len() == 1 && lists[0].path.contains(new.cluster()),
        "{lists:?}"
    );
    let early = informer
        .store()
        .in_cluster(&new.cluster().parse().unwrap())
        .remove(0);
    let written = client.edit_metadata(&early).label("a", "b").await.unwrap();
    informer
        .wait_for(&early.key(), |held| {
            held.is_some_and(|it| it.label("a").is_some())
        })
        .await;
    assert_eq!(written.object().unwrap().uid(), early.uid());
}

/// An informer that has dropped `names` in `two`, and is about to hear of their binding.
async fn behind(names: &[&str], fault: Fault) -> (Rig, Informer, Replay) {
    let rig = Rig::without_widgets().await;
    let export = rig
        .kcp
        .root()
        .export(ExportSpec::new("widgets").resource(widgets()))
        .unwrap();
    rig.one.bind(&export).unwrap();
    let resource = WIDGETS
        .parse::<Resource>()
        .unwrap()
        .with_identity(export.identity());
    let informer = rig
        .client_with(brisk())
        .informer(resource.unwrap())
        .start()
        .unwrap();
    informer.synced().await.unwrap();
    let mut replay = Replay::new(informer.subscribe());
    let outage = rig
        .kcp
        .inject(Fault::status(503).on_resource("apibindings"));
    rig.kcp.cut_watches();
    rig.two.bind(&export).unwrap();
    for name in names {
        add(&rig.two, name);
    }
    sleep(seconds(1)).await;
    assert_eq!(replay.drain(), ["synced"]);
    let fault = rig
        .kcp
        .inject(fault.on_verb(Verb::List).on_cluster(rig.two.cluster()));
    outage.clear();
    until("the read of the workspace", || fault.fired() > 0).await;
    (rig, informer, replay)
}

#[tokio::test(start_paused = true)]
async fn a_slow_workspace_holds_up_no_other_and_its_changes_meanwhile_win() {
    let (rig, informer, mut replay) =
        behind(&["edited", "deleted", "same"], Fault::delay(seconds(10))).await;
    add(&rig.one, "other");
    touch(&rig.two, "edited");
    rig.two.delete(WIDGETS, "deleted").unwrap();
    sleep(seconds(1)).await;
    assert_eq!(replay.drain(), ["added other", "added edited"]);
    assert!(!informer.status().is_complete());
    rig.converge(&informer).await;
    assert_eq!(replay.drain(), ["added same"]);
}

#[tokio::test(start_paused = true)]
async fn a_workspace_that_cannot_be_read_comes_with_a_relist() {
    let (rig, informer, mut replay) = behind(&["a"], Fault::status(403)).await;
    rig.converge(&informer).await;
    assert_eq!(replay.drain(), ["added a"]);
}
