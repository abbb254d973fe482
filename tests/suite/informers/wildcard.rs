//! What a shard's wildcard gets wrong: pages, lists of built-ins, and mixed definitions.

use std::collections::BTreeSet;
use std::time::Duration;

use kcp_kube::testing::{Crd, ExportSpec, Fault, Kcp, Verb};
use kcp_kube::{Client, Informer, Source, WatchOptions};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::informers::kit::*;
use crate::informers::provider::{bound, client, crd, create};
use crate::support::{Tap, World, elements, kcp_scenarios, text};

kcp_scenarios!(mixed_kinds_are_named, mixed_scopes_are_named);

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// How many different widgets a list with pages of 500 has.
async fn paged_count(world: &World) -> usize {
    let (mut uids, mut token) = (BTreeSet::new(), String::new());
    loop {
        let path = format!(
            "/apis/{}/v1/widgets?limit=500&continue={token}",
            world.group()
        );
        let page = world.wildcard().read(&path, METADATA_LIST).await.json();
        let items = elements(&page["items"]).iter();
        uids.extend(items.map(|item| text(&item["metadata"]["uid"]).to_owned()));
        token = text(&page["metadata"]["continue"]).into();
        if token.is_empty() && page["code"] != 429 {
            return uids.len();
        }
    }
}

async fn all_600_arrive_where_pages_lose_some(world: World) {
    let (home, one, two) = tokio::join!(
        world.new_workspace(),
        world.new_workspace(),
        world.new_workspace()
    );
    let export = home
        .export(ExportSpec::new("widgets").resource(crd(&world)))
        .await;
    // The watch cache sorts by cluster and etcd by identity. Make the two orders differ.
    let binding_is_first_in_etcd = export.identity() < "customresources";
    let (own, consumer) = if binding_is_first_in_etcd == (one.cluster() < two.cluster()) {
        (one, two)
    } else {
        (two, one)
    };
    own.install(crd(&world).to_json()).await;
    consumer.bind(&export).await;
    for number in 0..600 {
        create(
            &world,
            [&own, &consumer][number % 2],
            "Widget",
            &format!("w{number}"),
        )
        .await;
    }
    let deadline = Instant::now() + Duration::from_secs(15 * 60);
    while paged_count(&world).await == 600 {
        assert!(Instant::now() < deadline, "this kcp pages correctly");
        sleep(seconds(5)).await;
    }

    for options in [brisk(), brisk().streaming_lists(false)] {
        let (tap, mut failures) = (Tap::new(world.shard_config(0).await), 0..5);
        tap.inject(move |request| {
            let fails = request.path.ends_with("/widgets") && failures.next().is_some();
            fails.then_some(Fault::status(503))
        });
        let client = Client::builder()
            .watch_options(options)
            .config(tap.config());
        let informer = client
            .unwrap()
            .informer(world.widgets().as_str())
            .start()
            .unwrap();
        informer.synced().await.unwrap();
        assert_eq!(informer.store().len(), 600);
    }
}

