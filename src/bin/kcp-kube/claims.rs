//! `claims`: keeps permission-claim labels true to each workspace's APIBindings, or audits them.

use crate::{
    connection::Connection,
    process::{self, Status},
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
}

fn refuse_slice(_: &str) -> Result<String, &'static str> {
    Err("a virtual workspace hides the objects that lack a label; use a shard's admin, or --single")
}

pub(crate) async fn run(args: &Args) -> Status {
    process::start_logs("warn");
    Status::report(if args.audit {
        async { audit(&args.connection.connect().await?).await }.await
    } else {
        repair(&args.connection).await.map(|()| true)
    })
}

async fn repair(connection: &Connection) -> Result<()> {
    process::run_until_stopped(async |shutdown| {
        let claims = Claims::builder(&connection.connect().await?)
            .graceful_shutdown_on(shutdown.clone().cancelled_owned());
        if let Some(claims) = shutdown.run_until_cancelled(claims.start()).await {
            claims?.run().await?;
        }
        Ok(())
    })
    .await
}

/// Prints the wrong labels, and returns whether there are none.
pub(crate) async fn audit(client: &Client) -> Result<bool> {
    let claims = timeout(AUDIT_PATIENCE, Claims::builder(client).start()).await;
    let claims =
        claims.context("cannot list APIBindings: the server is down, or does not serve them")??;
    let problems = claims.audit().await;
    problems.iter().for_each(|problem| println!("{problem}"));
    eprintln!("{} problems", problems.len());
    Ok(problems.is_empty())
}
