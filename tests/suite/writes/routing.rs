//! Every row of the routing table.

use crate::support::{Fault, JSON, World, scenarios, widget_crd};
use crate::writes::scene::{ANNOTATION, Scene, failure, outcome};
use kcp_kube::{Client, ErrorKind, Outcome, Patch, RouteReason::*};
use serde_json::json;

scenarios!(
    each_workspace_is_written_at_its_own_version,
    a_retired_storage_version,
    a_version_that_changes_while_its_route_is_cached,
    no_annotation,
    a_forged_annotation,
    a_resource_that_is_no_longer_served,
    discovery_that_is_refused_or_down,
    a_caller_that_handles_only_some_versions,
    namespaced_here_and_cluster_scoped_there,
    a_field_that_one_version_lacks,
);

async fn each_workspace_is_written_at_its_own_version(world: World) {
    let scene = Scene::new(world);
    let versions = ["v1", "v2"];
    for (index, version) in versions.iter().enumerate() {
        scene.serve(index, version, &[version]).await;
    }
    for watched in versions {
        for (index, version) in versions.iter().enumerate() {
            scene.add(index, version, "a").await;
        }
        let resource = format!("widgets.{watched}.{}", scene.group());
        let informer = scene.client.informer(resource).start().unwrap();
        informer.synced().await.unwrap();
        assert_eq!(informer.store().len(), 2);

        for (index, version) in versions.into_iter().enumerate() {
            let space = scene.workspace(index);
            let cluster = space.cluster().parse().unwrap();
            let widget = informer
                .store()
                .find(&cluster, Some("default"), "a")
                .unwrap();
            if version != watched {
                let (path, body) = (scene.path(watched, "a"), scene.widget(watched, "a"));
                assert_eq!(space.raw("PUT", &path, JSON, body).await.status, 404);
                assert_eq!(space.raw("DELETE", &path, "", "").await.status, 404);
            }
            scene.clear_requests();
            let written = scene.grow(&widget).await.unwrap();
            assert_eq!(written.outcome(), Outcome::Updated);
            let route = written.route();
            assert_eq!(route.api_version(), scene.api_version(version));
            assert_eq!((route.kind(), route.reason()), (Some("Widget"), Annotation));
            let stored = space.get(&scene.path(version, "a")).await.unwrap();
            assert_eq!(stored["spec"], json!({"size": 2, "color": "red"}));

            assert_eq!(
                outcome(scene.client.delete(&widget)).await,
                Outcome::Deleted
            );
            assert_eq!(space.get(&scene.path(version, "a")).await, None);
            let expected = ["GET", "PUT", "DELETE"].map(|verb| format!("{verb} {version} 200"));
            assert_eq!(scene.calls(), expected);
        }
    }
}

async fn a_retired_storage_version(world: World) {
    let scene = Scene::new(world);
    scene.serve(0, "v1", &["v2", "v3"]).await;
    let widget = scene.add(0, "v2", "a").await;
    assert_eq!(
        widget.original_api_version(),
        Some(&*scene.api_version("v1"))
    );
    assert_eq!(scene.route(&widget).await, ("v3".into(), Retired));
    scene.clear_requests();
    assert_eq!(outcome(scene.grow(&widget)).await, Outcome::Updated);
    assert_eq!(
        outcome(scene.client.delete(&widget)).await,
        Outcome::Deleted
    );
    assert_eq!(scene.calls(), ["GET v3 200", "PUT v3 200", "DELETE v3 200"]);
    assert_eq!(scene.discoveries(), 0);
}

async fn a_version_that_changes_while_its_route_is_cached(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    scene.serve(0, "v1", &["v2"]).await;
    assert_eq!(outcome(scene.grow(&widget)).await, Outcome::Updated);
    assert_eq!(scene.calls(), ["GET v1 404", "GET v2 200", "PUT v2 200"]);
    assert_eq!(scene.discoveries(), 1);

    // No body is sent again at another version.
    let patch = Patch::merge("v2", json!({"spec": {"size": 9}}));
    scene.client.patch(&widget, patch.clone()).await.unwrap();
    scene.serve(0, "v1", &["v3"]).await;
    scene.clear_requests();
    let error = failure(scene.client.patch(&widget, patch)).await;
    assert_eq!(error.kind(), ErrorKind::VersionNotServed, "{error}");
    assert_eq!(scene.calls(), ["PATCH v2 404"]);

    scene.serve(0, "v1", &["v4"]).await;
    let patch = Patch::merge("v3", json!({"status": {"phase": "x"}})).or_version("v4");
    let written = scene.client.patch(&widget, patch).status().await.unwrap();
    assert_eq!(
        (written.outcome(), written.route().version()),
        (Outcome::Updated, "v4")
    );

    scene.serve(0, "v1", &["v5"]).await;
    scene.clear_requests();
    assert_eq!(
        outcome(scene.client.delete(&widget)).await,
        Outcome::Deleted
    );
    assert_eq!(scene.calls(), ["DELETE v4 404", "DELETE v5 200"]);
}

