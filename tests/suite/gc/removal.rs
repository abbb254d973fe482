//! An owner's whole workspace, CRD or binding goes. The dependents are on another shard.

use crate::gc::{
    across::{annotated, entry},
    fixture::{
        Kind, PIN, Running, Site, Stage, Thing, collector, dangling, on_all, on_real_servers,
    },
};
use crate::support::{JSON, World, eventually, eventually_ok, kcp_scenarios, only, widget_crd};
use kcp_kube::{
    Client, Source,
    gc::HoldKind::UnprovenOwner,
    testing::{Crd, ExportSpec},
};
use serde_json::json;

kcp_scenarios!(
    the_owners_workspace_is_deleted,
    the_owners_crd_is_deleted,
    the_owners_api_is_unbound,
);
on_all!(a_deleted_crd_frees_dependents_next_to_it);
// The embedded server deletes them.
on_real_servers!(a_crd_goes_and_leaves_its_objects_in_storage);

/// The owners' site and the dependents'.
async fn sites(world: &World) -> (Site, Site) {
    let site = async |shard| {
        let space = world.new_workspace_on(shard).await;
        Site::new(&space, world.group(), "v1", world.namespace()).await
    };
    tokio::join!(site(1), site(0))
}

async fn start(world: &World, far: &Site, near: &Site) -> Running {
    let client = Client::builder().endpoint_config(world.shard_config(1).await);
    let client = client.config(world.shard_config(0).await).unwrap();
    let client = client.with_source(Source::shards()).unwrap();
    let client = client.with_cluster_filter(only([&far.space, &near.space]));
    let gc = Running::new(collector(&client).allow(far.space.cluster(), near.space.cluster()));
    let marker = far.map("marker", &[]).await;
    let of_marker = annotated(near, "of-marker", json!([entry(&marker)])).await;
    marker.delete("Background").await;
    of_marker.goes().await;
    gc
}

async fn dependents(far: &Site, near: &Site, kind: Kind, count: usize) -> Vec<(Thing, Thing)> {
    let mut pairs = Vec::new();
    for index in 0..count {
        let name = format!("{kind:?}{index}").to_lowercase();
        let owner = far.make(kind, &name, json!({})).await;
        pairs.push((annotated(near, &name, json!([entry(&owner)])).await, owner));
    }
    pairs
}

async fn the_owners_workspace_is_deleted(world: World) {
    let (far, near) = &sites(&world).await;
    // With this the owners' shard goes on serving widgets, and showing those that kcp leaves behind.
    let neighbour = world.new_workspace_on(1).await;
    neighbour
        .install(widget_crd(&far.group, "v1", &["v1"]))
        .await;
    let left_behind = far
        .widget(
            "left-behind",
            &[far.map("its-owner", &[]).await.reference()],
        )
        .await;
    let mut pairs = dependents(far, near, Kind::ConfigMap, 3).await;
    pairs.extend(dependents(far, near, Kind::Widget, 3).await);
    // This keeps the workspace at the stage in which kcp empties it.
    let pin = (far.make(Kind::Secret, "pin", json!({"finalizers": [PIN]}))).await;
    let gc = start(&world, far, near).await;

    let name = far.space.path().strip_prefix("root:").unwrap();
    let path = format!("/apis/tenancy.kcp.io/v1alpha1/workspaces/{name}");
    world.root().delete(&path).await;
    for (dependent, owner) in &pairs {
        eventually_ok(async || {
            dependent.exists().await;
            if gc.holds.list().iter().any(|it| dependent.has_key(it.key())) {
                return Ok(());
            }
            let status = owner.space.read(&owner.path, JSON).await.status;
            Err(format!("a hold; its owner {} gives {status}", owner.path))
        })
        .await;
        gc.holds(dependent, UnprovenOwner, "is being deleted").await;
    }
    pin.unpin().await;
    eventually("the workspace to go", async || {
        world.root().get(&path).await.is_none().then_some(())
    })
    .await;
    for (dependent, _) in &pairs {
        eventually("another reason", async || {
            let mut holds = gc.holds.list().into_iter();
            holds.find(|it| dependent.has_key(it.key()) && !it.reason().contains("being deleted"))
        })
        .await;
        dependent.is_untouched().await;
    }
    eventually("no hold in the deleted workspace", async || {
        (!gc.holds
            .list()
            .iter()
            .any(|it| left_behind.has_key(it.key())))
        .then_some(())
    })
    .await;
}

