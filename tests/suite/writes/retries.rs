//! Only what is safe to repeat is repeated.

use crate::support::{Fault, World, scenarios};
use crate::writes::scene::{Scene, failure, outcome};
use kcp_kube::{Client, ErrorKind, Outcome, Patch};
use serde_json::json;
use std::time::{Duration, Instant};

scenarios!(
    retry_after_is_honoured,
    an_update_is_applied_once,
    a_create_or_json_patch_is_not_repeated,
    what_is_idempotent_is_repeated,
    retries_end,
);

async fn retry_after_is_honoured(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    // A 429 has had no effect, so even a create goes again.
    scene.strike("POST", Fault::status(429).retry_after(1), 1);
    let started = Instant::now();
    let create = scene
        .client
        .workspace_of(&widget)
        .create(scene.widgets(), &scene.widget("v1", "b"));
    assert_eq!(outcome(create).await, Outcome::Created);
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(scene.calls(), ["POST v1 429", "POST v1 201"]);
}

async fn an_update_is_applied_once(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    scene.strike("PUT", Fault::lost_reply(), 1);
    assert_eq!(
        failure(scene.grow(&widget)).await.kind(),
        ErrorKind::Uncertain
    );
    assert_eq!(scene.stored().await.unwrap()["spec"]["size"], 2);

    for (fault, size) in [(Fault::disconnect(), 3), (Fault::status(504), 4)] {
        scene.strike("PUT", fault, 1);
        assert_eq!(outcome(scene.grow(&widget)).await, Outcome::Updated);
        assert_eq!(scene.stored().await.unwrap()["spec"]["size"], size);
    }
}

async fn a_create_or_json_patch_is_not_repeated(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    scene
        .meddle(json!({"metadata": {"finalizers": ["example.io/a"]}}))
        .await;
    let (workspace, mut body) = (scene.client.workspace_of(&widget), scene.widget("v1", ""));
    body["metadata"] = json!({"namespace": "default", "generateName": "g-"});
    let append = json!([{"op": "add", "path": "/metadata/finalizers/-", "value": "example.io/b"}]);
    for fault in [Fault::lost_reply(), Fault::status(500), Fault::status(504)] {
        scene.strike("POST", fault.clone(), 1);
        let error = failure(workspace.create(scene.widgets(), &body)).await;
        assert_eq!(
            (error.kind(), scene.calls().len()),
            (ErrorKind::Uncertain, 1)
        );

        scene.strike("PATCH", fault, 1);
        let error = failure(scene.client.patch(&widget, Patch::json("v1", &append))).await;
        assert_eq!(
            (error.kind(), scene.calls().len()),
            (ErrorKind::Uncertain, 1)
        );
    }
    assert_eq!(workspace.list(scene.widgets()).await.unwrap().len(), 2);
    let finalizers = &scene.stored().await.unwrap()["metadata"]["finalizers"];
    assert_eq!(finalizers, &json!(["example.io/a", "example.io/b"]));
}

async fn what_is_idempotent_is_repeated(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    scene.strike("GET", Fault::status(503), 2);
    assert!(scene.client.get(&widget).await.unwrap().found().is_some());

    scene.strike("PATCH", Fault::lost_reply(), 1);
    let patch = Patch::merge("v1", json!({"spec": {"size": 5}}));
    let patched = scene.client.patch(&widget, patch).await.unwrap();
    assert_eq!(patched.outcome(), Outcome::Updated);

    scene.strike("PATCH", Fault::lost_reply(), 1);
    let add = scene
        .client
        .edit_metadata(patched.object().unwrap())
        .add_finalizer("example.io/f");
    let added = add.await.unwrap();
    let held = added.object().unwrap();
    assert_eq!(Vec::from_iter(held.finalizers()), ["example.io/f"]);

    // The change that the second attempt meets is the first one's.
    scene.strike("DELETE", Fault::lost_reply(), 1);
    assert_eq!(
        outcome(scene.client.delete(held).if_unchanged()).await,
        Outcome::Deleting
    );

    let other = scene.add(0, "v1", "b").await;
    scene.strike("DELETE", Fault::lost_reply(), 1);
    assert_eq!(outcome(scene.client.delete(&other)).await, Outcome::Gone);
}

async fn retries_end(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    for (code, kind, attempts) in [
        (503, ErrorKind::Unavailable, 4),
        (401, ErrorKind::Unauthorized, 1),
        (403, ErrorKind::Forbidden, 1),
        (400, ErrorKind::Rejected, 1),
    ] {
        scene.strike("DELETE", Fault::status(code), usize::MAX);
        let error = failure(scene.client.delete(&widget)).await;
        assert_eq!((error.kind(), scene.calls().len()), (kind, attempts));
        assert_eq!(error.is_retryable(), code == 503);
    }

    let hasty = Client::builder().timeout(Duration::from_millis(500));
    let hasty = hasty.config(scene.config()).unwrap();
    scene.strike("DELETE", Fault::hang(), usize::MAX);
    assert_eq!(
        failure(hasty.delete(&widget)).await.kind(),
        ErrorKind::Timeout
    );
    assert!(scene.stored().await.is_some());
}
