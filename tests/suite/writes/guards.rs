//! What happened to an object between the event and the write.

use crate::support::{World, scenarios};
use crate::writes::scene::{ANNOTATION, Scene, failure, meanwhile, outcome};
use futures_util::future::{BoxFuture, join_all};
use kcp_kube::{Client, ErrorKind, Lookup, Object, Outcome, Patch, Result, Written};
use serde_json::{Value, json};

scenarios!(
    no_write_touches_a_namesake,
    no_write_resurrects,
    built_ins_are_guarded_too,
    a_namesake_between_the_get_and_the_put,
    a_label_removed_between_event_and_write,
    a_dry_run_stores_nothing,
    twenty_concurrent_updates,
    a_status_patch_outlives_other_writes,
    a_missing_subresource,
    the_annotation_is_never_written_back,
);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Plain,
    IfUnchanged,
    DryRun,
}

type Write = (&'static str, BoxFuture<'static, Result<Written>>);

/// One write of each kind. `spec` and `status` are changes that suit the object's resource.
fn every_write(
    client: &Client,
    object: &Object,
    typed: Value,
    spec: Value,
    status: Option<Value>,
    mode: Mode,
) -> Vec<Write> {
    macro_rules! write {
        ($name:expr, $request:expr) => {
            match mode {
                Mode::Plain => ($name, $request.into_future()),
                Mode::IfUnchanged => ($name, $request.if_unchanged().into_future()),
                Mode::DryRun => ($name, $request.dry_run().into_future()),
            }
        };
    }
    let field = |change: &Value| {
        change
            .as_object()
            .unwrap()
            .clone()
            .into_iter()
            .next()
            .unwrap()
    };
    let update = |change: &Value| {
        let (name, value) = field(change);
        client.update(object, move |json, _| {
            json[&name] = value.clone();
            Ok(())
        })
    };
    let merge = |change: &Value| client.patch(object, Patch::merge("v1", change));
    let json_patch = |change: &Value| {
        let (name, value) = field(change);
        let add = json!([{"op": "add", "path": format!("/{name}"), "value": value}]);
        client.patch(object, Patch::json("v1", add))
    };
    let apply = |change: &Value| {
        let ((name, value), mut body) = (field(change), typed.clone());
        body[name] = value;
        client.patch(object, Patch::apply(body)).force()
    };
    let mut writes = vec![
        write!("update", update(&spec)),
        write!("merge", merge(&spec)),
        write!("json", json_patch(&spec)),
        write!("apply", apply(&spec)),
        write!("label", client.edit_metadata(object).label("a", "b")),
        write!(
            "finalizer",
            client.edit_metadata(object).add_finalizer("example.io/f")
        ),
    ];
    if let Some(status) = &status {
        writes.extend([
            write!("update status", update(status).status()),
            write!("merge status", merge(status).status()),
            write!("json status", json_patch(status).status()),
            write!("apply status", apply(status).status()),
        ]);
    }
    if !object.resource().group().ends_with("example.io") {
        writes.push(write!(
            "strategic",
            client.patch(object, Patch::strategic("v1", &spec))
        ));
    }
    writes.push(write!("delete", client.delete(object)));
    writes
}

fn widget_writes(scene: &Scene, widget: &Object, mode: Mode) -> Vec<Write> {
    let typed = json!({"apiVersion": scene.api_version("v1"), "kind": "Widget"});
    let (spec, status) = (
        json!({"spec": {"size": 7}}),
        json!({"status": {"phase": "Hit"}}),
    );
    every_write(&scene.client, widget, typed, spec, Some(status), mode)
}

async fn all_end_in(expected: Outcome, writes: Vec<Write>) {
    for (name, write) in writes {
        let outcome = write.await.map(|written| written.outcome());
        assert_eq!(
            outcome.map_err(|error| error.to_string()),
            Ok(expected),
            "{name}"
        );
    }
}

async fn recreate(scene: &Scene) -> Value {
    let space = scene.workspace(0);
    space.delete(&scene.path("v1", "a")).await;
    space
        .create(&scene.collection("v1"), scene.widget("v1", "a"))
        .await
}

