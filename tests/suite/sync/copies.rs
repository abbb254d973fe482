//! The life of a copy, and the stored format.

use crate::support::*;
use crate::sync::rig::*;
use kcp_kube::{
    Client, Source,
    sync::{SyncedResource, Syncer},
};
use serde_json::{Value, json};

scenarios!(
    namesakes_go_down_and_status_comes_up,
    the_stored_format_holds_and_tenants_cannot_forge_it,
    drift_is_repaired,
    emptied_maps_stay_maps,
    the_finalizer_spans_the_life_of_the_copy,
    scopes_and_long_names_do_not_collide,
    what_the_target_normalises_is_not_drift,
);

async fn namesakes_go_down_and_status_comes_up(world: World) {
    let rig = Rig::new(world).await;
    let (running, source) = (start(rig.syncer()), rig.source("a"));
    for index in 0..2 {
        let spec = json!({"size": index, "color": "red", "big": i64::MAX});
        assert_eq!(rig.synced(index, "a", spec.clone()).await["spec"], spec);
    }
    let (copy, status) = (rig.copy(0, "a"), format!("{}/status", rig.copy(0, "a")));
    rig.upstream(0)
        .merge(&source, json!({"spec": {"size": 7, "color": null}}))
        .await;
    until(&rig.target, &copy, |it| {
        it["spec"] == json!({"size": 7, "big": i64::MAX})
    })
    .await;

    let seen = json!({"kcp-kube.io/source-uid": "x", "other": "y"});
    rig.target
        .merge(&status, json!({"status": {"phase": "Ready", "seen": seen}}))
        .await;
    let clean = json!({"phase": "Ready", "seen": {"other": "y"}});
    until(rig.upstream(0), &source, |it| it["status"] == clean).await;
    rig.target
        .merge(&status, json!({"status": {"seen": null}}))
        .await;
    until(rig.upstream(0), &source, |it| {
        it["status"] == json!({"phase": "Ready"})
    })
    .await;
    rig.upstream(0)
        .merge(
            &format!("{source}/status"),
            json!({"status": {"phase": "Forged"}}),
        )
        .await;
    until(rig.upstream(0), &source, |it| {
        it["status"]["phase"] == "Ready"
    })
    .await;
    assert!(present(rig.upstream(1), &source).await["status"].is_null());

    let _running = rig
        .restart_quietly(running, rig.syncer(), &[&copy, &rig.copy(1, "a")])
        .await;
    rig.upstream(0).delete(&source).await;
    gone(rig.upstream(0), &source).await;
    assert_eq!(rig.target.get(&copy).await, None);
    assert_eq!(rig.copies().await.len(), 1);
}

