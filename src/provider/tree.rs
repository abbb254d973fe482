//! Where a workspace is, and which ones lie below it.

use crate::{Client, ClusterName, Error, ErrorKind, Full, Presence, Result, Workspace, apis};
use futures_util::{
    StreamExt,
    future::join_all,
    stream::{self, BoxStream},
};
use std::collections::{HashSet, VecDeque};

pub(super) const WORKSPACES: &str = "workspaces.v1alpha1.tenancy.kcp.io";
pub(super) const LOGICAL_CLUSTERS: &str = "logicalclusters.v1alpha1.core.kcp.io";
pub(super) const SHARD_ANNOTATION: &str = "core.kcp.io/shard";
const LISTS_AT_ONCE: usize = 8;

/// A workspace's path, cluster name and shard; see [`locate`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    path: ClusterName,
    cluster: ClusterName,
    shard: Option<String>,
}

impl Location {
    /// The canonical path, such as `root:org:team`. A cluster that has none gives its name.
    pub fn path(&self) -> &ClusterName {
        &self.path
    }

    /// The logical cluster's name.
    pub fn cluster(&self) -> &ClusterName {
        &self.cluster
    }

    /// The name of the shard that hosts it, if this kcp records that.
    pub fn shard(&self) -> Option<&str> {
        self.shard.as_deref()
    }
}

/// Finds the path, the cluster name and the shard of a workspace that was opened by either of the
/// first two. It needs the right to get the workspace's LogicalCluster.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start_strict().await?;
/// # let (client, _) = (kcp.client()?, kcp.create_workspace("team")?);
/// use kcp_kube::provider::locate;
///
/// let by_path = locate(&client.workspace("root:team")?).await?;
/// let by_name = locate(&client.workspace(by_path.cluster())?).await?;
/// assert_eq!((by_name.path().as_str(), by_name.shard()), ("root:team", Some("root")));
/// # Ok(()) }
/// ```
pub async fn locate(workspace: &Workspace) -> Result<Location> {
    let read = workspace.get(LOGICAL_CLUSTERS, None, "cluster").metadata();
    let object = match read.presence().await {
        Presence::There(object) => Ok(object),
        Presence::Gone(_) => Err(Error::new(ErrorKind::NotFound, "it does not exist")),
        Presence::Unknown(error) => Err(error),
    };
    let object = object.map_err(|it| it.context(format_args!("locate {}", workspace.cluster())))?;
    let name = object.annotation("kcp.io/cluster");
    let cluster: ClusterName = name.unwrap_or(object.cluster().as_str()).parse()?;
    let path = object.annotation("kcp.io/path");
    Ok(Location {
        path: path.unwrap_or(cluster.as_str()).parse()?,
        shard: object.annotation(SHARD_ANNOTATION).map(str::to_owned),
        cluster,
    })
}

/// A workspace that [`walk`] has found.
#[derive(Clone, Debug)]
pub struct Descendant {
    path: ClusterName,
    cluster: Option<ClusterName>,
    object: Full<apis::Workspace>,
}

impl Descendant {
    /// The canonical path.
    pub fn path(&self) -> &ClusterName {
        &self.path
    }

    /// The logical cluster's name. A mount has none, nor has a workspace that waits for a shard.
    pub fn cluster(&self) -> Option<&ClusterName> {
        self.cluster.as_ref()
    }

    /// The name of its shard, once it has one and if this kcp records that.
    pub fn shard(&self) -> Option<&str> {
        self.object.object().annotation(SHARD_ANNOTATION)
    }

    /// Its Workspace object, which lies in its parent, with its type and phase.
    pub fn object(&self) -> &Full<apis::Workspace> {
        &self.object
    }
}