async fn no_write_touches_a_namesake(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let namesake = recreate(&scene).await;
    for mode in [Mode::Plain, Mode::IfUnchanged, Mode::DryRun] {
        all_end_in(Outcome::Replaced, widget_writes(&scene, &widget, mode)).await;
    }
    assert!(matches!(
        scene.client.get(&widget).await,
        Ok(Lookup::Replaced)
    ));
    assert_eq!(scene.stored().await, Some(namesake));
}

async fn no_write_resurrects(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    scene.workspace(0).delete(&scene.path("v1", "a")).await;
    for mode in [Mode::Plain, Mode::IfUnchanged] {
        all_end_in(Outcome::Gone, widget_writes(&scene, &widget, mode)).await;
    }
    assert!(matches!(scene.client.get(&widget).await, Ok(Lookup::Gone)));
    assert_eq!((scene.stored().await, scene.discoveries()), (None, 0));
}

/// A PUT may create a Lease, and a ResourceQuota has a status.
async fn built_ins_are_guarded_too(world: World) {
    let scene = Scene::new(world);
    let (space, hard) = (scene.workspace(0), json!({"hard": {"secrets": "7"}}));
    let cases = [
        (
            "leases.coordination.k8s.io",
            "/apis",
            "coordination.k8s.io/v1",
            "Lease",
            json!({"holderIdentity": "x"}),
            None,
        ),
        (
            "resourcequotas",
            "/api",
            "v1",
            "ResourceQuota",
            hard.clone(),
            Some(json!({"status": hard})),
        ),
    ];
    for (resource, root, api_version, kind, spec, status) in cases {
        if kind == "ResourceQuota" && scene.real_kcp().is_some() {
            // kcp's own controller writes to each quota.
            continue;
        }
        let plural = resource.split('.').next().unwrap();
        let collection = format!(
            "{root}/{api_version}/namespaces/{}/{plural}",
            scene.namespace()
        );
        let path = format!("{collection}/a");
        let typed = json!({"apiVersion": api_version, "kind": kind});
        let body = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}});
        let object = scene
            .observe(resource, &space.create(&collection, &body).await)
            .await;
        let writes = || {
            every_write(
                &scene.client,
                &object,
                typed.clone(),
                json!({"spec": spec}),
                status.clone(),
                Mode::Plain,
            )
        };

        let deleted_meanwhile = scene.client.update(&object, |json, _| {
            meanwhile(space.delete(&path));
            json["spec"] = spec.clone();
            Ok(())
        });
        assert_eq!(outcome(deleted_meanwhile).await, Outcome::Gone);
        all_end_in(Outcome::Gone, writes()).await;
        assert_eq!(space.get(&path).await, None);

        let namesake = space.create(&collection, &body).await;
        all_end_in(Outcome::Replaced, writes()).await;
        assert_eq!(space.get(&path).await, Some(namesake));
    }
}

async fn a_namesake_between_the_get_and_the_put(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let mut namesake = None;
    let update = scene.client.update(&widget, |json, _| {
        namesake = Some(meanwhile(recreate(&scene)));
        json["spec"]["size"] = 7.into();
        Ok(())
    });
    assert_eq!(outcome(update).await, Outcome::Replaced);
    assert_eq!(scene.stored().await, namesake);
}

async fn a_label_removed_between_event_and_write(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let spared = scene
        .meddle(json!({"metadata": {"labels": {"expired": null}}}))
        .await;
    all_end_in(
        Outcome::Changed,
        widget_writes(&scene, &widget, Mode::IfUnchanged),
    )
    .await;
    let stale =
        json!({"metadata": {"resourceVersion": widget.resource_version()}, "spec": {"size": 7}});
    assert_eq!(
        outcome(scene.client.patch(&widget, Patch::merge("v1", stale))).await,
        Outcome::Changed
    );
    assert_eq!(scene.stored().await.as_ref(), Some(&spared));

    let fresh = scene.observe(&scene.widgets(), &spared).await;
    assert_eq!(
        outcome(scene.client.delete(&fresh).if_unchanged()).await,
        Outcome::Deleted
    );
}

