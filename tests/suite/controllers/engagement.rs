//! Engagement while shards fail and workspaces move.

use crate::controllers::fixture::*;
use futures_util::StreamExt;
use kcp_kube::{ClusterEvent, controller::Health, testing::Fault};
use std::time::Duration;

#[tokio::test]
async fn a_workspace_that_moves_stays_engaged_even_if_its_new_shard_is_down() {
    let provider = Provider::start().await;
    let (kcp, clusters) = (&provider.kcp, provider.client.clusters().unwrap());
    let second = kcp.add_shard("second").await.unwrap();
    let team = provider.consumer(&kcp.root_shard(), "team");
    let mut events = clusters.subscribe();
    assert!(matches!(
        soon(events.next()).await,
        Some(ClusterEvent::Engaged(_))
    ));

    let outage = kcp.inject(Fault::status(503).on_shard("second"));
    second.adopt(&team).unwrap();
    // Longer than the time that a vanished binding is given.
    assert!(
        tokio::time::timeout(Duration::from_secs(5), events.next())
            .await
            .is_err()
    );
    assert!(!clusters.is_fresh() && !clusters.is_unbound(&name_of(&team)));
    outage.clear();
    let Some(ClusterEvent::Changed(moved)) = soon(events.next()).await else {
        panic!("not a move")
    };
    assert_eq!(
        moved.workspace().endpoint().url(),
        provider.export.url(&second)
    );

    second.remove().unwrap();
    until("the failed read", || clusters.unconfirmed().len() == 1).await;
    assert!(clusters.get(&name_of(&team)).is_some() && !clusters.is_unbound(&name_of(&team)));
}

#[tokio::test]
async fn a_hanging_or_dead_shard_holds_up_nobody_and_disengages_nobody() {
    let (provider, log) = (Provider::start().await, Log::default());
    let second = provider.kcp.add_shard("second").await.unwrap();
    let (near, far) = (
        provider.consumer(&provider.kcp.root_shard(), "near"),
        provider.consumer(&second, "far"),
    );
    let hang = provider.kcp.inject(Fault::hang().on_shard("second"));
    let (controller, clusters, seen) = (
        provider.controller(),
        provider.client.clusters().unwrap(),
        log.clone(),
    );
    let handle = controller.handle();
    tokio::spawn(controller.run(move |request| seen.done(request.key().name())));
    log.sees("near", 1).await;
    assert!(!clusters.status().has_synced());
    hang.clear();
    second.kill();
    second.revive();
    log.sees("far", 1).await;
    until("engaged", || clusters.get(&name_of(&far)).is_some()).await;

    second.kill();
    until("degraded", || {
        matches!(handle.health(), Health::Degraded(_))
    })
    .await;
    add_widget(&near, "more");
    log.sees("more", 1).await;
    assert!(handle.health().is_ready() && clusters.list().len() == 2);
}
