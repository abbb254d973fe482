//! The ways to make a client, and objects that came from elsewhere.

use crate::support::{Bare, Space, World, scenarios, unique, widget_crd};
use crate::writes::scene::{Scene, failure, observe, outcome};
use kcp_kube::{Client, ErrorKind, Outcome, RouteReason, Source};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::json;

scenarios!(
    a_url_that_ends_in_a_workspace,
    a_client_from_a_kube_client,
    objects_from_plain_kube_rs
);

async fn a_url_that_ends_in_a_workspace(world: World) {
    let (scene, _) = Scene::with_widget(world).await;
    scene.serve(1, "v2", &["v2"]).await;
    let other = scene.add(1, "v2", "a").await;
    let client = Client::from_config(scene.workspace(0).config()).unwrap();
    assert_eq!(
        client.own_workspace().unwrap().cluster(),
        scene.workspace(0).cluster()
    );
    for (source, expected) in [
        (Source::wildcard(), 2),
        (Source::single(), 1),
        (Source::workspace(other.cluster()), 1),
    ] {
        let client = client.with_source(source).unwrap();
        let informer = client.informer(scene.widgets()).start().unwrap();
        informer.synced().await.unwrap();
        assert_eq!(informer.store().len(), expected);
        for widget in informer.store().list() {
            let label = client.edit_metadata(&widget).label(unique("l"), "1");
            assert_eq!(outcome(label).await, Outcome::Updated);
        }
    }
    let theirs = scene.workspace(1).get(&scene.path("v2", "a")).await;
    for stored in [scene.stored().await, theirs] {
        assert_eq!(
            stored.unwrap()["metadata"]["labels"]
                .as_object()
                .unwrap()
                .len(),
            3
        );
    }
}

async fn a_client_from_a_kube_client(world: World) {
    let (scene, foreign) = Scene::with_widget(world).await;
    for (config, source) in [
        (scene.config(), Source::wildcard()),
        (scene.workspace(0).config(), Source::single()),
    ] {
        let client = Client::from_kube_client(config.try_into().unwrap()).unwrap();
        let client = client.with_source(source).unwrap();
        let widget = observe(&client, &scene.widgets(), &scene.stored().await.unwrap()).await;
        let label = client.edit_metadata(&widget).label(unique("l"), "1");
        assert_eq!(outcome(label).await, Outcome::Updated);
        assert_eq!(
            failure(client.delete(&foreign)).await.kind(),
            ErrorKind::Config
        );
    }
}

async fn objects_from_plain_kube_rs(world: World) {
    let scene = Scene::new(world);
    scene.serve(0, "v1", &["v1"]).await;
    scene.serve(1, "v2", &["v2"]).await;
    scene.add(0, "v1", "a").await;
    scene.add(1, "v2", "a").await;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(scene.group(), "v1", "Widget"));
    let api = |space: &Space| {
        Api::<DynamicObject>::all_with(space.config().try_into().unwrap(), &resource)
    };

    let full = api(scene.workspace(0))
        .list(&ListParams::default())
        .await
        .unwrap();
    let workspace = scene
        .client
        .workspace(scene.workspace(0).cluster())
        .unwrap();
    let adopted = workspace.adopt(&resource, &full.items[0]).unwrap();
    assert_eq!(outcome(scene.grow(&adopted)).await, Outcome::Updated);

    let mut partial = api(scene.wildcard())
        .list_metadata(&ListParams::default())
        .await
        .unwrap();
    let mut versions = Vec::new();
    for object in &partial.items {
        let written = scene
            .client
            .delete(&scene.client.adopt(&resource, object).unwrap())
            .await
            .unwrap();
        assert_eq!(written.outcome(), Outcome::Deleted);
        versions.push(written.route().version().to_owned());
    }
    versions.sort();
    assert_eq!(versions, ["v1", "v2"]);

    let object = &mut partial.items[0];
    object.metadata.uid = None;
    let unguarded = async {
        scene
            .client
            .delete(&scene.client.adopt(&resource, object)?)
            .await
    };
    assert_eq!(failure(unguarded).await.kind(), ErrorKind::InvalidInput);
    object.metadata.annotations = None;
    assert_eq!(
        scene.client.adopt(&resource, object).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bare_kube_apiserver() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let (space, group) = (bare.space(), unique("b") + ".example.io");
    space.install(widget_crd(&group, "v1", &["v1"])).await;
    // Here nothing guards these annotations, and neither may steer a request.
    let annotations = json!({"kcp.io/cluster": "other", "kcp.io/original-api-version": "x.io/v9"});
    let body = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "a", "annotations": annotations}});
    let stored = space
        .create(
            &format!("/apis/{group}/v1/namespaces/default/widgets"),
            body,
        )
        .await;

    let client = Client::from_config(space.config())
        .unwrap()
        .with_source(Source::single())
        .unwrap();
    let widget = observe(&client, &format!("widgets.{group}"), &stored).await;
    assert!(widget.cluster().is_implicit());
    let update = client.update(&widget, |json, _| {
        json["spec"]["size"] = 2.into();
        Ok(())
    });
    let written = update.await.unwrap();
    assert_eq!(
        (written.outcome(), written.route().reason()),
        (Outcome::Updated, RouteReason::Informer)
    );

    space.install(widget_crd(&group, "v1", &["v2"])).await;
    let path = format!("/apis/{group}/v2/namespaces/default/widgets/a");
    assert_eq!(space.get(&path).await.unwrap()["spec"]["size"], 2);
    let written = client.delete(&widget).await.unwrap();
    assert_eq!(
        (written.outcome(), written.route().version()),
        (Outcome::Deleted, "v2")
    );
    assert_eq!(space.get(&path).await, None);
}
