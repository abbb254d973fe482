//! The user's own names on the target.

use crate::support::*;
use crate::sync::{
    provider::*,
    rig::{hashed, start, uid},
};
use kcp_kube::{
    Client, ErrorKind,
    sync::{Related, SyncedResource, Syncer},
    testing::{Crd, Fault, Kcp},
};
use serde_json::{Value, json};
use std::time::Duration;

kcp_scenarios!(
    templates_name_copies_and_a_second_of_one_name_is_refused,
    a_new_template_neither_moves_nor_doubles_a_copy,
);

fn with_secrets(resource: SyncedResource) -> SyncedResource {
    resource
        .related(Related::down("secrets", "/spec/secret"))
        .related(Related::up("secrets", "/status/secret"))
}

async fn templates_name_copies_and_a_second_of_one_name_is_refused(world: World) {
    let provider = Provider::start(world).await;
    let (tenant, named) = (
        &provider.tenants[0],
        widgets().name_template("{namespace}-{name}"),
    );
    let running = start(provider.syncer_of(named).namespace_template("t-{cluster}"));
    for tenant in &provider.tenants {
        let key = format!("t-{}/default-a", tenant.cluster());
        let metadata = provider.at(WIDGETS, &key, Value::is_object).await["metadata"].take();
        let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
        assert_eq!(labels["kcp-kube.io/source-cluster"], tenant.cluster());
        assert_eq!(annotations["kcp-kube.io/source-path"], tenant.path());
        let source = hashed(&format!("id/{}/default/a", tenant.cluster()));
        let digest = hashed(&format!("{}/{key}", &source[4..]));
        assert_eq!(annotations["kcp-kube.io/name-digest"], digest[4..]);
    }

    let (root, key) = (
        provider.target.root(),
        format!("t-{}/x-y-z", tenant.cluster()),
    );
    tenant.create_namespace("x").await;
    tenant.create_namespace("x-y").await;
    let first = tenant.add(widget_in("x", "y-z")).await;
    let is_of = |source: &Value| {
        let source = uid(source).to_owned();
        move |it: &Value| it["metadata"]["annotations"]["kcp-kube.io/source-uid"] == source
    };
    let copy = provider.at(WIDGETS, &key, is_of(&first)).await;
    let second = tenant.add(widget_in("x-y", "z")).await;
    running
        .problem("z", "the templates give both one name")
        .await;
    assert_eq!(tenant.object(WIDGETS, "x-y/z").await, Some(second));
    tenant.remove(WIDGETS, "x-y/z").await;
    released(tenant, "x-y/z").await;

    // An annotation that points at another source is drift, and no reason to delete.
    let drift = json!({"metadata": {"annotations": {"kcp-kube.io/source-name": "b"}}});
    root.patch(WIDGETS, &key, drift).unwrap();
    let is_repaired =
        |it: &Value| it["metadata"]["annotations"]["kcp-kube.io/source-name"] == "y-z";
    assert_eq!(
        uid(&provider.at(WIDGETS, &key, is_repaired).await),
        uid(&copy)
    );

    tenant.remove(WIDGETS, "x/y-z").await;
    released(tenant, "x/y-z").await;
    assert!(root.get(WIDGETS, &key).is_err());
}

