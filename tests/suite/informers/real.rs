//! What real servers can confirm: restarts, compaction, and CRDs that come, change and go.

use kcp_kube::{Client, ErrorKind, Factory, Informer, Source, WatchOptions};
use serde_json::json;

use crate::informers::factory::resources;
use crate::informers::kit::*;
use crate::informers::replay::{Replay, Snapshot, snapshot_of_json};
use crate::support::{Bare, Fault, Space, Tap, World, elements, scenarios, unique, widget_crd};

scenarios!(
    a_crd_comes_moves_and_goes_under_a_factory,
    cut_silent_and_expired_watches_converge
);

/// kcp puts this map into every namespace of every workspace, in its own time.
const OURS: &str = "metadata.name!=kube-root-ca.crt";

fn connect(config: kube::Config, options: WatchOptions, source: Source) -> Client {
    let client = Client::builder()
        .watch_options(options)
        .config(config)
        .unwrap();
    client.with_source(source).unwrap()
}

async fn listed(space: &Space, path: &str, informer: &Informer) -> Snapshot {
    let cluster = match space.cluster() {
        "" => kcp_kube::ClusterName::implicit().as_str().to_owned(),
        cluster => cluster.to_owned(),
    };
    let list = space
        .get(&format!("{path}?fieldSelector={OURS}"))
        .await
        .unwrap();
    snapshot_of_json(
        &informer.resource().to_string(),
        &cluster,
        elements(&list["items"]),
    )
}

/// Config maps in a namespace of their own.
struct Maps<'a> {
    space: &'a Space,
    path: String,
}

impl<'a> Maps<'a> {
    async fn new(space: &'a Space, namespace: &str) -> Self {
        let maps = Self {
            space,
            path: format!("/api/v1/namespaces/{namespace}/configmaps"),
        };
        for name in ["same", "edited", "gone", "namesake"] {
            maps.create(name).await;
        }
        maps
    }

    async fn create(&self, name: &str) {
        self.space
            .create(&self.path, json!({"metadata": {"name": name}}))
            .await;
    }

    async fn converge(&self, informer: &Informer) {
        converged(informer, listed(self.space, &self.path, informer).await).await;
    }

    /// Makes changes that a watch would report with more events than a relist does.
    async fn change(&self) -> [&'static str; 5] {
        for value in ["1", "2"] {
            self.space
                .merge(
                    &format!("{}/edited", self.path),
                    json!({"data": {"a": value}}),
                )
                .await;
        }
        self.space.delete(&format!("{}/gone", self.path)).await;
        self.space.delete(&format!("{}/namesake", self.path)).await;
        self.create("namesake").await;
        self.create("new").await;
        [
            "added namesake",
            "added new",
            "deleted gone",
            "deleted namesake",
            "modified edited",
        ]
    }
}

async fn cut_silent_and_expired_watches_converge(world: World) {
    let maps = Maps::new(world.workspace(0), world.namespace()).await;
    let client = connect(
        world.config(),
        brisk().timeout(seconds(2)),
        Source::wildcard(),
    );
    let informer = client
        .informer("configmaps")
        .namespace(world.namespace())
        .fields(OURS)
        .start()
        .unwrap();
    maps.converge(&informer).await;
    world.tap().cut_watches();
    maps.create("cut").await;
    maps.converge(&informer).await;
    world.tap().silence_watches();
    maps.create("silent").await;
    maps.converge(&informer).await;

    let mut replay = Replay::new(informer.subscribe());
    replay.drain();
    world.tap().inject(|_| Some(Fault::disconnect()));
    world.tap().cut_watches();
    until("the outage", || informer.status().is_stale()).await;
    let differences = maps.change().await;
    let mut once = Some(Fault::status(410));
    world
        .tap()
        .inject(move |request| request.is_watch().then(|| once.take())?);
    maps.converge(&informer).await;
    assert_eq!(sorted(replay.drain()), differences);
}

