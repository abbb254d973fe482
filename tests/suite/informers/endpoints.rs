//! Virtual workspaces, endpoint slices, shards and pinned identities. These need sockets.

use kcp_kube::testing::{Export, ExportSpec, Fault, Kcp, NoBinding, Shard, Verb, Workspace};
use kcp_kube::{Client, ErrorKind, Informer, Outcome, Resource, Source};
use serde_json::json;

use crate::informers::factory::resources;
use crate::informers::kit::*;
use crate::informers::replay::Replay;

/// An embedded kcp with an export of widgets that nobody has bound.
pub(crate) struct Service {
    pub(crate) kcp: Kcp,
    pub(crate) export: Export,
}

impl Service {
    pub(crate) async fn start() -> Self {
        let kcp = Kcp::start_strict().await.unwrap();
        let provider = kcp.create_workspace("provider").unwrap();
        let export = provider
            .export(ExportSpec::new("widgets").resource(widgets()))
            .unwrap();
        Self { kcp, export }
    }

    /// A workspace that has bound the export, and holds a widget of its own name.
    pub(crate) fn consumer(&self, shard: &Shard, name: &str) -> Workspace {
        let workspace = shard.create_workspace(name).unwrap();
        workspace.bind(&self.export).unwrap();
        add(&workspace, name);
        workspace
    }

    pub(crate) fn provider(&self, source: Source) -> Client {
        let client = Client::builder()
            .watch_options(brisk())
            .config(self.export.workspace().provider_config());
        client.unwrap().with_source(source).unwrap()
    }

    pub(crate) fn admin(&self, source: Source) -> Client {
        let client = Client::builder()
            .watch_options(brisk())
            .config(self.kcp.config());
        client.unwrap().with_source(source).unwrap()
    }

    fn pinned(&self) -> Resource {
        WIDGETS
            .parse::<Resource>()
            .unwrap()
            .with_identity(self.export.identity())
            .unwrap()
    }
}

pub(crate) async fn waits_with(informer: &Informer, words: &str) {
    until(words, || {
        let status = informer.status();
        status.state().is_waiting()
            && !status.is_stale()
            && status.state().to_string().contains(words)
    })
    .await;
    assert!(informer.store().is_empty());
}

#[tokio::test]
async fn a_cold_start_waits_for_the_first_binding_and_again_after_the_last() {
    for no_binding in [NoBinding::NotFound, NoBinding::Empty] {
        let service = Service::start().await;
        service.kcp.set_no_binding(no_binding);
        let shard = service.kcp.root_shard();
        let sources = [
            Source::endpoint_slice("widgets"),
            Source::virtual_workspace(&service.export.url(&shard)),
        ];
        let informers =
            sources.map(|source| service.provider(source).informer(WIDGETS).start().unwrap());
        let mut replays = informers
            .each_ref()
            .map(|informer| Replay::new(informer.subscribe()));
        for name in ["first", "second"] {
            waits_with(&informers[0], "has no URLs yet").await;
            waits_with(&informers[1], "has bound the export").await;
            let consumer = service.consumer(&shard, name);
            for informer in &informers {
                converged(informer, truth([&consumer], WIDGETS)).await;
            }
            // The informers hear nothing of the deletions.
            service.kcp.cut_watches();
            consumer.unbind(&service.export).unwrap();
        }
        waits_with(&informers[0], "has no URLs yet").await;
        waits_with(&informers[1], "has bound the export").await;
        for replay in &mut replays {
            assert_eq!(
                replay.drain(),
                [
                    "added first",
                    "synced",
                    "deleted first",
                    "added second",
                    "deleted second"
                ]
            );
        }
    }
}

#[tokio::test]
async fn a_shard_is_added_dies_returns_and_is_removed() {
    for through_slice in [true, false] {
        let service = Service::start().await;
        let near = service.consumer(&service.kcp.root_shard(), "near");
        let client = match through_slice {
            true => service.provider(Source::endpoint_slice("widgets")),
            false => service.admin(Source::shards()),
        };
        let informer = client.informer(WIDGETS).start().unwrap();
        let mut replay = Replay::new(informer.subscribe());
        informer.synced().await.unwrap();
        let shard = service.kcp.add_shard("far").await.unwrap();
        let far = service.consumer(&shard, "far");
        converged(&informer, truth([&near, &far], WIDGETS)).await;
        assert_eq!(replay.drain(), ["added near", "synced", "added far"]);

        let seen = informer
            .store()
            .in_cluster(&far.cluster().parse().unwrap())
            .remove(0);
        let written = client.edit_metadata(&seen).label("a", "b").await.unwrap();
        assert_eq!(written.outcome(), Outcome::Updated);
        assert!(seen.endpoint().url().starts_with(&shard.url()));
        informer.caught_up(written.object().unwrap()).await;
        assert_eq!(replay.drain(), ["modified far"]);

        shard.kill();
        until("the failure", || {
            informer.status().state().error().is_some()
        })
        .await;
        add(&near, "during");
        until("the living shard", || informer.store().len() == 3).await;
        assert_eq!(replay.drain(), ["added during"]);
        let status = informer.status();
        assert!(status.is_stale());
        assert_eq!(
            status
                .endpoints()
                .filter(|(_, state)| state.is_synced())
                .count(),
            1
        );
        let newcomer = client.informer(WIDGETS).labels("!absent").start().unwrap();
        newcomer.synced().await.unwrap();
        assert_eq!(names(newcomer.store().list()), ["during", "near"]);

        touch(&far, "far");
        shard.revive();
        converged(&informer, truth([&near, &far], WIDGETS)).await;
        shard.kill();
        shard.remove().unwrap();
        converged(&informer, truth([&near], WIDGETS)).await;
        assert_eq!(replay.drain(), ["modified far", "deleted far"]);
        assert_eq!(informer.status().endpoints().count(), 1);

        drop((informer, newcomer, replay));
        until("no watch, not even of the URLs", || {
            service.kcp.open_watches() == 0
        })
        .await;
    }
}

