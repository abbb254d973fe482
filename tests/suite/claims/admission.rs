//! Beside kcp's own admission and claim labeller, on the embedded server and on kcp.

use crate::claims::{claim_labels, repair};
use crate::support::{Export, Space, World, eventually, kcp_scenarios, only};
use kcp_kube::{
    Client,
    claims::{Claims, label_key},
    testing::{Claim, ExportSpec},
};
use serde_json::{Value, json};

kcp_scenarios!(
    agrees_with_admission,
    labels_outlive_their_binding_until_a_write_or_a_repair,
    removes_the_label_when_the_export_is_gone
);

fn map(name: &str, tier: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"tier": tier}}})
}

/// A workspace with the ConfigMap `older`, which has not yet bound the export that claims it.
async fn stage(world: &World) -> (Space, Export) {
    let (home, team) = tokio::join!(world.new_workspace(), world.new_workspace());
    let export = home
        .export(ExportSpec::new("e").claim(Claim::new("", "configmaps")))
        .await;
    team.add(map("older", "gold")).await;
    (team, export)
}

async fn start(world: &World, team: &Space, export: &Export) -> Claims {
    let client = Client::from_config(world.config()).unwrap();
    let client = client.with_cluster_filter(only([team, export.workspace()]));
    Claims::builder(&client)
        .include("configmaps")
        .start()
        .await
        .unwrap()
}

async fn label(team: &Space, export: &Export, name: &str) -> Option<String> {
    let key = label_key(export.workspace().cluster(), export.name());
    claim_labels(&team.object("configmaps", name).await.unwrap()).remove(&key)
}

async fn agrees_with_admission(world: World) {
    let (team, export) = stage(&world).await;
    let gold = Claim::new("", "configmaps").selector(json!({"matchLabels": {"tier": "gold"}}));
    team.bind_with(&export, [gold]).await;

    // No reconciler runs yet, so this label is kcp's own.
    team.add(map("newer", "gold")).await;
    team.add(map("other", "tin")).await;
    let theirs = eventually("kcp's label", async || label(&team, &export, "newer").await).await;
    let claims = start(&world, &team, &export).await;
    for problem in claims.audit().await {
        assert_eq!(
            problem.object().map(|it| it.name()),
            Some("older"),
            "{problem}"
        );
    }

    let _running = repair(&claims);
    let older = eventually("a label", async || label(&team, &export, "older").await).await;
    assert_eq!(older, theirs);
    eventually("a clean audit", async || {
        claims.audit().await.is_empty().then_some(())
    })
    .await;
    assert_eq!(label(&team, &export, "other").await, None);
}

async fn removes_the_label_when_the_export_is_gone(world: World) {
    let (team, export) = stage(&world).await;
    team.bind(&export).await;
    let _running = repair(&start(&world, &team, &export).await);
    eventually("a label", async || label(&team, &export, "older").await).await;
    export
        .workspace()
        .remove("apiexports.apis.kcp.io", "e")
        .await;
    eventually("no label", async || {
        label(&team, &export, "older").await.is_none().then_some(())
    })
    .await;
}

/// A workspace that has unbound the export, and whose admission has noticed.
async fn unbound(world: &World) -> (Space, Export) {
    let (team, export) = stage(world).await;
    team.add(map("written", "gold")).await;
    team.bind(&export).await;
    for name in ["older", "written"] {
        eventually("a label", async || label(&team, &export, name).await).await;
    }
    team.unbind(&export).await;
    let mut writes = 0;
    eventually("admission to take the label off", async || {
        writes += 1;
        let patch = json!({"data": {"writes": writes.to_string()}});
        let path = "/api/v1/namespaces/default/configmaps/written";
        team.merge_admitted(path, patch).await;
        label(&team, &export, "written")
            .await
            .is_none()
            .then_some(())
    })
    .await;
    (team, export)
}

async fn labels_outlive_their_binding_until_a_write_or_a_repair(world: World) {
    for _ in 0..3 {
        let (team, export) = unbound(&world).await;
        let claims = start(&world, &team, &export).await;
        let problems = claims.audit().await;
        // If kcp's labeller still had the object queued, it has taken the label off itself.
        if label(&team, &export, "older").await.is_none() {
            assert!(
                world.real_kcp().is_some(),
                "the label is gone: {problems:?}"
            );
            continue;
        }
        let mut named = problems.iter().filter_map(|it| it.object());
        assert!(named.any(|key| key.name() == "older"), "{problems:?}");
        let _running = repair(&claims);
        return eventually("no label", async || {
            label(&team, &export, "older").await.is_none().then_some(())
        })
        .await;
    }
    panic!("no label outlived its binding");
}
