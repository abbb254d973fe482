//! What the strict server does that no recording of a kcp can show: outages, delays and several shards.

use kcp_kube::testing::{Crd, Export, ExportSpec, Kcp, Workspace};
use serde_json::{Value, json};

use crate::embedded::raw::{ALL_WIDGETS, METADATA_LIST, RESOURCE, Raw, WIDGETS, crd, widget};

const CLUSTERS: &str = "logicalclusters.core.kcp.io";

/// An export of widgets, and a tenant that binds it and has the widget `a`.
async fn bound() -> (Kcp, Export, Workspace, Raw) {
    let kcp = Kcp::start_strict().await.unwrap();
    let provider = kcp.create_workspace("provider").unwrap();
    let export = provider.export(ExportSpec::new("widgets").resource(crd()));
    let (export, tenant) = (export.unwrap(), kcp.create_workspace("tenant").unwrap());
    tenant.bind(&export).unwrap();
    tenant.create(widget("a")).unwrap();
    let admin = Raw(kcp.kube_client());
    (kcp, export, tenant, admin)
}

fn within(workspace: &Workspace, path: &str) -> String {
    format!("/clusters/{}{path}", workspace.cluster())
}

#[tokio::test]
async fn a_starting_shard_denies_what_it_will_serve() {
    let (kcp, export, tenant, admin) = bound().await;
    let shard = kcp.root_shard();
    let answers = async || {
        let provider = Raw::over_tcp(export.config(&shard));
        [
            admin.get("/readyz").await.code,
            admin.get("/clusters/root:tenant/api/v1").await.code,
            admin.get(&within(&tenant, "/apis/example.io")).await.code,
            provider.get(ALL_WIDGETS).await.code,
            admin.get(&within(&tenant, WIDGETS)).await.code,
        ]
    };
    shard.restart();
    assert_eq!(answers().await, [500, 404, 404, 403, 200]);
    shard.finish_startup();
    assert_eq!(answers().await, [200; 5]);
}

#[tokio::test]
async fn an_api_is_served_a_moment_after_it_is_bound() {
    let (kcp, export, _, admin) = bound().await;
    let late = kcp.create_workspace("late").unwrap();
    let binding = json!({
        "apiVersion": "apis.kcp.io/v1alpha2", "kind": "APIBinding", "metadata": {"name": "widgets"},
        "spec": {"reference": {"export": {"path": "root:provider", "name": "widgets"}}},
    });
    let bindings = within(&late, "/apis/apis.kcp.io/v1alpha2/apibindings");
    admin.send("POST", &bindings, binding).await.expect(201);
    for code in [404, 404, 200] {
        admin.get(&within(&late, WIDGETS)).await.expect(code);
    }

    kcp.hold_bindings();
    let held = kcp.create_workspace("held").unwrap();
    assert_eq!(held.bind(&export).unwrap()["status"]["phase"], "Bound");
    for _ in 0..5 {
        admin.get(&within(&held, WIDGETS)).await.expect(404);
    }
    kcp.release_bindings();
    admin.get(&within(&held, WIDGETS)).await.expect(200);
}

#[tokio::test]
async fn a_version_that_the_bindings_lack_is_listed_as_empty() {
    let (kcp, export, _, _) = bound().await;
    let provider = Raw::over_tcp(export.config(&kcp.root_shard()));
    let at_v2 = ALL_WIDGETS.replace("/v1/", "/v2/");
    kcp.hold_bindings();
    let spec = ExportSpec::new("widgets").resource(crd().versions(["v1", "v2"]));
    export.workspace().export(spec).unwrap();
    let list = provider.get_as(&at_v2, METADATA_LIST).await.expect(200);
    assert_eq!(
        (&list["items"], &list["metadata"]),
        (&json!([]), &json!({}))
    );
    kcp.release_bindings();
    assert_eq!(provider.get(&at_v2).await.names(), ["a"]);
}

#[tokio::test]
async fn withdrawn_urls_still_serve() {
    let (kcp, export, _, _) = bound().await;
    export.withdraw_urls();
    assert!(export.urls().is_empty());
    let provider = Raw::over_tcp(export.config(&kcp.root_shard()));
    assert_eq!(provider.get(ALL_WIDGETS).await.names(), ["a"]);
    export.restore_urls();
    assert_eq!(export.urls(), [export.url(&kcp.root_shard())]);
}