async fn no_annotation(world: World) {
    let scene = Scene::new(world);
    scene.serve(0, "v2", &["v2", "v3"]).await;
    let mut meta = scene.add(0, "v2", "a").await.to_meta();
    for annotation in [None, Some("")] {
        let annotations = meta.annotations.as_mut().unwrap();
        annotations.remove(ANNOTATION);
        annotations.extend(annotation.map(|empty| (ANNOTATION.into(), empty.into())));
        let object = as_dynamic(&meta);
        for (watched, expected) in [
            ("v2", ("v2".into(), Informer)),
            ("v1", ("v3".into(), Preferred)),
        ] {
            let resource = format!("widgets.{watched}.{}", scene.group());
            let widget = scene.client.adopt(resource, &object).unwrap();
            assert_eq!(scene.route(&widget).await, expected);
            assert_eq!(outcome(scene.grow(&widget)).await, Outcome::Updated);
        }
    }
    assert_eq!(scene.client.discovery_stats().ignored_annotations, 0);
}

fn as_dynamic(meta: &kube::core::ObjectMeta) -> kube::core::DynamicObject {
    serde_json::from_value(json!({"metadata": meta})).unwrap()
}

async fn a_forged_annotation(world: World) {
    let scene = Scene::new(world);
    scene.serve(0, "v1", &["v1", "v2"]).await;
    let (space, watched) = (scene.workspace(0), format!("widgets.v1.{}", scene.group()));
    let forgeries = [
        ("rbac.authorization.k8s.io/v2".to_owned(), "v1", Informer),
        ("v2".to_owned(), "v1", Informer),
        (scene.api_version("../../../../api/v1"), "v1", Informer),
        (scene.api_version("v2?dryRun=All"), "v1", Informer),
        (scene.api_version("v9"), "v2", Retired),
        (scene.api_version("v2"), "v2", Annotation),
    ];
    for (forged, version, reason) in forgeries {
        let mut body = scene.widget("v1", "a");
        body["metadata"]["annotations"] = json!({ANNOTATION: forged});
        let stored = space.create(&scene.collection("v1"), body).await;
        let widget = scene.observe(&watched, &stored).await;
        assert_eq!(widget.original_api_version(), Some(&*forged));

        scene.clear_requests();
        let written = scene.client.delete(&widget).await.unwrap();
        assert_eq!(
            (written.outcome(), written.route().reason()),
            (Outcome::Deleted, reason)
        );
        assert_eq!(scene.calls(), [format!("DELETE {version} 200")]);
        assert_eq!(scene.stored().await, None);
    }
    assert_eq!(scene.client.discovery_stats().ignored_annotations, 4);
}

async fn a_resource_that_is_no_longer_served(world: World) {
    let (scene, widget) = Scene::with_widget(world).await;
    // The widget is still stored, so "gone" would be a lie.
    scene.serve(0, "v1", &[]).await;
    let error = failure(scene.client.delete(&widget)).await;
    assert_eq!(error.kind(), ErrorKind::NotServed);
    let message = error.to_string();
    for part in [
        "delete",
        widget.cluster().as_str(),
        &scene.widgets(),
        "default/a",
        "does not serve",
    ] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!(
        (scene.calls(), scene.discoveries()),
        (vec!["DELETE v1 404".into()], 1)
    );
    // A CRD that serves nothing would hold up every later collector on a shared server.
    scene.serve(0, "v1", &["v1"]).await;
    assert!(scene.stored().await.is_some());
}

async fn discovery_that_is_refused_or_down(world: World) {
    let mut scene = Scene::new(world);
    scene.serve(0, "v2", &["v2", "v3"]).await;
    let widget = scene.add(0, "v2", "a").await;
    let mut meta = widget.to_meta();
    meta.annotations.as_mut().unwrap().remove(ANNOTATION);
    let at_v3 = format!("widgets.v3.{}", scene.group());
    let plain = scene.client.adopt(at_v3, &as_dynamic(&meta)).unwrap();

    for fault in [Fault::status(403), Fault::status(503), Fault::disconnect()] {
        scene.client = Client::from_config(scene.config()).unwrap();
        scene.break_discovery(fault.clone());
        assert_eq!(scene.route(&widget).await, ("v2".into(), Assumed));
        assert_eq!(scene.route(&plain).await, ("v3".into(), Assumed));
        let written = scene.grow(&widget).await.unwrap();
        assert_eq!(written.outcome(), Outcome::Updated);
        assert!(written.route().is_namespaced() && written.route().kind().is_none());

        scene.tap().heal();
        let workspace = scene.client.workspace_of(&widget);
        workspace.apis(scene.group()).await.unwrap();
        scene.break_discovery(fault);
        workspace.apis(scene.group()).await.unwrap_err();
        assert_eq!(scene.route(&widget).await, ("v2".into(), LastKnown));
        assert_eq!(outcome(scene.grow(&widget)).await, Outcome::Updated);
    }

    // A guess that is wrong is an error, not "gone".
    scene.serve(0, "v2", &["v3"]).await;
    let error = failure(scene.client.delete(&widget)).await;
    assert_eq!(error.kind(), ErrorKind::NotServed, "{error}");
}

