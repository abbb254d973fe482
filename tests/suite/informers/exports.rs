//! Slices, shards, identities and workspaces without faults, on the embedded server and on kcp.

use k8s_openapi::api::core::v1::ConfigMap;
use kcp_kube::testing::{Crd, ExportSpec};
use kcp_kube::{Client, ErrorKind, Informer, Outcome, Resource, Source};
use serde_json::{Value, json};

use crate::informers::endpoints::waits_with;
use crate::informers::factory::resources;
use crate::informers::kit::{brisk, converged, held, seconds, sorted, until};
use crate::informers::replay::{Replay, Snapshot, snapshot_of_json};
use crate::support::{Export, Space, World, kcp_scenarios};

kcp_scenarios!(
    a_cold_start_waits_for_the_first_binding_and_again_after_the_last,
    a_missing_slice_is_waited_for_and_a_forbidden_one_fails,
    each_shard_is_followed_and_written_to,
    a_tenants_own_crd_of_the_same_name_is_left_alone,
    the_factory_follows_an_export_that_grows_and_loses_its_consumers,
    an_api_comes_changes_its_version_and_goes_with_its_workspace,
    built_ins_come_in_full_across_workspaces,
);

/// An export of widgets that nobody has bound.
struct Service<'a> {
    world: &'a World,
    export: Export,
    provider: kube::Config,
}

impl<'a> Service<'a> {
    async fn start(world: &'a World) -> Self {
        let home = world.new_workspace().await;
        let export = home
            .export(ExportSpec::new("widgets").resource(widget_api(world)))
            .await;
        let provider = world.provider_config(&home).await;
        Self {
            world,
            export,
            provider,
        }
    }

    /// A workspace that has bound the export, and holds one widget.
    async fn consumer(&self, shard: usize, name: &str) -> Space {
        let space = self.world.new_workspace_on(shard).await;
        space.bind(&self.export).await;
        self.add(&space, name).await;
        space
    }

    async fn add(&self, space: &Space, name: &str) {
        space.add(named(self.world, name)).await;
    }

    fn provider(&self, source: Source) -> Client {
        connect(self.provider.clone(), source)
    }

    fn follow(&self, client: &Client) -> Informer {
        client.informer(self.world.widgets()).start().unwrap()
    }

    /// The widgets that the server holds.
    async fn truth<const N: usize>(&self, spaces: [&Space; N]) -> Snapshot {
        let (mut all, widgets) = (Snapshot::new(), self.world.widgets());
        for space in spaces {
            let objects = space.objects(&widgets).await;
            all.extend(snapshot_of_json(&widgets, space.cluster(), &objects));
        }
        all
    }
}

fn widget_api(world: &World) -> Crd {
    Crd::new(world.group(), "widgets", "Widget")
}

fn named(world: &World, name: &str) -> Value {
    let version = format!("{}/v1", world.group());
    json!({"apiVersion": version, "kind": "Widget", "metadata": {"name": name}})
}

/// kcp leaves a watch open when its API goes, so only the next one can tell.
fn connect(config: kube::Config, source: Source) -> Client {
    let builder = Client::builder().watch_options(brisk().timeout(seconds(5)));
    builder.config(config).unwrap().with_source(source).unwrap()
}

/// Past the tap, whose plain HTTP would not do for the other shards.
async fn admin(world: &World, source: Source) -> Client {
    connect(world.shard_config(0).await, source)
}

