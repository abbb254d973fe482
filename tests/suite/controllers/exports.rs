//! A provider's controllers behind its endpoint slice, on the embedded server and on kcp.

use crate::controllers::fixture::{Log, WIDGETS, connect, crd, key, soon, until};
use crate::support::{Export, Space, World, eventually, example, kcp_scenarios};
use k8s_openapi::api::core::v1::ConfigMap;
use kcp_kube::{
    Client, ClusterName, Source,
    controller::{Action, Controller, Finalize, Health, Manager, finalizer},
    lease::{Election, Timing},
    testing::{Claim, Crd, ExportSpec},
};
use serde_json::{Value, json};
use std::{process::Stdio, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Command,
};
use tokio_util::sync::CancellationToken;

kcp_scenarios!(
    a_cold_start_waits_and_our_finalizer_holds_an_unbinding,
    disengaging_drops_queued_work_and_waits_for_what_runs,
    only_bindings_of_our_export_count_and_kube_works_there,
    a_missing_slice_is_not_fresh,
    a_standby_is_ready_queues_nothing_and_catches_up_when_it_leads,
    a_controller_added_late_begins_with_what_is_known,
    the_provider_example_serves_a_consumer_and_its_probes,
);

const BINDINGS: &str = "apibindings.apis.kcp.io";

/// An export of widgets, and its provider's client.
pub(crate) struct Service {
    pub(crate) export: Export,
    pub(crate) client: Client,
}

impl Service {
    pub(crate) async fn start(world: &World) -> Self {
        let home = world.new_workspace().await;
        let export = home
            .export(ExportSpec::new("widgets").resource(crd()))
            .await;
        let client = connect(world.provider_config(&home).await);
        let client = client
            .with_source(Source::endpoint_slice("widgets"))
            .unwrap();
        Self { export, client }
    }

    /// A bound workspace on the last shard, with one widget.
    pub(crate) async fn consumer(&self, world: &World, name: &str) -> Space {
        let space = world.new_workspace_on(1).await;
        space.bind(&self.export).await;
        space.add(widget(name)).await;
        space
    }

    pub(crate) fn controller(&self) -> Controller {
        Controller::new(self.client.informer(WIDGETS).start().unwrap())
            .clusters(self.client.clusters().unwrap())
    }
}

pub(crate) fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": name}})
}

fn cluster_of(space: &Space) -> ClusterName {
    space.cluster().parse().unwrap()
}

