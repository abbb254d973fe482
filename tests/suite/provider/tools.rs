//! What a reconciler works with, through a virtual workspace.

use super::fixture::{Bucket, Served, create_bucket};
use crate::support::{DEADLINE, eventually, on_both_servers};
use k8s_openapi::api::core::v1::ConfigMap;
use kcp_kube::controller::{Controller, Manager, Recorder, Request};
use kcp_kube::lease::{Election, Split, Timing};
use kcp_kube::testing::TestKcp;
use kcp_kube::{CreateOrUpdate, ErrorKind, Full, Outcome, Workspace};
use kube::runtime::controller::Action as KubeAction;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio::sync::{mpsc, oneshot};

on_both_servers!(
    create_or_update_writes_only_what_differs_and_what_is_ours,
    repeated_events_are_merged_and_limited,
    a_request_knows_its_workspace_and_kube_rs_actions_requeue,
    replicas_cache_only_their_share_and_release_it
);

fn paint(workspace: &Workspace, name: &str, colour: &'static str) -> CreateOrUpdate<'static> {
    workspace.create_or_update(Some("default"), name, move |map: &mut ConfigMap| {
        map.data
            .get_or_insert_default()
            .insert("colour".into(), colour.into());
        Ok(())
    })
}

async fn create_or_update_writes_only_what_differs_and_what_is_ours(kcp: TestKcp) {
    let served = Served::start(&kcp).await;
    let ((a, workspace), (b, _)) = (served.bucket("a").await, served.bucket("b").await);
    let (client, tenant) = (served.tenant.client(), served.tenant.workspace());
    let read = async |name| {
        tenant
            .get("configmaps", Some("default"), name)
            .await
            .unwrap()
            .found()
            .unwrap()
    };

    for (colour, outcome) in [
        ("red", Outcome::Created),
        ("red", Outcome::Unchanged),
        ("blue", Outcome::Updated),
        ("green", Outcome::Updated),
    ] {
        assert_eq!(
            paint(&workspace, "a", colour)
                .owner(&a)
                .await
                .unwrap()
                .outcome(),
            outcome
        );
        let map = read("a").await;
        assert_eq!(
            (&map["data"]["colour"], map.object().owners().count()),
            (&json!(colour), 1)
        );
        client
            .edit_metadata(&map)
            .label("theirs", "yes")
            .await
            .unwrap();
    }
    assert_eq!(read("a").await.object().label("theirs"), Some("yes"));
    let expected = a
        .object()
        .owner_ref(served.published.consumers())
        .await
        .unwrap();
    assert_eq!(
        (&*expected.api_version, &*expected.kind),
        ("kit.example.io/v1", "Bucket")
    );

    // Another controller's is never taken, and nobody's only on request.
    let error = paint(&workspace, "a", "black")
        .owner(&b)
        .adopt()
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains(r#"controlled by the "Bucket" "a""#),
        "{error}"
    );
    paint(tenant, "free", "white").await.unwrap();
    let error = paint(&workspace, "free", "black")
        .owner(&b)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AlreadyExists, "{error}");
    assert_eq!(read("free").await["data"]["colour"], "white");
    paint(&workspace, "free", "black")
        .owner(&b)
        .adopt()
        .await
        .unwrap();
    assert!(read("free").await.object().is_owned_by(&b));

    // The garbage collector would delete these at once.
    let elsewhere = workspace.create_or_update(Some("other"), "a", |_: &mut ConfigMap| Ok(()));
    for request in [elsewhere, paint(served.provider.workspace(), "a", "red")] {
        assert_eq!(
            request.owner(&a).await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }

    let racers = (0..8).map(|n| {
        let add = move |map: &mut ConfigMap| {
            map.data
                .get_or_insert_default()
                .insert(format!("k{n}"), String::new());
            Ok(())
        };
        workspace
            .create_or_update(Some("default"), "raced", add)
            .owner(&a)
            .into_future()
    });
    let written = futures_util::future::try_join_all(racers).await.unwrap();
    assert_eq!(
        written
            .iter()
            .filter(|it| it.outcome() == Outcome::Created)
            .count(),
        1
    );
    assert_eq!(read("raced").await["data"].as_object().unwrap().len(), 8);
}

#[tokio::test]
async fn create_or_update_sends_one_request_at_rest_and_names_a_hidden_namesake() {
    use kcp_kube::testing::{Claim, ExportSpec, Kcp};
    let kcp = Kcp::start_strict().await.unwrap();
    let claim = Claim::new("", "configmaps");
    let export = kcp
        .root()
        .export(ExportSpec::new("maps").claim(claim.clone()))
        .unwrap();
    let (team, client) = (kcp.create_workspace("team").unwrap(), kcp.client().unwrap());
    let narrowed = claim.selector(json!({"matchLabels": {"shown": "yes"}}));
    team.bind_with(&export, [narrowed]).unwrap();
    let own = client.workspace(team.cluster()).unwrap();
    paint(&own, "hidden", "red").await.unwrap();
    kcp.clear_requests();
    assert_eq!(
        paint(&own, "hidden", "red").await.unwrap().outcome(),
        Outcome::Unchanged
    );
    let about = kcp
        .requests()
        .into_iter()
        .filter(|it| it.path.contains("configmaps"));
    assert_eq!(
        Vec::from_iter(about.map(|it| it.method.to_string())),
        ["GET"]
    );

    let consumers = client.with_source(kcp_kube::Source::endpoint_slice_in("root", "maps"));
    let clusters = consumers.unwrap().clusters().unwrap();
    let engaged = eventually("the tenant", async || clusters.find("root:team")).await;
    let error = paint(engaged.workspace(), "hidden", "blue")
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AlreadyExists);
    assert!(error.to_string().contains("does not show"), "{error}");
}