async fn the_stored_format_holds_and_tenants_cannot_forge_it(world: World) {
    assert_eq!(
        hashed("id/root/default"),
        "kcp-c9b568770c9af704fbfd5450b0a28821"
    );
    let rig = Rig::new(world).await;
    let (_running, id) = (start(rig.syncer()), rig.id());
    let forged = json!({"kcp-kube.io/syncer": "x", "kcp-kube.io/source-name": "b", "a.kcp-kube.io/c": "d", "mine": "yes"});
    let mut annotations = forged.clone();
    annotations["kubectl.kubernetes.io/last-applied-configuration"] = "{}".into();
    let owner = create(rig.upstream(0), &rig.secret(0, "owner").0, json!({})).await;
    let source = json!({
        "metadata": {
            "labels": forged, "annotations": annotations, "finalizers": ["example.io/mine"],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": uid(&owner)}],
        },
        "spec": {"template": {"labels": forged}},
    });
    let before = create(rig.upstream(0), &rig.source("a"), source).await;
    rig.applied(&rig.copy(0, "a")).await;
    rig.settle().await;

    let copy = present(&rig.target, &rig.copy(0, "a")).await;
    let (metadata, cluster) = (&copy["metadata"], rig.upstream(0).cluster());
    let mut annotations = metadata["annotations"].clone();
    annotations
        .as_object_mut()
        .unwrap()
        .remove("kcp.io/cluster")
        .inspect(|it| assert_eq!(*it, "root"));
    let endpoint = rig.world.config().cluster_url.to_string();
    let home = "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster";
    let home = rig.upstream(0).get(home).await.unwrap_or_default();
    let marks = |digest: Option<&str>| {
        let mut marks = json!({
            "kcp-kube.io/source-cluster": cluster, "kcp-kube.io/source-namespace": rig.world.namespace(),
            "kcp-kube.io/source-name": "a", "kcp-kube.io/source-uid": uid(&before), "mine": "yes",
            "kcp-kube.io/format": "2", "kcp-kube.io/source-endpoint": endpoint.trim_end_matches('/'),
        });
        // Only a kcp has paths.
        if rig.world.kcp().is_some() || rig.world.real_kcp().is_some() {
            marks["kcp-kube.io/source-path"] =
                text(&home["metadata"]["annotations"]["kcp.io/path"]).into();
        }
        digest.inspect(|digest| marks["kcp-kube.io/digest"] = (*digest).into());
        marks
    };
    let labels =
        json!({"kcp-kube.io/syncer": id, "kcp-kube.io/source-cluster": cluster, "mine": "yes"});
    let mut body = json!({
        "apiVersion": copy["apiVersion"], "kind": "Widget", "spec": {"template": {"labels": {"mine": "yes"}}},
        "metadata": {"name": "a", "namespace": rig.downstream_namespace(0), "labels": labels, "annotations": marks(None)},
    });
    body.sort_all_objects();
    assert_eq!(annotations, marks(Some(&hashed(&body.to_string())[4..])));
    assert_eq!(
        (&metadata["labels"], &copy["spec"]),
        (&labels, &body["spec"])
    );
    assert!(metadata["finalizers"].is_null() && metadata["ownerReferences"].is_null());
    let managers = elements(&metadata["managedFields"]).iter();
    let managers: Vec<_> = managers
        .map(|it| (text(&it["manager"]), text(&it["operation"])))
        .collect();
    assert_eq!(managers, [(&*format!("kcp-kube-sync-{id}"), "Apply")]);

    let namespace = present(
        &rig.target,
        &format!("/api/v1/namespaces/{}", rig.downstream_namespace(0)),
    )
    .await;
    assert_eq!(namespace["metadata"]["labels"]["kcp-kube.io/syncer"], id);
    for key in ["kcp-kube.io/source-cluster", "kcp-kube.io/source-namespace"] {
        assert_eq!(namespace["metadata"]["annotations"][key], annotations[key]);
    }
    let after = present(rig.upstream(0), &rig.source("a")).await;
    let finalizers = json!(["example.io/mine", format!("kcp-kube.io/sync-{id}")]);
    assert_eq!(after["metadata"]["finalizers"], finalizers);
    for field in ["labels", "annotations"] {
        assert_eq!(after["metadata"][field], before["metadata"][field]);
    }
}

async fn drift_is_repaired(world: World) {
    let rig = Rig::new(world).await;
    let (running, path) = (start(rig.syncer()), rig.copy(0, "a"));
    let spec = json!({"size": 1, "list": [{"a": 1}, {"b": 2}], "map": {"on": false}, "empty": {}});
    let first = rig.synced(0, "a", spec.clone()).await;
    let marks = |it: &Value| {
        [
            it["metadata"]["labels"].clone(),
            it["metadata"]["annotations"].clone(),
        ]
    };
    for drift in [
        json!({"spec": {"size": 2}}),
        json!({"spec": {"size": null}}),
        json!({"spec": {"map": {"on": null}}}),
        json!({"spec": {"empty": null}}),
        json!({"spec": {"list": [{"a": 1}, {"b": 3}]}}),
        json!({"spec": {"list": [{"a": 1}, {"b": 2}, {"c": 3}]}}),
        json!({"spec": null}),
        json!({"metadata": {"annotations": {"kcp-kube.io/source-name": "b"}}}),
        json!({"metadata": {"labels": null, "annotations": null}}),
    ] {
        rig.target.merge(&path, drift).await;
        let repaired = until(&rig.target, &path, |it| {
            it["spec"] == spec && marks(it) == marks(&first)
        });
        assert_eq!(uid(&repaired.await), uid(&first));
    }

    rig.settle().await;
    rig.target
        .merge(&path, json!({"spec": {"added": "downstream"}}))
        .await;
    let _running = rig.restart_quietly(running, rig.syncer(), &[&path]).await;
    rig.upstream(0)
        .merge(&rig.source("a"), json!({"spec": {"size": 5}}))
        .await;
    let copy = until(&rig.target, &path, |it| it["spec"]["size"] == 5).await;
    assert_eq!(copy["spec"]["added"], "downstream");

    rig.target.delete(&path).await;
    until(&rig.target, &path, |it| {
        uid(it) != uid(&first) && it["spec"]["size"] == 5
    })
    .await;
}

