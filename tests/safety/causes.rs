//! Where kcp's answer does not name the cause, the error does.

use crate::messages::assert_says;
use crate::support::{Export, Space, World, eventually, kcp_scenarios};
use kcp_kube::{
    Client, ErrorKind, Patch, Source, Workspace,
    testing::{Claim, Crd, ExportSpec},
};
use serde_json::{Value, json};

kcp_scenarios!(
    a_claim_that_does_not_allow_it,
    a_missing_content_rule,
    a_second_apply,
    a_resource_without_its_group,
    a_path_beside_the_name,
);

struct Scene {
    provider: Space,
    consumer: Space,
    export: Export,
}

impl Scene {
    async fn new(world: &World) -> Self {
        let (provider, consumer) = tokio::join!(world.new_workspace(), world.new_workspace());
        let claim = |resource| Claim::new("", resource);
        let spec =
            ExportSpec::new("widgets").resource(Crd::new(world.group(), "widgets", "Widget"));
        let spec = ["configmaps", "secrets", "serviceaccounts"]
            .map(claim)
            .into_iter()
            .fold(spec, ExportSpec::claim);
        let export = provider.export(spec).await;
        let answers = [
            claim("configmaps").rejected(),
            claim("secrets").verbs(["get"]),
        ];
        consumer.bind_with(&export, answers).await;
        Self {
            provider,
            consumer,
            export,
        }
    }

    /// `workspace` through the export's virtual workspace.
    fn through(&self, config: kube::Config, workspace: &Space) -> Workspace {
        let source = Source::virtual_workspace(&self.export.url(workspace));
        let client = Client::from_config(config).unwrap().with_source(source);
        client.unwrap().workspace(workspace.cluster()).unwrap()
    }
}

fn widget(world: &World, size: u8) -> Value {
    json!({
        "apiVersion": format!("{}/v1", world.group()), "kind": "Widget",
        "metadata": {"namespace": "default", "name": "a"}, "spec": {"size": size},
    })
}

/// kcp takes a moment to serve claims, and to let a new user in.
async fn assert_forbidden(workspace: &Workspace, resource: &str, cause: &str) {
    eventually(cause, async || {
        let error = workspace.list(resource).await.err()?;
        println!("{error}");
        (error.kind() == ErrorKind::Forbidden && error.to_string().contains(cause)).then_some(())
    })
    .await;
}

async fn a_claim_that_does_not_allow_it(world: World) {
    let scene = Scene::new(&world).await;
    let workspace = scene.through(
        world.provider_config(&scene.provider).await,
        &scene.consumer,
    );
    for (resource, cause) in [
        (
            "configmaps",
            "has rejected the permission claim for configmaps",
        ),
        ("secrets", "this verb is likely missing from that claim"),
        ("serviceaccounts", "has not accepted the permission claim"),
    ] {
        assert_forbidden(&workspace, resource, cause).await;
    }
}

async fn a_missing_content_rule(world: World) {
    let scene = Scene::new(&world).await;
    let workspace = scene.through(
        world.provider_config(&scene.consumer).await,
        &scene.consumer,
    );
    assert_forbidden(
        &workspace,
        &world.widgets(),
        "a rule for apiexports/content",
    )
    .await;
}

/// Only a real kcp lets two exports have one identity.
#[tokio::test(flavor = "multi_thread")]
async fn an_object_of_another_export_with_the_same_identity() {
    let Some(world) = World::empty_on_kcp().await else {
        return;
    };
    let scene = Scene::new(&world).await;
    let exports = "/apis/apis.kcp.io/v1alpha2/apiexports";
    let first = scene
        .provider
        .get(&format!("{exports}/widgets"))
        .await
        .unwrap();
    let twin = json!({"apiVersion": first["apiVersion"], "kind": "APIExport", "metadata": {"name": "twin"}, "spec": first["spec"]});
    scene.provider.create(exports, twin).await;
    let twin = ExportSpec::new("twin").resource(Crd::new(world.group(), "widgets", "Widget"));
    let (twin, other) = (
        scene.provider.export(twin).await,
        world.new_workspace().await,
    );
    assert_eq!(twin.identity(), scene.export.identity());
    other.bind(&twin).await;
    let widgets = format!("/apis/{}/v1/namespaces/default/widgets", world.group());
    other.create(&widgets, widget(&world, 1)).await;

    for config in [world.provider_config(&scene.provider).await, other.config()] {
        let source = Source::virtual_workspace(&scene.export.url(&other));
        let client = Client::from_config(config)
            .unwrap()
            .with_source(source)
            .unwrap();
        let informer = client.informer(world.widgets()).start().unwrap();
        let foreign = eventually("the widget", async || informer.store().list().pop()).await;
        let error = client.delete(&foreign).await.unwrap_err();
        assert_says(&error, &["another export with the same identity"]);
    }
}

