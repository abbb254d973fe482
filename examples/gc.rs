//! Collects garbage by owner references in every workspace of a kcp. Try `gc --demo --dry-run`.

use anyhow::{Result, bail};
use clap::Parser;
use kcp_kube::{
    Client, ClusterName, Source,
    gc::Collector,
    testing::{Crd, Kcp},
};
use serde_json::{Value, json};
use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
};
use tracing_subscriber::EnvFilter;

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
    let filter = EnvFilter::try_from_default_env();
    tracing_subscriber::fmt()
        .with_env_filter(filter.unwrap_or_else(|_| EnvFilter::new("warn,kcp_kube::gc=info")))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();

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
    let mut client = match (&demo, &args.kubeconfig) {
        (Some(kcp), _) => Client::from_config(kcp.workspace("root:one")?.config())?,
        (None, Some(path)) => Client::from_kubeconfig(path).await?,
        (None, None) => Client::infer().await?,
    };
    if args.single {
        client = client.with_source(Source::single())?;
    }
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

#[cfg(unix)]
async fn termination() -> Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

#[cfg(not(unix))]
async fn termination() -> Result<()> {
    Ok(tokio::signal::ctrl_c().await?)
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
