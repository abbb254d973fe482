//! What a write says that it did.

use crate::support::{Fault, World, scenarios};
use crate::writes::scene::{Scene, failure, outcome};
use kcp_kube::{Client, ErrorKind, Outcome, Patch};
use serde_json::json;

scenarios!(
    removing_the_last_finalizer_deletes,
    a_review_is_answered,
    a_write_that_was_not_applied_can_be_an_error,
    a_write_that_may_have_taken_effect_says_so,
);

async fn removing_the_last_finalizer_deletes(world: World) {
    let (scene, _) = Scene::with_widget(world).await;
    for how in ["update", "patch", "edit"] {
        let (client, widget) = (&scene.client, scene.add(0, "v1", how).await);
        let edit = || client.edit_metadata(&widget);
        let hold = edit()
            .add_finalizer("example.io/a")
            .add_finalizer("example.io/b");
        hold.await.unwrap();
        assert_eq!(outcome(client.delete(&widget)).await, Outcome::Deleting);
        assert_eq!(
            outcome(edit().remove_finalizer("example.io/a")).await,
            Outcome::Updated
        );
        let last = match how {
            "update" => client
                .update(&widget, |json, _| {
                    json["metadata"]["finalizers"] = json!([]);
                    Ok(())
                })
                .into_future(),
            "patch" => {
                let patch = Patch::merge("v1", json!({"metadata": {"finalizers": null}}));
                client.patch(&widget, patch).into_future()
            }
            _ => edit().remove_finalizer("example.io/b").into_future(),
        };
        assert_eq!(outcome(last).await, Outcome::Deleted, "{how}");
        assert_eq!(scene.workspace(0).get(&scene.path("v1", how)).await, None);
    }
}

async fn a_review_is_answered(world: World) {
    let client = Client::from_config(world.config()).unwrap();
    let workspace = client.workspace(world.workspace(0).cluster()).unwrap();
    let attributes = json!({"resourceAttributes": {"verb": "get", "resource": "configmaps"}});
    for (group, kind, spec) in [
        (
            "authentication.k8s.io",
            "TokenReview",
            json!({"token": "none"}),
        ),
        (
            "authorization.k8s.io",
            "SelfSubjectAccessReview",
            attributes,
        ),
    ] {
        let review = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec});
        let resource = format!("{}s.{group}", kind.to_lowercase());
        let written = workspace.create(resource, &review).await.unwrap();
        let reply: serde_json::Value = written.parse().unwrap();
        assert!(
            reply["kind"] == kind && reply["status"].is_object(),
            "{reply}"
        );
        assert!(written.is_applied() && written.object().is_none());
    }
}

async fn a_write_that_was_not_applied_can_be_an_error(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let label = || scene.client.edit_metadata(&widget).label("a", "b");
    assert!(label().await.unwrap().or_error().unwrap().is_applied());
    let changed = label().if_unchanged().await.unwrap();
    scene.client.delete(&widget).await.unwrap();
    for (written, kind) in [
        (changed, ErrorKind::Conflict),
        (label().await.unwrap(), ErrorKind::NotFound),
    ] {
        assert!(!written.is_applied());
        let error = written.or_error().unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(
            error.to_string().contains(&widget.key().to_string()),
            "{error}"
        );
    }
}

async fn a_write_that_may_have_taken_effect_says_so(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    // The first attempt deletes it, and what follows the lost reply hides that.
    for (then, widget) in [
        (Fault::disconnect(), widget),
        (Fault::status(403), scene.add(0, "v1", "b").await),
    ] {
        let mut first = Some(Fault::lost_reply());
        (scene.tap()).inject(move |it| {
            (it.method == "DELETE").then(|| first.take().unwrap_or(then.clone()))
        });
        let error = failure(scene.client.delete(&widget)).await;
        assert!(error.may_have_taken_effect(), "{error}");
        assert_eq!(
            error.to_string().matches("may have taken effect").count(),
            1,
            "{error}"
        );
    }
}
