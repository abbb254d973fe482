use crate::leases::process::{LEASE_SECONDS, Referee, connect, leases, soon, timing};
use crate::support::{Fault, Tap, World, eventually, scenarios, text};
use kcp_kube::{
    Client, ErrorKind,
    lease::{Candidate, Election, Split, Timing},
};
use serde_json::json;
use std::time::{Duration, Instant};

scenarios!(
    a_leader_that_is_cut_off_stops_before_its_namesake_starts,
    stepping_down_waits_for_permits,
    a_stuck_permit_is_revoked_and_the_lease_left_to_expire,
    a_deleted_lease_gives_no_second_leader,
    lost_replies_neither_lose_nor_double_the_lease,
    a_foreign_holder_expires_by_our_clock,
);

fn candidate(world: &World, timing: Timing) -> (Tap, Candidate) {
    let (tap, workspace) = connect(world);
    let election = Election::new(&workspace, world.namespace(), "lock").identity("same");
    (tap, election.timing(timing).start().unwrap())
}

async fn a_leader_that_is_cut_off_stops_before_its_namesake_starts(world: World) {
    let (tap, first) = candidate(&world, timing());
    let permit = soon(first.lead()).await.unwrap();
    let (_tap, second) = candidate(&world, timing());
    let referee = Referee::default();
    let _work = [&first, &second].map(|each| referee.work(each.ownership()));
    soon(second.ownership().synced()).await.unwrap();
    assert_eq!(second.leader().unwrap(), first.ownership().holder());

    tap.inject(|_| Some(Fault::hang()));
    soon(permit.revoked()).await;
    assert!(!first.is_leader());
    drop(soon(second.lead()).await.unwrap());
    let error = first.ownership().state().error().cloned().unwrap();
    assert_eq!(error.kind(), ErrorKind::Timeout);

    tap.heal();
    soon(second.step_down()).await.unwrap();
    drop(soon(first.lead()).await.unwrap());
    assert!(permit.is_revoked());
    referee.assert_no_overlap();
}

async fn stepping_down_waits_for_permits(world: World) {
    let (tap, leader) = candidate(&world, timing().handover(Duration::from_secs(600)));
    let permit = soon(leader.lead()).await.unwrap();
    let path = format!("{}/lock", leases(&world));
    let spec = async || world.workspace(0).get(&path).await.unwrap()["spec"].take();
    let (left, ()) = tokio::join!(soon(leader.step_down()), async {
        eventually("no new permits", async || {
            (!leader.is_leader()).then_some(())
        })
        .await;
        tap.clear_requests();
        let renewals = || tap.requests().iter().filter(|r| r.method == "PUT").count();
        eventually("renewals", async || (renewals() > 2).then_some(())).await;
        assert_eq!(spec().await["holderIdentity"], leader.ownership().holder());
        drop(permit);
    });
    left.unwrap();
    assert_eq!(text(&spec().await["holderIdentity"]), "");
    assert_eq!(leader.lead().await.unwrap_err().kind(), ErrorKind::Config);
}

async fn a_stuck_permit_is_revoked_and_the_lease_left_to_expire(world: World) {
    let (_tap, leader) = candidate(&world, timing().handover(Duration::from_millis(100)));
    let permit = soon(leader.lead()).await.unwrap();
    let left = soon(leader.step_down()).await;
    assert!(permit.is_revoked());
    let lease = format!("{}/lock", leases(&world));
    let lease = world.workspace(0).get(&lease).await.unwrap();
    assert_eq!(lease["spec"]["holderIdentity"], leader.ownership().holder());
    assert!(left.unwrap_err().to_string().contains("never dropped"));
}

async fn a_deleted_lease_gives_no_second_leader(world: World) {
    let (tap, first) = candidate(&world, timing());
    let permit = soon(first.lead()).await.unwrap();
    tap.inject(|_| Some(Fault::disconnect()));
    let lease = format!("{}/lock", leases(&world));
    world.workspace(0).delete(&lease).await;
    let (_tap, second) = candidate(&world, timing());
    drop(soon(second.lead()).await.unwrap());
    assert!(permit.is_revoked());
}

async fn lost_replies_neither_lose_nor_double_the_lease(world: World) {
    let (tap, workspace) = connect(&world);
    let mut writes = 0;
    tap.inject(move |request| {
        writes += usize::from(request.method != "GET");
        (request.method != "GET" && writes % 2 == 1).then_some(Fault::lost_reply())
    });
    let started = Instant::now();
    let election = Election::new(&workspace, world.namespace(), "lock");
    let leader = election.timing(timing()).start().unwrap();
    drop(soon(leader.lead()).await.unwrap());
    assert!(
        started.elapsed() >= Duration::from_secs(LEASE_SECONDS),
        "it was created"
    );
    let lease = format!("{}/lock", leases(&world));
    let lease = world.workspace(0).get(&lease).await.unwrap();
    assert_eq!(lease["spec"]["leaseTransitions"], 0);
}

async fn a_foreign_holder_expires_by_our_clock(world: World) {
    for (name, time) in [("past", "2001"), ("future", "2999")] {
        let time = format!("{time}-01-01T00:00:00.000000Z");
        let spec = json!({
            "holderIdentity": "go", "leaseDurationSeconds": 2, "leaseTransitions": 7,
            "acquireTime": time, "renewTime": time,
        });
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": name, "labels": {"kept": "yes"}}, "spec": spec,
        });
        world.workspace(0).create(&leases(&world), lease).await;
        let (started, (_tap, workspace)) = (Instant::now(), connect(&world));
        let election = Election::new(&workspace, world.namespace(), name);
        let leader = election.timing(timing()).start().unwrap();
        drop(soon(leader.lead()).await.unwrap());
        assert!(started.elapsed() >= Duration::from_secs(2));

        let path = format!("{}/{name}", leases(&world));
        let lease = world.workspace(0).get(&path).await.unwrap();
        assert_eq!(lease["metadata"]["labels"]["kept"], "yes");
        assert_eq!(lease["spec"]["leaseTransitions"], 8);
        assert_eq!(lease["spec"]["leaseDurationSeconds"], LEASE_SECONDS);
        assert_ne!(lease["spec"]["acquireTime"], time);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn missing_rights_are_an_error() {
    let Some(bare) = crate::support::Bare::shared().await else {
        return;
    };
    let client = Client::from_config(bare.unprivileged().config()).unwrap();
    let election = Election::new(&client.own_workspace().unwrap(), "default", "lock");
    let error = soon(election.start().unwrap().lead()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Forbidden);
    assert!(error.to_string().contains("get the Lease default/lock"));
}

#[tokio::test]
async fn bad_input_is_refused() {
    let (_tap, workspace) = connect(&World::embedded().await);
    let election = || Election::new(&workspace, "default", "lock");
    let late = Timing::default().renew_deadline(Duration::from_secs(15));
    let errors = [
        Election::new(&workspace, "default", "../x").start().err(),
        Election::new(&workspace, "a/b", "lock").start().err(),
        election().identity("").start().err(),
        election().timing(late).start().err(),
        election().timing(Timing::new(Duration::ZERO)).start().err(),
        election().timing(Timing::new(Duration::MAX)).start().err(),
        Split::new(&workspace, "default", "a,b").start().err(),
        Split::new(&workspace, "default", "a")
            .slots(0)
            .start()
            .err(),
    ];
    for error in errors {
        assert_eq!(error.unwrap().kind(), ErrorKind::InvalidInput);
    }
}
