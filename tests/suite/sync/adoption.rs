//! Objects that are on the target before their sources.

use crate::support::*;
use crate::sync::rig::*;
use serde_json::json;
use std::time::Duration;

scenarios!(
    only_what_nobody_owns_is_adopted_and_only_on_request,
    a_namespace_of_a_controller_is_not_adopted,
);

async fn a_namespace_of_a_controller_is_not_adopted(world: World) {
    let rig = Rig::new(world).await;
    let tenant = rig.upstream(0);
    let default = present(&rig.target, "/api/v1/namespaces/default").await;
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": uid(&default), "controller": true});
    let name = format!("{}-{}", tenant.cluster(), rig.world.namespace());
    let metadata = json!({"name": name, "ownerReferences": [owner]});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    rig.target.create("/api/v1/namespaces", namespace).await;
    create(tenant, &rig.source("a"), json!({"spec": {"size": 2}})).await;

    let adopting = rig.syncer_with(rig.id(), rig.widgets().adopt_existing());
    let running = start(adopting.namespace_template("{cluster}-{namespace}"));
    running.problem("a", "belongs to a controller").await;
    let after = present(&rig.target, &format!("/api/v1/namespaces/{name}")).await;
    assert!(after["metadata"]["annotations"]["kcp-kube.io/adopted"].is_null());
}

async fn only_what_nobody_owns_is_adopted_and_only_on_request(world: World) {
    let rig = Rig::new(world).await;
    let (tenant, template) = (rig.upstream(0), "{cluster}-{namespace}");
    let namespace = format!("{}-{}", tenant.cluster(), rig.world.namespace());
    rig.target.create_namespace(&namespace).await;
    let path = |name| rig.path("v1", Some(&namespace), name);
    let theirs = json!({"spec": {"size": 1, "theirs": true}});
    let before = create(&rig.target, &path("free"), theirs).await;
    let owner = json!({"apiVersion": before["apiVersion"], "kind": "Widget", "name": "free", "uid": uid(&before), "controller": true});
    let mut owned = Vec::new();
    for (name, metadata) in [
        (
            "of-a-syncer",
            json!({"labels": {"kcp-kube.io/syncer": "other"}}),
        ),
        (
            "of-a-tenant",
            json!({"annotations": {"kcp-kube.io/source-cluster": "other"}}),
        ),
        ("controlled", json!({"ownerReferences": [owner]})),
    ] {
        let object = create(&rig.target, &path(name), json!({"metadata": metadata})).await;
        owned.push((name, object));
    }
    for name in ["free", "of-a-syncer", "of-a-tenant", "controlled"] {
        create(tenant, &rig.source(name), json!({"spec": {"size": 2}})).await;
    }

    let running = start(rig.syncer().namespace_template(template));
    running.problem("free", "not this syncer's own").await;
    assert_eq!(present(&rig.target, &path("free")).await, before);
    rig.settle().await;
    drop(running);

    let adopting = rig.syncer_with(rig.id(), rig.widgets().adopt_existing());
    let running = start((adopting.namespace_template(template)).grace_period(Duration::ZERO));
    let after = until(&rig.target, &path("free"), |it| it["spec"]["size"] == 2).await;
    assert_eq!(
        (uid(&after), &after["spec"]["theirs"]),
        (uid(&before), &json!(true))
    );
    assert_eq!(after["metadata"]["labels"]["kcp-kube.io/syncer"], rig.id());
    for (name, object) in owned {
        running.problem(name, "the target has").await;
        tenant.delete(&rig.source(name)).await;
        gone(tenant, &rig.source(name)).await;
        assert_eq!(present(&rig.target, &path(name)).await, object);
        rig.target.delete(&path(name)).await;
    }

    tenant.delete(&rig.source("free")).await;
    gone(&rig.target, &path("free")).await;
    rig.settle().await;
    let namespace = present(&rig.target, &format!("/api/v1/namespaces/{namespace}")).await;
    assert_eq!(
        namespace["metadata"]["annotations"]["kcp-kube.io/adopted"],
        "true"
    );
    assert!(namespace["metadata"]["deletionTimestamp"].is_null());
}
