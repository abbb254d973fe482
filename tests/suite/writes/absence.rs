//! Answers that look like absence, and what is made of them.

use crate::support::{Fault, Space, World, eventually, kcp_scenarios, scenarios, widget_crd};
use crate::writes::scene::{failure, observe, outcome};
use kcp_kube::testing::{Crd, ExportSpec};
use kcp_kube::{Client, ErrorKind, Gone, Lookup, Object, Outcome, Presence, Source, Workspace};
use serde_json::{Value, json};
use std::time::Duration;

kcp_scenarios!(
    a_workspace_on_another_shard,
    a_deleted_workspace,
    a_deleted_workspace_without_proof,
    a_workspace_opened_by_path,
);
scenarios!(what_is_gone, a_failure_proves_nothing);

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const ROLES: &str = "clusterroles.rbac.authorization.k8s.io";

fn map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": name}})
}

/// Cluster-scoped, so that no missing namespace stops its create on the wrong shard.
fn role() -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "stray"}})
}

async fn look_up(workspace: &Workspace, name: &str) -> Lookup<Object> {
    let read = workspace.get("configmaps", Some("default"), name);
    read.metadata().await.unwrap()
}

async fn all_shards(world: &World) -> Client {
    let builder = Client::builder().endpoint_config(world.shard_config(1).await);
    let client = builder.config(world.shard_config(0).await).unwrap();
    client.with_source(Source::shards()).unwrap()
}

async fn add_widget(world: &World, space: &Space) -> Value {
    let path = format!("/apis/{}/v1/namespaces/default/widgets", world.group());
    let api_version = format!("{}/v1", world.group());
    let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": "a"}});
    space.create(&path, widget).await
}

async fn a_workspace_on_another_shard(world: World) {
    let far = world.new_workspace_on(1).await;
    far.create(MAPS, map("a")).await;
    let client = all_shards(&world).await;
    for spelling in [far.cluster(), far.path()] {
        let workspace = client.workspace(spelling).unwrap();
        let found = look_up(&workspace, "a").await.found().expect(spelling);
        assert!(far.url().starts_with(found.endpoint().url()));
        assert!(look_up(&workspace, "none").await.is_gone());
        assert!(workspace.exists().await.unwrap());
        assert!(!workspace.list("configmaps").await.unwrap().is_empty());
        let resolved = workspace.resolve().await.unwrap();
        assert_eq!(
            (resolved.endpoint(), resolved.cluster()),
            (found.endpoint(), found.cluster())
        );
    }
    let stray = "/apis/rbac.authorization.k8s.io/v1/clusterroles/stray";
    let workspace = client.workspace(far.cluster()).unwrap();
    workspace.create(ROLES, &role()).await.unwrap();
    assert!(far.get(stray).await.is_some());
    if world.shard_count() == 1 {
        return;
    }

    let root_shard = world.shard_config(0).await;
    let client = Client::from_config(root_shard.clone()).unwrap();
    let workspace = client.workspace(far.cluster()).unwrap();
    assert!(matches!(look_up(&workspace, "a").await, Lookup::NotVisible));
    assert!(matches!(workspace.presence().await, Presence::Unknown(_)));
    let wait = workspace.wait(Duration::from_secs(60));
    for error in [
        failure(workspace.create(ROLES, &role())).await,
        failure(workspace.apply(ROLES, &role())).await,
        failure(workspace.list("configmaps")).await,
        failure(wait.object("configmaps", Some("default"), "a").deleted()).await,
    ] {
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
        assert!(error.to_string().contains("another shard"), "{error}");
    }
    assert_eq!(
        Space::within(&root_shard, far.cluster()).get(stray).await,
        None
    );
    let by_path = client.workspace(far.path()).unwrap().presence().await;
    assert!(matches!(by_path, Presence::Unknown(_)), "{by_path:?}");
}

async fn a_deleted_workspace(world: World) {
    let (space, client) = (world.new_workspace().await, all_shards(&world).await);
    space
        .install(widget_crd(world.group(), "v1", &["v1"]))
        .await;
    let widget = observe(&client, &world.widgets(), &add_widget(&world, &space).await).await;
    world.delete_workspace(&space).await;

    for spelling in [space.cluster(), space.path()] {
        let workspace = client.workspace(spelling).unwrap();
        let is_gone =
            async || matches!(workspace.presence().await, Presence::Gone(Gone::Workspace));
        eventually("the proof", async || is_gone().await.then_some(())).await;
        assert!(!workspace.exists().await.unwrap());
        let error = failure(workspace.create(ROLES, &role())).await;
        assert!(error.to_string().contains("has been deleted"), "{error}");
    }
    assert!(matches!(client.get(&widget).await, Ok(Lookup::Gone)));
    assert_eq!(outcome(client.delete(&widget)).await, Outcome::Gone);
    let presence = client.get(&widget).presence().await;
    assert!(
        matches!(presence, Presence::Gone(Gone::Workspace)),
        "{presence:?}"
    );

    // An ordinary user has the parent's word.
    let user = Client::from_config(world.front_config()).unwrap();
    let workspace = user.workspace(space.path()).unwrap();
    let is_gone = async || (workspace.exists().await.ok() == Some(false)).then_some(());
    eventually("the front to forget the path", is_gone).await;
}