async fn repeated_events_are_merged_and_limited(kcp: TestKcp) {
    let served = Served::start(&kcp).await;
    let (bucket, _) = served.bucket("a").await;
    let recorder =
        || Recorder::new(served.published.consumers(), "kit").rate_limit(Duration::MAX, 4);
    let counts = async || {
        let events = served.tenant.workspace().list("events").await.unwrap();
        let ours = events
            .iter()
            .filter(|it| it["involvedObject"]["uid"] == bucket.object().uid());
        let row = |it: &Full<Value>| {
            format!("{} {} {}", it["type"], it["reason"], it["count"]).replace('"', "")
        };
        BTreeSet::from_iter(ours.map(row))
    };
    let first = recorder();
    for _ in 0..50 {
        first
            .warning(&bucket, "Full", &"é".repeat(2000))
            .await
            .unwrap();
    }
    for reason in ["A", "B", "C"] {
        first.normal(&bucket, reason, "").await.unwrap();
    }
    assert_eq!(
        Vec::from_iter(counts().await),
        ["Normal A 1", "Normal B 1", "Warning Full 2"]
    );
    recorder().normal(&bucket, "A", "").await.unwrap();
    assert!(
        counts().await.contains("Normal A 2"),
        "a restart goes on with the same Event"
    );
}

async fn a_request_knows_its_workspace_and_kube_rs_actions_requeue(kcp: TestKcp) {
    type Seen = mpsc::UnboundedSender<(Option<String>, Outcome)>;
    async fn reconcile(
        request: Request<Full<Bucket>>,
        seen: Arc<Seen>,
    ) -> anyhow::Result<KubeAction> {
        let bucket = request.object().unwrap();
        paint(&request.workspace()?, "made", "red").await?;
        let set = request
            .client()
            .set_condition(bucket, "Ready", true, "Made", "");
        seen.send((request.path(), set.await?.outcome()))?;
        Ok(KubeAction::requeue(Duration::from_millis(50)))
    }
    let served = Served::start(&kcp).await;
    let (client, (sender, mut seen)) = (served.published.consumers(), mpsc::unbounded_channel());
    let clusters = client.clusters().unwrap();
    let controller = Controller::new(client.informer_for::<Bucket>().start().unwrap());
    let run = tokio::spawn(
        controller
            .clusters(clusters.clone())
            .run_with(reconcile, sender),
    );
    create_bucket(served.tenant.workspace(), "a").await;
    let path = served.tenant.path();
    // Only the first two are caused by a change.
    for outcome in [Outcome::Updated]
        .into_iter()
        .chain([Outcome::Unchanged; 4])
    {
        let next = tokio::time::timeout(DEADLINE, seen.recv()).await.unwrap();
        assert_eq!(next, Some((Some(path.to_owned()), outcome)));
    }
    run.abort();
    assert_eq!(
        clusters.find(path).unwrap().name().as_str(),
        served.tenant.cluster()
    );
    assert!(clusters.find(served.provider.path()).is_none());
}

async fn replicas_cache_only_their_share_and_release_it(kcp: TestKcp) {
    let served = Served::start(&kcp).await;
    served.bucket("a").await;
    let (home, timing) = (
        served.provider.workspace(),
        Timing::new(Duration::from_secs(10)),
    );
    for is_split in [true, false] {
        let name = if is_split { "split" } else { "election" };
        let mut replicas = Vec::from_iter((0..2).map(|_| {
            let (stop, stopped) = oneshot::channel::<()>();
            let (store, (working, worked)) =
                (Arc::new(Mutex::new(None)), mpsc::unbounded_channel());
            let kept = store.clone();
            let service = Manager::new()
                .serve(served.published.consumers())
                .split(is_split.then(|| Split::new(home, "default", name).slots(1).timing(timing)))
                .election((!is_split).then(|| Election::new(home, "default", name).timing(timing)))
                .graceful_shutdown_on(async { _ = stopped.await })
                .controller("buckets", move |client| {
                    let (controller, working) = (
                        Controller::new(client.informer_for::<Bucket>().start()?),
                        working.clone(),
                    );
                    *kept.lock() = Some(controller.store());
                    Ok(controller.run(move |_| {
                        let _ = working.send(());
                        async { Ok(kcp_kube::controller::Action::await_change()) }
                    }))
                });
            (tokio::spawn(service.into_future()), stop, store, worked)
        }));
        let first = eventually("one to work", async || {
            replicas.iter().position(|it| !it.3.is_empty())
        })
        .await;
        let (ended, stop, ..) = replicas.remove(first);
        let (other_ended, other_stop, store, mut worked) = replicas.remove(0);
        let held = || store.lock().as_ref().map(|store| store.len());
        eventually("the other's cache", async || {
            (held() == Some(usize::from(!is_split))).then_some(())
        })
        .await;
        assert!(worked.is_empty());

        drop(stop);
        ended.await.unwrap().unwrap();
        tokio::time::timeout(DEADLINE, worked.recv())
            .await
            .unwrap()
            .unwrap();
        drop(other_stop);
        other_ended.await.unwrap().unwrap();
        for lease in home.list("leases.coordination.k8s.io").await.unwrap() {
            assert_eq!(
                lease["spec"]["holderIdentity"],
                "",
                "{}",
                lease.object().name()
            );
        }
    }
}
