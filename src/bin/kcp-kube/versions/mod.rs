//! The subcommands `versions` and `migrate`.

mod manifest;
mod migrate;
mod report;
mod table;

pub(crate) use migrate::{MigrateArgs, migrate};
pub(crate) use report::{VersionsArgs, report};

use crate::{
    connection::{
        Connection,
        paths::{Paths, Workspaces},
    },
    sweep::args::Format,
};
use anyhow::{Result, anyhow, bail, ensure};
use kcp_kube::{ClusterFilter, Resource, versions::Versions};

/// An informer's warnings would repeat what these subcommands report.
const LOGS: &str = "kcp_kube::versions=warn";

#[derive(clap::Args)]
struct Api {
    /// A custom resource, such as widgets.example.io
    resource: Resource,
    /// Only the workspaces that are bound to the APIExport with this status.identityHash
    #[arg(long, value_name = "HASH", value_parser = identity)]
    identity: Option<String>,
    #[command(flatten)]
    workspaces: Workspaces,
    /// The format; json is one object per line
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Api {
    async fn connect(&self) -> Result<(Versions, Paths)> {
        let mut resource = self.resource.clone();
        if let Some(hash) = &self.identity {
            resource = resource.with_identity(hash)?;
        }
        let access = self.connection.open().await?;
        let (paths, mut client) = (Paths::start(&access)?, access.client);
        if !self.workspaces.are_all() {
            client = client.with_cluster_filter(self.filter(&paths).await?);
        }
        Ok((Versions::new(&client, resource)?, paths))
    }

    async fn filter(&self, paths: &Paths) -> Result<ClusterFilter> {
        if let Some(error) = paths.settled().await {
            bail!("--workspace needs the paths of all workspaces: {error}");
        }
        let chosen = paths.chosen(&self.workspaces);
        ensure!(!chosen.is_empty(), "no workspace matches --workspace");
        Ok(ClusterFilter::new(move |cluster| chosen.contains(cluster)))
    }
}

fn identity(hash: &str) -> kcp_kube::Result<String> {
    any_resource()?.with_identity(hash).map(|_| hash.to_owned())
}

fn version(name: &str) -> kcp_kube::Result<String> {
    any_resource()?.with_version(name).map(|_| name.to_owned())
}

fn any_resource() -> kcp_kube::Result<Resource> {
    Resource::new("example.io", "widgets")
}

/// Names the flag for what the library's message advises.
fn with_flag(error: kcp_kube::Error) -> anyhow::Error {
    let message = error.to_string();
    if message.contains("pin one identity") {
        anyhow!("{message} (--identity HASH or --all)")
    } else {
        error.into()
    }
}
