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
