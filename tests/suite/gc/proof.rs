//! What proves nothing: neither that an owner is gone, nor that no dependent is unseen.

use crate::gc::fixture::{Running, Stage, collector, dangling, on_all};
use crate::support::{Fault, Request, World, eventually, widget_crd};
use kcp_kube::{
    Client, Source,
    gc::HoldKind::{UnprovenOwner, UnseenDependents},
    testing::{Claim, Crd, ExportSpec, Kcp},
};
use serde_json::json;
use std::time::Duration;

on_all!(
    failed_reads,
    unknown_kind,
    stale_cache,
    unlistable_resource,
    failed_scan,
    crd_that_serves_nothing,
    plural_given_to_another_kind,
);

async fn failed_reads(stage: Stage) {
    let site = &stage.one;
    let faults = [
        ("routing", Fault::status(404), "404"),
        ("forbidden", Fault::status(403), "403"),
        ("broken", Fault::status(500), ""),
        ("cut", Fault::disconnect(), ""),
        ("silent", Fault::hang(), ""),
    ];
    let injected = faults.clone();
    stage.world.tap().inject(move |request| {
        let named = |name| request.path.ends_with(&format!("/widgets/{name}"));
        injected
            .iter()
            .find(|it| named(it.0))
            .map(|it| it.1.clone())
    });
    let mut dependents = Vec::new();
    for (name, _, words) in faults {
        let owner = site.widget(name, &[]).await;
        let owners = [dangling(), owner.reference()];
        dependents.push((site.map(name, &owners).await, words));
        owner.delete("Background").await;
    }
    let client = Client::builder().timeout(Duration::from_secs(3));
    let gc = Running::new(collector(&client.config(stage.world.config()).unwrap()));
    for (dependent, words) in &dependents {
        gc.holds(dependent, UnprovenOwner, words).await;
        dependent.is_untouched().await;
    }
    stage.world.tap().heal();
    for (dependent, _) in &dependents {
        dependent.goes().await;
    }
}

async fn unknown_kind(stage: Stage) {
    // The other workspace goes on serving the kind.
    let site = &stage.one;
    let owner = site.widget("owner", &[]).await;
    let dependent = site.map("dependent", &[owner.reference()]).await;
    site.space.uninstall(&stage.world.widgets()).await;

    let gc = stage.start();
    gc.holds(&dependent, UnprovenOwner, "no such kind").await;
    let crd = widget_crd(&site.group, "v1", &["v1"]);
    site.space.install(crd).await;
    dependent.goes().await;
    let is_held = || gc.holds.list().iter().any(|it| dependent.has_key(it.key()));
    eventually("the hold to end", async || (!is_held()).then_some(())).await;
}

fn is_wildcard_widgets(request: &Request) -> bool {
    request.path.starts_with("/clusters/*/") && request.path.ends_with("/widgets")
}

/// The informer of the owners fails, so the cache lacks a new one and keeps a deleted one.
async fn stale_cache(stage: Stage) {
    let (site, tap) = (&stage.one, stage.world.tap());
    let old = site.widget("old", &[]).await;
    let of_old = site.map("of-old", &[old.reference()]).await;
    let _gc = stage.start();
    site.barrier().await;
    tap.inject(|request| is_wildcard_widgets(request).then_some(Fault::status(403)));
    tap.cut_watches();

    let new = site.widget("new", &[]).await;
    let of_new = site.map("of-new", &[new.reference()]).await;
    old.delete("Background").await;
    of_old.goes().await;
    let was_read = || tap.requests().iter().any(|it| it.path.ends_with(&new.path));
    eventually("a live read", async || was_read().then_some(())).await;
    site.map("marker", &[dangling()]).await.goes().await;
    of_new.is_untouched().await;
    new.delete("Background").await;
    of_new.goes().await;
}

