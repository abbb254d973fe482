//! Workspaces and a target that define a resource differently.

use crate::support::*;
use crate::sync::rig::*;
use kcp_kube::{ErrorKind, sync::Related};
use serde_json::json;

scenarios!(
    each_object_travels_at_its_own_version,
    hooks_bridge_versions_and_status_needs_no_subresource,
    a_pin_chooses_the_version,
    related_objects_travel_at_a_version_that_both_sides_serve,
);

/// Workspace 0 serves v1 and workspace 1 serves v2, each with a widget `a`.
async fn apart(world: World) -> (Rig, [String; 2]) {
    let rig = Rig::empty(world).await;
    let paths = ["v1", "v2"].map(|version| rig.path(version, Some(rig.world.namespace()), "a"));
    for (index, version) in ["v1", "v2"].into_iter().enumerate() {
        rig.upstream(index)
            .install(crd(rig.world.group(), version))
            .await;
        create(
            rig.upstream(index),
            &paths[index],
            json!({"spec": {"size": index}}),
        )
        .await;
    }
    (rig, paths)
}

async fn each_object_travels_at_its_own_version(world: World) {
    let (rig, sources) = apart(world).await;
    rig.target.install(crd(rig.world.group(), "v1")).await;
    let running = start(rig.syncer());
    assert_eq!(
        running.problem("a", "on the target").await.kind(),
        ErrorKind::VersionNotServed
    );
    present(&rig.target, &rig.copy(0, "a")).await;
    assert_eq!(
        running.problems.list()[0].0.cluster(),
        rig.upstream(1).cluster()
    );
    assert!(present(rig.upstream(1), &sources[1]).await["metadata"]["finalizers"].is_null());

    rig.target
        .install(widget_crd(rig.world.group(), "v1", &["v1", "v2"]))
        .await;
    for (index, source) in sources.iter().enumerate() {
        let copy = rig.copy(index, "a");
        assert_eq!(present(&rig.target, &copy).await["spec"]["size"], index);
        rig.target
            .merge(
                &format!("{copy}/status"),
                json!({"status": {"phase": "Ready"}}),
            )
            .await;
        until(rig.upstream(index), source, |it| {
            it["status"]["phase"] == "Ready"
        })
        .await;
        rig.upstream(index).delete(source).await;
        gone(rig.upstream(index), source).await;
    }
    assert!(rig.copies().await.is_empty());
    assert!(running.problems.list().is_empty(), "{:?}", running.problems);
}

async fn hooks_bridge_versions_and_status_needs_no_subresource(world: World) {
    let (rig, sources) = apart(world).await;
    let group = rig.world.group().to_owned();
    let (mut upstream, mut downstream) = (crd(&group, "v1"), crd(&group, "v3"));
    for definition in [&mut upstream, &mut downstream] {
        definition["spec"]["versions"][0]["subresources"] = json!({});
    }
    upstream["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"] =
        json!({"filled": {"type": "string", "default": "in"}});
    rig.upstream(0).install(upstream).await;
    rig.target.install(downstream).await;
    let syncer = || {
        let api_version = format!("{group}/v3");
        let widgets = rig.widgets().transform(move |widget, _| {
            widget["apiVersion"] = api_version.as_str().into();
            widget["spec"] = json!({"replicas": widget["spec"]["size"].as_u64().ok_or("no size")?});
            widget["metadata"]["namespace"] = "default".into();
            Ok(())
        });
        let widgets = widgets.transform_status(|status, from, to| {
            *status = json!({"phase": status["state"], "way": format!("{from} to {to}")});
            Ok(())
        });
        rig.syncer_with(rig.id(), widgets)
    };
    let running = start(syncer());
    let copies = [0, 1].map(|index| rig.path("v3", Some(&rig.downstream_namespace(index)), "a"));
    let statuses = [
        json!({"phase": "Up", "way": "v3 to v1", "filled": "in"}),
        json!({"phase": "Up", "way": "v3 to v2"}),
    ];
    for index in 0..2 {
        assert_eq!(
            present(&rig.target, &copies[index]).await["spec"],
            json!({"replicas": index})
        );
        rig.target
            .merge(&copies[index], json!({"status": {"state": "Up"}}))
            .await;
        let source = until(rig.upstream(index), &sources[index], |it| {
            it["status"] == statuses[index]
        });
        assert_eq!(source.await["spec"], json!({"size": index}));
    }
    let is_noted = |it: &serde_json::Value| {
        it["metadata"]["annotations"]["kcp-kube.io/status-digest"].is_string()
    };
    let noted = until(&rig.target, &copies[0], is_noted).await;
    let manager = format!("kcp-kube-status-{}", rig.id());
    assert!(
        elements(&noted["metadata"]["managedFields"])
            .iter()
            .any(|it| it["manager"] == manager)
    );
    let running = rig
        .restart_quietly(running, syncer(), &[&copies[0], &copies[1]])
        .await;

    rig.upstream(0)
        .merge(&sources[0], json!({"spec": {"size": null}}))
        .await;
    assert_eq!(
        running.problem("a", "no size").await.kind(),
        ErrorKind::Callback
    );
    rig.upstream(0).delete(&sources[0]).await;
    gone(rig.upstream(0), &sources[0]).await;
    assert_eq!(rig.target.get(&copies[0]).await, None);
}

