//! What a census, a migration and a retirement must keep to. `check` has the rule that loss is
//! found before the switch, and `hub` that for one reconciler.

use crate::support::{Fault, World, eventually, kcp_scenarios, scenarios};
use crate::versions::fixture::{
    ANNOTATION, BINDING, CRDS, Embedded, GROUP, Tenant, WIDGETS, admin, assert_says, blockers,
    definition, export, only_v2, provider, publish, run, run_interrupted, run_observed, schema,
    stored, tapped, v1, v2, widget,
};
use kcp_kube::testing::Verb;
use kcp_kube::versions::{BlockerKind, MigrationEvent, Versions};
use kcp_kube::{BoxError, Client, ErrorKind, Source};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

kcp_scenarios!(
    an_admin_counts_one_export_and_to_a_provider_all_is_unknown,
    a_provider_prunes_nothing_and_converts_each_object_once,
    v1_is_retired_in_order_and_only_a_shards_admin_trims,
);
scenarios!(
    a_field_is_pruned_only_with_leave,
    a_conversion_carries_over_the_spec_and_the_status,
    writes_go_to_the_storage_version_and_not_the_preferred_one,
    a_migration_starts_over_when_the_schema_changes,
    a_tenants_write_since_the_list_is_kept,
    a_dry_run_stores_nothing,
    a_record_that_was_trimmed_by_hand_hides_no_loss,
);

fn rename(mut widget: Value, _: &str) -> Result<Value, BoxError> {
    for part in ["spec", "status"] {
        if let Some(part) = widget.get_mut(part) {
            part["replicas"] = part["size"].take();
        }
    }
    Ok(widget)
}

async fn an_admin_counts_one_export_and_to_a_provider_all_is_unknown(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let tenant = Tenant::bound(&world, &export, 1).await.with(["c"]).await;
    Tenant::with_crd(&world.new_workspace_on(1).await, group).await;
    tenant.forge("a", "v2").await;
    publish(&export, v2(group, &["size"]), &[&tenant]).await;
    tenant.apply("v2", "new", json!({})).await.ok();

    let admin = admin(&world).await;
    let all = Versions::new(&admin, world.widgets()).unwrap();
    assert_eq!(stored(&all.census().await.unwrap()), [("v1", 4), ("v2", 1)]);
    let refusal = all.migration().run(|_| {}).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);

    let pinned = Versions::new(&admin, format!("widgets:{}.{group}", export.identity())).unwrap();
    let blind = Versions::new(&provider(&world, &export).await, world.widgets()).unwrap();
    for (widgets, known, unknown) in [
        (&pinned, vec![("v1", 2), ("v2", 1)], 1),
        (&blind, vec![], 4),
    ] {
        let census = widgets.census().await.unwrap();
        let [only] = census.workspaces() else {
            panic!("{census:?}");
        };
        assert_eq!((stored(&census), only.unknown()), (known, Some(unknown)));
        assert_eq!(only.cluster().as_str(), tenant.space.cluster());
        assert_eq!(Vec::from_iter(only.served()), ["v1", "v2"]);
        assert_eq!(only.storage(), Some("v2"));
        assert_eq!(only.on_record(), ["v1", "v2"]);
    }

    // The provider removes the annotation, with the write that migrates the object.
    assert!(run(blind.migration()).await.0.is_verified());
    assert_eq!(
        tenant.get("v2", "a").await["metadata"]["annotations"][ANNOTATION],
        json!(null)
    );
    assert_eq!(stored(&all.census().await.unwrap()), [("v1", 2), ("v2", 4)]);
    assert_eq!(run(all.migration().all()).await.0.current(), 6);
}

