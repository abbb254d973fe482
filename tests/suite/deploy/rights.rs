//! The program does its work with no more than the manifests' roles.

use super::{
    manifests::{apply, as_account},
    pod::Pod,
};
use crate::support::*;
use kcp_kube::{
    claims::label_key,
    testing::{Claim, Crd, ExportSpec},
};
use serde_json::{Value, json};

const WIDGETS: &str = "widgets.example.io";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// The embedded server has no RBAC, so it would prove nothing.
macro_rules! on_kcp {
    ($($name:ident),*) => {$(
        mod $name {
            use crate::support::{World, scenario};

            scenario!($name, kcp, World::empty_on_kcp().await);
        }
    )*};
}

on_kcp!(
    sync_in_its_providers_workspace,
    gc_in_one_workspace,
    claims_in_one_workspace
);

/// Applies `kcp/<name>.yaml`, and gives its service account.
async fn account(space: &Space, name: &str, lease: &str) -> Space {
    apply(space, &format!("kcp/{name}.yaml"), "").await;
    let name = format!("kcp-kube-{name}");
    let account = as_account(space, "default", &name, &format!("{LEASES}/{lease}")).await;
    let (maps, map) = (
        "/api/v1/namespaces/default/configmaps",
        json!({"metadata": {"name": "a"}}),
    );
    assert_eq!(account.raw("POST", maps, JSON, map).await.status, 403);
    account
}

async fn until(space: &Space, resource: &str, key: &str, check: impl Fn(&Value) -> bool) {
    let what = format!("a certain state of {resource} {key}");
    let holds =
        async || check(&space.object(resource, key).await.unwrap_or_default()).then_some(());
    eventually(&what, holds).await;
}

async fn sync_in_its_providers_workspace(world: World) {
    let Some(cluster) = Bare::shared().await else {
        return;
    };
    let crd = Crd::new("example.io", "widgets", "Widget").status();
    cluster.install(crd.to_json()).await;
    let (home, tenant) = tokio::join!(world.new_workspace(), world.new_workspace_on(1));
    let spec = ExportSpec::new("widgets").resource(crd);
    let export = home.export(spec.claim(Claim::new("", "secrets"))).await;
    tenant.bind(&export).await;
    for file in ["cluster/namespace.yaml", "cluster/sync.yaml"] {
        apply(&cluster, file, "").await;
    }
    let target = as_account(&cluster, "kcp-kube", "kcp-kube-sync", "/api/v1/namespaces").await;
    let provider = account(&home, "sync", "kcp-kube-sync-widgets").await;
    let pod = Pod::start("sync", &provider, Some(&target), "").await;

    let namespace = format!("{}-default", tenant.cluster());
    let (copy, credentials) = (format!("{namespace}/a"), format!("{namespace}/credentials"));
    let widget = json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"size": 1}});
    tenant.add(widget).await;
    until(&cluster, WIDGETS, &copy, Value::is_object).await;
    tenant
        .patch(WIDGETS, "a", json!({"spec": {"size": 2}}))
        .await;
    until(&cluster, WIDGETS, &copy, |it| it["spec"]["size"] == 2).await;

    let metadata = json!({"namespace": namespace, "name": "credentials"});
    (cluster.add(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))).await;
    let status = format!("/apis/example.io/v1/namespaces/{namespace}/widgets/a/status");
    (cluster.merge(&status, json!({"status": {"secret": "credentials"}}))).await;
    until(&tenant, WIDGETS, "a", |it| it["status"].is_object()).await;
    until(&tenant, "secrets", "credentials", Value::is_object).await;
    (cluster.patch("secrets", &credentials, json!({"data": {"a": "YQ=="}}))).await;
    until(&tenant, "secrets", "credentials", |it| {
        it["data"].is_object()
    })
    .await;
    cluster.remove("secrets", &credentials).await;
    until(&tenant, "secrets", "credentials", Value::is_null).await;

    tenant.remove(WIDGETS, "a").await;
    until(&tenant, WIDGETS, "a", Value::is_null).await;
    assert_eq!(cluster.object(WIDGETS, &copy).await, None);
    assert!(!pod.log().contains("answered 403"));
}

async fn gc_in_one_workspace(world: World) {
    let team = world.new_workspace().await;
    let map = |metadata| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let owner = team.add(map(json!({"name": "owner"}))).await;
    // kcp's own collector does not read this annotation.
    let owners = json!([{
        "cluster": team.cluster(), "apiVersion": "v1", "kind": "ConfigMap",
        "namespace": "default", "name": "owner", "uid": owner["metadata"]["uid"],
    }]);
    let annotations = json!({"kcp-kube.io/owners": owners.to_string()});
    (team.add(map(
        json!({"name": "dependent", "annotations": annotations}),
    )))
    .await;

    let account = account(&team, "gc", "kcp-kube-gc").await;
    let scope = format!("--single --allow={0}={0}", team.cluster());
    let pod = Pod::start("gc", &account, None, &scope).await;
    team.remove("configmaps", "owner").await;
    until(&team, "configmaps", "dependent", Value::is_null).await;
    assert!(!pod.log().contains("answered 403"));
}

async fn claims_in_one_workspace(world: World) {
    let (home, team) = tokio::join!(world.new_workspace(), world.new_workspace());
    let spec = ExportSpec::new("e").claim(Claim::new("", "configmaps"));
    let export = home.export(spec).await;
    (team.add(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "stale"}})))
        .await;
    let key = label_key(home.cluster(), "e");
    let is_labelled = |it: &Value| it["metadata"]["labels"][&key].is_string();
    team.bind(&export).await;
    until(&team, "configmaps", "stale", is_labelled).await;
    // kcp leaves the label when the binding goes.
    team.unbind(&export).await;
    let account = account(&team, "claims", "kcp-kube-claims").await;
    assert!(is_labelled(
        &team.object("configmaps", "stale").await.unwrap()
    ));

    let pod = Pod::start("claims", &account, None, "--single").await;
    until(&team, "configmaps", "stale", |it| !is_labelled(it)).await;
    assert!(!pod.log().contains("answered 403"));
}
