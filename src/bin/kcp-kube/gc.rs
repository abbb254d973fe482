//! `gc`: collects garbage by owner references in every workspace.

use crate::{
    connection::{
        Connection,
        paths::{Paths, Workspaces},
    },
    process::{self, Status},
    service::{self, Service},
};
use anyhow::{Result, bail, ensure};
use kcp_kube::{
    Client, ClusterName,
    gc::{Collector, Plan},
};

/// Deletes objects whose owners are gone, and finishes orphan and foreground deletions.
///
/// Runs until SIGTERM. Exits with 0 when nothing failed, 1 otherwise, and 2 for wrong usage.
/// RUST_LOG chooses the logs; by default they show each write, and what the collector waits for.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print what would happen and why, write nothing, and exit
    #[arg(long)]
    dry_run: bool,
    /// Print the dry run as a Graphviz graph
    #[arg(long, requires = "dry_run")]
    graphviz: bool,
    /// Let objects in the second logical cluster name owners in the first; may be repeated
    #[arg(long, value_name = "OWNERS=DEPENDENTS", value_parser = pair)]
    allow: Vec<(ClusterName, ClusterName)>,
    /// Collect only these resources, such as widgets.example.io or '*.example.io'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Leave these resources alone, even if they are included; may be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    #[command(flatten)]
    pub(crate) connection: Connection,
    #[command(flatten)]
    service: service::Flags,
}

fn pair(text: &str) -> Result<(ClusterName, ClusterName)> {
    let Some((owners, dependents)) = text.split_once('=') else {
        bail!("expected two cluster names with = between them");
    };
    let pair: (ClusterName, ClusterName) = (owners.parse()?, dependents.parse()?);
    if pair.0.is_path() || pair.1.is_path() {
        bail!("expected names of logical clusters, not workspace paths");
    }
    Ok(pair)
}

pub(crate) async fn run(args: &Args) -> Status {
    args.service.start_logs("warn,kcp_kube::gc=info");
    if args.service.split && !args.allow.is_empty() {
        process::note(
            "--split cannot go with --allow: finishing an owner's deletion writes to its dependents, \
             and another replica may own their workspace; use --leader-elect",
        );
        return Status::Usage;
    }
    let ended = if args.dry_run {
        process::run_unless_interrupted(dry_run(args)).await
    } else {
        let collect = async |service| collect(args, service).await;
        args.service.run(&args.connection, "gc", collect).await
    };
    Status::of_reconciler(ended.map(|()| true))
}

fn collector(args: &Args, client: &Client) -> Collector {
    let mut collector = Collector::new(client);
    for (owners, dependents) in args.allow.iter().cloned() {
        collector = collector.allow(owners, dependents);
    }
    for pattern in &args.include {
        collector = collector.include(pattern);
    }
    for pattern in &args.exclude {
        collector = collector.exclude(pattern);
    }
    collector
}

async fn collect(args: &Args, service: Service) -> Result<()> {
    let mut collector = collector(args, &service.client);
    service.report_health(collector.health());
    if let Some(ownership) = service.ownership {
        collector = collector.ownership(ownership);
    }
    let collector = collector.graceful_shutdown_on(service.shutdown.cancelled_owned());
    Ok(collector.run().await?)
}

async fn dry_run(args: &Args) -> Result<()> {
    let access = args.connection.open().await?;
    let client = args.service.client(&access)?;
    let paths = Paths::start_for(&access, &Workspaces::default())?;
    let plan = collector(args, &client).plan().await?;
    let text = if args.graphviz {
        plan.to_graphviz()
    } else {
        with_paths(&plan, paths).await
    };
    process::print(&text)?;
    let unseen = plan.unseen().join("; ");
    ensure!(unseen.is_empty(), "the plan is incomplete: {unseen}");
    Ok(())
}

async fn with_paths(plan: &Plan, paths: Option<Paths>) -> String {
    let Some(paths) = paths.filter(|_| !plan.entries().is_empty()) else {
        return plan.to_string();
    };
    paths.settled().await;
    let entries = plan.entries().iter();
    let entries = entries.map(|entry| paths.append(entry, entry.key().cluster()));
    let unseen = plan
        .unseen()
        .into_iter()
        .map(|gap| format!("unseen  {gap}"));
    Vec::from_iter(entries.chain(unseen)).join("\n")
}
