//! Consumers behind an endpoint slice or on several shards. The target is an embedded server.

use crate::support::{World, eventually, kcp_scenarios, widget_crd};
use crate::sync::{provider::*, rig::start};
use kcp_kube::{
    Client, ErrorKind, Source,
    sync::{SyncedResource, Syncer},
    testing::{Claim, Fault, Kcp},
};
use serde_json::json;
use std::time::Duration;

kcp_scenarios!(
    everything_travels_through_the_slice_and_unbinding_cleans_up,
    copies_of_a_departed_cluster_go_after_the_grace_period,
    a_missing_slice_and_a_hidden_secret_prove_nothing,
    copies_go_although_a_shard_still_lists_a_deleted_workspaces_objects,
);

async fn everything_travels_through_the_slice_and_unbinding_cleans_up(world: World) {
    let provider = Provider::start(world).await;
    let (_running, target) = (start(provider.syncer()), provider.target.root());
    provider.copies(2).await;
    for (index, tenant) in provider.tenants.iter().enumerate() {
        tenant.add(secret("default", "down")).await;
        let copy = eventually("a secret downstream", async || {
            provider.downstream("secrets", index, "down")
        })
        .await;
        assert_eq!(
            copy["metadata"]["labels"],
            json!({"kcp-kube.io/syncer": "id", "kcp-kube.io/source-cluster": tenant.cluster()})
        );
        target
            .create(secret(
                copy["metadata"]["namespace"].as_str().unwrap(),
                "up",
            ))
            .unwrap();
        target
            .patch_status(
                WIDGETS,
                &provider.key(index, "a"),
                json!({"status": {"secret": "up"}}),
            )
            .unwrap();
        eventually("a secret upstream", async || {
            tenant.object("secrets", "up").await
        })
        .await;
        eventually("the status", async || {
            let widget = tenant.object(WIDGETS, "a").await.unwrap();
            (widget["status"]["secret"] == "up").then_some(())
        })
        .await;
    }

    let tenant = &provider.tenants[1];
    tenant.unbind(&provider.export).await;
    eventually("its secret to go", async || {
        provider
            .downstream("secrets", 1, "down")
            .is_none()
            .then_some(())
    })
    .await;
    assert_eq!(provider.downstream(WIDGETS, 1, "a"), None);
    assert_eq!(tenant.object("secrets", "up").await, None);
    assert!(tenant.object("secrets", "down").await.is_some());
    assert!(provider.downstream(WIDGETS, 0, "a").is_some());
}

async fn copies_of_a_departed_cluster_go_after_the_grace_period(world: World) {
    let provider = Provider::start(world).await;
    provider.lose_a_consumer().await;
    for syncer in [
        provider.syncer().keep_departed(),
        provider.syncer().grace_period(Duration::from_secs(600)),
    ] {
        let _running = start(syncer);
        give_it_time().await;
        assert!(provider.downstream(WIDGETS, 0, "a").is_some());
    }
    let _running = start(provider.syncer());
    provider.copies(1).await;
    assert!(provider.downstream(WIDGETS, 1, "a").is_some());
}

#[tokio::test]
async fn copies_of_a_departed_cluster_go_only_when_every_list_is_fresh() {
    let provider = Provider::start(World::empty_embedded().await).await;
    let second = provider.world.embedded_shard(1).await;
    provider.lose_a_consumer().await;
    second.kill();
    let _running = start(provider.syncer());
    give_it_time().await;
    assert_eq!(provider.target.root().list(WIDGETS).unwrap().len(), 2);
    second.revive();
    provider.copies(1).await;
    assert!(provider.downstream(WIDGETS, 1, "a").is_some());

    // With its last consumer, the slice loses its last URL.
    let kcp = provider.world.kcp().unwrap();
    let last = kcp.workspace(provider.tenants[1].cluster()).unwrap();
    last.patch(WIDGETS, "a", no_finalizers()).unwrap();
    kcp.delete_workspace(&last).unwrap();
    provider.copies(0).await;
}

async fn a_missing_slice_and_a_hidden_secret_prove_nothing(world: World) {
    let provider = Provider::start(world).await;
    let _running = start(provider.syncer());
    provider.tenants[0].add(secret("default", "down")).await;
    eventually("a secret downstream", async || {
        provider.downstream("secrets", 0, "down")
    })
    .await;
    provider.copies(2).await;

    let (bindings, slices) = (
        "apibindings.apis.kcp.io",
        "apiexportendpointslices.apis.kcp.io",
    );
    let rejected =
        json!({"spec": {"permissionClaims": [Claim::new("", "secrets").rejected().to_json()]}});
    provider.tenants[0]
        .patch(bindings, "widgets", rejected)
        .await;
    let (path, patch) = (
        "/api/v1/namespaces/default/secrets/down",
        json!({"metadata": {"labels": {"a": "b"}}}),
    );
    provider.tenants[0].merge_admitted(path, patch).await;
    let home = provider.export.workspace();
    let skip =
        json!({"metadata": {"annotations": {"apiexports.apis.kcp.io/skip-endpointslice": "true"}}});
    give_it_time().await;
    home.patch("apiexports.apis.kcp.io", "widgets", skip).await;
    home.remove(slices, "widgets").await;
    give_it_time().await;
    assert_eq!(home.object(slices, "widgets").await, None);
    assert_eq!(provider.target.root().list(WIDGETS).unwrap().len(), 2);
    assert!(provider.downstream("secrets", 0, "down").is_some());
}

