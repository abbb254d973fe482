//! The flags by which every subcommand finds its kcp.

pub(crate) mod paths;
pub(crate) mod shards;

use crate::process::IS_EXAMPLE;
use anyhow::Result;
use kcp_kube::{Client, ClientBuilder, Source, Workspace, load_kubeconfig};
use std::path::PathBuf;

const HEADING: &str = "Connection";

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The kubeconfig to use instead of KUBECONFIG
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    kubeconfig: Option<PathBuf>,
    /// Its context to use instead of the current one; in kcp's admin.kubeconfig, shard-base
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = HEADING)]
    context: Option<String>,
    /// No wildcard: just the kubeconfig's own workspace or cluster
    #[arg(long, help_heading = HEADING)]
    pub(crate) single: bool,
    /// Work through the URLs of this APIExportEndpointSlice in the kubeconfig's workspace
    #[arg(long, value_name = "NAME", value_parser = slice_name, conflicts_with = "single", help_heading = HEADING)]
    endpoint_slice: Option<String>,
    /// Work on every Shard that the workspace root lists, not just on the kubeconfig's
    #[arg(long, conflicts_with_all = ["single", "endpoint_slice"], help_heading = HEADING)]
    all_shards: bool,
    /// One shard's credentials and CA, from the context shard-base or else the current one; may be
    /// repeated. Other shards get the kubeconfig's
    #[arg(long, value_name = "NAME=FILE", value_parser = shards::name_and_file, requires = "all_shards", help_heading = HEADING)]
    shard_kubeconfig: Vec<(String, PathBuf)>,
    /// A demo's server, which stands in for the kubeconfig.
    #[arg(skip)]
    pub(crate) embedded: Option<kube::Config>,
}

/// Which workspaces the flags ask for.
pub(crate) enum Reach {
    Single,
    /// All behind the kubeconfig's URL, which is a shard's or a virtual workspace's.
    OneServer,
    Slice(String),
    AllShards,
}

/// An open connection.
pub(crate) struct Access {
    pub(crate) client: Client,
    pub(crate) reach: Reach,
    config: kube::Config,
    shard_configs: Vec<kube::Config>,
}

impl Connection {
    pub(crate) async fn open(&self) -> Result<Access> {
        let config = match &self.embedded {
            Some(config) => config.clone(),
            None => load_kubeconfig(self.kubeconfig.as_deref(), self.context.as_deref()).await?,
        };
        let (client, reach) = (Client::from_config(config.clone())?, self.reach());
        let mut access = Access {
            client: client.with_source(reach.source())?,
            reach,
            config,
            shard_configs: Vec::new(),
        };
        if self.all_shards {
            let configs = shards::read(&self.shard_kubeconfig).await?;
            let shards = shards::all(&client).await?;
            for (name, config) in configs {
                let config = shards::aim(config, &name, &shards)?;
                access.shard_configs.push(config);
            }
            if !access.shard_configs.is_empty() {
                access.client = access.client_from(Client::builder())?;
            }
        } else if matches!(access.reach, Reach::OneServer) && !access.is_virtual() && !IS_EXAMPLE {
            shards::hint_at_others(&client).await;
        }
        Ok(access)
    }

    fn reach(&self) -> Reach {
        match &self.endpoint_slice {
            Some(name) => Reach::Slice(name.clone()),
            None if self.single => Reach::Single,
            None if self.all_shards => Reach::AllShards,
            None => Reach::OneServer,
        }
    }
}

impl Reach {
    fn source(&self) -> Source {
        match self {
            Self::Single => Source::single(),
            Self::OneServer => Source::wildcard(),
            Self::Slice(name) => Source::endpoint_slice(name),
            Self::AllShards => Source::shards(),
        }
    }
}

impl Access {
    /// Another client for the same workspaces, with the settings of `builder`.
    pub(crate) fn client_from(&self, builder: ClientBuilder) -> Result<Client> {
        let shards = self.shard_configs.iter().cloned();
        let builder = shards.fold(builder, ClientBuilder::endpoint_config);
        let client = builder.config(self.config.clone())?;
        Ok(client.with_source(self.reach.source())?)
    }

    /// The kubeconfig's workspace or plain cluster. A shard's own URL stands for `root`.
    pub(crate) fn home(&self) -> Result<Workspace> {
        let is_single = matches!(self.reach, Reach::Single);
        match self.client.own_workspace() {
            Ok(own) if is_single || !own.cluster().is_implicit() => Ok(own),
            _ => Ok(self.client.workspace("root")?),
        }
    }

    /// Whether the objects come through virtual workspaces.
    pub(crate) fn is_virtual(&self) -> bool {
        let is_virtual = |home: Workspace| home.endpoint().is_virtual_workspace();
        matches!(self.reach, Reach::Slice(_)) || self.home().is_ok_and(is_virtual)
    }
}

fn slice_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 253 && text.split('.').all(is_dns_word);
    let why = "expected a name of lower-case letters, digits, dashes and dots";
    is_valid.then(|| text.to_owned()).ok_or(why)
}

/// Whether `text` is made of lower-case letters, digits and inner dashes.
pub(crate) fn is_dns_word(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(is_allowed) && text.trim_matches('-') == text
}
