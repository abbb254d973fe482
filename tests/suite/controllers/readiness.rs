//! A controller that cannot serve says so, and one that stops lets another take over.

use crate::controllers::{exports::Service, fixture::*};
use crate::support::{World, kcp_scenarios};
use kcp_kube::{
    Source,
    controller::{Action, Controller, Health},
    lease::{Election, Timing},
};
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

kcp_scenarios!(
    keys_that_wait_for_an_unserved_resource_make_it_unready,
    a_missing_lease_namespace_makes_it_unready,
    a_shutdown_with_hung_work_releases_the_lease,
);

fn timing() -> Timing {
    Timing::new(Duration::from_secs(4))
}

async fn keys_that_wait_for_an_unserved_resource_make_it_unready(world: World) {
    let provider = Service::start(&world).await;
    // A typo, and a resource that the export does not claim.
    let handles = ["configmap", "secrets"].map(|resource| {
        let owned = provider.client.informer(resource).start().unwrap();
        let controller = provider.controller().owns(owned);
        let handle = controller.handle();
        tokio::spawn(controller.run(|_| async { Ok(Action::await_change()) }));
        (resource, handle)
    });
    for (_, handle) in &handles {
        until("waiting", || matches!(handle.health(), Health::Waiting(_))).await;
    }
    provider.consumer(&world, "team").await;
    for (resource, handle) in &handles {
        until("broken", || matches!(handle.health(), Health::Broken(_))).await;
        let health = handle.health().to_string();
        assert!(
            health.contains(&format!("held back until {resource} ")),
            "{health}"
        );
    }
}

async fn a_missing_lease_namespace_makes_it_unready(world: World) {
    let space = world.new_workspace().await;
    let client = connect(space.config())
        .with_source(Source::single())
        .unwrap();
    let election = Election::new(&client.own_workspace().unwrap(), "absent", "leader");
    let candidate = election.timing(timing()).start().unwrap();
    let controller = Controller::keyed("homeless").ownership(candidate.ownership());
    let handle = controller.handle();
    tokio::spawn(controller.run(|_| async { Ok(Action::await_change()) }));
    until("broken", || matches!(handle.health(), Health::Broken(_))).await;
    assert!(handle.health().to_string().contains("absent/leader"));
    space.create_namespace("absent").await;
    until("running", || matches!(handle.health(), Health::Running)).await;
}

async fn a_shutdown_with_hung_work_releases_the_lease(world: World) {
    let space = world.new_workspace().await;
    let client = connect(space.config())
        .with_source(Source::single())
        .unwrap();
    let election = Election::new(
        &client.own_workspace().unwrap(),
        world.namespace(),
        "leader",
    );
    let (stop, log) = (CancellationToken::new(), Log::default());
    // A short Lease would shorten the timeout of its release, which is not tried again.
    let controller = Controller::keyed("hung")
        .ownership(election.start().unwrap().ownership())
        .graceful_shutdown_on(stop.clone().cancelled_owned());
    controller.handle().enqueue(key("c", "a"));
    let seen = log.clone();
    let run = tokio::spawn(controller.run(move |_| {
        seen.note("hangs");
        std::future::pending()
    }));
    log.sees("hangs", 1).await;
    stop.cancel();
    // A pod is killed after 30 s.
    timeout(Duration::from_secs(29), run)
        .await
        .unwrap()
        .unwrap()
        .unwrap();
    let path = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/leader",
        world.namespace()
    );
    let lease = space.get(&path).await.unwrap();
    assert_eq!(lease["spec"]["holderIdentity"], "");
}

#[tokio::test(start_paused = true)]
async fn the_log_names_a_stalled_key_and_an_unserved_resource_once() {
    let log = crate::support::Log::default();
    let writer = log.clone();
    // With only one subscriber, other tests' threads would turn the call sites off for this one.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _logging = tracing::subscriber::set_default(
        tracing_subscriber::fmt()
            .with_writer(move || writer.clone())
            .finish(),
    );
    let kcp = kcp_kube::testing::Kcp::start_strict().await.unwrap();
    let client = kcp_kube::Client::from_kube_client(kcp.kube_client()).unwrap();
    let typo = client.informer("configmap").start().unwrap();
    for controller in [
        Controller::keyed("hangs"),
        Controller::keyed("waits").watches(typo, |_| None),
    ] {
        controller.handle().enqueue(key("c", "a"));
        tokio::spawn(controller.run(|_| std::future::pending()));
    }
    tokio::time::sleep(Duration::from_secs(60)).await;
    let (text, stalled) = (
        log.text(),
        format!("the reconcile of {} has run", key("c", "a")),
    );
    for line in [stalled.as_str(), "held back until configmap is served"] {
        assert_eq!(text.matches(line).count(), 1, "{text}");
    }
}
