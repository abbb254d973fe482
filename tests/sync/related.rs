//! Secrets that travel with the widgets that name them.

use crate::{rig::*, support::*};
use kcp_kube::{
    ErrorKind,
    sync::{Related, Syncer},
};
use serde_json::{Value, json};

scenarios!(
    secrets_go_down_while_any_widget_names_them,
    secrets_come_up_without_bookkeeping,
    names_reach_no_other_namespace_and_no_foreign_secret,
);

pub(crate) fn syncer(rig: &Rig) -> Syncer {
    let widgets = (rig.widgets())
        .related(Related::down("secrets", "/spec/secrets/*"))
        .related(Related::up("secrets", "/status/secret"));
    rig.syncer_with(rig.id(), widgets)
}

async fn announce(rig: &Rig, widget: &str, secret: Value) {
    let path = format!("{}/status", rig.copy(0, widget));
    rig.target
        .merge(&path, json!({"status": {"secret": secret}}))
        .await;
}

async fn secrets_go_down_while_any_widget_names_them(world: World) {
    let rig = Rig::new(world).await;
    let (running, (above, below)) = (start(syncer(&rig)), rig.secret(0, "s"));
    create(rig.above(1), &above, json!({"data": {"other": "YQ=="}})).await;
    for name in ["a", "b"] {
        rig.synced(0, name, json!({"secrets": ["missing", "s"]}))
            .await;
    }
    create(
        rig.above(0),
        &above,
        json!({"data": {"a": "YQ==", "b": "Yg=="}}),
    )
    .await;
    let first = present(&rig.target, &below).await;
    rig.above(0)
        .merge(&above, json!({"data": {"a": null}}))
        .await;
    let is_current = |it: &Value| it["data"] == json!({"b": "Yg=="});
    until(&rig.target, &below, is_current).await;
    rig.target
        .merge(&below, json!({"data": {"b": "Yw=="}}))
        .await;
    until(&rig.target, &below, is_current).await;
    assert_eq!(rig.target.get(&rig.secret(1, "s").1).await, None);
    let _running = rig.restart_quietly(running, syncer(&rig), &[&below]).await;

    rig.above(0).delete(&rig.source("a")).await;
    gone(rig.above(0), &rig.source("a")).await;
    rig.target.delete(&rig.copy(0, "b")).await;
    present(&rig.target, &rig.copy(0, "b")).await;
    rig.settle().await;
    assert_eq!(uid(&present(&rig.target, &below).await), uid(&first));

    rig.above(0).delete(&above).await;
    gone(&rig.target, &below).await;
    let original = create(rig.above(0), &above, json!({})).await;
    present(&rig.target, &below).await;
    rig.above(0)
        .merge(&rig.source("b"), json!({"spec": {"secrets": []}}))
        .await;
    gone(&rig.target, &below).await;
    assert_eq!(rig.above(0).get(&above).await, Some(original));
}

async fn secrets_come_up_without_bookkeeping(world: World) {
    let rig = Rig::new(world).await;
    let (running, (above, below)) = (start(syncer(&rig)), rig.secret(0, "s"));
    for name in ["a", "b"] {
        rig.synced(0, name, json!({"secrets": ["s"]})).await;
        announce(&rig, name, "s".into()).await;
    }
    let metadata =
        json!({"labels": {"internal": "x"}, "annotations": {"kcp-kube.io/source-uid": "x"}});
    create(
        &rig.target,
        &below,
        json!({"metadata": metadata, "data": {"a": "YQ=="}}),
    )
    .await;
    let owners = |it: &Value| elements(&it["metadata"]["ownerReferences"]).len();
    let secret = until(rig.above(0), &above, |it| owners(it) == 2)
        .await
        .to_string();
    for word in ["kcp-kube.io", "internal", &rig.namespace_below(0)] {
        assert!(!secret.contains(word), "{word} in {secret}");
    }
    assert!(secret.contains(&format!("kcp-kube-sync-{}", rig.id())));

    let is_current = |it: &Value| it["data"] == json!({"b": "Yg=="});
    rig.target
        .merge(
            &below,
            json!({"data": {"a": null, "b": "Yg=="}, "immutable": false}),
        )
        .await;
    until(rig.above(0), &above, is_current).await;
    rig.above(0)
        .merge(&above, json!({"data": {"b": "YQ=="}, "immutable": true}))
        .await;
    until(rig.above(0), &above, is_current).await;
    let _running = rig
        .restart_quietly(running, syncer(&rig), &[&above, &below])
        .await;
    assert_eq!(rig.above(1).get(&above).await, None);

    announce(&rig, "a", Value::Null).await;
    rig.settle().await;
    assert!(rig.above(0).get(&above).await.is_some());
    rig.above(0).delete(&rig.source("b")).await;
    gone(rig.above(0), &rig.source("b")).await;
    assert_eq!(rig.above(0).get(&above).await, None);

    announce(&rig, "a", "s".into()).await;
    until(rig.above(0), &above, is_current).await;
    rig.target.delete(&below).await;
    gone(rig.above(0), &above).await;
}

async fn names_reach_no_other_namespace_and_no_foreign_secret(world: World) {
    let rig = Rig::new(world).await;
    let (running, (above, below)) = (start(syncer(&rig)), rig.secret(0, "s"));
    let escape = "../../default/secrets/s";
    create(
        rig.above(0),
        &rig.source("escapes"),
        json!({"spec": {"secrets": [escape]}}),
    )
    .await;
    assert_eq!(
        running.problem("escapes", "/spec/secrets/*").await.kind(),
        ErrorKind::InvalidInput
    );
    assert!(
        rig.world
            .requests()
            .iter()
            .all(|it| !it.path.contains("/secrets/"))
    );
    rig.above(0).delete(&rig.source("escapes")).await;

    let data = json!({"data": {"password": "aHVudGVyMg=="}});
    let tenants = create(rig.above(0), &above, data.clone()).await;
    let operators = create(&rig.target, &below, json!({})).await;
    rig.synced(0, "a", json!({"secrets": ["s"]})).await;
    let error = running.problem("s", "the target has").await;
    assert!(!format!("{error:?}").contains("aHVudGVyMg"));
    rig.above(0)
        .merge(&rig.source("a"), json!({"spec": {"secrets": null}}))
        .await;
    announce(&rig, "a", "s".into()).await;
    running.problem("s", "exists, and is not").await;

    rig.above(0).delete(&rig.source("a")).await;
    gone(rig.above(0), &rig.source("a")).await;
    eventually("no problems", async || {
        running.problems.list().is_empty().then_some(())
    })
    .await;
    assert_eq!(rig.above(0).get(&above).await, Some(tenants));
    assert_eq!(rig.target.get(&below).await, Some(operators));
}
