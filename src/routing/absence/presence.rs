use crate::model::{Error, Result};

/// Whether an object, an API or a workspace exists. Only [`Gone`](Self::Gone) is a reason to
/// delete anything.
///
/// kcp has many answers that look like absence and are none: those of a server that is starting,
/// of a shard that does not host the workspace, and of a virtual workspace that hides an object.
/// They are [`Unknown`](Self::Unknown), as is every failure.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// use kcp_kube::{Gone, Presence};
///
/// let root = client.workspace("root")?;
/// let lock = root.get("configmaps", Some("default"), "lock").metadata().presence().await;
/// assert!(matches!(lock, Presence::Gone(Gone::Object)));
/// assert!(matches!(root.api_presence("widgets.example.io").await, Presence::Gone(Gone::Api)));
/// assert!(root.presence().await.is_there());
/// # Ok(()) }
/// ```
///
/// # What counts as gone
///
/// Writes, informers, engagement, the syncer and the collector all decide by these rules. To save
/// requests, the collector also takes a complete live list from a shard that has the workspace as
/// proof.
///
/// | Gone | The proof |
/// | --- | --- |
/// | An object | A 404 names it, and the shard has its workspace. Through an export's virtual workspace, the export also provides the resource instead of claiming it |
/// | An API | Discovery lacks it on a ready server, and no CRD or APIBinding defines it |
/// | A workspace | Its parent has no Workspace of that name, or every shard lacks the cluster. Other shards are asked only under `Source::shards()` |
///
/// A 5xx, a timeout, a server whose `/readyz` fails, and a shard that does not host the workspace
/// are all *unknown*. So is a 403: kcp gives the same one for a deleted workspace as for a
/// forbidden one, and the error says so. A path that the shard does not know is an error for reads
/// by name, since it may be misspelt.
///
/// To its admin, a shard answers for a cluster that it does not host as if that were empty. The
/// client therefore checks the host after a 404 or an empty list, and before a create. Under
/// `Source::shards()`, `client.workspace(..)` finds the right shard.
#[derive(Clone, Debug)]
#[must_use]
pub enum Presence<T = ()> {
    /// It exists.
    There(T),
    /// It is proven not to exist.
    Gone(Gone),
    /// There is no proof either way, for this reason. The kind is
    /// [`NotFound`](crate::ErrorKind::NotFound) where the endpoint works but does not show it.
    Unknown(Error),
}

/// What is gone. An API takes its objects along, and a workspace its APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gone {
    /// The object. A namesake with another UID may have its place.
    Object,
    /// The API: no CRD or APIBinding defines the resource.
    Api,
    /// The workspace.
    Workspace,
}

impl<T> Presence<T> {
    /// Whether it exists.
    pub fn is_there(&self) -> bool {
        matches!(self, Self::There(_))
    }

    /// Whether it is proven not to exist.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Gone(_))
    }

    /// `Some` if it is there, `None` if it is gone, and the reason as an error if that is unknown.
    pub fn known(self) -> Result<Option<T>> {
        match self {
            Self::There(found) => Ok(Some(found)),
            Self::Gone(_) => Ok(None),
            Self::Unknown(error) => Err(error),
        }
    }
}
