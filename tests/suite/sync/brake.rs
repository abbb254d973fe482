//! Deletions that no tenant asked for: their warnings, and the brake on them.

use crate::support::*;
use crate::sync::{provider::*, rig::start};
use kcp_kube::sync::DeletionBrake;
use serde_json::{Value, json};

kcp_scenarios!(
    past_its_share_the_brake_holds_until_the_operator_allows_it,
    the_program_warns_of_a_grace_period_and_of_the_deletion
);

const LABEL: &str = "kcp-kube.io/deletion";

async fn past_its_share_the_brake_holds_until_the_operator_allows_it(world: World) {
    let provider = Provider::start(world).await;
    let syncer = || {
        provider
            .syncer()
            .brake(DeletionBrake::default().percent(25).minimum(0))
    };
    let (running, tenant, target) = (
        start(syncer()),
        &provider.tenants[0],
        provider.target.root(),
    );
    let names = ["b", "c", "d", "e", "f", "g"];
    for name in names {
        tenant.add(widget(name)).await;
    }
    provider.copies(8).await;
    drop(running);
    for name in names {
        tenant.patch(WIDGETS, name, no_finalizers()).await;
        tenant.remove(WIDGETS, name).await;
    }

    let held = || {
        let mut copies = target.list(WIDGETS).unwrap();
        copies.retain(|it| it["metadata"]["labels"][LABEL] == "held");
        copies
    };
    let running = start(syncer());
    running.health("brake").await;
    eventually("four held copies", async || {
        (held().len() == 4).then_some(())
    })
    .await;
    provider.copies(6).await;
    drop(running);

    // A restart releases nothing, and a tenant's own deletions go on.
    provider.tenants[1]
        .patch(WIDGETS, "a", no_finalizers())
        .await;
    provider.tenants[1].remove(WIDGETS, "a").await;
    let running = start(syncer());
    provider
        .until(WIDGETS, 1, "a", |it| {
            it["metadata"]["labels"][LABEL] == "held"
        })
        .await;
    tenant.remove(WIDGETS, "a").await;
    provider.until(WIDGETS, 0, "a", Value::is_null).await;
    assert_eq!(held().len(), 5);

    for copy in held() {
        let key = format!(
            "{}/{}",
            text(&copy["metadata"]["namespace"]),
            text(&copy["metadata"]["name"])
        );
        target
            .patch(
                WIDGETS,
                &key,
                json!({"metadata": {"labels": {LABEL: "allowed"}}}),
            )
            .unwrap();
    }
    provider.copies(0).await;
    running.health("running").await;
}

async fn the_program_warns_of_a_grace_period_and_of_the_deletion(world: World) {
    let provider = Provider::start(world).await;
    provider.lose_a_consumer().await;
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = provider.program();
    let _child = command.stderr(log.reopen().unwrap()).spawn().unwrap();
    provider.copies(1).await;
    let read = || std::fs::read_to_string(&log).unwrap();
    let log = eventually("the deletion's line", async || {
        Some(read()).filter(|log| log.contains("no tenant asked for"))
    })
    .await;
    for words in ["grace period", "no tenant asked for"] {
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(words)));
        assert!(
            matches!(lines[..], [line] if line.contains("WARN") && line.contains(provider.tenants[0].cluster())),
            "{log}"
        );
    }
}
