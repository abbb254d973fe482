//! Keeps permission-claim labels true to the APIBindings of each workspace, or audits them.

mod common;

use anyhow::{Context, Result};
use clap::Parser;
use futures_util::FutureExt;
use kcp_kube::{
    Client,
    claims::Claims,
    testing::{Claim, ExportSpec, Kcp},
};
use serde_json::json;
use std::{path::PathBuf, process::ExitCode, time::Duration};
use tokio::time::{sleep, timeout};

/// An audit does not wait for ever for a server that is down or has no APIBindings.
const AUDIT_PATIENCE: Duration = Duration::from_secs(20);

/// Repairs permission-claim labels until SIGTERM.
#[derive(Parser)]
struct Args {
    /// Only print the wrong labels, and exit with 1 if there are any.
    #[arg(long)]
    audit: bool,
    /// A shard's admin kubeconfig. Default: KUBECONFIG.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Work only on the kubeconfig's own workspace.
    #[arg(long)]
    single: bool,
    /// Run on an embedded kcp with some wrong labels, and end when they are repaired.
    #[arg(long, conflicts_with_all = ["kubeconfig", "single"])]
    demo: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    common::start_logs("warn");
    let ended = run(args)
        .await
        .inspect_err(|error| eprintln!("claims: {error}"));
    ExitCode::from(u8::from(!ended.unwrap_or(false)))
}

async fn run(args: Args) -> Result<bool> {
    if args.demo {
        return demo(args.audit).await;
    }
    let client = common::connect(args.kubeconfig.as_deref(), None, args.single).await?;
    if args.audit {
        return audit(&client).await;
    }
    let stop = common::stop_signal()?.shared();
    let claims = tokio::select! {
        claims = Claims::builder(&client).start() => claims?,
        () = stop.clone() => return Ok(true),
    };
    claims.run_until(stop).await?;
    Ok(true)
}

async fn audit(client: &Client) -> Result<bool> {
    let claims = timeout(AUDIT_PATIENCE, Claims::builder(client).start()).await;
    let claims =
        claims.context("cannot list APIBindings: the server is down, or does not serve them")??;
    let problems = claims.audit().await;
    problems.iter().for_each(|problem| println!("{problem}"));
    eprintln!("{} problems", problems.len());
    Ok(problems.is_empty())
}

async fn demo(only_audit: bool) -> Result<bool> {
    let kcp = Kcp::start().await?;
    let export = kcp
        .root()
        .export(ExportSpec::new("backup").claim(Claim::new("", "configmaps")))?;
    let map = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let (joined, left) = (
        kcp.create_workspace("joined")?,
        kcp.create_workspace("left")?,
    );
    joined.create(map("older-than-the-binding"))?;
    joined.bind(&export)?;
    left.bind(&export)?;
    left.create(map("outlived-the-binding"))?;
    left.unbind(&export)?;

    let client = kcp.client()?;
    let is_clean = audit(&client).await?;
    if only_audit {
        return Ok(is_clean);
    }
    let claims = Claims::builder(&client).start().await?;
    let repaired = async {
        while !claims.audit().await.is_empty() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        ended = claims.run() => ended?,
        () = repaired => println!("repaired"),
    }
    audit(&client).await
}