async fn a_field_is_pruned_only_with_leave(world: World) {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    tenant
        .merge("v1", "b", json!({"spec": {"size": null}}))
        .await;
    tenant.install(v2(world.group(), &["replicas"])).await;
    let (report, lines) = run(tapped(&world).migration().trim()).await;
    assert_says(&lines[0], "a failed: a write would prune spec.size");
    assert_eq!((lines[1].as_str(), report.trimmed()), ("b migrated", 0));
    assert_eq!(tenant.get("v1", "a").await["spec"], json!({"size": 3}));

    let (_, lines) = run(tapped(&world).migration().allow_loss()).await;
    assert_eq!(lines, ["a migrated", "b current"]);
    assert_eq!(tenant.get("v1", "a").await["spec"], json!({}));
}

async fn a_conversion_carries_over_the_spec_and_the_status(world: World) {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    tenant
        .merge("v1", "a/status", json!({"status": {"size": 2}}))
        .await;
    tenant.install(v2(world.group(), &["replicas"])).await;
    let refuse = |_, _: &str| Err("not today".into());
    let (_, lines) = run(tapped(&world).migration().convert(refuse)).await;
    assert_eq!(
        lines,
        ["a", "b"].map(|it| format!("{it} failed: convert it: not today"))
    );

    let (_, lines) = run(tapped(&world).migration().convert(rename)).await;
    assert_eq!(lines, ["a migrated", "b migrated"]);
    let a = tenant.get("v2", "a").await;
    assert_eq!(
        json!([a["spec"], a["status"]]),
        json!([{"replicas": 3}, {"replicas": 2}])
    );
}

async fn a_provider_prunes_nothing_and_converts_each_object_once(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let tenant = Tenant::bound(&world, &export, 1).await;
    publish(&export, v2(group, &["replicas"]), &[&tenant]).await;
    let widgets = Versions::new(&provider(&world, &export).await, world.widgets()).unwrap();
    let (report, lines) = run(widgets.migration()).await;
    assert_eq!(report.failed(), 2);
    assert_says(&lines[0], "would prune spec.size");
    for result in ["migrated", "current"] {
        let (_, lines) = run(widgets.migration().convert(rename)).await;
        assert_eq!(lines, ["a", "b"].map(|name| format!("{name} {result}")));
        assert_eq!(tenant.get("v2", "a").await["spec"], json!({"replicas": 3}));
    }
    assert_eq!(tenant.stored().await, ["v2", "v2"]);
}

async fn a_record_that_was_trimmed_by_hand_hides_no_loss(world: World) {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    tenant.forge("a", "v2").await;
    tenant.install(v2(world.group(), &["replicas"])).await;
    let status = format!("{CRDS}/{}/status", world.widgets());
    tenant
        .space
        .merge(&status, json!({"status": {"storedVersions": ["v2"]}}))
        .await;
    let census = tapped(&world).census().await.unwrap();
    assert_eq!(
        blockers(&census)[..2],
        [BlockerKind::Stored, BlockerKind::Unknown]
    );
    assert_eq!(run(tapped(&world).migration()).await.0.failed(), 2);
    assert_eq!(tenant.get("v1", "a").await["spec"], json!({"size": 3}));
}

async fn writes_go_to_the_storage_version_and_not_the_preferred_one(world: World) {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    tenant.forge("a", "v2").await;
    tenant
        .install(v2(world.group(), &["replicas"]).storage("v1"))
        .await;
    assert_eq!(
        run(tapped(&world).migration()).await.1,
        ["a migrated", "b current"]
    );
    let a = tenant.get("v1", "a").await;
    assert_eq!(
        json!([a["spec"], a["metadata"]["annotations"][ANNOTATION]]),
        json!([{"size": 3}, null])
    );
}

