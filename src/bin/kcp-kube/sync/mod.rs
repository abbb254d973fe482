//! `sync`: copies resources from every workspace to one cluster, and their status back.

mod config;

use crate::{
    connection::{
        Connection,
        paths::{Paths, Workspaces},
    },
    process::{self, Status},
    service::{self, Service},
};
use anyhow::{Context, Result, ensure};
use config::{BRAKE, Brake, Config, GRACE_PERIOD, Reference, ResourceConfig};
use kcp_kube::{Client, Resource, Selector};
use std::path::PathBuf;

/// Copies resources from every workspace of a kcp to one cluster, and their status back.
///
/// Runs until SIGTERM or Ctrl-C. Exits with 0 then, with 1 if it cannot run, and with 2 for wrong
/// usage. Logs go to stderr, as RUST_LOG says.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// As for kubectl: configmaps or widgets.example.io
    #[arg(required_unless_present = "config")]
    resource: Option<Resource>,
    /// A YAML file with several resources, name templates and filters, in place of RESOURCE and
    /// the flags from --id to --brake-period
    #[arg(long, value_name = "FILE", conflicts_with_all = ["resource", "Settings"])]
    config: Option<PathBuf>,
    /// Print what would be created, updated and deleted, write nothing, and exit
    #[arg(long)]
    dry_run: bool,
    /// The cluster that gets the copies
    #[arg(long, value_name = "FILE")]
    target_kubeconfig: PathBuf,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    service: service::Flags,
}

#[derive(clap::Args)]
struct Settings {
    /// Tells this syncer's finalizer and copies from another's [default: the resource's plural]
    #[arg(long)]
    id: Option<String>,
    /// Read every source at this version
    #[arg(long, value_name = "VERSION")]
    pin_version: Option<String>,
    /// Copy down the objects that are named there, as in secrets=/spec/secretName
    #[arg(long, value_name = "RESOURCE=POINTER", value_parser = reference)]
    related_down: Vec<Reference>,
    /// Copy up the objects that are named there, as in secrets=/status/credentials
    #[arg(long, value_name = "RESOURCE=POINTER", value_parser = reference)]
    related_up: Vec<Reference>,
    /// How long empty namespaces stay, and the copies of a cluster that has left
    #[arg(long, value_name = "SECONDS", default_value_t = GRACE_PERIOD)]
    grace_period: u64,
    /// Keep the copies of a cluster that has left. A tenant that unbinds still loses them, since
    /// kcp deletes its objects first; --retain keeps those too
    #[arg(long)]
    keep_departed: bool,
    /// Delete a copy only when its source is seen being deleted while the tenant stays bound. A
    /// source that is made again adopts the old copy
    #[arg(long)]
    retain: bool,
    /// Delete the copies of objects whose claim a tenant rejects, and of related objects that it deletes
    #[arg(long)]
    remove_revoked: bool,
    /// Past this share of the copies in one period, deletions that no tenant asked for wait for
    /// the label kcp-kube.io/deletion=allowed on the copy; 100 turns the brake off
    #[arg(long, value_name = "PERCENT", default_value_t = BRAKE.percent, value_parser = clap::value_parser!(u8).range(..=100))]
    brake_percent: u8,
    /// How many such deletions pass in one period, whatever their share
    #[arg(long, value_name = "COPIES", default_value_t = BRAKE.minimum)]
    brake_minimum: usize,
    /// The brake's period
    #[arg(long, value_name = "SECONDS", default_value_t = BRAKE.period_seconds)]
    brake_period: u64,
}

fn reference(text: &str) -> Result<Reference> {
    let parts = text.split_once('=');
    let (resource, pointer) = parts
        .filter(|(_, pointer)| pointer.starts_with('/'))
        .context("expected a resource and a JSON pointer, as in secrets=/spec/secretName")?;
    Ok(Reference {
        resource: resource.parse()?,
        pointer: pointer.to_owned(),
    })
}

impl Args {
    fn config(&self) -> Result<Config> {
        if let Some(path) = &self.config {
            return Config::read(path);
        }
        let resource = self
            .resource
            .clone()
            .context("name a resource, or --config")?;
        let flags = &self.settings;
        Ok(Config {
            id: flags.id.as_deref().unwrap_or(resource.plural()).to_owned(),
            namespace_template: None,
            grace_period_seconds: flags.grace_period,
            keep_departed: flags.keep_departed,
            retain: flags.retain,
            remove_revoked: flags.remove_revoked,
            brake: Brake {
                percent: flags.brake_percent,
                minimum: flags.brake_minimum,
                period_seconds: flags.brake_period,
            },
            resources: vec![ResourceConfig {
                resource,
                pin_version: flags.pin_version.clone(),
                name_template: None,
                labels: Selector::default(),
                namespace_labels: Selector::default(),
                remove_unselected: false,
                adopt_existing: false,
                related_down: flags.related_down.clone(),
                related_up: flags.related_up.clone(),
            }],
        })
    }

    async fn target(&self) -> Result<Client> {
        let builder = self.service.client_builder();
        Ok(builder.kubeconfig(&self.target_kubeconfig).await?)
    }
}

pub(crate) async fn run(args: &Args) -> Status {
    args.service.start_logs("warn");
    let config = match args.config() {
        Ok(config) => config,
        Err(error) => {
            Status::report(Err(error));
            return Status::Usage;
        }
    };
    let ended = if args.dry_run {
        process::run_unless_interrupted(dry_run(args, &config)).await
    } else {
        let name = format!("sync-{}", config.id);
        let sync = async |service| sync(args, &config, service).await;
        args.service.run(&args.connection, &name, sync).await
    };
    Status::of_reconciler(ended.map(|()| true))
}

async fn sync(args: &Args, config: &Config, service: Service) -> Result<()> {
    let mut syncer = config.syncer(&service.client, &args.target().await?);
    service.report_health(syncer.health());
    if let Some(ownership) = service.ownership {
        syncer = syncer.ownership(ownership);
    }
    let syncer = syncer.graceful_shutdown_on(service.shutdown.cancelled_owned());
    Ok(syncer.run().await?)
}

async fn dry_run(args: &Args, config: &Config) -> Result<()> {
    let access = args.connection.open().await?;
    let source = args.service.client(&access)?;
    let paths = Paths::start_for(&access, &Workspaces::default())?;
    let plan = config.syncer(&source, &args.target().await?).plan().await?;
    let text = plan.to_string();
    process::print(&text)?;
    if let Some(paths) = paths {
        paths.settled().await;
        process::print(&paths.legend(&text))?;
    }
    let unseen = plan.unseen();
    ensure!(unseen.is_empty(), "the plan is incomplete: {}", unseen[0]);
    Ok(())
}