#[tokio::test]
async fn a_live_shard_does_not_speak_for_a_dead_one() {
    let provider = Provider::start(World::empty_embedded().await).await;
    let second = provider.world.embedded_shard(1).await;
    let syncer = || {
        let source = provider
            .world
            .kcp()
            .unwrap()
            .client()
            .unwrap()
            .with_source(Source::shards())
            .unwrap();
        provider.syncer_from(source, SyncedResource::new("secrets"))
    };
    let running = start(syncer());
    for (index, tenant) in provider.tenants.iter().enumerate() {
        tenant.add(secret("default", "s")).await;
        eventually("a copy", async || {
            provider.downstream("secrets", index, "s")
        })
        .await;
    }
    drop(running);
    second.kill();
    provider.tenants[0]
        .patch("secrets", "default/s", no_finalizers())
        .await;
    provider.tenants[0].remove("secrets", "s").await;

    let _running = start(syncer());
    eventually("the orphan to go", async || {
        provider
            .downstream("secrets", 0, "s")
            .is_none()
            .then_some(())
    })
    .await;
    give_it_time().await;
    assert!(provider.downstream("secrets", 1, "s").is_some());
}

/// The first shard has nothing to list yet, as just after a claim was added to an export.
#[tokio::test]
async fn a_refusing_shard_beside_a_waiting_one_ends_no_syncer() {
    let (kcp, target) = tokio::try_join!(Kcp::start_strict(), Kcp::start_strict()).unwrap();
    kcp.add_shard("second").await.unwrap();
    kcp.inject(Fault::status(403).on_shard("second"));
    target.root().install(widget_definition()).unwrap();
    let source = kcp.client().unwrap().with_source(Source::shards()).unwrap();
    let target_client = Client::from_config(target.root().config()).unwrap();
    let syncer = Syncer::new("id", &source, &target_client).resource(SyncedResource::new(WIDGETS));
    let mut run = tokio::spawn(syncer.run());
    // Longer than a refusal is given to pass.
    let ended = tokio::time::timeout(Duration::from_secs(6), &mut run).await;
    assert!(ended.is_err(), "{ended:?}");

    let tenant = kcp.root_shard().create_workspace("tenant").unwrap();
    tenant.install(widget_definition()).unwrap();
    tenant.create(widget("a")).unwrap();
    eventually("a copy", async || {
        target.root().list(WIDGETS).unwrap().pop()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_passing_403_ends_no_syncer_and_a_lasting_one_does() {
    for times in [3, usize::MAX] {
        let (kcp, target) = tokio::try_join!(Kcp::start_strict(), Kcp::start_strict()).unwrap();
        kcp.inject(Fault::status(403).on_resource("secrets").times(times));
        let source = Client::from_kube_client(kcp.kube_client()).unwrap();
        let target = Client::from_kube_client(target.root().kube_client()).unwrap();
        let syncer = Syncer::new("id", &source, &target).resource(SyncedResource::new("secrets"));
        let health = syncer.health();
        let mut run = std::pin::pin!(syncer.run());
        let ended = tokio::time::timeout(Duration::from_secs(60), &mut run).await;
        if times == usize::MAX {
            assert_eq!(ended.unwrap().unwrap_err().kind(), ErrorKind::Forbidden);
        } else {
            assert!(ended.is_err() && health.get().is_ready(), "{ended:?}");
        }
    }
}

/// kcp deletes a workspace's CRDs, and leaves their objects in storage.
async fn copies_go_although_a_shard_still_lists_a_deleted_workspaces_objects(world: World) {
    let (leaving, staying) = tokio::join!(world.new_workspace_on(1), world.new_workspace_on(1));
    let server = Kcp::start_strict().await.unwrap();
    let target = crate::support::Space::new(server.root().config());
    for space in [&leaving, &staying, &target] {
        space
            .install(widget_crd(world.group(), "v1", &["v1"]))
            .await;
    }
    let api_version = format!("{}/v1", world.group());
    for (space, name) in [(&leaving, "leaving"), (&staying, "staying")] {
        space
            .add(json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}}))
            .await;
    }
    let source = Client::builder().endpoint_config(world.shard_config(1).await);
    let source = source.config(world.shard_config(0).await).unwrap();
    let source = source.with_source(Source::shards()).unwrap();
    let syncer = Syncer::new(
        "id",
        &source,
        &Client::from_config(target.config()).unwrap(),
    );
    let syncer = syncer.resource(SyncedResource::new(world.widgets()));
    let running = start(syncer.grace_period(Duration::from_millis(200)));
    let ours = async |resource: &str, count| {
        eventually(&format!("{count} {resource}"), async || {
            let mut all = target.objects(resource).await;
            all.retain(|it| it["metadata"]["labels"]["kcp-kube.io/syncer"] == "id");
            (all.len() == count).then_some(all)
        })
        .await
    };
    ours(&world.widgets(), 2).await;

    world.delete_workspace(&leaving).await;
    assert_eq!(
        ours(&world.widgets(), 1).await[0]["metadata"]["name"],
        "staying"
    );
    ours("namespaces", 1).await;
    eventually("no problems", async || {
        running.problems.list().is_empty().then_some(())
    })
    .await;
}