async fn the_owners_crd_is_deleted(world: World) {
    let (far, near) = &sites(&world).await;
    let pairs = dependents(far, near, Kind::Widget, 56).await;
    let living = far.map("living", &[]).await;
    let mut misspelt = entry(&living);
    (misspelt["apiVersion"], misspelt["kind"]) = (json!("example.io/v1"), json!("Misspelt"));
    let misspelt = annotated(near, "misspelt", json!([misspelt])).await;
    let gc = start(&world, far, near).await;
    far.space.uninstall(&world.widgets()).await;
    for (dependent, _) in &pairs {
        dependent.goes().await;
    }
    gc.holds(&misspelt, UnprovenOwner, "no such kind").await;

    // It need not have seen them go. But a CRD that serves nothing may still have objects.
    drop(gc);
    far.space
        .install(widget_crd(&far.group, "v1", &["v1"]))
        .await;
    let (dependent, owner) = &dependents(far, near, Kind::Widget, 1).await[0];
    let mut uncached = entry(owner);
    (uncached["name"], uncached["uid"]) = (json!("uncached"), json!("uncached"));
    let of_uncached = annotated(near, "of-uncached", json!([uncached])).await;
    far.space.install(widget_crd(&far.group, "v1", &[])).await;
    let gc = start(&world, far, near).await;
    gc.holds(dependent, UnprovenOwner, "may exist").await;
    gc.holds(&of_uncached, UnprovenOwner, "is not served").await;
    far.space
        .install(widget_crd(&far.group, "v1", &["v1"]))
        .await;
    drop(gc);
    far.space.uninstall(&world.widgets()).await;
    let _gc = start(&world, far, near).await;
    dependent.goes().await;
}

async fn the_owners_api_is_unbound(world: World) {
    let (far, near) = &sites(&world).await;
    let group = format!("bound.{}", world.group());
    let spec = ExportSpec::new("gadgets").resource(Crd::new(&group, "gadgets", "Gadget"));
    let export = near.space.export(spec).await;
    far.space.bind(&export).await;
    let path = format!("/apis/{group}/v1/namespaces/{}/gadgets", far.namespace);
    let api_version = format!("{group}/v1");
    let body = json!({"apiVersion": api_version, "kind": "Gadget", "metadata": {"name": "g"}});
    let owner = Thing::create(&far.space, &path, body).await;
    let dependent = annotated(near, "dependent", json!([entry(&owner)])).await;
    far.space.unbind(&export).await;
    let _gc = start(&world, far, near).await;
    dependent.goes().await;
}

async fn a_deleted_crd_frees_dependents_next_to_it(stage: Stage) {
    let (site, tap) = (&stage.one, stage.world.tap());
    let owner = site.widget("owner", &[]).await;
    let dependent = site.map("dependent", &[owner.reference()]).await;
    let gc = stage.start();
    site.barrier().await;
    // The CRD is gone before the collector gets to read the owner.
    tap.inject(|it| {
        let is_read = it.path.contains("/namespaces/") && it.path.contains("/widgets");
        let is_list = !it.path.contains('*') && it.path.ends_with("/widgets");
        (is_read || is_list).then_some(crate::support::Fault::status(403))
    });
    site.space.uninstall(&stage.world.widgets()).await;
    eventually("a verdict", async || {
        let is_held = gc.holds.list().iter().any(|it| dependent.has_key(it.key()));
        (is_held || dependent.metadata().await.is_none()).then_some(())
    })
    .await;
    tap.heal();
    dependent.goes().await;
}

/// A deletecollection skips the CRD's finalizer, and that is how kcp empties a workspace.
async fn a_crd_goes_and_leaves_its_objects_in_storage(stage: Stage) {
    let site = &stage.one;
    let neighbour = match stage.world.real_kcp() {
        Some(_) => stage.world.new_workspace().await,
        None => stage.two.space.clone(),
    };
    let crd = widget_crd(&site.group, "v2", &["v2"]);
    neighbour.install(crd).await;
    let (owner, map) = (site.widget("owner", &[]).await, site.map("map", &[]).await);
    let dependent = site.map("dependent", &[owner.reference()]).await;
    let garbage = site.widget("garbage", &[map.reference()]).await;
    let gc = stage.start();
    site.barrier().await;

    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let ours = format!(
        "{crds}?fieldSelector=metadata.name%3D{}",
        stage.world.widgets()
    );
    site.space.raw("DELETE", &ours, JSON, "").await.ok();
    gc.holds(&dependent, UnprovenOwner, "no such kind").await;
    map.delete("Background").await;
    site.map("marker", &[dangling()]).await.goes().await;
    let is_held = |thing: &Thing| gc.holds.list().iter().any(|it| thing.has_key(it.key()));
    eventually("rest", async || (!is_held(&garbage)).then_some(())).await;

    (site.space.install(widget_crd(&site.group, "v1", &["v1"]))).await;
    garbage.goes().await;
    eventually("the hold to end", async || {
        (!is_held(&dependent)).then_some(())
    })
    .await;
    owner.is_untouched().await;
    dependent.is_untouched().await;
}
