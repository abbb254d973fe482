//! Workspaces from their creation to their absence.

use kcp_kube::testing::ExportSpec;
use serde_json::{Value, json};

use super::session::{
    APIS, MAPS, Session, WIDGETS, WORKSPACES, finalizers, named, widgets, workspace,
};
use crate::fidelity::probe::with;
use crate::support::{elements, text, unique};

const CLUSTERS: &str = "apis/core.kcp.io/v1alpha1/logicalclusters";

fn is_deleting(_: u16, object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub(super) async fn life_of_a_workspace(s: &Session<'_>) {
    s.workspaces(&["provider", "team"]).await;
    let object = format!("/clusters/<top>/{WORKSPACES}/team");
    s.get(&object)
        .only("metadata/finalizers spec/cluster spec/URL status/phase")
        .await;
    s.get(format!("/clusters/<top>/{WORKSPACES}")).names().await;
    s.get(format!("/clusters/<top>:team/{CLUSTERS}/cluster"))
        .only("metadata/annotations/kcp.io~1path metadata/annotations/kcp.io~1cluster status/phase")
        .await;
    s.get("/clusters/<team>/api/v1/namespaces")
        .names()
        .count(2)
        .await;
    s.get("/clusters/<team>/api/v1/configmaps")
        .names()
        .count(2)
        .await;
    s.get("/clusters/<team>/api/v1/serviceaccounts")
        .names()
        .count(2)
        .await;
    s.get(format!("/clusters/<team>/{APIS}/apibindings"))
        .only("metadata/name spec/reference status/phase")
        .await;
    s.get("/clusters/<team>/apis/tenancy.kcp.io/v1alpha1/workspacetypes")
        .await;
    s.get("/clusters/<parent>:team/api/v1/namespaces/default")
        .only("metadata/name metadata/annotations/kcp.io~1cluster")
        .await;
    s.get("/readyz").await;

    // A name that this shard does not host looks like an empty workspace to its admin.
    s.alias("unhosted", &unique("nosuch"));
    s.get("/clusters/<top>:missing/api/v1/namespaces").await;
    s.get("/clusters/Not_A_Name/api/v1/namespaces").await;
    s.get(format!("/clusters/<unhosted>/{MAPS}")).await;
    s.get("/clusters/<unhosted>/apis").await;
    for path in [
        MAPS,
        &format!("{MAPS}/a"),
        &format!("{CLUSTERS}/cluster"),
        WIDGETS,
    ] {
        s.get(format!("/clusters/<unhosted>/{path}"))
            .by_shard_admin()
            .await;
    }
    s.post(
        format!("/clusters/<unhosted>/{MAPS}?dryRun=All"),
        named("a"),
    )
    .by_shard_admin()
    .names()
    .await;
    let roles = "/clusters/<unhosted>/apis/rbac.authorization.k8s.io/v1/clusterroles";
    s.post(roles, named("orphan"))
        .by_shard_admin()
        .names()
        .await;
    s.delete(format!("{roles}/orphan")).by_shard_admin().await;

    s.export(ExportSpec::new("widgets").resource(widgets()))
        .await;
    s.bind("team", "widgets", json!([])).await;
    let through_export =
        format!("/services/apiexport/<provider>/widgets/clusters/<team>/{WIDGETS}/a");
    let held = format!("/clusters/<team>/{MAPS}/held");
    s.post(
        format!("/clusters/<team>/{MAPS}"),
        with(&named("held"), finalizers(&["example.io/hold"])),
    )
    .await;
    s.delete(&object).only("metadata/deletionTimestamp").await;
    s.get(&held)
        .by_shard_admin()
        .names()
        .until(is_deleting)
        .await;
    s.get(&held).names().await;
    s.get(format!("/clusters/<team>/{CLUSTERS}/cluster"))
        .by_shard_admin()
        .only("metadata/deletionTimestamp status/phase")
        .await;
    s.get(&object).only("metadata/deletionTimestamp").await;
    s.merge(&held, finalizers(&[]))
        .by_shard_admin()
        .names()
        .await;
    s.get(&object).code(404).await;
    s.get(&held).code(403).await;
    s.get(&held).by_shard_admin().await;
    s.get(format!("/clusters/<team>/{CLUSTERS}/cluster"))
        .by_shard_admin()
        .await;
    s.get(format!("/clusters/<top>:team/{MAPS}"))
        .code(404)
        .await;
    s.get(through_export).code(403).await;
}

pub(super) async fn initializers_and_terminators(s: &Session<'_>) {
    let types = "/clusters/<parent>/apis/tenancy.kcp.io/v1alpha1/workspacetypes";
    let kind = json!({
        "apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "WorkspaceType", "metadata": {"name": "guarded"},
        "spec": {"initializer": true, "terminator": true},
    });
    s.post(types, kind)
        .only("spec/initializer spec/terminator")
        .await;
    s.get(format!("{types}/guarded"))
        .only("status/virtualWorkspaces")
        .until(|_, kind| kind["status"]["virtualWorkspaces"][1].is_object())
        .await;
    let workspaces = format!("/clusters/<parent>/{WORKSPACES}");
    let object = format!("{workspaces}/team");
    let spec = json!({"type": {"name": "guarded", "path": "<top>"}});
    s.post(&workspaces, workspace("team", spec)).setup().await;
    let team = s
        .get(&object)
        .only("status/phase")
        .phase("Initializing")
        .await;
    s.alias("team", text(&team["spec"]["cluster"]));

    for (service, list) in [
        ("initializing", "initializers"),
        ("terminating", "terminators"),
    ] {
        let url = format!("/services/{service}workspaces/<parent>:guarded/clusters");
        let (all, cluster) = (
            format!("{url}/*/{CLUSTERS}"),
            format!("{url}/<team>/{CLUSTERS}/cluster"),
        );
        let namespaces = format!("{url}/<team>/api/v1/namespaces");
        if list == "terminators" {
            s.get(&all).names().code(200).await;
            s.get(&namespaces).await;
            s.delete(&object).only("metadata/deletionTimestamp").await;
        }
        let status = "status/phase status/initializers status/terminators";
        let only_ours = |_, all: &Value| {
            let status = &all["items"][0]["status"];
            elements(&status[list]).len() == 1
                && text(&status["phase"]).eq_ignore_ascii_case(service)
        };
        s.get(&all).only(status).until(only_ours).await;
        s.get(&cluster).only(status).await;
        s.get(format!("{url}/*/apis")).only("name").await;
        s.get(format!("{url}/*/apis/core.kcp.io/v1alpha1"))
            .only("name verbs")
            .await;
        s.get(format!("{url}/<team>/apis/coordination.k8s.io/v1"))
            .only("name")
            .await;
        s.get(format!("{url}/*/api/v1/namespaces")).await;
        s.post(&namespaces, named(service)).names().code(201).await;
        s.get(format!("{namespaces}/{service}")).names().await;
        s.merge(&cluster, json!({"metadata": {"labels": {"a": "b"}}}))
            .await;
        s.merge(format!("{cluster}/status"), json!({"status": {list: []}}))
            .names()
            .code(200)
            .await;
        s.get(&all).count(0).await;
        s.get(&cluster).code(404).await;
        if list == "initializers" {
            s.get(&namespaces).code(403).await;
            s.get(&object).only("status/phase").phase("Ready").await;
        }
    }
    s.get(&object).code(404).await;
}
