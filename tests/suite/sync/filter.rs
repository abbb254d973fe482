//! Choosing sources by their labels, and by those of their namespaces.

use crate::support::*;
use crate::sync::{
    provider::*,
    rig::{start, uid},
};
use kcp_kube::{sync::DeletionBrake, testing::Claim};
use serde_json::{Value, json};

kcp_scenarios!(
    a_source_that_stops_matching_keeps_its_copy_unless_told_otherwise,
    namespace_labels_choose_and_an_unreadable_namespace_is_reported,
);

fn tier(tier: &str) -> Value {
    json!({"metadata": {"labels": {"tier": tier}}})
}

async fn is_held(tenant: &Space) -> bool {
    let source = tenant.object(WIDGETS, "a").await.unwrap();
    !elements(&source["metadata"]["finalizers"]).is_empty()
}

async fn a_source_that_stops_matching_keeps_its_copy_unless_told_otherwise(world: World) {
    let provider = Provider::start(world).await;
    let ([tenant, other], gold) = (&provider.tenants, || widgets().labels("tier=gold"));
    let running = start(provider.syncer_of(gold()));
    tenant.patch(WIDGETS, "a", tier("gold")).await;
    let copy = provider.until(WIDGETS, 0, "a", Value::is_object).await;
    assert!(provider.downstream(WIDGETS, 1, "a").is_none() && !is_held(other).await);

    tenant.patch(WIDGETS, "a", tier("lead")).await;
    running.problem("a", "does not match the filter").await;
    let kept = provider.downstream(WIDGETS, 0, "a").unwrap();
    assert_eq!(
        (uid(&kept), &kept["metadata"]["labels"]["tier"]),
        (uid(&copy), &json!("gold"))
    );
    drop(running);

    let removing = || provider.syncer_of(gold().remove_unselected());
    let running = start(removing().brake(DeletionBrake::default().minimum(0)));
    running.problem("a", "the brake holds").await;
    drop(running);
    // A copy that is to stay after all no longer keeps the brake engaged.
    let running = start(provider.syncer_of(gold()));
    let is_free = |copy: &Value| copy["metadata"]["labels"]["kcp-kube.io/deletion"].is_null();
    assert_eq!(
        uid(&provider.until(WIDGETS, 0, "a", is_free).await),
        uid(&copy)
    );
    drop(running);
    let allowed = json!({"metadata": {"labels": {"kcp-kube.io/deletion": "allowed"}}});
    (provider
        .target
        .root()
        .patch(WIDGETS, &provider.key(0, "a"), allowed))
    .unwrap();
    let running = start(removing());
    eventually("the release", async || {
        (!is_held(tenant).await).then_some(())
    })
    .await;
    assert!(provider.downstream(WIDGETS, 0, "a").is_none());
    drop(running);

    // A copy that was kept still goes with its source.
    let running = start(provider.syncer_of(gold()));
    other.patch(WIDGETS, "a", tier("gold")).await;
    provider.until(WIDGETS, 1, "a", Value::is_object).await;
    other.patch(WIDGETS, "a", tier("lead")).await;
    running.problem("a", "does not match the filter").await;
    other.remove(WIDGETS, "a").await;
    released(other, "a").await;
    assert!(provider.downstream(WIDGETS, 1, "a").is_none());
}

async fn namespace_labels_choose_and_an_unreadable_namespace_is_reported(world: World) {
    let provider = Provider::start(world).await;
    let spec = export_of(widget_definition()).claim(Claim::new("", "namespaces"));
    let export = provider.export.workspace().export(spec).await;
    let tenant = &provider.tenants[0];
    tenant.bind(&export).await;
    // The embedded server shows a claimed object only after a write.
    tenant.patch("namespaces", "default", tier("lead")).await;

    let gold = widgets().namespace_labels("tier=gold").remove_unselected();
    let running = start(provider.syncer_of(gold));
    eventually(
        "only the tenant without the claim to be reported",
        async || {
            let [(key, why)] = &running.problems.list()[..] else {
                return None;
            };
            let is_other = key.cluster() == provider.tenants[1].cluster();
            (is_other && why.to_string().contains("claim on namespaces")).then_some(())
        },
    )
    .await;
    assert_eq!(provider.target.root().list(WIDGETS).unwrap().len(), 0);

    tenant.patch("namespaces", "default", tier("gold")).await;
    provider.until(WIDGETS, 0, "a", Value::is_object).await;
    tenant.patch("namespaces", "default", tier("lead")).await;
    provider.until(WIDGETS, 0, "a", Value::is_null).await;
}
