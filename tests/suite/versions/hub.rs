//! One reconciler's type for two versions: it loses no field, or refuses and says why.

use crate::support::{Space, World, kcp_scenarios, only};
use crate::versions::fixture::{Tenant, assert_says, provider, publish, schema, v1, v2};
use crate::versions::types::{HUB_GROUP, V2, V2Spec, grow};
use kcp_kube::testing::{Crd, ExportSpec};
use kcp_kube::versions::HubClient;
use kcp_kube::{Client, ErrorKind, Object, Source};
use serde_json::json;

kcp_scenarios!(
    a_workspace_at_v1_is_read_watched_and_written_as_the_hub,
    an_old_object_is_converted_where_its_stored_version_is_known,
    a_provider_has_the_hub_only_where_v2_keeps_v1s_fields,
);

/// No type knows `extra`, and only that of v2 knows `shape`.
const V1_FIELDS: [&str; 3] = ["size", "extra", "shape"];

fn with_extras(crd: Crd) -> Crd {
    crd.schema("v1", schema(&V1_FIELDS))
}

async fn fill(space: &Space) -> Tenant {
    let tenant = Tenant::new(space, HUB_GROUP);
    for name in ["a", "b"] {
        tenant
            .apply("v1", name, json!({"size": 3, "extra": 7, "shape": 1}))
            .await
            .ok();
    }
    tenant
}

async fn at_v1(world: &World) -> Tenant {
    let space = world.new_workspace().await;
    space.install(with_extras(v1(HUB_GROUP)).to_json()).await;
    fill(&space).await
}

fn single(space: &Space) -> Client {
    let client = Client::from_config(space.config()).unwrap();
    client.with_source(Source::single()).unwrap()
}

/// The widget `name`, as a metadata informer shows it.
pub(crate) async fn observe(client: &Client, name: &str) -> (HubClient<V2>, Object) {
    let informer = client
        .informer(format!("widgets.{HUB_GROUP}"))
        .name(name)
        .start()
        .unwrap();
    informer.synced().await.unwrap();
    (
        HubClient::new(client).unwrap(),
        informer.store().list().remove(0),
    )
}

pub(crate) async fn replicas(hub: &HubClient<V2>, object: &Object) -> Option<i64> {
    hub.get(object)
        .await
        .unwrap()
        .found()
        .unwrap()
        .spec
        .replicas
}

async fn watched(hub: &HubClient<V2>) -> Vec<Option<i64>> {
    let informer = hub.informer().await.unwrap().start().unwrap();
    informer.synced().await.unwrap();
    let mut replicas = Vec::from_iter(informer.store().list().iter().map(|it| it.spec.replicas));
    replicas.sort();
    replicas
}

async fn a_workspace_at_v1_is_read_watched_and_written_as_the_hub(world: World) {
    let tenant = at_v1(&world).await;
    let (hub, seen) = observe(&single(&tenant.space), "a").await;
    assert_eq!(replicas(&hub, &seen).await, Some(3));
    let adopt = |widget: &mut V2| {
        widget.metadata.finalizers = Some(vec!["example.io/hub".to_owned()]);
        grow(widget)
    };
    hub.update(&seen, adopt).await.unwrap();
    let report = |widget: &mut V2| {
        widget.status = Some(V2Spec {
            replicas: Some(1),
            colour: None,
            shape: None,
        });
        Ok(())
    };
    hub.update_status(&seen, report).await.unwrap();
    assert_eq!(watched(&hub).await, [Some(3), Some(4)]);

    let paint = hub.update(&seen, |widget| {
        widget.spec.colour = Some(1);
        Ok(())
    });
    assert_says(paint.await.unwrap_err(), "cannot hold spec.colour");
    let a = tenant.get("v1", "a").await;
    assert_eq!(
        json!([a["spec"], a["status"], a["metadata"]["finalizers"]]),
        json!([{"size": 4, "extra": 7, "shape": 1}, {"size": 1}, ["example.io/hub"]])
    );
    tenant
        .merge("v1", "a", json!({"metadata": {"finalizers": null}}))
        .await;
    tenant.space.delete(&tenant.at("v1", "a")).await;
    assert!(hub.get(&seen).await.unwrap().is_gone());
}