#[tokio::test]
async fn each_workspace_waits_for_its_own_binding() {
    let rig = Embedded::start().await;
    rig.kcp.hold_bindings();
    rig.publish(v2(GROUP, &["size"]));
    // Without the right to read the export, the versions of its virtual workspace tell.
    for cause in ["and the export has", "and the export offers v2"] {
        for widgets in [rig.admin(), rig.provider()] {
            let (report, lines) = run(widgets.migration().patience(Duration::ZERO).trim()).await;
            assert_eq!(
                (report.failed(), report.trimmed(), rig.patches().len()),
                (2, 0, 0)
            );
            assert_says(lines, cause);
            assert_says(report.problems(), rig.tenant.cluster());
            assert_says(
                widgets.census().await.unwrap().workspaces()[0].problems(),
                cause,
            );
        }
        rig.kcp.inject(Fault::status(403).on_resource("apiexports"));
    }
    let (_, lines) = run_observed(rig.admin().migration(), |event| {
        if let MigrationEvent::Waiting(_) = event {
            rig.kcp.release_bindings();
        }
    })
    .await;
    assert_eq!(lines, ["a migrated", "b migrated"]);
}

async fn a_migration_starts_over_when_the_schema_changes(world: World) {
    let (group, fields) = (world.group(), ["size", "colour"]);
    let tenant = Tenant::with_crd(world.workspace(0), group).await;
    tenant.install(v2(group, &["size"])).await;
    let v3 = v2(group, &["size"])
        .versions(["v1", "v2", "v3"])
        .storage("v3");
    let (report, lines) = run_interrupted(tapped(&world).migration().trim(), async || {
        tenant.install(v3.schema("v3", schema(&fields))).await;
        tenant
            .merge("v3", "a", json!({"spec": {"colour": 1}}))
            .await;
    })
    .await;
    assert!(report.is_verified(), "{report:?} {lines:?}");
    assert_eq!(
        tenant.get("v3", "a").await["spec"],
        json!({"size": 3, "colour": 1})
    );
    assert_eq!(tenant.stored().await, ["v3", "v3"]);
    let census = tapped(&world).census().await.unwrap();
    assert_eq!(census.workspaces()[0].on_record(), ["v3"]);
}

async fn a_tenants_write_since_the_list_is_kept(world: World) {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    tenant.install(v2(world.group(), &["size"])).await;
    // A conversion sends the whole content, so only its guard keeps it from undoing this write.
    let migration = tapped(&world).migration().convert(|widget, _| Ok(widget));
    let (report, lines) = run_interrupted(migration, async || {
        tenant.merge("v2", "a", json!({"spec": {"size": 4}})).await;
    })
    .await;
    assert!(report.is_verified(), "{report:?} {lines:?}");
    assert_eq!(tenant.get("v2", "a").await["spec"], json!({"size": 4}));
    assert_eq!(tenant.stored().await, ["v2", "v2"]);
}

#[tokio::test]
async fn a_write_is_guarded_and_is_made_again_after_a_conflict() {
    let rig = Embedded::start().await;
    rig.publish(v2(GROUP, &["size"]));
    // It runs between the read and the write.
    let tenant = rig.tenant.clone();
    let migration = rig.admin().migration().convert(move |widget, _| {
        let name = widget["metadata"]["name"].as_str().unwrap();
        tenant.patch(WIDGETS, name, json!({"spec": {"size": 4}}))?;
        Ok(widget)
    });
    assert!(run(migration).await.0.is_verified());
    assert_eq!(
        rig.kcp
            .requests()
            .iter()
            .filter(|it| it.status == 409)
            .count(),
        2
    );
    assert_eq!(
        rig.tenant.get(WIDGETS, "a").unwrap()["spec"],
        json!({"size": 4})
    );
}

#[tokio::test]
async fn a_failure_is_named_and_the_others_go_on() {
    let rig = Embedded::start().await;
    rig.tenant.create(widget(GROUP, "c")).unwrap();
    rig.publish(v2(GROUP, &["size"]));
    for name in ["a", "c"] {
        let refusal = Fault::status(422).message("denied by a policy");
        rig.kcp.inject(
            refusal
                .on_verb(Verb::Patch)
                .on_path(&format!("/widgets/{name}")),
        );
    }
    let (report, lines) = run(rig.admin().migration().patience(Duration::ZERO)).await;
    assert_eq!((report.failed(), lines[1].as_str()), (2, "b migrated"));
    assert_says(&lines[0], "denied by a policy");
    assert_says(&lines[2], "denied by a policy");
}