async fn the_finalizer_spans_the_life_of_the_copy(world: World) {
    let rig = Rig::new(world).await;
    let (source, copy) = (rig.source("a"), rig.copy(0, "a"));
    rig.world
        .tap()
        .inject(|it| (it.method == "PATCH").then_some(Fault::status(403)));
    let running = start(rig.syncer());
    create(rig.upstream(0), &source, json!({"spec": {}})).await;
    running.problem("a", "edit the metadata").await;
    assert_eq!(rig.target.get(&copy).await, None);
    rig.world.tap().heal();
    present(&rig.target, &copy).await;

    rig.target
        .merge(
            &copy,
            json!({"metadata": {"finalizers": ["example.io/downstream"]}}),
        )
        .await;
    rig.upstream(0).delete(&source).await;
    until(&rig.target, &copy, |it| {
        it["metadata"]["deletionTimestamp"].is_string()
    })
    .await;
    rig.target
        .merge(
            &format!("{copy}/status"),
            json!({"status": {"phase": "Ending"}}),
        )
        .await;
    until(rig.upstream(0), &source, |it| {
        it["status"]["phase"] == "Ending"
    })
    .await;

    // A target that does not answer for the copy has not said that it is gone.
    let path = copy.clone();
    rig.tap
        .inject(move |it| it.path.ends_with(&path).then_some(Fault::status(404)));
    rig.target
        .merge(&copy, json!({"metadata": {"finalizers": null}}))
        .await;
    running.problem("a", "on the target").await;
    assert!(rig.upstream(0).get(&source).await.is_some());
    rig.tap.heal();
    gone(rig.upstream(0), &source).await;
}

async fn scopes_and_long_names_do_not_collide(world: World) {
    let rig = Rig::empty(world).await;
    let namespaced = crd(rig.world.group(), "v1");
    let mut cluster_scoped = namespaced.clone();
    cluster_scoped["spec"]["scope"] = "Cluster".into();
    rig.upstream(0).install(&namespaced).await;
    rig.upstream(1).install(&cluster_scoped).await;
    let long = [
        "a".repeat(63),
        "b".repeat(63),
        "c".repeat(63),
        "d".repeat(61),
    ]
    .join(".");
    let namespace = rig.world.namespace();
    let sources = [
        (0, Some(namespace), "a"),
        (0, Some("default"), "a"),
        (0, Some(namespace), &long),
        (1, None, "a"),
        (1, None, &long),
    ];
    for (at, (index, namespace, name)) in sources.into_iter().enumerate() {
        create(
            rig.upstream(index),
            &rig.path("v1", namespace, name),
            json!({"spec": {"at": at}}),
        )
        .await;
    }
    let ids = [rig.id().to_owned(), format!("{:x<58}", rig.id())];
    // A kcp shard's wildcard shows only one of the two scopes, so each workspace is watched alone.
    let start_all = || {
        let syncer = |id, index| from_workspace(&rig, id, index, rig.widgets());
        ids.each_ref()
            .map(|id| [0, 1].map(|index| start(syncer(id, index))))
    };
    for definition in [namespaced, cluster_scoped] {
        rig.target.install(&definition).await;
        let running = start_all();
        for id in &ids {
            for (at, (index, namespace, name)) in sources.into_iter().enumerate() {
                let parts = format!(
                    "{id}/{}/{}",
                    rig.upstream(index).cluster(),
                    namespace.unwrap_or("")
                );
                let path = match definition["spec"]["scope"] == "Cluster" {
                    true => rig.path("v1", None, &hashed(&format!("{parts}/{name}"))),
                    false => rig.path("v1", Some(&hashed(&parts)), name),
                };
                assert_eq!(present(&rig.target, &path).await["spec"]["at"], at);
            }
        }
        rig.settle().await;
        assert_eq!(rig.copies().await.len(), 10);
        drop(running);
        rig.target.uninstall(&rig.world.widgets()).await;
    }

    // Without its CRD the target has no copies, and must not hold the sources.
    let _running = start_all();
    rig.upstream(0).delete(&rig.source("a")).await;
    gone(rig.upstream(0), &rig.source("a")).await;
}