#[tokio::test]
async fn wildcard_metadata_is_never_paged() {
    all_600_arrive_where_pages_lose_some(World::empty_embedded().await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn wildcard_metadata_is_never_paged_on_kcp() {
    if std::env::var_os("KCP_KUBE_TEST_LONG").is_none() {
        return eprintln!(
            "SKIPPED: kcp's pages go wrong only after minutes; set KCP_KUBE_TEST_LONG"
        );
    }
    if let Some(world) = World::empty_on_kcp().await {
        all_600_arrive_where_pages_lose_some(world).await;
    }
}

/// The queries of the ordinary lists of namespaces that can return an object.
fn lists_of_namespaces(kcp: &Kcp) -> Vec<String> {
    let mut requests = kcp.requests();
    requests.retain(|it| {
        it.verb == Verb::List && it.path.ends_with("/namespaces") && !it.query.contains("probe")
    });
    requests.into_iter().map(|it| it.query).collect()
}

#[tokio::test(start_paused = true)]
async fn built_ins_are_streamed_after_any_failure() {
    let faults = [
        Fault::status(503),
        Fault::status(500),
        Fault::status(403),
        Fault::disconnect(),
        Fault::closed_watch(),
        Fault::silent_watch(),
        Fault::watch_error(500),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let kcp = Kcp::start_strict().await.unwrap();
        let fault = fault.on_resource("namespaces").times(2);
        let injected = kcp.inject(fault.clone());
        let client = Client::from_kube_client(kcp.kube_client()).unwrap();
        let informer = client.informer("namespaces").start().unwrap();
        until("the list", || informer.status().has_synced()).await;
        assert_eq!(injected.fired(), 2);

        kcp.inject(fault);
        kcp.cut_watches();
        kcp.root().create_namespace("later").unwrap();
        kcp.compact();
        let has_it = || names(informer.store().list()).contains(&"later".into());
        within(seconds(600), "the relist", has_it).await;
        assert_eq!(lists_of_namespaces(&kcp), NOTHING, "fault {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn built_ins_are_listed_whole_where_they_cannot_be_streamed() {
    for fault in [
        Fault::streaming_list_refused(),
        Fault::streaming_list_error(),
    ] {
        let kcp = Kcp::start_strict().await.unwrap();
        kcp.inject(fault);
        let client = Client::builder().watch_options(WatchOptions::default().page_size(1));
        let client = client.kube_client(kcp.kube_client()).unwrap();
        client
            .informer("namespaces")
            .start()
            .unwrap()
            .synced()
            .await
            .unwrap();
        assert_eq!(lists_of_namespaces(&kcp), [""]);
    }
}

fn named(informer: &Informer) -> Vec<String> {
    let status = informer.status();
    let clusters = status.conflicts().flat_map(|conflict| conflict.clusters());
    sorted(clusters.map(ToString::to_string).collect())
}

async fn a_rival_is_named(world: World, rival: Crd, words: &str) {
    let ((_export, consumer), tenant) = tokio::join!(bound(&world), world.new_workspace());
    let start = async || {
        let admin = client(world.shard_config(0).await, Source::wildcard());
        admin.informer(world.widgets().as_str()).start().unwrap()
    };
    let informer = start().await;
    informer.synced_all().await.unwrap();
    assert!(informer.status().is_complete());

    tenant.install(rival.to_json()).await;
    let both = sorted(vec![consumer.cluster().into(), tenant.cluster().into()]);
    until("the conflict", || named(&informer) == both).await;
    let status = informer.status();
    let message = status.conflicts().next().unwrap().to_string();
    assert!(
        message.contains(&format!("{words} in {}", tenant.cluster())),
        "{message}"
    );
    assert!(!status.is_complete());
    assert_eq!(names(informer.store().list()), ["a"]);

    let one_off = start().await;
    one_off.settled().await;
    assert_eq!(named(&one_off), both);

    tenant.uninstall(&rival.name()).await;
    until("its end", || informer.status().is_complete()).await;
}

async fn mixed_kinds_are_named(world: World) {
    let rival = Crd::new(world.group(), "widgets", "Gizmo");
    a_rival_is_named(world, rival, r#""Gizmo" with scope "Namespaced""#).await;
}

async fn mixed_scopes_are_named(world: World) {
    let rival = crd(&world).cluster_scoped();
    a_rival_is_named(world, rival, r#""Widget" with scope "Cluster""#).await;
}

#[tokio::test(start_paused = true)]
async fn unreadable_or_slow_definitions_hold_up_no_informer() {
    for fault in [Fault::status(403), Fault::hang()] {
        let rig = Rig::start().await;
        add(&rig.one, "a");
        rig.kcp
            .inject(fault.on_resource("customresourcedefinitions"));
        let informer = rig.client().informer(WIDGETS).start().unwrap();
        within(seconds(1), "the list", || informer.status().has_synced()).await;
        assert!(informer.settled().await.is_complete());
    }
}

#[tokio::test(start_paused = true)]
async fn informers_share_the_watch_on_definitions() {
    let rig = Rig::start().await;
    let client = rig.client();
    let start = |labels| client.informer(WIDGETS).labels(labels).start().unwrap();
    let informers = [start("a"), start("b")];
    for informer in &informers {
        informer.synced_all().await.unwrap();
    }
    assert_eq!(rig.kcp.open_watches(), 3);
}

#[tokio::test]
async fn an_empty_list_from_the_wrong_shard_empties_no_store() {
    let kcp = Kcp::start_strict().await.unwrap();
    let (team, far) = (
        kcp.create_workspace("team").unwrap(),
        kcp.add_shard("far").await.unwrap(),
    );
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    team.create(map).unwrap();
    let admin = client(kcp.config(), Source::workspace(team.cluster()));
    let informer = admin.informer("configmaps").name("a").start().unwrap();
    informer.synced().await.unwrap();

    let outage = kcp.inject(Fault::status(410).on_resource("configmaps"));
    kcp.cut_watches();
    until("the outage", || outage.fired() > 1).await;
    far.adopt(&team).unwrap();
    outage.clear();
    let says_so = || {
        informer
            .status()
            .state()
            .to_string()
            .contains("another shard")
    };
    until("the doubt", || says_so() || informer.store().is_empty()).await;
    assert!(informer.status().is_stale() && informer.store().len() == 1);
}
