use super::syntax::{is_dns_label, parse_from_text};
use crate::model::{Error, Result};
use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

/// Cannot be mistaken for a kcp name.
const IMPLICIT: &str = "(local)";

/// A logical cluster, by name (`2x7kq9m1c4hw8b3z`) or by workspace path (`root:org:team`).
///
/// The two forms never compare equal. Objects carry names, except those of an informer on one
/// workspace that was opened by path; [`Workspace::resolve`](crate::Workspace::resolve) gives a
/// path's name.
///
/// ```
/// use kcp_kube::ClusterName;
/// assert!("root:org:team".parse::<ClusterName>()?.is_path());
/// assert!("../other".parse::<ClusterName>().is_err());
/// # Ok::<(), kcp_kube::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClusterName(Arc<str>);

impl ClusterName {
    /// The only cluster of a server URL that has no `/clusters/<x>`, such as plain Kubernetes.
    /// It is spelled `(local)`.
    pub fn implicit() -> Self {
        Self(IMPLICIT.into())
    }

    /// Whether this is the [implicit](Self::implicit) cluster.
    pub fn is_implicit(&self) -> bool {
        self.as_str() == IMPLICIT
    }

    /// Whether this is a workspace path, which virtual workspaces do not resolve.
    pub fn is_path(&self) -> bool {
        self.0.contains(':') && !self.is_system()
    }

    /// Whether this is one of the `system:*` clusters in which each shard keeps kcp's own objects.
    /// A shard's wildcard shows them beside the workspaces.
    pub fn is_system(&self) -> bool {
        self.0.starts_with("system:")
    }

    /// The name or path.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Parses what a server put into a `kcp.io/cluster` annotation or a URL.
    pub(crate) fn from_server(text: &str) -> Result<Self> {
        if text.split(':').all(is_dns_label) {
            return Ok(Self(text.into()));
        }
        Err(Error::invalid(format!(
            "{text:?} is not a cluster name or workspace path: expected lower-case DNS labels joined by \":\""
        )))
    }
}

impl FromStr for ClusterName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            IMPLICIT => Ok(Self::implicit()),
            _ => Self::from_server(text),
        }
    }
}

parse_from_text!(ClusterName);

impl Borrow<str> for ClusterName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for ClusterName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<str> for ClusterName {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for ClusterName {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_what_the_server_accepts() {
        for name in ["a", "root", "system:bound-crds", "2x7kq9m1c4hw8b3z:team"] {
            assert_eq!(name.parse::<ClusterName>().unwrap(), name);
        }
        for name in [
            "", "*", "a/b", "..", "a%2Fb", "a?b", "root:", "Root", "a::b",
        ] {
            assert!(name.parse::<ClusterName>().is_err(), "{name}");
        }
        assert!(ClusterName::from_server(IMPLICIT).is_err());
    }
}
