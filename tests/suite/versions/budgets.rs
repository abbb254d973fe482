//! What a census and a migration cost. With `--nocapture` these tests print their figures.

use crate::support::{Request, Tap, World, kcp_scenarios};
use crate::versions::fixture::{
    Embedded, GROUP, Tenant, WIDGETS, export, publish, run, run_interrupted, stored, tapped, v1,
    v2, widget,
};
use kcp_kube::versions::Versions;
use kcp_kube::{Client, Source};
use serde_json::json;

kcp_scenarios!(
    a_census_costs_a_few_requests_for_each_workspace_and_none_for_an_object,
    an_admin_writes_once_to_what_needs_it_and_a_provider_twice_to_all,
);

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n}")).collect()
}

fn writes(requests: Vec<Request>) -> Vec<String> {
    let writes = requests.into_iter().filter(|it| it.method != "GET");
    writes
        .map(|it| it.path.rsplit('/').next().unwrap().to_owned())
        .collect()
}

async fn a_census_costs_a_few_requests_for_each_workspace_and_none_for_an_object(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let bound = || Tenant::bound(&world, &export, 0);
    let (small, large) = tokio::join!(bound(), bound());
    let large = large.with(names("w", 100)).await;
    publish(&export, v2(group, &["size"]), &[&small, &large]).await;
    assert_eq!(
        stored(&tapped(&world).census().await.unwrap()),
        [("v1", 104)]
    );

    // A server that is not ready for a first request asks for another.
    let requests = Vec::from_iter(world.requests().into_iter().filter(|it| it.status != 429));
    let [small, large] = [small, large].map(|tenant| {
        requests
            .iter()
            .filter(|it| it.path.contains(tenant.space.cluster()))
            .count()
    });
    let shared = requests.len() - small - large;
    println!("a census: {large} requests for each workspace, and {shared} more");
    assert!(
        small == large && large <= 5 && shared <= 15,
        "{requests:#?}"
    );
}

async fn an_admin_writes_once_to_what_needs_it_and_a_provider_twice_to_all(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let bound = || Tenant::bound(&world, &export, 0);
    let (one, two) = tokio::join!(bound(), bound());
    let (one, two) = tokio::join!(one.with(names("old", 38)), two.with(names("old", 38)));
    one.forge("a", "v2").await;
    publish(&export, v2(group, &["size"]), &[&one, &two]).await;
    let mut due = 40;
    for n in 0..10 {
        for tenant in [&one, &two] {
            tenant.apply("v2", &format!("new{n}"), json!({})).await.ok();
            // Stored at v2, with managedFields at v1.
            tenant
                .apply("v1", &format!("managed{n}"), json!({"size": 1}))
                .await
                .ok();
        }
        due += 1;
    }
    let at = |tenant: &Tenant| {
        let client = Client::from_config(world.config()).unwrap();
        let client = client.with_source(Source::workspace(tenant.space.cluster()));
        Versions::new(&client.unwrap(), world.widgets()).unwrap()
    };
    let (report, _) = run(at(&one).migration()).await;
    assert_eq!((report.migrated(), report.current()), (due, 10));
    let written = writes(world.requests());
    println!(
        "an admin: {} writes for {due} objects that need one",
        written.len()
    );
    assert!(written.len() * 10 <= due * 11 && !written.iter().any(|it| it.starts_with("new")));
    world.clear_requests();
    assert_eq!(run(at(&one).migration()).await.0.current(), 60);
    assert_eq!(writes(world.requests()), [""; 0]);

    // A slice's URLs would lead past the tap.
    let mut account = world.provider_config(export.workspace()).await;
    account.cluster_url = world.shard_config(0).await.cluster_url;
    let tap = Tap::new(account);
    let (shard, provider) = (tap.config().cluster_url, export.workspace().cluster());
    let url = format!("{shard}services/apiexport/{provider}/widgets");
    let client = Client::from_config(tap.config()).unwrap();
    let client = client.with_source(Source::virtual_workspace(&url)).unwrap();
    let (report, _) = run(Versions::new(&client, world.widgets()).unwrap().migration()).await;
    assert_eq!(
        (report.is_verified(), report.migrated() + report.current()),
        (true, 120)
    );
    let written = writes(tap.requests()).len();
    println!("a provider: {written} writes for 120 objects");
    assert!(written * 10 <= 120 * 22);
    assert_eq!(two.stored().await, ["v2"; 60]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_admin_leaves_alone_what_a_tenant_has_rewritten_since_the_list() {
    let rig = Embedded::start().await;
    let between = names("a", 6);
    for name in &between {
        rig.tenant.create(widget(GROUP, name)).unwrap();
    }
    rig.publish(v2(GROUP, &["size"]));
    // The turn of `b` comes 7 s after the first, by when the shard has told of the write.
    let migration = rig.admin().migration().rate_limit(1);
    let (_, lines) = run_interrupted(migration, async || {
        rig.tenant
            .patch(WIDGETS, "b", json!({"spec": {"size": 4}}))
            .unwrap();
    })
    .await;
    let mut expected = vec!["a migrated".to_owned()];
    expected.extend(between.iter().map(|name| format!("{name} migrated")));
    expected.push("b current".to_owned());
    assert_eq!(lines, expected);
    assert_eq!(rig.patches().len(), 1 + between.len());
}

/// The most bytes that `work` holds at once, on a thread that does nothing else.
async fn peak(work: impl AsyncFnOnce() + Send + 'static) -> u64 {
    let measure = move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        allocation_counter::measure(|| runtime.block_on(work())).bytes_max
    };
    tokio::task::spawn_blocking(measure).await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_census_needs_an_informers_memory_and_holds_no_bodies() {
    const WORKSPACES: usize = 100;
    const EACH: usize = 100;
    let rig = Embedded::start().await;
    rig.publish(v1(GROUP).schema(
        "v1",
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
    ));
    for name in names("w", WORKSPACES) {
        let workspace = rig.kcp.create_workspace(&name).unwrap();
        workspace.bind(&rig.export).unwrap();
        for name in names("widget-", EACH) {
            let mut widget = widget(GROUP, &name);
            widget["spec"]["text"] = "x".repeat(300).into();
            widget["metadata"]["managedFields"] =
                json!([{"manager": "m", "apiVersion": "example.io/v1"}]);
            workspace.create(widget).unwrap();
        }
    }
    let [first, second] = [rig.kcp.config(), rig.kcp.config()];
    let informer = peak(async move || {
        let informer = Client::from_config(first)
            .unwrap()
            .informer(WIDGETS)
            .start()
            .unwrap();
        informer.synced().await.unwrap();
        assert_eq!(informer.store().len(), WORKSPACES * EACH + 2);
    })
    .await;
    let census = peak(async move || {
        let widgets = Versions::new(&Client::from_config(second).unwrap(), WIDGETS).unwrap();
        assert_eq!(
            stored(&widgets.census().await.unwrap()),
            [("v1", WORKSPACES * EACH + 2)]
        );
    })
    .await;
    println!("at their peak, an informer holds {informer} bytes and a census {census}");
    assert!(census <= informer * 2, "{census} and {informer}");
}
