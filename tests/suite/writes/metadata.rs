//! The one-request helpers, beside other writers.

use crate::support::{World, scenarios, widget_crd};
use crate::writes::scene::{Scene, failure, outcome};
use futures_util::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kcp_kube::{ErrorKind, Object, Outcome, Patch};
use serde_json::{Value, json};

scenarios!(
    one_request_touches_only_what_it_names,
    a_concurrent_writer_is_not_overwritten
);

fn owner(object: &Object) -> OwnerReference {
    OwnerReference {
        api_version: object.original_api_version().unwrap().into(),
        kind: "Widget".into(),
        name: object.name().into(),
        uid: object.uid().into(),
        ..OwnerReference::default()
    }
}

async fn one_request_touches_only_what_it_names(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let parent = scene.add(0, "v1", "parent").await;
    let add = |object: &Object| {
        let edit = scene
            .client
            .edit_metadata(object)
            .label("l", "1")
            .annotation("n", "2");
        edit.add_finalizer("example.io/f").add_owner(owner(&parent))
    };
    let added = add(&widget).await.unwrap();
    assert_eq!(
        (added.outcome(), scene.calls()),
        (Outcome::Updated, vec!["PATCH v1 200".into()])
    );
    let now = added.object().unwrap();
    assert_eq!(
        Vec::from_iter(now.labels()),
        [("expired", "true"), ("l", "1")]
    );
    assert!(now.annotation("n") == Some("2") && now.has_finalizer("example.io/f"));
    assert_eq!(
        Vec::from_iter(now.owners().map(|o| o.to_reference())),
        [owner(&parent)]
    );
    assert_eq!(outcome(add(now)).await, Outcome::Unchanged);

    let edit = scene
        .client
        .edit_metadata(now)
        .remove_label("l")
        .remove_annotation("n");
    edit.remove_finalizer("example.io/f")
        .remove_owner(parent.uid())
        .await
        .unwrap();
    let stored = scene.stored().await.unwrap();
    assert_eq!(stored["metadata"]["labels"], json!({"expired": "true"}));
    for gone in [
        "/metadata/annotations/n",
        "/metadata/finalizers",
        "/metadata/ownerReferences",
    ] {
        assert_eq!(stored.pointer(gone), None);
    }
    assert_eq!(stored["spec"], json!({"size": 1, "color": "red"}));

    let error = failure(scene.client.edit_metadata(now).label("a b", "c")).await;
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

async fn a_concurrent_writer_is_not_overwritten(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let (theirs, ours) = (scene.add(0, "v1", "b").await, scene.add(0, "v1", "c").await);
    let metadata = json!({"labels": {"theirs": "1"}, "finalizers": ["example.io/theirs"], "ownerReferences": [owner(&theirs)]});
    scene.meddle(json!({"metadata": metadata})).await;

    // All of these start from the same stale object.
    let edit = || scene.client.edit_metadata(&widget);
    let finalizers = (0..8).map(|n| edit().add_finalizer(format!("example.io/f{n}")));
    let others = [edit().label("ours", "1"), edit().add_owner(owner(&ours))];
    let outcomes = join_all(finalizers.chain(others).map(outcome)).await;
    assert_eq!(outcomes, [Outcome::Updated; 10]);
    // The stale object lacks this finalizer, and it has to go all the same.
    assert_eq!(
        outcome(edit().remove_finalizer("example.io/f0")).await,
        Outcome::Updated
    );

    let live = scene
        .client
        .get(&widget)
        .metadata()
        .await
        .unwrap()
        .found()
        .unwrap();
    assert_eq!(live.labels().count(), 3);
    assert_eq!(live.finalizers().count(), 8);
    assert!(live.has_finalizer("example.io/theirs") && !live.has_finalizer("example.io/f0"));
    assert_eq!(
        Vec::from_iter(live.owners().map(|o| o.to_reference().name)),
        ["b", "c"]
    );
}

/// The embedded server has no `scale`.
mod scale {
    use crate::support::{World, scenario};

    scenario!(scale, real, World::real().await);
    scenario!(scale, kcp, World::on_kcp().await);
}

async fn scale(world: World) {
    let scene = Scene::new(world);
    let mut crd = widget_crd(scene.group(), "v1", &["v1"]);
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    crd["spec"]["versions"][0]["subresources"]["scale"] = scale;
    scene.workspace(0).install(crd).await;
    let widget = scene.add(0, "v1", "a").await;

    let update = scene.client.update(&widget, |scale, _| {
        scale["spec"]["replicas"] = 4.into();
        Ok(())
    });
    let written = update.subresource("scale").await.unwrap();
    assert_eq!(written.parse::<Value>().unwrap()["kind"], "Scale");
    assert!(written.object().is_none(), "a Scale lacks the finalizers");
    assert_eq!(scene.stored().await.unwrap()["spec"]["size"], 4);

    let read = scene.client.get(&widget).subresource("scale").await;
    let scale = read.unwrap().found().unwrap();
    assert_eq!(scale["spec"]["replicas"], 4);
    let edit = scene.client.edit_metadata(&scale).add_finalizer("a.io/b");
    assert_eq!(
        edit.await.unwrap_err().kind(),
        kcp_kube::ErrorKind::InvalidInput
    );

    let patch = || {
        scene
            .client
            .patch(
                &widget,
                Patch::merge("v1", json!({"spec": {"replicas": 5}})),
            )
            .subresource("scale")
    };
    assert_eq!(outcome(patch()).await, Outcome::Updated);
    assert_eq!(scene.stored().await.unwrap()["spec"]["size"], 5);
    scene.client.delete(&widget).await.unwrap();
    scene.add(0, "v1", "a").await;
    assert_eq!(outcome(patch()).await, Outcome::Replaced);
    assert_eq!(scene.stored().await.unwrap()["spec"]["size"], 1);
}
