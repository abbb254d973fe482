//! Secrets that travel with the widgets that name them.

use crate::support::*;
use crate::sync::rig::*;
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
    let (running, (upstream, downstream)) = (start(syncer(&rig)), rig.secret(0, "s"));
    create(
        rig.upstream(1),
        &upstream,
        json!({"data": {"other": "YQ=="}}),
    )
    .await;
    for name in ["a", "b"] {
        rig.synced(0, name, json!({"secrets": ["missing", "s"]}))
            .await;
    }
    create(
        rig.upstream(0),
        &upstream,
        json!({"data": {"a": "YQ==", "b": "Yg=="}}),
    )
    .await;
    let first = present(&rig.target, &downstream).await;
    rig.upstream(0)
        .merge(&upstream, json!({"data": {"a": null}}))
        .await;
    let is_current = |it: &Value| it["data"] == json!({"b": "Yg=="});
    until(&rig.target, &downstream, is_current).await;
    rig.target
        .merge(&downstream, json!({"data": {"b": "Yw=="}}))
        .await;
    until(&rig.target, &downstream, is_current).await;
    assert_eq!(rig.target.get(&rig.secret(1, "s").1).await, None);
    let _running = rig
        .restart_quietly(running, syncer(&rig), &[&downstream])
        .await;

    rig.upstream(0).delete(&rig.source("a")).await;
    gone(rig.upstream(0), &rig.source("a")).await;
    rig.target.delete(&rig.copy(0, "b")).await;
    present(&rig.target, &rig.copy(0, "b")).await;
    rig.settle().await;
    assert_eq!(uid(&present(&rig.target, &downstream).await), uid(&first));

    rig.upstream(0).delete(&upstream).await;
    gone(&rig.target, &downstream).await;
    let original = create(rig.upstream(0), &upstream, json!({})).await;
    present(&rig.target, &downstream).await;
    rig.upstream(0)
        .merge(&rig.source("b"), json!({"spec": {"secrets": []}}))
        .await;
    gone(&rig.target, &downstream).await;
    assert_eq!(rig.upstream(0).get(&upstream).await, Some(original));
}

async fn secrets_come_up_without_bookkeeping(world: World) {
    let rig = Rig::new(world).await;
    let (running, (upstream, downstream)) = (start(syncer(&rig)), rig.secret(0, "s"));
    for name in ["a", "b"] {
        rig.synced(0, name, json!({"secrets": ["s"]})).await;
        announce(&rig, name, "s".into()).await;
    }
    let metadata =
        json!({"labels": {"internal": "x"}, "annotations": {"kcp-kube.io/source-uid": "x"}});
    create(
        &rig.target,
        &downstream,
        json!({"metadata": metadata, "data": {"a": "YQ=="}}),
    )
    .await;
    let owners = |it: &Value| elements(&it["metadata"]["ownerReferences"]).len();
    let secret = until(rig.upstream(0), &upstream, |it| owners(it) == 2)
        .await
        .to_string();
    for word in ["kcp-kube.io", "internal", &rig.downstream_namespace(0)] {
        assert!(!secret.contains(word), "{word} in {secret}");
    }
    assert!(secret.contains(&format!("kcp-kube-sync-{}", rig.id())));

    let is_current = |it: &Value| it["data"] == json!({"b": "Yg=="});
    rig.target
        .merge(
            &downstream,
            json!({"data": {"a": null, "b": "Yg=="}, "immutable": false}),
        )
        .await;
    until(rig.upstream(0), &upstream, is_current).await;
    rig.upstream(0)
        .merge(&upstream, json!({"data": {"b": "YQ=="}, "immutable": true}))
        .await;
    until(rig.upstream(0), &upstream, is_current).await;
    let _running = rig
        .restart_quietly(running, syncer(&rig), &[&upstream, &downstream])
        .await;
    assert_eq!(rig.upstream(1).get(&upstream).await, None);

    announce(&rig, "a", Value::Null).await;
    rig.settle().await;
    assert!(rig.upstream(0).get(&upstream).await.is_some());
    rig.upstream(0).delete(&rig.source("b")).await;
    gone(rig.upstream(0), &rig.source("b")).await;
    assert_eq!(rig.upstream(0).get(&upstream).await, None);

    announce(&rig, "a", "s".into()).await;
    until(rig.upstream(0), &upstream, is_current).await;
    rig.target.delete(&downstream).await;
    gone(rig.upstream(0), &upstream).await;
}

async fn names_reach_no_other_namespace_and_no_foreign_secret(world: World) {
    let rig = Rig::new(world).await;
    let (running, (upstream, downstream)) = (start(syncer(&rig)), rig.secret(0, "s"));
    let escape = "../../../default/secrets/s";
    create(
        rig.upstream(0),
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
    rig.upstream(0).delete(&rig.source("escapes")).await;

    let data = json!({"data": {"password": "aHVudGVyMg=="}});
    let tenants = create(rig.upstream(0), &upstream, data.clone()).await;
    let operators = create(&rig.target, &downstream, json!({})).await;
    rig.synced(0, "a", json!({"secrets": ["s"]})).await;
    let error = running.problem("s", "the target has").await;
    assert!(!format!("{error:?}").contains("aHVudGVyMg"));
    rig.upstream(0)
        .merge(&rig.source("a"), json!({"spec": {"secrets": null}}))
        .await;
    announce(&rig, "a", "s".into()).await;
    running.problem("s", "exists, and is not").await;

    rig.upstream(0).delete(&rig.source("a")).await;
    gone(rig.upstream(0), &rig.source("a")).await;
    eventually("no problems", async || {
        running.problems.list().is_empty().then_some(())
    })
    .await;
    assert_eq!(rig.upstream(0).get(&upstream).await, Some(tenants));
    assert_eq!(rig.target.get(&downstream).await, Some(operators));
}