/// All workspaces below `top`, level by level, in whatever phase they are.
///
/// A workspace whose children cannot be listed gives an error, and the walk goes on with the
/// others. So a walk without errors has left nothing out, though it is no snapshot. Mounts are
/// not entered. With several shards, `top` has to come from a client that points at the front
/// proxy, or has [`Source::shards`](crate::Source::shards).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start_strict().await?;
/// # let (client, _) = (kcp.client()?, kcp.create_workspace("org")?.create_workspace("team")?);
/// use futures_util::TryStreamExt;
///
/// let all = kcp_kube::provider::walk(&client.workspace("root")?);
/// let paths: Vec<_> = all.map_ok(|found| found.path().to_string()).try_collect().await?;
/// assert_eq!(paths, ["root:org", "root:org:team"]);
/// # Ok(()) }
/// ```
pub fn walk(top: &Workspace) -> BoxStream<'static, Result<Descendant>> {
    let (client, top) = (top.client(), top.clone());
    let start = async move {
        let first = async { children(&top, locate(&top).await?.path()).await };
        let mut walk = Walk {
            client,
            unlisted: VecDeque::new(),
            entered: HashSet::new(),
        };
        let found = walk.note([first.await]);
        stream::iter([found]).chain(stream::unfold(walk, Walk::step))
    };
    let batches = stream::once(start).flatten();
    batches.flat_map(stream::iter).boxed()
}

struct Walk {
    client: Client,
    unlisted: VecDeque<(ClusterName, Descendant)>,
    /// A privileged user can point a Workspace at one of its ancestors.
    entered: HashSet<ClusterName>,
}

impl Walk {
    /// The children of a few more workspaces. No request is left open, to time out while the
    /// caller is busy with them.
    async fn step(mut self) -> Option<(Vec<Result<Descendant>>, Self)> {
        let count = self.unlisted.len().min(LISTS_AT_ONCE);
        let parents = self.unlisted.drain(..count);
        let lists = parents.map(|(cluster, at)| descend(self.client.clone(), cluster, at));
        let lists = join_all(lists).await;
        (count > 0).then(|| (self.note(lists), self))
    }

    fn note(
        &mut self,
        lists: impl IntoIterator<Item = Result<Vec<Descendant>>>,
    ) -> Vec<Result<Descendant>> {
        let mut found = Vec::new();
        for list in lists {
            match list {
                Ok(children) => found.extend(children.into_iter().map(Ok)),
                Err(error) => found.push(Err(error)),
            }
        }
        for child in found.iter().flatten() {
            if let Some(cluster) = &child.cluster
                && self.entered.insert(cluster.clone())
            {
                self.unlisted.push_back((cluster.clone(), child.clone()));
            }
        }
        found
    }
}

async fn descend(client: Client, cluster: ClusterName, at: Descendant) -> Result<Vec<Descendant>> {
    let listed = children(&client.workspace(cluster)?, &at.path).await;
    // A deleted workspace answers 403, and only its parent can tell that from a lack of rights.
    if listed.is_err() && (client.get(&at.object).await).is_ok_and(|now| now.is_gone()) {
        return Ok(Vec::new());
    }
    listed
}

async fn children(parent: &Workspace, path: &ClusterName) -> Result<Vec<Descendant>> {
    let listed = match parent.list(WORKSPACES).typed::<apis::Workspace>().await {
        Ok(listed) => listed,
        // A type that does not extend `universal` has no such API, and so no children.
        Err(error)
            if error.kind() == ErrorKind::NotServed
                && matches!(parent.api_presence(WORKSPACES).await, Presence::Gone(_)) =>
        {
            Vec::new()
        }
        Err(error) => return Err(error.context(format_args!("walk below {path}"))),
    };
    let describe = |object: Full<apis::Workspace>| {
        let cluster = object.spec.cluster.as_deref().filter(|it| !it.is_empty());
        Ok(Descendant {
            path: format!("{path}:{}", object.object().name()).parse()?,
            cluster: cluster.map(str::parse).transpose()?,
            object,
        })
    };
    listed.into_iter().map(describe).collect()
}
