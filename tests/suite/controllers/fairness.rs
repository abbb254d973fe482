//! No workspace and no endpoint takes all of what the others need.

use crate::controllers::{
    exports::{Service, widget},
    fixture::*,
};
use crate::support::{DEADLINE, Fault, World, kcp_scenarios};
use kcp_kube::{
    Client, Key, Object, Source,
    controller::{Action, Controller, Failure, Handle, Health},
    testing::Kcp,
};
use std::{future::pending, time::Duration};
use tokio::time::sleep;

kcp_scenarios!(
    a_hung_workspace_holds_no_other_up,
    requests_that_hang_on_one_shard_are_named_and_hold_no_other_up,
    cancelled_calls_leave_the_rate_limit_to_others
);

const SECOND: Duration = Duration::from_secs(1);

/// Keys whose names begin with `hang` never end. Notes each key's name, less its digits.
async fn hang_or_end(log: Log, key: Key) -> Result<Action, Failure> {
    log.note(key.name().trim_end_matches(char::is_numeric));
    if key.name().starts_with("hang") {
        pending::<()>().await;
    }
    Ok(Action::await_change())
}

fn start(controller: Controller<()>) -> (Handle, Log) {
    let (handle, log) = (controller.handle(), Log::default());
    let seen = log.clone();
    tokio::spawn(controller.run(move |key| hang_or_end(seen.clone(), key)));
    (handle, log)
}

fn enqueue(handle: &Handle, cluster: &str, name: &str, count: usize) {
    (0..count).for_each(|n| handle.enqueue(key(cluster, &format!("{name}{n}"))));
}

#[tokio::test(start_paused = true)]
async fn others_are_served_within_a_second_however_many_keys_hang() {
    let (handle, log) = start(Controller::keyed("fair"));
    enqueue(&handle, "first", "hang", 100);
    sleep(5 * SECOND).await;
    assert_eq!(log.count("hang"), 16);
    for round in 1..=40 {
        enqueue(&handle, &format!("bad{round}"), "hang", 100);
        enqueue(&handle, "good", "fine", 50);
        sleep(SECOND).await;
        assert_eq!(log.count("fine"), 50 * round);
    }
}

#[tokio::test(start_paused = true)]
async fn quick_reconciles_of_many_workspaces_run_16_at_once() {
    let (controller, log) = (Controller::keyed("quick"), Log::default());
    (0..1000).for_each(|n| enqueue(&controller.handle(), &format!("c{n}"), "a", 1));
    let seen = log.clone();
    tokio::spawn(controller.run(move |_| {
        let log = seen.clone();
        async move {
            let running = log.note("begin") - log.count("end");
            log.note(running.to_string());
            sleep(SECOND / 10).await;
            log.done("end").await
        }
    }));
    sleep(10 * SECOND).await;
    assert_eq!((log.count("end"), log.count("17")), (1000, 0));
    assert!(log.count("16") > 0);
}

