//! `kcp-kube gc` as a program of its own, with a demo. Try `gc --demo --dry-run`.

#[path = "../src/bin/kcp-kube/connection.rs"]
mod connection;
#[path = "../src/bin/kcp-kube/gc.rs"]
mod gc;
#[allow(dead_code, reason = "each program uses a part")]
#[path = "../src/bin/kcp-kube/process.rs"]
mod process;

use anyhow::Result;
use clap::Parser;
use kcp_kube::{
    Source,
    testing::{Crd, Kcp},
};
use serde_json::{Value, json};

#[derive(Parser)]
#[command(name = "gc", version)]
struct Example {
    #[command(flatten)]
    args: gc::Args,
    /// Use an embedded kcp with some garbage in it
    #[arg(long, conflicts_with_all = ["kubeconfig", "endpoint_slice"])]
    demo: bool,
}

#[tokio::main]
async fn main() {
    let Example { args, demo } = Example::parse();
    let mut embedded = None;
    let connect = async {
        if !demo {
            return args.connection.connect().await;
        }
        let kcp = embedded.insert(start_demo().await?);
        let source = if args.connection.single {
            Source::workspace(kcp.workspace("root:one")?.cluster())
        } else {
            Source::wildcard()
        };
        Ok(kcp.client()?.with_source(source)?)
    };
    process::exit(gc::run(&args, connect).await)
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
