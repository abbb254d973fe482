//! Workspaces that are opened by path, and the slots of a split.

use crate::controllers::fixture::*;
use crate::support::{World, kcp_scenarios};
use kcp_kube::{
    ClusterName, Source,
    controller::Controller,
    lease::{Election, Split},
};

kcp_scenarios!(a_path_has_no_slot_and_its_informer_keeps_its_keys);

async fn a_path_has_no_slot_and_its_informer_keeps_its_keys(world: World) {
    let space = world.new_workspace().await;
    let client = connect(world.shard_config(0).await);
    let workspace = client.workspace(space.path()).unwrap();
    let [path, name] = [space.path(), space.cluster()].map(|it| it.parse::<ClusterName>().unwrap());
    let replica = Split::new(&workspace, "default", "split")
        .slots(4)
        .start()
        .unwrap();
    let ownership = replica.ownership();
    until("all slots", || replica.slots().len() == 4).await;
    assert!(ownership.permit(&name).is_some());
    assert!(ownership.permit(&path).is_none() && !ownership.owns(&path));

    // A leader has all clusters, however they are spelled.
    let leader = Election::new(&workspace, "default", "leader")
        .start()
        .unwrap();
    until("the lead", || leader.ownership().permit(&path).is_some()).await;

    let by_path = client.with_source(Source::workspace(space.path())).unwrap();
    for informer in [
        by_path.informer("namespaces"),
        workspace.informer("namespaces"),
    ] {
        let (informer, log) = (informer.name("default").start().unwrap(), Log::default());
        let (controller, seen) = (
            Controller::new(informer).ownership(ownership.clone()),
            log.clone(),
        );
        tokio::spawn(controller.run(move |request| seen.done(request.key().cluster().as_str())));
        log.sees(space.path(), 1).await;
    }
}
