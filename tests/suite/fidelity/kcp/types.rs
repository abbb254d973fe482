//! What a workspace's type, shard and creator make of it.

use serde_json::{Value, json};

use super::session::{APIS, MAPS, Session, WORKSPACES, finalizers, named, workspace};
use crate::support::{elements, text};

const TYPES: &str = "/clusters/<parent>/apis/tenancy.kcp.io/v1alpha1/workspacetypes";
const CLUSTER: &str = "apis/core.kcp.io/v1alpha1/logicalclusters/cluster";
const PLACE: &str = "metadata/annotations/core.kcp.io~1shard \
                     metadata/annotations/internal.tenancy.kcp.io~1type spec/createdBy/username";

async fn define(s: &Session<'_>, name: &str, spec: Value) {
    let kind = json!({
        "apiVersion": "tenancy.kcp.io/v1alpha1", "kind": "WorkspaceType",
        "metadata": {"name": name}, "spec": spec,
    });
    s.post(TYPES, kind).setup().await;
}

/// Waits for the workspace's phase, and names its cluster `<name>`.
async fn reach(s: &Session<'_>, name: &str, phase: &'static str) {
    let object = s.get(format!("/clusters/<parent>/{WORKSPACES}/{name}"));
    let fields = "metadata/annotations/core.kcp.io~1shard spec/type status/phase";
    let object = object.only(fields).phase(phase).await;
    s.alias(name, text(&object["spec"]["cluster"]));
}

pub(super) async fn types_and_shards(s: &Session<'_>) {
    let workspaces = format!("/clusters/<parent>/{WORKSPACES}");
    for (parent, kind) in [
        ("root", json!({})),
        ("<parent>", json!({})),
        ("<parent>", json!({"type": {"name": "universal"}})),
        ("<parent>", json!({"type": {"name": "missing"}})),
        (
            "<parent>",
            json!({"type": {"name": "missing", "path": "<top>"}}),
        ),
    ] {
        let path = format!("/clusters/{parent}/{WORKSPACES}?dryRun=All");
        s.post(path, workspace("trial", kind))
            .only("spec/type")
            .await;
    }
    s.get(format!("/clusters/root/{CLUSTER}"))
        .only("metadata/annotations/core.kcp.io~1shard metadata/annotations/kcp.io~1path")
        .await;

    let elsewhere = json!({"location": {"selector": {"matchLabels": {"name": "missing"}}}});
    s.post(&workspaces, workspace("homeless", elsewhere))
        .setup()
        .await;
    s.get(format!("{workspaces}/homeless"))
        .only("spec/cluster status/phase status/conditions")
        .until(|_, it| it["status"].to_string().contains("Unschedulable"))
        .await;

    // A type that does not extend `universal` makes an empty workspace.
    define(s, "bare", json!({})).await;
    s.post(
        &workspaces,
        workspace("empty", json!({"type": {"name": "bare"}})),
    )
    .setup()
    .await;
    reach(s, "empty", "Ready").await;
    s.get(format!("/clusters/<empty>/{CLUSTER}"))
        .only(PLACE)
        .code(200)
        .await;
    s.get("/clusters/<empty>/api/v1/namespaces").names().await;
    s.get(format!("/clusters/<empty>/{APIS}/apibindings"))
        .names()
        .await;
    s.get(format!("/clusters/<empty>/{WORKSPACES}")).await;

    // Somebody else's finalizer on the Workspace keeps all that is inside.
    let empty = format!("{workspaces}/empty");
    let held = finalizers(&["core.kcp.io/logicalcluster", "example.io/hold"]);
    s.merge(&empty, held).setup().await;
    s.delete(&empty).only("metadata/finalizers").await;
    s.get(format!("/clusters/<empty>/{CLUSTER}"))
        .only("metadata/deletionTimestamp status/phase")
        .await;
    s.merge(&empty, finalizers(&["core.kcp.io/logicalcluster"]))
        .setup()
        .await;
    s.get(&empty).code(404).await;

    define(s, "base", json!({"initializer": true})).await;
    let bases = json!([{"name": "universal", "path": "root"}, {"name": "base", "path": "<top>"}]);
    define(
        s,
        "full",
        json!({"initializer": true, "extend": {"with": bases}}),
    )
    .await;
    s.post(
        &workspaces,
        workspace("team", json!({"type": {"name": "full"}})),
    )
    .setup()
    .await;
    reach(s, "team", "Initializing").await;
    let through = |kind| {
        format!("/services/initializingworkspaces/<parent>:{kind}/clusters/<team>/{CLUSTER}")
    };
    s.get(through("full"))
        .only("status/initializers")
        .until(|_, it| elements(&it["status"]["initializers"]).len() == 2)
        .await;
    s.get("/clusters/<team>/api/v1/namespaces").names().await;
    let leaving = |left: Value| json!({"status": {"initializers": left}});
    for left in [
        json!([]),
        json!(["<parent>:full"]),
        json!(["<parent>:base"]),
    ] {
        s.merge(through("full") + "/status", leaving(left))
            .only("status/initializers")
            .until(|code, _| code != 409)
            .await;
    }
    s.merge(through("base") + "/status", leaving(json!([])))
        .setup()
        .await;
    reach(s, "team", "Ready").await;
}

pub(super) async fn a_workspace_without_a_creator(s: &Session<'_>) {
    let all = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    for (name, rules) in [("closed", json!([])), ("open", all)] {
        let spec = json!({"initializer": true, "initializerPermissions": rules});
        define(s, &format!("for-{name}"), spec).await;
        let object = workspace(name, json!({"type": {"name": format!("for-{name}")}}));
        s.post(format!("/clusters/<parent>/{WORKSPACES}"), object)
            .by_shard_admin()
            .setup()
            .await;
        reach(s, name, "Initializing").await;
        let url = format!("/services/initializingworkspaces/<parent>:for-{name}/clusters/<{name}>");
        s.get(format!("{url}/{CLUSTER}"))
            .only(PLACE)
            .code(200)
            .await;
        s.post(format!("{url}/{MAPS}"), named("a"))
            .until(|code, _| code != 403)
            .await;
    }
}
