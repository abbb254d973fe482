//! What one shard, one workspace and one virtual workspace show, and what they leave open.

use crate::support::{Fault, World, kcp_scenarios};
use crate::versions::fixture::{
    Embedded, GROUP, Tenant, WIDGETS, admin, assert_says, blockers, export, provider, publish, run,
    stored, v2,
};
use kcp_kube::testing::Crd;
use kcp_kube::versions::{BlockerKind, Versions};
use kcp_kube::{Client, Source};
use serde_json::json;

kcp_scenarios!(a_part_of_the_consumers_is_migrated_but_gives_no_verdict);

async fn a_part_of_the_consumers_is_migrated_but_gives_no_verdict(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let bound = |shard| Tenant::bound(&world, &export, shard);
    let (one, two, far) = tokio::join!(bound(0), bound(0), bound(1));
    publish(&export, v2(group, &["size"]), &[&one, &two, &far]).await;
    let on = |config, source| {
        let client = Client::from_config(config).unwrap().with_source(source);
        Versions::new(&client.unwrap(), world.widgets()).unwrap()
    };

    let workspace = on(world.config(), Source::workspace(one.space.path()));
    assert_eq!(stored(&workspace.census().await.unwrap()), [("v1", 2)]);
    assert_eq!(run(workspace.migration().trim()).await.0.trimmed(), 1);
    assert_eq!(
        [one.stored().await, two.stored().await],
        [["v2"; 2], ["v1"; 2]]
    );
    assert_says(
        workspace.census().await.unwrap().blockers("v1"),
        "only one workspace",
    );

    // kcp-admin has no wildcard.
    let blind = on(world.front_config(), Source::workspace(two.space.path()));
    let census = blind.census().await.unwrap();
    assert_eq!(
        (stored(&census), census.workspaces()[0].unknown()),
        (vec![], Some(2))
    );
    assert!(census.workspaces()[0].problems().is_empty(), "{census:?}");
    assert_eq!(run(blind.migration()).await.0.migrated(), 2);

    let account = world.provider_config(export.workspace()).await;
    let url = on(account, Source::virtual_workspace(&export.url(&far.space)));
    assert_eq!(run(url.migration()).await.0.migrated(), 2);
    assert_says(
        url.census().await.unwrap().blockers("v1"),
        "only one shard's virtual workspace",
    );

    for shard in 0..world.shard_count() {
        let shard = on(world.shard_config(shard).await, Source::wildcard());
        let (report, _) = run(shard.migration().trim()).await;
        assert_eq!(
            (report.is_verified(), report.trimmed() > 0),
            (true, true),
            "{report:?}"
        );
        let left = blockers(&shard.census().await.unwrap());
        assert_eq!(left, vec![BlockerKind::Unknown; world.shard_count() - 1]);
    }
    for client in [admin(&world).await, provider(&world, &export).await] {
        let census = Versions::new(&client, world.widgets())
            .unwrap()
            .census()
            .await
            .unwrap();
        assert_eq!((census.workspaces().len(), blockers(&census)), (3, vec![]));
    }
}

#[tokio::test]
async fn an_admin_whose_wildcard_fails_gets_no_verdict_from_the_record_alone() {
    let rig = Embedded::start().await;
    rig.publish(v2(GROUP, &["size"]));
    assert!(run(rig.admin().migration().trim()).await.0.is_verified());
    rig.kcp
        .inject(Fault::status(500).on_cluster("*").on_resource(WIDGETS));
    let census = rig.admin().census().await.unwrap();
    assert_eq!(
        (stored(&census), census.workspaces()[0].unknown()),
        (vec![], Some(2))
    );
    assert_says(census.blockers("v1"), "ask the shard");
}

#[tokio::test]
async fn objects_that_another_kind_hides_from_the_wildcard_are_unknown_and_are_migrated() {
    let rig = Embedded::start().await;
    let other = rig.kcp.create_workspace("other").unwrap();
    let gadgets = Crd::new(GROUP, "widgets", "Gadget");
    other.install(&gadgets).unwrap();
    other
        .create(json!({"apiVersion": "example.io/v1", "kind": "Gadget", "metadata": {"name": "c"}}))
        .unwrap();
    other.install(gadgets.versions(["v2", "v1"])).unwrap();
    let census = rig.admin().census().await.unwrap();
    let unknown = census.workspaces().iter().filter_map(|it| it.unknown());
    assert_eq!((stored(&census), unknown.sum()), (vec![("v1", 2)], 1));
    let (_, lines) = run(rig.admin().migration().all()).await;
    assert_eq!(lines, ["a current", "b current", "c migrated"]);
}