async fn a_dry_run_stores_nothing(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let before = scene.stored().await;
    let mut writes = widget_writes(&scene, &widget, Mode::DryRun);
    all_end_in(Outcome::Deleted, Vec::from_iter(writes.pop())).await;
    all_end_in(Outcome::Updated, writes).await;
    assert_eq!(scene.stored().await, before);

    let (workspace, body) = (scene.client.workspace_of(&widget), scene.widget("v1", "b"));
    assert_eq!(
        outcome(workspace.create(scene.widgets(), &body).dry_run()).await,
        Outcome::Created
    );
    assert_eq!(
        outcome(workspace.apply(scene.widgets(), &body).dry_run()).await,
        Outcome::Created
    );
    assert_eq!(scene.workspace(0).get(&scene.path("v1", "b")).await, None);
}

async fn twenty_concurrent_updates(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let outcomes = join_all((0..20).map(|_| outcome(scene.grow(&widget)))).await;
    assert_eq!(outcomes, [Outcome::Updated; 20]);
    assert_eq!(scene.stored().await.unwrap()["spec"]["size"], 21);
}

async fn a_status_patch_outlives_other_writes(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    scene.meddle(json!({"spec": {"size": 5}})).await;
    let patch = Patch::merge("v1", json!({"status": {"phase": "Ready"}}));
    assert_eq!(
        outcome(scene.client.patch(&widget, patch).status()).await,
        Outcome::Updated
    );
    let stored = scene.stored().await.unwrap();
    assert_eq!(
        (&stored["spec"]["size"], &stored["status"]["phase"]),
        (&json!(5), &json!("Ready"))
    );
}

async fn a_missing_subresource(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let patch = Patch::merge("v1", json!({"spec": {"replicas": 2}}));
    for error in [
        failure(scene.client.patch(&widget, patch).subresource("scale")).await,
        failure(scene.grow(&widget).subresource("scale")).await,
        failure(scene.client.get(&widget).subresource("scale")).await,
    ] {
        assert_eq!(error.kind(), ErrorKind::NotServed);
        assert!(
            error.to_string().contains(r#"no subresource "scale""#),
            "{error}"
        );
    }
}

async fn the_annotation_is_never_written_back(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    let mut metadata = json!({"annotations": widget.to_meta().annotations});
    assert!(metadata["annotations"][ANNOTATION].is_string());
    metadata["annotations"]["mine"] = "kept".into();
    let is_clean = |stored: Option<Value>| {
        let annotations = &stored.unwrap()["metadata"]["annotations"];
        annotations["mine"] == "kept" && annotations.get(ANNOTATION).is_none()
    };
    let typed =
        json!({"apiVersion": scene.api_version("v1"), "kind": "Widget", "metadata": metadata});
    let add =
        json!([{"op": "add", "path": "/metadata/annotations", "value": metadata["annotations"]}]);
    for patch in [
        Patch::merge("v1", json!({"metadata": metadata})),
        Patch::json("v1", add),
        Patch::apply(&typed),
    ] {
        scene.client.patch(&widget, patch).await.unwrap();
        assert!(is_clean(scene.stored().await));
    }
    let error = failure(
        scene
            .client
            .edit_metadata(&widget)
            .annotation(ANNOTATION, "v1"),
    )
    .await;
    assert_eq!(error.kind(), ErrorKind::InvalidInput);

    // An update also removes one that another client has persisted.
    scene.meddle(json!({"metadata": metadata})).await;
    assert!(!is_clean(scene.stored().await));
    scene.grow(&widget).await.unwrap();
    assert!(is_clean(scene.stored().await));

    let mut copy = scene.widget("v1", "b");
    copy["metadata"]["annotations"] = metadata["annotations"].clone();
    scene
        .client
        .workspace_of(&widget)
        .create(scene.widgets(), &copy)
        .await
        .unwrap();
    assert!(is_clean(
        scene.workspace(0).get(&scene.path("v1", "b")).await
    ));
}

#[tokio::test]
async fn a_forbidden_read_does_not_mean_gone() {
    let (scene, widget) = Scene::with_widget(World::embedded().await).await;
    scene.meddle(json!({"spec": {"size": 2}})).await;
    let details = json!({"name": "a", "group": scene.group(), "kind": "widgets"});
    let status = json!({"kind": "Status", "code": 403, "reason": "Forbidden", "details": details});
    let fault = kcp_kube::testing::Fault::raw(403, status.to_string());
    scene
        .kcp()
        .unwrap()
        .inject(fault.on_verb(kcp_kube::testing::Verb::Get));
    let error = failure(scene.client.delete(&widget).if_unchanged()).await;
    assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
}
