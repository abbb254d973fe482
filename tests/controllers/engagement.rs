use crate::fixture::*;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kcp_kube::{
    ClusterEvent, Source,
    controller::{Action, Finalize, Health, finalizer},
    testing::{Claim, Crd, ExportSpec, Fault},
};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

#[tokio::test]
async fn a_cold_start_waits_and_our_finalizer_holds_an_unbinding() {
    let (provider, log, release) = (
        Provider::start().await,
        Log::default(),
        CancellationToken::new(),
    );
    let (clusters, hook) = (provider.client.clusters().unwrap(), log.clone());
    let controller = provider.controller().on_disengage(move |cluster| {
        let run = hook.note(format!("disengaged {}", cluster.path().unwrap()));
        async move {
            if run == 1 {
                Err("once more".into())
            } else {
                Ok(())
            }
        }
    });
    let (handle, client, seen, gate) = (
        controller.handle(),
        provider.client.clone(),
        log.clone(),
        release.clone(),
    );
    tokio::spawn(controller.run(move |request| {
        let (client, log, gate) = (client.clone(), seen.clone(), gate.clone());
        async move {
            let Some(widget) = request.object() else {
                return Ok(Action::await_change());
            };
            finalizer(&client, "example.io/hold", widget, |step| async move {
                log.note(format!("{step:?}"));
                if step == Finalize::Cleanup {
                    gate.cancelled().await;
                }
                Ok(Action::await_change())
            })
            .await
        }
    }));
    until("waiting", || {
        matches!(handle.health(), Health::Waiting(_)) && clusters.status().state().is_waiting()
    })
    .await;
    assert!(!clusters.is_fresh(), "no list at all is not a fresh list");
    assert!(handle.health().is_ready() && clusters.list().is_empty());

    let team = provider.consumer(&provider.kcp.root_shard(), "team");
    log.sees("Apply", 1).await;
    team.unbind(&provider.export).unwrap();
    log.sees("Cleanup", 1).await;
    assert!(clusters.get(&name_of(&team)).is_some() && !clusters.is_unbound(&name_of(&team)));
    assert_eq!(log.count("disengaged root:team"), 0);
    release.cancel();
    log.sees("disengaged root:team", 2).await;
    assert!(team.list("apibindings.apis.kcp.io").unwrap().is_empty());
    until("unbound", || clusters.is_unbound(&name_of(&team))).await;
}

#[tokio::test]
async fn disengaging_drops_queued_work_and_waits_for_what_runs() {
    let (provider, log, release) = (
        Provider::start().await,
        Log::default(),
        CancellationToken::new(),
    );
    let team = provider.consumer(&provider.kcp.root_shard(), "team");
    let hook = log.clone();
    let controller = provider.controller().on_disengage(move |_| {
        hook.note("hook");
        async { Ok(()) }
    });
    let (handle, seen, gate) = (controller.handle(), log.clone(), release.clone());
    tokio::spawn(controller.concurrency(2).run(move |_| {
        let (log, gate) = (seen.clone(), gate.clone());
        async move {
            log.note("begin");
            gate.cancelled().await;
            log.note("end");
            Ok(Action::requeue(Duration::ZERO))
        }
    }));
    (0..9).for_each(|n| add_widget(&team, &format!("w{n}")));
    until("a backlog", || {
        handle.pending() == 10 && log.count("begin") == 2
    })
    .await;
    team.unbind(&provider.export).unwrap();
    until("the backlog to be dropped", || handle.pending() == 2).await;
    release.cancel();
    log.sees("hook", 1).await;
    assert_eq!(log.lines(), ["begin", "begin", "end", "end", "hook"]);
}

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

#[tokio::test]
async fn only_bindings_of_our_export_count_and_kube_works_there() {
    let provider = Provider::start().await;
    let (home, claims) = (
        provider.export.workspace(),
        [("apis.kcp.io", "apibindings"), ("", "configmaps")],
    );
    let spec = claims.iter().fold(
        ExportSpec::new("widgets").resource(crd()),
        |spec, (group, plural)| spec.claim(Claim::new(group, plural)),
    );
    home.export(spec).unwrap();
    let other = home
        .export(ExportSpec::new("other").resource(Crd::new("other.io", "gadgets", "Gadget")))
        .unwrap();
    provider.consumer(&provider.kcp.root_shard(), "stays");
    let team = provider.consumer(&provider.kcp.root_shard(), "team");
    team.bind(&other).unwrap();
    let clusters = provider.client.clusters().unwrap();
    let bindings = provider
        .client
        .informer("apibindings.apis.kcp.io")
        .start()
        .unwrap();
    until("all bindings", || {
        bindings.store().len() == 3 && clusters.list().len() == 2
    })
    .await;

    let kube = clusters
        .get(&name_of(&team))
        .unwrap()
        .kube_client()
        .unwrap();
    let map = serde_json::from_value(serde_json::json!({"metadata": {"name": "made"}})).unwrap();
    kube::Api::<ConfigMap>::namespaced(kube, "default")
        .create(&Default::default(), &map)
        .await
        .unwrap();
    assert!(team.get("configmaps", "default/made").is_ok());

    team.unbind(&provider.export).unwrap();
    until("disengaged", || clusters.is_unbound(&name_of(&team))).await;
    assert_eq!(clusters.list().len(), 1);
}

#[tokio::test]
async fn a_missing_slice_is_not_fresh() {
    let provider = Provider::start().await;
    let clusters = provider
        .client
        .with_source(Source::endpoint_slice("missing"))
        .unwrap()
        .clusters()
        .unwrap();
    until("waiting", || clusters.status().state().is_waiting()).await;
    assert!(!clusters.is_fresh() && !clusters.is_unbound(&"any".parse().unwrap()));
}
