//! Exports that go, come back, change, or have a namesake.

use crate::support::*;
use crate::sync::{
    provider::*,
    rig::{start, uid},
};
use kcp_kube::{
    Source,
    sync::{DeletionPolicy, SyncedResource},
};
use serde_json::{Value, json};

kcp_scenarios!(
    copies_outlive_the_export_of_a_hand_made_slice,
    a_missing_url_does_not_count_against_its_copies,
    two_providers_leave_each_others_copies_alone,
    copies_outlive_their_identity,
    a_retained_copy_is_adopted_by_a_restored_source,
    unbinding_deletes_copies_unless_they_are_retained,
    objects_travel_at_a_version_that_both_sides_serve,
    copies_outlive_a_restart_beside_an_emptied_slice,
    a_hanging_shard_starves_no_other,
);

async fn copies_outlive_the_export_of_a_hand_made_slice(world: World) {
    let provider = Provider::start(world).await;
    let home = provider.export.workspace();
    let slice = json!({
        "apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIExportEndpointSlice",
        "metadata": {"name": "mine"}, "spec": {"export": {"path": home.path(), "name": "widgets"}},
    });
    home.add(slice).await;
    let syncer = || {
        provider.syncer_from(
            consumers(&provider.config, "mine"),
            SyncedResource::new(WIDGETS),
        )
    };
    let running = start(syncer());
    let copies = provider.applied().await;
    provider.delete_export().await;
    running.health("APIExportValid").await;
    give_it_time().await;
    drop(running);

    let running = start(syncer());
    running.problem("a", "does not list").await;
    running.health("does not list").await;
    assert_eq!(provider.copies(2).await, copies);
    provider.restore_export().await;
    running.health("running").await;
    assert_eq!(uids(&provider.copies(2).await), uids(&copies));
}

/// A source with the first shard's URL alone is what a slice is while it fills up again.
async fn a_missing_url_does_not_count_against_its_copies(world: World) {
    if world.shard_count() < 2 {
        return println!("*** SKIPPED: this needs two shards");
    }
    let provider = Provider::start(world).await;
    let running = start(provider.syncer());
    let copies = provider.applied().await;
    drop(running);

    let first = Source::virtual_workspace(&provider.export.url(&provider.tenants[0]));
    let first = consumers(&provider.config, "widgets")
        .with_source(first)
        .unwrap();
    let running = start(provider.syncer_from(first, SyncedResource::new(WIDGETS)));
    give_it_time().await;
    assert_eq!(provider.target.root().list(WIDGETS).unwrap(), copies);
    running
        .health(&provider.export.url(&provider.tenants[1]))
        .await;
}

/// As after an outage, the slice has no URLs and no False condition.
async fn copies_outlive_a_restart_beside_an_emptied_slice(world: World) {
    let provider = Provider::start(world).await;
    let running = start(provider.syncer());
    let copies = provider.applied().await;
    drop(running);
    let home = provider.export.workspace();
    let embedded = provider.world.kcp().map(|kcp| {
        let home = kcp.workspace(home.cluster()).unwrap();
        home.export(export_of(widget_definition())).unwrap()
    });
    let slice = if let Some(export) = &embedded {
        export.withdraw_urls();
        "widgets"
    } else {
        home.add(json!({
            "apiVersion": "topology.kcp.io/v1alpha1", "kind": "Partition",
            "metadata": {"name": "nowhere"}, "spec": {"selector": {"matchLabels": {"no": "shard"}}},
        }))
        .await;
        home.add(json!({
            "apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIExportEndpointSlice",
            "metadata": {"name": "empty"},
            "spec": {"export": {"path": home.path(), "name": "widgets"}, "partition": "nowhere"},
        }))
        .await;
        // A shard may add its URL before it knows of the partition, and then leaves it there.
        eventually("the slice to stay empty", async || {
            let path = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/empty/status";
            home.merge(path, json!({"status": {"endpoints": null}}))
                .await;
            give_it_time().await;
            let status = &home.object(SLICES, "empty").await?["status"];
            (status["shardSelector"] == "no=shard" && status["endpoints"].is_null()).then_some(())
        })
        .await;
        "empty"
    };

    let source = consumers(&provider.config, slice);
    let running = start(provider.syncer_from(source, SyncedResource::new(WIDGETS)));
    running.health("does not list").await;
    give_it_time().await;
    if let Some(export) = &embedded {
        export.restore_urls();
    } else {
        let everywhere = json!({"spec": {"selector": {"matchLabels": null}}});
        (home.patch("partitions.topology.kcp.io", "nowhere", everywhere)).await;
    }
    running.health("running").await;
    assert_eq!(provider.copies(2).await, copies);
}