async fn a_new_template_neither_moves_nor_doubles_a_copy(world: World) {
    let provider = Provider::start(world).await;
    let (tenant, root) = (&provider.tenants[0], provider.target.root());
    let running = start(provider.syncer());
    let before = provider.applied().await;
    drop(running);

    let renamed = provider.syncer_of(with_secrets(widgets().name_template("w-{name}")));
    let running = start(renamed.namespace_template("{cluster}-{namespace}"));
    let size = |size: u8| json!({"spec": {"size": size}});
    tenant.patch(WIDGETS, "a", size(1)).await;
    (provider.until(WIDGETS, 0, "a", |it| it["spec"]["size"] == 1)).await;
    assert_eq!(uids(&root.list(WIDGETS).unwrap()), uids(&before));
    // A namespace keeps its own, so that its objects can go on naming each other.
    tenant.add(widget("b")).await;
    provider.until(WIDGETS, 0, "w-b", Value::is_object).await;
    tenant.create_namespace("new").await;
    tenant.add(widget_in("new", "c")).await;
    tenant.add(secret("new", "down")).await;
    let at = |name: &str| format!("{}-new/{name}", tenant.cluster());
    let renamed = provider.at(WIDGETS, &at("w-c"), Value::is_object).await;
    let related = provider.at("secrets", &at("down"), Value::is_object).await;
    drop(running);

    // And back to the default, with the copies listed well before their namespaces.
    let late = Fault::delay(Duration::from_secs(2))
        .on_path("/namespaces")
        .on_query("labelSelector");
    let _late = provider.target.inject(late);
    let running = start(provider.syncer());
    tenant.patch(WIDGETS, "new/c", size(2)).await;
    let now = provider
        .at(WIDGETS, &at("w-c"), |it| it["spec"]["size"] == 2)
        .await;
    assert_eq!(uid(&now), uid(&renamed));
    let namespace = format!("{}-new", tenant.cluster());
    root.create(secret(&namespace, "up")).unwrap();
    let status = json!({"status": {"secret": "up"}});
    root.patch_status(WIDGETS, &at("w-c"), status).unwrap();
    eventually("the Secret", async || {
        tenant.object("secrets", "new/up").await
    })
    .await;
    assert_eq!(
        uid(&root.get("secrets", &at("down")).unwrap()),
        uid(&related)
    );
    assert_eq!(root.list(WIDGETS).unwrap().len(), 4);
    assert!(running.problems.list().is_empty(), "{:?}", running.problems);

    root.delete(WIDGETS, &provider.key(0, "w-b")).unwrap();
    provider.until(WIDGETS, 0, "b", Value::is_object).await;
    tenant.remove(WIDGETS, "new/c").await;
    released(tenant, "new/c").await;
    assert!(root.get(WIDGETS, &at("w-c")).is_err());
    provider.at("secrets", &at("down"), Value::is_null).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cache_that_trails_another_template_doubles_and_leaks_nothing() {
    let provider = Provider::start(World::empty_embedded().await).await;
    let (tenant, root) = (&provider.tenants[0], provider.target.root());
    let tap = Tap::new(root.config());
    let (source, target) = (
        consumers(&provider.config, "widgets"),
        Client::from_config(tap.config()).unwrap(),
    );
    // It hears nothing of the target, and may not write until the other has finished.
    let trailing = start(Syncer::new("id", &source, &target).resource(widgets()));
    provider.applied().await;
    tap.silence_watches();
    tap.inject(|_| Some(Fault::status(503)));
    let other = start(provider.syncer_of(widgets().name_template("w-{name}")));
    for name in ["kept", "deleted"] {
        tenant.add(widget(name)).await;
        (provider.until(WIDGETS, 0, &format!("w-{name}"), Value::is_object)).await;
        trailing.problem(name, "503").await;
    }
    drop(other);
    tenant
        .patch(WIDGETS, "kept", json!({"spec": {"size": 1}}))
        .await;
    tenant.remove(WIDGETS, "deleted").await;
    tap.inject(|request| request.is_watch().then(|| Fault::status(503)));

    (provider.until(WIDGETS, 0, "w-kept", |it| it["spec"]["size"] == 1)).await;
    released(tenant, "deleted").await;
    assert_eq!(root.list(WIDGETS).unwrap().len(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn all_tenants_can_share_a_namespace_that_exists() {
    let provider = Provider::start(World::empty_embedded().await).await;
    let root = provider.target.root();
    let namespace = root.create_namespace("tenants").unwrap();
    let syncer = provider.syncer_of(widgets().name_template("{name}-{hash}"));
    let running = start(syncer.namespace_template("tenants"));
    for tenant in &provider.tenants {
        let hash = hashed(&format!("id/{}/default/a", tenant.cluster()));
        let key = format!("tenants/a-{}", &hash[4..]);
        provider.at(WIDGETS, &key, Value::is_object).await;
    }
    let long = "n".repeat(250);
    provider.tenants[0].add(widget(&long)).await;
    running.problem(&long, "longer than 253").await;
    assert_eq!(root.get("namespaces", "tenants").unwrap(), namespace);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_template_that_lets_tenants_collide_is_refused() {
    let (kcp, target) = (Kcp::start().await.unwrap(), Kcp::start().await.unwrap());
    let syncer = |resource| {
        let target = Client::from_config(target.root().config()).unwrap();
        Syncer::new("id", &kcp.client().unwrap(), &target).resource(resource)
    };
    let named = |template| widgets().name_template(template);
    for (namespace, resource, why) in [
        ("{namespace}", named("{hash}"), "add {cluster} or {hash}"),
        ("shared", widgets(), "tenants would collide"),
        (
            "shared",
            named("{namespace}-{name}"),
            "tenants would collide",
        ),
        ("{cluster}", with_secrets(widgets()), "has related objects"),
        ("{cluster}-{name}", widgets(), "a placeholder other than"),
        ("{hash}", named("{{ .Name }}"), "a placeholder other than"),
        ("{cluster}.a", widgets(), "has '.'"),
        ("{hash}", named("../{name}"), "has '/'"),
        ("", widgets(), "must begin and end"),
    ] {
        let error = syncer(resource).namespace_template(namespace).run().await;
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(why), "{error}");
    }

    // Only the target can tell that there is no namespace to keep tenants apart.
    let crd = Crd::new("example.io", "widgets", "Widget");
    kcp.root().install(&crd).unwrap();
    kcp.root().create(widget("a")).unwrap();
    target.root().install(crd.cluster_scoped()).unwrap();
    let running = start(syncer(named("{name}")));
    running.problem("a", "cluster-scoped on the target").await;
    assert_eq!(target.root().list(WIDGETS).unwrap(), [Value::Null; 0]);
}
