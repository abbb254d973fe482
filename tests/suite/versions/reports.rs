//! The six faults that were reported of other storage migrators.

use crate::support::{Bare, Fault, JSON, World, eventually, kcp_scenarios, scenarios, unique};
use crate::versions::fixture::{
    CRDS, Tenant, admin, assert_says, export, only_v2, path, publish, run, run_interrupted,
    run_observed, tapped, v1, v2, widget,
};
use kcp_kube::versions::{MigrationEvent, Versions};
use kcp_kube::{Client, Source};
use serde_json::{Value, json};
use std::time::Duration;

kcp_scenarios!(managed_fields_do_not_outlive_their_version);
scenarios!(
    a_write_that_leaves_v1_stored_does_not_count_as_migrated,
    a_404_is_not_taken_for_a_deletion,
    an_object_that_goes_between_list_and_write_is_not_revived,
    a_terminating_object_is_rewritten,
    failing_admission_is_retried_and_never_called_done,
);

/// The widgets `a` and `b` are stored at v1, and v2 has become the storage version.
async fn switched(world: &World) -> Tenant {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    tenant.install(v2(world.group(), &["size"])).await;
    tenant
}

/// Answers the patches of the widget `name` with `fault`.
fn disturb(world: &World, name: &str, fault: impl Fn() -> Fault + Send + 'static) {
    let end = format!("/widgets/{name}");
    world
        .tap()
        .inject(move |it| (it.method == "PATCH" && it.path.ends_with(&end)).then(&fault));
}

async fn managed_fields_do_not_outlive_their_version(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let tenant = Tenant::bound(&world, &export, 1).await;
    let label = async |version, key: &str| {
        let labels = json!({"metadata": {"labels": {key: "yes"}}});
        tenant
            .merge(version, "a?fieldManager=labeller", labels)
            .await
    };
    label("v1", "old").await;
    publish(&export, v2(group, &["size", "replicas"]), &[&tenant]).await;
    // Now it is stored at v2, and one manager has an entry for each version.
    label("v2", "new").await;
    let widgets = Versions::new(&admin(&world).await, world.widgets()).unwrap();
    let (report, lines) = run(widgets.migration().trim()).await;
    assert_eq!(lines, ["a migrated", "b migrated"]);
    assert!(report.is_verified(), "{report:?}");
    publish(&export, only_v2(group, &["size", "replicas"]), &[&tenant]).await;

    // The tenant still owns the size, so leaving it out removes it.
    let applied = tenant.apply("v2", "a", json!({"replicas": 2})).await.ok();
    assert_eq!(applied["spec"], json!({"replicas": 2}));
    let entries = applied["metadata"]["managedFields"].as_array().unwrap();
    let labeller = entries
        .iter()
        .find(|it| it["manager"] == "labeller")
        .unwrap();
    let labels = &labeller["fieldsV1"]["f:metadata"]["f:labels"];
    assert!(
        labels["f:old"].is_object() && labels["f:new"].is_object(),
        "{labeller}"
    );
}

async fn a_write_that_leaves_v1_stored_does_not_count_as_migrated(world: World) {
    let (group, space) = (world.group(), world.workspace(0));
    let tenant = Tenant::with_crd(space, group).await;
    // Nothing waits for the server to take this up.
    let spec = json!({"spec": v2(group, &["size"]).to_json()["spec"]});
    space
        .merge(&format!("{CRDS}/{}", world.widgets()), spec)
        .await;
    // However short the server's window is, for `a` it lasts.
    let mut unmoved = tenant.get("v1", "a").await;
    unmoved["metadata"]["managedFields"] = Value::Null;
    disturb(&world, "a", move || Fault::raw(200, unmoved.to_string()));
    let widgets = tapped(&world);
    let (report, lines) = run(widgets.migration().patience(Duration::from_secs(2)).trim()).await;
    assert_eq!(
        lines,
        ["a failed: it was written, but not verified", "b migrated"]
    );
    assert_eq!((report.is_verified(), report.trimmed()), (false, 0));
    assert_eq!(tenant.stored().await, ["v1", "v2"]);

    world.tap().heal();
    assert_eq!(
        run(widgets.migration()).await.1,
        ["a migrated", "b current"]
    );
    assert_eq!(tenant.stored().await, ["v2", "v2"]);
}

async fn a_404_is_not_taken_for_a_deletion(world: World) {
    let tenant = switched(&world).await;
    for details in [
        json!({"name": "default", "kind": "namespaces"}),
        json!({"name": "a", "group": world.group(), "kind": "widgets"}),
    ] {
        let missing =
            json!({"kind": "Status", "code": 404, "reason": "NotFound", "details": details});
        disturb(&world, "a", move || Fault::raw(404, missing.to_string()));
        let (report, lines) = run(tapped(&world).migration().patience(Duration::ZERO)).await;
        assert!(lines[0].starts_with("a failed"), "{lines:?}");
        assert_eq!((report.is_verified(), report.failed()), (false, 1));
    }
    assert_eq!(tenant.stored().await, ["v1", "v2"]);
}

