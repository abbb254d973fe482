//! What goes wrong without the migration, on the embedded server as on kcp. The other tests rely
//! on the former to punish these mistakes.

use crate::support::{World, elements, eventually, kcp_scenarios};
use crate::versions::fixture::{
    BINDING, Tenant, admin, blockers, export, only_v2, publish, stored, tapped, v2,
};
use kcp_kube::versions::{BlockerKind, Versions};
use serde_json::json;

kcp_scenarios!(
    dropping_v1_after_mere_rewrites_breaks_apply_and_unbinding,
    objects_at_a_dropped_version_are_still_counted
);

async fn dropping_v1_after_mere_rewrites_breaks_apply_and_unbinding(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let tenant = Tenant::bound(&world, &export, 0).await;
    publish(&export, v2(group, &["size"]), &[&tenant]).await;
    for name in ["a", "b"] {
        tenant.merge("v2", name, json!({})).await;
    }
    let widgets = Versions::new(&admin(&world).await, world.widgets()).unwrap();
    let census = widgets.census().await.unwrap();
    assert_eq!(stored(&census), [("v2", 2)]);
    assert_eq!(
        blockers(&census),
        [BlockerKind::OnRecord, BlockerKind::ManagedFields]
    );
    publish(&export, only_v2(group, &["size"]), &[&tenant]).await;

    assert_eq!(
        tenant.apply("v2", "a", json!({"size": 4})).await.status,
        500
    );
    let patched = tenant.merge("v2", "b", json!({"spec": {"size": 4}})).await;
    assert_eq!(patched["metadata"]["managedFields"], json!(null));

    tenant.space.delete(BINDING).await;
    let mut binding = eventually("the deletion to get stuck", async || {
        let binding = tenant
            .space
            .get(BINDING)
            .await
            .expect("a binding that stays");
        let mut conditions = elements(&binding["status"]["conditions"]).iter();
        let has_failed = conditions.any(|it| it["type"] == "BindingResourceDeleteSuccess");
        (has_failed || world.kcp().is_some()).then_some(binding)
    })
    .await;
    let mut bound = binding["status"]["boundResources"].take();
    bound[0]["storageVersions"] = json!(["v2"]);
    let trim = json!({"status": {"boundResources": bound}});
    tenant.space.merge(&format!("{BINDING}/status"), trim).await;
    let is_gone = async || tenant.space.get(BINDING).await.is_none().then_some(());
    eventually("the binding to go", is_gone).await;
}

async fn objects_at_a_dropped_version_are_still_counted(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let tenant = Tenant::bound(&world, &export, 0).await;
    publish(&export, only_v2(group, &["size"]), &[]).await;
    let widgets = tapped(&world);
    let census = eventually("the binding to follow", async || {
        let census = widgets.census().await.unwrap();
        (census.workspaces()[0].storage() == Some("v2")).then_some(census)
    })
    .await;
    assert_eq!(stored(&census), [("v1", 2)]);
    assert!(blockers(&census).contains(&BlockerKind::Stored));
    if world.real_kcp().is_some() {
        let problem = census.workspaces()[0].problems()[0].to_string();
        assert!(problem.contains("put v1 back"), "{problem}");
    }
    publish(&export, v2(group, &["size"]), &[&tenant]).await;
    assert_eq!(tenant.get("v2", "a").await["spec"], json!({"size": 3}));
}
