//! Each kind of read and write, with its options.

use crate::support::{Fault, World, scenarios, unique, widget_crd};
use crate::writes::scene::{Narrow, Scene, failure, outcome};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kcp_kube::{Bulk, ErrorKind, Outcome, Patch};
use kube::core::params::PropagationPolicy;
use serde_json::{Value, json};
use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

scenarios!(
    create_get_and_list,
    an_update_that_changes_nothing_or_fails,
    a_typed_update_keeps_what_the_type_does_not_know,
    patches,
    apply_and_field_managers,
    delete_and_its_options,
    a_name_that_needs_escaping,
    bulk_goes_on_after_a_failure,
);

async fn create_get_and_list(world: World) {
    let scene = Scene::new(world);
    let workspace = scene
        .client
        .workspace(scene.workspace(0).cluster())
        .unwrap();
    let namespace = scene.namespace();
    let create = |metadata: Value| {
        let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"k": "v"}});
        workspace.create("configmaps", &body)
    };
    let named = json!({"namespace": namespace, "name": "a", "labels": {"pick": "me"}});
    let created = create(named.clone()).await.unwrap();
    assert_eq!(created.outcome(), Outcome::Created);
    let generated = create(json!({"namespace": namespace, "generateName": "g-"}))
        .await
        .unwrap();
    assert!(generated.object().unwrap().name().starts_with("g-"));
    assert_eq!(
        failure(create(named)).await.kind(),
        ErrorKind::AlreadyExists
    );
    let homeless = failure(create(json!({"namespace": "no-such", "name": "a"}))).await;
    assert_eq!(homeless.kind(), ErrorKind::NotFound, "{homeless}");
    let error = failure(create(json!({"name": "a"}))).await;
    assert!(error.to_string().contains("has no namespace"), "{error}");

    let object = created.object().unwrap();
    let get = || scene.client.get(object);
    assert_eq!(get().await.unwrap().found().unwrap()["data"]["k"], "v");
    assert_eq!(
        get().dynamic().await.unwrap().found().unwrap().data["data"]["k"],
        "v"
    );
    let typed = get().typed::<ConfigMap>().await.unwrap().found().unwrap();
    assert_eq!(typed.data.as_ref().unwrap()["k"], "v");
    assert_eq!(
        get().metadata().await.unwrap().found().as_ref(),
        Some(object)
    );
    assert_eq!(
        failure(get().typed::<Narrow>()).await.kind(),
        ErrorKind::InvalidInput
    );
    assert!(
        workspace
            .get("configmaps", Some(namespace), "b")
            .await
            .unwrap()
            .is_gone()
    );

    let list = || workspace.list("configmaps").namespace(namespace);
    // kcp puts a map of its own into every namespace.
    let ours = list().fields("metadata.name!=kube-root-ca.crt");
    assert_eq!(ours.metadata().await.unwrap().len(), 2);
    assert_eq!(list().fields("metadata.name=a").await.unwrap().len(), 1);
    let picked = list().labels("pick=me").typed::<ConfigMap>().await.unwrap();
    assert_eq!(Vec::from_iter(picked.iter().map(|map| &**map)), [&*typed]);
}