#[tokio::test]
async fn paging_across_identities_loses_objects() {
    let (kcp, _, tenant, admin) = bound().await;
    tenant.create(widget("b")).unwrap();
    let paged = async || {
        let (mut count, mut token) = (0, Value::from(""));
        while let Some(next) = token.as_str() {
            let path = format!("{ALL_WIDGETS}?limit=1&continue={next}");
            let page = admin.get_as(&path, METADATA_LIST).await.expect(200);
            count += page["items"].as_array().unwrap().len();
            token = page["metadata"]["continue"].clone();
        }
        count
    };
    assert_eq!(paged().await, 2);
    let own = kcp.create_workspace("own").unwrap();
    own.install(crd()).unwrap();
    own.create(widget("c")).unwrap();
    assert_eq!(paged().await, 1);
    let whole = admin.get_as(ALL_WIDGETS, METADATA_LIST).await;
    assert_eq!(whole.names().len(), 3);
}

#[tokio::test]
async fn a_crd_does_not_stand_in_for_an_unbound_identity() {
    let (kcp, export, tenant, admin) = bound().await;
    kcp.create_workspace("own").unwrap().install(crd()).unwrap();
    let path = format!("{ALL_WIDGETS}:{}", export.identity());
    admin.get_as(&path, METADATA_LIST).await.expect(200);
    tenant.unbind(&export).unwrap();
    admin.get_as(&path, METADATA_LIST).await.expect(404);
}

#[tokio::test]
async fn a_watch_hides_the_second_kind_of_a_plural() {
    let (kcp, _, tenant, admin) = bound().await;
    let mut events = admin.watch(ALL_WIDGETS, "").await;
    let other = kcp.create_workspace("other").unwrap();
    other
        .install(Crd::new("example.io", "widgets", "Gadget"))
        .unwrap();
    let mut gadget = widget("hidden");
    gadget["kind"] = "Gadget".into();
    other.create(gadget).unwrap();
    tenant.create(widget("b")).unwrap();
    events.expect(&["ADDED a", "ADDED b"]).await;
}

#[tokio::test]
async fn an_inactive_cluster_stops_the_wildcards_of_its_shard() {
    let (kcp, export, tenant, admin) = bound().await;
    let provider = Raw::over_tcp(export.config(&kcp.root_shard()));
    let idle = kcp.create_workspace("idle").unwrap();
    let mut events = admin.watch(ALL_WIDGETS, "").await;
    for (mark, codes) in [
        (json!("true"), [504, 500, 403, 200]),
        (json!(null), [200; 4]),
    ] {
        let patch = json!({"metadata": {"annotations": {"core.kcp.io/inactive": mark}}});
        idle.patch(CLUSTERS, "cluster", patch).unwrap();
        let answers = [
            admin.get_as(ALL_WIDGETS, METADATA_LIST).await.code,
            provider.get(ALL_WIDGETS).await.code,
            admin.get(&within(&idle, "/api/v1/secrets")).await.code,
            admin.get(&within(&tenant, WIDGETS)).await.code,
        ];
        assert_eq!(answers, codes);
    }
    events.expect(&["ADDED a", "end"]).await;
}

#[tokio::test]
async fn a_shard_does_not_know_the_workspaces_of_another() {
    let (kcp, _, _, admin) = bound().await;
    let second = kcp.add_shard("second").await.unwrap();
    let far = second.create_workspace("far").unwrap();
    let maps = within(&far, "/api/v1/configmaps");
    assert!(admin.get(&maps).await.names().is_empty());
    admin.get("/clusters/root:far/api/v1").await.expect(404);
    Raw::over_tcp(kcp.workspace_admin_config())
        .get(&maps)
        .await
        .expect(403);
    let proxy = Raw::over_tcp(kcp.front_proxy_config());
    assert_eq!(proxy.get(&maps).await.names().len(), 2);
}

#[tokio::test]
async fn a_moved_workspace_keeps_its_dependents_and_can_be_deleted() {
    let (kcp, _, tenant, _) = bound().await;
    let owner = tenant.get(RESOURCE, "a").unwrap();
    let mut dependent = widget("b");
    dependent["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "example.io/v1", "kind": "Widget", "name": "a", "uid": owner["metadata"]["uid"]},
    ]);
    tenant.create(dependent).unwrap();
    let second = kcp.add_shard("second").await.unwrap();
    second.adopt(&tenant).unwrap();
    assert_eq!(tenant.list(RESOURCE).unwrap().len(), 2);

    kcp.set_garbage_collection(false);
    tenant.delete(RESOURCE, "a").unwrap();
    assert_eq!(tenant.list(RESOURCE).unwrap().len(), 1);

    let child = tenant.create_workspace("child").unwrap();
    let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
    let account = |names| child.patch("serviceaccounts", "default", finalizers(names));
    account(&["example.io/hold"]).unwrap();
    kcp.delete_workspace(&tenant).unwrap();
    assert!(kcp.workspace("root:tenant:child").is_ok());
    account(&[]).unwrap();
    assert!(kcp.workspace("root:tenant").is_err());
    let workspaces = kcp.root().list("workspaces.tenancy.kcp.io").unwrap();
    assert_eq!(workspaces.len(), 1);
}