async fn two_providers_leave_each_others_copies_alone(world: World) {
    let provider = Provider::start(world).await;
    let (home, tenant) = (
        provider.world.new_workspace().await,
        provider.world.new_workspace().await,
    );
    tenant
        .bind(&home.export(export_of(widget_definition())).await)
        .await;
    tenant.add(widget("b")).await;
    let ours = start(provider.syncer());
    provider.applied().await;

    let rival = consumers(&provider.world.provider_config(&home).await, "widgets");
    let theirs = start(provider.syncer_from(rival, SyncedResource::new(WIDGETS)));
    let copies = provider.copies(3).await;
    give_it_time().await;
    assert_eq!(uids(&provider.copies(3).await), uids(&copies));
    ours.problem("b", &format!("the export {}/widgets", home.cluster()))
        .await;
    theirs.problem("a", "is left alone").await;
}

async fn copies_outlive_their_identity(world: World) {
    let is_real = world.real_kcp().is_some();
    let provider = Provider::start(world).await;
    let (running, home) = (
        start(provider.syncer().keep_departed()),
        provider.export.workspace(),
    );
    let copies = provider.applied().await;
    provider.delete_export().await;
    home.remove("secrets", "kcp-system/widgets").await;
    assert_ne!(
        provider.restore_export().await.identity(),
        provider.export.identity()
    );
    give_it_time().await;
    drop(running);
    assert_eq!(provider.target.root().list(WIDGETS).unwrap(), copies);

    // A real kcp goes on serving the old identity's objects through a binding that exists.
    if is_real {
        return;
    }

    // The name is free under the new identity, and the old object is still in storage.
    provider.tenants[0].add(widget("a")).await;
    let running = start(provider.syncer());
    give_it_time().await;
    assert_eq!(provider.target.root().list(WIDGETS).unwrap(), copies);
    running.health("another identity").await;
    provider.tenants[0].remove(WIDGETS, "a").await;
    give_it_time().await;
    assert_eq!(provider.target.root().list(WIDGETS).unwrap(), copies);
}

async fn a_retained_copy_is_adopted_by_a_restored_source(world: World) {
    let provider = Provider::start(world).await;
    let syncer = || provider.syncer().deletion_policy(DeletionPolicy::Retain);
    let (running, tenant) = (start(syncer()), &provider.tenants[0]);
    tenant.add(secret("default", "down")).await;
    provider.applied().await;
    let copies = [
        provider.until(WIDGETS, 0, "a", Value::is_object).await,
        provider.until("secrets", 0, "down", Value::is_object).await,
    ];
    drop(running);
    tenant.patch(WIDGETS, "a", no_finalizers()).await;
    tenant.remove(WIDGETS, "a").await;
    tenant.remove("secrets", "down").await;

    let running = start(syncer());
    give_it_time().await;
    assert!(provider.downstream(WIDGETS, 0, "a").is_some());
    running.problem("a", "is retained").await;
    let restored = [
        (WIDGETS, widget("a")),
        ("secrets", secret("default", "down")),
    ];
    for ((resource, source), copy) in restored.into_iter().zip(&copies) {
        let source = tenant.add(source).await;
        let is_adopted =
            |it: &Value| it["metadata"]["annotations"]["kcp-kube.io/source-uid"] == uid(&source);
        let adopted = provider
            .until(resource, 0, text(&source["metadata"]["name"]), is_adopted)
            .await;
        assert_eq!(uid(&adopted), uid(copy));
    }
    tenant.remove(WIDGETS, "a").await;
    provider.until(WIDGETS, 0, "a", Value::is_null).await;
}