async fn a_caller_that_handles_only_some_versions(world: World) {
    let scene = Scene::new(world);
    scene.serve(0, "v2", &["v2", "v3"]).await;
    let widget = scene.add(0, "v2", "a").await;
    for (handled, expected) in [
        (["v3", "v2"], ("v2", Annotation)),
        (["v1", "v3"], ("v3", Requested)),
    ] {
        let mut given = String::new();
        let update = scene.client.update(&widget, |_, version| {
            given = version.to_owned();
            Ok(())
        });
        let written = update.versions(handled).await.unwrap();
        assert_eq!((&*given, written.route().reason()), expected);
    }
    let error = failure(scene.grow(&widget).versions(["v1"])).await;
    assert_eq!(error.kind(), ErrorKind::VersionNotServed);
    assert!(error.to_string().contains("only v3, v2"), "{error}");

    let (workspace, at_v1) = (
        scene.client.workspace_of(&widget),
        format!("widgets.v1.{}", scene.group()),
    );
    let get = || workspace.get(&at_v1, Some("default"), "a");
    assert_eq!(failure(get()).await.kind(), ErrorKind::VersionNotServed);
    assert_eq!(
        failure(workspace.list(&at_v1)).await.kind(),
        ErrorKind::VersionNotServed
    );
    assert_eq!(
        get().metadata().await.unwrap().found().unwrap().uid(),
        widget.uid()
    );
}

async fn namespaced_here_and_cluster_scoped_there(world: World) {
    let (scene, namespaced) = Scene::with_widget(world).await;
    let mut crd = widget_crd(scene.group(), "v1", &["v1"]);
    crd["spec"]["scope"] = "Cluster".into();
    scene.workspace(1).install(crd).await;
    let (mut body, path) = (
        scene.widget("v1", "a"),
        format!("/apis/{}/v1/widgets", scene.group()),
    );
    body["metadata"] = json!({"name": "a"});
    let stored = scene.workspace(1).create(&path, body).await;
    let global = if scene.kcp().is_some() || scene.real_kcp().is_some() {
        // kcp's wildcard shows only the scope that came first.
        let fetched: kube::core::DynamicObject = serde_json::from_value(stored).unwrap();
        scene.client.adopt(scene.widgets(), &fetched).unwrap()
    } else {
        scene.observe(&scene.widgets(), &stored).await
    };

    for (widget, is_namespaced) in [(&namespaced, true), (&global, false)] {
        let written = scene.grow(widget).await.unwrap();
        assert_eq!(
            (written.outcome(), written.route().is_namespaced()),
            (Outcome::Updated, is_namespaced)
        );
        assert_eq!(outcome(scene.client.delete(widget)).await, Outcome::Deleted);
    }
    assert_eq!(scene.stored().await, None);
    assert_eq!(scene.workspace(1).get(&format!("{path}/a")).await, None);
}

async fn a_field_that_one_version_lacks(world: World) {
    let (scene, old) = Scene::with_widget(world).await;
    let mut crd = widget_crd(scene.group(), "v2", &["v2"]);
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["properties"]["shape"] = json!({"type": "string"});
    scene.workspace(1).install(crd).await;
    let new = scene.add(1, "v2", "a").await;
    let update = |widget| {
        scene.client.update(widget, |json, _| {
            json["spec"]["shape"] = "round".into();
            Ok(())
        })
    };
    assert_eq!(outcome(update(&new)).await, Outcome::Updated);

    let before = scene.stored().await;
    let patch = Patch::merge("v1", json!({"spec": {"shape": "round"}}));
    for error in [
        failure(update(&old)).await,
        failure(scene.client.patch(&old, patch)).await,
    ] {
        assert_eq!(error.kind(), ErrorKind::Rejected);
        assert!(
            error.to_string().contains(r#"unknown field "spec.shape""#),
            "{error}"
        );
    }
    let lenient = update(&old).validation(kube::core::params::ValidationDirective::Ignore);
    assert_eq!(outcome(lenient).await, Outcome::Unchanged);
    assert_eq!(scene.stored().await, before);
}