async fn unlistable_resource(stage: Stage) {
    let (site, tap) = (&stage.one, stage.world.tap());
    let widgets = format!("/apis/{}/", site.group);
    tap.inject(move |request| {
        let is_list = request.path.contains(&widgets) && request.path.ends_with("/widgets");
        is_list.then_some(Fault::status(403))
    });
    let (kind, strict) = (site.map("kind", &[]).await, site.map("strict", &[]).await);
    let spared = site.widget("spared", &[kind.reference()]).await;
    let awaited = site.widget("awaited", &[strict.blocking()]).await;
    let seen = site.map("seen", &[strict.blocking()]).await;
    kind.delete("Orphan").await;
    strict.delete("Foreground").await;
    stage.two.space.uninstall(&stage.world.widgets()).await;
    let elsewhere = stage.two.map("elsewhere", &[]).await;
    elsewhere.delete("Orphan").await;

    let gc = stage.start();
    site.map("garbage", &[dangling()]).await.goes().await;
    seen.goes().await;
    elsewhere.goes().await;
    for owner in [&kind, &strict] {
        let hold = (gc.holds(owner, UnseenDependents, &stage.world.widgets())).await;
        assert!(
            hold.resources()
                .contains(&stage.world.widgets().parse().unwrap())
        );
    }
    tap.heal();
    kind.goes().await;
    strict.goes().await;
    assert!(awaited.metadata().await.is_none());
    spared.is_left_with(&[]).await;
}

/// The informers are well, but the workspace's own discovery or list is not.
async fn failed_scan(stage: Stage) {
    let (site, tap, gc) = (&stage.one, stage.world.tap(), stage.start());
    let (cluster, group) = (site.space.cluster(), &site.group);
    for (index, (path, status, words)) in [
        ("/apis".to_owned(), 403, "discover"),
        (format!("/apis/{group}"), 403, group.as_str()),
        (format!("/apis/{group}/v1"), 404, group.as_str()),
        ("/api/v1/secrets".to_owned(), 403, "secrets"),
        ("/api/v1/secrets".to_owned(), 404, "secrets"),
    ]
    .into_iter()
    .enumerate()
    {
        let path = format!("/clusters/{cluster}{path}");
        tap.inject(move |request| (request.path == path).then_some(Fault::status(status)));
        let owner = site.map(&format!("owner{index}"), &[]).await;
        owner.delete("Orphan").await;
        gc.holds(&owner, UnseenDependents, words).await;
        tap.heal();
        owner.goes().await;
    }
}

async fn crd_that_serves_nothing(stage: Stage) {
    let site = &stage.one;
    let owner = site.map("owner", &[]).await;
    let hidden = site.widget("hidden", &[owner.reference()]).await;
    site.space.install(widget_crd(&site.group, "v1", &[])).await;
    owner.delete("Orphan").await;

    let gc = stage.start();
    gc.holds(&owner, UnseenDependents, "not served").await;
    let crd = widget_crd(&site.group, "v1", &["v1"]);
    site.space.install(crd).await;
    owner.goes().await;
    hidden.is_left_with(&[]).await;
}

/// The discovery map still sends the kind to a plural in which the owner is indeed missing.
async fn plural_given_to_another_kind(stage: Stage) {
    let (site, _gc) = (&stage.one, stage.start());
    site.barrier().await;
    site.space.uninstall(&stage.world.widgets()).await;
    let mut usurper = widget_crd(&site.group, "v1", &["v1"]);
    usurper["spec"]["names"] = json!({"plural": "widgets", "singular": "other", "kind": "Other"});
    site.space.install(usurper).await;
    let mut moved = widget_crd(&site.group, "v1", &["v1"]);
    moved["metadata"]["name"] = format!("gizmos.{}", site.group).into();
    moved["spec"]["names"]["plural"] = "gizmos".into();
    site.space.install(moved).await;

    let path = format!(
        "/apis/{}/v1/namespaces/{}/gizmos",
        site.group, site.namespace
    );
    let api_version = format!("{}/v1", site.group);
    let body = json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": "owner"}});
    let owner = crate::gc::fixture::Thing::create(&site.space, &path, body).await;
    let both = [owner.reference(), dangling()];
    let dependent = site.map("dependent", &both).await;
    dependent.is_left_with(&[owner.reference()]).await;
}

