//! The subcommands `versions` and `migrate`.

mod migrate;
mod report;
mod table;

pub(crate) use migrate::{MigrateArgs, migrate};
pub(crate) use report::{VersionsArgs, report};

use crate::{connection::Connection, sweep::args::Format};
use anyhow::Result;
use kcp_kube::{Resource, versions::Versions};

#[derive(clap::Args)]
struct Api {
    /// A custom resource, such as widgets.example.io
    resource: Resource,
    /// Only the workspaces that are bound to the APIExport with this status.identityHash
    #[arg(long, value_name = "HASH")]
    identity: Option<String>,
    /// The format; json is one object per line
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Api {
    async fn connect(&self) -> Result<Versions> {
        let mut resource = self.resource.clone();
        if let Some(hash) = &self.identity {
            resource = resource.with_identity(hash)?;
        }
        Ok(Versions::new(&self.connection.connect().await?, resource)?)
    }
}