async fn survives_a_restart_and_a_compaction(has_watch_cache: bool) {
    let Some(bare) = Bare::private(&[&format!("--watch-cache={has_watch_cache}")]).await else {
        return;
    };
    bare.create_namespace("own").await;
    let (maps, tap) = (Maps::new(&bare, "own").await, Tap::new(bare.config()));
    let informers = [true, false].map(|protobuf| {
        let client = connect(
            tap.config(),
            brisk().protobuf(protobuf).page_size(3),
            Source::single(),
        );
        client
            .informer("configmaps")
            .namespace("own")
            .start()
            .unwrap()
    });
    let direct = connect(bare.config(), brisk(), Source::single());
    let direct = direct
        .informer("configmaps")
        .namespace("own")
        .start()
        .unwrap();
    let all = || informers.iter().chain([&direct]);
    let converge = async || {
        for informer in all() {
            maps.converge(informer).await;
        }
    };
    converge().await;
    let sent = |part| {
        tap.requests()
            .iter()
            .filter(|request| request.query.contains(part))
            .count()
    };
    assert_eq!(sent("sendInitialEvents"), 2);
    // Whether a watch cache serves streaming lists depends on the etcd behind it.
    println!(
        "pages, with watch cache {has_watch_cache}: {}",
        sent("limit=")
    );
    assert!(has_watch_cache || sent("limit=") == 0);
    let mut replays = informers
        .each_ref()
        .map(|informer| Replay::new(informer.subscribe()));
    replays.iter_mut().for_each(|replay| drop(replay.drain()));

    bare.kill();
    until("the failure", || {
        all().all(|informer| informer.status().state().error().is_some())
    })
    .await;
    assert!(all().all(|informer| informer.store().len() == 4 && informer.status().is_stale()));
    bare.restart().await;
    maps.create("restarted").await;
    converge().await;
    replays
        .iter_mut()
        .for_each(|replay| assert_eq!(replay.drain(), ["added restarted"]));

    tap.inject(|_| Some(Fault::disconnect()));
    tap.cut_watches();
    until("the outage", || {
        informers
            .iter()
            .all(|informer| informer.status().is_stale())
    })
    .await;
    let differences = maps.change().await;
    bare.compact().await;
    if has_watch_cache {
        bare.restart().await;
    }
    tap.heal();
    converge().await;
    replays
        .iter_mut()
        .for_each(|replay| assert_eq!(sorted(replay.drain()), differences));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_with_a_watch_cache_is_restarted_and_compacted() {
    survives_a_restart_and_a_compaction(true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_without_a_watch_cache_is_restarted_and_compacted() {
    survives_a_restart_and_a_compaction(false).await;
}

async fn crd_life_cycle(space: &Space, group: &str, factory: &Factory) {
    let status = factory.settled().await;
    assert!(
        status.state().is_synced() && status.problems().is_empty(),
        "{status:?}"
    );
    let resource = format!("widgets.{group}");
    let before = resources(factory);
    let mut replay = Replay::new(factory.subscribe());
    let create = async |version: &str, name: &str| {
        let widget = json!({"apiVersion": format!("{group}/{version}"), "kind": "Widget", "metadata": {"name": name}});
        space
            .create(
                &format!("/apis/{group}/{version}/namespaces/default/widgets"),
                widget,
            )
            .await;
    };
    let mut hears = async |expected: &[&str]| {
        let mut heard = Vec::new();
        until("the factory's events", || {
            let events = replay.drain().into_iter();
            heard.extend(events.filter(|event| event.ends_with("-widget")));
            heard.len() >= expected.len()
        })
        .await;
        assert_eq!(sorted(heard), expected);
    };

    space.install(widget_crd(group, "v1", &["v1"])).await;
    create("v1", "old-widget").await;
    hears(&["added old-widget"]).await;
    space.install(widget_crd(group, "v1", &["v2"])).await;
    create("v2", "new-widget").await;
    hears(&["added new-widget"]).await;
    assert_eq!(resources(factory).len(), before.len() + 1);
    space.uninstall(&resource).await;
    hears(&["deleted new-widget", "deleted old-widget"]).await;
    until("the informer's end", || resources(factory) == before).await;
}

async fn a_crd_comes_moves_and_goes_under_a_factory(world: World) {
    let client = connect(world.config(), brisk(), Source::wildcard());
    let factory = client
        .factory()
        .include(&format!("*.{}", world.group()))
        .include("namespaces");
    crd_life_cycle(world.workspace(1), world.group(), &factory.start().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_factory_covers_a_plain_cluster_as_a_crd_comes_moves_and_goes() {
    // The factory would see the APIs of all other tests on the shared one.
    let Some(bare) = Bare::private(&[]).await else {
        return;
    };
    let factory = connect(bare.config(), brisk(), Source::single())
        .factory()
        .start()
        .unwrap();
    let status = factory.settled().await;
    let troubled = status
        .informers()
        .filter(|(_, status)| !status.state().is_synced());
    assert_eq!(format!("{:?}", Vec::from_iter(troubled)), "[]");
    let all = resources(&factory);
    assert!(
        all.contains(&"deployments.apps".to_owned())
            && !all.contains(&"componentstatuses".to_owned())
    );
    crd_life_cycle(&bare, &format!("{}.example.io", unique("t")), &factory).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_plain_cluster_refuses_a_stranger_and_a_wildcard_clearly() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let stranger = connect(bare.unprivileged().config(), brisk(), Source::single());
    let factory = stranger.factory().include("secrets").start().unwrap();
    let status = factory.settled().await;
    let (_, secrets) = status.informers().next().unwrap();
    assert_eq!(
        secrets.state().error().unwrap().kind(),
        ErrorKind::Forbidden
    );

    let wildcard = connect(bare.config(), brisk(), Source::wildcard());
    let error = wildcard
        .informer("secrets")
        .start()
        .unwrap()
        .synced()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("not a kcp shard"), "{error}");
}
