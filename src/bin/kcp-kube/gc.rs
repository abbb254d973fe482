//! `gc`: collects garbage by owner references in every workspace.

use crate::{
    connection::Connection,
    process::{self, Status},
};
use anyhow::{Context, Result, bail};
use kcp_kube::{Client, ClusterName, gc::Collector};
use std::io::Write;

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

/// `connect` is awaited once signals are listened for.
pub(crate) async fn run(args: &Args, connect: impl Future<Output = Result<Client>>) -> Status {
    process::start_logs("warn,kcp_kube::gc=info");
    let collector = async {
        let mut collector = Collector::new(&connect.await?);
        for (owners, dependents) in args.allow.iter().cloned() {
            collector = collector.allow(owners, dependents);
        }
        for pattern in &args.include {
            collector = collector.include(pattern);
        }
        for pattern in &args.exclude {
            collector = collector.exclude(pattern);
        }
        anyhow::Ok(collector)
    };
    let ended = process::run_until_stopped(async |shutdown| {
        if args.dry_run {
            let print = async { print_plan(&collector.await?, args.graphviz).await };
            let printed = shutdown.run_until_cancelled(print).await;
            return printed.context("interrupted")?;
        }
        Ok(collector
            .await?
            .graceful_shutdown_on(shutdown.cancelled_owned())
            .run()
            .await?)
    });
    Status::report(ended.await.map(|()| true))
}

async fn print_plan(collector: &Collector, as_graphviz: bool) -> Result<()> {
    let plan = collector.plan().await?;
    let text = if as_graphviz {
        plan.to_graphviz()
    } else {
        plan.to_string()
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if plan.unseen().is_empty() => Ok(()),
        _ => bail!("the plan is incomplete: {}", plan.unseen().join("; ")),
    }
}