async fn a_cold_start_waits_for_the_first_binding_and_again_after_the_last(world: World) {
    let service = Service::start(&world).await;
    let consumer = world.new_workspace_on(1).await;
    let sources = [
        Source::endpoint_slice("widgets"),
        Source::virtual_workspace(&service.export.url(&consumer)),
    ];
    let informers = sources.map(|source| service.follow(&service.provider(source)));
    let mut replays = informers
        .each_ref()
        .map(|informer| Replay::new(informer.subscribe()));
    for name in ["first", "second"] {
        waits_with(&informers[0], "has no URLs yet").await;
        waits_with(&informers[1], "has bound the export").await;
        consumer.bind(&service.export).await;
        service.add(&consumer, name).await;
        for informer in &informers {
            converged(informer, service.truth([&consumer]).await).await;
        }
        consumer.unbind(&service.export).await;
    }
    waits_with(&informers[0], "has no URLs yet").await;
    waits_with(&informers[1], "has bound the export").await;
    for replay in &mut replays {
        // The first list may come before the first widget.
        let mut events = replay.drain();
        events[..2].sort();
        assert_eq!(
            events,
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

async fn a_missing_slice_is_waited_for_and_a_forbidden_one_fails(world: World) {
    let service = Service::start(&world).await;
    let informer = service.follow(&service.provider(Source::endpoint_slice("late")));
    waits_with(&informer, "does not exist yet").await;
    let spec = ExportSpec::new("late").resource(widget_api(&world));
    let late = service.export.workspace().export(spec).await;
    let consumer = world.new_workspace().await;
    consumer.bind(&late).await;
    service.add(&consumer, "a").await;
    converged(&informer, service.truth([&consumer]).await).await;

    let foreign = service.provider(Source::endpoint_slice_in(consumer.path(), "late"));
    let refused = service.follow(&foreign).synced().await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Forbidden);
}

async fn each_shard_is_followed_and_written_to(world: World) {
    let service = Service::start(&world).await;
    let near = service.consumer(0, "near").await;
    let clients = [
        service.provider(Source::endpoint_slice("widgets")),
        admin(&world, Source::shards()).await,
    ];
    let informers = clients.each_ref().map(|client| service.follow(client));
    for informer in &informers {
        converged(informer, service.truth([&near]).await).await;
    }
    let far = service.consumer(1, "far").await;
    let far_url = world.shard_config(1).await.cluster_url;
    for (index, (client, informer)) in clients.iter().zip(&informers).enumerate() {
        converged(informer, service.truth([&near, &far]).await).await;
        assert_eq!(informer.status().endpoints().count(), world.shard_count());
        let mut replay = Replay::new(informer.subscribe());
        replay.drain();

        let seen = informer
            .store()
            .in_cluster(&far.cluster().parse().unwrap())
            .remove(0);
        assert!(
            seen.endpoint()
                .url()
                .contains(far_url.authority().unwrap().as_str())
        );
        let written = client
            .edit_metadata(&seen)
            .label("by", index.to_string())
            .await
            .unwrap();
        assert_eq!(written.outcome(), Outcome::Updated);
        informer.caught_up(written.object().unwrap()).await;
        assert_eq!(replay.drain(), ["modified far"]);
    }
}

async fn a_tenants_own_crd_of_the_same_name_is_left_alone(world: World) {
    let service = Service::start(&world).await;
    let tenant = world.new_workspace().await;
    tenant.install(widget_api(&world).to_json()).await;
    service.add(&tenant, "own").await;
    let admin = admin(&world, Source::wildcard()).await;
    let resource = world.widgets().parse::<Resource>().unwrap();
    let resource = resource.with_identity(service.export.identity()).unwrap();
    let pinned = admin.informer(resource.clone()).start().unwrap();
    let mut replay = Replay::new(pinned.subscribe());
    let status = pinned.settled().await;
    assert!(status.state().is_waiting(), "{status:?}");

    let consumer = service.consumer(0, "bound").await;
    let full = admin.informer(resource).full::<Value>().start().unwrap();
    let provided = service.follow(&service.provider(Source::endpoint_slice("widgets")));
    converged(&pinned, service.truth([&consumer]).await).await;
    for (space, name) in [(&tenant, "own"), (&consumer, "bound")] {
        space
            .patch(
                &world.widgets(),
                name,
                json!({"metadata": {"labels": {"a": "b"}}}),
            )
            .await;
    }
    converged(&pinned, service.truth([&consumer]).await).await;
    converged(&full, held(&pinned)).await;
    converged(&provided, held(&pinned)).await;
    converged(
        &service.follow(&admin),
        service.truth([&consumer, &tenant]).await,
    )
    .await;
    // The first list may come before the news of the binding.
    assert_eq!(
        sorted(replay.drain()),
        ["added bound", "modified bound", "synced"]
    );
}

async fn the_factory_follows_an_export_that_grows_and_loses_its_consumers(world: World) {
    let service = Service::start(&world).await;
    let clients = [
        service.provider(Source::endpoint_slice("widgets")),
        admin(&world, Source::shards()).await,
    ];
    let pattern = format!("*.{}", world.group());
    let factories = clients.map(|client| client.factory().include(&pattern).start().unwrap());
    assert!(factories[0].settled().await.state().is_waiting());
    let mut replays = factories
        .each_ref()
        .map(|factory| Replay::new(factory.subscribe()));
    let mut all_show = async |expected: Snapshot| {
        for (index, replay) in replays.iter_mut().enumerate() {
            until(&format!("factory {index} to show {expected:?}"), || {
                replay.drain();
                replay.state == expected
            })
            .await;
        }
    };
    let (near, far) = tokio::join!(service.consumer(0, "near"), service.consumer(1, "far"));
    all_show(service.truth([&near, &far]).await).await;

    let spec = ExportSpec::new("widgets").resource(widget_api(&world));
    let spec = spec.resource(Crd::new(world.group(), "gadgets", "Gadget"));
    let export = service.export.workspace().export(spec).await;
    far.bind(&export).await;
    let version = format!("{}/v1", world.group());
    let gadget = far
        .add(json!({"apiVersion": version, "kind": "Gadget", "metadata": {"name": "g"}}))
        .await;
    let mut expected = service.truth([&near, &far]).await;
    let gadgets = format!("gadgets.{}", world.group());
    expected.extend(snapshot_of_json(&gadgets, far.cluster(), &[gadget]));
    all_show(expected).await;

    far.unbind(&export).await;
    all_show(service.truth([&near]).await).await;
    near.unbind(&export).await;
    all_show(Snapshot::new()).await;
    until("no informer", || resources(&factories[0]).is_empty()).await;
}

async fn an_api_comes_changes_its_version_and_goes_with_its_workspace(world: World) {
    let space = world.new_workspace().await;
    let client = admin(&world, Source::workspace(space.path())).await;
    let metadata = client.informer(world.widgets()).start().unwrap();
    let full = client
        .informer(world.widgets())
        .full::<Value>()
        .start()
        .unwrap();
    until("waiting", || metadata.status().state().is_waiting()).await;
    let mut replay = Replay::new(metadata.subscribe());

    space.install(widget_api(&world).to_json()).await;
    space.add(named(&world, "a")).await;
    // `Synced` is sent only after the list is in the store.
    until("the widget", || {
        metadata.status().has_synced() && metadata.store().len() == 1
    })
    .await;
    assert_eq!(sorted(replay.drain()), ["added a", "synced"]);

    space
        .install(widget_api(&world).versions(["v2"]).retired("v1").to_json())
        .await;
    space
        .patch(
            &world.widgets(),
            "a",
            json!({"metadata": {"labels": {"a": "b"}}}),
        )
        .await;
    let v2 = format!("{}/v2", world.group());
    until("the new version", || {
        full.store().list().iter().any(|it| it["apiVersion"] == v2)
            && metadata
                .store()
                .list()
                .iter()
                .any(|it| it.label("a").is_some())
    })
    .await;
    assert_eq!(replay.drain(), ["modified a"]);

    world.delete_workspace(&space).await;
    until("the deletion", || metadata.store().is_empty()).await;
    assert_eq!(replay.drain(), ["deleted a"]);
}

async fn built_ins_come_in_full_across_workspaces(world: World) {
    let (one, two) = tokio::join!(world.new_workspace(), world.new_workspace());
    let mut expected = Snapshot::new();
    for (space, colour) in [(&one, "red"), (&two, "blue")] {
        let metadata = json!({"name": "a", "labels": world.labels()});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": colour}});
        expected.extend(snapshot_of_json(
            "configmaps",
            space.cluster(),
            &[space.add(map).await],
        ));
    }
    let client = admin(&world, Source::wildcard()).await;
    let maps = || client.informer("configmaps").labels(world.label().as_str());
    let typed = maps().typed::<ConfigMap>().start().unwrap();
    let dynamic = maps().dynamic().start().unwrap();
    converged(&typed, expected).await;
    converged(&dynamic, held(&typed)).await;
    let blue = two.cluster().parse().unwrap();
    assert_eq!(
        typed.store().in_cluster(&blue)[0].data.as_ref().unwrap()["colour"],
        "blue"
    );
    assert_eq!(
        dynamic.store().in_cluster(&blue)[0].data["data"]["colour"],
        "blue"
    );

    one.install(widget_api(&world).to_json()).await;
    let custom = client.informer(world.widgets()).dynamic().start().unwrap();
    let state = custom.settled().await.state().to_string();
    assert!(
        state.starts_with("waiting") && state.contains("identity"),
        "{state}"
    );
}