#[tokio::test(start_paused = true)]
async fn an_explicit_concurrency_is_a_hard_total() {
    let (handle, log) = start(Controller::keyed("hard").concurrency(20));
    enqueue(&handle, "bad", "hang", 100);
    sleep(SECOND).await;
    enqueue(&handle, "good", "fine", 1);
    sleep(100 * SECOND).await;
    assert_eq!((log.count("hang"), log.count("fine")), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reconcile_is_named_until_it_ends() {
    let (handle, _) = start(
        Controller::keyed("stalls")
            .reconcile_timeout(60 * SECOND)
            .backoff(600 * SECOND, 600 * SECOND),
    );
    enqueue(&handle, "bad", "hang", 1);
    sleep(5 * SECOND).await;
    assert!(matches!(handle.health(), Health::Running));
    sleep(30 * SECOND).await;
    let health = handle.health();
    assert!(matches!(health, Health::Degraded(_)), "{health}");
    assert!(
        health
            .to_string()
            .contains(&key("bad", "hang0").to_string())
    );
    sleep(30 * SECOND).await;
    assert!(matches!(handle.health(), Health::Running));
}

async fn a_hung_workspace_holds_no_other_up(world: World) {
    let (provider, log) = (Service::start(&world).await, Log::default());
    let bad = provider.consumer(&world, "hang").await;
    for n in 0..20 {
        bad.add(widget(&format!("hang{n}"))).await;
    }
    let seen = log.clone();
    let controller = provider.controller();
    tokio::spawn(controller.run(move |request| hang_or_end(seen.clone(), request.key().clone())));
    log.sees("hang", 16).await;
    provider.consumer(&world, "neighbour").await;
    let far = world.new_workspace_on(0).await;
    far.bind(&provider.export).await;
    far.add(widget("far")).await;
    log.sees("neighbour", 1).await;
    log.sees("far", 1).await;
    assert_eq!(log.count("hang"), 16);
}

async fn requests_that_hang_on_one_shard_are_named_and_hold_no_other_up(world: World) {
    let world = world.with_all_shards_tapped().await;
    let (provider, log) = (Service::start(&world).await, Log::default());
    let (far, near) = tokio::join!(provider.consumer(&world, "far"), world.new_workspace());
    near.bind(&provider.export).await;
    let config = world.provider_config(provider.export.workspace()).await;
    let client = Client::builder().timeout(10 * DEADLINE);
    let client = client.config(world.tap().through(&config)).unwrap();
    let client = client
        .with_source(Source::endpoint_slice("widgets"))
        .unwrap();
    let controller = Controller::new(client.informer(WIDGETS).start().unwrap());
    let (handle, seen) = (controller.handle(), log.clone());
    tokio::spawn(controller.stalled_after(SECOND).run(move |request| {
        let (client, log) = (client.clone(), seen.clone());
        async move {
            let widget = request.object().ok_or("no widget is deleted")?;
            log.note(widget.name().trim_end_matches(char::is_numeric));
            client.get(widget).await?;
            log.done(format!("read {}", widget.name())).await
        }
    }));
    log.sees("read far", 1).await;
    // Only an event shows that the watch has opened, and no longer needs a request.
    far.add(widget("watched")).await;
    log.sees("read watched", 1).await;

    let cluster = far.cluster().to_owned();
    (world.tap()).inject(move |it| (it.shard == 1 || it.path.contains(&cluster)).then(Fault::hang));
    for n in 0..20 {
        far.add(widget(&format!("hang{n}"))).await;
    }
    log.sees("hang", 16).await;
    near.add(widget("near")).await;
    log.sees("read near", 1).await;
    assert_eq!(log.count("hang"), 16);
    until("a health that names a stalled key", || {
        let health = handle.health();
        matches!(health, Health::Degraded(_)) && health.to_string().contains(far.cluster())
    })
    .await;
}

#[tokio::test]
async fn a_hung_shard_holds_no_other_up() {
    let provider = Provider::start().await;
    let second = provider.kcp.add_shard("second").await.unwrap();
    let near = provider.consumer(&provider.kcp.root_shard(), "near");
    (0..140).for_each(|n| drop(provider.consumer(&second, &format!("hang{n}"))));
    let widgets = provider.client.informer(WIDGETS).start().unwrap();
    let own_key = |widget: &Object| [widget.key()];
    let logs = [
        Controller::keyed("informer").watches(&widgets, own_key),
        Controller::keyed("stream").watches_stream(widgets.subscribe(), own_key),
    ]
    .map(|controller| start(controller).1);
    for log in &logs {
        log.sees("hang", 128).await;
    }
    add_widget(&near, "later");
    for log in &logs {
        log.sees("later", 1).await;
        assert_eq!(log.count("hang"), 128);
    }
}

async fn cancelled_calls_leave_the_rate_limit_to_others(world: World) {
    let space = world.new_workspace().await;
    let client = Client::builder()
        .rate_limit(10, 10)
        .config(space.config())
        .unwrap();
    let client = client.with_source(Source::single()).unwrap();
    let namespaces = client.informer("namespaces").start().unwrap();
    soon(namespaces.synced()).await.unwrap();
    let (namespace, log) = (namespaces.store().list().remove(0), Log::default());
    let controller = Controller::keyed("limited").reconcile_timeout(SECOND);
    enqueue(&controller.handle(), "c", "a", 300);
    let seen = log.clone();
    tokio::spawn(controller.run(move |_| {
        let (client, namespace, log) = (client.clone(), namespace.clone(), seen.clone());
        async move {
            client.get(&namespace).await?;
            log.done("read").await
        }
    }));
    log.sees("read", 80).await;
}

#[tokio::test]
async fn a_busy_workspace_takes_only_its_turns_of_the_rate_limit() {
    let (kcp, log) = (Kcp::start_strict().await.unwrap(), Log::default());
    let client = Client::builder()
        .rate_limit(20, 1)
        .config(kcp.config())
        .unwrap();
    let ask = |name: &'static str| {
        let workspace = kcp.create_workspace(name).unwrap();
        let kube = client
            .workspace(workspace.cluster())
            .unwrap()
            .kube_client()
            .unwrap();
        let log = log.clone();
        move || {
            let (kube, log) = (kube.clone(), log.clone());
            tokio::spawn(async move {
                log.note(kube.list_api_groups().await.map_or("failed", |_| name))
            })
        }
    };
    let (busy, quiet) = (ask("busy"), ask("quiet"));
    (0..200).for_each(|_| drop(busy()));
    log.sees("busy", 2).await;
    soon(quiet()).await.unwrap();
    assert!(
        log.count("quiet") == 1 && log.count("busy") < 100,
        "{:?}",
        log.lines()
    );
}