async fn unbinding_deletes_copies_unless_they_are_retained(world: World) {
    let provider = Provider::start(world).await;
    let running = start(provider.syncer().keep_departed());
    provider.applied().await;
    provider.tenants[0].unbind(&provider.export).await;
    let kept = provider.copies(1).await;
    drop(running);

    let _running = start(provider.syncer().deletion_policy(DeletionPolicy::Retain));
    provider.tenants[1].unbind(&provider.export).await;
    give_it_time().await;
    assert_eq!(provider.target.root().list(WIDGETS).unwrap(), kept);
}

async fn objects_travel_at_a_version_that_both_sides_serve(world: World) {
    let provider = Provider::start(world).await;
    let running = start(provider.syncer());
    let copies = provider.applied().await;
    drop(running);
    let with = |version| widget_definition().versions(["v1", version]).storage("v1");
    let export = provider
        .export
        .workspace()
        .export(export_of(with("v2")))
        .await;
    provider.target.root().install(with("v3")).unwrap();
    for tenant in &provider.tenants {
        tenant.bind(&export).await;
    }

    let (_running, tenant) = (start(provider.syncer()), &provider.tenants[1]);
    tenant
        .patch(WIDGETS, "a", json!({"spec": {"size": 2}}))
        .await;
    provider
        .until(WIDGETS, 1, "a", |it| it["spec"]["size"] == 2)
        .await;
    let status = json!({"status": {"phase": "Ready"}});
    provider
        .target
        .root()
        .patch_status(WIDGETS, &provider.key(1, "a"), status)
        .unwrap();
    eventually("the status", async || {
        tenant
            .object(WIDGETS, "a")
            .await
            .filter(|it| it["status"]["phase"] == "Ready")
    })
    .await;
    assert_eq!(uids(&provider.copies(2).await), uids(&copies));
}

async fn a_hanging_shard_starves_no_other(world: World) {
    let provider = Provider::tapped(world).await;
    // No request ends by itself within the test's deadline.
    let patient = kcp_kube::Client::builder().timeout(10 * DEADLINE);
    let patient = patient.config(provider.config.clone()).unwrap();
    let source = patient
        .with_source(Source::endpoint_slice("widgets"))
        .unwrap();
    let _running = start(provider.syncer_from(source, SyncedResource::new(WIDGETS)));
    provider.applied().await;
    let (tap, stuck) = (provider.world.tap(), &provider.tenants[1]);
    // Only an event shows that the watch has opened, and no longer needs a request.
    stuck.add(widget("seen")).await;
    provider.until(WIDGETS, 1, "seen", Value::is_object).await;
    let cluster = stuck.cluster().to_owned();
    tap.inject(move |it| (it.shard == 1 || it.path.contains(&cluster)).then(Fault::hang));
    for index in 0..40 {
        stuck.add(widget(&format!("w{index}"))).await;
    }
    eventually("reads that hang", async || {
        let mut hung = tap.requests();
        hung.retain(|it| it.status == 0 && it.path.contains(stuck.cluster()));
        (hung.len() >= 16).then_some(())
    })
    .await;
    provider.tenants[0].add(widget("b")).await;
    provider.until(WIDGETS, 0, "b", Value::is_object).await;
    provider.tenants[0].remove(WIDGETS, "b").await;
    provider.until(WIDGETS, 0, "b", Value::is_null).await;
}
