//! Whether a workspace exists, and on which shard.

use super::{
    presence::Gone,
    prover::{Prover, Verdict, hidden},
    reads::names,
};
use crate::{
    apis::Shard,
    model::{
        CLUSTER_ANNOTATION, ClusterName, ClusterScope, Endpoint, EndpointKind, Error, ErrorKind,
        Full, Result,
    },
    wire::{
        list::{self, Encoding, Query},
        transport::Request,
    },
};
use futures_util::{StreamExt, stream};
use serde_json::Value;

pub(super) const LOGICAL_CLUSTERS: &str = "logicalclusters.v1alpha1.core.kcp.io";
const WORKSPACES: &str = "workspaces.v1alpha1.tenancy.kcp.io";
const SHARDS: &str = "shards.v1alpha1.core.kcp.io";
const SHARDS_AT_ONCE: usize = 8;

/// What one endpoint says of one cluster.
enum HostAnswer {
    /// It serves the cluster, which has this name.
    Serves(ClusterName),
    Lacks,
    /// kcp answers alike for a cluster that does not exist and for one that the caller may not enter.
    Refuses(Error),
}

impl Prover<'_> {
    pub(super) async fn workspace(&self, scope: &ClusterScope) -> Verdict {
        match self.locate(scope).await? {
            None => Ok(Some(Gone::Workspace)),
            Some(host) if host.endpoint == scope.endpoint => Ok(None),
            Some(host) => Err(hidden(format!(
                "{scope} is on the shard {}, not on {}",
                host.endpoint, scope.endpoint
            ))),
        }
    }

    /// For something in the workspace that the server has denied. A server that has neither
    /// LogicalClusters nor namespaces is no shard, and cannot be the wrong one.
    pub(super) async fn host_of_denied(&self, scope: &ClusterScope) -> Verdict {
        match self.workspace(scope).await {
            Err(error) if error.kind() == ErrorKind::NotServed => Ok(None),
            verdict => verdict,
        }
    }

    /// The workspace by its cluster's name, behind an endpoint that serves it; `None` if it is gone.
    pub(crate) async fn locate(&self, scope: &ClusterScope) -> Result<Option<ClusterScope>> {
        let (endpoint, Some(cluster)) = (&scope.endpoint, &scope.cluster) else {
            return Ok(Some(scope.clone()));
        };
        let mut answer = self.ask(endpoint, cluster).await?;
        if !matches!(answer, HostAnswer::Serves(_)) {
            // Only what a server says once it is ready counts.
            self.expect_ready(endpoint).await?;
            answer = self.ask(endpoint, cluster).await?;
        }
        let refusal = match answer {
            HostAnswer::Serves(name) => {
                return Ok(Some(ClusterScope::single(endpoint.clone(), name)));
            }
            HostAnswer::Lacks => None,
            HostAnswer::Refuses(error) => Some(error),
        };
        if endpoint.is_virtual_workspace() {
            let why = match endpoint.kind() {
                EndpointKind::Export => {
                    "has been deleted, has left this virtual workspace, or is bound to another export with the same identity"
                }
                _ => "has been deleted, or has left this virtual workspace",
            };
            return Err(match refusal {
                Some(error) => error.hint(format_args!("the workspace likely {why}")),
                None => hidden(format!("{scope} {why}")),
            });
        }
        match (self.ask_parent(endpoint, cluster).await?, refusal) {
            (ParentAnswer::Lacks, _) => Ok(None),
            (ParentAnswer::Has(_), Some(error)) => Err(error),
            (ParentAnswer::Has(Some(name)), None) if self.shard_list.is_some() => {
                Box::pin(self.locate(&ClusterScope::single(endpoint.clone(), name))).await
            }
            (ParentAnswer::Has(_), None) => Err(hidden(format!(
                "{scope} exists, but is not ready or is on another shard than {endpoint}"
            ))),
            (ParentAnswer::CannotTell, Some(error)) => Err(error.hint(
                "the workspace has likely been deleted, unless it is new or these credentials may not enter it",
            )),
            (ParentAnswer::CannotTell, None) => self.search_shards(endpoint, cluster).await,
        }
    }

    async fn ask(&self, endpoint: &Endpoint, cluster: &ClusterName) -> Result<HostAnswer> {
        let scope = ClusterScope::single(endpoint.clone(), cluster.clone());
        let found = match endpoint.kind() {
            // Every shard has these, without a LogicalCluster.
            EndpointKind::Server if cluster.is_system() => Ok(Some(Value::Null)),
            EndpointKind::Server => self.proof_of_existence(&scope, cluster).await,
            EndpointKind::Export => {
                let bindings = self.bindings(&scope).await;
                bindings.map(|all| (!all.is_empty()).then_some(Value::Null))
            }
            EndpointKind::Virtual => self.metadata(&scope, LOGICAL_CLUSTERS, "cluster").await,
        };
        match found {
            Ok(Some(object)) => {
                let named = object["metadata"]["annotations"][CLUSTER_ANNOTATION].as_str();
                let name = named.filter(|_| cluster.is_path());
                let Some(name) = name.map(ClusterName::from_server).transpose()? else {
                    return Ok(HostAnswer::Serves(cluster.clone()));
                };
                self.transport.paths.record(&name, cluster.as_str());
                Ok(HostAnswer::Serves(name))
            }
            Ok(None) => Ok(HostAnswer::Lacks),
            Err(error) if names(&error, "workspaces") => Ok(HostAnswer::Lacks),
            Err(error) if error.kind() == ErrorKind::Forbidden => Ok(HostAnswer::Refuses(error)),
            Err(error) => Err(error),
        }
    }

    /// Something that only a cluster which exists has. To its admin, a shard answers for any other
    /// name as if that cluster were empty.
    async fn proof_of_existence(
        &self,
        scope: &ClusterScope,
        cluster: &ClusterName,
    ) -> Result<Option<Value>> {
        let default = async || self.metadata(scope, "namespaces.v1", "default").await;
        match self.metadata(scope, LOGICAL_CLUSTERS, "cluster").await {
            Ok(None) if cluster.is_implicit() => default().await,
            // Not kcp.
            Err(error) if error.kind() == ErrorKind::NotServed => default().await,
            // The caller is no shard's admin then, and is let into no cluster that does not exist.
            Err(error) if error.kind() == ErrorKind::Forbidden => match default().await {
                Ok(namespace) => Ok(Some(namespace.unwrap_or_default())),
                Err(error) if error.kind() == ErrorKind::Forbidden => {
                    let versions = Request::discovery(scope, "", None)?;
                    let max_bytes = self.transport.limits.discovery_bytes;
                    self.transport.call(&versions, max_bytes).await?;
                    Ok(Some(Value::Null))
                }
                Err(error) => Err(error),
            },
            read => read,
        }
    }

    async fn ask_parent(&self, endpoint: &Endpoint, cluster: &ClusterName) -> Result<ParentAnswer> {
        let split = cluster.as_str().rsplit_once(':');
        let Some((parent, name)) = split.filter(|_| cluster.is_path()) else {
            return Ok(ParentAnswer::CannotTell);
        };
        let read = async {
            let parent = ClusterScope::single(endpoint.clone(), parent.parse()?);
            match Box::pin(self.locate(&parent)).await? {
                Some(parent) => self.get(&parent, &WORKSPACES.parse()?, name).await,
                None => Ok(None),
            }
        };
        match read.await {
            Ok(Some(workspace)) => {
                let name = workspace["spec"]["cluster"].as_str();
                let name = name.and_then(|name| ClusterName::from_server(name).ok());
                Ok(ParentAnswer::Has(name.filter(|name| !name.is_path())))
            }
            Ok(None) => Ok(ParentAnswer::Lacks),
            Err(error) if is_out_of_sight(&error) => Ok(ParentAnswer::CannotTell),
            Err(error) => Err(error),
        }
    }

    /// A cluster that the shard `denier` lacks is gone only if every other shard lacks it too.
    async fn search_shards(
        &self,
        denier: &Endpoint,
        cluster: &ClusterName,
    ) -> Result<Option<ClusterScope>> {
        let unproven = || {
            hidden(format!(
                "{denier} does not have the workspace {cluster}, which has likely been deleted or is on another shard"
            ))
        };
        let own_root = ClusterScope::single(denier.clone(), "root".parse()?);
        let root = self.shard_list.unwrap_or(&own_root);
        let query = Query::all(root, SHARDS.parse()?, Encoding::Full);
        let shards = match list::list_all::<Full<Shard>>(self.transport, &query).await {
            Err(error) if is_out_of_sight(&error) => return Err(unproven()),
            listed => listed?,
        };
        // Only the shard that hosts `root` lists Shards, so the one in the list is this one.
        if shards.len() == 1 && root.endpoint == *denier {
            return Ok(None);
        }
        if shards.is_empty() || self.shard_list.is_none() {
            return Err(unproven());
        }
        let urls = shards.iter().map(|it| &it.spec.base_url);
        let asks = Vec::from_iter(urls.map(|url| self.ask_shard(url, cluster)));
        let mut answers = stream::iter(asks).buffer_unordered(SHARDS_AT_ONCE);
        // A shard resolves only the paths whose every step it hosts.
        let mut doubt = cluster.is_path().then(unproven);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(None) => {}
                Ok(host) => return Ok(host),
                Err(error) => doubt = Some(error),
            }
        }
        doubt.map_or(Ok(None), Err)
    }

    async fn ask_shard(&self, url: &str, cluster: &ClusterName) -> Result<Option<ClusterScope>> {
        let (shard, _) = Endpoint::parse(url)?;
        self.expect_ready(&shard).await?;
        match self.ask(&shard, cluster).await? {
            HostAnswer::Serves(name) => Ok(Some(ClusterScope::single(shard, name))),
            HostAnswer::Lacks => Ok(None),
            HostAnswer::Refuses(error) => Err(hidden(format!(
                "cannot tell whether {shard} has the workspace {cluster}: {error}"
            ))),
        }
    }
}

/// What a path's parent says of it.
enum ParentAnswer {
    /// It has the Workspace, with this cluster once that is scheduled.
    Has(Option<ClusterName>),
    Lacks,
    CannotTell,
}

/// Whether the server works, but will not show this to the caller.
fn is_out_of_sight(error: &Error) -> bool {
    use ErrorKind::{Forbidden, NotFound, NotServed};
    matches!(error.kind(), Forbidden | NotFound | NotServed)
}
