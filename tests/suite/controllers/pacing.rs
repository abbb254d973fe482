//! Backoff and debounce under a server's own events. `queue` has their exact times.

use crate::controllers::fixture::*;
use crate::support::{World, scenarios};
use kcp_kube::controller::Controller;
use serde_json::json;
use std::time::Duration;

scenarios!(
    edits_during_an_outage_do_not_put_off_the_retry,
    a_debounce_merges_a_burst_of_edits
);

/// A controller of one ConfigMap, whose label `edit` is 0.
async fn controller(world: &World) -> Controller {
    let mut metadata =
        json!({"namespace": world.namespace(), "name": "a", "labels": world.labels()});
    metadata["labels"]["edit"] = "0".into();
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    world.workspace(0).add(map).await;
    let maps = connect(world.config()).informer("configmaps");
    Controller::new(maps.labels(world.label().as_str()).start().unwrap())
}

async fn edit(world: &World, number: usize) {
    let key = format!("{}/a", world.namespace());
    let patch = json!({"metadata": {"labels": {"edit": number.to_string()}}});
    world.workspace(0).patch("configmaps", &key, patch).await;
}

async fn edits_during_an_outage_do_not_put_off_the_retry(world: World) {
    let log = Log::default();
    let seen = log.clone();
    tokio::spawn(controller(&world).await.run(move |request| {
        let log = seen.clone();
        async move {
            let edit = request.object().and_then(|it| it.label("edit"));
            // The outage lasts into the first try after the last edit.
            if log.note(edit.unwrap_or_default()) == 1 || edit != Some("15") {
                return Err("down".into());
            }
            log.done("mended").await
        }
    }));
    for number in 1..=15 {
        edit(&world, number).await;
        log.sees(&number.to_string(), 1).await;
    }
    // Had each edit doubled the delay, this would take minutes.
    log.sees("mended", 1).await;
}

async fn a_debounce_merges_a_burst_of_edits(world: World) {
    let log = Log::default();
    let (seen, controller) = (log.clone(), controller(&world).await);
    tokio::spawn(
        controller
            .debounce(Duration::from_secs(10))
            .run(move |request| {
                let edit = request.object().and_then(|it| it.label("edit"));
                seen.done(edit.unwrap_or_default().to_owned())
            }),
    );
    log.sees("0", 1).await;
    for number in 1..=20 {
        edit(&world, number).await;
    }
    log.sees("20", 1).await;
    assert_eq!(log.lines(), ["0", "20"]);
}