#[tokio::test]
async fn a_workspace_without_a_binding_to_the_export() {
    let world = World::embedded().await;
    let scene = Scene::new(&world).await;
    let workspace = scene.through(
        world.provider_config(&scene.provider).await,
        world.workspace(0),
    );
    assert_forbidden(
        &workspace,
        &world.widgets(),
        "another export with the same identity",
    )
    .await;
}

async fn a_second_apply(world: World) {
    let scene = Scene::new(&world).await;
    let workspace = scene.through(
        world.provider_config(&scene.provider).await,
        &scene.consumer,
    );
    let apply = |size| workspace.apply(world.widgets(), &widget(&world, size));
    apply(1).await.unwrap();
    assert_says(
        &apply(2).await.unwrap_err(),
        &["spec.size", "virtual workspace", "use force()"],
    );
    apply(2).force().await.unwrap();
}

async fn a_resource_without_its_group(world: World) {
    let scene = Scene::new(&world).await;
    let client = Client::from_config(scene.consumer.config()).unwrap();
    let workspace = client.own_workspace().unwrap();
    let meant = format!("did you mean {}?", world.widgets());
    assert_says(&workspace.list("widgets").await.unwrap_err(), &[&meant]);
    let error = workspace.get("clusterroles", None, "a").await.unwrap_err();
    assert_says(
        &error,
        &["did you mean clusterroles.rbac.authorization.k8s.io?"],
    );

    // Other tests have widgets on a shared shard.
    for (informer, meant) in [
        (workspace.informer("widgets"), &*meant),
        (
            client.informer("apiexports"),
            "did you mean apiexports.apis.kcp.io?",
        ),
    ] {
        let state = informer
            .start()
            .unwrap()
            .settled()
            .await
            .state()
            .to_string();
        assert!(state.contains(meant), "{state}");
    }
}

async fn a_path_beside_the_name(world: World) {
    let space = world.new_workspace().await;
    let client = Client::from_config(space.config()).unwrap();
    let by_path = client.workspace(space.path()).unwrap();
    let namespace = by_path.get("namespaces", None, "default").metadata().await;
    let namespace = namespace.unwrap().found().unwrap();
    let patch = Patch::merge("v1", json!({"metadata": {"labels": {"bad key": ""}}}));
    let error = client.patch(&namespace, patch).await.unwrap_err();
    assert_says(
        &error,
        &[&format!("{} ({})", space.cluster(), space.path())],
    );
}

async fn an_inactive_workspace(world: World) {
    let scene = Scene::new(&world).await;
    let inactive = json!({"metadata": {"annotations": {"core.kcp.io/inactive": "true"}}});
    let cluster = "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster";
    world.new_workspace().await.merge(cluster, inactive).await;

    let shard = Client::from_config(world.shard_config(0).await).unwrap();
    let export = Source::virtual_workspace(&scene.export.url(&scene.consumer));
    for client in [shard.with_source(export).unwrap(), shard] {
        let informer = client.informer(world.widgets()).start().unwrap();
        eventually("the cause", async || {
            let state = informer.status().state().to_string();
            println!("{state}");
            state.contains("core.kcp.io/inactive=true").then_some(())
        })
        .await;
    }
}

mod an_inactive_workspace {
    use crate::support::{World, scenario};

    scenario!(
        an_inactive_workspace,
        embedded,
        Some(World::empty_embedded().await)
    );
    // It stops the wildcards of a whole shard.
    scenario!(an_inactive_workspace, kcp, World::private_kcp(1).await);
}