#[tokio::test]
async fn each_shard_gets_its_own_credentials() {
    let service = Service::start().await;
    let shard = service.kcp.add_shard("far").await.unwrap();
    service.kcp.root_shard().require_token("for-root");
    shard.require_token("for-far");
    let near = service.consumer(&service.kcp.root_shard(), "near");
    let far = service.consumer(&shard, "far");

    let without = service
        .admin(Source::shards())
        .informer(WIDGETS)
        .start()
        .unwrap();
    let status = without.settled().await;
    assert_eq!(
        status.state().error().unwrap().kind(),
        ErrorKind::Unauthorized
    );
    let client = Client::builder()
        .endpoint_config(shard.config())
        .config(service.kcp.config());
    let with = client
        .unwrap()
        .with_source(Source::shards())
        .unwrap()
        .informer(WIDGETS)
        .start()
        .unwrap();
    with.synced().await.unwrap();
    assert_eq!(held(&with), truth([&near, &far], WIDGETS));
}

#[tokio::test]
async fn a_pinned_informer_fails_while_bindings_are_unreadable_and_then_catches_up() {
    let service = Service::start().await;
    let first = service.consumer(&service.kcp.root_shard(), "first");
    let pinned = service
        .admin(Source::wildcard())
        .informer(service.pinned())
        .start()
        .unwrap();
    converged(&pinned, truth([&first], WIDGETS)).await;

    let unreadable = service
        .kcp
        .inject(Fault::status(403).on_resource("apibindings"));
    service.kcp.cut_watches();
    until("the failure", || pinned.status().state().error().is_some()).await;
    let second = service.consumer(&service.kcp.root_shard(), "second");
    add(&first, "marker");
    until("the known cluster", || pinned.store().len() == 2).await;
    assert!(pinned.status().is_stale());
    unreadable.clear();
    converged(&pinned, truth([&first, &second], WIDGETS)).await;
}

#[tokio::test]
async fn the_factory_follows_a_slice_and_the_shards() {
    let service = Service::start().await;
    let clients = [
        service.provider(Source::endpoint_slice("widgets")),
        service.admin(Source::shards()),
    ];
    let factories = clients.map(|client| client.factory().include("*.example.io").start().unwrap());
    assert!(factories[0].settled().await.state().is_waiting());
    let mut replays = factories
        .each_ref()
        .map(|factory| Replay::new(factory.subscribe()));
    let mut all_show = async |expected| {
        for replay in &mut replays {
            until("the factory's events", || {
                replay.drain();
                replay.state == expected
            })
            .await;
        }
    };
    let shard = service.kcp.add_shard("far").await.unwrap();
    let (near, far) = (
        service.consumer(&service.kcp.root_shard(), "near"),
        service.consumer(&shard, "far"),
    );
    all_show(truth([&near, &far], WIDGETS)).await;

    let gadgets = kcp_kube::testing::Crd::new("example.io", "gadgets", "Gadget");
    service
        .export
        .workspace()
        .export(
            ExportSpec::new("widgets")
                .resource(widgets())
                .resource(gadgets),
        )
        .unwrap();
    far.create(json!({"apiVersion": "example.io/v1", "kind": "Gadget", "metadata": {"name": "g"}}))
        .unwrap();
    let mut expected = truth([&near, &far], WIDGETS);
    expected.extend(truth([&far], "gadgets.example.io"));
    all_show(expected).await;

    shard.remove().unwrap();
    all_show(truth([&near], WIDGETS)).await;
    near.unbind(&service.export).unwrap();
    all_show(Default::default()).await;
    until("no informer", || resources(&factories[0]).is_empty()).await;
}

#[tokio::test]
async fn a_watch_that_opens_just_after_the_last_unbinding_is_not_trusted() {
    let service = Service::start().await;
    service.kcp.set_no_binding(NoBinding::Empty);
    let shard = service.kcp.root_shard();
    let consumer = service.consumer(&shard, "a");
    let slow = Fault::delay(seconds(1)).on_verb(Verb::Watch).times(1);
    let slow = service.kcp.inject(slow);
    let client = Client::builder().watch_options(brisk().timeout(seconds(3600)));
    let client = client.config(service.export.config(&shard)).unwrap();
    let informer = client.informer(WIDGETS).start().unwrap();
    until("the watch", || slow.fired() == 1).await;
    consumer.unbind(&service.export).unwrap();
    waits_with(&informer, "has bound the export").await;
}
