//! Collects garbage by owner references in every workspace of a kcp. Try `gc --demo --dry-run`.

mod common;

use anyhow::{Result, bail};
use clap::Parser;
use kcp_kube::{
    ClusterName, Source,
    gc::Collector,
    testing::{Crd, Kcp},
};
use serde_json::{Value, json};
use std::{io::Write, path::PathBuf};

/// Deletes objects whose owners are gone, and finishes orphan and foreground deletions.
///
/// Runs until SIGTERM. Exits with 0 when nothing failed, 1 otherwise, and 2 for wrong usage.
/// RUST_LOG chooses the logs; by default they show each write, and what the collector waits for.
#[derive(Parser)]
#[command(name = "gc", version)]
struct Args {
    /// Print what would happen and why, write nothing, and exit
    #[arg(long)]
    dry_run: bool,
    /// Print the dry run as a Graphviz graph
    #[arg(long, requires = "dry_run")]
    graphviz: bool,
    /// No wildcard: just the kubeconfig's own workspace or cluster
    #[arg(long)]
    single: bool,
    /// The kubeconfig to use instead of KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use an embedded kcp with some garbage in it
    #[arg(long, conflicts_with = "kubeconfig")]
    demo: bool,
    /// Let objects in the second logical cluster name owners in the first; may be repeated
    #[arg(long, value_name = "OWNERS=DEPENDENTS", value_parser = pair)]
    allow: Vec<(ClusterName, ClusterName)>,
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

#[tokio::main]
async fn main() {
    let args = Args::parse();
    common::start_logs("warn,kcp_kube::gc=info");

    let dry_run = args.dry_run;
    let result = tokio::select! {
        // Listens for signals before anything else starts.
        biased;
        stopped = termination() => stopped.and_then(|()| match dry_run {
            true => bail!("interrupted"),
            false => Ok(()),
        }),
        result = run(args) => result,
    };
    if let Err(error) = &result {
        let _ = writeln!(std::io::stderr(), "gc: {error}");
    }
    // Returning would wait for an exec plugin that hangs.
    std::process::exit(i32::from(result.is_err()));
}

async fn run(args: Args) -> Result<()> {
    let demo = match args.demo {
        true => Some(demo().await?),
        false => None,
    };
    let client = match &demo {
        Some(kcp) if args.single => kcp
            .client()?
            .with_source(Source::workspace(kcp.workspace("root:one")?.cluster()))?,
        Some(kcp) => kcp.client()?,
        None => common::connect(args.kubeconfig.as_deref(), None, args.single).await?,
    };
    let mut collector = Collector::new(&client);
    for (owners, dependents) in args.allow {
        collector = collector.allow(owners, dependents);
    }
    if !args.dry_run {
        return Ok(collector.run().await?);
    }

    let plan = collector.plan().await?;
    let text = match args.graphviz {
        true => plan.to_graphviz(),
        false => plan.to_string(),
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if plan.unseen().is_empty() => Ok(()),
        _ => bail!("the plan is incomplete: {}", plan.unseen().join("; ")),
    }
}

async fn termination() -> Result<()> {
    common::stop_signal()?.await;
    Ok(())
}

/// Two workspaces at different versions hold the same chain of owners. In one, its head is gone.
async fn demo() -> Result<Kcp> {
    let kcp = Kcp::start().await?;
    for (name, version) in [("one", "v1"), ("two", "v2")] {
        let workspace = kcp.create_workspace(name)?;
        workspace.install(Crd::new("example.io", "widgets", "Widget").versions([version]))?;
        let widgets = format!("example.io/{version}");
        let mut owners = Vec::<Value>::new();
        for (api_version, kind, name) in [
            (widgets.as_str(), "Widget", "shop"),
            ("v1", "ConfigMap", "settings"),
            ("v1", "Secret", "password"),
        ] {
            let object = workspace.create(json!({
                "apiVersion": api_version, "kind": kind,
                "metadata": {"name": name, "ownerReferences": owners},
            }))?;
            let uid = &object["metadata"]["uid"];
            owners =
                vec![json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid})];
        }
    }
    let one = kcp.workspace("root:one")?;
    one.delete("widgets.example.io", "default/shop")?;
    Ok(kcp)
}
