//! Copies a resource from every workspace of a kcp to one cluster. Try `syncer --demo`.

#[path = "../common/mod.rs"]
mod common;
mod demo;

use anyhow::{Context, Result};
use clap::Parser;
use kcp_kube::{
    Client, Resource,
    sync::{Related, SyncedResource, Syncer},
};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

/// Copies a resource from every workspace of a kcp to one cluster, and its status back.
///
/// Runs until SIGTERM or Ctrl-C. Exits with 0 then, with 1 if it cannot run, and with 2 for wrong
/// usage. Logs go to stderr, as RUST_LOG says.
#[derive(Parser)]
#[command(name = "syncer")]
struct Args {
    /// As for kubectl: configmaps or widgets.example.io
    #[arg(required_unless_present = "demo")]
    resource: Option<Resource>,
    /// The cluster that gets the copies
    #[arg(long, value_name = "FILE", required_unless_present = "demo")]
    target_kubeconfig: Option<PathBuf>,
    /// The kcp; otherwise KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Sync the consumers behind this APIExportEndpointSlice
    #[arg(long, value_name = "NAME")]
    endpoint_slice: Option<String>,
    /// Sync just the kubeconfig's own cluster
    #[arg(long, conflicts_with = "endpoint_slice")]
    single: bool,
    /// Tells this syncer's finalizer and copies from another's [default: the resource's plural]
    #[arg(long)]
    id: Option<String>,
    /// Read every source at this version
    #[arg(long, value_name = "VERSION")]
    pin_version: Option<String>,
    /// Copy down the objects that are named there, as in secrets=/spec/secretName
    #[arg(long, value_name = "RESOURCE=POINTER", value_parser = reference)]
    related_down: Vec<(Resource, String)>,
    /// Copy up the objects that are named there, as in secrets=/status/credentials
    #[arg(long, value_name = "RESOURCE=POINTER", value_parser = reference)]
    related_up: Vec<(Resource, String)>,
    /// How long empty namespaces stay, and the copies of a cluster that has left
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    grace_period: u64,
    /// Keep the copies of a cluster that has left
    #[arg(long)]
    keep_departed: bool,
    /// Show one object's life on embedded servers, and exit
    #[arg(long, exclusive = true)]
    demo: bool,
}

fn reference(text: &str) -> Result<(Resource, String)> {
    let parts = text.split_once('=');
    let (resource, pointer) = parts
        .filter(|(_, pointer)| pointer.starts_with('/'))
        .context("expected a resource and a JSON pointer, as in secrets=/spec/secretName")?;
    Ok((resource.parse()?, pointer.to_owned()))
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    common::start_logs("warn");

    let ended = match (&args.resource, &args.target_kubeconfig) {
        (Some(resource), Some(target)) => run(&args, resource, target).await,
        _ => demo::run().await,
    };
    let code = ended.map_or_else(
        |error| {
            eprintln!("syncer: {error}");
            let kind = error.downcast_ref().map(kcp_kube::Error::kind);
            1 + i32::from(kind == Some(kcp_kube::ErrorKind::InvalidInput))
        },
        |()| 0,
    );
    // Returning would wait for an exec plugin that hangs.
    std::process::exit(code);
}

async fn run(args: &Args, resource: &Resource, target: &Path) -> Result<()> {
    let (stop, overdue) = (common::stop_signal()?, common::stop_signal()?);
    let source = common::connect(
        args.kubeconfig.as_deref(),
        args.endpoint_slice.as_deref(),
        args.single,
    )
    .await?;
    let target = Client::from_kubeconfig(target).await?;

    let mut synced = SyncedResource::new(resource);
    if let Some(version) = &args.pin_version {
        synced = synced.pin_version(version);
    }
    for (resource, pointer) in &args.related_down {
        synced = synced.related(Related::down(resource, pointer));
    }
    for (resource, pointer) in &args.related_up {
        synced = synced.related(Related::up(resource, pointer));
    }
    let id = args.id.as_deref().unwrap_or(resource.plural());
    let mut syncer = Syncer::new(id, &source, &target)
        .resource(synced)
        .grace_period(Duration::from_secs(args.grace_period));
    if args.keep_departed {
        syncer = syncer.keep_departed();
    }
    // A syncer may be stopped at any point, so a server that hangs need not be waited for.
    let overdue = async {
        overdue.await;
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    tokio::select! {
        ended = syncer.run_until(stop) => Ok(ended?),
        () = overdue => Ok(()),
    }
}