fn from_first_workspace(rig: &Rig, resource: SyncedResource) -> Syncer {
    from_workspace(rig, rig.id(), 0, resource)
}

fn from_workspace(rig: &Rig, id: &str, index: usize, resource: SyncedResource) -> Syncer {
    let client = |config| Client::from_config(config).unwrap();
    let source =
        client(rig.world.config()).with_source(Source::workspace(rig.upstream(index).cluster()));
    Syncer::new(id, &source.unwrap(), &client(rig.tap.config())).resource(resource)
}

async fn emptied_maps_stay_maps(world: World) {
    let rig = Rig::new(world).await;
    let _running = start(rig.syncer());
    for (name, patch, spec) in [
        (
            "inner",
            json!({"map": {"a": null}, "list": []}),
            json!({"map": {}, "list": []}),
        ),
        ("outer", json!({"map": null, "list": null}), json!({})),
    ] {
        rig.synced(0, name, json!({"map": {"a": 1}, "list": [1]}))
            .await;
        rig.upstream(0)
            .merge(&rig.source(name), json!({"spec": patch}))
            .await;
        until(&rig.target, &rig.copy(0, name), |it| it["spec"] == spec).await;
    }
}

/// Only a real server has normal forms, defaults and merged lists; the embedded one must agree.
async fn what_the_target_normalises_is_not_drift(world: World) {
    let rig = Rig::empty(world).await;
    let (name, namespace) = ("odd:name_é", rig.world.namespace());
    let roles = |namespace: &str| {
        format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/roles")
    };
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}});
    rig.upstream(0).create(&roles(namespace), role).await;
    let syncer = || {
        // A real server drops the empty list.
        let resource = SyncedResource::new("roles.rbac.authorization.k8s.io").transform(|role, _| {
            role["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": []}]);
            Ok(())
        });
        from_first_workspace(&rig, resource)
    };
    let (running, path) = (
        start(syncer()),
        format!("{}/odd%3Aname_%C3%A9", roles(&rig.downstream_namespace(0))),
    );
    rig.applied("name_%C3%A9").await;
    let copy = present(&rig.target, &path).await;
    assert_eq!(
        copy["metadata"]["annotations"]["kcp-kube.io/source-name"],
        name
    );
    let _running = rig
        .restart_quietly(running, syncer(), &["name_%C3%A9"])
        .await;
    rig.target
        .merge(
            &path,
            json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]}]}),
        )
        .await;
    until(&rig.target, &path, |it| it["rules"] == copy["rules"]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn items_that_others_add_to_a_merged_list_stay() {
    let Some(world) = World::real().await else {
        return;
    };
    let rig = Rig::empty(world).await;
    let path = |namespace: &str| format!("/apis/apps/v1/namespaces/{namespace}/deployments/a");
    let (source, copy) = (
        path(rig.world.namespace()),
        path(&rig.downstream_namespace(0)),
    );
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "main", "image": "one"}]}});
    create(
        rig.upstream(0),
        &source,
        json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}),
    )
    .await;
    let syncer = || from_first_workspace(&rig, SyncedResource::new("deployments.apps"));
    let running = start(syncer());
    rig.applied(&copy).await;
    rig.settle().await;

    let set = async |name: &str| {
        let patch = json!({"spec": {"template": {"spec": {"containers": [{"name": name, "image": "two"}]}}}});
        rig.target
            .raw(
                "PATCH",
                &copy,
                "application/strategic-merge-patch+json",
                patch,
            )
            .await
            .ok();
    };
    set("sidecar").await;
    let _running = rig.restart_quietly(running, syncer(), &[&copy]).await;
    set("main").await;
    until(&rig.target, &copy, |it| {
        let containers = elements(&it["spec"]["template"]["spec"]["containers"]);
        containers.len() == 2
            && containers
                .iter()
                .any(|container| container["image"] == "one")
    })
    .await;
}
