//! A service provider's controller: it serves the `widgets.example.io` of all consumers of an
//! APIExport, with no admin rights. Without arguments it runs a demo on the embedded kcp.

mod demo;
#[allow(dead_code, unused_imports, reason = "each program uses a part")]
#[path = "../../src/bin/kcp-kube/process/mod.rs"]
mod process;

use axum::{Router, http::StatusCode, routing::get};
use clap::Parser;
use kcp_kube::{
    BoxError, Client, Clusters, Object, Patch, Source,
    controller::{Action, Controller, Failure, Finalize, Handle, Trigger, finalizer, predicates},
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::json;
use std::{net::Ipv4Addr, path::PathBuf, time::Duration};
use tokio::net::TcpListener;

/// Serves the widgets of an APIExport's consumers. Without arguments, on an embedded kcp.
#[derive(Parser)]
struct Args {
    /// A kubeconfig for the provider's workspace.
    #[arg(long, value_name = "FILE", requires = "endpoint_slice")]
    kubeconfig: Option<PathBuf>,
    /// The APIExportEndpointSlice in that workspace.
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    endpoint_slice: Option<String>,
    /// The loopback port for /metrics, /readyz and /livez; by default a free one.
    #[arg(long, default_value_t = 0)]
    port: u16,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    process::start_logs("warn");
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let (client, slice, demo) = match args.kubeconfig.zip(args.endpoint_slice) {
        Some((file, slice)) => (Client::from_kubeconfig(file).await?, slice, None),
        None => {
            let demo = demo::Demo::start().await?;
            (demo.client()?, demo::EXPORT.to_owned(), Some(demo))
        }
    };
    let client = client.with_source(Source::endpoint_slice(&slice))?;

    let (widgets, clusters) = (
        client.informer("widgets.example.io").start()?,
        client.clusters()?,
    );
    let controller = Controller::new(Trigger::new(widgets).predicate(predicates::generation))
        .clusters(clusters.clone())
        .on_disengage(|cluster| async move {
            println!(
                "{}: left",
                cluster.path().unwrap_or(cluster.name().as_str())
            );
            Ok(())
        })
        .graceful_shutdown_on(kcp_kube::controller::shutdown_signal()?);
    let handle = controller.handle();
    serve_probes(args.port, handle.clone(), metrics).await?;
    let story = demo
        .as_ref()
        .map(|demo| demo.play(handle, clusters.clone()));

    let run = controller
        .run(move |request| reconcile(client.clone(), clusters.clone(), request.object().cloned()));
    tokio::select! {
        ended = run => Ok(ended?),
        Some(ended) = futures_util::future::OptionFuture::from(story) => ended,
    }
}

async fn reconcile(
    client: Client,
    clusters: Clusters,
    widget: Option<Object>,
) -> Result<Action, Failure> {
    let Some(widget) = widget else {
        return Ok(Action::await_change());
    };
    let cluster = clusters.get(widget.cluster());
    let tenant = cluster
        .as_ref()
        .and_then(|cluster| cluster.path())
        .unwrap_or(widget.cluster().as_str());
    let (client, widget) = (&client, &widget);
    finalizer(client, "example.io/provider", widget, |step| async move {
        match step {
            Finalize::Apply => {
                println!("{tenant}: providing {}", widget.name());
                let ready = Patch::merge("v1", json!({"status": {"phase": "Ready"}}));
                client.patch(widget, ready).status().await?;
            }
            Finalize::Cleanup => println!("{tenant}: freeing {}", widget.name()),
        }
        Ok(Action::await_change())
    })
    .await
}

async fn serve_probes(
    port: u16,
    controller: Handle,
    metrics: PrometheusHandle,
) -> Result<(), BoxError> {
    let probe = |passes: fn(&kcp_kube::controller::Health) -> bool| {
        let controller = controller.clone();
        get(async move || match controller.health() {
            health if passes(&health) => (StatusCode::OK, health.to_string()),
            health => (StatusCode::SERVICE_UNAVAILABLE, health.to_string()),
        })
    };
    let upkeep = metrics.clone();
    let routes = Router::new()
        .route("/readyz", probe(|health| health.is_ready()))
        .route("/livez", probe(|health| health.is_alive()))
        .route("/metrics", get(async move || metrics.render()));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!(
        "/metrics and /readyz are at http://{}",
        listener.local_addr()?
    );
    tokio::spawn(axum::serve(listener, routes).into_future());
    // Histograms grow until they are drained, also when nobody scrapes them.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(())
}
