//! An initializer: it puts a ConfigMap into each new workspace of one type, and releases it.
//!
//! Without arguments it shows that on an embedded kcp, and ends.

use anyhow::Context;
use clap::Parser;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kcp_kube::{
    Client, ErrorKind, Result, Source, Workspace,
    apis::WorkspaceType,
    controller::{Action, Controller, Failure, Request, shutdown_signal},
    provider::{create_workspace, initialize},
    testing::TestKcp,
};
use std::path::PathBuf;

#[derive(Parser)]
#[command(name = "initializer", version)]
struct Args {
    /// A kubeconfig for the workspace that holds the type
    #[arg(long, value_name = "FILE", requires = "workspace_type")]
    kubeconfig: Option<PathBuf>,
    /// The WorkspaceType, which has `initializer: true`
    #[arg(long = "type", value_name = "NAME", requires = "kubeconfig")]
    workspace_type: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .init();
    let Some((kubeconfig, workspace_type)) = args.kubeconfig.zip(args.workspace_type) else {
        return demo().await;
    };
    let client = Client::from_kubeconfig(kubeconfig).await?;
    let controller = controller(&client, &workspace_type)?;
    Ok(controller
        .graceful_shutdown_on(shutdown_signal()?)
        .run(reconcile)
        .await?)
}

fn controller(client: &Client, workspace_type: &str) -> Result<Controller> {
    let client = client.with_source(Source::initializer(workspace_type))?;
    let waiting = client.informer("logicalclusters.core.kcp.io").start()?;
    Ok(Controller::new(waiting))
}

async fn reconcile(request: Request) -> Result<Action, Failure> {
    match request.object() {
        Some(cluster) => initialize(request.client(), cluster, welcome).await,
        None => Ok(Action::await_change()),
    }
}

async fn welcome(workspace: Workspace) -> Result<Action, Failure> {
    let mut welcome = ConfigMap::default();
    welcome.metadata.namespace = Some("default".into());
    welcome.metadata.name = Some("welcome".into());
    welcome.data = Some([("message".into(), "Welcome to your workspace.".into())].into());
    let create = async || or_existing(workspace.create("configmaps", &welcome).await);
    match create().await {
        // Only the type `universal` makes namespaces, and its initializer may come after ours.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let mut namespace = Namespace::default();
            namespace.metadata.name = Some("default".into());
            or_existing(workspace.create("namespaces", &namespace).await)?;
            create().await?;
        }
        created => created?,
    }
    tracing::info!(cluster = %workspace.cluster(), "welcomed");
    Ok(Action::await_change())
}

/// The work is done again if the release after it fails.
fn or_existing<T>(created: Result<T>) -> Result<()> {
    match created {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

async fn demo() -> anyhow::Result<()> {
    let kcp = TestKcp::embedded().await?;
    let home = kcp.create_workspace().await?;
    let parent = home.workspace();
    let mut tenant = WorkspaceType::new("tenant");
    tenant.spec.initializer = Some(true);
    parent
        .create("workspacetypes.tenancy.kcp.io", &tenant)
        .await?;
    tokio::spawn(controller(home.client(), "tenant")?.run(reconcile));

    for (name, shard) in ["red", "blue"].into_iter().zip(kcp.shards()) {
        let team = create_workspace(parent, name).of_type(home.path(), "tenant");
        let team = team.on_shard(shard).await?;
        let welcome = team.get("configmaps", Some("default"), "welcome");
        let welcome = welcome.typed::<ConfigMap>().await?.found();
        let data = welcome.and_then(|it| it.data.clone());
        let data = data.context("the workspace is ready without its ConfigMap")?;
        println!("{name} is ready on {shard}, and default/welcome has {data:?}");
    }
    Ok(())
}
