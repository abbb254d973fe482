//! A provider's controller for an APIExport that exists already: it serves the `widgets.example.io`
//! of all tenants, with no admin rights. Without arguments it runs a demo on the embedded kcp.

mod demo;
#[allow(dead_code, unused_imports, reason = "each program uses a part")]
#[path = "../../src/bin/kcp-kube/process/mod.rs"]
mod process;

use clap::Parser;
use kcp_kube::{
    BoxError, Client, Patch, Source,
    controller::{
        Action, Controller, Failure, Finalize, Request, Trigger, finalizer, predicates,
        serve_probes, shutdown_signal,
    },
};
use serde_json::json;
use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

/// Whether a tenant has left, which ends the demo.
static HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Serves the widgets of an APIExport's consumers. Without arguments, on an embedded kcp.
#[derive(Parser)]
struct Args {
    /// A kubeconfig for the provider's workspace, instead of KUBECONFIG.
    #[arg(long, value_name = "FILE", requires = "endpoint_slice")]
    kubeconfig: Option<PathBuf>,
    /// The APIExportEndpointSlice in that workspace.
    #[arg(long, value_name = "NAME")]
    endpoint_slice: Option<String>,
    /// The loopback port for /metrics, /readyz and /livez; by default a free one.
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The address for those, such as 0.0.0.0:8080 in a pod.
    #[arg(long, value_name = "ADDR", conflicts_with = "port")]
    listen: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    process::start_logs("warn");
    let (client, slice, demo) = match (args.endpoint_slice, args.kubeconfig) {
        (Some(slice), Some(file)) => (Client::from_kubeconfig(file).await?, slice, None),
        (Some(slice), None) => (Client::infer().await?, slice, None),
        (None, _) => {
            let demo = demo::Demo::start().await?;
            (demo.client()?, demo::EXPORT.to_owned(), Some(demo))
        }
    };
    let client = client.with_source(Source::endpoint_slice(&slice))?;

    let widgets = client.informer("widgets.example.io").start()?;
    let controller = Controller::new(Trigger::new(widgets).predicate(predicates::generation))
        .clusters(client.clusters()?)
        .on_disengage(|cluster| async move {
            let tenant = cluster.path().unwrap_or(cluster.name().as_str());
            println!("{tenant}: left");
            HAS_LEFT.store(true, SeqCst);
            Ok(())
        })
        .graceful_shutdown_on(shutdown_signal()?);

    let address = args
        .listen
        .unwrap_or((Ipv4Addr::LOCALHOST, args.port).into());
    // Turns the port 0 into a free one, so that it can be printed.
    let address = TcpListener::bind(address)?.local_addr()?;
    let handle = controller.handle();
    tokio::spawn(serve_probes(address, move || handle.health()).await?);
    println!("/metrics and /readyz are at http://{address}");

    let story = demo
        .as_ref()
        .map(|demo| demo.play(controller.handle(), &HAS_LEFT));
    tokio::select! {
        ended = controller.run(reconcile) => Ok(ended?),
        Some(ended) = futures_util::future::OptionFuture::from(story) => ended,
    }
}

async fn reconcile(request: Request) -> Result<Action, Failure> {
    let Some(widget) = request.object() else {
        return Ok(Action::await_change());
    };
    let client = request.client();
    let tenant = &request.path().unwrap_or(widget.cluster().to_string());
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