async fn held(gc: &Running, name: &str, words: &str) {
    eventually(&format!("a hold on {name} with {words:?}"), async || {
        let mut holds = gc.holds.list().into_iter();
        holds.find(|hold| hold.key().name() == name && hold.reason().contains(words))
    })
    .await;
}

mod a_virtual_workspace_shows_only_a_part {
    use crate::support::{World, scenario};

    scenario!(
        a_virtual_workspace_shows_only_a_part,
        embedded,
        Some(World::empty_embedded().await)
    );
    scenario!(
        a_virtual_workspace_shows_only_a_part,
        kcp,
        World::on_kcp_without_collector().await
    );
}

async fn a_virtual_workspace_shows_only_a_part(world: World) {
    if let Some(kcp) = world.kcp() {
        kcp.set_garbage_collection(false);
    }
    let (provider, team) = &tokio::join!(world.new_workspace(), world.new_workspace());
    let claim = || Claim::new("", "configmaps");
    let spec = ExportSpec::new("widgets").resource(Crd::new("example.io", "widgets", "Widget"));
    let export = provider.export(spec.claim(claim())).await;
    let narrow = claim().selector(json!({"matchLabels": {"shared": "yes"}}));
    team.bind_with(&export, [narrow]).await;
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hidden"}});
    let uid = team.add(map).await["metadata"]["uid"].take();
    let hidden = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "hidden", "uid": uid});
    let gone = json!({"apiVersion": "example.io/v1", "kind": "Widget", "name": "x", "uid": "x"});
    for metadata in [
        json!({"name": "kept", "ownerReferences": [hidden]}),
        json!({"name": "garbage", "ownerReferences": [gone]}),
        json!({"name": "waiting", "finalizers": ["orphan"]}),
    ] {
        let widget = json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": metadata});
        team.add(widget).await;
    }
    team.remove("widgets.example.io", "waiting").await;

    let client = Client::from_config(world.provider_config(provider).await).unwrap();
    let client = client.with_source(Source::endpoint_slice("widgets"));
    let gc = Running::new(collector(&client.unwrap()));
    held(&gc, "kept", "does not show it").await;
    held(&gc, "waiting", "only a part").await;
    let count = async || team.objects("widgets.example.io").await.len();
    eventually("the garbage to go", async || {
        (count().await == 2).then_some(())
    })
    .await;
    assert!(team.object("widgets.example.io", "kept").await.is_some());
}

#[tokio::test]
async fn a_dead_shard_keeps_the_dependents_of_its_owners() {
    let kcp = Kcp::start().await.unwrap();
    let shard = kcp.add_shard("second").await.unwrap();
    let (far, near) = (shard.create_workspace("far"), kcp.create_workspace("near"));
    let (far, near) = (far.unwrap(), near.unwrap());
    let map = |metadata| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let uid = far.create(map(json!({"name": "owner"}))).unwrap()["metadata"]["uid"].take();
    let owners = json!([{
        "cluster": far.cluster(), "apiVersion": "v1", "kind": "ConfigMap",
        "namespace": "default", "name": "owner", "uid": uid,
    }]);
    let annotations = json!({"kcp-kube.io/owners": owners.to_string()});
    let dependent = map(json!({"name": "dependent", "annotations": annotations}));
    near.create(dependent).unwrap();
    let garbage = map(json!({"name": "garbage", "ownerReferences": [dangling()]}));
    near.create(garbage).unwrap();
    far.delete("configmaps", "default/owner").unwrap();
    let goes = async |key| {
        eventually(key, async || near.get("configmaps", key).err()).await;
    };

    let down = kcp.inject(Fault::disconnect().on_shard("second"));
    let client = Client::builder().endpoint_config(shard.config());
    let client = client.timeout(Duration::from_secs(3)).config(kcp.config());
    let client = client.unwrap().with_source(Source::shards()).unwrap();
    let gc = Running::new(collector(&client).allow(far.cluster(), near.cluster()));
    goes("default/garbage").await;
    held(&gc, "dependent", "may exist").await;
    near.get("configmaps", "default/dependent").unwrap();
    down.clear();
    goes("default/dependent").await;
}
