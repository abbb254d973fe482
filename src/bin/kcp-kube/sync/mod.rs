//! `sync`: copies a resource from every workspace to one cluster, and its status back.

use crate::{
    connection::Connection,
    process::{self, Status},
};
use anyhow::{Context, Result};
use kcp_kube::{
    Client, ErrorKind, Resource,
    sync::{DeletionBrake, DeletionPolicy, Related, SyncedResource, Syncer},
};
use std::{path::PathBuf, time::Duration};

/// Copies a resource from every workspace of a kcp to one cluster, and its status back.
///
/// Runs until SIGTERM or Ctrl-C. Exits with 0 then, with 1 if it cannot run, and with 2 for wrong
/// usage. Logs go to stderr, as RUST_LOG says.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// As for kubectl: configmaps or widgets.example.io
    resource: Resource,
    /// The cluster that gets the copies
    #[arg(long, value_name = "FILE")]
    target_kubeconfig: PathBuf,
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
    /// Keep the copies of a cluster that has left. A tenant that unbinds still loses them, since
    /// kcp deletes its objects first; --retain keeps those too
    #[arg(long)]
    keep_departed: bool,
    /// Delete a copy only when its source is seen being deleted while the tenant stays bound. A
    /// source that is made again adopts the old copy
    #[arg(long)]
    retain: bool,
    /// Delete the copies of claimed objects that a tenant has deleted, or whose claim it rejects
    #[arg(long)]
    remove_revoked: bool,
    /// Past this share of the copies in one period, deletions that no tenant asked for wait for
    /// the label kcp-kube.io/deletion=allowed on the copy; 100 turns the brake off
    #[arg(long, value_name = "PERCENT", default_value_t = 20, value_parser = clap::value_parser!(u8).range(..=100))]
    brake_percent: u8,
    /// How many such deletions pass in one period, whatever their share
    #[arg(long, value_name = "COPIES", default_value_t = 5)]
    brake_minimum: usize,
    /// The brake's period
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    brake_period: u64,
    #[command(flatten)]
    connection: Connection,
}

fn reference(text: &str) -> Result<(Resource, String)> {
    let parts = text.split_once('=');
    let (resource, pointer) = parts
        .filter(|(_, pointer)| pointer.starts_with('/'))
        .context("expected a resource and a JSON pointer, as in secrets=/spec/secretName")?;
    Ok((resource.parse()?, pointer.to_owned()))
}

pub(crate) async fn run(args: &Args) -> Status {
    process::start_logs("warn");
    let ended = process::run_until_stopped(async |shutdown| {
        let syncer = syncer(args)
            .await?
            .graceful_shutdown_on(shutdown.cancelled_owned());
        Ok(syncer.run().await?)
    })
    .await;
    let cause = ended.as_ref().err().and_then(|error| error.downcast_ref());
    let is_misuse = cause.map(kcp_kube::Error::kind) == Some(ErrorKind::InvalidInput);
    let status = Status::report(ended.map(|()| true));
    if is_misuse { Status::Usage } else { status }
}

async fn syncer(args: &Args) -> Result<Syncer> {
    let source = args.connection.connect().await?;
    let target = Client::from_kubeconfig(&args.target_kubeconfig).await?;

    let mut synced = SyncedResource::new(&args.resource);
    if let Some(version) = &args.pin_version {
        synced = synced.pin_version(version);
    }
    for (resource, pointer) in &args.related_down {
        synced = synced.related(Related::down(resource, pointer));
    }
    for (resource, pointer) in &args.related_up {
        synced = synced.related(Related::up(resource, pointer));
    }
    let id = args.id.as_deref().unwrap_or(args.resource.plural());
    let brake = DeletionBrake::default()
        .percent(args.brake_percent)
        .minimum(args.brake_minimum)
        .period(Duration::from_secs(args.brake_period));
    let mut syncer = Syncer::new(id, &source, &target)
        .brake(brake)
        .resource(synced)
        .grace_period(Duration::from_secs(args.grace_period));
    if args.keep_departed {
        syncer = syncer.keep_departed();
    }
    if args.retain {
        syncer = syncer.deletion_policy(DeletionPolicy::Retain);
    }
    if args.remove_revoked {
        syncer = syncer.remove_revoked();
    }
    Ok(syncer)
}