async fn a_deleted_workspace_without_proof(world: World) {
    let (provider, tenant) = tokio::join!(world.new_workspace(), world.new_workspace());
    let crd = Crd::new(world.group(), "widgets", "Widget");
    let export = provider
        .export(ExportSpec::new("widgets").resource(crd))
        .await;
    tenant.bind(&export).await;
    let client = Client::from_config(world.provider_config(&provider).await).unwrap();
    let client = client
        .with_source(Source::endpoint_slice("widgets"))
        .unwrap();
    let widget = observe(
        &client,
        &world.widgets(),
        &add_widget(&world, &tenant).await,
    )
    .await;
    world.delete_workspace(&tenant).await;

    let user = Client::from_config(world.front_config()).unwrap();
    for workspace in [
        client.workspace_of(&widget),
        user.workspace(tenant.cluster()).unwrap(),
    ] {
        let unproven = eventually("403", async || workspace.exists().await.err()).await;
        let read = workspace.get(
            format!("widgets.v1.{}", world.group()),
            Some("default"),
            "a",
        );
        for error in [unproven, failure(read).await] {
            assert_eq!(error.kind(), ErrorKind::Forbidden, "{error}");
            assert!(error.to_string().contains("been deleted"), "{error}");
        }
    }
}

async fn a_workspace_opened_by_path(world: World) {
    let space = world.new_workspace().await;
    let client = Client::from_config(world.config()).unwrap();
    let workspace = client.workspace(space.path()).unwrap();
    let created = workspace.create("configmaps", &map("a")).await.unwrap();
    let key = observe(&client, "configmaps", &created.parse().unwrap())
        .await
        .key();

    let listed = workspace
        .list("configmaps")
        .fields("metadata.name=a")
        .await
        .unwrap();
    let wait = workspace.wait(Duration::from_secs(60));
    let awaited = wait
        .object("configmaps", Some("default"), "a")
        .exists()
        .await
        .unwrap();
    let read = look_up(&workspace, "a").await.found().unwrap();
    for object in [
        created.object().unwrap(),
        listed[0].object(),
        awaited.object(),
        &read,
    ] {
        assert_eq!(object.key(), key);
    }
    assert_eq!(
        workspace.resolve().await.unwrap().cluster(),
        space.cluster()
    );

    // The syncer hashes an informer's keys into names, so they stay, and so does what follows from them.
    let informer = workspace.informer("configmaps").name("a").start().unwrap();
    informer.synced().await.unwrap();
    let seen = informer.store().list().remove(0);
    assert_eq!(seen.cluster(), space.path());
    let again = client.get(&seen).metadata().await.unwrap().found().unwrap();
    let beside = look_up(&client.workspace_of(&seen), "a")
        .await
        .found()
        .unwrap();
    assert_eq!([again.key(), beside.key()], [seen.key(), seen.key()]);
}

async fn what_is_gone(world: World) {
    let (space, client) = (
        world.workspace(0),
        Client::from_config(world.config()).unwrap(),
    );
    let workspace = client.workspace(space.cluster()).unwrap();
    let presence = |name| {
        workspace
            .get(world.widgets(), Some("default"), name)
            .presence()
    };
    space
        .install(widget_crd(world.group(), "v1", &["v1"]))
        .await;
    add_widget(&world, space).await;
    assert!(presence("a").await.is_there());
    assert!(matches!(presence("b").await, Presence::Gone(Gone::Object)));

    space.install(widget_crd(world.group(), "v1", &[])).await;
    assert!(matches!(presence("a").await, Presence::Unknown(_)));
    space
        .install(widget_crd(world.group(), "v1", &["v1"]))
        .await;
    space.uninstall(&world.widgets()).await;
    assert!(matches!(presence("a").await, Presence::Gone(Gone::Api)));
}

async fn a_failure_proves_nothing(world: World) {
    let client = Client::from_config(world.config()).unwrap();
    let workspace = client.workspace(world.workspace(0).cluster()).unwrap();
    let read = || workspace.get("configmaps", Some(world.namespace()), "none");
    assert!(read().presence().await.is_gone());
    for fault in [Fault::status(500), Fault::disconnect()] {
        let is_check = |path: &str| path.ends_with("/logicalclusters/cluster");
        (world.tap()).inject(move |request| is_check(&request.path).then(|| fault.clone()));
        assert!(matches!(read().presence().await, Presence::Unknown(_)));
        assert_eq!(failure(read()).await.kind(), ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn a_server_that_is_starting_proves_nothing() {
    let world = World::empty_embedded().await;
    let (provider, tenant) = (world.new_workspace().await, world.new_workspace().await);
    let crd = Crd::new(world.group(), "widgets", "Widget");
    tenant
        .bind(
            &provider
                .export(ExportSpec::new("widgets").resource(crd))
                .await,
        )
        .await;
    add_widget(&world, &tenant).await;
    let (kcp, shard) = (world.kcp().unwrap(), world.embedded_shard(0).await);
    let client = kcp.client().unwrap();

    shard.restart();
    for spelling in [tenant.path(), tenant.cluster()] {
        let workspace = client.workspace(spelling).unwrap();
        let read = || workspace.get(world.widgets(), Some("default"), "a");
        let error = failure(read()).await;
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert!(matches!(read().presence().await, Presence::Unknown(_)));
        assert!(!workspace.presence().await.is_gone());
        assert!(!workspace.api_presence(world.widgets()).await.is_gone());
    }
    shard.finish_startup();
    let workspace = client.workspace(tenant.path()).unwrap();
    assert!(workspace.api_presence(world.widgets()).await.is_there());
}