async fn a_pin_chooses_the_version(world: World) {
    let (rig, _) = apart(world).await;
    rig.upstream(0)
        .install(widget_crd(rig.world.group(), "v1", &["v1", "v3"]))
        .await;
    rig.target.install(crd(rig.world.group(), "v3")).await;
    let running = start(rig.syncer_with(rig.id(), rig.widgets().pin_version("v3")));
    let copy = rig.path("v3", Some(&rig.downstream_namespace(0)), "a");
    assert_eq!(present(&rig.target, &copy).await["spec"]["size"], 0);
    let error = running.problem("a", rig.upstream(1).cluster()).await;
    assert_eq!(error.kind(), ErrorKind::VersionNotServed);
}

/// Each side prefers, and stores at, a version that the other lacks.
async fn related_objects_travel_at_a_version_that_both_sides_serve(world: World) {
    let rig = Rig::new(world).await;
    let (group, tenant) = (format!("related.{}", rig.world.group()), rig.upstream(0));
    tenant
        .install(widget_crd(&group, "v2", &["v1", "v2"]))
        .await;
    (rig.target.install(widget_crd(&group, "v3", &["v1", "v3"]))).await;
    let (here, there) = (rig.world.namespace(), rig.downstream_namespace(0));
    let path = |version: &str, namespace: &str, name: &str| {
        format!("/apis/{group}/{version}/namespaces/{namespace}/widgets/{name}")
    };
    let related = format!("widgets.{group}");
    let widgets = (rig.widgets())
        .related(Related::down(related.as_str(), "/spec/down"))
        .related(Related::up(related.as_str(), "/spec/up"));
    let running = start(rig.syncer_with(rig.id(), widgets));
    rig.synced(0, "a", json!({"down": "down", "up": "up"}))
        .await;

    let (upstream, downstream) = (
        |name| path("v2", here, name),
        |name| path("v3", &there, name),
    );
    for (from, original, to, copy) in [
        (tenant, upstream("down"), &rig.target, downstream("down")),
        (&rig.target, downstream("up"), tenant, upstream("up")),
    ] {
        create(from, &original, json!({"spec": {"size": 1}})).await;
        until(to, &copy, |it| it["spec"]["size"] == 1).await;
        from.merge(&original, json!({"spec": {"size": 2}})).await;
        until(to, &copy, |it| it["spec"]["size"] == 2).await;
        from.delete(&original).await;
        gone(to, &copy).await;
    }
    eventually("no problems", async || {
        running.problems.list().is_empty().then_some(())
    })
    .await;
}