#[tokio::test]
async fn a_write_that_changes_nothing_can_go_via_the_status() {
    let rig = Embedded::start().await;
    rig.publish(v2(GROUP, &["size"]));
    assert_eq!(
        run(rig.admin().migration().via_status()).await.0.migrated(),
        2
    );
    assert!(rig.patches().iter().all(|path| path.ends_with("/status")));
}

#[tokio::test]
async fn writes_keep_to_the_concurrency_and_the_rate_limit() {
    let rig = Embedded::start().await;
    for name in ["one", "two", "three"] {
        rig.settle_in(&rig.kcp.create_workspace(name).unwrap());
    }
    rig.publish(v2(GROUP, &["size"]));
    rig.kcp
        .inject(Fault::delay(Duration::from_millis(50)).on_verb(Verb::Patch));
    let mut most = 0;
    let watch = eventually("all writes", async || {
        let patches = rig
            .kcp
            .requests()
            .into_iter()
            .filter(|it| it.method == "PATCH");
        let (open, answered): (Vec<_>, Vec<_>) = patches.partition(|it| it.status == 0);
        most = open.len().max(most);
        (answered.len() == 8).then_some(())
    });
    let ((report, _), ()) = tokio::join!(run(rig.admin().migration().concurrency(2)), watch);
    assert!(report.is_verified() && most <= 2, "{most}");

    // A provider writes each of the 8 twice.
    rig.kcp.clear_faults();
    let mut first = None;
    let migration = rig.provider().migration().rate_limit(10);
    let (report, _) = run_observed(migration, |_| first = first.or(Some(Instant::now()))).await;
    assert!(report.is_verified() && first.unwrap().elapsed() >= Duration::from_millis(1500));
}

async fn a_dry_run_stores_nothing(world: World) {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    tenant.install(v2(world.group(), &["size"])).await;
    tenant.apply("v2", "b", json!({"size": 4})).await.ok();
    let (report, lines) = run(tapped(&world).migration().dry_run().trim()).await;
    assert_eq!(lines, ["a migrated", "b current"]);
    assert_eq!((report.is_verified(), report.trimmed()), (true, 0));
    assert_eq!(tenant.stored().await, ["v1", "v2"]);
}

#[tokio::test]
async fn a_list_without_a_resource_version_is_unknown_and_not_empty() {
    let rig = Embedded::start().await;
    rig.publish(v2(GROUP, &["size"]));
    let nothing = json!({"kind": "WidgetList", "apiVersion": "example.io/v2", "items": []});
    rig.kcp.inject(
        Fault::raw(200, nothing.to_string())
            .on_verb(Verb::List)
            .on_resource(WIDGETS),
    );
    let census = rig.provider().census().await.unwrap();
    assert_eq!(census.workspaces()[0].unknown(), None);
    assert_eq!(blockers(&census)[0], BlockerKind::Unknown);
    let (report, _) = run(rig.provider().migration().patience(Duration::ZERO)).await;
    assert!(!report.is_verified());
    assert_says(report.problems(), "no resourceVersion");
    let check = rig
        .provider()
        .check(&definition(&v2(GROUP, &["replicas"])))
        .await
        .unwrap();
    assert_eq!(
        (check.is_safe(), check.pruned()[0].objects()),
        (false, None)
    );
}

#[tokio::test]
async fn a_shard_that_is_not_reached_is_unknown_and_not_empty() {
    let rig = Embedded::start().await;
    let second = rig.kcp.add_shard("second").await.unwrap();
    rig.settle_in(&second.create_workspace("far").unwrap());
    rig.publish(v2(GROUP, &["size"]));
    rig.kcp.inject(Fault::status(401).on_shard("second"));
    for widgets in [rig.admin_of(Source::shards()), rig.provider()] {
        let census = widgets.census().await.unwrap();
        assert_eq!((census.workspaces().len(), census.gaps().len()), (1, 1));
        assert_eq!(blockers(&census)[0], BlockerKind::Unknown);
        assert!(
            !widgets
                .check(&definition(&v2(GROUP, &["size"])))
                .await
                .unwrap()
                .is_safe()
        );
        let (report, _) = run(widgets.migration().trim()).await;
        assert_eq!(
            (report.is_verified(), report.failed(), report.trimmed()),
            (false, 0, 0)
        );
    }
}

