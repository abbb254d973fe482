//! What a provider reaches through permission claims: sources, related Secrets and Events.

use crate::support::*;
use crate::sync::{provider::*, rig::start};
use kcp_kube::{sync::SyncedResource, testing::Claim};
use serde_json::{Value, json};

kcp_scenarios!(
    a_claimed_source_is_never_held,
    what_a_tenant_takes_back_is_removed_on_request,
    a_refused_spec_is_an_event_and_the_status_travels_on,
);

const SECRETS: &str = "secrets";

async fn a_claimed_source_is_never_held(world: World) {
    let provider = Provider::start(world).await;
    let tenant = &provider.tenants[0];
    let claim = Claim::new("", SECRETS).selector(json!({"matchLabels": {"sync": "yes"}}));
    tenant.bind_with(&provider.export, [claim.clone()]).await;
    for (name, finalizers) in [
        ("new", json!([])),
        ("released", json!(["kcp-kube.io/sync-id"])),
    ] {
        let mut source = secret("default", name);
        source["metadata"]["labels"] = json!({"sync": "yes"});
        source["metadata"]["finalizers"] = finalizers;
        tenant.add(source).await;
    }
    let source = consumers(&provider.config, "widgets");
    let running = start(provider.syncer_from(source, SyncedResource::new(SECRETS)));
    for name in ["new", "released"] {
        provider.until(SECRETS, 0, name, Value::is_object).await;
    }
    let is_free = |it: &Value| elements(&it["metadata"]["finalizers"]).is_empty();
    assert!(is_free(&tenant.object(SECRETS, "new").await.unwrap()));
    eventually("the finalizer to go", async || {
        tenant.object(SECRETS, "released").await.filter(is_free)
    })
    .await;

    tenant
        .patch(SECRETS, "new", json!({"metadata": {"labels": null}}))
        .await;
    provider.until(SECRETS, 0, "new", Value::is_null).await;
    tenant.remove(SECRETS, "new").await;
    assert_eq!(tenant.object(SECRETS, "new").await, None);

    // Without the claim, being out of view proves nothing.
    tenant.bind_with(&provider.export, [claim.rejected()]).await;
    running.problem("released", "claim").await;
    give_it_time().await;
    assert!(provider.downstream(SECRETS, 0, "released").is_some());
}

async fn what_a_tenant_takes_back_is_removed_on_request(world: World) {
    let provider = Provider::tapped(world).await;
    let running = start(provider.syncer());
    for (index, tenant) in provider.tenants.iter().enumerate() {
        tenant.add(secret("default", "down")).await;
        provider
            .until(SECRETS, index, "down", Value::is_object)
            .await;
    }
    provider.tenants[0].remove(SECRETS, "down").await;
    provider.tenants[1]
        .bind_with(&provider.export, [Claim::new("", SECRETS).rejected()])
        .await;
    eventually("a report of each", async || {
        (running.problems.list().len() == 2).then_some(())
    })
    .await;
    let reads = || {
        let requests = provider.world.requests().into_iter();
        requests
            .filter(|it| it.path.ends_with("/secrets/down"))
            .count()
    };
    let before = reads();
    give_it_time().await;
    // A late event brings each Secret one more turn, of three reads and of two.
    assert!(
        before > 0 && reads() <= before + 5,
        "{before}, then {}",
        reads()
    );
    assert!((0..2).all(|index| provider.downstream(SECRETS, index, "down").is_some()));
    drop(running);

    let _running = start(provider.syncer().remove_revoked());
    for index in 0..2 {
        provider.until(SECRETS, index, "down", Value::is_null).await;
    }
    provider.copies(2).await;
}

async fn a_refused_spec_is_an_event_and_the_status_travels_on(world: World) {
    let provider = Provider::start(world).await;
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut spec = any.clone();
    spec["properties"] = json!({"size": {"type": "integer", "maximum": 5}});
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": any}});
    let target = provider.target.root();
    target
        .install(widget_definition().schema("v1", schema))
        .unwrap();
    provider.tenants[1]
        .bind_with(&provider.export, [Claim::new("", "events").rejected()])
        .await;
    let running = start(provider.syncer_from(
        consumers(&provider.config, "widgets"),
        SyncedResource::new(WIDGETS),
    ));
    provider.applied().await;

    for (index, tenant) in provider.tenants.iter().enumerate() {
        tenant
            .patch(WIDGETS, "a", json!({"spec": {"size": 9}}))
            .await;
        eventually("the refusal", async || {
            (running.problems.list().len() > index).then_some(())
        })
        .await;
        let status = json!({"status": {"phase": "Ready"}});
        target
            .patch_status(WIDGETS, &provider.key(index, "a"), status)
            .unwrap();
        eventually("the status", async || {
            tenant
                .object(WIDGETS, "a")
                .await
                .filter(|it| it["status"]["phase"] == "Ready")
        })
        .await;
    }
    let refusals = async |index: usize| {
        let mut events = provider.tenants[index].objects("events").await;
        events.retain(|it| it["reason"] == "SyncRefused");
        events
    };
    eventually("an Event", async || refusals(0).await.pop()).await;
    give_it_time().await;
    let [event] = &refusals(0).await[..] else {
        panic!("one Event is enough")
    };
    let source = provider.tenants[0].object(WIDGETS, "a").await.unwrap();
    assert_eq!(event["involvedObject"]["uid"], source["metadata"]["uid"]);
    let message = text(&event["message"]);
    assert!(
        message.contains("spec.size") && !message.contains("127.0.0.1"),
        "{message}"
    );
    assert!(refusals(1).await.is_empty());
}
