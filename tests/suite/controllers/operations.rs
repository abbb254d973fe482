use crate::controllers::fixture::*;
use crate::support::example;
use kcp_kube::controller::{Action, Controller, Failure, Health};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::process::Command;

#[tokio::test]
async fn metrics_count_results_and_name_no_workspace() {
    let metrics = PrometheusBuilder::new().install_recorder().unwrap();
    let controller = Controller::keyed("measured")
        .concurrency(1)
        .stalled_after(std::time::Duration::from_secs(1));
    for name in ["good", "good2", "bad", "stuck", "behind"] {
        controller.handle().enqueue(key("tenant7", name));
    }
    tokio::spawn(controller.run(|key| async move {
        match key.name() {
            "bad" => Err(Failure::terminal("no")),
            "stuck" => std::future::pending().await,
            _ => Ok(Action::await_change()),
        }
    }));
    for line in [
        r#"kcp_kube_queue_latency_seconds_count{controller="measured"} 4"#,
        r#"kcp_kube_reconciles_total{controller="measured",result="success"} 2"#,
        r#"kcp_kube_reconciles_total{controller="measured",result="terminal"} 1"#,
        r#"kcp_kube_reconcile_duration_seconds_count{controller="measured"} 3"#,
        r#"kcp_kube_queue_depth{controller="measured"} 1"#,
        r#"kcp_kube_active_reconciles{controller="measured"} 1"#,
        r#"kcp_kube_stalled_reconciles{controller="measured"} 1"#,
    ] {
        until(line, || metrics.render().lines().any(|found| found == line)).await;
    }
    assert!(!metrics.render().contains("tenant7"));
}

#[tokio::test]
async fn an_unreachable_server_is_broken_but_alive() {
    let provider = Provider::start().await;
    provider.kcp.root_shard().kill();
    let controller = provider.controller();
    let handle = controller.handle();
    tokio::spawn(controller.run(|_| async { Ok(Action::await_change()) }));
    until("broken", || matches!(handle.health(), Health::Broken(_))).await;
    assert!(handle.health().is_alive() && !handle.health().is_ready());
    provider.kcp.root_shard().revive();
    until("waiting", || matches!(handle.health(), Health::Waiting(_))).await;
}

#[tokio::test]
async fn the_provider_demo_runs_to_its_end() {
    let output = soon(
        Command::new(example("provider"))
            .kill_on_drop(true)
            .output(),
    )
    .await
    .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let steps = [
        "waiting: ",
        "root:red: providing",
        "root:blue: providing",
        "root:red: freeing",
        "root:red: left",
    ];
    let places = steps.map(|step| text.find(step));
    assert!(places[0].is_some() && places.is_sorted(), "{text}");
}