async fn v1_is_retired_in_order_and_only_a_shards_admin_trims(world: World) {
    use BlockerKind::{ManagedFields, OnRecord, StorageVersion, Stored};
    let (group, export) = (world.group(), export(&world).await);
    let tenant = Tenant::bound(&world, &export, 1).await;
    let widgets = Versions::new(&admin(&world).await, world.widgets()).unwrap();
    let blind = Versions::new(&provider(&world, &export).await, world.widgets()).unwrap();
    let left = async || blockers(&widgets.census().await.unwrap());
    let may_drop = async || {
        widgets
            .check(&definition(&only_v2(group, &["size"])))
            .await
            .unwrap()
            .is_safe()
    };

    publish(&export, v2(group, &["size"]).storage("v1"), &[&tenant]).await;
    assert_eq!(
        left().await,
        [StorageVersion, Stored, OnRecord, ManagedFields]
    );
    publish(&export, v2(group, &["size"]), &[&tenant]).await;
    assert_eq!(left().await, [Stored, OnRecord, ManagedFields]);
    let (report, lines) = run(blind.migration().trim()).await;
    assert_eq!(lines, ["a migrated", "b migrated"]);
    assert_says(report.problems(), "keep serving");
    assert_eq!(left().await, [OnRecord]);
    assert_says(
        blind.census().await.unwrap().blockers("v1"),
        "keep serving v1",
    );
    assert!(!may_drop().await);

    // The embedded server would let the workspace's admin do it.
    if world.real_kcp().is_some() {
        let client = Client::from_config(world.front_config()).unwrap();
        let own = client
            .with_source(Source::workspace(tenant.space.path()))
            .unwrap();
        let (report, _) = run(Versions::new(&own, world.widgets())
            .unwrap()
            .migration()
            .trim())
        .await;
        assert_eq!((report.current(), report.trimmed()), (2, 0));
        assert_says(report.problems(), "keep serving");
    }

    tenant.apply("v1", "late", json!({"size": 1})).await.ok();
    assert_eq!(left().await, [OnRecord, ManagedFields]);
    assert_eq!(run(widgets.migration().trim()).await.0.trimmed(), 1);
    assert_eq!(
        (left().await, blockers(&blind.census().await.unwrap())),
        (vec![], vec![])
    );
    assert!(may_drop().await);
    publish(&export, v2(group, &["size"]).retired("v1"), &[&tenant]).await;
    publish(&export, only_v2(group, &["size"]), &[&tenant]).await;
    let binding = tenant.space.get(BINDING).await.unwrap();
    assert_eq!(
        binding["status"]["boundResources"][0]["storageVersions"],
        json!(["v2"])
    );
    tenant.space.unbind(&export).await;
}

#[tokio::test]
async fn a_record_is_not_trimmed_under_another_schema_than_was_verified() {
    let rig = Embedded::start().await;
    rig.publish(v2(GROUP, &["size"]));
    // The trim's own read of the binding is the first that names it.
    let held = Fault::delay(Duration::from_secs(10)).on_path("/apibindings/widgets");
    let held = rig.kcp.inject(held.times(1));
    let roll_back = async {
        eventually("the trim", async || (held.fired() > 0).then_some(())).await;
        rig.publish(v1(GROUP).versions(["v1", "v2"]));
    };
    let ((report, _), ()) = tokio::join!(run(rig.admin().migration().trim()), roll_back);
    assert_says(report.problems(), "changed since it was verified");
    assert_eq!(
        rig.admin().census().await.unwrap().workspaces()[0].on_record(),
        ["v1", "v2"]
    );
}
