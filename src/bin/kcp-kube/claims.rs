//! `claims`: keeps permission-claim labels true to each workspace's APIBindings, or audits them.

use crate::{
    connection::{
        Connection,
        paths::{Paths, Workspaces},
    },
    process::{self, Status},
    service::{self, Service},
};
use anyhow::{Context, Result};
use kcp_kube::{Client, claims::Claims};
use std::time::Duration;
use tokio::time::timeout;

/// An audit does not wait for ever for a server that is down or has no APIBindings.
const AUDIT_PATIENCE: Duration = Duration::from_secs(20);

/// Repairs permission-claim labels until SIGTERM.
#[derive(clap::Args)]
#[command(mut_arg("endpoint_slice", |flag| flag.hide(true).value_parser(refuse_slice)))]
pub(crate) struct Args {
    /// Only print the wrong labels, and exit with 1 if there are any
    #[arg(long)]
    pub(crate) audit: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    service: service::Flags,
}

fn refuse_slice(_: &str) -> Result<String, &'static str> {
    Err("a virtual workspace hides the objects that lack a label; use a shard's admin, or --single")
}

pub(crate) async fn run(args: &Args) -> Status {
    args.service.start_logs("warn");
    Status::of_reconciler(if args.audit {
        connect_and_audit(args).await
    } else {
        let ended = args.service.run(&args.connection, "claims", repair).await;
        ended.map(|()| true)
    })
}

async fn repair(service: Service) -> Result<()> {
    let mut claims = Claims::builder(&service.client)
        .graceful_shutdown_on(service.shutdown.clone().cancelled_owned());
    service.report_health(claims.health());
    if let Some(ownership) = service.ownership {
        claims = claims.ownership(ownership);
    }
    if let Some(claims) = service.shutdown.run_until_cancelled(claims.start()).await {
        claims?.run().await?;
    }
    Ok(())
}

async fn connect_and_audit(args: &Args) -> Result<bool> {
    let access = args.connection.open().await?;
    let paths = Paths::start_for(&access, &Workspaces::default())?;
    audit(&args.service.client(&access)?, paths).await
}

/// Prints the wrong labels, and returns whether there are none.
pub(crate) async fn audit(client: &Client, paths: Option<Paths>) -> Result<bool> {
    let claims = timeout(AUDIT_PATIENCE, Claims::builder(client).start()).await;
    let claims =
        claims.context("cannot list APIBindings: the server is down, or does not serve them")??;
    let problems = claims.audit().await;
    if let Some(paths) = &paths {
        paths.settled().await;
    }
    for problem in &problems {
        let line = match (&paths, problem.object().or(problem.binding())) {
            (Some(paths), Some(key)) => paths.append(problem, key.cluster()),
            _ => problem.to_string(),
        };
        process::print(&process::printable(&line))?;
    }
    eprintln!("{} problems", problems.len());
    Ok(problems.is_empty())
}
