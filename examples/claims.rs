//! `kcp-kube claims` as a program of its own, with a demo. Try `claims --demo`.

#[path = "../src/bin/kcp-kube/claims.rs"]
mod claims;
#[allow(dead_code, reason = "each program uses a part")]
#[path = "../src/bin/kcp-kube/connection/mod.rs"]
mod connection;
#[allow(dead_code, unused_imports, reason = "each program uses a part")]
#[path = "../src/bin/kcp-kube/process/mod.rs"]
mod process;
#[path = "../src/bin/kcp-kube/service/mod.rs"]
mod service;

use anyhow::Result;
use claims::audit;
use clap::Parser;
use kcp_kube::{
    claims::Claims,
    testing::{Claim, ExportSpec, Kcp},
};
use process::Status;
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

#[derive(Parser)]
#[command(name = "claims")]
struct Example {
    #[command(flatten)]
    args: claims::Args,
    /// Run on an embedded kcp with some wrong labels, and end when they are repaired
    #[arg(long, conflicts_with_all = ["kubeconfig", "context", "single"])]
    demo: bool,
}

#[tokio::main]
async fn main() {
    let example = Example::parse();
    process::exit(if example.demo {
        process::start_logs("warn");
        Status::report(demo(example.args.audit).await)
    } else {
        claims::run(&example.args).await
    })
}

async fn demo(only_audit: bool) -> Result<bool> {
    let kcp = Kcp::start_strict().await?;
    let export = kcp
        .root()
        .export(ExportSpec::new("backup").claim(Claim::new("", "configmaps")))?;
    let map = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let (joined, left) = (
        kcp.create_workspace("joined")?,
        kcp.create_workspace("left")?,
    );
    joined.create(map("older-than-the-binding"))?;
    left.bind(&export)?;
    left.create(map("outlived-the-binding"))?;
    // Or the server would put the labels right itself, and leave nothing to show.
    kcp.set_claim_admission(false);
    joined.bind(&export)?;
    left.unbind(&export)?;
    kcp.set_claim_admission(true);

    let client = kcp.client()?;
    let is_clean = audit(&client, None).await?;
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
    audit(&client, None).await
}