async fn an_update_that_changes_nothing_or_fails(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    assert_eq!(
        outcome(scene.client.update(&widget, |_, _| Ok(()))).await,
        Outcome::Unchanged
    );
    let error = failure(scene.client.update(&widget, |_, _| Err("no paint".into()))).await;
    assert_eq!(error.kind(), ErrorKind::Callback);
    assert!(error.to_string().ends_with("no paint"), "{error}");
    for field in ["name", "namespace", "uid", "resourceVersion"] {
        let unguarded = scene.client.update(&widget, |json, _| {
            json["metadata"].as_object_mut().unwrap().remove(field);
            Ok(())
        });
        assert_eq!(failure(unguarded).await.kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(scene.calls(), ["GET v1 200"; 6]);
}

async fn a_typed_update_keeps_what_the_type_does_not_know(world: World) {
    let scene = Scene::new(world);
    let mut crd = widget_crd("typed.example.io", "v1", &["v1"]);
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = anything;
    let space = scene.workspace(0);
    space.install(crd).await;
    let mut spec = json!({
        "size": 1, "odd": 9_007_199_254_740_993_i64, "least": i64::MIN, "ratio": 0.1,
        "deep": [{"text": "é\n\u{1F600}", "most": i64::MAX}],
    });
    let collection = "/apis/typed.example.io/v1/namespaces/default/widgets";
    let body = json!({"apiVersion": "typed.example.io/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": spec});
    let widget = scene
        .observe(
            "widgets.typed.example.io",
            &space.create(collection, body).await,
        )
        .await;

    let update = scene.client.update_typed(&widget, |widget: &mut Narrow| {
        widget.spec.size += 1;
        Ok(())
    });
    assert_eq!(
        update.await.unwrap().parse::<Narrow>().unwrap().spec.size,
        2
    );
    assert_eq!(outcome(scene.grow(&widget)).await, Outcome::Updated);
    spec["size"] = 3.into();
    assert_eq!(
        space.get(&format!("{collection}/a")).await.unwrap()["spec"],
        spec
    );
    let idle = scene.client.update_typed(&widget, |_: &mut Narrow| Ok(()));
    assert_eq!(outcome(idle).await, Outcome::Unchanged);
}

async fn patches(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let patch = |object, patch| scene.client.patch(object, patch);
    let merge = Patch::merge("v1", json!({"spec": {"size": 2}}));
    let merged = patch(&widget, merge.clone()).await.unwrap();
    assert_eq!(merged.outcome(), Outcome::Updated);
    assert_eq!(
        outcome(patch(merged.object().unwrap(), merge)).await,
        Outcome::Unchanged
    );
    let replace = |old| {
        let test = json!({"op": "test", "path": "/spec/size", "value": old});
        Patch::json(
            "v1",
            [
                test,
                json!({"op": "replace", "path": "/spec/color", "value": "blue"}),
            ],
        )
    };
    assert_eq!(outcome(patch(&widget, replace(2))).await, Outcome::Updated);
    assert_eq!(scene.requests().len(), 3, "a warm patch is one request");
    assert_eq!(
        scene.stored().await.unwrap()["spec"],
        json!({"size": 2, "color": "blue"})
    );

    // Neither of these 4xx means that the object was replaced.
    assert_eq!(
        failure(patch(&widget, replace(9))).await.kind(),
        ErrorKind::Rejected
    );
    let strategic = failure(patch(&widget, Patch::strategic("v1", json!({})))).await;
    assert_eq!(strategic.status_code(), Some(415));
    let other = Patch::merge("v1", json!({"metadata": {"uid": null}}));
    assert_eq!(
        failure(patch(&widget, other)).await.kind(),
        ErrorKind::InvalidInput
    );

    let collection = format!("/api/v1/namespaces/{}/configmaps", scene.namespace());
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "1"}});
    let map = scene
        .observe(
            "configmaps",
            &scene.workspace(0).create(&collection, body).await,
        )
        .await;
    let written = patch(&map, Patch::strategic("v1", json!({"data": {"b": "2"}})))
        .await
        .unwrap();
    assert_eq!(
        written.parse::<Value>().unwrap()["data"],
        json!({"a": "1", "b": "2"})
    );
}