#[tokio::test]
async fn an_object_that_has_outlived_its_namespace_fails_the_run() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let (name, group) = (unique("n"), unique("g") + ".example.io");
    let namespace = format!("/api/v1/namespaces/{name}");
    bare.install(v1(&group).to_json()).await;
    bare.create_namespace(&name).await;
    bare.create(
        &path(&group, "v1").replace("default", &name),
        widget(&group, "a"),
    )
    .await;
    bare.delete(&namespace).await;
    let mut emptied = bare.get(&namespace).await.unwrap();
    emptied["spec"]["finalizers"] = json!([]);
    bare.raw("PUT", &format!("{namespace}/finalize"), JSON, emptied)
        .await
        .ok();
    eventually("the namespace to go", async || {
        bare.get(&namespace).await.is_none().then_some(())
    })
    .await;
    bare.install(v2(&group, &["size"]).to_json()).await;

    let client = Client::from_config(bare.config())
        .unwrap()
        .with_source(Source::single());
    let widgets = Versions::new(&client.unwrap(), format!("widgets.{group}")).unwrap();
    let (report, lines) = run(widgets.migration().patience(Duration::ZERO).trim()).await;
    assert_eq!((report.failed(), report.trimmed()), (1, 0));
    assert_says(lines, "not found");
    assert_eq!(
        bare.stored(&group, "widgets").await[0]["apiVersion"],
        format!("{group}/v1")
    );
}

async fn an_object_that_goes_between_list_and_write_is_not_revived(world: World) {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    let tenant = tenant.with(["c", "d", "e"]).await;
    // Without managedFields, nothing is read before the write.
    for name in ["c", "d"] {
        tenant
            .merge("v1", name, json!({"metadata": {"managedFields": [{}]}}))
            .await;
    }
    tenant.install(v2(world.group(), &["size"])).await;
    let mut namesakes = Vec::new();
    let (report, lines) = run_interrupted(tapped(&world).migration(), async || {
        for name in ["a", "b", "c", "d"] {
            tenant.space.delete(&tenant.at("v2", name)).await;
        }
        for name in ["b", "d"] {
            namesakes.push(tenant.apply("v2", name, json!({"size": 9})).await.ok());
        }
    })
    .await;
    assert!(report.is_verified(), "{report:?}");
    assert_eq!(lines, ["b current", "d current", "e migrated"]);
    assert_eq!(
        namesakes,
        [tenant.get("v2", "b").await, tenant.get("v2", "d").await]
    );
    assert_eq!(tenant.stored().await, ["v2"; 3]);
}

async fn a_terminating_object_is_rewritten(world: World) {
    let tenant = Tenant::with_crd(world.workspace(0), world.group()).await;
    let hold = json!({"metadata": {"finalizers": ["example.io/hold"]}});
    tenant.merge("v1", "b", hold).await;
    tenant.space.delete(&tenant.at("v1", "b")).await;
    tenant.install(v2(world.group(), &["size"])).await;
    assert_eq!(tenant.stored().await, ["v1", "v1"]);
    assert_eq!(
        run(tapped(&world).migration()).await.1,
        ["a migrated", "b migrated"]
    );
    assert_eq!(tenant.stored().await, ["v2", "v2"]);
    assert_eq!(
        tenant.get("v2", "b").await["metadata"]["finalizers"],
        json!(["example.io/hold"])
    );
}

async fn failing_admission_is_retried_and_never_called_done(world: World) {
    let (tenant, widgets) = (switched(&world).await, tapped(&world));
    disturb(&world, "a", || {
        Fault::status(500).message("failed calling webhook")
    });
    let (report, lines) = run(widgets.migration().patience(Duration::ZERO).trim()).await;
    assert_says(&lines[0], "failed calling webhook");
    assert_eq!((report.is_verified(), report.trimmed()), (false, 0));

    let mut waits = 0;
    let (report, lines) = run_observed(widgets.migration().trim(), |event| {
        if let MigrationEvent::Waiting(reason) = event {
            assert_says(reason, "failed calling webhook");
            world.tap().heal();
            waits += 1;
        }
    })
    .await;
    assert_eq!(lines, ["a migrated", "b current"]);
    assert_eq!((waits, report.trimmed()), (1, 1));
    assert_eq!(tenant.stored().await, ["v2", "v2"]);
}
