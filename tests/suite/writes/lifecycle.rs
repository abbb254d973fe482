//! Reads and writes through the URLs of a workspace's initializer and terminator.

use crate::support::{JSON, Space, World, eventually, kcp_scenarios, text};
use crate::writes::scene::outcome;
use kcp_kube::{Client, Lookup, Outcome, Patch, Source, Workspace};
use serde_json::json;

kcp_scenarios!(from_initializer_to_terminator);

const TENANCY: &str = "/apis/tenancy.kcp.io/v1alpha1";
const CLUSTERS: &str = "logicalclusters.v1alpha1.core.kcp.io";

/// The workspace through its `initializing` or `terminating` URL, once that lets us in.
async fn through(world: &World, parent: &Space, stage: &str, cluster: &str) -> (Client, Workspace) {
    let config = world.shard_config(0).await;
    let shard = config.cluster_url.to_string();
    let (shard, owner) = (shard.trim_end_matches('/'), parent.cluster());
    let url = format!("{shard}/services/{stage}workspaces/{owner}:guarded");
    let client = Client::from_config(config).unwrap();
    let client = client.with_source(Source::virtual_workspace(&url)).unwrap();
    let content = parent.at(&format!("{url}/clusters/{cluster}"));
    let is_open =
        async || (content.read("/api/v1/namespaces", JSON).await.status == 200).then_some(());
    eventually("the URL to serve the content", is_open).await;
    let workspace = client.workspace(cluster).unwrap();
    (client, workspace)
}

async fn release(client: &Client, workspace: &Workspace, list: &str) {
    let cluster = workspace.get(CLUSTERS, None, "cluster").await.unwrap();
    let patch = Patch::merge("v1alpha1", json!({"status": {list: []}}));
    client
        .patch(&cluster.found().unwrap(), patch)
        .status()
        .await
        .unwrap();
}

async fn from_initializer_to_terminator(world: World) {
    let parent = world.new_workspace().await;
    let object = |kind: &str, name: &str, spec| json!({"apiVersion": "tenancy.kcp.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let guarded = object(
        "WorkspaceType",
        "guarded",
        json!({"initializer": true, "terminator": true}),
    );
    parent
        .create(&format!("{TENANCY}/workspacetypes"), guarded)
        .await;
    let mut spec = json!({"type": {"name": "guarded", "path": parent.path()}});
    spec["location"] = json!({"selector": {"matchLabels": {"name": "root"}}});
    let (team, teams) = (
        object("Workspace", "team", spec),
        format!("{TENANCY}/workspaces"),
    );
    // kcp reaches the content as the workspace's creator, which a shard's admin is not recorded as.
    let creator = Space::within(&world.front_config(), parent.cluster());
    let create =
        async || (creator.raw("POST", &teams, JSON, &team).await.status == 201).then_some(());
    eventually("the type to be admitted", create).await;
    let team = format!("{teams}/team");
    let in_phase = async |phase| {
        let check = async || {
            parent
                .get(&team)
                .await
                .filter(|it| it["status"]["phase"] == phase)
        };
        eventually(phase, check).await
    };
    let cluster = in_phase("Initializing").await["spec"]["cluster"].take();

    let (client, workspace) = through(&world, &parent, "initializing", text(&cluster)).await;
    let namespace =
        |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    assert_eq!(
        outcome(workspace.create("namespaces", &namespace("a"))).await,
        Outcome::Created
    );
    assert!(
        workspace
            .get("namespaces", None, "b")
            .await
            .unwrap()
            .is_gone()
    );
    release(&client, &workspace, "initializers").await;
    in_phase("Ready").await;
    for (resource, name) in [(CLUSTERS, "cluster"), ("namespaces", "a")] {
        let read = async || {
            workspace
                .get(resource, None, name)
                .await
                .ok()
                .filter(|it| !matches!(it, Lookup::Found(_)))
        };
        let lookup = eventually("the URL to let go", read).await;
        assert!(
            matches!(lookup, Lookup::NotVisible),
            "{resource}: {lookup:?}"
        );
    }

    parent.delete(&team).await;
    let (client, workspace) = through(&world, &parent, "terminating", text(&cluster)).await;
    let seen = workspace
        .get("namespaces", None, "a")
        .await
        .unwrap()
        .found()
        .unwrap();
    assert_eq!(
        outcome(client.edit_metadata(&seen).label("a", "b")).await,
        Outcome::Updated
    );
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "last"}});
    let roles = "clusterroles.rbac.authorization.k8s.io";
    let created = workspace.create(roles, &role).await.unwrap();
    assert!(
        workspace
            .list(roles)
            .await
            .unwrap()
            .iter()
            .any(|it| it.object().name() == "last")
    );
    assert_eq!(
        outcome(client.delete(created.object().unwrap())).await,
        Outcome::Deleted
    );
    release(&client, &workspace, "terminators").await;
}