async fn apply_and_field_managers(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let (workspace, mut body) = (scene.client.workspace_of(&widget), scene.widget("v1", "b"));
    let created = workspace.apply(scene.widgets(), &body).await.unwrap();
    assert_eq!(created.outcome(), Outcome::Created);
    let managers = |json: Value| json["metadata"]["managedFields"].to_string();
    assert!(managers(created.parse().unwrap()).contains(r#""kcp-kube""#));

    body["spec"]["size"] = 2.into();
    let apply = || {
        let request = scene
            .client
            .patch(created.object().unwrap(), Patch::apply(&body));
        request.field_manager("a rival & co")
    };
    assert_eq!(failure(apply()).await.kind(), ErrorKind::Conflict);
    let forced: Value = apply().force().await.unwrap().parse().unwrap();
    assert_eq!(forced["spec"]["size"], 2);
    assert!(managers(forced).contains("a rival & co"));

    let misplaced = failure(scene.client.patch(&widget, Patch::apply(&body))).await;
    assert_eq!(misplaced.kind(), ErrorKind::InvalidInput);
}

async fn delete_and_its_options(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let delete = scene
        .client
        .delete(&widget)
        .grace_period(Duration::from_secs(5));
    assert_eq!(
        outcome(delete.propagation(PropagationPolicy::Background)).await,
        Outcome::Deleted
    );
    assert_eq!(scene.requests().len(), 1, "a warm delete is one request");

    for (name, policy, finalizer) in [
        ("b", PropagationPolicy::Orphan, "orphan"),
        ("c", PropagationPolicy::Foreground, "foregroundDeletion"),
    ] {
        let widget = scene.add(0, "v1", name).await;
        let written = scene
            .client
            .delete(&widget)
            .propagation(policy)
            .await
            .unwrap();
        assert_eq!(written.outcome(), Outcome::Deleting);
        assert!(written.object().unwrap().has_finalizer(finalizer));
    }

    let widget = scene.add(0, "v1", "a").await;
    scene
        .meddle(json!({"metadata": {"finalizers": ["example.io/hold"]}}))
        .await;
    for _ in 0..2 {
        assert_eq!(
            outcome(scene.client.delete(&widget)).await,
            Outcome::Deleting
        );
    }
    scene
        .client
        .edit_metadata(&widget)
        .remove_finalizer("example.io/hold")
        .await
        .unwrap();
    assert_eq!(outcome(scene.client.delete(&widget)).await, Outcome::Gone);
}

async fn a_name_that_needs_escaping(world: World) {
    let scene = Scene::new(world);
    let (space, roles) = (
        scene.workspace(0),
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    );
    let role = |name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}});
    // What would be left of the name if `?` or `#` ended the path.
    let stem = unique("r");
    let bystander = space.create(roles, role(&stem)).await;
    for tail in ["?c#d:é b", "#", "*+&=;\\\"'<>"] {
        let stored = space.create(roles, role(&format!("{stem}{tail}"))).await;
        let role = scene
            .observe("clusterroles.rbac.authorization.k8s.io", &stored)
            .await;
        let update = scene.client.update(&role, |json, _| {
            json["metadata"]["labels"] = json!({"a": "b"});
            Ok(())
        });
        assert_eq!(outcome(update).await, Outcome::Updated);
        assert_eq!(
            outcome(scene.client.edit_metadata(&role).label("c", "d")).await,
            Outcome::Updated
        );
        assert_eq!(outcome(scene.client.delete(&role)).await, Outcome::Deleted);
        assert_eq!(outcome(scene.client.delete(&role)).await, Outcome::Gone);
    }
    assert_eq!(space.get(&format!("{roles}/{stem}")).await, Some(bystander));
}

async fn bulk_goes_on_after_a_failure(world: World) {
    let (scene, first) = Scene::with_widget(world).await;
    let mut widgets = vec![first];
    for name in ["b", "c", "d", "e", "f"] {
        widgets.push(scene.add(0, "v1", name).await);
    }
    scene.workspace(0).delete(&scene.path("v1", "e")).await;
    scene
        .tap()
        .inject(|request| request.path.ends_with("/c").then_some(Fault::status(403)));

    let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let results = Bulk::new(&widgets).concurrency(2).run(|widget| {
        most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        scene.client.delete(*widget)
    });
    let results = results.map(|(widget, result)| {
        running.fetch_sub(1, SeqCst);
        format!(
            "{} {}",
            widget.name(),
            result.map_or("failed", |written| written.outcome().as_str())
        )
    });
    let mut results: Vec<_> = results.collect().await;
    results.sort();
    assert_eq!(
        results,
        [
            "a deleted",
            "b deleted",
            "c failed",
            "d deleted",
            "e gone",
            "f deleted"
        ]
    );
    assert_eq!(most.into_inner(), 2);
}
