//! `kcp-kube gc` as a program of its own, with a demo. Try `gc --demo --dry-run`.

#[allow(dead_code, reason = "each program uses a part")]
#[path = "../src/bin/kcp-kube/connection/mod.rs"]
mod connection;
#[path = "../src/bin/kcp-kube/gc.rs"]
mod gc;
#[allow(dead_code, unused_imports, reason = "each program uses a part")]
#[path = "../src/bin/kcp-kube/process/mod.rs"]
mod process;
#[path = "../src/bin/kcp-kube/service/mod.rs"]
mod service;

use anyhow::Result;
use clap::Parser;
use kcp_kube::testing::{Crd, Kcp};
use process::Status;
use serde_json::{Value, json};

#[derive(Parser)]
#[command(name = "gc", version)]
struct Example {
    #[command(flatten)]
    args: gc::Args,
    /// Use an embedded kcp with some garbage in it
    #[arg(long, conflicts_with_all = ["kubeconfig", "context", "endpoint_slice"])]
    demo: bool,
}

#[tokio::main]
async fn main() {
    let Example { mut args, demo } = Example::parse();
    if !demo {
        process::exit(gc::run(&args).await)
    }
    let run = async {
        let kcp = start_demo().await?;
        args.connection.embedded = Some(if args.connection.single {
            kcp.workspace("root:one")?.config()
        } else {
            kcp.config()
        });
        anyhow::Ok(gc::run(&args).await)
    };
    process::exit(run.await.unwrap_or_else(|error| Status::report(Err(error))))
}

/// Two workspaces at different versions hold the same chain of owners. In one, its head is gone.
async fn start_demo() -> Result<Kcp> {
    let kcp = Kcp::start_strict().await?;
    // kcp's own collector would leave nothing to show.
    kcp.set_garbage_collection(false);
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