async fn an_old_object_is_converted_where_its_stored_version_is_known(world: World) {
    let tenant = at_v1(&world).await;
    tenant.forge("b", "v2").await;
    let switch = async |fields| tenant.install(with_extras(v2(HUB_GROUP, fields))).await;
    let shard = Client::from_config(world.config()).unwrap();
    let shard = shard.with_cluster_filter(only([&tenant.space]));
    switch(&["replicas", "shape"]).await;
    let (hub, seen) = observe(&shard, "a").await;
    assert_eq!(replicas(&hub, &seen).await, Some(3));
    assert_says(
        hub.update(&seen, grow).await.unwrap_err(),
        "do not carry over spec.extra",
    );

    switch(&["replicas", "shape", "extra"]).await;
    for (hub, unknown) in [
        observe(&single(&tenant.space), "a").await,
        observe(&shard, "b").await,
    ] {
        assert_says(hub.get(&unknown).await.unwrap_err(), "whose spec.size");
        assert_eq!(
            hub.update(&unknown, grow).await.unwrap_err().kind(),
            ErrorKind::Rejected
        );
        assert_eq!(
            hub.informer().await.err().unwrap().kind(),
            ErrorKind::Rejected
        );
    }
    // The second call comes before the informer has told of the first.
    for _ in 0..2 {
        hub.update(&seen, grow).await.unwrap();
    }
    assert_eq!(replicas(&hub, &seen).await, Some(5));
    assert_eq!(
        tenant.get("v2", "a").await["spec"],
        json!({"replicas": 5, "extra": 7, "shape": 1})
    );

    // What v2 has a place for stays, for those who still read v1.
    tenant
        .install(with_extras(v2(HUB_GROUP, &["replicas", "shape", "extra", "size"])).storage("v1"))
        .await;
    tenant.apply("v1", "c", json!({"size": 3})).await.ok();
    switch(&["replicas", "shape", "extra", "size"]).await;
    hub.update(&observe(&shard, "c").await.1, grow)
        .await
        .unwrap();
    assert_eq!(
        tenant.get("v2", "c").await["spec"],
        json!({"replicas": 4, "size": 3})
    );
}

async fn a_provider_has_the_hub_only_where_v2_keeps_v1s_fields(world: World) {
    let spec = ExportSpec::new("widgets").resource(with_extras(v1(HUB_GROUP)));
    let export = world.new_workspace().await.export(spec).await;
    let space = world.new_workspace_on(1).await;
    space.bind(&export).await;
    let (tenant, client) = (fill(&space).await, provider(&world, &export).await);
    let (hub, seen) = observe(&client, "a").await;
    hub.update(&seen, grow).await.unwrap();
    assert_eq!(watched(&hub).await, [Some(3), Some(4)]);

    publish(
        &export,
        with_extras(v2(HUB_GROUP, &["replicas"])),
        &[&tenant],
    )
    .await;
    assert_says(
        hub.update(&seen, grow).await.unwrap_err(),
        "no webhook converts",
    );

    let superset = v2(HUB_GROUP, &["size", "extra", "shape", "replicas"]);
    publish(&export, with_extras(superset), &[&tenant]).await;
    let scale = |widget: &mut V2| {
        widget.spec.replicas = Some(2);
        Ok(())
    };
    hub.update(&seen, scale).await.unwrap();
    assert_eq!(watched(&hub).await, [None, Some(2)]);
    let spec = json!({"size": 4, "extra": 7, "shape": 1, "replicas": 2});
    assert_eq!(tenant.get("v2", "a").await["spec"], spec);
}
