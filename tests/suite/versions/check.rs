//! Loss is found before the switch.

use crate::support::{World, kcp_scenarios};
use crate::versions::fixture::{
    Embedded, GROUP, Tenant, WIDGETS, admin, blockers, definition, export, only_v2, provider, run,
    schema, v1, v2, widget,
};
use kcp_kube::ErrorKind;
use kcp_kube::testing::{Crd, ExportSpec};
use kcp_kube::versions::{BlockerKind, Check, Definition, Versions};
use serde_json::json;

kcp_scenarios!(the_fields_that_a_switch_would_prune_are_named_and_counted);

fn pruned(check: &Check) -> Vec<(&str, Option<usize>)> {
    check
        .pruned()
        .iter()
        .map(|it| (it.path(), it.objects()))
        .collect()
}

fn kinds(check: &Check) -> Vec<BlockerKind> {
    check.blockers().iter().map(|it| it.kind()).collect()
}

async fn the_fields_that_a_switch_would_prune_are_named_and_counted(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let (near, far) = tokio::join!(
        Tenant::bound(&world, &export, 0),
        Tenant::bound(&world, &export, 1)
    );
    near.merge("v1", "b", json!({"spec": {"size": null}})).await;
    far.merge("v1", "a/status", json!({"status": {"size": 1}}))
        .await;
    for client in [admin(&world).await, provider(&world, &export).await] {
        let widgets = Versions::new(&client, world.widgets()).unwrap();
        let check = async |crd: Crd| widgets.check(&definition(&crd)).await.unwrap();
        // A write at v2 prunes them even while v1 is the storage version.
        for storage in ["v1", "v2"] {
            let renamed = check(v2(group, &["replicas"]).storage(storage)).await;
            assert_eq!(
                pruned(&renamed),
                [("spec.size", Some(3)), ("status.size", Some(1))]
            );
            assert!(!renamed.is_safe() && renamed.blockers().is_empty());
        }
        assert!(check(v2(group, &["size", "replicas"])).await.is_safe());
        for early in [
            only_v2(group, &["size"]),
            v2(group, &["size"]).retired("v1"),
        ] {
            let early = check(early).await;
            assert!(!early.is_safe() && kinds(&early).contains(&BlockerKind::OnRecord));
        }
    }
}

#[tokio::test]
async fn a_field_that_no_object_has_passes_only_if_nobody_can_set_it() {
    let rig = Embedded::start().await;
    rig.publish(v1(GROUP).schema("v1", schema(&["size", "unused"])));
    let unused = [("spec.unused", Some(0)), ("status.unused", Some(0))];
    let removed = rig
        .admin()
        .check(&definition(&v2(GROUP, &["size"])))
        .await
        .unwrap();
    assert_eq!(
        (removed.is_safe(), pruned(&removed)),
        (true, unused.to_vec())
    );
    let kept_in_v1 = v2(GROUP, &["size"]).schema("v1", schema(&["size", "unused"]));
    let kept_in_v1 = rig.admin().check(&definition(&kept_in_v1)).await.unwrap();
    assert_eq!(
        (kept_in_v1.is_safe(), pruned(&kept_in_v1)),
        (false, unused.to_vec())
    );

    // Another shard may have an object that has it.
    rig.kcp.add_shard("second").await.unwrap();
    let unseen = rig
        .admin()
        .check(&definition(&v2(GROUP, &["size"])))
        .await
        .unwrap();
    assert_eq!(
        (unseen.is_safe(), pruned(&unseen)[0]),
        (false, ("spec.unused", None))
    );
}

#[tokio::test]
async fn a_tenants_own_crd_does_not_keep_the_consumers_from_being_checked() {
    let rig = Embedded::start().await;
    let own = rig.kcp.create_workspace("own").unwrap();
    own.install(v1(GROUP)).unwrap();
    own.create(widget(GROUP, "c")).unwrap();
    let renamed = v2(GROUP, &["replicas"]);
    let schema = ExportSpec::new("widgets")
        .resource(&renamed)
        .to_json()
        .remove(0);
    for (manifest, objects) in [(renamed.to_json(), 3), (schema, 2)] {
        let check = rig
            .admin()
            .check(&Definition::new(&manifest).unwrap())
            .await
            .unwrap();
        assert_eq!(pruned(&check)[0], ("spec.size", Some(objects)));
    }
}

#[tokio::test]
async fn managed_fields_keep_a_version_from_being_dropped_but_not_from_being_unserved() {
    let rig = Embedded::start().await;
    rig.publish(v2(GROUP, &["size"]));
    assert!(run(rig.admin().migration().trim()).await.0.is_verified());
    let fields = json!({"f:spec": {"f:size": {}}});
    let entry = json!({"manager": "late", "operation": "Apply", "apiVersion": "example.io/v1", "fieldsV1": fields});
    rig.tenant
        .patch(
            WIDGETS,
            "a",
            json!({"metadata": {"managedFields": [entry]}}),
        )
        .unwrap();
    let check = async |crd: Crd| rig.admin().check(&definition(&crd)).await.unwrap();
    assert!(check(v2(GROUP, &["size"]).retired("v1")).await.is_safe());
    let dropped = check(only_v2(GROUP, &["size"])).await;
    assert_eq!(kinds(&dropped), [BlockerKind::ManagedFields]);
    assert_eq!(blockers(dropped.census()), [BlockerKind::ManagedFields]);
}

#[tokio::test]
async fn another_scope_or_another_resource_does_not_pass() {
    let rig = Embedded::start().await;
    let check = rig
        .admin()
        .check(&definition(&v1(GROUP).cluster_scoped()))
        .await;
    assert_eq!(kinds(&check.unwrap()), [BlockerKind::KindOrScope]);
    let check = rig.admin().check(&definition(&v1("other.io"))).await;
    assert_eq!(check.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_definition_keeps_another_if_no_object_could_lose_anything() {
    let both = v2(GROUP, &["size", "replicas"]);
    for (today, proposed, keeps) in [
        (v1(GROUP), v1(GROUP), true),
        (v1(GROUP), both.clone(), true),
        (both.clone(), both.clone(), true),
        (v1(GROUP), v2(GROUP, &["replicas"]), false),
        (v1(GROUP), v1(GROUP).schema("v1", schema(&[])), false),
        (v1(GROUP), v1(GROUP).cluster_scoped(), false),
        (v1(GROUP), v1("other.io"), false),
        (both.clone(), both.clone().storage("v1"), false),
        (both.clone(), both.clone().retired("v1"), false),
        (both.clone(), both.clone().versions(["v2"]), false),
    ] {
        let found = definition(&proposed).keeps(&definition(&today));
        assert_eq!(found, keeps, "{today:?} to {proposed:?}");
    }
}
