//! Writes that something else keeps undoing.

use crate::support::*;
use crate::sync::{provider::give_it_time, related::syncer, rig::*};
use serde_json::json;

scenarios!(
    a_secret_that_the_target_keeps_deleting_is_slowed_and_reported,
    a_copy_without_a_status_leaves_that_of_another_syncer,
);

fn writes(requests: Vec<Request>, path: &str) -> usize {
    requests
        .iter()
        .filter(|it| it.method != "GET" && it.path.contains(path))
        .count()
}

async fn a_secret_that_the_target_keeps_deleting_is_slowed_and_reported(world: World) {
    let rig = Rig::new(world).await;
    let (running, (upstream, downstream)) = (start(syncer(&rig)), rig.secret(0, "s"));
    create(rig.upstream(0), &upstream, json!({})).await;
    rig.synced(0, "a", json!({"secrets": ["s"]})).await;
    for _ in 0..30 {
        if running
            .problems
            .list()
            .iter()
            .any(|(_, error)| error.to_string().contains("keeps undoing"))
        {
            break;
        }
        present(&rig.target, &downstream).await;
        rig.target.delete(&downstream).await;
    }
    let creates = rig
        .tap
        .requests()
        .into_iter()
        .filter(|it| it.method == "POST");
    assert!(writes(creates.collect(), "/secrets") < 10);
    present(&rig.target, &downstream).await;

    // A real change does not wait, and ends the report.
    rig.upstream(0)
        .merge(&upstream, json!({"data": {"a": "YQ=="}}))
        .await;
    until(&rig.target, &downstream, |it| it["data"]["a"] == "YQ==").await;
    eventually("no problems", async || {
        running.problems.list().is_empty().then_some(())
    })
    .await;
}

async fn a_copy_without_a_status_leaves_that_of_another_syncer(world: World) {
    let rig = Rig::new(world).await;
    let (other, source) = (format!("{}-2", rig.id()), rig.source("a"));
    let running = [
        start(rig.syncer()),
        start(rig.syncer_with(&other, rig.widgets())),
    ];
    rig.synced(0, "a", json!({})).await;
    let namespace = hashed(&format!(
        "{other}/{}/{}",
        rig.upstream(0).cluster(),
        rig.world.namespace()
    ));
    let copies = [rig.copy(0, "a"), rig.path("v1", Some(&namespace), "a")];
    let set = async |index: usize, status| {
        present(&rig.target, &copies[index]).await;
        rig.target
            .merge(
                &format!("{}/status", copies[index]),
                json!({"status": status}),
            )
            .await;
    };
    // The other syncer's finalizer comes before its copy, and would make the write conflict.
    present(&rig.target, &copies[1]).await;
    set(0, json!({"phase": "One"})).await;
    until(rig.upstream(0), &source, |it| {
        it["status"]["phase"] == "One"
    })
    .await;
    give_it_time().await;
    assert_eq!(writes(rig.world.requests(), "/status"), 1);
    set(0, json!(null)).await;
    until(rig.upstream(0), &source, |it| it["status"].is_null()).await;

    set(0, json!({"phase": "One"})).await;
    set(1, json!({"phase": "Two"})).await;
    let report = async || {
        running
            .iter()
            .flat_map(|it| it.problems.list())
            .find(|(_, error)| error.to_string().contains("keeps undoing"))
    };
    eventually("a report", report).await;
    give_it_time().await;
    assert!(writes(rig.world.requests(), "/status") < 25);
}
