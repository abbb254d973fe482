//! Metadata edits and deletes go to the storage version, where they prune nothing.

use crate::support::{Export, Fault, Log, Space, World, eventually, kcp_scenarios, scenarios};
use crate::writes::scene::{Scene, observe, outcome};
use kcp_kube::testing::{Crd, ExportSpec};
use kcp_kube::{Client, Object, Outcome, RouteReason, Source};
use serde_json::{Value, json};

kcp_scenarios!(through_a_slice, after_the_storage_version_has_changed);
scenarios!(
    in_a_workspace_with_a_crd,
    one_version_costs_no_extra_request
);

/// Each version has one field of its own: `spec.v1` and so on.
fn crd(group: &str, versions: &[&str], storage: &str) -> Crd {
    let crd = Crd::new(group, "widgets", "Widget").versions(versions);
    versions.iter().fold(crd.storage(storage), |crd, version| {
        let spec = json!({"type": "object", "properties": {*version: {"type": "string"}}});
        crd.schema(
            version,
            json!({"type": "object", "properties": {"spec": spec}}),
        )
    })
}

fn path(world: &World, version: &str) -> String {
    format!(
        "/apis/{}/{version}/namespaces/default/widgets",
        world.group()
    )
}

async fn add(world: &World, space: &Space, version: &str, name: &str) -> Value {
    let widget = json!({
        "apiVersion": format!("{}/{version}", world.group()), "kind": "Widget",
        "metadata": {"name": name}, "spec": {version: "precious"},
    });
    space.create(&path(world, version), widget).await
}

/// A label, a finalizer and a delete that it holds each go to `version`, and keep its field.
async fn keeps_the_field(
    world: &World,
    space: &Space,
    client: &Client,
    seen: &Object,
    version: &str,
) {
    let edit = || client.edit_metadata(seen);
    for write in [
        edit().label("a", "b").into_future(),
        edit().add_finalizer("example.io/hold").into_future(),
        client.delete(seen).into_future(),
    ] {
        let written = write.await.unwrap().or_error().unwrap();
        let stored = format!("{}/{}", path(world, version), seen.name());
        let stored = space.get(&stored).await.unwrap();
        assert_eq!(stored["spec"], json!({version: "precious"}), "{written:?}");
        let route = written.route();
        assert_eq!(
            (route.version(), route.reason()),
            (version, RouteReason::Storage)
        );
    }
    let release = edit().remove_finalizer("example.io/hold");
    assert_eq!(outcome(release).await, Outcome::Deleted);
}

async fn provide(world: &World, crd: Crd) -> (Export, Space, Client) {
    let (provider, tenant) = tokio::join!(world.new_workspace(), world.new_workspace_on(1));
    let export = provider
        .export(ExportSpec::new("widgets").resource(crd))
        .await;
    tenant.bind(&export).await;
    let client = Client::from_config(world.provider_config(&provider).await).unwrap();
    let client = client.with_source(Source::endpoint_slice("widgets"));
    (export, tenant, client.unwrap())
}

async fn through_a_slice(world: World) {
    let (_, tenant, client) = provide(&world, crd(world.group(), &["v1", "v2"], "v1")).await;
    let stored = add(&world, &tenant, "v1", "a").await;
    let seen = observe(&client, &world.widgets(), &stored).await;
    assert_eq!(seen.resource().version(), Some("v2"));
    keeps_the_field(&world, &tenant, &client, &seen, "v1").await;
}

/// The binding then has two versions on record, and only its schema tells which is in force.
async fn after_the_storage_version_has_changed(world: World) {
    let at = |storage| crd(world.group(), &["v1", "v2", "v3"], storage);
    let (export, tenant, client) = provide(&world, at("v1")).await;
    let old = add(&world, &tenant, "v1", "old").await;
    let old = observe(&client, &world.widgets(), &old).await;
    keeps_the_field(&world, &tenant, &client, &old, "v1").await;

    let spec = ExportSpec::new("widgets").resource(at("v2"));
    tenant.bind(&export.workspace().export(spec).await).await;
    // The handler follows the binding a moment later, and prunes the field until then.
    let new = eventually("v2 to be stored", async || {
        let new = add(&world, &tenant, "v2", &crate::support::unique("new")).await;
        new["spec"]["v2"].is_string().then_some(new)
    });
    let new = observe(&client, &world.widgets(), &new.await).await;
    keeps_the_field(&world, &tenant, &client, &new, "v2").await;
}

async fn with_crd(world: &World, versions: &[&str]) -> (Client, Object) {
    let space = world.workspace(0);
    space
        .install(crd(world.group(), versions, "v1").to_json())
        .await;
    let stored = add(world, space, "v1", "a").await;
    let client = Client::from_config(world.config()).unwrap();
    let client = client
        .with_source(Source::workspace(space.cluster()))
        .unwrap();
    let seen = observe(&client, &world.widgets(), &stored).await;
    (client, seen)
}

async fn in_a_workspace_with_a_crd(world: World) {
    let (client, seen) = with_crd(&world, &["v1", "v2"]).await;
    keeps_the_field(&world, world.workspace(0), &client, &seen, "v1").await;
}

async fn one_version_costs_no_extra_request(world: World) {
    let scene = Scene::new(world);
    let (client, seen) = with_crd(&scene, &["v1"]).await;
    scene.clear_requests();
    let label = client.edit_metadata(&seen).label("a", "b");
    assert_eq!(outcome(label).await, Outcome::Updated);
    assert_eq!(outcome(client.delete(&seen)).await, Outcome::Deleted);
    let methods = scene.requests().into_iter().map(|request| request.method);
    assert_eq!(Vec::from_iter(methods), ["PATCH", "DELETE"]);
}

#[tokio::test]
async fn a_definition_that_cannot_be_read_is_warned_of_once() {
    let scene = Scene::new(World::embedded().await);
    let (client, seen) = with_crd(&scene, &["v1", "v2"]).await;
    let is_crd = |path: &str| path.contains("/customresourcedefinitions/");
    (scene.tap()).inject(move |request| is_crd(&request.path).then_some(Fault::status(403)));
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone());
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    for value in ["1", "2", "3"] {
        let written = client.edit_metadata(&seen).label("a", value).await.unwrap();
        assert_eq!(written.route().version(), "v2");
    }
    assert_eq!(
        log.text()
            .matches("cannot learn the storage version")
            .count(),
        1
    );
}