async fn a_cold_start_waits_and_our_finalizer_holds_an_unbinding(world: World) {
    let (provider, log, release) = (
        Service::start(&world).await,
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

    let team = provider.consumer(&world, "team").await;
    log.sees("Apply", 1).await;
    team.remove(BINDINGS, "widgets").await;
    let disengaged = format!("disengaged {}", team.path());
    log.sees("Cleanup", 1).await;
    assert!(clusters.get(&cluster_of(&team)).is_some() && !clusters.is_unbound(&cluster_of(&team)));
    assert_eq!(log.count(&disengaged), 0);
    release.cancel();
    log.sees(&disengaged, 2).await;
    assert_eq!(team.object(BINDINGS, "widgets").await, None);
    until("unbound", || clusters.is_unbound(&cluster_of(&team))).await;
}

async fn disengaging_drops_queued_work_and_waits_for_what_runs(world: World) {
    let (provider, log, release) = (
        Service::start(&world).await,
        Log::default(),
        CancellationToken::new(),
    );
    let team = provider.consumer(&world, "team").await;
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
    for n in 0..9 {
        team.add(widget(&format!("w{n}"))).await;
    }
    until("a backlog", || {
        handle.pending() == 10 && log.count("begin") == 2
    })
    .await;
    team.unbind(&provider.export).await;
    until("the backlog to be dropped", || handle.pending() == 2).await;
    release.cancel();
    log.sees("hook", 1).await;
    assert_eq!(log.lines(), ["begin", "begin", "end", "end", "hook"]);
}

async fn only_bindings_of_our_export_count_and_kube_works_there(world: World) {
    let provider = Service::start(&world).await;
    let (home, claims) = (
        provider.export.workspace(),
        [("apis.kcp.io", "apibindings"), ("", "configmaps")],
    );
    let spec = claims.iter().fold(
        ExportSpec::new("widgets").resource(crd()),
        |spec, (group, plural)| spec.claim(Claim::new(group, plural)),
    );
    home.export(spec).await;
    let other = home
        .export(ExportSpec::new("other").resource(Crd::new("other.io", "gadgets", "Gadget")))
        .await;
    let stays = provider.consumer(&world, "stays").await;
    let team = provider.consumer(&world, "team").await;
    team.bind(&other).await;
    // Each workspace also binds kcp's own exports.
    let all = stays.objects(BINDINGS).await.len() + team.objects(BINDINGS).await.len();
    let clusters = provider.client.clusters().unwrap();
    let bindings = provider.client.informer(BINDINGS).start().unwrap();
    until("all bindings", || {
        bindings.store().len() == all && clusters.list().len() == 2
    })
    .await;

    let kube = clusters
        .get(&cluster_of(&team))
        .unwrap()
        .kube_client()
        .unwrap();
    let map = serde_json::from_value(serde_json::json!({"metadata": {"name": "made"}})).unwrap();
    kube::Api::<ConfigMap>::namespaced(kube, "default")
        .create(&Default::default(), &map)
        .await
        .unwrap();
    assert!(team.object("configmaps", "made").await.is_some());

    team.unbind(&provider.export).await;
    until("disengaged", || clusters.is_unbound(&cluster_of(&team))).await;
    assert_eq!(clusters.list().len(), 1);
}

async fn a_missing_slice_is_not_fresh(world: World) {
    let provider = Service::start(&world).await;
    let clusters = provider
        .client
        .with_source(Source::endpoint_slice("missing"))
        .unwrap()
        .clusters()
        .unwrap();
    until("waiting", || clusters.status().state().is_waiting()).await;
    assert!(!clusters.is_fresh() && !clusters.is_unbound(&"any".parse().unwrap()));
}

async fn a_standby_is_ready_queues_nothing_and_catches_up_when_it_leads(world: World) {
    let (provider, log) = (Service::start(&world).await, Log::default());
    let team = provider.consumer(&world, "team").await;
    let home = connect(provider.export.workspace().config())
        .own_workspace()
        .unwrap();
    let elect = || {
        Election::new(&home, "default", "leader")
            .timing(Timing::new(Duration::from_secs(15)))
            .start()
            .unwrap()
    };
    let leader = elect();
    drop(soon(leader.lead()).await.unwrap());

    let (controller, seen) = (
        provider.controller().ownership(elect().ownership()),
        log.clone(),
    );
    let handle = controller.handle();
    tokio::spawn(controller.run(move |request| seen.done(request.key().name())));
    until("running", || matches!(handle.health(), Health::Running)).await;
    handle.enqueue(key(team.cluster(), "queued"));
    assert_eq!((handle.pending(), log.lines().len()), (1, 0));

    leader.step_down().await.unwrap();
    log.sees("team", 1).await;
    log.sees("queued", 1).await;
}

async fn a_controller_added_late_begins_with_what_is_known(world: World) {
    let (provider, log, manager) = (
        Arc::new(Service::start(&world).await),
        Log::default(),
        Manager::new(),
    );
    provider.consumer(&world, "team").await;
    let watches_come_to = async |count| {
        // Only the embedded server can count them.
        if let Some(kcp) = world.kcp() {
            until("the shared watch", || kcp.open_watches_of(WIDGETS) == count).await;
        }
    };
    for name in ["first", "late"] {
        let (shared, seen) = (provider.clone(), log.clone());
        manager.add(name, move || {
            let log = seen.clone();
            std::future::ready(Ok(shared
                .controller()
                .run(move |request| log.done(format!("{name} {}", request.key().name())))))
        });
        log.sees(&format!("{name} team"), 1).await;
        watches_come_to(1).await;
    }
    assert!(manager.stop("first").await && !manager.stop("first").await);
    assert_eq!(Vec::from_iter(manager.states().into_keys()), ["late"]);
    drop(manager);
    watches_come_to(0).await;
}

async fn the_provider_example_serves_a_consumer_and_its_probes(world: World) {
    let provider = Service::start(&world).await;
    let home = provider.export.workspace();
    home.export(ExportSpec::new("widgets").resource(crd().status()))
        .await;
    let account = Space::new(world.provider_config(home).await);
    let mut child = Command::new(example("provider"))
        .args(["--endpoint-slice", "widgets", "--kubeconfig"])
        .arg(account.kubeconfig())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let first = soon(lines.next_line()).await.unwrap().unwrap();
    let address = first.rsplit("http://").next().unwrap();
    let get = async |path: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .await
            .unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        reply
    };
    let shows = async |path: &str, parts: &[&str]| {
        let has_all = |reply: String| parts.iter().all(|part| reply.contains(part)).then_some(());
        eventually(path, async || has_all(get(path).await)).await;
    };
    shows("/readyz", &["200 OK", "waiting"]).await;
    let team = provider.consumer(&world, "team").await;
    eventually("a status", async || {
        let widget = team.object(WIDGETS, "team").await?;
        (widget["status"]["phase"] == "Ready").then_some(())
    })
    .await;
    shows("/metrics", &["kcp_kube_reconciles_total"]).await;
}
